"""Replacement of large overloaded buffers by small ones, whose cost is independent of their size.

The free space of a saturated queue does not depend on the size of its buffer. A buffer that
practically never empties therefore has the same loss and the same output as any larger one, and
only the time to send the omitted backlog is missing. Near a traffic intensity of 1, the backlog
wanders over the whole buffer. A small buffer then keeps the link busy, and `diffusion` gives the
wait and the loss. `analysis.overload` restores both after the run.
"""

from dataclasses import dataclass, replace

import numpy as np

from netstrata.analysis.calibration_constants import (
    CRITICAL_BUFFER_MESSAGES,
    CRITICAL_LOAD_MARGIN,
    MIN_CRITICAL_BUFFER_MESSAGES,
    MIN_SATURATED_BUFFER_MESSAGES,
    PROTECTED_BUFFER_DECAY_LENGTHS,
    SATURATED_BUFFER_DECAY_LENGTHS,
    UPSTREAM_LOSS_LOAD_ERROR,
)
from netstrata.analysis.queueing.diffusion import (
    QueueDiffusion,
    approximate_diffusion,
    compute_fill_moments,
)
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.analysis.queueing.rate_limits import find_rate_limited_links
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.analysis.queueing.service_sharing import sum_by_queue
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.numerics import divide_safely
from netstrata.network.components import ADMISSION_POLICIES
from netstrata.network.elements import Elements
from netstrata.network.routed_network import RoutedNetwork

_MIN_REDUCTION_FACTOR = 2
_MAX_EXACT_UPSTREAM_LOSS = 1e-6
_MAX_ANALYTIC_INTENSITY = 1.25  # above it, a short run measures the loss precisely
_LARGEST_MESSAGE_COUNT = 4  # a reduced buffer has room for this many more of the largest size


@dataclass(frozen=True, eq=False)
class BufferReduction:
    """The differences between a study and its reduced form. Arrays are by element and class.

    Attributes:
        original_queues: The analytic queues with the study's buffers.
        original: Their diffusion parameters.
        reduced: The same with the reduced buffers.
        is_saturated: Whether the queue has a reduced buffer, and is certainly overloaded.
        is_critical: Whether it has a reduced buffer, and a traffic intensity that may be near 1.
        upstream_loss: The fraction of the queue's work that the study's upstream buffers drop.
        omitted_waits: The analytic mean wait that the reduction removes, in seconds.
    """

    original_queues: QueueModel
    original: QueueDiffusion
    reduced: QueueDiffusion
    is_saturated: BoolArray
    is_critical: BoolArray
    upstream_loss: FloatArray
    omitted_waits: FloatArray

    @property
    def has_analytic_loss(self) -> BoolArray:
        """Whether the queue is critical, or loses a known excess that is slow to measure."""
        is_load_exact = (self.upstream_loss < _MAX_EXACT_UPSTREAM_LOSS) & ~self.is_critical
        is_known = self.is_saturated & is_load_exact.all(axis=1, keepdims=True)
        return self.is_critical | (is_known & (self.original.intensity < _MAX_ANALYTIC_INTENSITY))

    def add_omitted_waits(self, network: RoutedNetwork) -> RoutedNetwork:
        """Return `network` with `omitted_waits` as fixed delays, for statistics but not runs."""
        waits = self.omitted_waits[network.ingresses.element_class_index]
        return replace(network, ingress_fixed_waits=waits)


