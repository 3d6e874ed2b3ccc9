"""The metrics of a study with large overloaded buffers, from a solver's run with reduced ones.

The solver adds each queue's analytic omitted wait as a fixed delay. This module replaces that with
the measured value and its variance, and replaces the wait and the loss of critical queues.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from netstrata.analysis.calibration_constants import (
    CORRECTION_RELATIVE_ERROR,
)
from netstrata.analysis.estimator.sparse_weights import scale_columns
from netstrata.analysis.output.intervals import IntervalArray, compute_t_critical_value
from netstrata.analysis.overload.delays import restore_delays
from netstrata.analysis.overload.distribution_metrics import (
    restore_in_time,
    restore_jitter,
    restore_quantile,
    select_narrower,
)
from netstrata.analysis.overload.losses import RestoredLosses
from netstrata.analysis.overload.mixtures import (
    BacklogMixtures,
    build_backlog_mixtures,
)
from netstrata.analysis.overload.reduced_run import ReducedRun
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.numerics import divide_safely
from netstrata.results.metric_types.base import Metric
from netstrata.results.metric_types.mean import Mean
from netstrata.results.metric_types.percentile import Percentile
from netstrata.results.metrics import RunRecord
from netstrata.solvers.fitted_estimator import FittedEstimator
from netstrata.solvers.measurement import Measurement
from netstrata.solvers.options import STRATUM_PRECISION_FACTOR
from netstrata.solvers.problem import Problem

_MAX_MIXTURE_ROUTES = 10_000  # represent the domains' distributions; means use all demands
_LOSS_ERROR_GROUP_COUNT = 6  # of elements, whose losses are perturbed together
_MIN_RESOLVED_LOSS = 1e-13  # a smaller one is reported as 0, with this upper limit
_MAX_LISTED_ELEMENTS = 4


class RestoredMetrics:
    """Provides the metrics of `source`, a run of `problem`, for the study's own buffers."""

    def __init__(self, problem: Problem, source: FittedEstimator | Measurement) -> None:
        assert problem.reduction
        self._problem = problem
        self._source = source
        self._network = network = problem.network
        self._fixed_waits = (
            source.reported_network.ingress_propagation - network.ingress_propagation
        )
        self._run = ReducedRun(
            network,
            problem.queues,
            problem.reduction,
            source.get_run_tallies(),
            source.get_ingress_waits(),
            compute_t_critical_value(problem.options.confidence),
        )
        self._delays = restore_delays(self._run)
        self._losses = losses = RestoredLosses(self._run)
        self._admission = 1 - losses.probabilities[0]
        self._reduced_admission = 1 - losses.reduced_loss
        self._delivery = self._compute_delivery(self._admission)
        ratio = divide_safely(self._delivery, self._compute_delivery(self._reduced_admission))
        delivered = np.minimum(source.domains.delivered_fraction * ratio, 1)
        self.domains = source.domains.with_delivered_fraction(delivered)
        self.is_simulated = source.is_simulated

    def compute_metrics(
        self, metrics: Iterable[Metric], demands: IntArray | None
    ) -> tuple[dict[str, IntervalArray], FloatArray]:
        """Compute `metrics` and the mean propagation for `demands`, or for the domains if None."""
        metrics = list(metrics)
        intervals, _ = self._source.compute_metrics(metrics, demands)
        mixtures = self._build_mixtures(demands)
        for metric in metrics:
            interval = intervals[metric.name]
            if isinstance(metric, Percentile):
                interval = restore_quantile(interval, mixtures, metric.level)
            elif metric.name == "mean":
                interval = self._restore_mean(interval, demands)
            elif metric.name == "jitter":
                interval = restore_jitter(interval, mixtures)
            elif metric.name == "in_time":
                loss, *limits = (self._compute_loss(p, demands) for p in self._losses.probabilities)
                loss_error = np.abs(np.array(limits) - loss).max(axis=0)
                interval = restore_in_time(interval, mixtures, self._problem.deadlines, loss_error)
            elif metric.name in ("loss", "byte_loss"):
                interval = self._restore_loss(interval, demands, metric.name == "byte_loss")
            intervals[metric.name] = interval
        return intervals, self._average_path_sums(self._network.ingress_propagation, demands)

    def compute_tail(
        self, demands: IntArray | None, levels: Iterable[float]
    ) -> dict[float, IntervalArray]:
        """Compute the delay quantiles at `levels` for `demands`, or for the domains if None."""
        mixtures = self._build_mixtures(demands)
        # `simulate` gives no limits here. Zero widths stand in for them, and are then removed.
        quantiles = {}
        for level, quantile in self._source.compute_tail(demands, levels).items():
            has_limits = ~np.isnan(quantile.low)
            bounded = IntervalArray(*np.where(has_limits, quantile, quantile.value))
            value, *limits = restore_quantile(bounded, mixtures, level)
            quantiles[level] = IntervalArray(value, *np.where(has_limits, limits, np.nan))
        return quantiles

    def get_ingress_waits(self) -> FloatArray:
        """Return the mean wait of each ingress, in seconds."""
        return self._delays.mean - self._network.ingress_service_times

    def list_caveats(self) -> list[str]:
        """List the notes to add to the result's assumptions."""
        caveats = list(self._source.list_caveats())
        elements = np.flatnonzero(self._run.is_diffusive.any(axis=1)).tolist()
        if elements:
            names = [self._network.get_element_name(e) for e in elements[:_MAX_LISTED_ELEMENTS]]
            if len(elements) > len(names):
                names.append(f"{len(elements) - len(names)} more")
            caveats.append(
                "The wait and loss of large buffers near 100% utilization are from a diffusion "
                f"approximation, whose error is in the intervals: {', '.join(names)}."
            )
        return caveats

    def restore_run_record(self, run: RunRecord) -> RunRecord:
        """Return `run` with the precision of the restored means."""
        if not run.precision_met:
            return run
        precisions = []
        for demands in (None, self._problem.named_demands):
            if demands is None or len(demands):
                intervals, propagation = self.compute_metrics([Mean()], demands)
                value, low, high = intervals["mean"]
                factors = np.ones(len(value))
                if demands is None:
                    factors[:-1] = STRATUM_PRECISION_FACTOR
                errors = (high - low) / 2 / (value - propagation) / factors
                # Without a backlog, the interval is wider only by the error of the propagation.
                has_backlog = self._average_path_sums(self._run.has_backlog, demands) > 0
                precisions.append(
                    np.where(has_backlog, errors, np.fmin(errors, run.precision_reached))
                )
        reached = float(np.nanmax(np.concatenate(precisions)))
        target = self._problem.options.precision
        note = (
            f"The precision of {100 * target:g}% was not met, as the backlog of a large buffer is "
            f"uncertain: it reached {100 * reached:.3g}%."
        )
        is_met = reached <= target
        return replace(
            run, precision_met=is_met, precision_reached=reached, note="" if is_met else note
        )

    def _compute_delivery(self, admission: FloatArray) -> FloatArray:
        return self._network.compute_delivery_statistics(admission, admission)[0]

    def _average_path_sums(self, values: FloatArray, demands: IntArray | None) -> FloatArray:
        """Average the path sums of the per-ingress `values` over the delivered messages."""
        _, sums = self._network.compute_delivery_statistics(values, self._admission)
        return self.domains.average_by_domain(sums) if demands is None else sums[demands]

    def _restore_mean(self, mean: IntervalArray, demands: IntArray | None) -> IntervalArray:
        delays = self._delays
        propagation = self._network.ingress_propagation
        _, reported = self._network.compute_delivery_statistics(
            delays.reduced_mean + self._fixed_waits + propagation, self._reduced_admission
        )
        if demands is None:
            reported = self._source.domains.average_by_domain(reported)
        else:
            reported = reported[demands]
        value = self._average_path_sums(delays.mean + propagation, demands)
        error = self._average_path_sums(delays.mean_error, demands)
        weight_error = self._compute_weight_error(value, demands)
        # A run with no fixed waits has none of their part of the weights' error.
        shift_error = error if self._fixed_waits.any() else np.hypot(error, weight_error)
        shifted = mean.add_offset(value - reported, shift_error)
        error = np.hypot(error + self._average_path_sums(delays.local_error, demands), weight_error)
        is_changed = self._average_path_sums(delays.mean != delays.reduced_mean, demands) > 0
        return select_narrower(
            shifted, IntervalArray(value, value - error, value + error), is_changed
        )

    def _compute_weight_error(self, mean: FloatArray, demands: IntArray | None) -> FloatArray:
        """Compute the error of `mean` that comes from the losses, which weight the routes."""
        delays = self._delays.mean + self._network.ingress_propagation
        errors = np.zeros(len(mean))
        loss, _, high = self._losses.probabilities
        element = self._network.ingresses.element
        rate_errors = np.bincount(element, self._network.ingresses.rate * (high - loss))
        groups = np.argsort(np.argsort(-rate_errors))[element] % _LOSS_ERROR_GROUP_COUNT
        for group in range(_LOSS_ERROR_GROUP_COUNT):
            admission = 1 - np.where(groups == group, high, loss)
            delivered, means = self._network.compute_delivery_statistics(delays, admission)
            if demands is None:
                means = self.domains.with_delivered_fraction(
                    self.domains.delivered_fraction * divide_safely(delivered, self._delivery)
                ).average_by_domain(means)
            errors += (means[... if demands is None else demands] - mean) ** 2
        return np.sqrt(errors)

    def _compute_loss(
        self, ingress_loss: FloatArray, demands: IntArray | None, is_by_bytes: bool = False
    ) -> FloatArray:
        weights = self.domains.sent_weight
        if is_by_bytes:
            ingress_loss = np.minimum(ingress_loss * self._losses.lost_size_ratio, 1)
            if self.domains.is_message_weighted:
                weights = self._network.study.demands.rate
        # The first-order sum keeps a loss below the rounding error of 1 - loss.
        first_order = self._network.sum_along_paths(ingress_loss)
        loss = np.where(
            first_order < 1e-6, first_order, 1 - self._compute_delivery(1 - ingress_loss)
        )
        return self.domains.average_by_domain(loss, weights) if demands is None else loss[demands]

    def _restore_loss(
        self, loss: IntervalArray, demands: IntArray | None, is_by_bytes: bool
    ) -> IntervalArray:
        losses = self._losses
        if not losses.has_analytic_loss.any():
            return loss
        restored = [self._compute_loss(each, demands, is_by_bytes) for each in losses.probabilities]
        reduced = self._compute_loss(losses.reduced_loss, demands, is_by_bytes)
        ratio = np.where(reduced > 0, divide_safely(restored[0], reduced), 1)
        scaled = IntervalArray(*(array * ratio for array in loss))
        scaled = scaled.add_offset(
            0 * ratio, CORRECTION_RELATIVE_ERROR * (scaled.value - loss.value)
        )
        is_analytic = self._compute_loss(1e-9 * losses.has_analytic_loss, demands) > 0
        value, low, high = restored
        is_resolved = value > _MIN_RESOLVED_LOSS
        analytic = [value * is_resolved, low * is_resolved, np.maximum(high, _MIN_RESOLVED_LOSS)]
        return IntervalArray(*np.minimum(np.where(is_analytic, analytic, scaled), 1))

    def _build_mixtures(self, demands: IntArray | None) -> BacklogMixtures:
        if demands is None:
            return self._domain_mixtures
        routes = self._network.expand_routes(demands)
        rows = np.repeat(np.arange(len(demands)), self._network.route_counts[demands])
        weights = sparse.csr_array((routes.probability, (rows, np.arange(len(rows)))))
        return build_backlog_mixtures(
            self._delays, self._losses, self._fixed_waits, routes, weights
        )

    @cached_property
    def _domain_mixtures(self) -> BacklogMixtures:
        """The domains as mixtures of all routes, or of a systematic sample of each stratum."""
        domains = self.domains
        network = self._network
        weights = domains.sent_weight
        if not domains.is_message_weighted:
            weights = divide_safely(domains.delay_weight, domains.delivered_fraction)
        if network.route_counts.sum() > _MAX_MIXTURE_ROUTES:
            count = _MAX_MIXTURE_ROUTES / network.route_counts.mean() / domains.stratum_count
            delays = network.sum_along_paths(self._delays.mean + network.ingress_propagation)
            weights = _sample_systematically(weights, domains.stratum_index, delays, int(count) + 1)
        routes = network.expand_routes(np.flatnonzero(weights))
        membership = sparse.csr_array(domains.stratum_membership)
        route_weights = membership[:, domains.stratum_index[routes.demand]]
        route_weights = scale_columns(route_weights, weights[routes.demand] * routes.probability)
        return build_backlog_mixtures(
            self._delays, self._losses, self._fixed_waits, routes, route_weights
        )


def restore_buffers[Source: (FittedEstimator, Measurement)](
    problem: Problem, source: Source, run: RunRecord
) -> tuple[Source | RestoredMetrics, RunRecord]:
    """Return `source` and its `run` record, restored if `problem` has reduced buffers."""
    if not problem.reduction:
        return source, run
    restored = RestoredMetrics(problem, source)
    return restored, restored.restore_run_record(run)


def _sample_systematically(
    weights: FloatArray, stratum_index: IntArray, delays: FloatArray, count: int
) -> FloatArray:
    """Move each stratum's `weights` to `count` demands at evenly spaced quantiles of `delays`."""
    order = np.lexsort((delays, stratum_index))
    totals = np.bincount(stratum_index, weights)
    fractions = divide_safely(weights, totals[stratum_index])[order]
    positions = (np.arange(len(totals) * count) + 0.5) / count
    selected = order[np.searchsorted(np.cumsum(fractions), positions).clip(max=len(order) - 1)]
    return np.bincount(selected, totals[stratum_index[selected]] / count, len(weights))
