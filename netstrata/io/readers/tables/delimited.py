"""The reader of delimited text, with tabs, semicolons, commas, bars or spaces as separators."""

import csv
import io
import re
from contextlib import suppress

import pandas as pd

from netstrata.common.errors import InputError
from netstrata.common.text import TRUNCATED_FILE_HINT
from netstrata.io.limits import check_limit
from netstrata.io.raw_study import RawTable
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.tables import headers, space_separated
from netstrata.io.readers.tables.normalization import normalize_sheet
from netstrata.io.readers.tables.sheet import Sheet
from netstrata.io.readers.tables.titles import TableType

SUFFIXES = (".csv", ".tsv", ".txt")
_SEPARATORS = "\t;,|"
_ALIGNED = "  "  # the key for gaps of several spaces, between cells that may contain single ones
_UNITLESS = re.compile(r"[\d.,]+")
_WITH_UNIT = re.compile(r"[\d.,]+ ?[^\W\d]\D*")


def parse_table(text: str, table_type: TableType, origin: str, context: ReadContext) -> RawTable:
    """Parse a table, with the separator that gives the best-matching header.

    Args:
        text: The file's content.
        table_type: What the table lists.
        origin: The input's name.
        context: The reading options.
    """
    lines = text.split("\n", headers.MAX_HEADER_ROWS)[: headers.MAX_HEADER_ROWS]
    top_rows = {separator: _split_rows(lines, separator) for separator in _SEPARATORS}
    best = _find_best_header(top_rows, table_type, context)
    if best is None or len(top_rows[best[0]][best[1].row]) == 1:
        spaced_rows = {
            key: [space_separated.split_header(line, is_aligned=key == _ALIGNED) for line in lines]
            for key in (_ALIGNED, " ")
        }
        spaced = _find_best_header(spaced_rows, table_type, context)
        if spaced and (best is None or spaced[1].field_count > best[1].field_count):
            best = spaced
            top_rows = spaced_rows
    if best is None:
        raise headers.make_header_error(table_type, origin)
    separator, header = best
    titles = top_rows[separator][header.row]
    check_limit(len(titles) * text.count("\n"), "cells", origin)
    if separator not in _SEPARATORS:
        if header.is_matrix and titles[0] == next(iter(top_rows[" "][header.row + 1]), None):
            titles = ["", *titles]  # the corner cell is blank
        text = space_separated.convert_to_tabs(text, titles, header.row, origin)
        separator = "\t"

    grid = _parse_grid(text, separator, header.row, origin)
    if not text.endswith("\n") and len(grid) > 1:
        _check_last_row(text, separator, grid, origin)
    titles = [headers.normalize_cell(cell) for cell in grid.iloc[0]]
    sheet = Sheet(titles, grid.iloc[1:], origin, uses_semicolons=separator == ";")
    return normalize_sheet(sheet, header, table_type, context)


def _find_best_header(
    top_rows: dict[str, list[list[str]]], table_type: TableType, context: ReadContext
) -> tuple[str, headers.Header] | None:
    """Find the first separator among the keys of `top_rows` whose header has the most fields."""
    found = (
        (key, headers.find_header(rows, table_type, context)) for key, rows in top_rows.items()
    )
    candidates = [(separator, header) for separator, header in found if header]
    return max(candidates, key=lambda candidate: candidate[1].field_count) if candidates else None


def _split_rows(lines: list[str], separator: str) -> list[list[str]]:
    with suppress(csv.Error):
        terminated = (f"{line}\n" for line in lines)
        return list(csv.reader(terminated, delimiter=separator, skipinitialspace=True))
    return []


def _parse_grid(text: str, separator: str, header_row: int, origin: str) -> pd.DataFrame:
    """Parse the header and the rows below it as text, which preserves `NA` and `001`."""
    try:
        grid = pd.read_csv(
            io.BytesIO(text.replace("\0", "\N{REPLACEMENT CHARACTER}").encode()),
            sep=separator,
            header=None,
            skiprows=header_row,
            dtype=object,
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,  # in chunks, pandas accepts an overlong row at the start of a chunk
        )
    except ValueError as error:
        match = re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error))
        if not match:
            raise InputError(f"{origin}: a quote is never closed. {TRUNCATED_FILE_HINT}") from None
        raise InputError(
            f"{origin}: row {match[2]} has {match[3]} cells, and the header {match[1]}. Put a name "
            f"that holds {separator!r} in quotes, and write numbers with no comma: 1500 or 1.5."
        ) from None
    return grid.set_axis(grid.index + header_row + 1)


def _check_last_row(text: str, separator: str, grid: pd.DataFrame, origin: str) -> None:
    """Reject a last row with no line break that lacks a cell or unit of the previous row."""
    last_row = next(iter(_split_rows([text.rpartition("\n")[2]], separator)), [])
    lacks_cells = any(last_row) and grid.iloc[-2, len(last_row) :].notna().any()
    previous_cell, last_cell = (headers.normalize_cell(cell) for cell in grid.iloc[-2:, -1])
    if lacks_cells or (_UNITLESS.fullmatch(last_cell) and _WITH_UNIT.fullmatch(previous_cell)):
        missing_part = "last cell" if lacks_cells else "unit"
        raise InputError(
            f"{origin}: row {grid.index[-1]} ends before its {missing_part}, "
            "as if the file were truncated. Complete the row, or end it with a line break."
        )
