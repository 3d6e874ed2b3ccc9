"""Estimates from a pilot run alone, with their residuals by batch.

Two pilots on common random numbers have paired batches, so the residuals of a difference are the
differences of their residuals.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from netstrata.analysis.estimator.ingress_losses import estimate_ingress_losses
from netstrata.analysis.estimator.ingress_waits import (
    TALLY_ADMITTED,
    compute_tallied_waits,
    estimate_batch_ratio,
    estimate_ingress_waits,
)
from netstrata.analysis.output.run_statistics import PilotStatistics
from netstrata.analysis.overload.delays import restore_delays
from netstrata.analysis.overload.losses import RestoredLosses
from netstrata.analysis.overload.reduced_run import ReducedRun, RunTallies
from netstrata.analysis.queueing.buffer_reduction import BufferReduction
from netstrata.analysis.queueing.queue_model import WAIT_MEAN, QueueModel
from netstrata.common.arrays import FloatArray
from netstrata.network.routed_network import RoutedNetwork

_NOMINAL_CRITICAL_VALUE = 2.0  # converts the half-widths of `ReducedRun` to standard errors


class BatchEstimate(NamedTuple):
    """A batch-means estimate.

    Attributes:
        value: The point estimate.
        residuals: One error term per batch, scaled so that their squares sum to the variance.
    """

    value: float
    residuals: FloatArray

    @property
    def variance(self) -> float:
        """The sampling variance of `value`."""
        return float(self.residuals @ self.residuals)

    def add_estimate(self, other: "BatchEstimate") -> "BatchEstimate":
        """Return the sum with `other`, whose batches are paired with these."""
        return BatchEstimate(self.value + other.value, self.residuals + other.residuals)

    def subtract_estimate(self, other: "BatchEstimate") -> "BatchEstimate":
        """Return this less `other`, whose batches are paired with these."""
        return BatchEstimate(self.value - other.value, self.residuals - other.residuals)


class PilotEstimator:
    """Estimates message-weighted metrics without channels, and so without their model error.

    Args:
        network: The routed network.
        queue_model: Its analytic model.
        statistics: The measurements of its pilot.
        reduction: What the reduced buffers of `network` omit. Default: None, for no such buffers.

    Attributes:
        ingress_waits: Mean waiting time of each ingress, in seconds.
        omitted_wait: The mean wait that reduced buffers omit, in seconds. It counts in
            `propagation`, and not in `net_mean`.
        omitted_wait_errors: The standard error of each ingress's omitted wait, in seconds.
    """

    def __init__(
        self,
        network: RoutedNetwork,
        queue_model: QueueModel,
        statistics: PilotStatistics,
        reduction: BufferReduction | None = None,
    ) -> None:
        self.network = network
        self._statistics = statistics
        self._waits = estimate_ingress_waits(network, queue_model, statistics)
        self._losses = estimate_ingress_losses(network, queue_model, statistics.ingress_tallies)
        self.ingress_waits = self._waits.value[:, WAIT_MEAN]
        self.omitted_wait_errors: FloatArray = np.zeros(len(self.ingress_waits))
        if reduction:
            self._restore_backlog(queue_model, reduction)
        self._has_loss = bool(self._losses.hazard.any())
        self._admission = self._losses.admission_probability
        arrival_rates = network.propagate_to_ingresses(network.demand_rate, self._admission)
        # Per message sent, the arrivals at each ingress and the admitted ones.
        self._arrivals = arrival_rates / network.demand_rate.sum()
        self._visits = self._arrivals * self._admission
        self.omitted_wait = float((self._visits * self.network.ingress_fixed_waits).sum())

    def _restore_backlog(self, queue_model: QueueModel, reduction: BufferReduction) -> None:
        """Add the omitted waits as fixed delays, and use the loss of the study's own buffers."""
        tallies = RunTallies.from_pilot(self._statistics, len(self.ingress_waits))
        run = ReducedRun(
            self.network,
            queue_model,
            reduction,
            tallies,
            self.ingress_waits,
            _NOMINAL_CRITICAL_VALUE,
        )
        delays = restore_delays(run)
        losses = RestoredLosses(run)
        self.network = replace(self.network, ingress_fixed_waits=delays.mean - delays.reduced_mean)
        self.omitted_wait_errors = delays.mean_error / _NOMINAL_CRITICAL_VALUE
        if losses.has_analytic_loss.any():
            self._losses = losses.restore_losses(self._losses)

    @cached_property
    def net_mean(self) -> BatchEstimate:
        """The mean delay net of propagation, in seconds, with the control variates applied."""
        tallies = self._statistics.ingress_tallies
        measured = self._waits.measured[:, WAIT_MEAN]
        residuals = self._waits.batch_residuals[..., WAIT_MEAN]
        if not self._has_loss:
            is_observed = tallies[..., TALLY_ADMITTED].any(axis=0)
            waits = np.where(is_observed, measured, self.ingress_waits)
            delays = waits + self.network.ingress_service_times
            return BatchEstimate(self._visits @ delays, residuals @ self._visits)
        # Delivered messages may wait differently from those lost later, so are timed end to end.
        mean, mean_residuals = estimate_batch_ratio(*self._statistics.stratum_sums.sum(axis=1).T)
        raw, raw_residuals = (part[..., WAIT_MEAN] for part in compute_tallied_waits(tallies))
        control_variate = BatchEstimate(
            self._visits @ (raw - measured), (raw_residuals - residuals) @ self._visits
        )
        return BatchEstimate(float(mean), mean_residuals).subtract_estimate(control_variate)

    @cached_property
    def systematic_error(self) -> FloatArray:
        """By ingress, the possible bias of `net_mean` from too few observations, in seconds."""
        prior_weight = 1 - self._waits.shrinkage_weight
        return self._visits * prior_weight**2 * self._waits.analytic[:, WAIT_MEAN]

    @property
    def omitted_wait_error(self) -> float:
        """The standard error of the omitted wait of a delivered message, in seconds."""
        return float(self._visits @ self.omitted_wait_errors) / max(1 - self.loss.value, 1e-12)

    @property
    def propagation(self) -> BatchEstimate:
        """The mean propagation delay of the delivered messages, in seconds."""
        return self._propagation_and_loss[0]

    @property
    def loss(self) -> BatchEstimate:
        """The fraction of messages lost."""
        return self._propagation_and_loss[1]

    @property
    def unobserved_burst_loss(self) -> float:
        """The most that one more loss burst would add to `loss`."""
        return float((self._arrivals * self._losses.unobserved_burst_loss).max())

    def compute_path_delays(self) -> FloatArray:
        """Compute each demand's mean delay as the sum of its ingresses', in seconds."""
        return self.network.compute_delivery_statistics(self._ingress_delays, self._admission)[1]

    def iter_perturbed_path_delays(self) -> Iterator[FloatArray]:
        """Yield `compute_path_delays()` with each batch's residuals added to its inputs."""
        batch_residuals = self._waits.batch_residuals[..., WAIT_MEAN]
        for residuals, admission in zip(batch_residuals, self._iter_admissions(), strict=True):
            delays = self._ingress_delays + self._waits.shrinkage_weight * residuals
            yield self.network.compute_delivery_statistics(delays, admission)[1]

    @cached_property
    def _ingress_delays(self) -> FloatArray:
        network = self.network
        return self.ingress_waits + network.ingress_service_times + network.ingress_propagation

    def _iter_admissions(self) -> Iterator[FloatArray]:
        """Yield the admission probabilities, perturbed by each batch's residuals."""
        return (self._admission * np.exp(-batch) for batch in self._losses.batch_residuals.T)

    @cached_property
    def _propagation_and_loss(self) -> tuple[BatchEstimate, BatchEstimate]:
        network = self.network
        if not self._has_loss:
            zeros = np.zeros(len(self._statistics.ingress_tallies))
            propagation = self._visits @ network.ingress_propagation
            return BatchEstimate(propagation, zeros), BatchEstimate(0.0, zeros)

        def compute_propagation_and_throughput(admission: FloatArray) -> FloatArray:
            delivered, delay = network.compute_delivery_statistics(
                network.ingress_propagation, admission
            )
            rates = network.demand_rate * delivered
            return np.array([rates @ delay / rates.sum(), rates.sum()])

        values = compute_propagation_and_throughput(self._admission)
        perturbed = map(compute_propagation_and_throughput, self._iter_admissions())
        residuals = np.array([batch - values for batch in perturbed]).T
        offered_rate = network.demand_rate.sum()
        loss = BatchEstimate(max(1 - values[1] / offered_rate, 0), -residuals[1] / offered_rate)
        return BatchEstimate(values[0], residuals[0]), loss
