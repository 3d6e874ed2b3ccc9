"""The baseline moments of a route's delay, assuming independent waits at its ingresses.

Net of propagation, the delay is D = S b + W, for a message size S and the route's total
transmission time per byte b. W is the sum of the waits and of any independently drawn service
times, so its cumulants are sums over the ingresses. `route_convolution` gives the quantiles.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netstrata.analysis.queueing.queue_model import (
    WAIT_MEAN,
    WAIT_PROBABILITY,
    WAIT_SECOND_MOMENT,
    WAIT_THIRD_MOMENT,
    QueueModel,
)
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.numerics import divide_safely
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.study import SizeDistribution, TrafficClass

# Columns of the terms that are additive along a route. The last four describe W.
MEAN_WAIT, WAIT_VARIANCE, SECONDS_PER_BYTE, LOG_ZERO_PROBABILITY = range(4)
FIRST_CUMULANT, SECOND_CUMULANT, THIRD_CUMULANT = range(4, 7)
_MAX_DISCRETE_SIZES = 8
_LOG_ZERO = -50.0  # a finite substitute for log(0)


def compute_ingress_terms(
    queue_model: QueueModel,
    element: IntArray,
    traffic_class: IntArray,
    waits: FloatArray,
    resample_sizes: bool,
) -> FloatArray:
    """Compute each ingress's additive terms, shape (ingress, 7), in the columns listed above.

    Args:
        queue_model: The elements and their service time moments.
        element: Element index of each ingress.
        traffic_class: Traffic class index of each ingress.
        waits: Three raw moments of the wait and P(wait > 0), shape (ingress, 4).
        resample_sizes: Whether sizes are redrawn at each element, which makes service part of W.
    """
    elements = queue_model.elements
    wait_cumulants = compute_wait_cumulants(waits, elements.has_finite_buffer[element])
    is_resampled = resample_sizes | (elements.processing_time[element] > 0)
    service_cumulants = compute_cumulants(*queue_model.service_moments[:, element, traffic_class])
    cumulants = wait_cumulants + is_resampled * service_cumulants
    log_zero = compute_log_zero_mass(waits[:, WAIT_PROBABILITY], is_resampled)
    # Spreading the overhead over the bytes keeps the mean. The regression corrects the shape.
    mean_sizes = np.array([each.size.compute_moment(1) for each in queue_model.traffic])
    overhead_per_byte = elements.overhead_time[element] / mean_sizes[traffic_class]
    per_byte = ~is_resampled * (elements.seconds_per_byte[element] + overhead_per_byte)
    return np.column_stack([*wait_cumulants[:2], per_byte, log_zero, *cumulants])


def compute_log_zero_mass(probability: FloatArray, is_resampled: BoolArray | bool) -> FloatArray:
    """Compute log P(W = 0) from the `probability` of waiting. If `is_resampled`, W is never 0."""
    return np.where(is_resampled, _LOG_ZERO, np.log1p(-np.minimum(probability, 1 - 1e-9)))


def compute_wait_cumulants(waits: FloatArray, has_finite_buffer: BoolArray) -> FloatArray:
    """Compute the first three cumulants of the waits, shape (3, ingress).

    Args:
        waits: Three raw moments of the wait and P(wait > 0), shape (ingress, 4).
        has_finite_buffer: Whether each ingress's element has one.
    """
    mean = waits[:, WAIT_MEAN]
    second = waits[:, WAIT_SECOND_MOMENT]
    probability = waits[:, WAIT_PROBABILITY]
    # An unbounded wait's sample third moment is too noisy, so assume gamma given wait > 0.
    gamma_third = second * (2 * second / mean - mean / probability)
    third = np.where(has_finite_buffer, waits[:, WAIT_THIRD_MOMENT], gamma_third)
    return compute_cumulants(mean, second, third)


def compute_retry_variance(
    network: RoutedNetwork, queue_model: QueueModel, waits: FloatArray
) -> FloatArray:
    """Approximate the delay variance that repetitive-service blocking adds, shape (ingress,).

    A message that was blocked upstream then finds a full queue, so its two waits are correlated.
    The approximation is coarse: callers use its value as its standard error too.

    Args:
        network: The routed network.
        queue_model: Its analytic queues.
        waits: Three raw moments of the wait and P(wait > 0), shape (ingress, 4).
    """
    ingresses = network.ingresses
    queue = ingresses.element_class_index
    wait = waits[:, WAIT_MEAN]
    service = network.ingress_service_times
    idle_fraction = np.maximum(1 - network.loads[ingresses.element], 0.05)
    queue_wait = divide_safely(network.sum_by_element(ingresses.rate * wait), network.arrival_rates)
    blocked = np.minimum(
        queue_model.blocking_probability[queue] * service / idle_fraction**2,
        queue_wait[ingresses.previous_element, ingresses.traffic],
    )
    full_wait = queue_model.finite_buffer.waiting_capacity[queue] * service
    return network.has_repetitive_service_blocking * blocked * np.maximum(full_wait - wait, 0)


@dataclass(frozen=True, eq=False)
class Baseline:
    """The baseline delay distributions of some routes. Properties have shape (route,).

    Attributes:
        terms: Sums of `compute_ingress_terms` along each route, shape (route, 7).
        traffic_class: Traffic class index of each route.
        traffic_classes: The study's traffic classes.
    """

    terms: FloatArray
    traffic_class: IntArray
    traffic_classes: tuple[TrafficClass, ...]

    @cached_property
    def _size_cumulants(self) -> FloatArray:
        """The first three cumulants of S b, shape (route, 3)."""
        moments = [[size.compute_moment(order) for size in self._sizes] for order in (1, 2, 3)]
        cumulants = compute_cumulants(*np.array(moments)).T
        return cumulants[self.traffic_class] * self.terms[:, SECONDS_PER_BYTE, None] ** np.arange(
            1, 4
        )

    @property
    def _sizes(self) -> list[SizeDistribution]:
        return [traffic_class.size for traffic_class in self.traffic_classes]

    @property
    def max_transmission_time(self) -> FloatArray:
        """The delay of a largest message that never waits."""
        max_sizes = np.array([max(size.bytes) for size in self._sizes])
        return self.terms[:, SECONDS_PER_BYTE] * max_sizes[self.traffic_class]

    @property
    def mean_wait(self) -> FloatArray:
        return self.terms[:, MEAN_WAIT]

    @cached_property
    def mean(self) -> FloatArray:
        return self.terms[:, FIRST_CUMULANT] + self._size_cumulants[:, 0]

    @cached_property
    def variance(self) -> FloatArray:
        return self.terms[:, SECOND_CUMULANT] + np.maximum(self._size_cumulants[:, 1], 0)

    @property
    def discrete_variance_fraction(self) -> FloatArray:
        """Var(S b) / Var(D) if S has few distinct values, and otherwise 0."""
        is_discrete = np.array([has_discrete_sizes(size) for size in self._sizes])[
            self.traffic_class
        ]
        return is_discrete * divide_safely(np.maximum(self._size_cumulants[:, 1], 0), self.variance)


def has_discrete_sizes(size: SizeDistribution) -> bool:
    """Return whether `size` has so few distinct values that each is modeled separately."""
    return size.kind != "exponential" and len(size.bytes) <= _MAX_DISCRETE_SIZES


def compute_cumulants(m1: FloatArray, m2: FloatArray, m3: FloatArray) -> FloatArray:
    """Convert the three raw moments `m1`, `m2`, `m3` to cumulants, stacked on a new first axis."""
    return np.array([m1, m2 - m1**2, m3 - 3 * m1 * m2 + 2 * m1**3])
