"""Quantiles and distribution functions of delay, for mixtures of routes.

Route i has the CDF F_i: its baseline's, with each quantile scaled by 1 + the predicted residual.
Beyond the fitted levels, the nearest one's residual applies. An exact baseline is not corrected.
A mixture with weights w and propagation delays p has F(t) = sum_i w_i F_i(t - p_i).

The relative standard error at t combines those of the routes' quantiles, weighted by w_i times the
density of route i at t (the delta method). Interval bounds come from multiplying and dividing all
delays, net of propagation, by the error factor exp(critical value * relative standard error).
"""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from scipy.special import entr, ndtri

from netstrata.analysis.calibration_constants import (
    ANALYTIC_EXTRAPOLATION_ERROR,
    DENSITY_BANDWIDTH_FACTOR,
    FULL_CORRECTION_WAIT_FRACTION,
    HEURISTIC_EXTRAPOLATION_ERROR,
    LOWER_EXTRAPOLATION_ERROR,
    QUANTILE_INTERPOLATION_ERROR,
    QUANTILE_NUMERICAL_ERROR,
    QUANTILE_REGRESSION_LEVELS,
    RESIDUAL_EXTRAPOLATION_ERROR,
    ZERO_WAIT_HAZARD_ERROR,
)
from netstrata.analysis.estimator.baseline import Baseline
from netstrata.analysis.estimator.means import StratifiedMeanEstimator
from netstrata.analysis.estimator.observations import compute_quantile_gradient
from netstrata.analysis.estimator.path_model import PathModel
from netstrata.analysis.estimator.quantile_tables import (
    QuantileTable,
    evaluate_cdfs,
    invert_mixtures,
)
from netstrata.analysis.estimator.route_mixtures import RouteMixtures
from netstrata.analysis.estimator.sparse_weights import (
    get_row_indices,
    multiply_entries,
    normalize_rows,
    scale_columns,
)
from netstrata.analysis.output.intervals import MAX_LOG_HALF_WIDTH, IntervalArray
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.jit import jit_kernel
from netstrata.common.numerics import MIN_DENOMINATOR, sum_squares_by_row

# The probability levels at which each route's quantiles are tabulated, besides its jumps.
_LOWER_LEVELS = [5e-4, *np.outer([1e-3, 1e-2], [1, 1.5, 2.2, 3.3, 5, 7]).flat, 0.1, 0.15]
_UPPER_TAILS = [0.075, 0.05, 0.025, 0.015, 0.005, 0.003, *np.geomspace(1e-3, 1e-9, 13)]
_LEVELS = np.unique(
    np.round(
        [
            *_LOWER_LEVELS,
            *np.linspace(0.2, 0.9, 15),
            *np.subtract(1, _UPPER_TAILS),
            *QUANTILE_REGRESSION_LEVELS,
        ],
        14,
    )
)
_FITTED_SCORES = ndtri(QUANTILE_REGRESSION_LEVELS)
_FITTED_COLUMNS = np.searchsorted(_LEVELS, QUANTILE_REGRESSION_LEVELS)
_ANCHOR_LEVELS = np.array([0, *QUANTILE_REGRESSION_LEVELS, 1])
_ROUND_UP = 1 + 2e-4  # exceeds the tolerance of a quantile, so that a tabulated one finds its point
_MIN_QUANTILE_RATIO = 1e-3  # to the baseline's quantile, which keeps it positive
# The calibration and the results use the same routes, whose convolution is costly.
_quantile_cache: WeakKeyDictionary[Baseline, tuple[FloatArray, QuantileTable]] = WeakKeyDictionary()


