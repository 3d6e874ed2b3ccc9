"""The reader of REPETITA `.graph` and `.demands` files, which identify nodes by index."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from netstrata.common.errors import InputError
from netstrata.common.text import TRUNCATED_FILE_HINT, format_count, quote_value
from netstrata.io.raw_study import RawDemands, RawStudy, RawTable
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.coordinates import drop_pixel_coordinates
from netstrata.io.readers.node_link import convert_graph

_TITLE = re.compile(r"(NODES|EDGES|DEMANDS)(?:\s+(\d{1,12}))?")
# By section: its line of column names, and the fields that follow the label.
_COLUMNS = {
    "NODES": ("label x y", ("lon", "lat")),
    "EDGES": (
        "label src dest weight bw delay",
        ("source", "target", "weight", "capacity", "delay"),
    ),
    "DEMANDS": ("label src dest bw", ("source", "target", "rate")),
}
# Light crosses 20 km of fiber in this many microseconds, and these are wide-area networks.
_MIN_PLAUSIBLE_DELAY = 100


def parse_network(text: str, origin: str, context: ReadContext) -> RawStudy:
    """Parse the `text` of the `.graph` file named `origin`, with the options in `context`."""
    nodes, edges = _parse_sections(text, origin, "NODES", "EDGES")
    records = nodes.rename(columns={"label": "name"}).to_dict("records")
    raw_study = convert_graph(
        origin,
        {str(index): node for index, node in enumerate(records)},
        [(edge["source"], edge["target"], edge) for edge in edges.to_dict("records")],
        {"routing": "ecmp"},
        context,
        directed=True,
    )
    units = {
        "capacity": context.get_unit("capacity", "kb/s"),
        "delay": context.get_unit("delay", "us"),
    }
    count = format_count(len(edges), "link")
    note = f"Capacity is taken as {units['capacity']} and delay as {units['delay']} on {count}."
    max_delay = pd.to_numeric(edges["delay"], errors="coerce").max()
    if 0 < max_delay < _MIN_PLAUSIBLE_DELAY and not context.get_unit("delay"):
        note += f" All delays are under {_MIN_PLAUSIBLE_DELAY} us: check that the unit is not ms."
    links = replace(raw_study.links, default_units=units, notes=(note,))
    return replace(raw_study, nodes=drop_pixel_coordinates(raw_study.nodes), links=links)


def read_demands(path: Path, context: ReadContext) -> RawDemands:
    """Read the `.demands` file at `path`."""
    [demands] = _parse_sections(context.read_text(path), str(path), "DEMANDS")
    units = {"rate": context.get_unit("rate", "kb/s")}
    table = RawTable(demands.drop(columns="label"), str(path), "line", units)
    return RawDemands(table, uses_node_indices=True)


def _parse_sections(text: str, origin: str, *names: str) -> list[pd.DataFrame]:
    declared_counts: dict[str, str | None] = {}
    lines: dict[str, dict[int, str]] = {}
    section: dict[int, str] = {}  # lines before the first title are comments
    for number, raw_line in enumerate(text.split("\n"), 1):
        line = raw_line.strip()
        if title := _TITLE.fullmatch(line):
            declared_counts[title[1]] = title[2]
            section = lines.setdefault(title[1], {})
        elif line and line[0] != "#":
            section[number] = line
    if missing := [name for name in names if name not in lines]:
        raise InputError(f"{origin}: there is no {missing[0]} section. {TRUNCATED_FILE_HINT}")
    return [_parse_records(lines[name], name, declared_counts[name], origin) for name in names]


def _parse_records(
    lines: dict[int, str], name: str, declared_count: str | None, origin: str
) -> pd.DataFrame:
    header, fields = _COLUMNS[name]
    # Split from the right, since a label may hold spaces.
    rows = {number: line.rsplit(maxsplit=len(fields)) for number, line in lines.items()}
    if not rows or rows.pop(min(rows)) != header.split():
        raise InputError(f"{origin}: {name} must be followed by the line {header!r}. Add it.")
    for number, row in rows.items():
        if len(row) <= len(fields):
            raise InputError(
                f"{origin}: line {number}: {quote_value(lines[number])} does not match {header!r}. "
                f"{TRUNCATED_FILE_HINT}"
            )
    if declared_count and int(declared_count) != len(rows):
        raise InputError(
            f"{origin}: '{name} {declared_count}' precedes {format_count(len(rows), 'record')}. "
            f"{TRUNCATED_FILE_HINT}"
        )
    return pd.DataFrame(list(rows.values()), list(rows), ["label", *fields], dtype=object)
