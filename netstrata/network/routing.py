"""Shortest-path, ECMP and explicit routing, stored as a DAG so that paths are never enumerated.

A vertex of the DAG is one element on the routes to one target. Demands with the same traffic
class and target share a shortest-path tree (under ECMP, a DAG); a demand with an explicit path
has a chain of its own. Vertices are in topological order: a successor has a higher index.

Elements are indexed links first, then nodes. A node without a queue has no vertex.
"""

import hashlib
from array import array
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from netstrata.common.arrays import BoolArray, FloatArray, IntArray, group_by_key
from netstrata.common.errors import InputError
from netstrata.common.jit import jit_kernel
from netstrata.network.study import Links, Study

NO_SUCCESSOR = -1
_TARGET_BATCH_SIZE = 256
# Relative tolerance for equal-cost paths: a floating-point sum depends on the order of its terms.
_COST_TOLERANCE = 1e-12


class RoutingGraph(NamedTuple):
    """The routing DAG. Equal-cost alternatives are consecutive vertices, all equally likely.

    Attributes:
        element: Element index, by vertex.
        traffic: Traffic class index, by vertex.
        fanout: Number of alternatives that the vertex is one of.
        successor: First alternative for the next vertex, or NO_SUCCESSOR, by vertex.
        first_vertex: First alternative for the initial vertex, by demand.
    """

    element: IntArray
    traffic: IntArray
    fanout: IntArray
    successor: IntArray
    first_vertex: IntArray


def compute_routing_digest(study: Study) -> bytes:
    """Hash every field of `study` that its routes depend on."""
    links = study.links
    demands = study.demands
    columns = [links.source, links.target, links.weight, np.isfinite(study.nodes.service_rate)]
    columns += [demands.source, demands.target, demands.traffic]
    layout = [(column.dtype.str, len(column)) for column in columns]
    digest = hashlib.sha256(repr((study.routing, demands.paths, layout)).encode())
    for column in columns:
        digest.update(np.ascontiguousarray(column).data)
    return digest.digest()


def build_routing_graph(study: Study) -> RoutingGraph:
    """Route every demand of `study`. Without ECMP, the lowest link index breaks a tie."""
    first_vertex = np.full(len(study.demands.rate), NO_SUCCESSOR, np.int32)
    # These grow in place. Concatenating thousands of subgraphs would double the peak memory.
    columns = [array("i") for _ in range(4)]
    for demands, subgraph in chain(_iter_trees(study), [_build_explicit_paths(study)]):
        offset = len(columns[0])
        first_vertex[demands] = subgraph.first_vertex + offset
        successor = subgraph.successor + offset * (subgraph.successor != NO_SUCCESSOR)
        for column, values in zip(columns, (*subgraph[:3], successor), strict=True):
            column.frombytes(values.astype(np.int32).tobytes())
    element, traffic, fanout, successor = (np.frombuffer(column, np.int32) for column in columns)
    return RoutingGraph(element, traffic, fanout, successor, first_vertex)


def _build_explicit_paths(study: Study) -> tuple[IntArray, RoutingGraph]:
    """Return the demands that have an explicit path, and a chain of vertices for each."""
    demands = np.fromiter(study.demands.paths, np.int64)
    has_queue = np.isfinite(study.nodes.service_rate).tolist()
    tail = study.links.source.tolist()
    head = study.links.target.tolist()
    elements = []
    path_offsets = [0]
    for path in study.demands.paths.values():
        if has_queue[tail[path[0]]]:
            elements.append(len(tail) + tail[path[0]])
        for link in path:
            elements.append(link)
            if has_queue[head[link]]:
                elements.append(len(tail) + head[link])
        path_offsets.append(len(elements))
    offsets = np.array(path_offsets)
    successor = np.arange(1, len(elements) + 1)
    successor[offsets[1:] - 1] = NO_SUCCESSOR
    traffic = np.repeat(study.demands.traffic[demands], np.diff(offsets))
    return demands, RoutingGraph(
        np.array(elements, np.int32), traffic, np.ones_like(successor), successor, offsets[:-1]
    )


