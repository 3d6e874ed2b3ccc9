"""Chernoff bounds on the delay and the overflow of each queue, from its offered traffic.

A *service guarantee* states that a queue and its competing queues are together served at a minimum
speed, after a latency. A FIFO element has one guarantee. A queue of any other has two: the whole
speed shared with the queues that can delay it, and its own minimum speed.

Work is weighted by an exponent theta, up to the root theta* of (cumulant rate of the work) =
theta * speed. The queue's occupancy, in messages or bytes, is weighted by the exponent phi at which
its own cumulant rate equals what the competing queues leave of theta * speed. Each bound is the
minimum over the guarantees and over a grid of theta.
"""

from collections.abc import Callable

import numpy as np

from netstrata.analysis.queueing.effective_bandwidth import (
    MessageStreams,
    SizeTables,
    compute_exponential_cumulant,
    tabulate_on_off_periods,
)
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.network.components import SCHEDULERS
from netstrata.network.elements import Elements
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.study import TrafficClass

# A bound on a delay or on an exponential size fails with the probability exp(-TAIL_EXPONENT).
TAIL_EXPONENT = 70
_THETA_FRACTIONS = np.array([1, 0.85, 0.7, 0.5, 0.3, 0.15, 0.05, 0.01])[:, None]
# The range of an exponent, relative to 1 / (mean service time or mean occupancy of a message).
_LOG_EXPONENT_RANGE = (-28.0, 4.0)
_BISECTION_STEP_COUNT = 18


