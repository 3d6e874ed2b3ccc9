"""Conversion of a `Sheet` in either layout to a `RawTable`."""

from netstrata.io.raw_study import RawTable
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.tables.headers import Header
from netstrata.io.readers.tables.number_formats import normalize_numbers
from netstrata.io.readers.tables.record_list import parse_record_list
from netstrata.io.readers.tables.sheet import Sheet
from netstrata.io.readers.tables.titles import TableType
from netstrata.io.readers.tables.traffic_matrix import parse_traffic_matrix


def normalize_sheet(
    sheet: Sheet, header: Header, table_type: TableType, context: ReadContext
) -> RawTable:
    """Convert a sheet to records, with canonical field names and number formats.

    Args:
        sheet: The cells.
        header: The detected header row.
        table_type: What the table lists.
        context: The reading options.
    """
    if sheet.body.iloc[:, :1].isna().all(axis=1).any():
        sheet = sheet._replace(body=sheet.body.dropna(how="all"))
    if header.is_matrix:
        table = parse_traffic_matrix(sheet, context)
    else:
        table = parse_record_list(sheet, table_type, context)
    return normalize_numbers(table, uses_semicolons=sheet.uses_semicolons)