def compute_next_hop_table(study: Study) -> IntArray:
    """Return the first link of each shortest path, or NO_SUCCESSOR, shape (target, source)."""
    node_count = len(study.nodes.name)
    table = np.full((node_count, node_count), NO_SUCCESSOR, np.int32)
    for target, _, (offsets, next_hops) in _iter_next_hops(study, list(range(node_count)), False):
        table[target, offsets[1:] > offsets[:-1]] = next_hops[: offsets[-1]]
    return table


def _iter_next_hops(
    study: Study, targets: list[int], is_ecmp: bool
) -> Iterator[tuple[int, FloatArray, tuple[IntArray, IntArray]]]:
    """Yield each of `targets`, every node's distance to it, and the result of `_find_next_hops`."""
    links = study.links
    node_count = len(study.nodes.name)
    weight = _clamp_weights(links.weight)
    reversed_graph = _build_reversed_graph(links, weight, node_count)
    out_links = np.argsort(links.source, kind="stable")
    out_offsets = np.searchsorted(links.source[out_links], np.arange(node_count + 1))
    head = links.target.astype(np.int64)
    for start in range(0, len(targets), _TARGET_BATCH_SIZE):
        batch = targets[start : start + _TARGET_BATCH_SIZE]
        for target, distance in zip(batch, dijkstra(reversed_graph, indices=batch), strict=True):
            next_hops = _find_next_hops(distance, out_links, out_offsets, head, weight, is_ecmp)
            yield target, distance, next_hops


def _iter_trees(study: Study) -> Iterator[tuple[IntArray, RoutingGraph]]:
    """Yield the demands of each target and traffic class, with their shortest-path tree."""
    demands = study.demands
    routed = np.delete(np.arange(len(demands.rate), dtype=np.int32), list(demands.paths))
    by_target = group_by_key(demands.target[routed], routed)
    has_queue = np.isfinite(study.nodes.service_rate)
    head = study.links.target.astype(np.int64)
    is_ecmp = study.routing == "ecmp"
    for target, distance, next_hops in _iter_next_hops(study, list(by_target), is_ecmp):
        rows = by_target[target]
        sources = demands.source[rows].astype(np.int64)
        _require_route(study, rows[np.isinf(distance[sources])])
        by_distance = np.argsort(distance, kind="stable")
        classes = demands.traffic[rows]
        for traffic_class in np.flatnonzero(np.bincount(classes)):
            mask = classes == traffic_class
            element, *rest = _build_tree(sources[mask], by_distance, *next_hops, head, has_queue)
            traffic = np.full(len(element), traffic_class, np.int32)
            yield rows[mask], RoutingGraph(element, traffic, *rest)


def _clamp_weights(weight: FloatArray) -> FloatArray:
    """Make zero weights positive, so that every hop reduces the distance to the target."""
    min_weight = weight[weight > 0].min() if weight.any() else 1.0
    # The second bound keeps a weight above the rounding error of a long path's cost.
    return np.maximum(weight, max(1e-6 * min_weight, 1e-15 * weight.sum())).astype(np.float64)


def _build_reversed_graph(links: Links, weight: FloatArray, node_count: int) -> sparse.csr_array:
    # SciPy would sum parallel links, so select the one of minimum weight for each node pair.
    by_weight = np.argsort(weight, kind="stable")
    pairs = links.target.astype(np.int64) * node_count + links.source
    selected = by_weight[np.unique(pairs[by_weight], return_index=True)[1]]
    endpoints = (links.target[selected].astype(np.int32), links.source[selected].astype(np.int32))
    return sparse.csr_array((weight[selected], endpoints), shape=(node_count, node_count))


def _require_route(study: Study, unreachable: IntArray) -> None:
    if len(unreachable):
        source = study.nodes.name[study.demands.source[unreachable[0]]]
        target = study.nodes.name[study.demands.target[unreachable[0]]]
        raise InputError(
            f"{study.name}: no route for the demand from {source!r} to {target!r}. "
            "Add links that connect these nodes, or remove the demand."
        )


