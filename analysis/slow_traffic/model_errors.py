"""Corrections and error bounds for the separation of time scales.

A conditional study is stationary, and the fluid model has no noise. Both hold only where a queue
relaxes much faster than the slow sources change.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from netstrata.analysis.calibration_constants import TRANSIENT_ERROR_FACTOR
from netstrata.analysis.slow_traffic.decomposition import TrafficDecomposition
from netstrata.analysis.slow_traffic.queue_loads import QueueLoads
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.numerics import divide_safely
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.study import TrafficClass

_MIN_DRIFT = 1e-6
_MIN_CHANGE_RATE = 1e-30  # per second, where an element has no slow source
# The range of buffer sizes, in mean queue lengths, in which the exponential formulas are computed.
_MIN_BUFFER_RATIO = 1e-9
_MAX_BUFFER_RATIO = 500
_PERIODIC_DISPERSION = 0.01  # keeps the variance of evenly spaced messages positive
_MAX_DRAINING_LOAD = 0.95  # a higher load downstream of a backlog is smooth, or has its own


def compute_buffer_messages(network: RoutedNetwork) -> FloatArray:
    """Compute the buffer size at each ingress of `network`, in mean messages."""
    elements = network.elements
    capacity = np.minimum(elements.max_messages, elements.max_bytes / network.mean_size)
    return capacity[network.ingresses.element]


class TransientTerms(NamedTuple):
    """The effects of a state's finite length and of its real buffers, by ingress.

    Attributes:
        wait_correction: The seconds to add to the conditional study's wait.
        wait_error: A bound on the error of the corrected wait, in seconds.
        loss_error: A bound on the relative error of the conditional study's loss.
        full_fraction: The fraction of an overload in which the real buffer is full.
    """

    wait_correction: FloatArray
    wait_error: FloatArray
    loss_error: FloatArray
    full_fraction: FloatArray


def approximate_transients(
    traffic: TrafficDecomposition,
    is_on: BoolArray,
    network: RoutedNetwork,
    is_capped: BoolArray,
    is_overloaded: BoolArray,
) -> TransientTerms:
    """Model each queue as reflected Brownian motion that is observed at an exponential time.

    Args:
        traffic: The decomposed traffic.
        is_on: Whether each demand is on in the state.
        network: The conditional network, with its rates thinned by loss.
        is_capped: Whether each of its elements has a shortened buffer.
        is_overloaded: Whether the queue of each ingress is full in the fluid limit.
    """
    element, classes = network.ingresses.element_class_index
    service_times = network.ingress_service_times

    def sum_at_element(values: FloatArray) -> FloatArray:
        return np.bincount(element, values)[element]

    def sum_demands(values: FloatArray) -> FloatArray:
        rates = network.propagate_to_ingresses(values, np.ones(len(element)))
        return sum_at_element(rates * service_times)

    # The rate at which the state changes, averaged over the element's sources by their peak load.
    peak_rate = traffic.on_rate * traffic.is_slow
    period = np.where(is_on, traffic.mean_on, traffic.mean_off)
    change_rate = divide_safely(sum_demands(peak_rate / period), sum_demands(peak_rate))
    change_rate = np.maximum(change_rate, _MIN_CHANGE_RATE)

    dispersion = np.array([_compute_dispersion(each) for each in network.study.traffic])
    rates = network.ingresses.rate / network.elements.member_count[element]
    variance_rate = sum_at_element(rates * service_times**2 * dispersion[classes])
    mean_service_time = sum_at_element(rates * service_times) / sum_at_element(rates)
    _, load = QueueLoads(network).compute_loads(network.ingresses.rate)
    drift = np.maximum(np.abs(1 - load), _MIN_DRIFT)
    unlimited_spread = variance_rate / (2 * drift)

    def compute_spread(buffer_time: FloatArray) -> FloatArray:
        """The stationary mean of a stable queue, or the mean free space of an overloaded one."""
        ratio = np.clip(buffer_time / unlimited_spread, _MIN_BUFFER_RATIO, _MAX_BUFFER_RATIO)
        return np.minimum(unlimited_spread * (1 - ratio / np.expm1(ratio)), buffer_time / 2)

    buffer_time = compute_buffer_messages(traffic.common) * mean_service_time
    spread = compute_spread(buffer_time)
    # The mean excess over the fluid limit, in an unlimited queue that starts empty.
    transient_spread = variance_rate / (drift + np.sqrt(drift**2 + 2 * variance_rate * change_rate))
    excess = np.minimum(transient_spread, spread)
    full_fraction = np.exp(-np.minimum(buffer_time * change_rate / drift, _MAX_BUFFER_RATIO))
    capped_spread = compute_spread(compute_buffer_messages(network) * mean_service_time)
    correction = is_capped[element] * np.where(
        is_overloaded,
        (1 - full_fraction) * excess - full_fraction * spread + capped_spread,
        excess - capped_spread,
    )
    transient_fraction = np.minimum(4 * spread**2 / variance_rate * change_rate, 1)
    # A shortened buffer loses more than the real one, unless the load is far from 1.
    capped_fraction = is_capped[element] * np.minimum(1 - capped_spread / unlimited_spread, 1)
    loss_error = TRANSIENT_ERROR_FACTOR * np.maximum(transient_fraction, capped_fraction)
    return TransientTerms(
        wait_correction=correction,
        wait_error=TRANSIENT_ERROR_FACTOR * excess * transient_fraction + np.abs(correction),
        loss_error=traffic.common.elements.has_finite_buffer[element] * loss_error,
        full_fraction=full_fraction,
    )


def _compute_dispersion(traffic: TrafficClass) -> float:
    """Compute the long-run variance of a class's work per message, in squared mean sizes."""
    size_variability = traffic.size.compute_moment(2) / traffic.size.compute_moment(1) ** 2 - 1
    if traffic.arrivals.kind == "periodic":
        return size_variability + _PERIODIC_DISPERSION
    return size_variability + 2 * traffic.arrivals.mean_length - 1


