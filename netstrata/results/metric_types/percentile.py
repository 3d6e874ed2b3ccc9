"""A percentile of the delay of the delivered messages.

Measured percentiles have Woodruff's (1952) intervals: the confidence interval of the distribution
function at the quantile is mapped to times through the inverse of the histogram.
"""

from collections.abc import Iterable
from numbers import Real

import numpy as np

from netstrata.analysis.calibration_constants import (
    MIN_MESSAGE_COUNT,
    MIN_TAIL_EVENT_COUNT,
    MIN_TAIL_MESSAGE_COUNT,
    POINT_MASS_BIN_RATIO,
)
from netstrata.analysis.estimator.estimated_metrics import EstimationContext
from netstrata.analysis.output import histograms
from netstrata.analysis.output.intervals import IntervalArray
from netstrata.analysis.output.simulated_metrics import MeasurementContext
from netstrata.common.arrays import FloatArray
from netstrata.common.errors import InputError
from netstrata.common.numerics import compute_batch_variance, divide_safely
from netstrata.common.text import quote_value
from netstrata.results.metric_types.base import Metric

MIN_PERCENTILE = 0.1
MAX_PERCENTILE = 99.99999
_MAX_PERCENTILE_COUNT = 100
_FAR_TAIL = 0.009  # beyond p1 and p99


class Percentile(Metric):
    """The percentile at `percent`, in (0, 100). `Percentile(99.9)` is named "p99.9"."""

    unit = "time"
    includes_propagation = True

    def __init__(self, percent: float, *, has_path_interval: bool = True) -> None:
        self.name = f"p{percent:.12g}"
        self.level = round(percent / 100, 14)
        self.has_path_interval = has_path_interval

    def estimate_interval(self, context: EstimationContext) -> IntervalArray:
        if context.is_per_demand and not self.has_path_interval:
            value = context.distributions.estimate_quantile(self.level)
            return context.mask_starved(IntervalArray.from_exact(value))
        return context.mask_starved(context.distributions.estimate_quantile_interval(self.level))

    def measure_interval(self, context: MeasurementContext) -> IntervalArray:
        level = self.level
        count = context.batch_means.effective_delivered_count
        tail = min(level, 1 - level)
        is_known = count * tail >= MIN_TAIL_MESSAGE_COUNT
        if context.is_per_demand:
            # Autocorrelation is assumed to inflate this variance as it does that of the mean.
            variance = level * (1 - level) * context.inverse_effective_sample_size
            is_known &= count >= MIN_MESSAGE_COUNT
        else:
            variance = _estimate_cdf_variance(context, level, count)
        if tail < _FAR_TAIL:  # The messages of one congestion period count as one observation.
            is_known &= tail**2 >= MIN_TAIL_EVENT_COUNT * variance
        positions = _invert_cdf_interval(context, level, context.critical_value * np.sqrt(variance))
        is_known &= positions[0] < context.cumulative_counts.shape[-1] - 1  # the overflow bin
        return IntervalArray(*map(context.convert_to_delay, positions)).mask_unknown(is_known)


def parse_percentiles(percentiles: object) -> tuple[float, ...]:
    """Validate the `percentiles` option, and return its distinct values in ascending order."""
    if isinstance(percentiles, str | bytes) or not isinstance(percentiles, Iterable):
        raise InputError(
            f"`percentiles` is {quote_value(percentiles)}, but must be a list, such as [99.9]."
        )
    values = set()
    for percent in percentiles:
        is_number = isinstance(percent, Real) and not isinstance(percent, bool)
        if not (is_number and MIN_PERCENTILE <= percent <= MAX_PERCENTILE):
            raise InputError(
                f"`percentiles` has {quote_value(percent)}, but takes numbers from "
                f"{MIN_PERCENTILE} to {MAX_PERCENTILE}: 99.9 means p99.9."
            )
        values.add(round(float(percent), 10))
        if len(values) > _MAX_PERCENTILE_COUNT:
            raise InputError(f"`percentiles` takes at most {_MAX_PERCENTILE_COUNT} values.")
    return tuple(sorted(values))


def _estimate_cdf_variance(
    context: MeasurementContext, level: float, count: FloatArray
) -> FloatArray:
    """Estimate by batch means the variance of each domain's CDF at its quantile."""
    batches = context.batch_cumulative_counts
    pooled = context.cumulative_counts
    below = histograms.count_below(batches, histograms.find_quantile_position(pooled, level))
    residuals = divide_safely(level * batches[..., -1] - below, pooled[:, -1])
    binomial_variance = level * (1 - level) / np.maximum(count, 1)
    return np.maximum(compute_batch_variance(residuals, axis=0), binomial_variance / 2)


def _invert_cdf_interval(
    context: MeasurementContext, level: float, half_width: FloatArray
) -> list[FloatArray]:
    """Return the bin positions of the quantile and its limits, from the CDF's `half_width`."""
    cumulative = context.cumulative_counts
    # The log-odds scale keeps the interval within (0, 1).
    odds = level / (1 - level)
    factor = np.exp(np.minimum(half_width / (level * (1 - level)), 20))
    value, low, high = (
        histograms.find_tail_quantile_position(cumulative, shifted / (1 + shifted))
        for shifted in (odds, odds / factor, odds * factor)
    )
    # A point mass may lie anywhere in its bin. A domain's bins are narrow, so all are taken whole.
    edges = [np.minimum(np.floor(value) + step, cumulative.shape[-1]) for step in range(3)]
    count, next_count = np.diff([histograms.count_below(cumulative, e) for e in edges], axis=0)
    is_rounded = (not context.is_per_demand) | (count > POINT_MASS_BIN_RATIO * next_count)
    low = np.where(is_rounded, np.floor(low), low)
    return [value, low, np.where(is_rounded, np.ceil(high), high)]
