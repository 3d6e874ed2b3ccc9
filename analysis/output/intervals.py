"""Arrays of values with confidence intervals."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtrit

from netstrata.analysis.calibration_constants import DEGREES_OF_FREEDOM
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.numerics import divide_safely

# The largest half-width on the logarithmic scale, which prevents overflow.
MAX_LOG_HALF_WIDTH = 30


class IntervalArray(NamedTuple):
    """Point estimates with confidence limits. NaN marks a value with too little data.

    Attributes:
        value: The point estimates.
        low: The lower confidence limits.
        high: The upper confidence limits.
    """

    value: FloatArray
    low: FloatArray
    high: FloatArray

    @classmethod
    def from_exact(cls, value: FloatArray) -> "IntervalArray":
        """Create intervals of zero width at `value`."""
        return cls(value, value, value)

    def add_offset(
        self, offset: FloatArray, half_width: FloatArray | float = 0.0
    ) -> "IntervalArray":
        """Add an independent `offset`, whose `half_width` (default 0) adds in quadrature."""
        below, above = (np.hypot(limit - self.value, half_width) for limit in (self.low, self.high))
        value = self.value + offset
        return IntervalArray(value, np.maximum(value - below, 0), value + above)

    def mask_unknown(self, is_known: BoolArray) -> "IntervalArray":
        """Replace the entries with NaN where `is_known` is false."""
        return IntervalArray(*(np.where(is_known, array, np.nan) for array in self))

    def compute_complement(self) -> "IntervalArray":
        """Compute the intervals of 1 minus the values."""
        return IntervalArray(1 - self.value, 1 - self.high, 1 - self.low)


def compute_t_critical_value(confidence: float) -> float:
    """Compute the two-sided critical value of Student's t at the level `confidence`."""
    return float(stdtrit(DEGREES_OF_FREEDOM, (1 + confidence) / 2))


def compute_log_interval(value: FloatArray, half_width: FloatArray) -> IntervalArray:
    """Compute intervals symmetric in log(`value`), from a linear `half_width` (delta method)."""
    factor = np.exp(np.minimum(divide_safely(half_width, value), MAX_LOG_HALF_WIDTH))
    return IntervalArray(value, value / factor, value * factor)


def compute_gamma_interval(
    fraction: FloatArray, variance: FloatArray, event_weight: FloatArray, confidence: float
) -> IntervalArray:
    """Compute the gamma interval of Fay and Feuer (1997) for a fraction of rare events.

    Args:
        fraction: The point estimates. Above 0.5, the complement is the rare event.
        variance: Their variances.
        event_weight: The fraction that one event adds. The upper limit includes one more event,
            so it is positive even if none was observed.
        confidence: The confidence level.
    """
    fraction = np.clip(fraction, 0, 1)
    rare = np.minimum(fraction, 1 - fraction)
    tail = (1 - confidence) / 2
    variance = variance * (compute_t_critical_value(confidence) / ndtri(tail)) ** 2
    low = np.minimum(_compute_gamma_quantile(rare, variance, tail), rare)
    high = _compute_gamma_quantile(rare + event_weight, variance + event_weight**2, 1 - tail)
    high = np.clip(high, rare, 1)
    is_complement = fraction > 0.5
    return IntervalArray(fraction, *np.where(is_complement, [1 - high, 1 - low], [low, high]))


def _compute_gamma_quantile(mean: FloatArray, variance: FloatArray, level: float) -> FloatArray:
    positive = np.flatnonzero(mean > 0)
    scale = np.maximum(variance[positive] / mean[positive], 1e-12 * mean[positive])
    quantile = mean * 0  # This preserves NaN.
    quantile[positive] = gammaincinv(mean[positive] / scale, level) * scale
    return quantile
