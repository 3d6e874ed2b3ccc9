"""The reader of pyNTM model files, which hold several tables and a row per link direction."""

import csv
import re
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from netstrata.common.errors import InputError
from netstrata.common.text import TRUNCATED_FILE_HINT, format_count
from netstrata.io.raw_study import RawDemands, RawStudy, RawTable
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.coordinates import drop_pixel_coordinates

SIGNATURE = re.compile(r'^"?INTERFACES_TABLE\b', re.MULTILINE)

type Rows = dict[int, list[str]]

# pyNTM identifies columns by position and ignores the header. None marks an unused column.
_FIELDS = {
    "INTERFACES_TABLE": ("source", "target", None, "weight", "capacity"),
    "NODES_TABLE": ("name", "lon", "lat"),
    "DEMANDS_TABLE": ("source", "target", "rate"),
}
_LSP_TABLE = "RSVP_LSP_TABLE"


def parse_network(text: str, origin: str, context: ReadContext) -> RawStudy:
    """Parse the `text` of the pyNTM file named `origin`."""
    sections = _split_sections(text, origin)
    links, nodes, demands = (_parse_table(sections.get(name, {}), name, origin) for name in _FIELDS)
    deferred_error = ""
    if lsps := sections.get(_LSP_TABLE):
        deferred_error = (
            f"{origin}: line {min(lsps)}: the model has {format_count(len(lsps), 'RSVP LSP')}, "
            f"whose routes are not computed. Remove {_LSP_TABLE} to route by IGP metric; to keep "
            "an LSP's route, then convert the model and give its demands a 'path'."
        )
    return RawStudy(
        origin,
        drop_pixel_coordinates(_add_endpoints(nodes, links)),
        _set_unit(links, "capacity", "link", context),
        RawDemands(_set_unit(demands, "rate", "demand", context), allows_unrouted=True),
        directed=True,
        routing="ecmp",
        deferred_error=deferred_error,
    )


def _split_sections(text: str, origin: str) -> dict[str, Rows]:
    """Split the text into each table's rows by line number, without the header."""
    separator = "\t" if "\t" in text else max(",;", key=text.count)
    sections: dict[str, Rows] = {}
    rows: Rows = {}
    for number, line in enumerate(text.split("\n"), 1):
        cells = [cell.strip() for cell in _split_cells(line, separator)]
        if cells[0] in (*_FIELDS, _LSP_TABLE):
            rows = sections.setdefault(cells[0], {})
        elif any(cells):
            rows[number] = cells
    if "NODES_TABLE" not in sections:
        raise InputError(f"{origin}: there is no NODES_TABLE. {TRUNCATED_FILE_HINT}")
    return {name: dict(list(rows.items())[1:]) for name, rows in sections.items()}


def _split_cells(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):  # a cell is over the csv module's size limit
        return next(csv.reader([line], delimiter=separator)) or [""]
    return [line]


def _parse_table(rows: Rows, name: str, origin: str) -> RawTable:
    fields = _FIELDS[name]
    records = []
    for number, row in rows.items():
        if len(row) < len(fields) and name != "NODES_TABLE":
            raise InputError(
                f"{origin}: line {number}: a row of {name} needs {len(fields)} cells, "
                f"and this has {len(row)}. {TRUNCATED_FILE_HINT}"
            )
        records.append({key: cell for key, cell in zip(fields, row, strict=False) if key})
        if name == "DEMANDS_TABLE":
            records[-1]["name"] = "".join(row[len(fields) : len(fields) + 1]).strip("'")
    return RawTable.from_records(records, origin, "line", list(rows))


def _add_endpoints(nodes: RawTable, links: RawTable) -> RawTable:
    """Add the nodes that an interface names and NODES_TABLE omits."""
    endpoints = links.cells.reindex(columns=["source", "target"]).stack().droplevel(1)
    unlisted = endpoints[~endpoints.isin(nodes.cells.get("name", []))].drop_duplicates()
    return replace(nodes, cells=pd.concat([nodes.cells, unlisted.to_frame("name")]))


def _set_unit(table: RawTable, key: str, record_type: str, context: ReadContext) -> RawTable:
    unit = context.get_unit(key, "Mb/s")
    count = format_count(len(table), record_type)
    note = f"pyNTM has no units, so the {key} of {count} is taken as {unit}."
    return replace(table, default_units={key: unit}, notes=(note,))
