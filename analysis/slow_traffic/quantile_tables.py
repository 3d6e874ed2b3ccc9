"""Distributions as tables of quantiles at shared levels, and their mixtures."""

import math

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from netstrata.analysis.calibration_constants import MIN_TAIL_MESSAGE_COUNT
from netstrata.analysis.output.intervals import IntervalArray
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.jit import jit_kernel

_BISECTION_STEPS = 28
_LOG_SEARCH_RANGE = 30
# The variance of a time-weighted tail probability, relative to a binomial one in the episodes. It
# is exact for exponential periods.
_EPISODE_VARIANCE_FACTOR = 2


def evaluate_mixture_cdfs(
    tables: FloatArray, levels: FloatArray, weights: sparse.csr_array, times: FloatArray
) -> FloatArray:
    """Evaluate each mixture's distribution function.

    Args:
        tables: The quantiles in seconds, by component and level.
        levels: Their probability levels, in ascending order.
        weights: By mixture and component; each row sums to 1.
        times: By mixture, in seconds.
    """
    indices = weights.indptr.astype(np.int64), weights.indices.astype(np.int64)
    return _sum_cdfs(tables, ndtri(levels), *indices, weights.data, times)


def invert_mixture_cdfs(
    tables: FloatArray, levels: FloatArray, weights: sparse.csr_array, level: float
) -> FloatArray:
    """Find each mixture's quantile at `level`, with the arguments of `evaluate_mixture_cdfs`."""
    origin = tables[:, 0].min()
    log_high = np.full(weights.shape[0], np.log(2 * tables[:, -1].max() - origin))
    log_low = log_high - _LOG_SEARCH_RANGE
    for _ in range(_BISECTION_STEPS):
        middle = (log_low + log_high) / 2
        is_below = evaluate_mixture_cdfs(tables, levels, weights, origin + np.exp(middle)) < level
        log_low = np.where(is_below, middle, log_low)
        log_high = np.where(is_below, log_high, middle)
    return origin + np.exp(log_high)


def tabulate_sample(
    values: FloatArray,
    weights: FloatArray,
    levels: FloatArray,
    episode_count: float,
    critical_value: float,
) -> IntervalArray:
    """Tabulate the quantiles of a weighted sample, with an exponential tail beyond its resolution.

    Args:
        values: The sample.
        weights: The weight of each value.
        levels: The probability levels, in ascending order.
        episode_count: The number of independent episodes that the sample comes from.
        critical_value: The ratio of a half-width to its standard error.
    """
    order = np.argsort(values)
    cumulative = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    sample_size = max(episode_count / _EPISODE_VARIANCE_FACTOR, 1)
    min_tail = min(MIN_TAIL_MESSAGE_COUNT / sample_size, 0.25)
    resolved = np.minimum(levels, 1 - min_tail)
    margin = critical_value * np.sqrt(resolved * (1 - resolved) / sample_size)
    value, low, high = (
        np.interp(resolved + shift, cumulative, values[order]) for shift in (0, -margin, margin)
    )
    inner_tail = min(10 * min_tail, 0.75)
    inner, outer = np.interp([1 - inner_tail, 1 - min_tail], cumulative, values[order])
    growth = (outer - inner) / np.log(inner_tail / min_tail) * np.log((1 - resolved) / (1 - levels))
    # An overlap of two episodes may be too rare for the sample, and would add their delays.
    overlap = value * (levels > resolved)
    return IntervalArray(value + growth, low, high + np.maximum(2 * growth, overlap))


@jit_kernel
def _sum_cdfs(
    tables: FloatArray,
    scores: FloatArray,
    starts: IntArray,
    components: IntArray,
    weights: FloatArray,
    times: FloatArray,
) -> FloatArray:
    sums = np.zeros(len(times))
    for mixture, time in enumerate(times):
        for entry in range(starts[mixture], starts[mixture + 1]):
            row = components[entry]
            if time >= tables[row, -1]:
                sums[mixture] += weights[entry]
            elif time >= tables[row, 0]:
                index = 0
                while tables[row, index + 1] <= time:
                    index += 1
                start = tables[row, index]
                fraction = (time - start) / (tables[row, index + 1] - start)
                score = scores[index] + fraction * (scores[index + 1] - scores[index])
                sums[mixture] += weights[entry] * math.erfc(-score / math.sqrt(2)) / 2
    return sums
