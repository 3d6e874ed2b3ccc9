"""The analytic shape of the wait at each ingress: its residual service times and its decay rate.

The M/G/1 wait is a geometric sum of residual service times R. Its tail decays as exp(-theta t),
where theta solves L(theta) = theta for the cumulant generating function L of the work that arrives
per second (Cramer, Lundberg). This also holds for bursts, and for the highest priority.

A long wait needs an input above its mean rate, which an upstream link caps at its own speed. This
lowers L by the large-deviation cost of the excess, and so raises theta (de Veciana, Courcoubetis
and Walrand, 1994). The ingress's own upstream link is not capped: it only moves the message's wait
upstream, which leaves the decay rate of the route's total.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from netstrata.analysis.estimator.service_times import ServiceTimes
from netstrata.analysis.estimator.sparse_weights import (
    get_row_indices,
    normalize_rows,
    scale_columns,
)
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.numerics import MIN_DENOMINATOR, divide_safely
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.study import PRIORITY

# The grid of decay rates: fractions of the root of L(theta) = theta, and then the roots of
# L(theta) = g theta for each gain g.
_ROOT_FRACTIONS = np.array([1e-6, 0.1, 0.4, 0.65, 0.85])
_GAINS = np.array([1, 1.15, 1.5, 2.5, 6, 100])
_BISECTION_COUNT = 20
_LOG_BRACKET_WIDTH = 30.0
_MAX_STABLE_LOAD = 1 - 1e-6


class IngressShapes(NamedTuple):
    """One row per ingress.

    Attributes:
        stream: Its row in the service times.
        element_row: Its element's row in the residual weights.
        queue_row: Its queue's row in the residual weights.
        log_decay_rates: An ascending grid of log(theta), shape (ingress, point).
        log_residual_counts: Log of the mean of the geometric count that decays at each theta.
        decay_rate: theta, in 1/s.
        has_decay_rate: Whether the formula for theta applies to its queue.
        is_only_queue: Whether its element has no other queue in use.
        is_exact: Whether the wait is that of M/G/1, and independent of those upstream.
        inflow: The fraction of the queue's load that the previous link paces.
        outflow: The fraction of that link's load that continues to the queue.
        previous_seconds_per_byte: That link's transmission time per byte; 0 if there is none.
        paced_load: The element's utilization by that link's messages.
        other_load: Its utilization by all other messages.
        max_wait: The mean wait at a full buffer, in seconds; infinite if it is unlimited.
        max_wait_sd: Its standard deviation, in seconds.
    """

    stream: IntArray
    element_row: IntArray
    queue_row: IntArray
    log_decay_rates: FloatArray
    log_residual_counts: FloatArray
    decay_rate: FloatArray
    has_decay_rate: BoolArray
    is_only_queue: BoolArray
    is_exact: BoolArray
    inflow: FloatArray
    outflow: FloatArray
    previous_seconds_per_byte: FloatArray
    paced_load: FloatArray
    other_load: FloatArray
    max_wait: FloatArray
    max_wait_sd: FloatArray

    def select_rows(self, rows: IntArray) -> "IngressShapes":
        """Copy the ingresses whose indexes are `rows`."""
        return IngressShapes(*(column[rows] for column in self))


class WaitShapes:
    """Computes the shapes of the waits in a network.

    Args:
        network: The routed network.
        queue_model: Its analytic queues.
        resample_sizes: Whether message sizes are redrawn at each element.

    Attributes:
        service_times: The service times of each traffic class at each element.
        residual_weights: The components' fractions of the load of each element, then each queue.
        ingresses: The shapes.
    """

    def __init__(
        self, network: RoutedNetwork, queue_model: QueueModel, resample_sizes: bool
    ) -> None:
        self._network = network
        self._model = queue_model
        self._elements = elements = queue_model.elements
        ingresses = network.ingresses
        traffic = queue_model.traffic
        stream, first = _group_rows(ingresses.element, ingresses.traffic)
        element = ingresses.element[first]
        self._streams = streams = (element, ingresses.traffic[first])
        priority = np.array([each.priority for each in traffic])[streams[1]]
        queue, first = _group_rows(element, priority * elements.has_multiple_queues[element])
        self._queue = queue
        self._queue_element = element[first]
        self._is_only_queue = np.bincount(self._queue_element)[self._queue_element] == 1
        self._queue_sums = _build_group_sums(queue)
        element_row, _ = _group_rows(element)

        self.service_times = service = ServiceTimes(queue_model, *streams)
        rate = np.bincount(stream, ingresses.rate) / elements.member_count[element]
        self._rate = np.maximum(rate, MIN_DENOMINATOR**0.5)[:, None]
        self._batch_position = queue_model.mean_batch_position[streams][:, None]
        self._batch_position /= elements.member_count[element, None]
        loads = scale_columns(service.weights, service.time).multiply(self._rate)
        group_sums = sparse.vstack([_build_group_sums(element_row), self._queue_sums])
        self.residual_weights = normalize_rows(sparse.csr_array(group_sums @ loads))
        self._queue_load = self._queue_sums @ loads.sum(axis=1)

        grid = self._build_decay_rate_grid()
        mgf = self._queue_sums @ (self._rate * service.compute_mgf(grid[queue]))
        residual_mgf = mgf / (grid * self._queue_load[:, None])
        log_counts = -np.log(np.maximum(residual_mgf - 1, 1e-14))
        row = queue[stream]
        has_decay_rate = self._find_analytic_queues(priority[first])[row]
        is_paced = self._find_paced_ingresses(resample_sizes)
        decay_rate, inflow, outflow = self._compute_paced_decay_rates(grid, stream, is_paced)
        is_exact = self._find_exact_elements(resample_sizes)[ingresses.element] & has_decay_rate
        previous_seconds_per_byte = is_paced * elements.seconds_per_byte[ingresses.previous_element]
        max_wait, max_wait_sd = self._compute_max_waits(grid[:, [len(_ROOT_FRACTIONS)]])
        load = ingresses.rate * ingresses.admission_probability * network.ingress_service_times
        input_index, _ = _group_rows(ingresses.element, ingresses.previous_element)
        paced_load = np.bincount(input_index, load)[input_index]
        self.ingresses = IngressShapes(
            stream=stream,
            element_row=element_row[stream],
            queue_row=element_row.max() + 1 + row,
            log_decay_rates=np.log(grid)[row],
            log_residual_counts=log_counts[row],
            decay_rate=decay_rate,
            has_decay_rate=has_decay_rate,
            is_only_queue=self._is_only_queue[row],
            is_exact=is_exact,
            inflow=inflow,
            outflow=outflow,
            previous_seconds_per_byte=previous_seconds_per_byte,
            paced_load=paced_load,
            other_load=np.bincount(ingresses.element, load)[ingresses.element] - paced_load,
            max_wait=max_wait[row],
            max_wait_sd=max_wait_sd[row],
        )

    def compute_first_wait_probability(self, shapes: IngressShapes, size: FloatArray) -> FloatArray:
        """Approximate P(wait > 0) of a message that has not waited upstream, shape (row, size).

        No other message arrives from the previous link during its transmission there. That link's
        earlier messages delay it only if their service outlasts this gap, or if they were queued.

        Args:
            shapes: Rows of `ingresses` that have a previous link.
            size: The message's bytes, shape (row, size).
        """
        weights = self.residual_weights[shapes.element_row]
        gap = (size * shapes.previous_seconds_per_byte[:, None])[get_row_indices(weights)]
        ratio = gap / self.service_times.time[weights.indices, None]
        is_exponential = self.service_times.is_exponential[weights.indices, None]
        survival = np.where(is_exponential, np.exp(-ratio), np.maximum(1 - ratio, 0))
        outlasting = np.add.reduceat(weights.data[:, None] * survival, weights.indptr[:-1])
        paced_load = shapes.paced_load[:, None]
        other_load = shapes.other_load[:, None]
        queued = np.minimum(other_load / np.maximum(1 - paced_load, 1e-9), 1)
        return other_load + paced_load * (outlasting + (1 - outlasting) * queued)

    def _compute_work_cgf(self, rate: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return L by stream at `rate` (queue, point), and the factor in it due to bursts."""
        mgf = self.service_times.compute_mgf(rate[self._queue])
        burst_factor = 1 / np.maximum(1 - self._batch_position * mgf, 1e-12)
        return self._rate * mgf * burst_factor, burst_factor

    def _build_decay_rate_grid(self) -> FloatArray:
        """Find the roots by bisection, below those of the diffusion limit. Shape (queue, point)."""
        load = self._queue_load[:, None]
        gains = _GAINS * np.maximum(load / _MAX_STABLE_LOAD, 1)
        s1, s2, _ = (moments[self._streams][:, None] for moments in self._model.service_moments)
        variance = self._queue_sums @ (self._rate * (s2 + 2 * self._batch_position * s1**2))
        high = 2 * (gains - load) / variance
        width = _LOG_BRACKET_WIDTH + np.maximum(-np.log(load), 0)
        for _ in range(_BISECTION_COUNT):
            width = width / 2
            middle = high * np.exp(-width)
            is_above = self._queue_sums @ self._compute_work_cgf(middle)[0] > gains * middle
            high = np.where(is_above, middle, high)
        roots = high * np.exp(-width)  # the lower bracket, which is below any pole
        return np.hstack([roots[:, :1] * _ROOT_FRACTIONS, roots])

    def _find_analytic_queues(self, priority: IntArray) -> BoolArray:
        """Find the stable queues of compound Poisson input that are served whenever nonempty."""
        element = self._queue_element
        is_dedicated = self._network.is_dedicated_class
        is_poisson = self._queue_sums @ is_dedicated[self._streams[1]] == 0
        top_priority = np.full(len(self._elements.discipline), priority.max())
        np.minimum.at(top_priority, element, priority)
        is_top = (self._elements.discipline[element] == PRIORITY) & (
            priority == top_priority[element]
        )
        has_retries = self._elements.retry | (self._model.retransmission_probability > 0)
        is_stable = self._queue_load < _MAX_STABLE_LOAD
        return is_poisson & (is_top | self._is_only_queue) & ~has_retries[element] & is_stable

    def _find_paced_ingresses(self, resample_sizes: bool) -> BoolArray:
        """Find the ingresses between two single links, which a message's one size couples."""
        ingresses = self._network.ingresses
        is_link = (self._elements.processing_time == 0) & (self._elements.member_count == 1)
        is_fixed = np.array([each.size.kind == "fixed" for each in self._model.traffic])
        keeps_size = is_fixed[ingresses.traffic] | (not resample_sizes)
        has_previous = ingresses.previous_element != NO_PREVIOUS_ELEMENT
        are_links = is_link[ingresses.element] & is_link[ingresses.previous_element]
        return has_previous & keeps_size & are_links

    def _find_exact_elements(self, resample_sizes: bool) -> BoolArray:
        """Find the unlimited FIFO queues of a Jackson network, or with only Poisson sources."""
        ingresses = self._network.ingresses
        traffic = self._model.traffic
        is_poisson = np.array([each.arrivals.kind == "poisson" for each in traffic])
        is_plain = ~(self._elements.has_finite_buffer | self._elements.has_multiple_queues)
        is_jackson = resample_sizes and is_poisson.all() and is_plain[ingresses.element].all()
        sizes = {each.size for each in traffic}
        if is_jackson and len(sizes) == 1 and sizes.pop().kind == "exponential":
            return self._elements.overhead_time == 0
        is_source = ingresses.previous_element == NO_PREVIOUS_ELEMENT
        is_plain[ingresses.element[~(is_source & is_poisson[ingresses.traffic])]] = False
        return is_plain

    def _compute_paced_decay_rates(
        self, grid: FloatArray, stream: IntArray, is_paced: BoolArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the decay rate, the inflow and the outflow of each ingress."""
        ingresses = self._network.ingresses
        roots = grid[:, len(_ROOT_FRACTIONS) :]
        cgf, burst_factor = self._compute_work_cgf(roots)
        first, second = (self.service_times.compute_mgf(roots[self._queue], n) for n in (1, 2))
        slope = first * burst_factor**2
        curvature = (
            second * burst_factor**2 + 2 * self._batch_position * slope * first * burst_factor
        )

        # An input is the traffic from one previous element into one queue.
        queue = self._queue[stream]
        input_index, row = _group_rows(queue, ingresses.previous_element)
        input_sums = scale_columns(_build_group_sums(input_index), is_paced * ingresses.rate)
        previous = ingresses.previous_element[row]
        seconds_per_byte = self._elements.seconds_per_byte
        speedup = divide_safely(
            seconds_per_byte[previous], seconds_per_byte[ingresses.element[row]]
        )
        speedup = np.minimum(speedup, 1e12)[:, None]
        s1, s2, _ = (
            input_sums @ moments[ingresses.element_class_index][:, None]
            for moments in self._model.service_moments
        )
        upstream_load = np.minimum(self._network.loads[previous], 1)[:, None]
        other_load = np.maximum(upstream_load - s1 * speedup, 0)

        # The upstream link's load and its variance, given the input rates of a long wait.
        load = np.maximum(input_sums @ slope[stream] * speedup + other_load, 1)
        variance = input_sums @ curvature[stream] * speedup**2
        variance += other_load * speedup * divide_safely(s2, s1)
        cost = divide_safely((load - 1 - np.log(load)) * load, variance)
        cost = np.minimum(cost, input_sums @ (cgf / self._rate)[stream])
        other_cost = (_build_group_sums(queue[row]) @ cost)[queue] - cost[input_index]
        gain = ((self._queue_sums @ cgf)[queue] - other_cost) / roots[queue]
        gain = np.maximum.accumulate(np.maximum(gain, 1e-3), axis=1)
        log_rate = interpolate_rows(np.zeros(len(queue)), np.log(gain), np.log(roots)[queue])

        inflow = np.minimum(s1[input_index, 0] / self._queue_load[queue], 1)
        outflow = np.minimum(divide_safely(s1 * speedup, upstream_load), 1)[input_index, 0]
        return np.exp(log_rate), inflow, outflow

    def _compute_max_waits(self, decay_rate: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean and SD of the wait at each full queue, whose sizes are tilted upward."""
        total, first, second = (
            (self._queue_sums @ (self._rate * values))[:, 0]
            for values in (
                self.service_times.compute_mgf(decay_rate[self._queue], order) + (order == 0)
                for order in range(3)
            )
        )
        mean = first / total
        sd = np.sqrt(np.maximum(second / total - mean**2, 0))
        element = self._queue_element
        count = self._elements.max_messages[element] - 1
        max_bytes = self._elements.max_bytes[element]
        has_byte_limit = np.isfinite(max_bytes) & (self._elements.seconds_per_byte[element] > 0)
        byte_wait = (
            np.where(has_byte_limit, max_bytes, 0) * self._elements.seconds_per_byte[element]
        )
        max_wait = np.where(has_byte_limit, byte_wait - mean, count * mean)
        return max_wait, sd * np.sqrt(np.where(np.isfinite(count), count, 1))


def interpolate_rows(x: FloatArray, grid: FloatArray, values: FloatArray) -> FloatArray:
    """Apply `np.interp` to each row.

    Args:
        x: One argument per row.
        grid: Ascending arguments, shape (row, point).
        values: The function's values there, shape (row, point).
    """
    row = np.arange(len(x))
    index = (grid[:, 1:-1] < x[:, None]).sum(axis=1)
    width = np.maximum(grid[row, index + 1] - grid[row, index], 0)  # rounding can reverse a tie
    fraction = divide_safely(np.clip(x - grid[row, index], 0, width), width)
    return values[row, index] + fraction * (values[row, index + 1] - values[row, index])


def _group_rows(*keys: IntArray) -> tuple[IntArray, IntArray]:
    """Return the index of each row's distinct tuple of `keys`, and the first row of each tuple."""
    columns = [np.unique(key, return_inverse=True)[1] for key in keys]
    flat = np.ravel_multi_index(columns, [column.max() + 1 for column in columns])
    _, first, group = np.unique(flat, return_index=True, return_inverse=True)
    return group, first


def _build_group_sums(group: IntArray) -> sparse.csr_array:
    """Build the matrix that sums rows by `group`, shape (group, row)."""
    return sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))))
