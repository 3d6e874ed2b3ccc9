"""Tabulated delay distributions of routes: their CDFs, and the quantiles of their mixtures."""

from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.jit import jit_inline, jit_kernel

# From this level on, the logarithm of the survival function is interpolated, and not the CDF.
_MIN_EXPONENTIAL_LEVEL = 0.98


class QuantileTable(NamedTuple):
    """Points on each route's CDF, ascending in both coordinates, each of shape (route, point).

    Attributes:
        times: The delays net of propagation, in seconds. Equal times bracket a point mass.
        levels: Their probabilities, from 0 to just below 1.
    """

    times: FloatArray
    levels: FloatArray


@jit_inline
def _find_segment(values: FloatArray, route: int, value: float) -> int:
    """Return the last index, short of the final one, at which the row is at most `value`."""
    return _find_segment_in_range(values, route, value, 0, values.shape[1] - 1)


@jit_inline
def _find_segment_in_range(
    values: FloatArray, route: int, value: float, start: int, end: int
) -> int:
    index = start
    while end - index > 1:
        middle = (index + end) // 2
        is_below = values[route, middle] <= value
        index = middle if is_below else index
        end = end if is_below else middle
    return index


@jit_inline
def _interpolate_cdf(table: QuantileTable, route: int, index: int, time: float) -> float:
    start = table.times[route, index]
    end = table.times[route, index + 1]
    if not start <= time < end:
        return 0.0 if time < start else 1.0
    fraction = (time - start) / (end - start)
    low = table.levels[route, index]
    high = table.levels[route, index + 1]
    if low >= _MIN_EXPONENTIAL_LEVEL:
        return 1 - (1 - low) * np.exp(fraction * np.log((1 - high) / (1 - low)))
    return low + fraction * (high - low)


@jit_inline
def _interpolate_quantile(table: QuantileTable, route: int, level: float) -> float:
    index = _find_segment(table.levels, route, level - 1e-15)
    low = table.levels[route, index]
    high = table.levels[route, index + 1]
    if not low < level < high:
        return table.times[route, index + (level > low)]
    fraction = (level - low) / (high - low)
    if low >= _MIN_EXPONENTIAL_LEVEL:
        fraction = np.log((1 - level) / (1 - low)) / np.log((1 - high) / (1 - low))
    start = table.times[route, index]
    return start + fraction * (table.times[route, index + 1] - start)


@jit_kernel
def evaluate_cdfs(
    table: QuantileTable, routes: IntArray, times: FloatArray
) -> tuple[FloatArray, IntArray]:
    """Return the CDFs of `routes` in `table` at `times`, and each preceding point's index."""
    levels = np.empty(len(routes))
    points = np.empty(len(routes), np.int64)
    for index, route in enumerate(routes):
        points[index] = _find_segment(table.times, route, times[index])
        levels[index] = _interpolate_cdf(table, route, points[index], times[index])
    return levels, points


@jit_kernel
def invert_mixtures(
    table: QuantileTable,
    propagation: FloatArray,
    csr_weights: tuple[IntArray, IntArray, FloatArray],
    levels: FloatArray,
    scales: FloatArray,
) -> FloatArray:
    """Solve sum_i w_i F_i((t - p_i) / scale) = level for each mixture's t, by bisection.

    Args:
        table: The CDFs F.
        propagation: p, in seconds, shape (route,).
        csr_weights: The row offsets, the routes and the values of w, shape (mixture, route).
        levels: Shape (mixture,).
        scales: Shape (mixture,).
    """
    starts, routes, weights = csr_weights
    times = np.empty(len(levels))
    for mixture, level in enumerate(levels):
        scale = scales[mixture]
        low = min_net_time = np.inf
        high = 0.0
        for entry in range(starts[mixture], starts[mixture + 1]):
            net_time = scale * _interpolate_quantile(table, routes[entry], level)
            low = min(low, propagation[routes[entry]] + net_time)
            high = max(high, propagation[routes[entry]] + net_time)
            min_net_time = min(min_net_time, net_time)
        mixture_routes = routes[starts[mixture] : starts[mixture + 1]]
        mixture_weights = weights[starts[mixture] : starts[mixture + 1]]
        # Each route's segments at `low` and `high` bound its next search, which is soon empty.
        low_segments = np.zeros(len(mixture_routes), np.int64)
        high_segments = np.full(len(mixture_routes), table.times.shape[1] - 2)
        segments = np.empty_like(low_segments)
        while high - low > max(1e-4 * min_net_time, 1e-9 * high):
            middle = (low + high) / 2
            cdf = 0.0
            for entry, route in enumerate(mixture_routes):
                net_time = (middle - propagation[route]) / scale
                index = _find_segment_in_range(
                    table.times, route, net_time, low_segments[entry], high_segments[entry] + 1
                )
                segments[entry] = index
                cdf += mixture_weights[entry] * _interpolate_cdf(table, route, index, net_time)
            if cdf < level:
                low = middle
                low_segments, segments = segments, low_segments
            else:
                high = middle
                high_segments, segments = segments, high_segments
        times[mixture] = (low + high) / 2
    return times
