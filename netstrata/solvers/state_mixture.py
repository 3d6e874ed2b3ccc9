"""The mixture of conditional runs and the fluid model, as the source of a result's metrics."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy import sparse

from netstrata.analysis.estimator.sparse_weights import (
    get_row_indices,
    multiply_entries,
    normalize_rows,
    scale_columns,
)
from netstrata.analysis.output.domains import MIN_DELIVERED_FRACTION
from netstrata.analysis.output.intervals import (
    IntervalArray,
    compute_log_interval,
    compute_t_critical_value,
)
from netstrata.analysis.slow_traffic.quantile_tables import (
    evaluate_mixture_cdfs,
    invert_mixture_cdfs,
)
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.numerics import MIN_DENOMINATOR, compute_batch_variance
from netstrata.results.metric_types.base import Metric
from netstrata.results.metric_types.in_time import InTime
from netstrata.results.metric_types.jitter import Jitter
from netstrata.results.metric_types.mean import Mean
from netstrata.results.metric_types.percentile import Percentile
from netstrata.solvers.conditional_runs import ConditionalRun
from netstrata.solvers.mixed_demands import MixedDemands, stack_offsets
from netstrata.solvers.precision import PrecisionCriterion
from netstrata.solvers.problem import Problem


class StateMixture:
    """Averages the metrics of demands. `demands` selects the rows, and None selects the domains.

    Args:
        problem: The study with all its traffic.
        mixed: The metrics of its demands.
        runs: The conditional runs that those rest on.
        fluid_waits: The mean wait behind fluid backlogs at each ingress, in seconds.
        notes: Caveats to add to the result's assumptions.
    """

    def __init__(
        self,
        problem: Problem,
        mixed: MixedDemands,
        runs: list[ConditionalRun],
        fluid_waits: FloatArray,
        notes: list[str],
    ) -> None:
        self._problem = problem
        self._mixed = mixed
        self._runs = runs
        self._fluid_waits = fluid_waits
        self._notes = notes
        self._critical_value = compute_t_critical_value(problem.options.confidence)
        self.domains = problem.domains.with_delivered_fraction(1 - mixed.loss.value)

    def build_precision_criterion(self) -> PrecisionCriterion:
        """Build the criterion for the means of the domains and of the named demands."""
        selections = (None, self._problem.named_demands)
        mean, half_width = np.hstack([self._estimate_net_mean(rows) for rows in selections])
        delivered = np.concatenate([self._compute_delivered_fraction(rows) for rows in selections])
        loss = self._average_intervals(self._mixed.loss, None, self.domains.sent_weight)
        loss_error = (loss.high[-1] - loss.low[-1]) / (2 * self._critical_value)
        mean = np.maximum(mean, MIN_DENOMINATOR)  # A domain that delivers nothing has no mean.
        variance = (half_width / self._critical_value) ** 2
        return PrecisionCriterion(
            self._problem, mean, variance, delivered, loss.value[-1], loss_error**2
        )

    def compute_metrics(
        self, metrics: Iterable[Metric], demands: IntArray | None
    ) -> tuple[dict[str, IntervalArray], FloatArray]:
        """Estimate `metrics` and the mean propagation for `demands`."""
        intervals = {metric.name: self._estimate_metric(metric, demands) for metric in metrics}
        return intervals, self._compute_propagation(demands)

    def compute_tail(
        self, demands: IntArray | None, levels: Iterable[float]
    ) -> dict[float, IntervalArray]:
        """Estimate the delay quantiles at `levels` for `demands`."""
        return {level: self._estimate_quantile(level, demands) for level in levels}

    def is_simulated(self, demands: IntArray) -> BoolArray:
        """Return whether each of `demands` was simulated as a channel in any state."""
        return np.any([run.fit.is_simulated(demands) for run in self._runs], axis=0)

    def get_ingress_waits(self) -> FloatArray:
        """Return the mean wait of each ingress, in seconds."""
        return np.maximum(self._mixed.fast_ingress_waits + self._fluid_waits, 0)

    def list_caveats(self) -> list[str]:
        """List the notes to add to the result's assumptions."""
        caveats = (caveat for run in self._runs for caveat in run.fit.list_caveats())
        return [*self._notes, *dict.fromkeys(caveats)]

    def _estimate_metric(self, metric: Metric, demands: IntArray | None) -> IntervalArray:
        match metric:
            case Mean():
                value, half_width = self._estimate_net_mean(demands)
                net_mean = compute_log_interval(value, half_width)._replace(high=value + half_width)
                mean = net_mean.add_offset(self._compute_propagation(demands))
                return self._mask_starved(mean, demands)
            case Percentile():
                return self._estimate_quantile(metric.level, demands)
            case Jitter():
                return self._mask_starved(self._estimate_jitter(demands), demands)
            case InTime():
                return self._estimate_in_time(demands)
        if metric.unit != "fraction":  # The fluid model has no estimate of another time.
            return IntervalArray.from_exact(self._compute_propagation(demands) * np.nan)
        counts_bytes = metric.name == "byte_loss"
        weights = self.domains.sent_weight
        if counts_bytes and self.domains.is_message_weighted:
            weights = self._problem.network.study.demands.rate
        loss = self._mixed.estimate_loss(metric, counts_bytes=counts_bytes)
        return self._average_intervals(loss, demands, weights)

    def _estimate_net_mean(self, demands: IntArray | None) -> tuple[FloatArray, FloatArray]:
        """Estimate the mean delay net of propagation and its half-width, in seconds."""
        rows = self._build_rows(demands, self.domains.delay_weight)
        mean = self._mixed.mean
        value = rows @ (mean.value - self._problem.network.propagation)
        sampling_error = rows @ mean.sampling_error
        if demands is None:
            correction, domain_error = self._domain_terms
            value += correction * (domain_error < sampling_error)
            sampling_error = np.minimum(sampling_error, domain_error)
        fluid_variance = compute_batch_variance(rows @ mean.fluid_residuals, axis=1)
        half_width = np.sqrt(sampling_error**2 + self._critical_value**2 * fluid_variance)
        return value, half_width + rows @ mean.model_error

    @cached_property
    def _domain_terms(self) -> tuple[FloatArray, FloatArray]:
        """The runs' domain means less the averages of their demands, and their half-widths.

        A run estimates a domain more precisely than the sum of its demands' errors implies.
        """
        corrections = []
        errors = []
        demands = np.arange(len(self.domains.demand_rate))
        for run, weights in zip(self._runs, self._mixed.delay_weights, strict=True):
            mean, by_demand = (
                run.fit.compute_metrics([Mean()], rows)[0][Mean.name] for rows in (None, demands)
            )
            weight = self.domains.average_by_domain(weights)
            difference = mean.value - run.fit.domains.average_by_domain(by_demand.value)
            corrections.append(weight * np.nan_to_num(difference))
            errors.append(weight * np.nan_to_num(mean.high - mean.low) / 2)
        return np.sum(corrections, axis=0), np.linalg.norm(errors, axis=0)

    def _estimate_jitter(self, demands: IntArray | None) -> IntervalArray:
        rows = self._build_rows(demands, self.domains.delay_weight)
        means = self._mixed.mean.value
        deviations = means[rows.indices] - (rows @ means)[get_row_indices(rows)]
        _, errors = self._estimate_net_mean(np.arange(len(means)))
        between = multiply_entries(rows, deviations**2).sum(axis=1)
        error = multiply_entries(rows, 2 * np.abs(deviations)) @ errors
        variance = [rows @ limit for limit in self._mixed.variance] + between
        return IntervalArray(*np.sqrt(np.maximum(variance + stack_offsets(error), 0)))

    def _estimate_quantile(self, level: float, demands: IntArray | None) -> IntervalArray:
        rows = self._build_rows(demands, self.domains.delay_weight)
        levels, tables, weights = self._mixed.distribution
        value, low, high = (
            invert_mixture_cdfs(
                table.reshape(-1, len(levels)), levels, _expand(rows, weight), level
            )
            for table, weight in zip(tables, weights, strict=True)
        )
        quantile = IntervalArray(value, np.minimum(low, value), np.maximum(high, value))
        return self._mask_starved(quantile, demands)

    def _estimate_in_time(self, demands: IntArray | None) -> IntervalArray:
        deadlines = self._problem.deadlines[self._problem.network.study.demands.traffic]
        has_deadline = ~np.isnan(deadlines)
        rows = sparse.eye_array(len(deadlines), format="csr")
        levels, tables, weights = self._mixed.distribution
        value, high, low = (
            (1 - loss)
            * evaluate_mixture_cdfs(
                table.reshape(-1, len(levels)), levels, _expand(rows, weight), deadlines
            )
            for table, weight, loss in zip(tables, weights, self._mixed.loss, strict=True)
        )
        low = np.minimum(np.minimum(low, value), levels[-1])
        in_time = IntervalArray(*np.clip([value, low, np.maximum(high, value)], 0, 1))
        sent_weight = self.domains.sent_weight * has_deadline
        is_known = self._build_rows(demands, sent_weight) @ has_deadline > 0
        return self._average_intervals(in_time, demands, sent_weight).mask_unknown(is_known)

    def _compute_propagation(self, demands: IntArray | None) -> FloatArray:
        rows = self._build_rows(demands, self.domains.delay_weight)
        return rows @ self._problem.network.propagation

    def _compute_delivered_fraction(self, demands: IntArray | None) -> FloatArray:
        return self._build_rows(demands, self.domains.sent_weight) @ self.domains.delivered_fraction

    def _mask_starved(self, delays: IntervalArray, demands: IntArray | None) -> IntervalArray:
        delivered = self._compute_delivered_fraction(demands)
        return delays.mask_unknown(delivered > MIN_DELIVERED_FRACTION)

    def _average_intervals(
        self, intervals: IntervalArray, demands: IntArray | None, weights: FloatArray
    ) -> IntervalArray:
        rows = self._build_rows(demands, weights)
        return IntervalArray(*(rows @ limit for limit in intervals))

    def _build_rows(self, demands: IntArray | None, weights: FloatArray) -> sparse.csr_array:
        """Build the matrix that averages values by demand into rows, with `weights` in domains."""
        if demands is not None:
            return sparse.eye_array(len(weights), format="csr")[demands]
        membership = sparse.csr_array(self.domains.stratum_membership)
        return normalize_rows(scale_columns(membership[:, self.domains.stratum_index], weights))


def _expand(rows: sparse.csr_array, weights: FloatArray) -> sparse.csr_array:
    """Expand `rows` over demands to rows over (component, demand) pairs, with these `weights`."""
    expanded = sparse.hstack([scale_columns(rows, each) for each in weights], format="csr")
    expanded.eliminate_zeros()
    return expanded
