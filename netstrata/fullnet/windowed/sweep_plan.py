"""The plan of a sweep: the processes in their order, the turns, and the length of a window.

A planning function returns None where the event engine is faster, or the only correct one.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.fullnet.windowed.ordering import rank_vertices
from netstrata.network.forwarding import GOLDEN_RATIO_CONJUGATE
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.routed_network import RoutedNetwork

# Mean messages per turn and sweep: below the first, the overhead of the visits exceeds that of an
# event queue; above the second, a longer window only takes more memory.
_MIN_TURN_MESSAGES = 2
_MAX_TURN_MESSAGES = 200
_MIN_WINDOW_HOPS = 8192
_MAX_WINDOW_HOPS = 1e6
_ROUTE_SAMPLE_SIZE = 4000


class TurnGraph(NamedTuple):
    """The turns between the processes. The generator of node n has the index element count + n.

    Attributes:
        producer: Process that writes to it, by turn.
        consumer: Element that reads from it, by turn.
        rate: Messages/s, by turn.
        ingress_turn: Turn, by ingress.
    """

    producer: IntArray
    consumer: IntArray
    rate: FloatArray
    ingress_turn: IntArray


class SweepPlan(NamedTuple):
    """The schedule of the windowed engine. Times are in simulated seconds.

    Attributes:
        turns: The turn graph.
        rank: Position in a sweep, by process.
        delay: Time from a departure to the arrival at the consumer, by turn.
        step: Time by which every sweep advances the earliest clock.
        window: Maximum time by which a visit passes the earliest clock.
        added_transit_time: Maximum artificial delay over a large sample of the routes.
    """

    turns: TurnGraph
    rank: IntArray
    delay: FloatArray
    step: float
    window: float
    added_transit_time: float = 0.0


def plan_exact_sweep(network: RoutedNetwork, propagation_scale: float = 1.0) -> SweepPlan | None:
    """Plan sweeps whose only lookahead is the propagation delays times `propagation_scale`."""
    if not _is_supported(network):
        return None
    turns = _build_turn_graph(network)
    min_step, window = _compute_window_range(turns)
    node_count = len(network.study.nodes.name)
    delays = np.append(propagation_scale * network.elements.propagation, np.zeros(node_count))
    delay = delays[turns.producer]
    # The high power makes the shortest delay into an element decide its rank.
    weight = np.clip(delay, min_step / 2, window) / window
    rank = rank_vertices(turns.producer, turns.consumer, weight**-4, np.ones(len(delays)))
    step = delay[rank[turns.producer] >= rank[turns.consumer]].min(initial=window)
    return SweepPlan(turns, rank, delay, float(step), window) if step >= min_step else None


def plan_delayed_sweep(network: RoutedNetwork, max_fill_hops: float) -> SweepPlan | None:
    """Plan sweeps without propagation, and with an artificial delay on each backward turn.

    Args:
        network: A network without reconvergent routes, whose waits barely depend on such delays.
        max_fill_hops: Limit on the message-hops during the artificial delays of one route.
    """
    if not _is_supported(network):
        return None
    turns = _build_turn_graph(network)
    min_step, window = _compute_window_range(turns)
    process_count = len(network.loads) + len(network.study.nodes.name)
    rate = np.maximum(turns.rate, 1e-9 * turns.rate.max())
    output_rate = np.bincount(turns.producer, rate, process_count) + rate.min()
    rank = rank_vertices(turns.producer, turns.consumer, rate, output_rate)
    is_backward = rank[turns.producer] >= rank[turns.consumer]
    max_count = (_sample_routes(network) @ is_backward[turns.ingress_turn]).max()
    if max_count:
        window = min(window, max_fill_hops / max_count / turns.rate.sum())
    if window < min_step:
        return None
    return SweepPlan(turns, rank, is_backward * window, window, window, float(max_count * window))


def _sample_routes(network: RoutedNetwork) -> sparse.csr_array:
    """Return the incidence matrix of two low-discrepancy route samples: uniform and by rate."""
    cumulative_rate = np.cumsum(network.demand_rate)
    points = (np.arange(_ROUTE_SAMPLE_SIZE) * GOLDEN_RATIO_CONJUGATE) % 1
    by_rate = np.searchsorted(cumulative_rate, points * cumulative_rate[-1])
    uniform = (points * len(cumulative_rate)).astype(int)
    return network.build_first_route_incidence(np.union1d(by_rate, uniform))


def _is_supported(network: RoutedNetwork) -> bool:
    """Exclude retry, under which a station reads its successor's state, and bundles."""
    has_bundles = (network.elements.member_count > 1).any()
    return not (network.has_repetitive_service_blocking.any() or has_bundles)


def _compute_window_range(turns: TurnGraph) -> tuple[float, float]:
    """Return the shortest efficient window and the preferred one, in seconds."""
    min_hops = _MIN_TURN_MESSAGES * len(turns.rate)
    hops = np.clip(_MAX_TURN_MESSAGES * len(turns.rate), _MIN_WINDOW_HOPS, _MAX_WINDOW_HOPS)
    hop_rate = float(turns.rate.sum())
    return min_hops / hop_rate, float(max(hops, min_hops)) / hop_rate


def _build_turn_graph(network: RoutedNetwork) -> TurnGraph:
    """Merge the ingresses that differ only in traffic class. Turns are sorted by consumer."""
    ingresses = network.ingresses
    node_count = len(network.study.nodes.name)
    tail_node = np.append(network.study.links.source, np.arange(node_count))
    process_count = len(tail_node) + node_count
    producer = np.where(
        ingresses.previous_element == NO_PREVIOUS_ELEMENT,
        len(tail_node) + tail_node[ingresses.element],
        ingresses.previous_element,
    )
    keys, turn = np.unique(ingresses.element * process_count + producer, return_inverse=True)
    consumer, producer = np.divmod(keys, process_count)
    return TurnGraph(producer, consumer, np.bincount(turn, ingresses.rate), turn)
