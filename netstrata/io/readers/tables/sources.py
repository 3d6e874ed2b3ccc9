"""Selection of a table reader by the source's type or suffix."""

import os
from dataclasses import replace
from pathlib import Path

import pandas as pd

from netstrata.common.errors import InputError
from netstrata.io.raw_study import RawDemands, RawStudy, RawTable
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.tables import delimited
from netstrata.io.readers.tables.data_frame import read_data_frame
from netstrata.io.readers.tables.titles import TableType
from netstrata.io.readers.tables.workbook import Workbook
from netstrata.io.readers.text import as_path


def read_table(
    source: object,
    table_type: TableType,
    origin: str,
    context: ReadContext,
    directory: Path = Path(),
) -> RawTable:
    """Read one table.

    Args:
        source: A list of records, a DataFrame, or the path of a CSV, TSV or xlsx file.
        table_type: What the table lists.
        origin: The name of the input that contains `source`.
        context: The reading options.
        directory: The base of a relative path. Default: the working directory.
    """
    if isinstance(source, pd.DataFrame):
        return read_data_frame(source, table_type, origin, context)
    if not isinstance(source, str | os.PathLike):
        return RawTable.from_records(source, origin, table_type.removesuffix("s"))
    path = directory / as_path(source)
    if path.suffix.lower() == ".xlsx":
        return Workbook(path, context).read_table(table_type)
    if path.suffix.lower() in delimited.SUFFIXES:
        return delimited.parse_table(context.read_text(path), table_type, str(path), context)
    raise InputError(
        f"{origin}: {table_type} {str(source)!r} is not a table. "
        "Give a list of records, or the name of a CSV, TSV or xlsx file."
    )


def build_link_study(links: RawTable) -> RawStudy:
    """Build a study that has only `links`, with no node records and no demands."""
    nodes, demands = (RawTable.from_records([], links.origin, name) for name in ("node", "demand"))
    return RawStudy(links.origin, nodes, links, RawDemands(demands), directed=None)


def read_workbook(path: Path, context: ReadContext) -> RawStudy:
    """Read the links at `path`, and the nodes and demands if sheets are named for them."""
    workbook = Workbook(path, context)
    raw_study = replace(build_link_study(workbook.read_table("links")), name=str(path))
    if workbook.find_sheets("nodes"):
        raw_study = replace(raw_study, nodes=workbook.read_table("nodes"))
    if workbook.find_sheets("demands"):
        raw_study = replace(raw_study, demands=RawDemands(workbook.read_table("demands")))
    hidden = [f"{name!r} (hidden)" for name in workbook.hidden_sheets]
    if unread := ", ".join([*map(repr, workbook.unread_sheets), *hidden]):
        raw_study = replace(raw_study, notes=(f"These sheets of {path} are not used: {unread}.",))
    return raw_study
