"""Mixtures of routes' delay distributions, with and without the omitted backlog.

A route's delay is modeled by its mean, its standard deviation and a shape. The shape is normal,
unless the route has critical queues: then it is that of the sum of their waits. Where the backlog
shifts a quantile only slightly, the models give just that shift, and their shape error cancels.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit, logit, ndtr, ndtri

from netstrata.analysis.calibration_constants import (
    DISPERSION_ERROR,
    MAX_BACKLOG_CORRELATION,
    NORMAL_SHAPE_ERROR,
)
from netstrata.analysis.overload.delays import IngressDelays, compute_wait_dispersion
from netstrata.analysis.overload.losses import RestoredLosses
from netstrata.analysis.overload.reduced_run import ReducedRun
from netstrata.analysis.queueing.diffusion import compute_fill_quantiles
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.numerics import divide_safely
from netstrata.network.routes import Routes

_SCORES = np.linspace(-6.5, 6.5, 261)  # the normal scores at which shapes are tabulated
_LEVELS = ndtr(_SCORES)
_NODE_WEIGHTS = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()
_TABULATION_ERROR = 0.003  # of a shape's quantiles, in standard deviations
_BISECTION_STEP_COUNT = 40
_MIN_RELATIVE_DEVIATION = 1e-9  # of the mean: keeps a constant delay's distribution continuous


@dataclass(frozen=True, eq=False)
class DelayMixtures:
    """One entry per pair of a mixture and a route, sorted by mixture. Times are in seconds.

    Attributes:
        row: The index of the mixture.
        weight: The route's weight in it. The weights of a mixture sum to 1.
        delivery: The route's delivery probability.
        mean: The route's mean delay, including propagation.
        deviation: Its standard deviation.
        shape_index: Its row in `shapes`.
        shapes: Standardized quantiles at `_SCORES`. Row 0 is the normal distribution.
        row_count: The number of mixtures.
    """

    row: IntArray
    weight: FloatArray
    delivery: FloatArray
    mean: FloatArray
    deviation: FloatArray
    shape_index: IntArray
    shapes: FloatArray
    row_count: int

    def average_entries(self, values: FloatArray) -> FloatArray:
        """Average the per-entry `values` by mixture."""
        return np.bincount(self.row, self.weight * values, self.row_count)

    def shift_means(self, shifts: FloatArray) -> "DelayMixtures":
        """Return the mixtures with the per-entry `shifts`, in seconds."""
        return replace(self, mean=self.mean + shifts)

    def compute_variance(self) -> FloatArray:
        """Compute the variance of each mixture."""
        offsets = self.mean - self.average_entries(self.mean)[self.row]
        return self.average_entries(offsets**2 + self.deviation**2)

    def compute_entry_cdf(self, times: FloatArray) -> FloatArray:
        """Compute each entry's probability of a delay of at most its value in `times`."""
        scores = (times - self.mean) / self.deviation
        for index, entries in self._shaped_entries:
            scores[entries] = np.interp(scores[entries], self.shapes[index], _SCORES, -40, 40)
        return ndtr(scores)

    def compute_quantile(self, level: FloatArray | float) -> FloatArray:
        """Compute each mixture's quantile at the probability `level`, which may vary by mixture."""
        scores = np.broadcast_to(ndtri(level), self.row_count)[self.row]
        for index, entries in self._shaped_entries:
            scores[entries] = np.interp(scores[entries], _SCORES, self.shapes[index])
        quantiles = self.mean + self.deviation * scores
        low: FloatArray = np.full(self.row_count, np.inf)
        high: FloatArray = np.full(self.row_count, -np.inf)
        np.minimum.at(low, self.row, quantiles)
        np.maximum.at(high, self.row, quantiles)
        low[np.isinf(low)] = high[np.isinf(high)] = np.nan
        for _ in range(_BISECTION_STEP_COUNT if (low < high).any() else 0):
            middle = (low + high) / 2
            is_below = self.average_entries(self.compute_entry_cdf(middle[self.row])) < level
            low = np.where(is_below, middle, low)
            high = np.where(is_below, high, middle)
        return high

    @cached_property
    def _shaped_entries(self) -> list[tuple[int, IntArray]]:
        indices = range(1, len(self.shapes))
        return [(index, np.flatnonzero(self.shape_index == index)) for index in indices]


