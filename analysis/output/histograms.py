"""Histograms of delays in logarithmic bins, which merge by adding.

A value is binned by the leading bits of its float64 representation, without a logarithm: each
octave has 2 ** `bits` bins of equal width. Values are in units of a floor that the caller chooses.
The first and the last bin also count the values outside the range. A position is a fractional bin
index: 2.5 is the middle of bin 2.
"""

import numpy as np
from scipy.special import logit

from netstrata.common.arrays import FloatArray
from netstrata.common.jit import jit_inline
from netstrata.common.numerics import divide_safely

_MANTISSA_BITS = 52
_ONE_BITS = 1023 << _MANTISSA_BITS  # The float64 representation of 1.0.
_MAX_OCTAVES = 30


def choose_histogram_range(low: FloatArray, high: FloatArray) -> tuple[FloatArray, int]:
    """Choose the floors and the common octave count of histograms from `low` to `high`."""
    floor = np.maximum(0.97 * low, high / 2**_MAX_OCTAVES)
    return floor, int(np.ceil(np.log2(high / floor).max()))


@jit_inline
def get_bin_index(value: float, bits: int, bin_count: int) -> int:
    """Return the index of the bin that counts a value.

    Args:
        value: The value, in units of the floor.
        bits: The base-2 logarithm of the number of bins per octave.
        bin_count: The number of bins.
    """
    index = int(np.float64(max(value, 1.0)).view(np.int64) - _ONE_BITS) >> (_MANTISSA_BITS - bits)
    return min(index, bin_count - 1)


def convert_position_to_value(position: FloatArray, bits: int) -> FloatArray:
    """Convert `position` to units of the floor, with 2 ** `bits` bins per octave."""
    octave, fraction = np.divmod(position / 2**bits, 1)
    return 2**octave * (1 + fraction)


def find_quantile_position(cumulative: FloatArray, level: FloatArray | float) -> FloatArray:
    """Find the position of the `level` quantile in each row of `cumulative` counts."""
    target = np.clip(level, 1e-12, 1) * cumulative[..., -1]
    index = np.minimum((cumulative < target[..., None]).sum(axis=-1), cumulative.shape[-1] - 1)
    start = count_below(cumulative, index)
    end = count_below(cumulative, index + 1)
    return index + (target - start) / np.where(end > start, end - start, 1)


def find_tail_quantile_position(cumulative: FloatArray, level: FloatArray | float) -> FloatArray:
    """Find the position of the `level` quantile in `cumulative`, interpolating the log odds.

    In a tail, a bin's values concentrate at its inner edge, which matters if the bins are wide.
    """
    linear = find_quantile_position(cumulative, level)
    index = np.minimum(np.floor(linear), cumulative.shape[-1] - 1)
    # A continuity correction keeps the odds finite.
    start, target, end = (
        logit((count_below(cumulative, position) + 0.5) / (cumulative[..., -1] + 1))
        for position in (index, linear, index + 1)
    )
    return index + divide_safely(target - start, end - start)


def count_below(cumulative: FloatArray, position: FloatArray) -> FloatArray:
    """Count the values below `position` in each row of `cumulative`, interpolating linearly."""
    position = np.broadcast_to(position, cumulative.shape[:-1])
    index = np.minimum(position.astype(int), cumulative.shape[-1] - 1)[..., None]
    end = np.take_along_axis(cumulative, index, -1)[..., 0]
    start = np.take_along_axis(cumulative, np.maximum(index - 1, 0), -1)[..., 0] * (position >= 1)
    return start + (position - index[..., 0]) * (end - start)
