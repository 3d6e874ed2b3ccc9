"""The delay distribution, as quantiles at fixed levels."""

from collections.abc import Collection, Iterable

import numpy as np

from netstrata.analysis.estimator.estimated_metrics import EstimationContext
from netstrata.analysis.output.intervals import IntervalArray
from netstrata.analysis.output.simulated_metrics import MeasurementContext
from netstrata.results.metric_types.base import Metric
from netstrata.results.metric_types.percentile import Percentile

TAIL_LEVELS = (0.01, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.975, 0.99, 0.997, 0.999)
_DECADE_LEVELS = (0.9999, 0.99999, 0.999999)


def select_tail_levels(metrics: Iterable[Metric]) -> list[float]:
    """Return TAIL_LEVELS, the levels of the percentiles in `metrics`, and the decades between."""
    levels = {*TAIL_LEVELS, *(metric.level for metric in metrics if isinstance(metric, Percentile))}
    return sorted(levels | {level for level in _DECADE_LEVELS if level < max(levels)})


def estimate_tail(
    context: EstimationContext, levels: Iterable[float]
) -> dict[float, IntervalArray]:
    """Estimate the quantiles of each route mixture of `context` at `levels`."""
    return {level: context.distributions.estimate_quantile_interval(level) for level in levels}


def order_quantiles(
    quantiles: dict[float, IntervalArray], fixed_levels: Collection[float]
) -> dict[float, IntervalArray]:
    """Shift each interval of `quantiles` that crosses the value at one of `fixed_levels`."""
    ordered = {}
    for level, interval in quantiles.items():
        value = interval.value
        for fixed_level in fixed_levels:
            bound = np.minimum if level < fixed_level else np.maximum
            value = bound(value, quantiles[fixed_level].value)
        ordered[level] = IntervalArray(value, *(x + value - interval.value for x in interval[1:]))
    return ordered


def measure_tail(
    context: MeasurementContext, levels: Iterable[float]
) -> dict[float, IntervalArray]:
    """Measure the quantiles of each row of `context` at `levels`."""
    return {level: Percentile(100 * level).measure_interval(context) for level in levels}
