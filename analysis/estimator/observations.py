"""The regression's responses: each channel's relative residuals and their sampling variances.

A channel is compared with the baseline of the channel itself, whose waits are the channel's own
measurements, with the shrinkage weights that the pilot has at the same ingresses. As in a ratio
estimator, an error in those waits cancels from the residual, whether it is sampling error or bias
from the cross traffic model. The prediction then applies the residual to the pilot's waits.

Sampling variances come from batch means and the delta method. They are smoothed across channels by
a generalized variance function.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri

from netstrata.analysis.calibration_constants import (
    JITTER_SCALE_MEAN_FRACTION,
    MAX_OBSERVED_HAZARD,
    MIN_OBSERVED_LOSSES,
    MIN_OBSERVED_PROBES,
    QUANTILE_REGRESSION_LEVELS,
    QUANTILE_SLOPE_BANDWIDTH,
    TRANSIENT_RELAXATION_TIMES,
    VARIANCE_SMOOTHING_THRESHOLD,
)
from netstrata.analysis.estimator.baseline import (
    THIRD_CUMULANT,
    WAIT_VARIANCE,
    Baseline,
    compute_ingress_terms,
    compute_wait_cumulants,
)
from netstrata.analysis.estimator.ingress_waits import (
    TALLY_ADMITTED,
    TALLY_LOST,
    compute_tallied_waits,
    estimate_batch_ratio,
    shrink_waits,
)
from netstrata.analysis.estimator.regression import ObservedResiduals
from netstrata.analysis.estimator.route_convolution import RouteConvolution
from netstrata.analysis.estimator.wait_distributions import GeometricWaits
from netstrata.analysis.output import histograms
from netstrata.analysis.output.run_statistics import ChannelStatistics
from netstrata.analysis.queueing.queue_model import WAIT_MEAN, WAIT_SECOND_MOMENT, QueueModel
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.numerics import MIN_DENOMINATOR, compute_batch_variance
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT

CHANNEL_HISTOGRAM_BITS = 6
_UNINFORMATIVE_VARIANCE = 1e6
_QUANTIZATION_VARIANCE = 4.0**-CHANNEL_HISTOGRAM_BITS / 12  # (relative bin width)^2 / 12


@dataclass(frozen=True, eq=False)
class ChannelSample:
    """The pooled runs of one route's channel.

    Attributes:
        ingresses: The network's ingress index of each station.
        stations: The analytic queues of the stations, with the channel's own rates.
        upstream_covariates: The mean upstream covariates of their traffic, shape (station, 4).
        traffic_class: The traffic class index of the probes.
        statistics: The measurements, by batch.
    """

    ingresses: IntArray
    stations: QueueModel
    upstream_covariates: FloatArray
    traffic_class: int
    statistics: ChannelStatistics


class Observations:
    """Computes each metric's observed residuals, shape (route,), from channel samples.

    Args:
        samples: One sample per simulated route.
        shrinkage_weight: The weight of the pilot's wait at each of the network's ingresses.
        resample_sizes: Whether message sizes are redrawn at each element.
    """

    def __init__(
        self, samples: Sequence[ChannelSample], shrinkage_weight: FloatArray, resample_sizes: bool
    ) -> None:
        # The stations of all routes are concatenated on one axis.
        self._runs = runs = [sample.statistics for sample in samples]
        lengths = np.array([len(sample.ingresses) for sample in samples])
        route_class = np.array([sample.traffic_class for sample in samples])
        self._starts = np.cumsum(lengths) - lengths
        model = QueueModel.concatenate_models([sample.stations for sample in samples])
        self._model = model
        self._resample_sizes = resample_sizes
        station = np.arange(lengths.sum())
        station_class = np.repeat(route_class, lengths)
        self._streams = (station, station_class)
        previous = station - 1
        previous[self._starts] = NO_PREVIOUS_ELEMENT

        def build_baseline(waits: FloatArray) -> Baseline:
            terms = compute_ingress_terms(model, station, station_class, waits, resample_sizes)
            return Baseline(self._sum_by_route(terms), route_class, model.traffic)

        # The first axis of these three is the batch.
        self._tallies = np.concatenate([run.station_tallies for run in runs], axis=1)
        self._probe_sums = np.stack([run.probe_sums for run in runs], axis=1)
        self._counts = np.stack([run.delay_histogram.sum(axis=1) for run in runs], axis=1)
        self._is_size_biased = self._sum_by_route(np.isfinite(model.elements.max_bytes)) > 0

        analytic = model.compute_wait_moments(station, previous, station_class)
        measured, errors = compute_tallied_waits(self._tallies)
        self._ingresses = np.concatenate([sample.ingresses for sample in samples])
        weight = shrinkage_weight[self._ingresses]
        self._waits = shrink_waits(measured, analytic, weight)
        self._baseline = build_baseline(self._waits)
        moment_errors = compute_moment_errors(errors, measured, weight)
        self._wait_errors, self._variance_errors = map(self._sum_by_route, moment_errors)

        # Predictors of the variance: 1 / (independent probes), and relaxation time / duration.
        self._analytic = build_baseline(analytic)
        burst_size = 1 + model.mean_batch_position[self._starts, route_class]
        self._inverse_sample_size = burst_size / np.maximum(self._counts.sum(axis=0), 1)
        relaxation_time = model.relaxation_time[station, station_class]
        duration = np.repeat([run.duration for run in runs], lengths)
        serial = analytic[:, WAIT_MEAN] ** 2 * relaxation_time / duration
        squared_mean = self._analytic.mean**2
        self._serial_variance = self._sum_by_route(serial) / squared_mean
        self._mean_serial_variance = self._sum_by_route(serial * (1 - weight) ** 2) / squared_mean

    def _sum_by_route(self, per_station: FloatArray) -> FloatArray:
        return np.add.reduceat(per_station, self._starts)

    def _build_residuals(
        self,
        residual: FloatArray,
        errors: FloatArray,
        unit_variance: FloatArray,
        serial_variance: FloatArray,
        min_variance: float,
    ) -> ObservedResiduals:
        """Attach smoothed variances to `residual`, whose `errors` have shape (route, batch).

        The smoothing predictors, each known up to a factor, are `unit_variance` for one independent
        probe and `serial_variance` for the autocorrelation of the queues.
        """
        is_valid = self._counts.sum(axis=0) >= MIN_OBSERVED_PROBES
        predictors = np.array([unit_variance * self._inverse_sample_size, serial_variance])
        variance = compute_batch_variance(errors, axis=1)
        variance = _shrink_variances(variance * is_valid, predictors * is_valid)
        # Batch means cannot detect the transient of a run that the budget has cut short.
        transient_error = np.minimum(TRANSIENT_RELAXATION_TIMES * serial_variance, 100)
        variance += transient_error**2 + min_variance
        variance = np.where(is_valid, variance, _UNINFORMATIVE_VARIANCE)
        return ObservedResiduals(np.where(is_valid, residual, 0), variance)

    def compute_mean_residuals(self) -> ObservedResiduals:
        """Compute (measured mean - baseline mean) / baseline mean.

        The mean service time is known, so only waits are measured, unless loss is size-biased.
        """
        baseline = self._baseline
        analytic = self._analytic
        use_delays = self._is_size_biased
        waits, delays, _ = np.moveaxis(self._probe_sums, -1, 0)
        measured, errors = estimate_batch_ratio(self._counts, np.where(use_delays, delays, waits))
        expected = np.where(use_delays, baseline.mean, baseline.mean_wait)
        residual = (measured - expected) / baseline.mean
        errors = (errors.T - (1 + residual[:, None]) * self._wait_errors) / baseline.mean[:, None]
        variance = np.where(use_delays, analytic.variance, analytic.terms[:, WAIT_VARIANCE])
        variance /= analytic.mean**2
        return self._build_residuals(residual, errors, variance, self._mean_serial_variance, 1e-12)

    def compute_jitter_residuals(self) -> ObservedResiduals:
        """Compute (measured SD - baseline SD) / jitter scale."""
        analytic = self._analytic
        scale = compute_jitter_scale(self._baseline)
        moments, errors = estimate_batch_ratio(self._counts[..., None], self._probe_sums[..., 1:])
        mean, second_moment = moments.T
        sd = np.sqrt(np.maximum(second_moment - mean**2, 0))
        baseline_sd = np.sqrt(self._baseline.variance)
        errors = (errors[..., 1] - 2 * mean * errors[..., 0]).T / (sd + 1e-3 * scale)[:, None]
        errors = (errors - self._variance_errors / baseline_sd[:, None]) / (2 * scale[:, None])
        variance = analytic.variance + (analytic.terms[:, THIRD_CUMULANT] / analytic.variance) ** 2
        variance /= compute_jitter_scale(analytic) ** 2
        residual = (sd - baseline_sd) / scale
        return self._build_residuals(residual, errors, variance, self._serial_variance, 1e-10)

    def compute_quantile_residuals(self, network_waits: GeometricWaits) -> list[ObservedResiduals]:
        """Compute measured quantile / baseline quantile - 1 at each of QUANTILE_REGRESSION_LEVELS.

        The errors are Woodruff's: those of the empirical CDF, times the quantile function's slope.

        Args:
            network_waits: The waits at the network's ingresses, whose shapes the stations take.
        """
        batches = self._build_cumulative_histograms()
        pooled = batches.sum(axis=1)
        count = np.maximum(pooled[:, -1], 1)
        floor = np.array([run.histogram_floor for run in self._runs])
        offsets = QUANTILE_SLOPE_BANDWIDTH * np.array([-1, 0, 1])
        stencils = ndtr(ndtri(QUANTILE_REGRESSION_LEVELS)[:, None] + offsets)  # (level, 3)
        baselines = self._compute_baseline_quantiles(network_waits, stencils.ravel())
        baselines = baselines.T.reshape(*stencils.shape, -1)
        residuals = []
        for levels, (base_low, base, base_high) in zip(stencils, baselines, strict=True):
            positions = [histograms.find_quantile_position(pooled, level) for level in levels]
            low, value, high = (
                floor * histograms.convert_position_to_value(position, CHANNEL_HISTOGRAM_BITS)
                for position in positions
            )
            count_below = histograms.count_below(batches, positions[1][:, None])
            slope = (high - low) / (levels[2] - levels[0]) / value
            errors = (slope / count)[:, None] * (levels[1] * self._counts.T - count_below)
            ratio = value / base
            errors = (errors - self._compute_quantile_errors(base)) * ratio[:, None]
            variances = (((base_high - base_low) / base) ** 2, self._serial_variance)
            residuals.append(
                self._build_residuals(ratio - 1, errors, *variances, _QUANTIZATION_VARIANCE)
            )
        return residuals

    def _compute_baseline_quantiles(
        self, network_waits: GeometricWaits, levels: FloatArray
    ) -> FloatArray:
        convolution = RouteConvolution(
            network_waits.refit_rows(self._ingresses, self._waits),
            compute_wait_cumulants(self._waits, self._model.elements.has_finite_buffer),
            self._model,
            self._streams,
            self._resample_sizes,
        )
        station, _ = self._streams
        starts = np.append(self._starts, len(station))
        incidence = sparse.csr_array((np.ones(len(station)), station, starts))
        return convolution.compute_quantiles(incidence, self._baseline.traffic_class, levels)

    def _build_cumulative_histograms(self) -> IntArray:
        """Return cumulative probe counts, padded to a common shape (route, batch, bin)."""
        bin_count = max(run.delay_histogram.shape[1] for run in self._runs)
        counts: IntArray = np.zeros((*self._counts.T.shape, bin_count), np.int32)
        for row, run in zip(counts, self._runs, strict=True):
            row[:, : run.delay_histogram.shape[1]] = run.delay_histogram
        return np.cumsum(counts, axis=-1, out=counts)

    def _compute_quantile_errors(self, quantile: FloatArray) -> FloatArray:
        """Compute the relative errors of the baseline's `quantile`, shape (route, batch)."""
        baseline = self._baseline
        d_mean, d_variance = compute_quantile_gradient(quantile, baseline.mean, baseline.variance)
        return d_mean[:, None] * self._wait_errors + d_variance[:, None] * self._variance_errors

    def compute_hazard_residuals(self) -> ObservedResiduals:
        """Compute probe hazard / sum of station hazards - 1, for the routes with enough losses."""
        lost = np.stack([run.lost_probe_counts for run in self._runs], axis=1)
        probe_odds, probe_errors = estimate_batch_ratio(self._counts, lost)
        admitted = self._tallies[..., TALLY_ADMITTED]
        odds, errors = estimate_batch_ratio(admitted, self._tallies[..., TALLY_LOST])
        hazard = self._sum_by_route(np.log1p(odds))
        station_errors = self._sum_by_route((errors / (1 + odds)).T)
        errors = probe_errors.T / (1 + probe_odds[:, None]) - station_errors
        expected_losses = hazard * self._counts.sum(axis=0)
        is_valid = (expected_losses >= MIN_OBSERVED_LOSSES) & (hazard < MAX_OBSERVED_HAZARD)
        variance = compute_batch_variance(errors[is_valid], axis=1) / hazard[is_valid] ** 2
        variance = np.maximum(variance, 0.5 / expected_losses[is_valid])  # half the Poisson value
        return ObservedResiduals(np.log1p(probe_odds[is_valid]) / hazard[is_valid] - 1, variance)


