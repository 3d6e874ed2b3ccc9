"""The readers of networkx graphs, as objects and in node-link JSON."""

from collections.abc import Mapping
from typing import Any

from netstrata.common.errors import InputError
from netstrata.io.raw_study import RawStudy
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.graph_attributes import convert_attributed_graph


def read_graph(graph: object, context: ReadContext) -> RawStudy:
    """Read `graph` under `context`, or raise `InputError` if it is not a networkx graph."""
    import networkx  # lazy, to keep start-up fast

    if not isinstance(graph, networkx.Graph):
        raise InputError(
            f"A value of type {type(graph).__name__} is not a network. "
            "Give a file, a topohub name, a dict, a DataFrame or a networkx graph."
        )
    return convert_attributed_graph(
        str(graph.name or "graph"),
        list(graph.nodes(data=True)),
        list(graph.edges(data=True)),
        graph.graph,
        context,
        directed=graph.is_directed(),
        uses_labels=False,
    )


def is_node_link_document(document: Mapping[str, Any]) -> bool:
    """Test whether `document` is a node-link graph, by keys that no study file has."""
    nodes = document.get("nodes")
    if not isinstance(nodes, list):
        return False
    has_ids = bool(nodes) and all(isinstance(node, Mapping) and "id" in node for node in nodes)
    return "multigraph" in document or (has_ids and bool({"links", "edges"} & document.keys()))


def read_node_link_document(
    document: Mapping[str, Any], origin: str, context: ReadContext
) -> RawStudy:
    """Read what `networkx.node_link_data` writes, with its edges under `links` or `edges`.

    Args:
        document: The parsed JSON.
        origin: The input's name.
        context: The reading options.
    """
    nodes = _split_records(document["nodes"], ("id",), "node", origin)
    records = document.get("links", document.get("edges", []))
    edges = _split_records(records, ("source", "target"), "link", origin)
    ids = [key for key, _ in nodes]
    endpoints = {node for edge in edges for node in edge[:2]}
    if not endpoints <= set(ids) and endpoints <= set(range(len(ids))):
        # D3 and networkx 1 refer to nodes by index.
        edges = [(ids[int(source)], ids[int(target)], edge) for source, target, edge in edges]
    graph = document.get("graph")
    graph = graph if isinstance(graph, Mapping) else {}
    directed = document.get("directed") is True or None
    return convert_attributed_graph(origin, nodes, edges, graph, context, directed=directed)


def _split_records(records: object, keys: tuple[str, ...], noun: str, origin: str) -> list[Any]:
    """Convert each record to a tuple of the node ids under `keys`, and the other attributes."""
    if not isinstance(records, list):
        raise InputError(f"{origin}: the {noun}s of a node-link graph must be a list of records.")
    rows = []
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping) or any(record.get(key) is None for key in keys):
            raise InputError(
                f"{origin}: {noun} {number} must be a record with {' and '.join(keys)}."
            )
        attributes = {key: value for key, value in record.items() if key not in keys}
        rows.append((*(_convert_id(record[key]) for key in keys), attributes))
    return rows


def _convert_id(value: object) -> object:
    """Restore a tuple, which JSON stores as a list."""
    if isinstance(value, list):
        return tuple(map(_convert_id, value))
    return str(value) if isinstance(value, Mapping) else value
