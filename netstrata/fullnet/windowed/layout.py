"""The immutable tables of the windowed engine."""

from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import BoolArray, FloatArray, IntArray, RecordArray
from netstrata.common.jit import jit_without_refcount
from netstrata.fullnet.windowed.sweep_plan import SweepPlan
from netstrata.network.forwarding import ForwardingGraph
from netstrata.network.routed_network import RoutedNetwork

END_OF_ROUTE = np.uint32(0xFFFFFFFF)
NO_ELEMENT = -1
_PROCESS_DTYPE = np.dtype(
    [
        ("propagation", "f8"),
        ("element", "i4"),  # NO_ELEMENT for a generator
        ("node", "u4"),  # an element's head, or a generator's node
        # The range of an element's input turns, or of a generator's sources.
        ("first_input", "u4"),
        ("input_end", "u4"),
    ],
    align=True,
)
_INGRESS_DTYPE = np.dtype([("turn", "u4"), ("element", "u4"), ("traffic", "u4")], align=True)
_EDGE_DTYPE = np.dtype([("ingress", "u4"), ("next_edge", "u4")], align=True)


class WindowedLayout(NamedTuple):
    """The processes, turns and routes. Times are in simulated seconds.

    Attributes:
        processes: The processes that carry traffic, in sweep order.
        turn_producer: Row of `processes`, by turn; their count for a process of another block. An
            element's turns are in order of rate.
        outbox_turns: The turns into the elements of other blocks.
        turn_delay: As `SweepPlan.delay`.
        turn_occupancy: Expected peak number of messages, by turn.
        ingresses: Turn, element and traffic class, by ingress.
        edges: The forwarding graph: the demands' first edges, then the others by previous element,
            so that a visit reads a contiguous range. ECMP alternatives are consecutive.
        first_edges: First edge, by demand. Empty without ECMP, where it is the demand's index.
        fanouts: Number of alternatives, by first alternative. Empty without ECMP.
        node_count: Number of nodes.
        step: As in `SweepPlan`.
        window: As in `SweepPlan`.
    """

    processes: RecordArray
    turn_producer: IntArray
    outbox_turns: IntArray
    turn_delay: FloatArray
    turn_occupancy: FloatArray
    ingresses: RecordArray
    edges: RecordArray
    first_edges: IntArray
    fanouts: IntArray
    node_count: int
    step: float
    window: float


def build_layout(
    network: RoutedNetwork, plan: SweepPlan, source_node: IntArray, propagation: FloatArray
) -> WindowedLayout:
    """Pack a network into the windowed engine's tables.

    Args:
        network: Network to simulate.
        plan: Its sweep plan.
        source_node: Node index by source, in ascending order.
        propagation: Propagation delay in seconds, by element.
    """
    turns = plan.turns
    element_count = len(propagation)
    nodes = np.arange(len(network.study.nodes.name))
    turn_order = np.lexsort((turns.rate, turns.consumer))
    input_offsets = np.searchsorted(turns.consumer, np.arange(element_count + 1))
    source_offsets = np.searchsorted(source_node, np.arange(len(nodes) + 1))
    processes = np.zeros(len(plan.rank), _PROCESS_DTYPE)
    processes["propagation"][:element_count] = propagation
    processes["element"] = np.append(np.arange(element_count), np.full(len(nodes), NO_ELEMENT))
    processes["node"] = np.concatenate([network.study.links.target, nodes, nodes])
    processes["first_input"] = np.append(input_offsets[:-1], source_offsets[:-1])
    processes["input_end"] = np.append(input_offsets[1:], source_offsets[1:])
    used = np.flatnonzero(processes["input_end"] > processes["first_input"])
    used = used[np.argsort(plan.rank[used])]
    process_row = np.zeros(len(processes), np.uint32)
    process_row[used] = np.arange(len(used))

    ingresses = np.empty(len(turns.ingress_turn), _INGRESS_DTYPE)
    ingresses["turn"] = np.argsort(turn_order)[turns.ingress_turn]
    ingresses["element"] = network.ingresses.element
    ingresses["traffic"] = network.ingresses.traffic
    residence_time = np.where(
        turns.producer < element_count, np.maximum(plan.delay, plan.step), 2 * plan.window
    )
    return WindowedLayout(
        processes.take(used),
        process_row[turns.producer[turn_order]],
        np.empty(0, np.int64),
        plan.delay[turn_order],
        (turns.rate * residence_time)[turn_order],
        ingresses,
        *_pack_routes(network),
        len(nodes),
        plan.step,
        plan.window,
    )


def select_block(layout: WindowedLayout, is_local_process: BoolArray) -> WindowedLayout:
    """Return the layout of the block that runs the processes in the mask `is_local_process`."""
    processes = layout.processes
    is_element = processes["element"] != NO_ELEMENT
    local_elements = processes["element"][is_local_process & is_element]
    is_input = np.zeros(len(layout.turn_delay), bool)
    is_input[layout.ingresses["turn"]] = np.isin(layout.ingresses["element"], local_elements)
    is_output = is_local_process[layout.turn_producer]
    rows = np.where(is_local_process, np.cumsum(is_local_process) - 1, is_local_process.sum())
    return layout._replace(
        processes=processes[is_local_process],
        turn_producer=rows[layout.turn_producer],
        outbox_turns=np.flatnonzero(is_output & ~is_input),
        turn_occupancy=layout.turn_occupancy * (is_input | is_output),
    )


def _pack_routes(network: RoutedNetwork) -> tuple[RecordArray, IntArray, IntArray]:
    """Return `edges`, `first_edges` and `fanouts`."""
    graph = network.forwarding_graph
    demand_count = len(network.demand_rate)
    edges = np.empty(len(graph.edge_ingress), _EDGE_DTYPE)
    fanouts = np.zeros(len(edges) * network.is_multipath, np.uint32)
    _sort_edges(
        graph,
        network.ingresses.previous_element + 1,
        np.zeros(len(network.loads) + 1, np.int64),
        np.empty(len(graph.edge_offsets) - 1, np.uint32),
        edges,
        fanouts,
    )
    return edges, graph.edge_offsets[: demand_count * network.is_multipath], fanouts


@jit_without_refcount
def _sort_edges(
    graph: ForwardingGraph,
    ingress_key: IntArray,
    key_ends: IntArray,
    first_edge: IntArray,
    edges: RecordArray,
    fanouts: IntArray,
) -> None:
    """Fill `edges` and `fanouts` by a stable counting sort on `ingress_key`.

    `key_ends` (zeros, by key) and `first_edge` (by vertex) are work arrays.
    """
    offsets, target, ingress = graph
    for index in ingress:
        key_ends[ingress_key[index]] += 1
    for key in range(1, len(key_ends)):
        key_ends[key] += key_ends[key - 1]
    for vertex in range(len(first_edge) - 1, -1, -1):
        first_edge[vertex] = END_OF_ROUTE
        for edge in range(offsets[vertex + 1] - 1, offsets[vertex] - 1, -1):
            key = ingress_key[ingress[edge]]
            key_ends[key] -= 1
            row = key_ends[key]
            first_edge[vertex] = row
            edges[row]["ingress"] = ingress[edge]
            edges[row]["next_edge"] = first_edge[target[edge]]
            if len(fanouts):
                fanouts[row] = offsets[vertex + 1] - edge
