"""The stratified estimator, fitted to the samples of the rounds so far."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from netstrata.analysis.calibration_constants import MAX_VALIDATED_BLOCKING
from netstrata.analysis.estimator.estimated_metrics import EstimationContext, estimate_loss
from netstrata.analysis.estimator.means import StratifiedMeanEstimator
from netstrata.analysis.estimator.observations import ChannelSample
from netstrata.analysis.estimator.path_model import PathModel
from netstrata.analysis.estimator.pilot_calibration import PILOT_LENGTH_FACTORS
from netstrata.analysis.estimator.rare_losses import RareLosses
from netstrata.analysis.estimator.route_mixtures import (
    FirstPhaseSample,
    build_demand_mixtures,
    build_domain_mixtures,
)
from netstrata.analysis.estimator.sparse_weights import scale_columns
from netstrata.analysis.output.intervals import IntervalArray
from netstrata.analysis.output.run_statistics import PilotStatistics
from netstrata.analysis.overload.reduced_run import RunTallies
from netstrata.analysis.queueing.queue_model import WAIT_MEAN
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.numerics import MIN_DENOMINATOR, sum_squares_by_row
from netstrata.network.routes import MAX_ROUTES_PER_DEMAND
from netstrata.results.metric_types.base import Metric
from netstrata.results.metrics import select_metrics
from netstrata.results.tails import estimate_tail
from netstrata.solvers.path_metrics import PathMetrics
from netstrata.solvers.precision import PrecisionCriterion
from netstrata.solvers.problem import Problem
from netstrata.solvers.tail_calibration import calibrate_tails
from netstrata.stratify.allocation import compute_neyman_factors

# A variance limit is unattainable if model error leaves less than this fraction of it.
_MIN_SAMPLING_FRACTION = 0.1
# The sampling variance then has this limit, relative to the model error variance.
_SAMPLING_TO_MODEL_ERROR_RATIO = 0.5
# The fraction of a variance limit that the pilot's undersampling may take.
_MAX_UNDERSAMPLING_FRACTION = 0.5
_NO_PILOT_CAVEAT = "With no pilot, the intervals leave out the channels' model error."


class FittedEstimator:
    """The fitted estimator, which allocates the next round and provides a result's metrics.

    Args:
        problem: The problem to estimate.
        first_phase_sample: The demands that represent the domains.
        pilot: The pilot's statistics, or None if there is no pilot.
        channel_samples: The statistics of the simulated channels, by route key.
        rare_losses: The estimates of losses that are too rare to count. Default: none.
    """

    def __init__(
        self,
        problem: Problem,
        first_phase_sample: FirstPhaseSample,
        pilot: PilotStatistics | None,
        channel_samples: dict[int, ChannelSample],
        rare_losses: RareLosses | None = None,
    ) -> None:
        self._problem = problem
        self.reported_network = network = problem.reported_network
        resample_sizes = problem.options.resample_sizes
        self._model = model = PathModel(
            network,
            problem.queues,
            problem.domains,
            pilot,
            channel_samples,
            resample_sizes,
            rare_losses,
        )
        self.domains = model.domains
        paths = model.compute_path_properties(network.expand_routes(first_phase_sample.demands))
        message_domains = replace(self.domains, is_message_weighted=True)
        message_mixtures = build_domain_mixtures(model, message_domains, first_phase_sample, paths)
        self._mixtures = self._message_mixtures = message_mixtures
        if not self.domains.is_message_weighted:
            self._mixtures = build_domain_mixtures(model, self.domains, first_phase_sample, paths)
        self._estimator = StratifiedMeanEstimator(model, message_mixtures)

        named = build_demand_mixtures(model, problem.named_demands)
        means = self._estimator.estimate_means(self._mixtures)
        self._means = means = means.append_estimates(self._estimator.estimate_means(named))
        delivered = np.concatenate([self._mixtures.delivered_fraction, named.delivered_fraction])
        loss, loss_variance, _ = estimate_loss(model, self._mixtures)
        self.precision_criterion = PrecisionCriterion(
            problem, means.value, means.variance, delivered, loss[-1], loss_variance[-1]
        )

    def compute_growth_factors(self, costs: FloatArray) -> FloatArray:
        """Compute each allocation unit's sample-size multiplier; all are 1 if more would not help.

        Args:
            costs: The message-hops spent on each stratum, each named demand and the pilot.
        """
        means = self._means
        # The variance components: a row per estimate, and a column per allocation unit.
        channel_components = self._compute_channel_fractions() * means.channel_variance[:, None]
        components = np.column_stack([channel_components, means.pilot_variance])
        total_limits = self.precision_criterion.variance_limits
        limits = total_limits - means.model_error_variance
        is_attainable = limits >= _MIN_SAMPLING_FRACTION * total_limits
        pilot_factor = self._compute_pilot_factor(limits < _MIN_SAMPLING_FRACTION * total_limits)
        fallback_limits = _SAMPLING_TO_MODEL_ERROR_RATIO * means.model_error_variance
        limits = np.where(is_attainable, limits, fallback_limits)
        if self._model.pilot:  # The network's loss is a further estimate, from the pilot alone.
            paths = self._mixtures.paths
            weights = scale_columns(self._mixtures.sent_weights[[-1]], paths.delivery_probability)
            loss_variance = sum_squares_by_row(weights @ paths.hazard_errors)
            components = np.vstack([components, np.append(np.zeros(len(costs) - 1), loss_variance)])
            limits = np.append(limits, self.precision_criterion.loss_limit)
        factors = compute_neyman_factors(components, limits, np.maximum(costs, 1))
        factors[-1] = max(factors[-1], pilot_factor)
        return factors

    def _compute_pilot_factor(self, is_unattainable: BoolArray) -> float:
        """Compute the pilot length multiplier for limits that undersampling makes unattainable."""
        rows = [*range(self.domains.stratum_count), self.domains.domain_count - 1]
        limits = _MAX_UNDERSAMPLING_FRACTION * self.precision_criterion.variance_limits[rows]
        is_sufficient = self._estimator.calibration.undersampling_variance < limits
        factors = PILOT_LENGTH_FACTORS[is_sufficient.argmax(axis=0)]
        return float(factors[is_unattainable[rows]].max(initial=1))

    def _compute_channel_fractions(self) -> FloatArray:
        """Compute the fraction of each estimate's channel variance from each allocation unit."""
        domains = self.domains
        variance = self._means.channel_variance[: domains.stratum_count]
        weights = domains.sum_by_stratum(domains.delay_weight)
        components = domains.stratum_membership * (weights**2 * variance + MIN_DENOMINATOR)
        fractions = components / components.sum(axis=1, keepdims=True)
        return block_diag(fractions, np.eye(len(self._problem.named_demands)))

    def compute_metrics(
        self, metrics: Iterable[Metric], demands: IntArray | None
    ) -> tuple[dict[str, IntervalArray], FloatArray]:
        """Estimate `metrics` and the mean propagation for `demands`, or for the domains if None."""
        if demands is None:
            context = self._build_domain_context()
            intervals = {metric.name: metric.estimate_interval(context) for metric in metrics}
            return intervals, context.mixtures.propagation
        by_name = self._path_metrics.compute_intervals(demands)
        return {each.name: by_name[each.name] for each in metrics}, self._model.propagation[demands]

    def compute_tail(
        self, demands: IntArray | None, levels: Iterable[float]
    ) -> dict[float, IntervalArray]:
        """Estimate the delay quantiles at `levels` for `demands`, or for the domains if None."""
        if demands is None:
            return estimate_tail(self._build_domain_context(), levels)
        return self._path_metrics.compute_tail(demands, levels)

    @cached_property
    def _path_metrics(self) -> PathMetrics:
        problem = self._problem
        metrics = select_metrics(problem.options.percentiles)
        metrics = tuple(metric for metric in metrics if metric.is_applicable(problem.deadlines))
        return PathMetrics(self._build_domain_context(), metrics, problem.named_demands)

    def _build_domain_context(self) -> EstimationContext:
        return replace(self._calibrated_context, mixtures=self._mixtures)

    @cached_property
    def _calibrated_context(self) -> EstimationContext:
        """The message-weighted domains. Only results need the tail regressions, so this is lazy."""
        model = self._model
        context = EstimationContext(
            model=model,
            estimator=self._estimator,
            mixtures=self._message_mixtures,
            is_per_demand=False,
            deadlines=self._problem.deadlines,
            confidence=self._problem.options.confidence,
        )
        if model.pilot and len(model.pilot.stratum_histograms.floors):
            calibrate_tails(context, model.pilot.stratum_histograms)
        return context

    def is_simulated(self, demands: IntArray) -> BoolArray:
        """Return whether a route of each of `demands` was simulated as a channel."""
        return np.isin(demands, self._model.simulated_route_keys // MAX_ROUTES_PER_DEMAND)

    def get_ingress_waits(self) -> FloatArray:
        """Return the mean wait of each ingress, in seconds."""
        return self._model.waits.value[:, WAIT_MEAN]

    def get_run_tallies(self) -> RunTallies:
        """Return the pilot's tallies, which are 0 without a pilot."""
        return RunTallies.from_pilot(self._model.pilot, len(self.reported_network.ingresses.rate))

    def list_caveats(self) -> list[str]:
        """List the notes to add to the result's assumptions."""
        caveats = [] if self._model.pilot else [_NO_PILOT_CAVEAT]
        network = self._problem.network
        blocking = self._problem.queues.blocking_probability.max(axis=1) * network.elements.retry
        if blocking.max() > MAX_VALIDATED_BLOCKING:
            element = network.get_element_name(int(blocking.argmax()))
            caveats.append(
                f"About {blocking.max():.0%} of attempts find {element} full. Estimates with "
                f"retries are validated only up to {MAX_VALIDATED_BLOCKING:.0%}: use simulate."
            )
        return caveats
