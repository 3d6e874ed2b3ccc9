"""The loss at each ingress with the study's buffers, from a run with reduced ones.

A critical queue loses the work that the diffusion approximation gives, and a slightly overloaded
one its known excess. The run divides that among the ingresses. Any other loss is the measured one,
scaled by the change in its analytic value. Errors are half-widths.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from netstrata.analysis.calibration_constants import (
    CORRECTION_RELATIVE_ERROR,
    LOSS_PRIOR_COUNT,
)
from netstrata.analysis.estimator.ingress_losses import IngressLosses
from netstrata.analysis.estimator.ingress_waits import (
    TALLY_ADMITTED,
    TALLY_LOST,
    TALLY_LOST_BYTES,
)
from netstrata.analysis.overload.reduced_run import ReducedRun
from netstrata.analysis.queueing.diffusion import (
    compute_lost_work,
)
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.numerics import divide_safely

_MAX_LOSS = 1 - 1e-12
_MIN_RUN_SPEED = 1e-4  # a starved queue has a measured speed of 0


@dataclass(frozen=True, eq=False)
class RestoredLosses:
    """The losses of the study that `run` is the reduced form of."""

    run: ReducedRun

    @cached_property
    def has_analytic_loss(self) -> BoolArray:
        """Whether the loss of each ingress comes from the diffusion approximation."""
        return self._has_analytic_loss[self.run.network.ingresses.element_class_index]

    @cached_property
    def reduced_loss(self) -> FloatArray:
        """The loss probability of each ingress with the reduced buffers."""
        analytic = 1 - self.run.network.ingresses.admission_probability
        lost = self.run.measured.tallies[:, TALLY_LOST]
        loss = (lost + LOSS_PRIOR_COUNT * analytic) / (self._offered_counts + LOSS_PRIOR_COUNT)
        return np.minimum(np.where(lost > 0, loss, analytic), _MAX_LOSS)

    @cached_property
    def probabilities(self) -> FloatArray:
        """The value and the limits of each ingress's loss probability, with the study's buffers."""
        queue = self.run.network.ingresses.element_class_index
        original = self.run.reduction.original
        lost = self.run.measured.tallies[:, TALLY_LOST]
        ratio = self.run.compute_analytic_ratio(
            self.run.reduction.original_queues.blocking_probability,
            self.run.queues.blocking_probability,
            is_replaced=self._has_analytic_loss
            | (self.run.is_saturated & (self.run.extra_idle > 0)),
        )[queue]
        random_loss = self.run.network.ingress_random_loss
        overflow = np.maximum(self.reduced_loss - random_loss, 0)
        burst_size = self.run.queues.finite_buffer.compute_loss_burst_size()[queue]
        log_error = np.minimum(self.run.critical_value * np.sqrt(burst_size / (lost + 1)), 2)
        log_error += CORRECTION_RELATIVE_ERROR * np.abs(np.log(ratio))
        measured = overflow * ratio * _compute_error_factors(log_error)
        # A saturated queue owes some of its throughput in the run to a critical queue's idle time.
        run_speed = self.run.reduction.reduced.load * (1 - self._lost_work_fraction)
        excess = self.run.is_saturated * self.run.extra_idle / np.maximum(run_speed, _MIN_RUN_SPEED)
        measured += (1 - measured) * np.minimum(np.multiply.outer([1, 0, 2], excess[queue]), 1)

        lost_work = compute_lost_work(
            self.run.log_intensities, original.capacity / original.variability
        )
        fraction, fraction_error = self._estimate_loss_fractions()
        # The neglected third moment changes the decay rate in proportion to the drift.
        decay_error = np.abs(self.run.log_intensities[0]) * (1 + np.maximum(-self.run.tilts[0], 0))
        model_error = self.run.is_critical * (decay_error + self.run.variability_error)
        # Critical queues that share a link lend each other their idle time: a factor of up to 2.
        model_error += self.run.is_critical * (self.run.sibling_loss > 0) * np.log(2)
        log_error = np.minimum(fraction_error + model_error[queue], 30)
        analytic = lost_work[:, *queue] * fraction * _compute_error_factors(log_error)
        overflow = np.where(self.has_analytic_loss, analytic, measured)
        return np.minimum(overflow + random_loss, _MAX_LOSS)

    @cached_property
    def delivery_errors(self) -> FloatArray:
        """The relative error of each ingress's admission probability."""
        loss, low, high = self.probabilities
        return np.minimum((high - low) / 2 / (1 - loss), 1)

    @cached_property
    def lost_size_ratio(self) -> FloatArray:
        """By ingress, the mean size of its queue's lost messages over its class's mean size."""
        network = self.run.network
        sizes = np.array([each.size.compute_moment(1) for each in network.study.traffic])
        lost = network.sum_by_element(self.run.measured.tallies[:, TALLY_LOST])
        lost_bytes = network.sum_by_element(self.run.measured.tallies[:, TALLY_LOST_BYTES])
        ratio = np.where(self.run.counts_messages, 1, (lost_bytes / sizes + 1) / (lost + 1))
        return ratio[network.ingresses.element_class_index]

    def restore_losses(self, measured: IngressLosses) -> IngressLosses:
        """Return the run's `measured` losses with the values and errors of the study's buffers."""
        hazard, low, high = -np.log1p(-self.probabilities)
        batch_count = measured.batch_residuals.shape[1]
        error = (high - low) / (2 * self.run.critical_value * np.sqrt(batch_count))
        is_analytic = self.has_analytic_loss
        return replace(
            measured,
            hazard=hazard,
            batch_residuals=np.where(
                is_analytic[:, None], error[:, None], measured.batch_residuals
            ),
            unobserved_burst_loss=~is_analytic * measured.unobserved_burst_loss,
        )

    @cached_property
    def _has_analytic_loss(self) -> BoolArray:
        reduction = self.run.reduction
        has_known_excess = reduction.has_analytic_loss & reduction.is_saturated
        return self.run.is_critical | (has_known_excess & (self.run.measured.duration > 0))

    @cached_property
    def _offered_counts(self) -> FloatArray:
        return (
            self.run.measured.tallies[:, TALLY_ADMITTED] + self.run.measured.tallies[:, TALLY_LOST]
        )

    @cached_property
    def _overflow_counts(self) -> FloatArray:
        """The messages that each ingress lost at a full buffer."""
        random_count = self.run.network.ingress_random_loss * self._offered_counts
        return np.maximum(self.run.measured.tallies[:, TALLY_LOST] - random_count, 0)

    @cached_property
    def _lost_work_fraction(self) -> FloatArray:
        """The fraction of each queue's work that overflowed in the run."""
        service_times = self.run.network.ingress_service_times
        lost = self.run.sum_by_queue(self._overflow_counts * service_times * self.lost_size_ratio)
        return divide_safely(lost, self.run.sum_by_queue(self._offered_counts * service_times))

    def _estimate_loss_fractions(self) -> tuple[FloatArray, FloatArray]:
        """Estimate each ingress's loss over its queue's lost work, and the error of its logarithm.

        The ratio depends only on the behavior near a full buffer, which the run reproduces.
        """
        queue = self.run.network.ingresses.element_class_index
        lost = self._overflow_counts
        expected = self._offered_counts * self._lost_work_fraction[queue]
        fraction = (lost + LOSS_PRIOR_COUNT) / (expected + LOSS_PRIOR_COUNT)
        burst_size = 1 + 2 * self.run.queues.effective_batch_position[queue]
        error = self.run.critical_value * np.sqrt(2 * burst_size / (lost + 1))
        return fraction, np.minimum(error, 2)


def _compute_error_factors(log_error: FloatArray) -> FloatArray:
    """Return the factors that give a value and its limits, on a leading axis."""
    return np.exp(np.multiply.outer([0, -1, 1], log_error))
