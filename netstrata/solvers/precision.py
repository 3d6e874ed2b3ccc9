"""The precision criterion, on the mean of each domain and named path and on the network's loss."""

from dataclasses import dataclass

import numpy as np

from netstrata.analysis.calibration_constants import OMITTED_WAIT_VARIANCE_FRACTION
from netstrata.analysis.output.domains import MIN_DELIVERED_FRACTION
from netstrata.analysis.output.intervals import MAX_LOG_HALF_WIDTH, compute_t_critical_value
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.results.metrics import RunRecord
from netstrata.solvers.options import STRATUM_PRECISION_FACTOR
from netstrata.solvers.problem import Problem

BUDGET_EXHAUSTED = "the budget is spent"
# A smaller loss needs only the absolute precision of this one.
_MIN_RESOLVED_LOSS = 2e-4
# The relative half-width of the network's loss may be this many times that of its mean.
_LOSS_PRECISION_FACTOR = 10
_MAX_REPORTED_PRECISION = 10


@dataclass(frozen=True, eq=False)
class PrecisionCriterion:
    """Compares the variances of a run's estimates with the limits that its precision sets.

    The arrays have an entry for each domain, and then one for each named path.

    Attributes:
        problem: Gives the precision and the confidence level.
        mean: The mean delay in seconds, net of propagation.
        variance: The variance of that estimate.
        delivered_fraction: The fraction of the messages that are delivered.
        loss: The loss of the network.
        loss_variance: The variance of that estimate.
    """

    problem: Problem
    mean: FloatArray
    variance: FloatArray
    delivered_fraction: FloatArray
    loss: float
    loss_variance: float

    @property
    def loss_limit(self) -> float:
        """The largest variance of the network's loss at which sampling stops."""
        if self.problem.reduction and self.problem.reduction.has_analytic_loss.any():
            return np.inf  # that queue's measured loss is not the one reported
        precision = _LOSS_PRECISION_FACTOR * self.problem.options.precision
        return (precision * max(self.loss, _MIN_RESOLVED_LOSS) / self._critical_value) ** 2

    @property
    def variance_limits(self) -> FloatArray:
        """The largest variances that meet the precision; infinite where there is no mean."""
        half_width = self._reference_mean * np.log1p(
            self._precision_factors * self.problem.options.precision
        )
        return np.where(self._has_mean, (half_width / self._critical_value) ** 2, np.inf)

    def compute_variance_ratio(self) -> float:
        """Return the largest ratio of a variance to its limit; infinite if a mean is empty."""
        ratios = self.variance / self.variance_limits
        return float(np.nan_to_num(ratios, nan=np.inf, posinf=np.inf).max())

    def build_run_record(self, message_hops: int, cpu_seconds: float, cause: str) -> RunRecord:
        """Build the record of a run that ends with these estimates.

        Args:
            message_hops: The work of the run.
            cpu_seconds: Its CPU time.
            cause: Why it stopped, for the note if the precision is not met.
        """
        options = self.problem.options
        log_half_width = self._critical_value * np.sqrt(self.variance) / self._reference_mean
        half_width = np.expm1(np.minimum(log_half_width, MAX_LOG_HALF_WIDTH))
        precision = float((half_width / self._precision_factors)[self._has_mean].max(initial=0))
        is_met = self.compute_variance_ratio() <= 1
        # Sampling does not wait for a starved mean, but the network and named paths must have one.
        if not self._has_mean[self.problem.domains.domain_count - 1 :].all():
            is_met = False
            precision = np.nan
            reason = (
                f"the network or a named path delivers at most {MIN_DELIVERED_FRACTION:.1%} of "
                "its packets. Check the units of rates and capacities"
            )
        elif np.isnan(precision):
            reason = f"{cause}: some means are empty"
        elif precision >= _MAX_REPORTED_PRECISION:
            reason = f"{cause}: some intervals span over a factor of {_MAX_REPORTED_PRECISION}"
        else:
            reason = f"{cause}: it reached {100 * precision:.3g}%"
        note = f"The precision of {100 * options.precision:g}% was not met, as {reason}."
        return RunRecord(
            seed=int(options.seed),
            message_hops=int(message_hops),
            cpu_seconds=cpu_seconds,
            precision_met=is_met,
            precision_reached=precision,
            confidence=options.confidence,
            note="" if is_met else note,
        )

    @property
    def _reference_mean(self) -> FloatArray:
        """`mean` plus any omitted wait, less a reserve for the error of that wait."""
        omitted = self.problem.omitted_waits
        return (self.mean + omitted) * np.sqrt(1 - OMITTED_WAIT_VARIANCE_FRACTION * (omitted > 0))

    @property
    def _critical_value(self) -> float:
        return compute_t_critical_value(self.problem.options.confidence)

    @property
    def _has_mean(self) -> BoolArray:
        return self.delivered_fraction > MIN_DELIVERED_FRACTION

    @property
    def _precision_factors(self) -> FloatArray:
        is_subdomain = np.arange(len(self.mean)) < self.problem.domains.domain_count - 1
        return np.where(is_subdomain, STRATUM_PRECISION_FACTOR, 1)
