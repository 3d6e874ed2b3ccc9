"""Links whose input cannot exceed their capacity, such as one that follows an equal link.

The backlog of such a link is bounded by the largest messages, even at a utilization of 1. The
formulas for Poisson input would call it unstable, so they are evaluated at a lower load.
"""

import numpy as np

from netstrata.analysis.calibration_constants import (
    MIN_CRITICAL_BUFFER_MESSAGES,
    RATE_LIMITED_EQUIVALENT_LOAD,
)
from netstrata.analysis.queueing.workload import MIN_IDLE_FRACTION
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.numerics import divide_safely
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.routed_network import RoutedNetwork

_MIN_SATURATED_LOAD = 0.98
_CAPACITY_TOLERANCE = 1e-12  # relative: a sum of capacities has rounding error


def find_rate_limited_links(network: RoutedNetwork) -> BoolArray:
    """Return the mask of busy, large-buffered elements of `network` whose input rate is bounded."""
    elements = network.elements
    capacity = np.minimum(elements.max_messages, elements.max_bytes / network.mean_size)
    is_candidate = (network.loads > _MIN_SATURATED_LOAD) & (elements.member_count == 1)
    is_candidate &= capacity >= MIN_CRITICAL_BUFFER_MESSAGES
    if not (is_candidate.any() and elements.has_finite_buffer.any()):
        return np.zeros_like(is_candidate)

    element, previous = np.unique(
        [network.ingresses.element, network.ingresses.previous_element], axis=1
    )
    is_link = elements.seconds_per_byte > 0
    byte_rate = np.full(len(is_link), np.inf)  # a node's random service times bound no rate
    byte_rate[is_link] = elements.member_count[is_link] / elements.seconds_per_byte[is_link]
    overhead = divide_safely(elements.overhead_time, elements.seconds_per_byte)
    is_unbounded = (previous == NO_PREVIOUS_ELEMENT) | ~is_link[element]
    is_unbounded |= overhead[element] > overhead[previous] * (1 + _CAPACITY_TOLERANCE)
    max_output = byte_rate
    while True:
        max_input = np.bincount(
            element, np.where(is_unbounded, np.inf, max_output[previous]), len(is_link)
        )
        if (max_input >= max_output).all():
            return is_candidate & is_link & (max_input <= byte_rate * (1 + _CAPACITY_TOLERANCE))
        max_output = np.minimum(max_output, max_input)


def compute_load_factors(
    network: RoutedNetwork, offered_loads: FloatArray, is_rate_limited: BoolArray
) -> FloatArray:
    """Compute, as a column by element, the factor on the load in the queueing formulas.

    Args:
        network: The network with its rates thinned by loss.
        offered_loads: The load of each element without that loss.
        is_rate_limited: From `find_rate_limited_links`.
    """
    loads = network.loads
    is_thinned = (loads > _MIN_SATURATED_LOAD) & (loads < offered_loads)
    is_saturated = is_rate_limited & (is_thinned | (loads >= 1 - MIN_IDLE_FRACTION))
    return np.where(is_saturated, RATE_LIMITED_EQUIVALENT_LOAD / np.maximum(loads, 0.5), 1)[:, None]
