"""Calibration of the percentile and jitter regressions against the pilot's delay histograms.

The pilot delivers far more messages than the channels have probes, but few on any one path. Each
stratum's measured quantile is therefore one more observation of the regression: that of the
message-weighted mean of its paths' residuals.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from netstrata.analysis.calibration_constants import (
    MIN_PILOT_TAIL_MESSAGES,
    PILOT_TAIL_ERROR_RATIO,
    PILOT_TAIL_MIN_ERROR,
    QUANTILE_REGRESSION_LEVELS,
    QUANTILE_SLOPE_BANDWIDTH,
)
from netstrata.analysis.estimator.estimated_metrics import EstimationContext
from netstrata.analysis.estimator.observations import compute_jitter_scale
from netstrata.analysis.estimator.regression import ObservedResiduals
from netstrata.analysis.estimator.route_mixtures import RouteMixtures
from netstrata.analysis.output.stratum_histograms import StratumHistograms
from netstrata.analysis.queueing.path_delays import compute_burst_factor
from netstrata.common.arrays import FloatArray
from netstrata.common.numerics import sum_squares_by_row
from netstrata.results.metric_types.jitter import Jitter

_UNINFORMATIVE_VARIANCE = 1e6


def calibrate_tails(context: EstimationContext, measured: StratumHistograms) -> None:
    """Condition the tail regressions of the model of `context` on the `measured` histograms.

    Args:
        context: The fitted estimator, with the message-weighted domains.
        measured: The pilot's histograms.
    """
    model = context.model
    mixtures = _select_strata_without_propagation(context.mixtures, model.domains.stratum_count)
    context = replace(context, mixtures=mixtures)
    paths = mixtures.paths
    weights = mixtures.delay_weights
    burst_factor = weights @ compute_burst_factor(model.network.study, paths.routes.demand)
    sample_size = np.maximum(measured.counts.sum(axis=1) / burst_factor, 1)
    # The queues' autocorrelation adds an error, which grows with that of the measured mean waits.
    mean_variance = sum_squares_by_row(mixtures.pilot_errors) / mixtures.baseline_mean**2
    serial_variance = PILOT_TAIL_ERROR_RATIO**2 * mean_variance + PILOT_TAIL_MIN_ERROR**2

    def build_innovations(
        value: FloatArray, variance: FloatArray, tail_mass: float
    ) -> ObservedResiduals:
        is_valid = (sample_size * tail_mass >= MIN_PILOT_TAIL_MESSAGES) & np.isfinite(value)
        variance = np.where(is_valid, variance + serial_variance, _UNINFORMATIVE_VARIANCE)
        return ObservedResiduals(np.where(is_valid, value, 0), variance)

    quantile_innovations = []
    predictions = model.predict_quantile_residuals(paths)
    for level, prediction in zip(QUANTILE_REGRESSION_LEVELS, predictions, strict=True):
        levels = ndtr(ndtri(level) + QUANTILE_SLOPE_BANDWIDTH * np.array([-1, 0, 1]))
        low, value, high = map(measured.compute_quantiles, levels)
        slope = (high - low) / value / (levels[2] - levels[0])
        ratio = value / context.distributions.estimate_quantile(level)
        innovation = (ratio - 1) * (1 + weights @ prediction.value)
        variance = slope**2 * level * (1 - level) / sample_size
        quantile_innovations.append(build_innovations(innovation, variance, min(level, 1 - level)))

    # The derivative of a stratum's delay variance by a common shift of its jitter residuals.
    gradient = (
        2 * weights @ (np.sqrt(paths.baseline.variance) * compute_jitter_scale(paths.baseline))
    )
    second, fourth = map(measured.compute_central_moment, (2, 4))
    innovation = (second - Jitter().estimate_interval(context).value ** 2) / gradient
    variance = (fourth - second**2) / sample_size / gradient**2
    jitter_innovations = build_innovations(innovation, variance, 1 - QUANTILE_REGRESSION_LEVELS[-1])
    model.condition_tail_fits(paths, weights, quantile_innovations, jitter_innovations)


def _select_strata_without_propagation(domains: RouteMixtures, count: int) -> RouteMixtures:
    return replace(
        domains,
        paths=replace(domains.paths, propagation=np.zeros(len(domains.paths.propagation))),
        sent_weights=domains.sent_weights[:count],
        delay_weights=domains.delay_weights[:count],
        baseline_mean=domains.baseline_mean[:count],
        propagation=np.zeros(count),
        delivered_fraction=domains.delivered_fraction[:count],
        stratum_weights=domains.stratum_weights[:count],
    )