@dataclass(frozen=True, eq=False)
class BacklogMixtures:
    """The same mixtures with the study's buffers, and as the run reports them.

    Attributes:
        restored: With the study's buffers.
        reported: With the reduced buffers, plus the fixed waits that the run adds.
        traffic: The traffic class of each entry.
        is_changed: Whether the two models of each entry differ.
        mean_error: The half-width of each entry's restored mean, in seconds.
        weight_error: The relative half-width of each entry's weight, from its loss.
        variance_error: The half-width of its backlogs' variance, whose terms may be correlated.
        local_error: That of the part of that mean that the run measures.
        local_deviation: The part of its restored standard deviation that the run measures.
    """

    restored: DelayMixtures
    reported: DelayMixtures
    traffic: IntArray
    is_changed: BoolArray
    mean_error: FloatArray
    weight_error: FloatArray
    variance_error: FloatArray
    local_error: FloatArray
    local_deviation: FloatArray

    def compute_level_limits(self, level: float) -> list[FloatArray]:
        """Return, by mixture, the limits of `level` under the error of the weights."""
        restored = self.restored
        log_odds_error = restored.average_entries(2 * (1 - restored.weight) * self.weight_error)
        return [expit(logit(level) + sign * np.minimum(log_odds_error, 5)) for sign in (-1, 1)]

    def compute_quantile_errors(self, level: float) -> tuple[FloatArray, FloatArray]:
        """Return each entry's half-widths at `level`: of its location, and of its shape."""
        score = abs(ndtri(level))
        is_shaped = self.restored.shape_index > 0
        location_error = self.mean_error * (1 + is_shaped * score**2 / 2)
        location_error += is_shaped * _TABULATION_ERROR * self.restored.deviation
        location_error += score * self.variance_error / (2 * self.restored.deviation)
        # The part that is not normal matters less, the more other variance it is convolved with.
        local_fraction = np.where(is_shaped, 1, self.local_deviation / self.restored.deviation)
        return location_error, compute_shape_error(self.local_deviation, score, local_fraction)


def compute_shape_error(
    deviation: FloatArray, score: float, variance_fraction: FloatArray | float = 1.0
) -> FloatArray:
    """Bound the error of a normal quantile at `score`, for a delay of standard `deviation`."""
    return NORMAL_SHAPE_ERROR * deviation * (1 + variance_fraction * score**2)


def build_backlog_mixtures(
    delays: IngressDelays,
    losses: RestoredLosses,
    fixed_waits: FloatArray,
    routes: Routes,
    weights: sparse.csr_array,
) -> BacklogMixtures:
    """Build both models of some mixtures of routes.

    Args:
        delays: The restored delay of each ingress.
        losses: Its restored loss.
        fixed_waits: The wait that the run's statistics add at each ingress, in seconds.
        routes: The routes.
        weights: The rate at which each route sends, with a row per mixture.
    """
    run = losses.run
    entries = weights.tocoo()
    row_count = weights.shape[0]

    def sum_along_routes(values: FloatArray) -> FloatArray:
        return (routes.incidence @ values)[entries.col]

    def build_mixtures(mean: FloatArray, variance: FloatArray, loss: FloatArray) -> DelayMixtures:
        delivery = np.maximum(np.exp(sum_along_routes(np.log1p(-loss))), 1e-100)
        weight = entries.data * delivery
        weight = divide_safely(weight, np.bincount(entries.row, weight, row_count)[entries.row])
        mean = sum_along_routes(mean + run.network.ingress_propagation)
        deviation = np.hypot(np.sqrt(sum_along_routes(variance)), _MIN_RELATIVE_DEVIATION * mean)
        shape_index = np.zeros(len(mean), int)
        return DelayMixtures(
            entries.row, weight, delivery, mean, deviation, shape_index, _SCORES[None], row_count
        )

    variance = delays.local_variance + delays.backlog_variance + delays.diffusion_variance
    restored = build_mixtures(delays.mean, variance, losses.probabilities[0])
    reported = build_mixtures(
        delays.reduced_mean + fixed_waits, delays.reduced_variance, losses.reduced_loss
    )
    shape_index, shapes = _tabulate_shapes(run, routes)
    is_shaped = shape_index[entries.col] > 0
    local_variance = sum_along_routes(delays.local_variance)
    local_variance += is_shaped * sum_along_routes(delays.backlog_variance)
    omitted_variance = delays.backlog_variance + delays.diffusion_variance
    max_covariance = sum_along_routes(omitted_variance**0.5) ** 2 - sum_along_routes(
        omitted_variance
    )
    scaling = (delays.diffusion_variance == 0) * np.abs(
        delays.local_variance - delays.reduced_variance
    )
    dispersion_error = sum_along_routes(DISPERSION_ERROR * delays.backlog_variance + scaling)
    return BacklogMixtures(
        restored=replace(restored, shape_index=shape_index[entries.col], shapes=shapes),
        reported=reported,
        traffic=run.network.study.demands.traffic[routes.demand][entries.col],
        is_changed=sum_along_routes(np.abs(delays.mean - delays.reduced_mean) + fixed_waits) > 0,
        mean_error=sum_along_routes(delays.mean_error),
        weight_error=sum_along_routes(losses.delivery_errors),
        variance_error=dispersion_error + MAX_BACKLOG_CORRELATION * np.abs(max_covariance),
        local_error=sum_along_routes(delays.local_error),
        local_deviation=np.sqrt(local_variance),
    )


