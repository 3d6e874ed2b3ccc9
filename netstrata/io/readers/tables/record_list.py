"""The table layout with one record per row, which a graph's attributes also have."""

import re
from dataclasses import replace

import pandas as pd

from netstrata.common.errors import InputError
from netstrata.common.text import quote_value
from netstrata.io.raw_study import RawTable
from netstrata.io.readers.context import ReadContext, format_column_option
from netstrata.io.readers.tables import unit_columns, unused_columns
from netstrata.io.readers.tables.cell_types import MISSING_NUMBERS, MISSING_TEXTS, sample_cells
from netstrata.io.readers.tables.column_mapping import ColumnMapping
from netstrata.io.readers.tables.directions import normalize_directions
from netstrata.io.readers.tables.sheet import Sheet
from netstrata.io.readers.tables.titles import SCHEMAS, SYNONYM_RANK, TableType, list_words
from netstrata.io.schema import NUMERIC_FIELDS

_LIST_SEPARATORS = {
    "path": re.compile(r"-?>|→"),
    "weights": re.compile(r"[\s:;,\[\]]+"),
    "srlg": re.compile(r"[;,|\n\[\]']|(?<=\d) +(?=\d)"),
}
_LABEL_FIELDS = ("traffic", "name", "id", "srlg")


def parse_record_list(sheet: Sheet, table_type: TableType, context: ReadContext) -> RawTable:
    """Map the columns of a sheet to fields, and extract their units.

    Args:
        sheet: The cells.
        table_type: What the table lists.
        context: The reading options.
    """
    mapping = ColumnMapping(sheet, table_type, context)
    notes = unused_columns.adopt_rate_column(mapping)
    unused_columns.check_missing_fields(mapping)
    unused_columns.check_time_columns(mapping)
    _check_bundle_speed(mapping)

    indices = {key: index for key, index in mapping.indices.items() if key not in ("time", "unit")}
    units = {key: mapping.columns[i].unit for key, i in indices.items() if key in NUMERIC_FIELDS}
    table = RawTable(
        sheet.body.iloc[:, list(indices.values())].set_axis(list(indices), axis=1),
        sheet.origin,
        record_type=table_type.removesuffix("s") if sheet.is_graph else "row",
        default_units={key: unit for key, unit in units.items() if unit},
        titles={key: sheet.titles[index] for key, index in indices.items()},
    )
    used = set(indices.values())
    for key, index in unit_columns.find_unit_columns(mapping).items():
        table.cells[key] = unit_columns.append_units(table.cells[key], mapping.get_cells(index))
        used.add(index)
    if sheet.is_graph:
        used |= _merge_synonyms(table, mapping)
    else:
        table = unit_columns.extract_unit_row(table)
    table = unit_columns.resolve_title_units(table, context)
    required = SCHEMAS[table_type].required
    optional = {key: _clean_cells(table.cells[key], key) for key in indices if key not in required}
    if optional:
        table = replace(table, cells=table.cells.assign(**optional))
    if mapping.is_missing("traffic"):
        unused = {sheet.titles[i]: mapping.get_cells(i) for i in mapping.list_unused_columns()}
        samples = {title: set(sample_cells(cells)) for title, cells in unused.items()}
        table = replace(table, class_candidates=samples)
    return replace(normalize_directions(table), notes=notes + _describe_unused(mapping, used))


def _check_bundle_speed(mapping: ColumnMapping) -> None:
    """Reject a bundle whose only rate is a `speed`: exports use that word for both meanings."""
    indices = mapping.indices
    if "member_capacity" in indices or not {"capacity", "members"} <= indices.keys():
        return
    title = mapping.sheet.titles[indices["capacity"]]
    words = set(list_words(title))
    is_speed = words & {"speed", "rate"} and not words & {"total", "aggregate"}
    counts = pd.to_numeric(mapping.get_cells(indices["members"]), errors="coerce")
    if is_speed and "capacity" not in mapping.explicit_fields and (counts > 1).any():
        raise InputError(
            f"{mapping.sheet.origin}: {quote_value(title)} can be the speed of one member or of "
            f"the whole bundle. Give {format_column_option('member_capacity', title)} or "
            f"{format_column_option('capacity', title)}."
        )


def _merge_synonyms(table: RawTable, mapping: ColumnMapping) -> set[int]:
    """Fill each field's missing cells from its other attributes, and return those that did."""
    merged = set()
    for key in table.titles.keys() - mapping.explicit_fields:
        for index in mapping.list_matches(key):
            _, unit, rank = mapping.columns[index]
            cells = mapping.get_cells(index)
            is_filled = table.cells[key].isna() & cells.notna()
            is_equivalent = rank <= max(SYNONYM_RANK, mapping.columns[mapping.indices[key]].rank)
            if is_equivalent and is_filled.any() and (unit or key not in table.default_units):
                cells = unit_columns.append_units(cells, unit) if unit else cells
                table.cells[key] = table.cells[key].where(~is_filled, cells)
                merged.add(index)
    return merged


def _clean_cells(column: pd.Series, key: str) -> pd.Series:
    """Convert the markers of a missing value to nulls, and split the lists."""

    def split_cell(cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        return [part for part in _LIST_SEPARATORS[key].split(cell) if part.strip()] or None

    if key in _LABEL_FIELDS and pd.api.types.infer_dtype(column) != "string":
        column = column.astype(object).map(_format_label, na_action="ignore")
    if column.dtype.kind in "fiub" and key != "members":
        return column
    column = column.astype(object)
    is_missing = column.isin(MISSING_NUMBERS if key in NUMERIC_FIELDS else MISSING_TEXTS)
    column = column.mask(is_missing) if is_missing.any() else column
    if key == "members":
        return column.map(_count_members)
    return column.map(split_cell) if key in _LIST_SEPARATORS else column


def _count_members(cell: object) -> object:
    """Count a list of interface names. Exports write 0 for a link that is no bundle."""
    if isinstance(cell, str) and cell[:1].isalpha() and any(map(str.isdigit, cell)):
        return len(re.findall(r"[^\s;,|]*\d[^\s;,|]*", cell))
    if isinstance(cell, list | tuple):
        return len(cell) or None
    return None if str(cell) in ("0", "0.0") else cell


def _format_label(cell: object) -> object:
    """Convert a number to text. pandas stores integers as floats in a column with a null."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, set | frozenset):
        return sorted(map(str, cell))
    return cell if isinstance(cell, list | tuple) else str(cell)


def _describe_unused(mapping: ColumnMapping, used: set[int]) -> tuple[str, ...]:
    sheet = mapping.sheet
    constants = [mapping.indices[key] for key in ("time", "unit") if key in mapping.indices]
    unused = sorted({*mapping.list_unused_columns(), *constants} - used)
    if not unused:
        return ()
    if sheet.is_graph:
        names = ", ".join(sorted(sheet.titles[index] for index in unused))
        return (f"These attributes of the graph's {mapping.table_type} are not used: {names}.",)
    names = ", ".join(repr(sheet.titles[index] or index + 1) for index in unused)
    return (f"These columns of {sheet.origin} are not used: {names}.",)
