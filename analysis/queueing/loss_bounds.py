"""Upper bounds on the loss at every ingress, by stochastic network calculus.

Upstream queues can bunch messages, but only by delaying some. So the arrivals at a queue in an
interval are among the messages sent in that interval, extended by a bound on the delay upstream
(the jitter). A delay bound depends on the jitter in turn, and the two are iterated to a fixed
point. A buffer overflows only if it cannot hold the arrivals during one delay.
"""

import numpy as np

from netstrata.analysis.queueing.queue_tails import QueueTails, bound_service_times
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.jit import jit_kernel
from netstrata.common.numerics import divide_safely
from netstrata.network.components import ADMISSION_POLICIES
from netstrata.network.forwarding import ForwardingGraph
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.routed_network import RoutedNetwork

# The floor of a bound. It allows for 1e12 delay bounds that each fail as TAIL_EXPONENT defines.
MIN_LOSS_BOUND = 1e-18
# Delay bounds that still grow after this many iterations are replaced by their deterministic limit.
_MAX_GROWING_ITERATIONS = 25
_OVERSHOOT_FACTOR = 1.1  # makes the iteration pass the fixed point
_UNLIMITED_DELAY = 1e100  # seconds; finite, so that a product with 0 is 0


def bound_overflow_losses(network: RoutedNetwork, resample_sizes: bool) -> FloatArray:
    """Bound the probability that a message finds its buffer full, by ingress; 1 if none is known.

    Args:
        network: The routed network. Its losses are ignored, which is conservative.
        resample_sizes: Whether each link draws a new size for a message.
    """
    elements = network.elements
    ingresses = network.ingresses
    is_finite = elements.has_finite_buffer
    arrivals = [traffic_class.arrivals for traffic_class in network.study.traffic]
    is_dedicated = network.is_dedicated_class
    is_known = ~is_dedicated | [bool(each.model.get_on_off_periods) for each in arrivals]
    if not (is_finite.any() and is_known.all()) or elements.retry.any():
        return is_finite[ingresses.element].astype(float)

    rates, _ = _propagate_delays(network, is_dedicated, np.zeros_like(network.arrival_rates))
    tails = QueueTails(network, rates, resample_sizes)
    max_delay, cannot_overflow = _bound_deterministically(network, resample_sizes)
    delay = np.zeros_like(rates)
    iteration = 0
    while True:
        jitter = divide_safely(_propagate_delays(network, is_dedicated, delay)[1], rates)
        bound = np.minimum(tails.bound_delay(jitter), max_delay[:, None]) * (rates > 0)
        is_growing = (bound > delay) & (rates > 0)
        if not is_growing.any():
            break
        iteration += 1
        target = _OVERSHOOT_FACTOR * bound if iteration <= _MAX_GROWING_ITERATIONS else np.inf
        delay = np.where(is_growing, np.minimum(target, max_delay[:, None]), delay)

    loss = tails.bound_loss(delay + jitter)
    loss = np.where(
        jitter.any(axis=1, keepdims=True), loss, np.minimum(loss, tails.bound_direct_loss())
    )
    loss[cannot_overflow] = 0
    loss[~ADMISSION_POLICIES.get_flags("is_tail_drop", elements.overflow_policy)] = 1
    loss = is_finite[:, None] * np.maximum(loss, MIN_LOSS_BOUND)
    return loss[ingresses.element_class_index]


def _bound_deterministically(
    network: RoutedNetwork, resample_sizes: bool
) -> tuple[FloatArray, BoolArray]:
    """Return by element a limit on the delay in seconds, and whether no overflow is possible.

    A FIFO delay is at most the time to serve a full buffer. If the upstream links together are no
    faster than a link, it also holds at most one largest message for each of them, and one more.
    """
    elements = network.elements
    ingresses = network.ingresses
    sizes = [traffic_class.size for traffic_class in network.study.traffic]
    min_size = np.array([min(size.bytes) * (size.kind != "exponential") for size in sizes])
    min_size = np.where(network.arrival_rates > 0, min_size, np.inf).min(axis=1)
    min_size = np.where(np.isfinite(min_size), min_size + 1e-9, 1)
    max_service = (bound_service_times(network) * (network.arrival_rates > 0)).max(axis=1)
    min_service = elements.seconds_per_byte * min_size + elements.overhead_time
    is_fifo = ~elements.has_multiple_queues
    keeps_sizes = (elements.seconds_per_byte > 0) & (not resample_sizes)

    with np.errstate(divide="ignore", invalid="ignore"):
        max_count = np.minimum(elements.max_messages, elements.max_bytes / min_size)
        is_limited_by_bytes = keeps_sizes & np.isfinite(elements.max_bytes)
        drain_time = max_count * np.where(is_limited_by_bytes, min_service, max_service)
        element, previous = np.unique([ingresses.element, ingresses.previous_element], axis=1)
        previous_service = elements.seconds_per_byte[previous] * min_size[element]
        speed_ratio = np.maximum(
            elements.seconds_per_byte[element] / elements.seconds_per_byte[previous],
            min_service[element] / (previous_service + elements.overhead_time[previous]),
        )
        speed_ratio[(previous == NO_PREVIOUS_ELEMENT) | ~keeps_sizes[previous]] = np.inf
        member_count = elements.member_count[previous]
        total_ratio = np.bincount(element, member_count * speed_ratio, len(is_fifo))
        backlog = (np.bincount(element, member_count, len(is_fifo)) + 1) * max_service
        backlog[~(keeps_sizes & (total_ratio <= 1))] = np.inf
        cannot_overflow = (backlog <= elements.max_messages * min_service) & (
            backlog <= elements.max_bytes * elements.seconds_per_byte
        )
    max_delay = np.fmin(np.where(is_fifo, np.fmin(drain_time, backlog), np.inf), _UNLIMITED_DELAY)
    return max_delay, cannot_overflow & np.isfinite(backlog)


def _propagate_delays(
    network: RoutedNetwork, is_dedicated: BoolArray, delay: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return by element and class the offered rate, and its product with the upstream delay."""
    graph = network.forwarding_graph
    ingresses = network.ingresses
    vertex_sums = np.zeros((len(graph.edge_offsets) - 1, 2))
    vertex_sums[: len(network.demand_rate), 0] = network.demand_rate
    sums = np.zeros((len(ingresses.rate), 2))
    ingress_delay = delay[ingresses.element_class_index]
    _accumulate_delays(graph, ingress_delay, is_dedicated[ingresses.traffic], vertex_sums, sums)
    return network.sum_by_element(sums[:, 0]), network.sum_by_element(sums[:, 1])


@jit_kernel
def _accumulate_delays(
    graph: ForwardingGraph,
    delay: FloatArray,
    is_dedicated: BoolArray,
    vertex_sums: FloatArray,
    ingress_sums: FloatArray,
) -> None:
    """Propagate a rate (column 0) and its product with the sum of `delay` so far (column 1).

    A dedicated source counts in full on each ECMP branch, since thinning makes it less regular.
    """
    offsets, target, ingress = graph
    for vertex in range(len(vertex_sums)):
        for edge in range(offsets[vertex], offsets[vertex + 1]):
            index = ingress[edge]
            fraction = 1 if is_dedicated[index] else 1 / (offsets[vertex + 1] - offsets[vertex])
            rate = fraction * vertex_sums[vertex, 0]
            product = fraction * vertex_sums[vertex, 1]
            ingress_sums[index, 0] += rate
            ingress_sums[index, 1] += product
            vertex_sums[target[edge], 0] += rate
            vertex_sums[target[edge], 1] += product + rate * delay[index]