class QueueTails:
    """The bounds of all queues of `network`. Results are by element and traffic class.

    Args:
        network: The routed network.
        rates: Arrival rates in messages/s, by element and traffic class.
        resample_sizes: Whether each link draws a new size for a message.
    """

    def __init__(self, network: RoutedNetwork, rates: FloatArray, resample_sizes: bool) -> None:
        traffic = network.study.traffic
        self._shape = rates.shape
        guarantee_element, speed, latency, is_own, is_member = _list_guarantees(network, rates > 0)
        # An entry is a traffic class in a guarantee. Entries are sorted by guarantee.
        self._guarantee, class_index = np.nonzero(is_member)
        self._starts = np.flatnonzero(np.diff(self._guarantee, prepend=-1))
        self._index = guarantee_element[self._guarantee], class_index
        self._is_own = is_own[self._guarantee, class_index]
        self._elements = elements = network.elements.select_rows(self._index[0])
        self._is_byte_buffer = np.isfinite(elements.max_bytes)
        self._resample_sizes = resample_sizes
        self._sizes = SizeTables.from_traffic(traffic, class_index)
        self._streams = _build_streams(network, rates, self._index)
        self._source_count = _count_sources(network)[self._index]
        self._capacity = np.minimum(elements.max_messages + 1, elements.max_bytes)[self._starts]
        self._message_unit = self._reduce_entries(
            np.maximum, np.where(self._is_byte_buffer, self._sizes.mean, 1)
        )

        def compute_work_rate(theta: FloatArray) -> FloatArray:
            return self._streams.compute_cumulant_rate(self._compute_log_factor(theta, 0 * theta))

        def compute_occupancy_rate(phi: FloatArray) -> FloatArray:
            rate = self._streams.compute_cumulant_rate(self._compute_log_factor(0 * phi, phi))
            return np.where(self._is_own, rate, 0)

        service_time = self._reduce_entries(np.maximum, network.mean_service_times[self._index])
        root = _find_largest_exponent(
            lambda theta: self._sum_entries(compute_work_rate(theta)) <= theta * speed, service_time
        )
        self._theta = theta = _THETA_FRACTIONS * root
        self._work_rate = compute_work_rate(theta)
        self._delay_decay = theta * speed - self._sum_entries(self._work_rate * ~self._is_own)
        self._phi = phi = _find_largest_exponent(
            lambda phi: self._sum_entries(compute_occupancy_rate(phi)) <= self._delay_decay,
            self._message_unit * np.ones_like(theta),
        )
        self._occupancy_rate = compute_occupancy_rate(phi)
        self._work_offset = self._bound_offset(self._compute_log_factor(theta, 0 * phi))
        self._work_offset += theta * latency
        occupancy_factor = np.where(self._is_own, self._compute_log_factor(0 * theta, phi), 0)
        self._occupancy_offset = self._bound_offset(occupancy_factor)

    @property
    def overflow_exponent(self) -> FloatArray:
        """Minus the logarithm of the overflow probability, without its prefactor."""
        return -self._select_minimum(-self._scale_capacity(self._phi[:1]), 0)

    @property
    def delay_decay_rate(self) -> FloatArray:
        """The exponential decay rate of the delay's tail, in 1/s."""
        return -self._select_minimum(-self._delay_decay[:1], 0)

    def bound_direct_loss(self, max_cumulant_rate: FloatArray | None = None) -> FloatArray:
        """Bound the loss if all messages come directly from their sources, by Ville's inequality.

        Args:
            max_cumulant_rate: Restricts phi by each class's cumulant rate, in 1/s. Default: none.
        """
        # The message at the head of the queue counts both as work and as occupancy.
        head = np.where(self._is_own, self._compute_log_factor(self._theta, self._phi), 0)
        log_bound = self._reduce_entries(np.maximum, head) - self._scale_capacity(self._phi)
        log_bound += self._work_offset + self._occupancy_offset
        # With a buffer in bytes, the head's position in the arrival sequence needs a union bound.
        position_count = np.where(self._is_byte_buffer[self._starts], self._capacity, 0)
        log_bound += np.log1p(position_count / self._message_unit)
        if max_cumulant_rate is not None:
            is_excluded = self._occupancy_rate > max_cumulant_rate[self._index]
            log_bound[self._reduce_entries(np.logical_or, is_excluded)] = 0
        return np.exp(self._select_minimum(np.minimum(log_bound, 0), 0))

    def bound_delay(self, jitter: FloatArray) -> FloatArray:
        """Bound the delay, given the mean bound `jitter` on the delay upstream, in seconds."""
        exponent = TAIL_EXPONENT + self._work_offset
        with np.errstate(divide="ignore", invalid="ignore"):
            exponent += self._sum_entries(self._work_rate * jitter[self._index])
            delay = np.where(self._delay_decay > 0, exponent / self._delay_decay, np.inf)
        return self._select_minimum(delay, np.inf)

    def bound_loss(self, window: FloatArray) -> FloatArray:
        """Bound the probability that a buffer cannot hold all that is sent in `window` seconds."""
        with np.errstate(invalid="ignore"):
            terms = np.where(self._is_own, self._occupancy_rate * window[self._index], 0)
            log_bound = self._sum_entries(terms) - self._scale_capacity(self._phi)
        return np.exp(self._select_minimum(np.fmin(log_bound + self._occupancy_offset, 0), 0))

    def _scale_capacity(self, phi: FloatArray) -> FloatArray:
        return phi * np.where(np.isfinite(self._capacity), self._capacity, 0)

    def _compute_log_factor(self, theta: FloatArray, phi: FloatArray) -> FloatArray:
        """Compute by entry log E[exp(theta * service time + phi * occupancy)] of one message."""
        elements = self._elements
        theta = theta[..., self._guarantee]
        phi = phi[..., self._guarantee]
        exponents = [theta * elements.seconds_per_byte, phi * self._is_byte_buffer]
        if not self._resample_sizes:
            exponents = [exponents[0] + exponents[1]]
        total = theta * elements.overhead_time + phi * ~self._is_byte_buffer
        total += compute_exponential_cumulant(theta * elements.processing_time)
        return total + sum(self._sizes.compute_cumulant(exponent) for exponent in exponents)

    def _bound_offset(self, log_factor: FloatArray) -> FloatArray:
        """Bound log E[exp(log_factor * N(t))] - t * (cumulant rate), as an arrival observes it."""
        streams = self._streams
        odds = streams.compute_source_rate(log_factor) * streams.mean_off
        on_fraction = streams.mean_on / (streams.mean_on + streams.mean_off)
        sources = self._source_count * (log_factor + np.log1p(on_fraction * odds))
        observer = log_factor + streams.compute_burst_cumulant(log_factor) + np.log1p(odds)
        return self._sum_entries(sources) + self._reduce_entries(np.maximum, observer)

    def _sum_entries(self, values: FloatArray) -> FloatArray:
        return self._reduce_entries(np.add, values)

    def _reduce_entries(self, ufunc: np.ufunc, values: FloatArray | BoolArray) -> FloatArray:
        return ufunc.reduceat(values, self._starts, axis=-1)

    def _select_minimum(self, values: FloatArray, initial: float) -> FloatArray:
        """Minimize `values` over the grid of theta, and over each class's guarantees."""
        minimum = np.full(self._shape, float(initial))
        index = tuple(axis[self._is_own] for axis in self._index)
        np.fmin.at(minimum, index, np.fmin.reduce(values, axis=0)[self._guarantee[self._is_own]])
        return minimum


def bound_service_times(network: RoutedNetwork) -> FloatArray:
    """Bound a service time in seconds by element and traffic class, as TAIL_EXPONENT defines."""
    traffic = network.study.traffic
    sizes = SizeTables.from_traffic(traffic, np.arange(len(traffic))).bound_size(TAIL_EXPONENT)
    elements = network.elements
    fixed_time = elements.overhead_time + TAIL_EXPONENT * elements.processing_time
    return np.outer(elements.seconds_per_byte, sizes) + fixed_time[:, None]


