"""Percentiles, jitter and the fraction in time, with the omitted backlog restored.

Each has two estimates: the run's value plus the difference between two models, and the restored
model's own value. The one with the narrower interval is reported.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from netstrata.analysis.calibration_constants import (
    CORRECTION_RELATIVE_ERROR,
)
from netstrata.analysis.output.intervals import IntervalArray
from netstrata.analysis.overload.mixtures import (
    BacklogMixtures,
    DelayMixtures,
    compute_shape_error,
)
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.numerics import divide_safely

_NORMAL_RANGE_SCORE = 2.0  # the score at which a deadline's shape error is evaluated


def restore_quantile(
    quantile: IntervalArray, mixtures: BacklogMixtures, level: float
) -> IntervalArray:
    """Shift the run's `quantile`, or take it from the model if that is more precise."""
    restored = mixtures.restored
    reported = mixtures.reported
    value = restored.compute_quantile(level)
    shift = value - reported.compute_quantile(level)
    location_error, shape_error = mixtures.compute_quantile_errors(level)

    def compute_limits(errors: FloatArray) -> FloatArray:
        limits = zip((-1, 1), mixtures.compute_level_limits(level), strict=True)
        return np.array([restored.shift_means(s * errors).compute_quantile(p) for s, p in limits])

    # The run's distribution at a critical queue is removed as if it were normal.
    removal_error = compute_shape_error(reported.deviation, abs(ndtri(level)))
    shift_error = mixtures.is_changed * shape_error + (restored.shape_index > 0) * removal_error
    errors = np.abs(compute_limits(location_error + shift_error) - value)
    errors += CORRECTION_RELATIVE_ERROR * np.abs(shift)
    low, high = (quantile.add_offset(shift, error) for error in errors)
    shifted = IntervalArray(low.value, low.low, high.high)
    limits = compute_limits(location_error + mixtures.local_error + shape_error)
    is_changed = restored.average_entries(mixtures.is_changed) > 0
    return select_narrower(shifted, IntervalArray(value, *limits), is_changed)


def restore_jitter(jitter: IntervalArray, mixtures: BacklogMixtures) -> IntervalArray:
    """Add the change in variance to the run's `jitter`."""
    restored = mixtures.restored
    variance = restored.compute_variance()
    shift = variance - mixtures.reported.compute_variance()
    is_shaped = restored.shape_index > 0
    offsets = np.abs(restored.mean - restored.average_entries(restored.mean)[restored.row])
    error = restored.average_entries(
        2 * mixtures.mean_error * (offsets + is_shaped * restored.deviation)
        + 2 * is_shaped * mixtures.mean_error**2
        + mixtures.variance_error
        + mixtures.weight_error
        * np.abs(offsets**2 + restored.deviation**2 - variance[restored.row])
    )
    shifted = IntervalArray(*np.square(jitter)).add_offset(shift, error)
    error += restored.average_entries(
        2 * mixtures.local_error * offsets + mixtures.local_deviation**2
    )
    modeled = IntervalArray(variance, variance - error, variance + error)
    is_changed = restored.average_entries(mixtures.is_changed) > 0
    return IntervalArray(*np.sqrt(select_narrower(shifted, modeled, is_changed)))


def restore_in_time(
    in_time: IntervalArray,
    mixtures: BacklogMixtures,
    class_deadlines: FloatArray,
    loss_error: FloatArray,
) -> IntervalArray:
    """Correct the run's fraction, or take it from the model if that is more precise.

    Args:
        in_time: The run's fraction of messages in time, by mixture.
        mixtures: The models of those mixtures.
        class_deadlines: The deadline of each traffic class, in seconds; NaN for none.
        loss_error: The half-width of each mixture's restored loss.
    """
    deadlines = class_deadlines[mixtures.traffic]
    has_deadline = ~np.isnan(deadlines)

    def compute_fraction(model: DelayMixtures, shifts: FloatArray | float) -> FloatArray:
        """Return the fraction of the sent messages; `shifts` change only the deadlines."""
        cdf = model.compute_entry_cdf(np.nan_to_num(deadlines) + shifts)
        sent = model.average_entries(has_deadline / model.delivery)
        return divide_safely(model.average_entries(has_deadline * cdf), sent)

    def compute_error(model: DelayMixtures, errors: FloatArray) -> FloatArray:
        fractions = [compute_fraction(model, sign * errors) for sign in (0, -1, 1)]
        return np.abs(np.array(fractions) - fractions[0]).max(axis=0)

    restored = mixtures.restored
    reported = mixtures.reported
    value = compute_fraction(restored, 0)
    shift = value - compute_fraction(reported, 0)
    errors = np.add(*mixtures.compute_quantile_errors(ndtr(_NORMAL_RANGE_SCORE)))
    reported_errors = compute_shape_error(reported.deviation, _NORMAL_RANGE_SCORE)
    is_changed = mixtures.is_changed
    error = compute_error(restored, is_changed * errors)
    corrected = in_time.add_offset(
        shift, error + compute_error(reported, is_changed * reported_errors)
    )
    error = compute_error(restored, errors) + loss_error
    modeled = IntervalArray(value, value - error, value + error)
    is_modeled = (corrected.high - corrected.low > 2 * error) | (np.abs(shift) > 2 * error)
    is_modeled &= (restored.average_entries(is_changed) > 0) & ~np.isnan(in_time.value)
    return IntervalArray(*np.clip(np.where(is_modeled, modeled, corrected), 0, 1))


def select_narrower(
    shifted: IntervalArray, modeled: IntervalArray, is_changed: BoolArray
) -> IntervalArray:
    """Select `modeled` where `is_changed` and its interval is narrower. NaN stays NaN."""
    is_modeled = is_changed & (modeled.high - modeled.low < shifted.high - shifted.low)
    return IntervalArray(*np.maximum(np.where(is_modeled, modeled, shifted), 0))
