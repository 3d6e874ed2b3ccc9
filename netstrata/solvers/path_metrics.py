"""The metrics of single demands: from the full estimator, or in a large study from its surrogate.

The full estimator evaluates a sample of a large traffic class, and a surrogate that is fitted to
the sample extends the delay metrics to the other demands. Its leave-one-out error is added to the
intervals. The full estimator remains for short, simulated, named and atypical paths, and for strata
where that error is large. Which one a demand gets does not depend on the others that are requested.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import (
    MAX_SURROGATE_ERROR_RATIO,
    MAX_SURROGATE_LOSS,
    MAX_SURROGATE_POINT_ERROR_RATIO,
    MAX_SURROGATE_WIDTH_ERROR,
    MIN_SURROGATE_DEMANDS,
    MIN_SURROGATE_HOP_COUNT,
    SURROGATE_SAMPLE_SIZE,
)
from netstrata.analysis.estimator.estimated_metrics import EstimationContext
from netstrata.analysis.estimator.prefix_sharing import (
    PathDeviations,
    estimate_path_deviations,
    supports_prefix_sharing,
)
from netstrata.analysis.estimator.route_mixtures import build_demand_mixtures
from netstrata.analysis.estimator.surrogate import Surrogate, fit_surrogate
from netstrata.analysis.estimator.surrogate_features import compute_path_features
from netstrata.analysis.output.intervals import IntervalArray
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.network.routes import MAX_ROUTES_PER_DEMAND
from netstrata.results.metric_types.base import Metric
from netstrata.results.metric_types.percentile import Percentile
from netstrata.results.tails import estimate_tail, order_quantiles

_MIN_RATIO = 1e-9  # keeps the logarithm of a value or of a width finite


class _ClassSurrogate(NamedTuple):
    """The surrogate of one traffic class.

    Attributes:
        surrogate: Its responses are those of `_encode_interval`, metric by metric.
        is_accurate: Whether its error is acceptable, by stratum; False in other classes' strata.
    """

    surrogate: Surrogate
    is_accurate: BoolArray


class PathMetrics:
    """Estimates `metrics` for any demands.

    Args:
        domain_context: The fitted estimator, with the domains' mixtures.
        metrics: The metrics of the path table.
        named_demands: The demands that always get the full estimator.
    """

    def __init__(
        self, domain_context: EstimationContext, metrics: Sequence[Metric], named_demands: IntArray
    ) -> None:
        self._domain_context = domain_context
        self._model = model = domain_context.model
        self._metrics = metrics
        self._delay_metrics = [metric for metric in metrics if metric.unit == "time"]
        simulated_demands = model.simulated_route_keys // MAX_ROUTES_PER_DEMAND
        self._excluded_demands = np.union1d(named_demands, simulated_demands)

    def _build_context(self, demands: IntArray) -> EstimationContext:
        """Build the input of the full estimator for `demands`."""
        mixtures = build_demand_mixtures(self._model, demands)
        return replace(
            self._domain_context, mixtures=mixtures, is_per_demand=True, deviations=self._deviations
        )

    def compute_intervals(self, demands: IntArray) -> dict[str, IntervalArray]:
        """Estimate the metrics of `demands`, by name."""
        network = self._model.network
        intervals = {
            metric.name: IntervalArray(*np.zeros((3, len(demands)))) for metric in self._metrics
        }

        def evaluate_rows(metrics: Sequence[Metric], selected: IntArray) -> None:
            for rows in network.iter_demand_chunks(selected) if metrics and len(selected) else ():
                _store_rows(intervals, rows, self._evaluate_metrics(metrics, demands[rows]))

        is_predicted = np.zeros(len(demands), bool)
        for surrogate, is_accurate in self._surrogates:
            is_selected = is_accurate[self._model.domains.stratum_index[demands]]
            selected = np.flatnonzero(is_selected & self._is_eligible(demands))
            for rows in network.iter_demand_chunks(selected) if len(selected) else ():
                predictions, is_predicted[rows] = self._predict_delays(surrogate, demands[rows])
                _store_rows(intervals, rows, predictions)
        evaluate_rows(self._metrics, np.flatnonzero(~is_predicted))
        fractions = [metric for metric in self._metrics if metric not in self._delay_metrics]
        if not network.can_drop.any():
            fractions = [metric for metric in fractions if not metric.is_zero_without_drops]
        evaluate_rows(fractions, np.flatnonzero(is_predicted))
        return intervals

    def compute_tail(
        self, demands: IntArray, levels: Iterable[float]
    ) -> dict[float, IntervalArray]:
        """Estimate the quantiles of `demands` at `levels`, consistently with their metrics."""
        quantiles = estimate_tail(self._build_context(demands), levels)
        if self._surrogates:
            intervals = self.compute_intervals(demands)
            fixed_levels = set()
            for metric in self._metrics:
                if isinstance(metric, Percentile) and metric.level in quantiles:
                    interval = intervals[metric.name]
                    if not metric.has_path_interval:
                        shift = interval.value - quantiles[metric.level].value
                        limits = (limit + shift for limit in quantiles[metric.level][1:])
                        interval = IntervalArray(interval.value, *limits)
                    quantiles[metric.level] = interval
                    fixed_levels.add(metric.level)
            return order_quantiles(quantiles, fixed_levels)
        return quantiles

    @cached_property
    def _deviations(self) -> PathDeviations | None:
        model = self._model
        if model.pilot and supports_prefix_sharing(model.network, model.pilot):
            return estimate_path_deviations(model.network, model.waits, model.pilot.prefix_tallies)
        return None

    def _evaluate_metrics(
        self, metrics: Sequence[Metric], demands: IntArray
    ) -> dict[str, IntervalArray]:
        context = self._build_context(demands)
        return {metric.name: metric.estimate_interval(context) for metric in metrics}

    def _is_eligible(self, demands: IntArray) -> BoolArray:
        return (
            (self._model.network.hop_counts[demands] >= MIN_SURROGATE_HOP_COUNT)
            & (self._model.domains.delivered_fraction[demands] >= 1 - MAX_SURROGATE_LOSS)
            & ~np.isin(demands, self._excluded_demands)
        )

    @cached_property
    def _surrogates(self) -> list[_ClassSurrogate]:
        """The surrogate of each large traffic class."""
        network = self._model.network
        if network.is_multipath:
            return []
        traffic_class = network.study.demands.traffic
        # The first-phase sample is sorted by stratum and delay, so a stride spreads over both.
        candidates = self._domain_context.mixtures.paths.routes.demand
        surrogates = []
        for index in np.flatnonzero(np.bincount(traffic_class) >= MIN_SURROGATE_DEMANDS).tolist():
            sample = candidates[
                (traffic_class[candidates] == index) & self._is_eligible(candidates)
            ]
            if len(sample):
                surrogates.append(
                    self._fit_class(sample[:: len(sample) // SURROGATE_SAMPLE_SIZE + 1])
                )
        return surrogates

    def _fit_class(self, sample: IntArray) -> _ClassSurrogate:
        model = self._model
        intervals = self._evaluate_metrics(list(map(_enable_interval, self._delay_metrics)), sample)
        encoded = [
            _encode_interval(intervals[metric.name], *self._get_offset_and_scale(metric, sample))
            for metric in self._delay_metrics
        ]
        responses = np.vstack(encoded).T
        stratum_index = model.domains.stratum_index[sample]
        stratum_count = model.domains.stratum_count
        features = compute_path_features(model, sample, self._deviations)
        surrogate = fit_surrogate(features, responses, stratum_index, stratum_count)

        counts = np.maximum(np.bincount(stratum_index, minlength=stratum_count), 1)
        errors = surrogate.error.T.reshape(len(encoded), 3, stratum_count)
        is_accurate = np.ones(stratum_count, bool)
        for metric, (_, _, log_width), error in zip(
            self._delay_metrics, encoded, errors, strict=True
        ):
            width = np.exp(np.bincount(stratum_index, log_width, stratum_count) / counts)
            if metric.has_path_interval:
                is_accurate &= error[0] <= MAX_SURROGATE_ERROR_RATIO * width
                is_accurate &= (error[1:] <= MAX_SURROGATE_WIDTH_ERROR).all(axis=0)
            else:
                is_accurate &= error[0] <= MAX_SURROGATE_POINT_ERROR_RATIO * width
        return _ClassSurrogate(surrogate, is_accurate)

    def _predict_delays(
        self, surrogate: Surrogate, demands: IntArray
    ) -> tuple[dict[str, IntervalArray], BoolArray]:
        """Return the delay metrics of `demands` by name, and which are in range and ordered."""
        stratum_index = self._model.domains.stratum_index[demands]
        features = compute_path_features(self._model, demands, self._deviations)
        is_in_range = surrogate.is_in_range(features)
        responses = surrogate.predict_responses(features, stratum_index).T
        responses = np.where(is_in_range, responses, 0).reshape(-1, 3, len(demands))
        rows = [isinstance(metric, Percentile) for metric in self._delay_metrics]
        responses[rows, 0] = np.maximum.accumulate(responses[rows, 0])  # no quantile crossing
        errors = surrogate.error.T.reshape(len(responses), 3, -1)
        intervals = {}
        for metric, response, error in zip(self._delay_metrics, responses, errors, strict=True):
            offset, scale = self._get_offset_and_scale(metric, demands)
            value = low = high = scale * np.exp(response[0])
            if metric.has_path_interval:
                # An uncertain width is increased, as Student's t increases a normal one.
                squares = np.exp(2 * (response[1:] + np.square(error[1:])[:, stratum_index]))
                squares += (self._domain_context.critical_value * error[0, stratum_index]) ** 2
                below, above = value * np.sqrt(squares)
                low = np.maximum(value - below, 0)
                high = value + above
            intervals[metric.name] = IntervalArray(offset + value, offset + low, offset + high)
        percentiles = [each for each in self._delay_metrics if isinstance(each, Percentile)]
        for lower, upper in pairwise(sorted(percentiles, key=lambda each: each.level)):
            is_in_range &= intervals[lower.name].value <= intervals[upper.name].value
        return intervals, is_in_range

    def _get_offset_and_scale(
        self, metric: Metric, demands: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        offset = metric.includes_propagation * self._model.propagation[demands]
        return offset, self._model.baseline_means[demands]


def _store_rows(
    table: dict[str, IntervalArray], rows: IntArray, intervals: dict[str, IntervalArray]
) -> None:
    for name, interval in intervals.items():
        for column, values in zip(table[name], interval, strict=True):
            column[rows] = values


def _enable_interval(metric: Metric) -> Metric:
    metric = copy.copy(metric)
    metric.has_path_interval = True
    return metric


def _encode_interval(interval: IntervalArray, offset: FloatArray, scale: FloatArray) -> FloatArray:
    """Return the logarithms of (value - `offset`) / `scale` and of the two relative half-widths."""
    value, low, high = interval
    net_value = np.maximum(value - offset, _MIN_RATIO * scale)
    ratios = [net_value / scale, (value - low) / net_value, (high - value) / net_value]
    return np.log(np.maximum(ratios, _MIN_RATIO))
