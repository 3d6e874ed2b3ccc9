"""Overflow probabilities that are too small to count: sampled ones, and the corrected baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import (
    BASELINE_LOSS_ERROR,
    MIN_EFFECTIVE_TRIALS,
    MIN_SAMPLED_LOSS,
    OMITTED_UPSTREAM_ERROR,
    WEIGHT_SKEW_INFLATION,
)
from netstrata.analysis.output.run_statistics import OverflowStatistics
from netstrata.analysis.queueing.loss_baseline import LossBaseline
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.network.routed_network import RoutedNetwork

# Sampled losses that shrink an ingress's estimate toward that of its queue.
_PRIOR_EVENT_COUNT = 0.5
# A run of this many trials with too few losses is evidence that the loss is small.
_MIN_CONCLUSIVE_TRIALS = 200
_UNRESOLVED_LIMIT_FACTOR = 30
# The tilts do not align phases, so a sampled loss must exceed `phase_loss` by this factor.
_PHASE_LOSS_MARGIN = 100
_MAX_RELATIVE_ERROR = 3.0
# The prior of the regression that corrects the baseline.
_PRIOR_SLOPE_ERROR = 0.3
_PRIOR_POINT_COUNT = 4


class QueueSample(NamedTuple):
    """The importance sampler's result for one queue.

    Attributes:
        queue: Its index in `LossBaseline.queue`.
        element: Its element.
        omitted_fraction: The fraction of the element's load that passes unmodeled elements.
        statistics: The result.
    """

    queue: int
    element: int
    omitted_fraction: float
    statistics: OverflowStatistics


@dataclass(frozen=True, eq=False)
class RareLosses:
    """Estimates of the probability of overflow. Arrays are by ingress.

    Attributes:
        queue: An index that is equal for the ingresses of one queue.
        value: The estimate; 0 where there is only a limit.
        relative_error: Its relative standard error, common to the queue; infinite without a value.
        own_error: A further standard error, independent between ingresses.
        event_weight: What one more sampled loss would add to `value`.
        limit: An upper limit on what the loss may be beyond the interval of `value`.
        size_ratio: The mean size of a lost message, relative to its class's mean.
    """

    queue: IntArray
    value: FloatArray
    relative_error: FloatArray
    own_error: FloatArray
    event_weight: FloatArray
    limit: FloatArray
    size_ratio: FloatArray


def estimate_rare_losses(
    network: RoutedNetwork, baseline: LossBaseline, samples: Sequence[QueueSample]
) -> RareLosses:
    """Combine `samples` with the `baseline` of `network`, which they correct at other queues."""
    zeros = np.zeros(len(baseline.loss))
    losses = RareLosses(
        queue=baseline.queue,
        value=baseline.loss.copy(),
        relative_error=np.full(len(zeros), np.inf),
        own_error=zeros.copy(),
        event_weight=zeros.copy(),
        limit=baseline.limit.copy(),
        size_ratio=baseline.size_ratio.copy(),
    )
    points = [_apply_sample(network, baseline, sample, losses) for sample in samples]
    observed = np.array([each for each in points if each]).reshape(-1, 2)
    slope, slope_error, residual_sd = _fit_correction(observed)

    rows = np.isinf(losses.relative_error) & baseline.has_value
    is_exact_model = (
        baseline.is_direct & ~network.elements.has_multiple_queues[network.ingresses.element]
    )
    network_error = np.hypot(residual_sd, slope_error * baseline.smoothing)
    error = np.where(is_exact_model, _compute_direct_error(network, baseline), network_error)
    losses.relative_error[rows] = np.minimum(error, _MAX_RELATIVE_ERROR)[rows]
    losses.value[rows] *= np.exp(slope * baseline.smoothing[rows])
    is_resolved = rows & is_exact_model & (error < BASELINE_LOSS_ERROR)
    losses.limit[is_resolved & (baseline.loss > MIN_SAMPLED_LOSS)] = 0
    return losses


def _apply_sample(
    network: RoutedNetwork, baseline: LossBaseline, sample: QueueSample, losses: RareLosses
) -> tuple[float, float] | None:
    """Write `sample` into `losses`. Return its covariate and log ratio to the baseline, if any."""
    ingresses = network.ingresses
    statistics = sample.statistics
    is_in_queue = baseline.queue[ingresses.element == sample.element] == sample.queue
    rows = np.flatnonzero(baseline.queue == sample.queue)
    rate = ingresses.rate[rows] / network.elements.member_count[sample.element]
    loss_rate = statistics.loss_rate[is_in_queue]
    pooled = loss_rate.sum() / rate.sum()
    if pooled < _PHASE_LOSS_MARGIN * baseline.phase_loss[rows[0]] or not statistics.trial_count:
        return None
    if statistics.relative_variance > 1 / MIN_EFFECTIVE_TRIALS:
        if baseline.has_value[rows[0]] and statistics.trial_count >= _MIN_CONCLUSIVE_TRIALS:
            limit = max(_UNRESOLVED_LIMIT_FACTOR * pooled, MIN_SAMPLED_LOSS)
            losses.limit[rows] = np.minimum(baseline.limit[rows], limit)
            losses.value[rows] = np.minimum(pooled, losses.limit[rows])
            losses.relative_error[rows] = _MAX_RELATIVE_ERROR
        return None

    prior_rate = _PRIOR_EVENT_COUNT * statistics.event_rate
    exposure = rate + prior_rate / pooled
    losses.value[rows] = (loss_rate + prior_rate) / exposure
    losses.own_error[rows] = np.sqrt(statistics.ingress_variance[is_in_queue]) / exposure
    losses.event_weight[rows] = statistics.event_rate / exposure
    model_error = OMITTED_UPSTREAM_ERROR * sample.omitted_fraction * np.log(pooled)
    sampling_error = WEIGHT_SKEW_INFLATION * np.sqrt(statistics.relative_variance)
    losses.relative_error[rows] = np.hypot(sampling_error, model_error)
    losses.limit[rows] = 0
    sizes = np.array([each.size.compute_moment(1) for each in network.study.traffic])
    byte_rate = statistics.lost_byte_rate[is_in_queue] / sizes[ingresses.traffic[rows]]
    prior_bytes = prior_rate * baseline.size_ratio[rows]
    losses.size_ratio[rows] = (byte_rate + prior_bytes) / (loss_rate + prior_rate)
    analytic = rate @ baseline.loss[rows] / rate.sum()
    return (baseline.smoothing[rows[0]], np.log(pooled / analytic)) if analytic else None


def _fit_correction(points: FloatArray) -> tuple[float, float, float]:
    """Regress log ratios on the covariate. Return the slope, its error and the residual SD."""
    covariate, log_ratio = points.T
    precision = covariate @ covariate + _PRIOR_SLOPE_ERROR**-2
    slope = min(covariate @ log_ratio / precision, 0)
    residuals = log_ratio - slope * covariate
    prior_sum = _PRIOR_POINT_COUNT * BASELINE_LOSS_ERROR**2
    sd = np.sqrt((residuals @ residuals + prior_sum) / (len(residuals) + _PRIOR_POINT_COUNT))
    return float(slope), float(sd / np.sqrt(precision)), float(sd)


def _compute_direct_error(network: RoutedNetwork, baseline: LossBaseline) -> FloatArray:
    """Return the baseline's relative error at a FIFO queue of direct arrivals.

    The formula's error vanishes with the idle fraction, but its division among classes does not.
    """
    element = network.ingresses.element
    has_classes: BoolArray = np.bincount(element)[element] > 1
    error = 0.03 + 2 * baseline.idle_fraction + 0.3 * (baseline.size_ratio > 1.01)
    return error + 0.6 * has_classes