def solve_with_reduced_buffers(
    offered: RoutedNetwork, resample_sizes: bool
) -> tuple[RoutedNetwork, QueueModel, BufferReduction | None]:
    """Return the network to simulate, its queue model, and its reduction if it has one.

    Args:
        offered: The routed study, with no loss.
        resample_sizes: Whether each link draws a new size for a message.
    """
    network, model = solve_reduced_load_fixed_point(offered, resample_sizes)
    queue = model.finite_buffer
    is_reducible = _find_reducible_elements(model, resample_sizes)[:, None]
    is_reducible = is_reducible & (queue.waiting_capacity + 1 >= MIN_CRITICAL_BUFFER_MESSAGES)
    is_reducible &= model.arrival_rates > 0
    if not (is_reducible & (queue.traffic_intensity >= 1 - CRITICAL_LOAD_MARGIN)).any():
        return network, model, None

    if not resample_sizes:
        is_reducible &= ~find_rate_limited_links(offered)[:, None]
    original = approximate_diffusion(model)
    upstream_loss = _compute_upstream_loss(network)
    is_critical, is_saturated = _classify_queues(original, upstream_loss)
    is_large = original.capacity >= MIN_SATURATED_BUFFER_MESSAGES
    is_near_one = np.abs(original.intensity - 1) <= CRITICAL_LOAD_MARGIN
    is_slow = is_reducible & (is_critical | is_saturated) & (is_large | is_near_one)
    required = _compute_required_capacity(model, original, is_critical, is_saturated)
    fraction = (required / original.capacity).max(axis=1)
    is_reduced = is_slow.any(axis=1) & (fraction <= 1 / _MIN_REDUCTION_FACTOR)
    if not is_reduced.any():
        return network, model, None

    elements = _scale_buffers(offered.elements, np.where(is_reduced, fraction, 1))
    network, reduced_model = solve_reduced_load_fixed_point(
        replace(offered, elements=elements), resample_sizes
    )
    reduced = approximate_diffusion(reduced_model)
    is_affected = is_reduced[:, None] & (original.load > 0)
    omitted_waits = _compute_mean_wait(original) - _compute_mean_wait(reduced)
    reduction = BufferReduction(
        original_queues=model,
        original=original,
        reduced=reduced,
        is_saturated=is_affected & is_saturated,
        is_critical=is_affected & is_critical,
        upstream_loss=upstream_loss,
        omitted_waits=(is_affected & (is_saturated | is_critical)) * np.maximum(omitted_waits, 0),
    )
    return network, reduced_model, reduction


def _find_reducible_elements(model: QueueModel, resample_sizes: bool) -> BoolArray:
    """Find the finite tail-drop buffers whose content determines the time to send it."""
    elements = model.elements
    is_size_independent = resample_sizes | (elements.seconds_per_byte == 0)
    return (
        elements.has_finite_buffer
        & ADMISSION_POLICIES.get_flags("is_tail_drop", elements.overflow_policy)
        & ~elements.retry
        & (model.retransmission_probability == 0)
        & ~(is_size_independent & np.isfinite(elements.max_bytes))
    )


def _compute_upstream_loss(network: RoutedNetwork) -> FloatArray:
    """Compute the fraction of each queue's work that upstream buffers drop."""
    lossless = network.thin_rates(1 - network.ingress_random_loss)
    arrived, sent = (
        sum_by_queue(
            each.elements, each.study.traffic, each.arrival_rates * each.mean_service_times
        )
        for each in (network, lossless)
    )
    return np.maximum(divide_safely(sent - arrived, sent), 0)


def _classify_queues(
    diffusion: QueueDiffusion, upstream_loss: FloatArray
) -> tuple[BoolArray, BoolArray]:
    """Return the masks of the critical and of the saturated queues.

    An overloaded queue does not drop its inputs in equal proportions, as the formulas assume, so
    the margin around a traffic intensity of 1 grows with `upstream_loss`.
    """
    margin = CRITICAL_LOAD_MARGIN + UPSTREAM_LOSS_LOAD_ERROR * upstream_loss
    excess = diffusion.intensity - 1
    return np.abs(excess) <= margin, excess > margin


def _compute_required_capacity(
    model: QueueModel, diffusion: QueueDiffusion, is_critical: BoolArray, is_saturated: BoolArray
) -> FloatArray:
    """Compute the messages of buffer that each queue needs to behave as with a larger one."""
    intensity = diffusion.intensity
    variability = np.maximum(diffusion.variability, 0.5)
    decay_length = variability * intensity / np.maximum(np.abs(intensity - 1), CRITICAL_LOAD_MARGIN)
    factor = np.where(is_saturated, SATURATED_BUFFER_DECAY_LENGTHS, PROTECTED_BUFFER_DECAY_LENGTHS)
    capacity = np.where(
        is_critical,
        CRITICAL_BUFFER_MESSAGES * variability,
        factor * (decay_length + diffusion.burst_length),
    )
    sizes = [traffic_class.size for traffic_class in model.traffic]
    size_ratios = np.array([max(size.bytes) / size.compute_moment(1) for size in sizes])
    largest = (
        size_ratios * model.service_moments[0] / np.maximum(diffusion.mean_work, 1e-100)
    ) * np.isfinite(model.elements.max_bytes[:, None])
    return (model.arrival_rates > 0) * (capacity + _LARGEST_MESSAGE_COUNT * largest)


def _scale_buffers(elements: Elements, factors: FloatArray) -> Elements:
    return elements._replace(
        max_messages=np.ceil(elements.max_messages * factors),
        max_bytes=elements.max_bytes * factors,
    )


def _compute_mean_wait(diffusion: QueueDiffusion) -> FloatArray:
    tilt = diffusion.log_intensity * diffusion.capacity / diffusion.variability
    return compute_fill_moments(tilt)[0] * diffusion.drain_time
