"""Detection of a table's header row."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from netstrata.common.errors import InputError
from netstrata.common.text import normalize_name
from netstrata.io.readers.context import ReadContext, format_column_option
from netstrata.io.readers.tables.titles import (
    FIELDS,
    WEAK_RANK,
    TableType,
    normalize_title,
    parse_title,
    split_title,
)

MAX_HEADER_ROWS = 50  # the number of leading rows that are searched for the header
_ENDPOINTS = {"source", "target"}


def normalize_cell(cell: object) -> str:
    """Convert `cell` to normalized text, with "" for a null."""
    return "" if pd.isna(cell) is True else normalize_name(cell)


def find_title(title: str, titles: Sequence[str]) -> int | None:
    """Find `title` in `titles`: exactly, or else ignoring case, punctuation and then brackets."""
    for normalize in (str, normalize_title, lambda text: normalize_title(split_title(text)[0])):
        matches = [
            index for index, each in enumerate(titles) if normalize(each) == normalize(title)
        ]
        if matches and normalize(title):
            return matches[0]
    return None


class Header(NamedTuple):
    """A detected header row.

    Attributes:
        field_count: The number of fields that it names, or 1 for a traffic matrix.
        row: Its row index.
        is_matrix: Whether it holds the column labels of a traffic matrix.
    """

    field_count: int
    row: int
    is_matrix: bool = False


def find_header(
    top_rows: Sequence[Sequence[object]], table_type: TableType, context: ReadContext
) -> Header | None:
    """Find a matrix's column labels, the first titles with both endpoints, or the most titles.

    Args:
        top_rows: The leading rows of the table.
        table_type: What the table lists.
        context: The reading options.
    """
    rows = [[normalize_cell(cell) for cell in row] for row in top_rows[:MAX_HEADER_ROWS]]
    # Node names such as `router-1` and `router-2` are also titles, so a matrix is tested first.
    if table_type == "demands" and (header := _find_matrix_header(rows)):
        # In a list, one record's names recur below it in the same way.
        preceding = (_list_fields(row, table_type, context) for row in rows[: header.row])
        if not any(len(fields) > 1 and fields & _ENDPOINTS for fields in preceding):
            return header
    counts = []
    for index, row in enumerate(rows):
        fields = _list_fields(row, table_type, context)
        if fields >= _ENDPOINTS and _has_node_names(row, rows, table_type):
            fields -= _ENDPOINTS
        if fields >= _ENDPOINTS and not any(cell[:1].isdigit() for cell in row):
            return Header(len(fields), index)
        counts.append(len(fields))
    if (field_count := max(counts, default=0)) >= (1 if table_type == "nodes" else 2):
        return Header(field_count, counts.index(field_count))
    return None


def _has_node_names(row: list[str], rows: list[list[str]], table_type: TableType) -> bool:
    """Test whether a cell of `row` that is a rare title of an endpoint is a value in `rows`."""
    values = {cell for other in rows if other != row for cell in other}
    columns = (parse_title(cell, table_type) for cell in values.intersection(row))
    return any(column.field in _ENDPOINTS and column.rank >= WEAK_RANK for column in columns)


def _list_fields(row: list[str], table_type: TableType, context: ReadContext) -> set[str]:
    fields = {key for cell in row if (key := parse_title(cell, table_type).field)}
    return fields | {
        key
        for key, titles in context.column_titles.items()
        if key in FIELDS[table_type] and any(find_title(each, row) is not None for each in titles)
    }


def _find_matrix_header(rows: list[list[str]]) -> Header | None:
    """Find the row in which most names recur as the first cells of the rows below."""
    rows = [[cell.casefold() for cell in row if cell] for row in rows]
    matches = {}
    for index, names in enumerate(rows):
        row_labels = {row[0] for row in rows[index + 1 :] if row}
        count = len(row_labels.intersection(names))
        if count and len(names) > 1 and 2 * count > min(len(row_labels), len(names) - 1):
            matches[index] = count
    return Header(1, max(matches, key=matches.__getitem__), is_matrix=True) if matches else None


def make_header_error(table_type: TableType, origin: str) -> InputError:
    """Build the error for an input `origin` that has no header for `table_type`."""
    example = {
        "links": "source, target, capacity",
        "nodes": "name, lon, lat",
        "demands": "source, target, rate; or label the rows and columns with node names",
    }[table_type]
    option = format_column_option("name" if table_type == "nodes" else "source", "TITLE")
    return InputError(
        f"{origin}: no header row names the columns of {table_type}. Add one, such as: {example}. "
        f"If it has other titles, assign each as in {option}."
    )
