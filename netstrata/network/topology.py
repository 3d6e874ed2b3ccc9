"""Lookup of a study's nodes, links and demands by name, and removal of nodes and links."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import breadth_first_order

from netstrata.common.arrays import BoolArray, IntArray
from netstrata.common.errors import InputError
from netstrata.common.text import normalize_name, quote_value, suggest_alternative
from netstrata.network.matrices import build_adjacency_matrix, find_strong_components
from netstrata.network.study import Buffers, Demands, Links, Nodes, Study


class DegradedStudy(NamedTuple):
    """A study after the removal of links and nodes.

    Attributes:
        study: The remaining network and demands.
        is_endpoint_removed: Whether the source or target was removed, by original demand.
        is_unreachable: Whether both endpoints remain but no route does, by original demand.
    """

    study: Study
    is_endpoint_removed: BoolArray
    is_unreachable: BoolArray

    @property
    def surviving_demands(self) -> IntArray:
        return np.flatnonzero(~(self.is_endpoint_removed | self.is_unreachable))


def require_study(study: object) -> Study:
    """Return `study`, or raise InputError if it is not a Study."""
    if not isinstance(study, Study):
        raise InputError(
            f"Expected a study, not {type(study).__name__}: call netstrata.load first."
        )
    return study


def find_demands(study: Study, source: object, target: object) -> IntArray:
    """Return the indices of the demands between two nodes, or raise InputError.

    Args:
        study: Study to search.
        source: Name of the source node.
        target: Name of the target node.
    """
    is_match = study.demands.source == find_node(study, source)
    is_match &= study.demands.target == find_node(study, target)
    if not is_match.any():
        raise InputError(
            f"{study.name} has no demand from {quote_value(source)} to {quote_value(target)}. "
            "Demands are directed: swap the two, or add the reverses with `both_ways=True`."
        )
    return np.flatnonzero(is_match)


def find_node(study: Study, name: object) -> int:
    """Return the index of the node `name` in `study`, or raise InputError."""
    names = study.nodes.name
    if normalize_name(name) not in names:
        raise InputError(
            f"{study.name} has no node {quote_value(name)}. {suggest_alternative(name, names)}"
        )
    return names.index(normalize_name(name))


def find_traffic_class(study: Study, name: str) -> int:
    """Return the index of the traffic class `name` in `study`, or raise InputError."""
    names = [traffic.name for traffic in study.traffic]
    if name not in names:
        hint = suggest_alternative(name, names)
        raise InputError(f"{study.name} has no traffic class {quote_value(name)}. {hint}")
    return names.index(name)


def find_links(
    study: Study, source: object, target: object, one_way: bool = False, number: int | None = None
) -> IntArray:
    """Return the indices of the links between two nodes, or raise InputError.

    Args:
        study: Study to search.
        source: Name of the source node.
        target: Name of the target node.
        one_way: Whether to exclude the reverse direction. Default False.
        number: 1-based index among parallel links. Default: all of them.
    """
    links = study.links
    tail = find_node(study, source)
    head = find_node(study, target)
    is_match = (links.source == tail) & (links.target == head)
    if not one_way:
        is_match |= (links.source == head) & (links.target == tail)
    if number is not None:
        is_match &= rank_parallel_links(links) + 1 == number
    if not is_match.any():
        neighbors = dict.fromkeys(study.nodes.name[n] for n in links.target[links.source == tail])
        link = "link" if number is None else f"link number {number}"
        hint = f" Its links lead to: {', '.join(neighbors)}." if neighbors else ""
        raise InputError(
            f"{study.name} has no {link} from {quote_value(source)} to {quote_value(target)}.{hint}"
        )
    return np.flatnonzero(is_match)


def rank_parallel_links(links: Links) -> IntArray:
    """Return the 0-based rank of each of `links` among those with its source and target."""
    return pd.Series(links.source).groupby([links.source, links.target]).cumcount().to_numpy()


def index_duplex_links(links: Links) -> IntArray:
    """Return the duplex link index of each of `links`, which it shares with its reverse."""
    endpoints = np.sort([links.source, links.target], axis=0)
    return pd.MultiIndex.from_arrays([*endpoints, rank_parallel_links(links)]).factorize()[0]


def list_duplex_link_names(study: Study) -> list[str]:
    """List the duplex links of `study` as `A - B`, and a second parallel one as `A - B (2)`."""
    links = study.links
    names = study.nodes.name
    rank = rank_parallel_links(links)
    return [
        f"{names[links.source[link]]} - {names[links.target[link]]}"
        + (f" ({rank[link] + 1})" if rank[link] else "")
        for link in np.unique(index_duplex_links(links), return_index=True)[1]
    ]


def map_columns[T: (Links, Nodes)](function: Callable[..., Any], *tables: T) -> T:
    """Build a table by applying `function` to the corresponding columns of `tables`."""

    def map_column(name: str) -> Any:
        columns = [getattr(table, name) for table in tables]
        if isinstance(columns[0], Buffers):
            return Buffers(*map(function, *columns))
        if isinstance(columns[0], tuple):
            return tuple(function(*(np.array(column, object) for column in columns)))
        return function(*columns)

    return type(tables[0])(*(map_column(field.name) for field in fields(tables[0])))


def select_demands(demands: Demands, rows: IntArray) -> Demands:
    """Return the `demands` at the indices `rows`, with their explicit paths."""
    new_index = dict(zip(rows.tolist(), range(len(rows)), strict=True)) if demands.paths else {}
    paths = {new_index[row]: path for row, path in demands.paths.items() if row in new_index}
    columns = (demands.source, demands.target, demands.rate, demands.traffic)
    source, target, rate, traffic = (column[rows] for column in columns)
    name = None if demands.name is None else demands.name[rows]
    return Demands(source, target, rate, traffic, paths, name)


def remove_elements(
    study: Study, links: Sequence[int] | IntArray = (), nodes: Sequence[int] = ()
) -> DegradedStudy:
    """Remove links and nodes. A demand whose explicit path breaks uses the study's routing.

    Args:
        study: Original study.
        links: Indices of the links to remove. Default: none.
        nodes: Indices of the nodes to remove, with their links. Default: none.
    """
    demands = study.demands
    node_mask = ~np.isin(np.arange(len(study.nodes.name)), nodes)
    link_mask = ~np.isin(np.arange(len(study.links.source)), links)
    link_mask &= node_mask[study.links.source] & node_mask[study.links.target]
    remaining = map_columns(lambda column: column[link_mask], study.links)
    has_endpoints = node_mask[demands.source] & node_mask[demands.target]
    is_unreachable = find_unreachable_demands(replace(study, links=remaining)) & has_endpoints

    new_link = np.cumsum(link_mask) - 1
    new_node = np.cumsum(node_mask, dtype=np.int32) - 1
    paths = {
        row: tuple(new_link[list(path)].tolist())
        for row, path in demands.paths.items()
        if link_mask[list(path)].all()
    }

    def renumber_endpoints[T: (Links, Demands)](table: T) -> T:
        return replace(table, source=new_node[table.source], target=new_node[table.target])

    demands = renumber_endpoints(replace(demands, paths=paths))
    demands = select_demands(demands, np.flatnonzero(has_endpoints & ~is_unreachable))
    remaining_nodes = map_columns(lambda column: column[node_mask], study.nodes)
    study = replace(study, nodes=remaining_nodes, links=renumber_endpoints(remaining))
    return DegradedStudy(with_demands(study, demands), ~has_endpoints, is_unreachable)


def with_demands(study: Study, demands: Demands) -> Study:
    """Return `study` with `demands`, and without the traffic classes that they do not use."""
    traffic, used_classes = pd.factorize(demands.traffic, sort=True)
    return replace(
        study,
        links=replace(study.links, queue_weights=study.links.queue_weights[:, used_classes]),
        demands=replace(demands, traffic=traffic.astype(np.int32)),
        traffic=tuple(study.traffic[index] for index in used_classes),
    )


def find_unreachable_demands(study: Study) -> BoolArray:
    """Return a mask of the demands of `study` that have no route."""
    return find_unreachable_pairs(study.links, len(study.nodes.name), study.demands)


def find_unreachable_pairs(links: Links, node_count: int, demands: Demands) -> BoolArray:
    """Return a mask of the `demands` that have no route over `links` among `node_count` nodes."""
    graph = build_adjacency_matrix(links, node_count)
    component = find_strong_components(graph)
    is_unreachable = component[demands.source] != component[demands.target]
    # One-way links can still lead from one strongly connected component to another.
    crossing = pd.Series(np.flatnonzero(is_unreachable))
    for _, group in crossing.groupby(component[demands.source[crossing]]):
        rows = group.to_numpy()
        reachable = breadth_first_order(graph, demands.source[rows[0]], return_predecessors=False)
        is_unreachable[rows] = ~np.isin(demands.target[rows], reachable)
    return is_unreachable
