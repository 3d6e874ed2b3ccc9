"""Ingresses: the distinct triples (element, previous element, traffic class) on the routes."""

import weakref
from typing import NamedTuple

import numpy as np
import pandas as pd

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.jit import jit_kernel
from netstrata.network.forwarding import ForwardingGraph
from netstrata.network.routing import (
    NO_SUCCESSOR,
    RoutingGraph,
    build_routing_graph,
    compute_routing_digest,
)
from netstrata.network.study import Study

NO_PREVIOUS_ELEMENT = -1


class IngressTable(NamedTuple):
    """One row per ingress, sorted by element.

    Attributes:
        element: Element index.
        previous_element: Upstream element, or NO_PREVIOUS_ELEMENT where messages originate.
        traffic: Traffic class index.
        admission_probability: 1 minus the loss probability.
        rate: Arrival rate, in messages/s.
    """

    element: IntArray
    previous_element: IntArray
    traffic: IntArray
    admission_probability: FloatArray
    rate: FloatArray

    @property
    def element_class_index(self) -> tuple[IntArray, IntArray]:
        """Each ingress's index into an array by element and traffic class."""
        return self.element, self.traffic


# The latest routes, by routing digest. Scaling a study's rates or capacities does not change them.
_routes_cache: dict[bytes, tuple[ForwardingGraph, IngressTable]] = {}


def build_ingress_table(study: Study, element_count: int) -> tuple[ForwardingGraph, IngressTable]:
    """Route `study` over its `element_count` elements. The ingress rates are left at zero.

    The result is cached while the study's demands exist, so callers must not modify it.
    """
    digest = compute_routing_digest(study)
    routes = _routes_cache.get(digest)
    if routes is None:
        _routes_cache.clear()
        routes = _routes_cache[digest] = _route_demands(study, element_count)
        weakref.finalize(study.demands.source, _routes_cache.pop, digest, None)
    return routes


def _route_demands(study: Study, element_count: int) -> tuple[ForwardingGraph, IngressTable]:
    shape = (element_count, element_count + 1, len(study.traffic))
    edge_offsets, edge_target, keys = _list_edges(build_routing_graph(study), shape)
    codes, unique_keys = pd.factorize(keys, size_hint=element_count)
    del keys  # lowers the peak memory
    order = np.argsort(unique_keys)
    element, previous, traffic = np.unravel_index(unique_keys[order], shape)
    graph = ForwardingGraph(edge_offsets, edge_target, np.argsort(order).astype(np.int32)[codes])
    return graph, IngressTable(
        element=element.copy(),
        previous_element=previous + NO_PREVIOUS_ELEMENT,
        traffic=traffic.copy(),
        admission_probability=np.ones(len(element)),
        rate=np.zeros(len(element)),
    )


@jit_kernel
def _list_edges(
    graph: RoutingGraph, shape: tuple[int, int, int]
) -> tuple[IntArray, IntArray, IntArray]:
    """Return the edges' CSR offsets and targets, and their ingresses as flat indices in `shape`."""
    demand_count = len(graph.first_vertex)
    offsets = np.zeros(demand_count + len(graph.successor) + 1, np.int32)
    for vertex in range(len(offsets) - 1):
        row = vertex - demand_count
        successor = graph.first_vertex[vertex] if row < 0 else graph.successor[row]
        out_degree = 0 if successor == NO_SUCCESSOR else graph.fanout[successor]
        offsets[vertex + 1] = offsets[vertex] + out_degree
    targets = np.empty(offsets[-1], np.int32)
    keys = np.empty(offsets[-1], np.int64)
    for vertex in range(len(offsets) - 1):
        row = vertex - demand_count
        successor = graph.first_vertex[vertex] if row < 0 else graph.successor[row]
        previous = NO_PREVIOUS_ELEMENT if row < 0 else graph.element[row]
        for edge in range(offsets[vertex], offsets[vertex + 1]):
            pair = graph.element[successor] * shape[1] + previous - NO_PREVIOUS_ELEMENT
            targets[edge] = demand_count + successor
            keys[edge] = pair * shape[2] + graph.traffic[successor]
            successor += 1
    return offsets, targets, keys
