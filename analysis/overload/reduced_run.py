"""The regime of each reduced queue, given what a run measured.

Loss upstream makes a critical queue's drift uncertain. The drift is then inferred from its measured
occupancy, which may show that the queue is saturated, or far from it. Errors are half-widths.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import (
    ANALYTIC_RELATIVE_ERROR,
    CRITICAL_BUFFER_MESSAGES,
    DECISIVE_TILT,
    FULL_BOUNDARY_ERROR_MESSAGES,
    UPSTREAM_LOSS_LOAD_ERROR,
)
from netstrata.analysis.estimator.ingress_waits import (
    TALLY_ADMITTED,
    TALLY_COLUMN_COUNT,
    TALLY_WAIT_SUMS,
)
from netstrata.analysis.output.run_statistics import PilotStatistics
from netstrata.analysis.queueing.buffer_reduction import BufferReduction
from netstrata.analysis.queueing.diffusion import (
    compute_fill_moments,
    infer_tilt,
)
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.analysis.queueing.service_sharing import sum_by_queue
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.numerics import divide_safely
from netstrata.network.routed_network import RoutedNetwork

_MIN_UPSTREAM_LOSS = 1e-4  # with less, the analytic drift is taken as exact
_MIN_DIFFUSION_VARIABILITY = 0.1  # with less, the sources' phases dominate the backlog
_MAX_ANALYTIC_RATIO = 4  # bounds a correction by a ratio of analytic values


class RunTallies(NamedTuple):
    """What a whole-network run measured.

    Attributes:
        tallies: The `TALLY_*` columns of each ingress, summed over the batches.
        duration: The measured time, in simulated seconds. 0 if there was no such run.
    """

    tallies: FloatArray
    duration: float

    @classmethod
    def from_pilot(cls, pilot: PilotStatistics | None, ingress_count: int) -> "RunTallies":
        """Sum the batches of `pilot`. Without one, all `ingress_count` tallies are 0."""
        if pilot is None:
            return cls(np.zeros((ingress_count, TALLY_COLUMN_COUNT)), 0.0)
        return cls(pilot.ingress_tallies.sum(axis=0), pilot.duration)


@dataclass(frozen=True, eq=False)
class ReducedRun:
    """A run with reduced buffers. Queue arrays are by element and traffic class.

    Attributes:
        network: The simulated network.
        queues: Its analytic model.
        reduction: Its differences from the study.
        measured: Its measurements.
        waits: The estimated mean wait of each ingress in the run, in seconds.
        critical_value: The ratio of a half-width to its standard error.
    """

    network: RoutedNetwork
    queues: QueueModel
    reduction: BufferReduction
    measured: RunTallies
    waits: FloatArray
    critical_value: float

    @cached_property
    def is_saturated(self) -> BoolArray:
        """Whether the queue practically never empties, by its load or by its measured occupancy."""
        is_full = self._is_inferred & (self._run_tilts[1] > DECISIVE_TILT)
        return self.reduction.is_saturated | is_full

    @cached_property
    def is_critical(self) -> BoolArray:
        """Whether the queue was reduced as a critical one, and did not prove saturated."""
        return self.reduction.is_critical & ~self.is_saturated

    @cached_property
    def is_diffusive(self) -> BoolArray:
        """Whether the queue's wait comes from the diffusion approximation."""
        return self.is_critical & ~(self._is_inferred & (self._run_tilts[2] < -DECISIVE_TILT))

    @cached_property
    def has_backlog(self) -> BoolArray:
        """Whether the run omits some of each ingress's backlog."""
        return (self.is_saturated | self.is_diffusive)[self.network.ingresses.element_class_index]

    @cached_property
    def tilts(self) -> FloatArray:
        """The value and the limits of each critical queue's tilt, with the study's buffer."""
        original = self.reduction.original
        return self.log_intensities * original.capacity / original.variability

    @cached_property
    def log_intensities(self) -> FloatArray:
        """The value and the limits of ln(rho), with the study's buffers."""
        original = self.reduction.original
        reduced = self.reduction.reduced
        error = UPSTREAM_LOSS_LOAD_ERROR * self.reduction.upstream_loss
        error = error * (self.reduction.upstream_loss > _MIN_UPSTREAM_LOSS)
        analytic = original.log_intensity + np.multiply.outer([0, -1, 1], error)
        inferred = self._run_tilts * reduced.variability / reduced.capacity
        inferred += original.log_intensity - reduced.log_intensity
        return np.where(self._is_inferred, inferred, analytic)

    @cached_property
    def variability_error(self) -> FloatArray:
        """The relative error of each queue's variability, where the formula for it is heuristic."""
        network = self.network
        is_spaced = [each.arrivals.requires_dedicated_source for each in network.study.traffic]
        has_spaced_sources = (network.arrival_rates @ is_spaced > 0)[:, None]
        is_heuristic = has_spaced_sources | self._is_inferred
        return np.maximum(is_heuristic * ANALYTIC_RELATIVE_ERROR, self.coupling_error)

    @cached_property
    def coupling_error(self) -> FloatArray:
        """The relative error of a critical queue's wait that other critical queues cause.

        One upstream smooths the fraction of the input that it sends, which its extra loss shows.
        """
        reduction = self.reduction
        thinning = divide_safely(
            reduction.original.load - reduction.reduced.load, reduction.original.load
        )
        upstream_fraction = np.clip(thinning * CRITICAL_BUFFER_MESSAGES, 0, 1)
        return np.maximum(upstream_fraction, (self.sibling_loss > 0) * ANALYTIC_RELATIVE_ERROR)

    @cached_property
    def sibling_loss(self) -> FloatArray:
        """The work per second that the element's other critical queues lose in the run."""
        return self._sum_sibling_loss(self.queues)

    @cached_property
    def extra_idle(self) -> FloatArray:
        """The speed that those queues leave in the run, and not with the study's buffers."""
        original = self._sum_sibling_loss(self.reduction.original_queues)
        return np.maximum(self.sibling_loss - original, 0)

    @cached_property
    def counts_messages(self) -> BoolArray:
        """Whether each element's buffer is in messages, as a column."""
        return np.isfinite(self.network.elements.max_messages)[:, None]

    @cached_property
    def admitted_counts(self) -> FloatArray:
        """The messages that each queue admitted."""
        return self.sum_by_queue(self.measured.tallies[:, TALLY_ADMITTED])

    def sum_by_queue(self, ingress_values: FloatArray) -> FloatArray:
        """Sum `ingress_values` over the ingresses of each queue."""
        values = self.network.sum_by_element(ingress_values)
        return sum_by_queue(self.network.elements, self.network.study.traffic, values)

    def compute_analytic_ratio(
        self, original: FloatArray, reduced: FloatArray, is_replaced: BoolArray | None = None
    ) -> FloatArray:
        """Compute `original` / `reduced`. Only a critical queue's extra loss changes it."""
        reduction = self.reduction
        if is_replaced is None:
            is_replaced = reduction.is_critical | reduction.is_saturated
        is_rate_limited = self.queues.mean_attempts < 1
        is_changed = self.is_critical.any() & ~is_replaced & ~is_rate_limited & (reduced > 0)
        ratio = np.where(is_changed, divide_safely(original, np.maximum(reduced, 1e-100)), 1)
        return np.clip(ratio, 1 / _MAX_ANALYTIC_RATIO, _MAX_ANALYTIC_RATIO)

    @cached_property
    def _is_inferred(self) -> BoolArray:
        """Whether a critical queue's drift is inferred from the run."""
        reduction = self.reduction
        is_uncertain = reduction.upstream_loss > _MIN_UPSTREAM_LOSS
        is_uncertain |= reduction.original.variability < _MIN_DIFFUSION_VARIABILITY
        return reduction.is_critical & is_uncertain & (self.admitted_counts > 0)

    @cached_property
    def _run_tilts(self) -> FloatArray:
        """The value and the limits of each queue's tilt in the run, from its mean occupancy."""
        reduced = self.reduction.reduced
        wait_sums = self.sum_by_queue(self.measured.tallies[:, TALLY_WAIT_SUMS])
        fill = divide_safely(wait_sums, self.admitted_counts * reduced.drain_time)
        tilt = infer_tilt(fill)
        # The relaxation time of reflected Brownian motion, in arrivals.
        relaxation = reduced.capacity**2 / np.maximum(reduced.variability, 0.5)
        relaxation /= np.pi**2 + tilt**2 / 4
        variance = compute_fill_moments(tilt)[1] * 2 * relaxation / (self.admitted_counts + 1)
        boundary_error = FULL_BOUNDARY_ERROR_MESSAGES * np.maximum(reduced.variability, 1)
        error = self.critical_value * np.sqrt(variance) + boundary_error / reduced.capacity
        return np.array([tilt, infer_tilt(fill - error), infer_tilt(fill + error)])

    def _sum_sibling_loss(self, queues: QueueModel) -> FloatArray:
        lost_work = queues.arrival_rates * queues.service_moments[0] * queues.blocking_probability
        lost_work *= self.reduction.is_critical / queues.elements.member_count[:, None]
        own_work = sum_by_queue(queues.elements, queues.traffic, lost_work)
        difference = lost_work.sum(axis=1, keepdims=True) - own_work
        return np.where(difference > 1e-12, difference, 0)