class DelayDistributions:
    """The estimated delay distributions of some mixtures. Results have shape (mixture,).

    In private methods, `weights` has shape (mixture, route). `net_times` has a delay, net of
    propagation, for each of its stored entries.

    Args:
        model: The fitted path model.
        estimator: The source of the pilot's correction and of the model error.
        mixtures: The mixtures.
        critical_value: The ratio of an interval's half-width to the standard error.
    """

    def __init__(
        self,
        model: PathModel,
        estimator: StratifiedMeanEstimator,
        mixtures: RouteMixtures,
        critical_value: float,
    ) -> None:
        self._estimator = estimator
        self._mixtures = mixtures
        self._paths = paths = mixtures.paths
        self._critical_value = critical_value
        self._predictions = model.predict_quantile_residuals(paths)
        convolution = model.convolution
        incidence = paths.routes.incidence
        inexact_fraction = convolution.compute_inexact_fraction(incidence)
        self._correction_weight = np.minimum(inexact_fraction / FULL_CORRECTION_WAIT_FRACTION, 1)
        residuals = np.column_stack([prediction.value for prediction in self._predictions])
        self._extrapolation_error = ANALYTIC_EXTRAPOLATION_ERROR + (
            HEURISTIC_EXTRAPOLATION_ERROR - ANALYTIC_EXTRAPOLATION_ERROR
        ) * convolution.compute_heuristic_fraction(incidence)
        self._extrapolation_error = np.hypot(
            self._extrapolation_error, RESIDUAL_EXTRAPOLATION_ERROR * residuals[:, -1]
        )
        if paths.baseline not in _quantile_cache:
            _quantile_cache[paths.baseline] = convolution.tabulate_distributions(
                incidence, paths.baseline.traffic_class, _LEVELS
            )
        quantiles, jumps = _quantile_cache[paths.baseline]
        levels = np.hstack([jumps.levels, np.broadcast_to(_LEVELS, quantiles.shape)])
        times, self._ratios, self._interpolation_errors = _correct_quantiles(
            np.sort(np.hstack([jumps.times, quantiles])),
            quantiles.take(_FITTED_COLUMNS, axis=1),
            residuals * self._correction_weight[:, None],
            estimator.compute_correction(paths) * self._correction_weight,
        )
        self._table = QuantileTable(times, np.sort(levels))
        self._zero_mass = (jumps.levels[:, 1::2] - jumps.levels[:, ::2]).sum(axis=1)
        self._zero_mass_error = ZERO_WAIT_HAZARD_ERROR * inexact_fraction * entr(self._zero_mass)

    def estimate_quantile(self, level: float) -> FloatArray:
        """Estimate the quantile at probability `level`, in seconds including propagation."""
        count = len(self._mixtures.baseline_mean)
        return self._invert_cdf(np.full(count, level), np.ones(count))

    def estimate_quantile_interval(self, level: float) -> IntervalArray:
        """Estimate the quantile at probability `level`, with its confidence interval."""
        value = self.estimate_quantile(level)
        weights = self._mixtures.delay_weights
        net_times = value[get_row_indices(weights)] - self._paths.propagation[weights.indices]
        factor = self._compute_error_factor(weights, net_times)
        resolution = self._compute_resolution(weights, net_times, level)
        margin = np.hypot(resolution, self._compute_level_margin(weights, net_times))
        low = self._invert_cdf(level - margin, 1 / factor)
        high = self._invert_cdf(level + margin, factor)
        # Each bisection has its own tolerance, which can exceed the width of a narrow interval.
        return IntervalArray(value, np.minimum(low, value), np.maximum(high, value))

    def estimate_cdf_interval(self, weights: sparse.csr_array, times: FloatArray) -> IntervalArray:
        """Estimate sum_i w_i P(delay of route i <= t_i), with its confidence interval.

        Args:
            weights: w, shape (mixture, route).
            times: t, in seconds including propagation, shape (route,).
        """
        net_times = (times - self._paths.propagation)[weights.indices]
        factor = self._compute_error_factor(weights, net_times)[get_row_indices(weights)]

        def evaluate_mixtures(net_times: FloatArray, max_level: float = 1) -> FloatArray:
            levels = np.minimum(self._evaluate_routes(weights, net_times), max_level)
            return multiply_entries(weights, levels).sum(axis=1)

        value = evaluate_mixtures(net_times)
        # The tabulated levels end below 1, so the lower bound must also stay below 1.
        low = evaluate_mixtures(net_times / factor, _LEVELS[-1])
        high = evaluate_mixtures(net_times * factor)
        margin = self._compute_level_margin(weights, net_times)
        low = value - np.hypot(value - low, margin)
        return IntervalArray(value, low, value + np.hypot(high - value, margin))

    def _compute_resolution(
        self, weights: sparse.csr_array, net_times: FloatArray, level: float
    ) -> FloatArray:
        """Compute the CDF's half-width due to the sampling of routes: one route's weight.

        In a far tail, it is limited to the half-width of the routes' contributions to that tail.
        """
        is_sampled = self._mixtures.finite_population_correction > 0
        if not is_sampled.any():
            return np.zeros(weights.shape[0])
        sampled = scale_columns(weights, is_sampled)
        tails = self._evaluate_routes(weights, net_times) - (level > 0.5)
        tail_sd = np.sqrt(multiply_entries(sampled, tails).power(2).sum(axis=1))
        return np.minimum(sampled.max(axis=1).toarray(), self._critical_value * tail_sd)

    def _compute_level_margin(self, weights: sparse.csr_array, net_times: FloatArray) -> FloatArray:
        """Compute the CDF's half-width due to its jumps at discrete message sizes.

        The regressions constrain a CDF only at their own levels. Between adjacent ones a and b,
        the height of a jump is uncertain, which no scaling of time represents. The standard error
        at level u is proportional to (u - a) (b - u) / (b - a). The probability of no wait has an
        error of its own, which fades in the upper tail.
        """
        baseline = self._paths.baseline
        route = weights.indices
        levels = self._evaluate_routes(weights, net_times)
        index = np.clip(np.searchsorted(_ANCHOR_LEVELS, levels), 1, len(_ANCHOR_LEVELS) - 1)
        low, high = _ANCHOR_LEVELS[[index - 1, index]]
        has_jumps = net_times < DENSITY_BANDWIDTH_FACTOR * baseline.max_transmission_time[route]
        scale = baseline.discrete_variance_fraction[route] * has_jumps
        error = scale * (levels - low) * (high - levels) / (high - low) / 2
        waiting_fraction = (1 - levels) / np.maximum(1 - self._zero_mass[route], 1 - levels + 1e-12)
        error = np.hypot(error, self._zero_mass_error[route] * waiting_fraction**2)
        return self._critical_value * multiply_entries(weights, error).sum(axis=1)

    def _evaluate_routes(self, weights: sparse.csr_array, net_times: FloatArray) -> FloatArray:
        return evaluate_cdfs(self._table, weights.indices.astype(np.int64), net_times)[0]

    def _invert_cdf(self, levels: FloatArray, scales: FloatArray) -> FloatArray:
        weights = self._mixtures.delay_weights
        csr = (weights.indptr.astype(np.int64), weights.indices.astype(np.int64), weights.data)
        return invert_mixtures(self._table, self._paths.propagation, csr, levels, scales)

    def _compute_error_factor(self, weights: sparse.csr_array, net_times: FloatArray) -> FloatArray:
        """Compute exp(critical value * relative standard error) for each mixture's delays."""
        paths = self._paths
        route = weights.indices
        below = self._evaluate_routes(weights, net_times * (1 / DENSITY_BANDWIDTH_FACTOR))
        above = self._evaluate_routes(weights, net_times * DENSITY_BANDWIDTH_FACTOR)
        density = normalize_rows(multiply_entries(weights, above - below + 1e-12))
        levels, column = evaluate_cdfs(self._table, route.astype(np.int64), net_times * _ROUND_UP)
        score = ndtri(np.clip(levels, _LEVELS[0], _LEVELS[-1]))

        # Residuals are relative to the baseline's quantile, and the result to the corrected one.
        sensitivity = self._correction_weight[route] / self._ratios[route, column]
        gradient = multiply_entries(density, sensitivity)

        # The regressions at all levels use the same channels, so their standard errors are summed.
        nearest_fit = _find_nearest(_FITTED_SCORES, score)
        channel_sd = sum(
            np.sqrt(prediction.compute_variance(multiply_entries(gradient, nearest_fit == index)))
            for index, prediction in enumerate(self._predictions)
        )
        d_mean, d_variance = compute_quantile_gradient(
            np.clip(net_times, self._table.times[route, 0], self._table.times[route, -1]),
            paths.baseline.mean[route],
            paths.baseline.variance[route],
        )
        pilot_errors = multiply_entries(gradient, d_mean) @ paths.wait_errors
        pilot_errors += multiply_entries(gradient, d_variance) @ paths.variance_errors
        has_waited = net_times > _ROUND_UP * self._table.times[route, 0]
        systematic_errors = (
            self._interpolation_errors[route, column]
            + LOWER_EXTRAPOLATION_ERROR * has_waited * np.maximum(_FITTED_SCORES[0] - score, 0)
            + self._extrapolation_error[route] * np.maximum(score - _FITTED_SCORES[-1], 0)
        )
        bias = multiply_entries(gradient, systematic_errors).sum(axis=1)
        bias += multiply_entries(gradient, np.abs(d_variance)) @ paths.retry_variance_error
        model_variance = self._estimator.compute_model_error_variance(paths, gradient)
        variance = channel_sd**2 + sum_squares_by_row(pilot_errors) + model_variance + bias**2
        error = np.sqrt(variance + QUANTILE_NUMERICAL_ERROR**2)
        return np.exp(np.minimum(self._critical_value * error, MAX_LOG_HALF_WIDTH))


