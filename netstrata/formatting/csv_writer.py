"""CSV output in which a spreadsheet evaluates no cell as a formula."""

from typing import TYPE_CHECKING, TextIO

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import polars as pl

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_CHUNK_ROW_COUNT = 10_000  # the text of a larger chunk would be paged in anew each time


def write_csv(table: pd.DataFrame, file: TextIO) -> None:
    """Write `table` to `file`. Text that starts like a formula gets a leading apostrophe."""
    import polars as pl  # It writes numbers ten times as fast as pandas.

    frame = pl.DataFrame({str(name): _convert_column(column) for name, column in table.items()})
    for start in range(0, max(len(table), 1), _CHUNK_ROW_COUNT):
        file.write(frame.slice(start, _CHUNK_ROW_COUNT).write_csv(include_header=not start))


def _convert_column(column: pd.Series) -> "pl.Series":
    import polars as pl

    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return pl.Series(column.to_numpy(), nan_to_null=True)
    codes, unique_cells = pd.factorize(column)
    texts = [_escape_formula(cell) or None for cell in unique_cells]
    return pl.Series([*texts, None], dtype=pl.String).gather(codes)  # A missing cell has code -1.


def _escape_formula(cell: object) -> str:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_PREFIXES)
    return "'" * is_formula + str(cell)
