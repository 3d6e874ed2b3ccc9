"""Normalization of locale-specific decimal separators and thousands separators.

A number is rewritten only if it is unambiguous. `1,500` is ambiguous, so its comma is a decimal
separator only in a table whose other numbers have decimal commas and no decimal points.
"""

import re
from dataclasses import replace

import numpy as np

from netstrata.common.arrays import RecordArray
from netstrata.common.text import quote_value
from netstrata.io.raw_study import RawTable
from netstrata.io.schema import NUMERIC_FIELDS

# A column is searched as one string, with this before each cell: far faster than cell by cell.
_CELL_START = "\0"
_SIGN = _CELL_START + r"\s*[-+]?"
_SPACES = (
    " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'\N{RIGHT SINGLE QUOTATION MARK}"
)
_GROUPED = re.compile(
    rf"""{_SIGN}[1-9]\d{{0,2}}
    (?: (?:[{_SPACES}]\d{{3}})+            # 1 500
      | (?:,\d{{3}})+(?=\.) | (?:\.\d{{3}})+(?=,)    # 1,500.5 and 1.500,5
      | (?:,\d{{3}}){{2,}}(?!,) | (?:\.\d{{3}}){{2,}}(?!\.)    # 1,500,000 and 1.500.000
    )(?!\d)""",
    re.VERBOSE,
)
_DELETE_SEPARATORS = str.maketrans("", "", _SPACES + ",.")
_AMBIGUOUS = r"[1-9]\d{0,2}[%s]\d{3}(?![\d.,eE])"


def normalize_numbers(table: RawTable, *, uses_semicolons: bool) -> RawTable:
    """Rewrite the numeric columns with decimal points and no thousands separators.

    Args:
        table: The records.
        uses_semicolons: Whether the file separates cells by semicolons.
    """
    columns = {
        key: column.to_numpy()
        for key, column in table.cells.items()
        if key in NUMERIC_FIELDS and key != "weights" and column.dtype == object
    }
    text_rows = {
        key: np.flatnonzero([type(cell) is str for cell in cells]) for key, cells in columns.items()
    }
    texts = {key: _join_cells(columns[key][rows]) for key, rows in text_rows.items()}
    full_text = "".join(texts.values())
    ambiguous_marks = ",." if uses_semicolons or "," in full_text else ""
    if not ambiguous_marks and not _may_have_groups(full_text):
        return table

    for mark in ambiguous_marks:
        for key, text in texts.items():
            match = re.search(_SIGN + _AMBIGUOUS % mark, text)
            if match and not _is_decimal_mark(mark, full_text, uses_semicolons):
                row = text_rows[key][text.count(_CELL_START, 0, match.start())]
                digits = match[0].strip(_CELL_START).strip()
                raise table.make_error(
                    row,
                    f"{key} {quote_value(columns[key][row])} is ambiguous: its "
                    f"{'comma' if mark == ',' else 'point'} can mark thousands or decimals. "
                    f"Write {digits.replace(mark, '')} or {digits}0.",
                )
    normalized = {key: cells.copy() for key, cells in columns.items()}
    for key, text in texts.items():
        numbers = _remove_grouping(text).replace(",", ".")
        normalized[key][text_rows[key]] = numbers.split(_CELL_START)[1:]
    return replace(table, cells=table.cells.assign(**normalized))


def _may_have_groups(text: str) -> bool:
    """Test `text`, which has no comma, by searches for literals: far faster than `_GROUPED`."""
    prefixes = (r"\.\d{3}\.", *(space for space in _SPACES if space in text))
    return any(re.search(prefix + r"\d{3}", text) for prefix in prefixes)


def _join_cells(cells: RecordArray) -> str:
    return _CELL_START.join(["", *cells.tolist()])


def _remove_grouping(text: str) -> str:
    return _GROUPED.sub(lambda match: match[0].translate(_DELETE_SEPARATORS), text)


def _is_decimal_mark(mark: str, text: str, uses_semicolons: bool) -> bool:
    def has_decimal_mark(mark: str) -> bool:
        return bool(re.search(rf"{_SIGN}(?!{_AMBIGUOUS % mark})\d*[{mark}]\d", text))

    text = _remove_grouping(text)
    if mark == ",":
        return has_decimal_mark(",") and not has_decimal_mark(".")
    return not has_decimal_mark(",") and (has_decimal_mark(".") or not uses_semicolons)
