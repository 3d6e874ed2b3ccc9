"""Conversion of node-link graphs, which have node ids and arbitrary attributes."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from netstrata.common.errors import InputError
from netstrata.common.text import format_count, normalize_name, quote_value
from netstrata.io import schema
from netstrata.io.raw_study import RawDemands, RawStudy, RawTable
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.study_file import extract_demands

type Attributes = Mapping[str, Any]
type Edges = Collection[tuple[Hashable, Hashable, Attributes]]


def convert_graph(
    origin: str,
    nodes: Mapping[Any, Attributes],
    edges: Edges,
    graph: Attributes,
    context: ReadContext,
    *,
    directed: bool,
) -> RawStudy:
    """Convert a graph of a known format, and ignore the attributes that are not fields.

    Args:
        origin: The input's name.
        nodes: The attributes of each node, by id.
        edges: Each edge's source id, target id and attributes.
        graph: The graph's attributes: optionally `routing`, `traffic` and `demands`.
        context: The reading options.
        directed: Whether each edge is one direction.
    """
    node_records = [_select_fields(node, schema.NODE) for node in nodes.values()]
    link_records = [
        {"length": edge.get("dist")} | _select_fields(edge, schema.LINK) for *_, edge in edges
    ]
    node_table = RawTable.from_records(node_records, origin, "node")
    link_table = RawTable.from_records(link_records, origin, "link")
    raw_study = join_graph_tables(list(nodes), node_table, edges, link_table, graph, context)
    return replace(raw_study, directed=directed)


def join_graph_tables(
    ids: list[Hashable],
    nodes: RawTable,
    edges: Edges,
    links: RawTable,
    graph: Attributes,
    context: ReadContext,
) -> RawStudy:
    """Name a graph's nodes, and add those names to its tables.

    Args:
        ids: Each node's id.
        nodes: Each node's fields.
        edges: Each edge's source id, target id and attributes.
        links: Each edge's fields.
        graph: The graph's attributes: optionally `routing`, `traffic` and `demands`.
        context: The reading options.
    """
    origin = links.origin
    names, notes = assign_unique_names(ids, nodes)
    for number, (*endpoints, _) in enumerate(edges, 1):
        if unknown := [node for node in endpoints if node not in names]:
            raise InputError(
                f"{origin}: link {number}: unknown node id {quote_value(unknown[0])}. "
                "Add the node, or correct the id."
            )
    source, target = ([names[edge[side]] for edge in edges] for side in (0, 1))
    return RawStudy(
        origin,
        replace(nodes, cells=nodes.cells.assign(name=list(names.values()))),
        replace(links, cells=links.cells.assign(source=source, target=target)),
        _convert_demands(graph, names, origin, context),
        notes=notes,
        routing=graph.get("routing"),
        node_ids=tuple(map(normalize_name, ids)),
    )


def _select_fields(attributes: Attributes, record_schema: schema.RecordSchema) -> dict[str, Any]:
    return {key: attributes[key] for key in record_schema.known_keys if key in attributes}


def assign_unique_names(
    ids: list[Hashable], nodes: RawTable
) -> tuple[dict[Hashable, str], tuple[str, ...]]:
    """Return, for each of `ids`, a unique name from its row of `nodes`, and the assumptions."""
    cells = nodes.cells.get("name", [None] * len(ids))
    explicit_names = {
        key: normalize_name(cell)
        for key, cell in zip(ids, cells, strict=True)
        if pd.isna(cell) is not True and cell != "NaN"
    }
    names = {key: explicit_names.get(key) or normalize_name(key) for key in ids}
    name_counts = Counter(names.values())
    duplicates = [key for key, name in names.items() if name_counts[name] > 1]
    for key in duplicates:
        while names[key] in name_counts:
            names[key] += f"#{key}"
        name_counts[names[key]] = 1
    notes = []
    if explicit_names and (count := sum(not explicit_names.get(key) for key in ids)):
        notes.append(f"The id replaces the missing name of {format_count(count, 'node')}.")
    if duplicates:
        notes.append(f"{len(duplicates):,} nodes share names, so each is renamed to NAME#ID.")
    return names, tuple(notes)


def _convert_demands(
    graph: Attributes, names: dict[Hashable, str], origin: str, context: ReadContext
) -> RawDemands:
    names = {str(key): name for key, name in names.items()} | names  # JSON keys are text
    demands = graph.get("demands", [])
    is_nested = isinstance(demands, Mapping)
    if is_nested:
        if not all(isinstance(row, Mapping) for row in demands.values()):
            raise InputError(f"{origin}: demands must be records or {{source: {{target: rate}}}}.")
        demands = [
            {"source": source, "target": target, "rate": rate}
            for source, row in demands.items()
            for target, rate in row.items()
        ]
    if isinstance(demands, list | tuple):
        demands = [_replace_node_ids(record, names) for record in demands]
    raw_demands = extract_demands({**graph, "demands": demands}, origin, context)
    if not (is_nested and demands):
        return raw_demands
    unit = context.get_unit("rate", "Mb/s")
    note = f"Demand rates that name no unit are taken as {unit}."
    table = replace(raw_demands.table, default_units={"rate": unit}, notes=(note,))
    return replace(raw_demands, table=table)


def _replace_node_ids(record: object, names: dict[Hashable, str]) -> object:
    """Replace a demand's node ids with names. Invalid values remain, for validation to report."""

    def get_name(node: object) -> object:
        return names.get(node, node) if isinstance(node, Hashable) else node

    if not isinstance(record, Mapping):
        return record
    renamed = {key: get_name(record[key]) for key in ("source", "target") if key in record}
    if isinstance(record.get("path"), list | tuple):
        renamed["path"] = [get_name(node) for node in record["path"]]
    return {**record, **renamed}
