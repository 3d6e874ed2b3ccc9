"""Mapping of a graph's attributes to fields, by the same rules as a table's columns."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from netstrata.common.errors import InputError
from netstrata.common.text import quote_value
from netstrata.io.raw_study import RawStudy, RawTable
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.node_link import Attributes, Edges, join_graph_tables
from netstrata.io.readers.tables.record_list import parse_record_list
from netstrata.io.readers.tables.sheet import Sheet
from netstrata.io.readers.tables.titles import TableType

type NodeList = Sequence[tuple[Any, Attributes]]

# The Internet Topology Zoo gives a speed in bit/s as LinkSpeedRaw, and repeats it in these.
_ZOO_SPEED = "LinkSpeedRaw"
_ZOO_DUPLICATES = ["LinkSpeed", "LinkSpeedUnits"]
_ZOO_COMMENTS = ("LinkLabel", "LinkNote", "LinkType")
_GRAPH_UNIT = re.compile(r"(?i).+units?")


def convert_attributed_graph(
    origin: str,
    nodes: NodeList,
    edges: Edges,
    graph: Attributes,
    context: ReadContext,
    *,
    directed: bool | None,
    uses_labels: bool = True,
) -> RawStudy:
    """Convert a graph with arbitrary attributes. Every edge becomes a link, parallel or not.

    Args:
        origin: The input's name.
        nodes: Each node's id and attributes. Labels can repeat, so ids identify the nodes.
        edges: Each edge's source id, target id and attributes.
        graph: The graph's attributes: `routing`, `traffic`, `demands` and units are read.
        context: The reading options.
        directed: As in `RawStudy`.
        uses_labels: Whether a `label` names a node that has no `name`. Default: True.
    """
    ids: list[Hashable] = [key for key, _ in nodes]
    for key, count in Counter(ids).most_common(1):
        if count > 1:
            raise InputError(
                f"{origin}: {count} nodes have the id {quote_value(key)}. Make the ids unique."
            )
    node_cells = _tabulate_attributes([node for _, node in nodes], origin)
    if not (uses_labels or "name" in context.column_titles):
        node_cells = node_cells.drop(columns="label", errors="ignore")
    units = {
        key: unit
        for key, unit in graph.items()
        if isinstance(unit, str) and _GRAPH_UNIT.fullmatch(str(key))
    }
    link_cells = _tabulate_attributes([{**units, **edge} for *_, edge in edges], origin)
    node_table = _map_attributes(node_cells, "nodes", origin, context)
    link_table = _map_attributes(_convert_zoo_speeds(link_cells), "links", origin, context)
    raw_study = join_graph_tables(ids, node_table, edges, link_table, graph, context)
    return replace(raw_study, directed=directed, has_parallel_links=True)


def convert_graph_file(
    origin: str,
    nodes: NodeList,
    edges: Sequence[tuple[str, str, Attributes]],
    graph: Attributes,
    context: ReadContext,
    *,
    directed: bool,
) -> RawStudy:
    """Convert a GML or GraphML graph. The parameters are those of `convert_attributed_graph`."""
    raw_study = convert_attributed_graph(
        origin, nodes, edges, graph, context, directed=directed or None
    )
    # Ties in routing go to the first link, and the two formats list the same edges differently.
    node_indices = {key: index for index, (key, _) in enumerate(nodes)}
    sort_keys = [sorted(node_indices[node] for node in edge[:2]) for edge in edges]
    order = sorted(range(len(edges)), key=sort_keys.__getitem__)
    table = replace(raw_study.links, cells=raw_study.links.cells.iloc[order])
    return replace(raw_study, links=table, allows_missing_capacities=True)


def _tabulate_attributes(records: Collection[Mapping[Any, Any]], origin: str) -> pd.DataFrame:
    return RawTable.from_records(list(records), origin, "record").cells.rename(columns=str)


def _convert_zoo_speeds(cells: pd.DataFrame) -> pd.DataFrame:
    if _ZOO_SPEED not in cells:
        return cells
    speeds = cells[_ZOO_SPEED].mask(cells[_ZOO_SPEED].isin(["0", "0.0", 0]))
    cells = cells.drop(columns=[_ZOO_SPEED, *_ZOO_DUPLICATES], errors="ignore")
    return cells.assign(**{"link speed (b/s)": speeds})


def _map_attributes(
    cells: pd.DataFrame, table_type: TableType, origin: str, context: ReadContext
) -> RawTable:
    body = cells.set_axis(range(cells.shape[1]), axis=1)
    sheet = Sheet(list(cells.columns), body, origin, is_graph=True, comment_titles=_ZOO_COMMENTS)
    return parse_record_list(sheet, table_type, context)
