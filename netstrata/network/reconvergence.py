"""Detection of reconvergent routes, with which propagation delays affect the queues."""

import numpy as np

from netstrata.common.arrays import IntArray
from netstrata.common.jit import jit_kernel
from netstrata.network.routed_network import RoutedNetwork


def has_reconvergent_routes(network: RoutedNetwork) -> bool:
    """Check whether two routes of `network` take different links between the same two nodes."""
    if network.is_multipath:
        return True
    if not network.study.demands.paths:
        return False  # with deterministic tie-breaking, shortest paths share their subpaths
    links = network.study.links
    next_hop = np.full((len(network.study.nodes.name),) * 2, -1, np.int32)
    for demands in network.iter_demand_chunks():
        paths = network.build_first_route_incidence(demands)
        elements = network.ingresses.element[paths.indices]
        if _detect_next_hop_conflict(paths.indptr, elements, links.source, links.target, next_hop):
            return True
    return False


@jit_kernel
def _detect_next_hop_conflict(
    offsets: IntArray, elements: IntArray, tail: IntArray, head: IntArray, next_hop: IntArray
) -> bool:
    """Fill `next_hop[node, downstream node]` from the paths, and return True at a conflict."""
    for path in range(len(offsets) - 1):
        for index in range(offsets[path], offsets[path + 1]):
            link = elements[index]
            for downstream in elements[index : offsets[path + 1]]:
                if link < len(tail) and downstream < len(tail):
                    if 0 <= next_hop[tail[link], head[downstream]] != link:
                        return True
                    next_hop[tail[link], head[downstream]] = link
    return False
