"""The reader of xlsx workbooks, with one table per sheet."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from netstrata.common.errors import InputError
from netstrata.io.limits import check_limit
from netstrata.io.raw_study import RawTable
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.tables import headers
from netstrata.io.readers.tables.normalization import normalize_sheet
from netstrata.io.readers.tables.sheet import Sheet
from netstrata.io.readers.tables.titles import TableType, normalize_title
from netstrata.io.readers.text import read_bytes

type Rows = dict[int, list[object]]

# A sheet has the first table type with a keyword in its name: `Node traffic` holds demands.
_SHEET_KEYWORDS: dict[TableType, tuple[str, ...]] = {
    "links": ("link", "edge", "circuit"),
    "demands": ("demand", "traffic", "matrix", "flows"),
    "nodes": ("node", "site", "router"),
}
_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


class Workbook:
    """The visible sheets of the xlsx file at `path`, read with the options in `context`.

    Attributes:
        unread_sheets: The names of the sheets that `read_table` has not read yet.
        hidden_sheets: The names of the hidden sheets, which are never read.
    """

    def __init__(self, path: Path, context: ReadContext) -> None:
        self._path = path
        self._context = context
        self._content = read_bytes(path)
        with self._translate_errors():
            self._archive = zipfile.ZipFile(io.BytesIO(self._content))
            members = self._archive.infolist()
            check_limit(sum(member.file_size for member in members), "bytes", f"{path}, unpacked")
            self._workbook = self._load_workbook(data_only=False)
        sheets = self._workbook.worksheets
        self.unread_sheets = [sheet.title for sheet in sheets if sheet.sheet_state == "visible"]
        self.hidden_sheets = [sheet.title for sheet in sheets if sheet.sheet_state != "visible"]
        self._types = {name: _classify_sheet(name) for name in self.unread_sheets}

    def find_sheets(self, table_type: TableType) -> list[str]:
        """Find the sheets that are named for `table_type`."""
        exact = [name for name in self._types if normalize_title(name) == table_type]
        return exact or [name for name in self._types if self._types[name] == table_type]

    def read_table(self, table_type: TableType) -> RawTable:
        """Read the sheet named for `table_type`, or else the one with a matching header."""
        names = self.find_sheets(table_type) or [
            name for name, other in self._types.items() if not other or len(self._types) == 1
        ]
        candidates = {}
        for name in names:
            top_rows = self._read_rows(name, headers.MAX_HEADER_ROWS)
            if header := headers.find_header(list(top_rows.values()), table_type, self._context):
                candidates[name] = header
        if not candidates:
            origin = f"{self._path}, sheet {names[0]!r}" if names else str(self._path)
            raise headers.make_header_error(table_type, origin)
        if len(candidates) > 1:
            raise InputError(
                f"{self._path}: the sheets {' and '.join(map(repr, candidates))} could each hold "
                f"the {table_type}. Name the right one {table_type!r}."
            )
        [(name, header)] = candidates.items()
        self.unread_sheets.remove(name)
        rows = self._read_rows(name)
        grid = pd.DataFrame(list(rows.values()), list(rows), dtype=object)
        titles = [headers.normalize_cell(cell) for cell in grid.iloc[header.row]]
        body = self._fill_merged_cells(name, grid.iloc[header.row + 1 :])
        sheet = Sheet(titles, body, f"{self._path}, sheet {name!r}")
        return normalize_sheet(sheet, header, table_type, self._context)

    def _fill_merged_cells(self, name: str, body: pd.DataFrame) -> pd.DataFrame:
        """Copy the value of each merged range that starts in `body` to the range's other cells."""
        from openpyxl.utils import range_boundaries

        cells = body.to_numpy(copy=True)
        with self._translate_errors():
            # openpyxl's read-only mode does not list the merged ranges.
            xml = self._archive.read(self._workbook[name]._worksheet_path)
            for reference in _MERGED_RANGE.findall(xml):
                left, top, right, bottom = range_boundaries(reference.decode())
                if top in body.index and left <= cells.shape[1]:
                    rows = body.index.slice_indexer(top, bottom)
                    cells[rows, left - 1 : right] = cells[rows.start, left - 1]
        return pd.DataFrame(cells, body.index, dtype=object)

    def _read_rows(self, name: str, max_rows: int | None = None) -> Rows:
        """Read the non-empty rows of a sheet, by row number."""
        rows: Rows = {}
        formulas = set()
        width = 0
        with self._translate_errors():
            for number, cells in islice(_iter_rows(self._workbook[name]), max_rows):
                width = max(width, len(cells))
                check_limit(width * (len(rows) + 1), "cells", self._path)
                rows[number] = [_get_value(cell) for cell in cells]
                formulas |= {(number, i) for i, cell in enumerate(cells) if cell.data_type == "f"}
            # A formula with no cached result keeps its text, so that it is invalid, not missing.
            results = _iter_rows(self._cached_results[name], max(rows)) if formulas else ()
            for number, cells in results:
                for index, cell in enumerate(cells):
                    if _has_value(cell) and (number, index) in formulas:
                        rows[number][index] = _get_value(cell)
        return rows

    @cached_property
    def _cached_results(self) -> Any:
        return self._load_workbook(data_only=True)

    def _load_workbook(self, *, data_only: bool) -> Any:
        import openpyxl  # lazy, to keep start-up fast

        return openpyxl.load_workbook(
            io.BytesIO(self._content), read_only=True, data_only=data_only, keep_links=False
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions
                yield
        except InputError:
            raise
        except Exception as error:  # openpyxl has no exception type for a corrupt file
            raise InputError(
                f"{self._path}: not a readable xlsx workbook ({str(error).partition('\n')[0]}). "
                "Check that it is not truncated, and save it again as xlsx with no password."
            ) from None


def _classify_sheet(name: str) -> TableType | None:
    for table_type, keywords in _SHEET_KEYWORDS.items():
        if any(keyword in normalize_title(name) for keyword in keywords):
            return table_type
    return None


def _iter_rows(sheet: Any, max_row: int | None = None) -> Iterator[tuple[int, tuple[Any, ...]]]:
    sheet.reset_dimensions()  # some programs write incorrect dimensions
    for number, cells in enumerate(sheet.iter_rows(max_row=max_row), 1):
        check_limit(number, "cells", sheet.title)
        if any(map(_has_value, cells)):
            yield number, cells


def _has_value(cell: Any) -> bool:
    return cell.value is not None or cell.data_type == "str"


def _get_value(cell: Any) -> object:
    value = cell.value
    if isinstance(value, float) and value.is_integer():
        return int(value)  # it may be a node's name
    return value.strip() or None if isinstance(value, str) else value