def _tabulate_shapes(run: ReducedRun, routes: Routes) -> tuple[IntArray, FloatArray]:
    """Return each route's shape index, and a shape for each distinct set of critical queues."""
    queue = run.network.ingresses.element_class_index
    ingresses = np.flatnonzero(run.is_diffusive[queue])
    if not len(ingresses):
        return np.zeros(len(routes.key), int), _SCORES[None]
    parameters = [run.tilts[0], run.reduction.original.drain_time, compute_wait_dispersion(run)]
    distinct, queue_index = np.unique(
        np.array(parameters)[:, *queue].T[ingresses], axis=0, return_inverse=True
    )
    waits = [_tabulate_wait(*row) for row in distinct]
    counts = routes.incidence[:, ingresses] @ np.eye(len(distinct), dtype=np.int8)[queue_index]
    padded = np.vstack([np.zeros(len(distinct)), counts]).astype(int)  # row 0 has no such queue
    combinations, shape_index = np.unique(padded, axis=0, return_inverse=True)
    shapes = [_SCORES]
    for combination in combinations[1:]:
        total, *others = (waits[index] for index in np.repeat(range(len(waits)), combination))
        for other in others:
            total = _convolve_quantiles(total, _span_times(total + other), other)
        centered = total - total @ _NODE_WEIGHTS
        shapes.append(centered / np.sqrt(centered**2 @ _NODE_WEIGHTS))
    return shape_index[1:], np.array(shapes)


def _tabulate_wait(tilt: float, drain_time: float, dispersion: float) -> FloatArray:
    """Tabulate the quantiles of the time to send a backlog with the density of `tilt`."""
    quantiles = drain_time * compute_fill_quantiles(tilt, _LEVELS)
    # In an underloaded queue, the exponential tail already includes the variance of that time.
    if not dispersion or tilt < -30:
        return quantiles
    times = _span_times(np.maximum(quantiles + np.sqrt(dispersion * quantiles) * _SCORES, 0))
    return _convolve_quantiles(quantiles, times, np.outer(np.sqrt(dispersion * times), _SCORES))


def _span_times(times: FloatArray) -> FloatArray:
    """Return `times` and as many evenly spaced ones, in ascending order."""
    return np.union1d(times, np.linspace(times.min(), times.max(), len(times)))


def _convolve_quantiles(
    quantiles: FloatArray, times: FloatArray, addends: FloatArray
) -> FloatArray:
    """Tabulate the quantiles of X + Y.

    Args:
        quantiles: Those of X, at `_SCORES`.
        times: Ascending values that span the range of the sum.
        addends: The quantiles of Y at `_SCORES`: one row, or a row for each of `times`.
    """
    remainders = times[:, None] - addends
    cdf = ndtr(np.interp(remainders, quantiles, _SCORES, -40, 40)) @ _NODE_WEIGHTS
    scores = np.maximum.accumulate(ndtri(np.clip(cdf, 1e-15, 1 - 1e-15)))
    return np.interp(_SCORES, scores, times)