@jit_kernel
def _find_next_hops(
    distance: FloatArray,
    out_links: IntArray,
    out_offsets: IntArray,
    head: IntArray,
    weight: FloatArray,
    is_ecmp: bool,
) -> tuple[IntArray, IntArray]:
    """Return each node's shortest-path links (without ECMP, the first) as CSR offsets and links."""
    offsets = np.zeros(len(distance) + 1, np.int64)
    next_hops = np.empty(len(out_links), np.int64)
    for node in range(len(distance)):
        offsets[node + 1] = offsets[node]
        max_cost = distance[node] * (1 + _COST_TOLERANCE)
        for index in range(out_offsets[node], out_offsets[node + 1]):
            link = out_links[index]
            remaining = distance[head[link]]
            if remaining < distance[node] and remaining + weight[link] <= max_cost:
                next_hops[offsets[node + 1]] = link
                offsets[node + 1] += 1
                if not is_ecmp:
                    break
    return offsets, next_hops


@jit_kernel
def _sort_topologically(
    sources: IntArray, by_distance: IntArray, offsets: IntArray, next_hops: IntArray, head: IntArray
) -> IntArray:
    """Return the nodes reachable from `sources` in topological order (Kahn's algorithm).

    A node directly follows its longest incoming branch. Most of a route is then contiguous in
    memory, which matters once the graph exceeds the CPU cache.
    """
    in_degree = np.zeros(len(by_distance), np.int32)  # a node's own demands count as one edge
    for source in sources:
        in_degree[source] = 1
    is_source = in_degree > 0
    for node in by_distance[::-1]:
        for hop in range(offsets[node], offsets[node + 1]):
            in_degree[head[next_hops[hop]]] += in_degree[node] > 0
    order = np.empty(len(in_degree), np.int64)
    visited_count = count = 0
    for node in by_distance:
        in_degree[node] -= is_source[node]
        if is_source[node] and not in_degree[node]:
            order[count] = node
            count += 1
        while visited_count < count:
            for hop in range(offsets[order[visited_count]], offsets[order[visited_count] + 1]):
                neighbor = head[next_hops[hop]]
                in_degree[neighbor] -= 1
                if not in_degree[neighbor]:
                    order[count] = neighbor
                    count += 1
            visited_count += 1
    return order[:count]


@jit_kernel
def _build_tree(
    sources: IntArray,
    by_distance: IntArray,
    offsets: IntArray,
    next_hops: IntArray,
    head: IntArray,
    has_queue: BoolArray,
) -> tuple[IntArray, IntArray, IntArray, IntArray]:
    """Return `element`, `fanout`, `successor` and `first_vertex` from `sources` to one target."""
    entry_vertex = np.full(len(has_queue), NO_SUCCESSOR, np.int32)
    element, fanout = np.empty((2, len(has_queue) + offsets[-1]), np.int32)
    count = 0
    for node in _sort_topologically(sources, by_distance, offsets, next_hops, head):
        next_hop_count = offsets[node + 1] - offsets[node]
        if has_queue[node] or next_hop_count:
            entry_vertex[node] = count
        if has_queue[node]:
            element[count] = len(head) + node
            fanout[count] = 1
            count += 1
        for hop in range(offsets[node], offsets[node + 1]):
            element[count] = next_hops[hop]
            fanout[count] = next_hop_count
            count += 1
    successor = np.empty(count, np.int32)
    for vertex in range(count):
        node = element[vertex] - len(head)
        if node < 0:
            successor[vertex] = entry_vertex[head[element[vertex]]]
        else:
            successor[vertex] = vertex + 1 if offsets[node + 1] > offsets[node] else NO_SUCCESSOR
    first_vertex = np.empty(len(sources), np.int32)
    for index, source in enumerate(sources):
        first_vertex[index] = entry_vertex[source]
    return element[:count].copy(), fanout[:count].copy(), successor, first_vertex
