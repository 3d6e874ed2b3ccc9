"""The standard deviation of the delay of the delivered messages.

The estimate follows the law of total variance: the variance within routes plus the variance of
the routes' means.
"""

import numpy as np

from netstrata.analysis.calibration_constants import MIN_JITTER_MESSAGE_COUNT
from netstrata.analysis.estimator.estimated_metrics import EstimationContext
from netstrata.analysis.estimator.observations import compute_jitter_scale
from netstrata.analysis.estimator.sparse_weights import (
    normalize_rows,
    scale_columns,
    weight_deviations,
)
from netstrata.analysis.output.intervals import IntervalArray, compute_log_interval
from netstrata.analysis.output.simulated_metrics import MeasurementContext
from netstrata.common.arrays import FloatArray
from netstrata.common.numerics import divide_safely, sum_squares_by_row
from netstrata.results.metric_types.base import Metric


class Jitter(Metric):
    """Differences in propagation between routes count as jitter."""

    name = "jitter"
    unit = "time"

    def estimate_interval(self, context: EstimationContext) -> IntervalArray:
        within, within_error = _estimate_within_routes(context)
        between, between_error = _estimate_between_routes(context)
        low = np.hypot(np.maximum(within - within_error, 0), np.maximum(between - between_error, 0))
        high = np.hypot(within + within_error, np.maximum(between + between_error, 0))
        return context.mask_starved(IntervalArray(np.hypot(within, between), low, high))

    def measure_interval(self, context: MeasurementContext) -> IntervalArray:
        means = context.batch_means
        value, variance = means.estimate_standard_deviation()
        jitter = compute_log_interval(value, context.critical_value * np.sqrt(variance))
        return jitter.mask_unknown(means.effective_delivered_count >= MIN_JITTER_MESSAGE_COUNT)


def _estimate_within_routes(context: EstimationContext) -> tuple[FloatArray, FloatArray]:
    """Estimate the root mean square of the routes' standard deviations, and its half-width."""
    paths = context.mixtures.paths
    weights = context.mixtures.delay_weights
    residual = context.model.predict_jitter_residuals(paths)
    scale = compute_jitter_scale(paths.baseline)
    baseline = np.sqrt(paths.baseline.variance)
    correction = context.estimator.compute_correction(paths)
    deviation = np.maximum(baseline + scale * (residual.value + correction), 0)

    # The delta method, with gradients by the routes' residuals and by their variances.
    contributions = normalize_rows(scale_columns(weights, deviation + 1e-6 * scale))
    residual_gradient = scale_columns(contributions, scale)
    variance_gradient = scale_columns(contributions, 0.5 / np.maximum(baseline, scale / 4))
    variance = residual.compute_variance(residual_gradient)
    variance = variance + sum_squares_by_row(variance_gradient @ paths.variance_errors)
    variance += context.estimator.compute_model_error_variance(paths, residual_gradient)
    variance += (variance_gradient @ paths.retry_variance_error) ** 2
    return np.sqrt(weights @ deviation**2), context.critical_value * np.sqrt(variance)


def _estimate_between_routes(context: EstimationContext) -> tuple[FloatArray, FloatArray]:
    """Estimate the standard deviation of the routes' means, and its half-width."""
    paths = context.mixtures.paths
    weights = context.mixtures.delay_weights
    t = context.critical_value
    residual = context.model.predict_mean_residuals(paths)
    net_means = paths.baseline.mean * (
        1 + residual.value + context.estimator.compute_correction(paths)
    )
    deviations = weight_deviations(weights, net_means + paths.propagation)
    between = np.sqrt(np.maximum(deviations @ (net_means + paths.propagation), 0))

    # The routes share the relative error of the mixture's mean, and each has a path effect too.
    common_error = np.log(context.net_mean.high / context.net_mean.value)
    path_effect = context.estimator.calibration.path_error * paths.covariates.residual_scale
    route_errors = paths.baseline.mean * np.sqrt(residual.path_variance + path_effect**2)
    error = np.abs(deviations @ net_means) * 2 * common_error
    error += t / 2 * (abs(deviations) @ route_errors)
    sampling_error = np.sqrt(weights.power(2) @ context.mixtures.finite_population_correction)
    return between, divide_safely(error, between) + between * t / 2 * sampling_error
