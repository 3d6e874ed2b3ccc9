"""The reader of pandas DataFrames."""

import pandas as pd

from netstrata.io.raw_study import RawTable
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.tables.headers import (
    find_header,
    make_header_error,
    normalize_cell,
)
from netstrata.io.readers.tables.normalization import normalize_sheet
from netstrata.io.readers.tables.sheet import Sheet
from netstrata.io.readers.tables.titles import TableType


def read_data_frame(
    frame: pd.DataFrame, table_type: TableType, origin: str, context: ReadContext
) -> RawTable:
    """Read a DataFrame, whose rows error messages number from 1.

    Args:
        frame: The table.
        table_type: What the table lists.
        origin: The input's name.
        context: The reading options.
    """
    index = frame.index
    # The index is data if it has a name, or holds the row labels of a square matrix.
    if any(index.names) or (len(index) == frame.shape[1] and index.isin(frame.columns).all()):
        corner = normalize_cell(frame.columns.name)
        names = [corner if name is None else name for name in index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    titles = [normalize_cell(title) for title in frame.columns]
    header = find_header([titles, *frame.head(1).to_numpy(object).tolist()], table_type, context)
    if header is None or header.row:
        raise make_header_error(table_type, origin)
    body = frame.set_axis(pd.RangeIndex(1, len(frame) + 1)).set_axis(range(len(titles)), axis=1)
    return normalize_sheet(Sheet(titles, body, origin), header, table_type, context)
