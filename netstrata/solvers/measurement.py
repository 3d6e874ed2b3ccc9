"""The statistics of whole-network simulation, as the source of a result's metrics."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from netstrata.analysis.calibration_constants import MIN_MESSAGE_COUNT
from netstrata.analysis.estimator.ingress_waits import compute_tallied_waits
from netstrata.analysis.output.batch_means import summarize_demands, summarize_domains
from netstrata.analysis.output.domains import Domains
from netstrata.analysis.output.intervals import IntervalArray
from netstrata.analysis.output.network_statistics import (
    COMPLETED_COUNT,
    DELIVERED_COUNT,
    MeasurementConfig,
    NetworkStatistics,
)
from netstrata.analysis.output.simulated_metrics import MeasurementContext
from netstrata.analysis.overload.reduced_run import RunTallies
from netstrata.analysis.queueing.queue_model import WAIT_MEAN
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.network.routed_network import RoutedNetwork
from netstrata.results.metric_types.base import Metric
from netstrata.results.tails import measure_tail
from netstrata.solvers.precision import PrecisionCriterion
from netstrata.solvers.problem import Problem


def select_recorded_network(problem: Problem) -> RoutedNetwork:
    """Return the network to configure the recording with, which has one fixed wait per demand."""
    return problem.network if problem.network.is_multipath else problem.reported_network


@dataclass(frozen=True, eq=False)
class Measurement:
    """The merged statistics of the rounds so far.

    Attributes:
        problem: The simulated problem.
        config: The binning and the weights of `statistics`.
        statistics: The recorded sums and histograms.
        notes: Caveats to add to the result's assumptions.
    """

    problem: Problem
    config: MeasurementConfig
    statistics: NetworkStatistics
    notes: list[str]

    def build_precision_criterion(self) -> PrecisionCriterion:
        """Build the criterion for the means of the domains and of the named demands."""
        domains = summarize_domains(self.statistics, self.config)
        named = summarize_demands(self.statistics, self.config, self.problem.named_demands)
        value, variance = np.hstack([domains.estimate_net_means(), named.estimate_net_means()])
        loss, loss_variance = domains.estimate_loss()
        named_loss, _ = named.estimate_loss()
        delivered = 1 - np.concatenate([loss, named_loss])
        # A loss from too few messages is no evidence of starvation.
        sent_count = np.concatenate([domains.effective_sent_count, named.effective_sent_count])
        delivered[sent_count < MIN_MESSAGE_COUNT] = 1
        return PrecisionCriterion(
            self.problem, value, variance, delivered, loss[-1], loss_variance[-1]
        )

    @property
    def domains(self) -> Domains:
        """The domains with measured delivery. The analytic value counts as one observation."""
        sums = self.statistics.demand_sums
        delivered = sums[:, DELIVERED_COUNT] + self.problem.domains.delivered_fraction
        completed = sums[:, COMPLETED_COUNT] + 1
        return self.problem.domains.with_delivered_fraction(delivered / completed)

    def compute_metrics(
        self, metrics: Iterable[Metric], demands: IntArray | None
    ) -> tuple[dict[str, IntervalArray], FloatArray]:
        """Measure `metrics` and the mean propagation for `demands`, or for the domains if None."""
        context = self._build_context(demands)
        propagation, _ = context.batch_means.propagation
        return {metric.name: metric.measure_interval(context) for metric in metrics}, propagation

    def compute_tail(
        self, demands: IntArray | None, levels: Iterable[float]
    ) -> dict[float, IntervalArray]:
        """Measure the delay quantiles at `levels` for `demands`, or for the domains if None."""
        return measure_tail(self._build_context(demands), levels)

    def _build_context(self, demands: IntArray | None) -> MeasurementContext:
        confidence = self.problem.options.confidence
        return MeasurementContext(self.statistics, self.config, demands, confidence)

    def is_simulated(self, demands: IntArray) -> BoolArray:
        """Return whether any message of each of `demands` was recorded."""
        return self.statistics.demand_sums[demands, COMPLETED_COUNT] > 0

    def get_ingress_waits(self) -> FloatArray:
        """Return the mean wait of each ingress, in seconds."""
        waits, _ = compute_tallied_waits(self.statistics.ingress_tallies[None])
        return waits[:, WAIT_MEAN]

    def get_run_tallies(self) -> RunTallies:
        """Return the tallies of the ingresses."""
        return RunTallies(self.statistics.ingress_tallies, self.statistics.duration)

    @property
    def reported_network(self) -> RoutedNetwork:
        """The network whose fixed delays the statistics include."""
        return select_recorded_network(self.problem)

    def list_caveats(self) -> list[str]:
        """List the notes to add to the result's assumptions."""
        return self.notes