def _find_nearest(sorted_grid: FloatArray, values: FloatArray) -> IntArray:
    return np.searchsorted((sorted_grid[1:] + sorted_grid[:-1]) / 2, values)


@jit_kernel
def _correct_quantiles(
    baseline: FloatArray, fitted_times: FloatArray, residuals: FloatArray, correction: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return corrected quantiles, their ratios to `baseline`, and their interpolation errors.

    These have the shape of `baseline`, (route, point). `fitted_times` and `residuals` have
    (route, fitted level). Residuals are interpolated in time, not in level: the baseline's quantile
    function can jump from one message size to the next, and each size has its own residual.
    """
    quantiles = np.empty_like(baseline)
    ratios = np.empty_like(baseline)
    errors = np.empty_like(baseline)
    last = baseline.shape[1] - 1
    for route, times in enumerate(baseline):
        upper_bound = np.inf
        segment = residuals.shape[1] - 2
        for index in range(last, -1, -1):
            time = times[index]
            while segment > 0 and time < fitted_times[route, segment]:
                segment -= 1
            start = fitted_times[route, segment]
            end = fitted_times[route, segment + 1]
            fraction = min(max((time - start) / max(end - start, 1e-12 * end), 0.0), 1.0)
            increment = residuals[route, segment + 1] - residuals[route, segment]
            residual = residuals[route, segment] + fraction * increment

            # Messages that never wait form a point mass at an exact time, which must not move.
            equals_previous = index > 0 and time <= times[index - 1]
            if equals_previous or (index < last and times[index + 1] <= time):
                ratio = 1.0
                error = abs(residual) / 2
            else:
                ratio = max(1 + residual + correction[route], _MIN_QUANTILE_RATIO)
                curvature = abs(increment) + QUANTILE_INTERPOLATION_ERROR * (1 - start / end)
                error = curvature * fraction * (1 - fraction)
            ratios[route, index] = max(ratio, times[0] / max(time, MIN_DENOMINATOR))
            errors[route, index] = error
            # Quantile crossing is resolved in favor of the higher level.
            quantiles[route, index] = upper_bound = min(upper_bound, time * ratios[route, index])
    return quantiles, ratios, errors