def compute_jitter_scale(baseline: Baseline) -> FloatArray:
    """Compute the unit of jitter residuals: the SD of `baseline` plus a fraction of its mean."""
    return np.sqrt(baseline.variance) + JITTER_SCALE_MEAN_FRACTION * baseline.mean


def compute_moment_errors(
    errors: FloatArray, waits: FloatArray, weight: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the errors of the shrunk mean and variance of the wait, each (ingress, batch).

    By the delta method, the error of the variance m2 - m1^2 is e2 - 2 m1 e1.

    Args:
        errors: The errors e of the measured moments, shape (batch, ingress, 4).
        waits: The measured moments m, shape (ingress, 4).
        weight: The shrinkage weights, shape (ingress,).
    """
    mean_errors = errors[..., WAIT_MEAN]
    variance_errors = errors[..., WAIT_SECOND_MOMENT] - 2 * waits[:, WAIT_MEAN] * mean_errors
    return (weight * mean_errors).T.copy(), (weight * variance_errors).T.copy()


def compute_quantile_gradient(
    quantile: FloatArray, mean: FloatArray, variance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return d log(q) / d mean and d log(q) / d variance, for q = mean + z sd with z fixed.

    To bound them, z is clipped to [-1, 4], and the divisor q is at least the mean.

    Args:
        quantile: q, in seconds.
        mean: The distribution's mean, in seconds.
        variance: Its variance, in seconds squared.
    """
    scale = np.maximum(quantile, mean)
    sd = np.sqrt(variance)
    return 1 / scale, np.clip(quantile - mean, -sd, 4 * sd) / (2 * variance * scale)


def _shrink_variances(variances: FloatArray, predictors: FloatArray) -> FloatArray:
    """Shrink sample variances toward a generalized variance function, coefficients @ predictors.

    A run with a long busy period has both a high mean and a high sample variance, so weights from
    the sample variances would bias the fit downward. The function is a gamma regression with an
    identity link on `predictors`, shape (2, route). Precise runs keep their own variances.
    """
    predictors = predictors + 1e-30
    coefficients = np.ones(len(predictors))
    for _ in range(30):  # multiplicative updates, with outlying ratios clipped at 10
        fitted = coefficients @ predictors + MIN_DENOMINATOR
        ratio = np.minimum(variances / fitted, 10)
        coefficients *= np.sqrt((predictors @ (ratio / fitted)) / (predictors @ (1 / fitted)))
    fitted = coefficients @ predictors
    return fitted + (variances - fitted) / (1 + fitted / VARIANCE_SMOOTHING_THRESHOLD**2)