def bound_draining_errors(
    traffic: TrafficDecomposition, draining_fraction: FloatArray, waits: FloatArray
) -> FloatArray:
    """Bound by demand, in seconds, the error of the message-scale waits while backlogs drain.

    A draining element is always busy, and sends more downstream than any conditional study has.

    Args:
        traffic: The decomposed traffic.
        draining_fraction: By element, the fraction of time in which it drains.
        waits: The mean wait of each ingress in the conditional studies, in seconds.
    """
    network = traffic.common
    element = network.ingresses.element
    previous = network.ingresses.previous_element
    service_times = network.ingress_service_times
    errors = draining_fraction[element] * (waits + service_times / 2)
    rates = network.propagate_to_ingresses(
        traffic.on_rate * traffic.on_probability, np.ones_like(waits)
    )
    queue_loads = QueueLoads(network)
    loads = queue_loads.compute_loads(rates)
    element_load = np.zeros(len(draining_fraction))
    element_load[element] = loads[0]

    # One row of rates for each draining element, in which its output is scaled to its capacity.
    draining = np.flatnonzero((draining_fraction > 0) & (element_load > 0))
    fed = np.flatnonzero((previous != NO_PREVIOUS_ELEMENT) & np.isin(previous, draining))
    increase = rates[fed] * np.maximum(1 / element_load[previous[fed]] - 1, 0)
    entries = increase, (np.searchsorted(draining, previous[fed]), fed)
    raised = rates + sparse.coo_array(entries, (len(draining), len(rates))).toarray()
    raised_loads = (
        np.minimum(load, _MAX_DRAINING_LOAD) for load in queue_loads.compute_loads(raised)
    )
    change = queue_loads.approximate_waits(*raised_loads) - queue_loads.approximate_waits(
        *np.minimum(loads, _MAX_DRAINING_LOAD)
    )
    return network.sum_along_paths(errors + draining_fraction[draining] @ np.abs(change))