def get_service_guarantee(
    elements: Elements, traffic: tuple[TrafficClass, ...], priority: int
) -> tuple[FloatArray, BoolArray]:
    """Return by element the minimum speed of the queue `priority`, and the classes that delay it.

    Args:
        elements: Elements with several queues.
        traffic: The traffic classes.
        priority: That of the classes in the queue.
    """
    priorities = np.array([traffic_class.priority for traffic_class in traffic])
    levels, first_class, queue_index = np.unique(priorities, return_index=True, return_inverse=True)
    queue = int(np.searchsorted(levels, priority))
    speed = np.zeros(len(elements.discipline))
    can_delay = np.ones((len(speed), len(levels)), bool)
    for scheduler in SCHEDULERS.list_used(elements.discipline):
        if scheduler.guarantee_service:
            rows = elements.discipline == scheduler.code
            weights = elements.queue_weights[rows][:, first_class]
            speed[rows], can_delay[rows] = scheduler.guarantee_service(queue, weights)
    can_delay[:, queue] = False
    return speed, can_delay[:, queue_index]


def _list_guarantees(network: RoutedNetwork, is_used: BoolArray) -> list[FloatArray]:
    """Return each guarantee's element, speed, latency, own classes and own or competing classes."""
    traffic = network.study.traffic
    priorities = np.array([traffic_class.priority for traffic_class in traffic])
    has_multiple_queues = network.elements.has_multiple_queues & (np.ptp(priorities) > 0)
    rows = np.flatnonzero(~has_multiple_queues & is_used.any(axis=1))
    parts: list[tuple[FloatArray, ...]] = [
        (rows, np.ones(len(rows)), np.zeros(len(rows)), is_used[rows], is_used[rows])
    ]
    service_times = bound_service_times(network)
    for priority in np.unique(priorities) if has_multiple_queues.any() else ():
        is_in_queue = is_used & (priorities == priority)
        rows = np.flatnonzero(has_multiple_queues & is_in_queue.any(axis=1))
        elements = network.elements.select_rows(rows)
        speed, can_delay = get_service_guarantee(elements, traffic, priority)
        is_own = is_in_queue[rows]
        is_member = is_own | can_delay & is_used[rows]
        residual = (service_times[rows] * (is_used[rows] & ~is_member)).max(axis=1, initial=0)
        parts.append((rows, np.ones(len(rows)), residual, is_own, is_member))
        # A round-robin cycle serves each queue's quantum and at most one further message.
        weights = elements.queue_weights
        cycle = 2 * weights.sum(axis=1) / weights.min(axis=1) + len(traffic)
        latency = cycle * service_times[rows].max(axis=1)
        parts.append(tuple(each[speed > 0] for each in (rows, speed, latency, is_own, is_own)))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _build_streams(
    network: RoutedNetwork, rates: FloatArray, index: tuple[IntArray, IntArray]
) -> MessageStreams:
    """Build streams whose cumulant rates bound those at one member of each element.

    The rate is convex in the burst length and in a source's rate. So bursts are taken as intact,
    and all sources of a class as its fastest.
    """
    study = network.study
    element, class_index = index
    arrivals = [traffic_class.arrivals for traffic_class in study.traffic]
    is_dedicated = network.is_dedicated_class
    max_rate = np.zeros(len(arrivals))
    if is_dedicated.any():
        np.maximum.at(max_rate, study.demands.traffic, network.demand_rate)
    member_count = np.where(is_dedicated[class_index], 1, network.elements.member_count[element])
    batch_position = np.array([each.mean_length - 1 for each in arrivals])
    columns = batch_position, max_rate * is_dedicated, *tabulate_on_off_periods(study.traffic)
    return MessageStreams(rates[index] / member_count, *(each[class_index] for each in columns))


def _count_sources(network: RoutedNetwork) -> FloatArray:
    """Count the dedicated sources by element and traffic class."""
    study = network.study
    is_dedicated = network.is_dedicated_class
    if not is_dedicated.any():
        return np.zeros_like(network.arrival_rates)
    counts = is_dedicated[study.demands.traffic].astype(float)
    ones = np.ones(len(network.ingresses.rate))
    return network.sum_by_element(network.propagate_to_ingresses(counts, ones, power=0))


def _find_largest_exponent(
    is_feasible: Callable[[FloatArray], BoolArray], unit: FloatArray
) -> FloatArray:
    """Find by bisection the largest exponents that are feasible, or 0 where none is."""
    low, high = (np.full(unit.shape, limit) for limit in _LOG_EXPONENT_RANGE)
    for _ in range(_BISECTION_STEP_COUNT):
        middle = (low + high) / 2
        is_below = is_feasible(np.exp(middle) / unit)
        low = np.where(is_below, middle, low)
        high = np.where(is_below, high, middle)
    return np.where(low > _LOG_EXPONENT_RANGE[0], np.exp(low) / unit, 0)
