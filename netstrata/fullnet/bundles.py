"""Expansion of bundles into parallel edges, so that the ECMP choice also selects the member."""

import numpy as np

from netstrata.common.arrays import IntArray
from netstrata.common.errors import InputError
from netstrata.network.forwarding import ForwardingGraph
from netstrata.network.routed_network import RoutedNetwork

_MAX_NEXT_HOP_COUNT = np.iinfo(np.int16).max


def expand_bundles(network: RoutedNetwork) -> tuple[ForwardingGraph, IntArray]:
    """Return the forwarding graph of `network` with edges to members, and each edge's station.

    Every edge of a vertex is repeated n times, where n is the least common multiple of their
    member counts. A uniform choice of edge is then uniform over links, and over a link's members.
    """
    graph = network.forwarding_graph
    elements = network.elements
    element = network.ingresses.element[graph.edge_ingress]
    if (elements.member_count == 1).all():
        return graph, element
    member_count = elements.member_count[element]
    degree = np.diff(graph.edge_offsets)
    multiple = np.ones(len(degree), int)
    multiple[degree > 0] = np.lcm.reduceat(member_count, graph.edge_offsets[:-1][degree > 0])
    is_too_large = (multiple < 1) | (multiple > _MAX_NEXT_HOP_COUNT // np.maximum(degree, 1))
    if is_too_large.any():
        name = network.get_element_name(int(element[graph.edge_offsets[is_too_large.argmax()]]))
        raise InputError(
            f"{network.study.name}: the `members` of {name} and of its equal-cost alternatives "
            f"need over {_MAX_NEXT_HOP_COUNT} next hops for an even split. Use equal `members`."
        )
    original = np.repeat(np.arange(len(element)), np.repeat(multiple, degree))
    member = np.arange(len(original)) % member_count[original]
    offsets = np.append(0, np.cumsum(degree * multiple))
    expanded = ForwardingGraph(offsets, graph.edge_target[original], graph.edge_ingress[original])
    return expanded, elements.find_stations(element[original], member)
