"""Selection of the column that gives each field of a table or a graph."""

from functools import cache

import pandas as pd

from netstrata.common.errors import InputError
from netstrata.common.text import quote_value
from netstrata.io.readers.context import ReadContext, format_column_option
from netstrata.io.readers.tables import titles as vocabulary
from netstrata.io.readers.tables.cell_types import has_numbers, sample_cells
from netstrata.io.readers.tables.directions import has_direction_words
from netstrata.io.readers.tables.headers import find_title
from netstrata.io.readers.tables.sheet import Sheet
from netstrata.io.readers.tables.titles import Column, TableType, find_unit, parse_title
from netstrata.io.schema import NUMERIC_FIELDS

# Fields that affect no number, so that the first of several columns is used.
_LABEL_FIELDS = {("demands", "name"), ("demands", "time"), ("links", "time")}


class ColumnMapping:
    """The assignment of a sheet's columns to fields.

    Args:
        sheet: The cells.
        table_type: What the table lists.
        context: The reading options.

    Attributes:
        columns: The parsed title of each column.
        indices: The column index of each field that has one.
        explicit_fields: The fields that the `column` option assigns, or declares absent.
    """

    def __init__(self, sheet: Sheet, table_type: TableType, context: ReadContext) -> None:
        self.sheet = sheet
        self.table_type = table_type
        self.columns = [self._parse_title(title) for title in sheet.titles]
        self._cells = [cells for _, cells in sheet.body.items()]
        self._has_values = cache(lambda index: bool(pd.notna(self._cells[index].to_numpy()).any()))
        self.indices: dict[str, int] = {}
        self.explicit_fields: set[str] = set()
        self._apply_column_option(context)
        self._resolve_traffic_titles()
        for key in dict.fromkeys(column.field for column in self.columns):
            if key and key not in self.explicit_fields and (matches := self.list_matches(key)):
                self.indices[key] = self._select_column(key, matches)
        self._resolve_node_ids()
        if self.is_missing("direction"):
            for index in self.list_unused_columns():
                if has_direction_words(self.get_cells(index)):
                    self.assign_column("direction", index)

    def get_cells(self, index: int) -> pd.Series:
        """Return the cells of the column `index`."""
        return self._cells[index]

    def is_missing(self, key: str) -> bool:
        """Test whether the table could have the field `key`, and nothing gives or excludes it."""
        is_known = key in vocabulary.FIELDS[self.table_type]
        return is_known and key not in self.indices and key not in self.explicit_fields

    def list_matches(self, key: str) -> list[int]:
        """List the unassigned columns whose title names the field `key`."""
        return [
            index
            for index, column in enumerate(self.columns)
            if column.field == key and index not in self.indices.values()
        ]

    def list_unused_columns(self) -> list[int]:
        """List the unassigned columns that have a value."""
        unassigned = (i for i in range(len(self.columns)) if i not in self.indices.values())
        return [index for index in unassigned if self._has_values(index)]

    def assign_column(self, key: str, index: int) -> None:
        """Make the column `index` give the field `key`, in the unit that its title has."""
        if self.columns[index].field != key:
            title = self.sheet.titles[index]
            self.columns[index] = Column(key, find_unit(title, key) if key != "traffic" else "")
        self.indices[key] = index

    def _parse_title(self, title: str) -> Column:
        column = parse_title(title, self.table_type)
        if not self.sheet.is_graph:
            return column
        is_identifier = column.field in ("source", "target", "id") or (
            column.field == "name" and title.lower() not in ("name", "label")
        )
        return Column(None) if is_identifier else column

    def _apply_column_option(self, context: ReadContext) -> None:
        matches = set()
        required = vocabulary.SCHEMAS[self.table_type].required
        for key, titles in context.column_titles.items():
            for title in titles if key in vocabulary.FIELDS[self.table_type] else ():
                if (index := find_title(title, self.sheet.titles)) is not None:
                    self.assign_column(key, index)
                    self.explicit_fields.add(key)
                    matches.add((key, title))
                elif not title and key not in required:
                    self.explicit_fields.add(key)
        context.record_titles(self.table_type, self.sheet.titles, matches)

    def _resolve_traffic_titles(self) -> None:
        """`traffic` is the rate if it has a unit, or has numbers and no other column is a rate."""
        has_rate = "rate" in self.indices or any(
            has_numbers(self.get_cells(index)) for index in self.list_matches("rate")
        )
        for index in self.list_matches("traffic"):
            _, unit, _ = self.columns[index]
            words = set(vocabulary.list_words(self.sheet.titles[index]))
            is_rate_title = "traffic" in words and words.isdisjoint(("class", "type"))
            if is_rate_title and (unit or (not has_rate and has_numbers(self.get_cells(index)))):
                self.columns[index] = Column("rate", unit, vocabulary.SYNONYM_RANK)

    def _resolve_node_ids(self) -> None:
        """A node's id is its name, unless a column is clearly the name."""
        name_index = self.indices.get("name")
        has_name = (
            name_index is not None and self.columns[name_index].rank < vocabulary.WEAKEST_RANK
        )
        if "id" in self.indices and not has_name:
            self.indices["name"] = self.indices.pop("id")

    def _select_column(self, key: str, matches: list[int]) -> int:
        if len(matches) == 1:
            return matches[0]

        def get_rank(index: int) -> tuple[bool, bool, int]:
            cells = self.get_cells(index)
            is_usable = has_numbers(cells) if key in NUMERIC_FIELDS else cells.notna().any()
            # Gephi writes a weight of 1 for every edge that has none.
            is_placeholder = key == "weight" and set(sample_cells(cells, None)) <= {"1", "1.0"}
            return not is_usable, is_placeholder, self.columns[index].rank

        ranks = {index: get_rank(index) for index in matches}
        best, *others = (index for index in matches if ranks[index] == min(ranks.values()))
        for other in others:
            if (self.table_type, key) not in _LABEL_FIELDS and self._has_conflict(best, other):
                first, second = (self.sheet.titles[index] for index in (best, other))
                raise InputError(
                    f"{self.sheet.origin}: the {self.sheet.column_noun}s {quote_value(first)} and "
                    f"{quote_value(second)} both give {key!r}. Choose one with "
                    f"{format_column_option(key, first)} or {format_column_option(key, second)}."
                )
        return best

    def _has_conflict(self, first: int, second: int) -> bool:
        """Test whether two columns differ. A graph's edges may each have either attribute."""
        pairs = self.sheet.body.iloc[:, [first, second]]
        pairs = pairs.dropna(how="any" if self.sheet.is_graph else "all").astype(str)
        has_same_unit = self.columns[first].unit == self.columns[second].unit
        return len(pairs) > 0 and not (has_same_unit and pairs.iloc[:, 0].equals(pairs.iloc[:, 1]))
