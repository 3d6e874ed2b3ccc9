"""Quantiles of a route's delay, as a finite mixture over the message's size."""

from typing import NamedTuple

import numpy as np

from netstrata.analysis.estimator.quantile_tables import QuantileTable
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.jit import jit_inline, jit_kernel

# The levels of the wait's quantiles, given that it is positive. Their spacing keeps the error of
# linear interpolation near 0.3%. Knots 0 and 1 bracket the point mass at zero.
KNOT_LEVELS = np.concatenate(
    [
        [0, 0],
        np.geomspace(5e-4, 0.2, 16)[:-1],
        np.linspace(0.2, 0.75, 9)[:-1],
        1 - np.geomspace(0.25, 1e-3, 21)[:-1],
        1 - np.geomspace(1e-3, 1e-9, 24),
        [1],
    ]
)
_MIN_POINT_MASS = 2e-3
_TIME, _DENSITY, _POINT_MASS = range(3)


class SizeComponents(NamedTuple):
    """The components of some routes' mixtures. Two-dimensional arrays have shape (route, size).

    Attributes:
        size_count: The number of sizes, shape (route,).
        weight: The probability of the size.
        shift: Its transmission time, in seconds.
        zero_mass: Its probability of no wait.
        scale: The ratio of its positive waits to those of an average message.
        scaled_range: The wait up to which that ratio applies, in seconds. Longer ones are shifted.
    """

    size_count: IntArray
    weight: FloatArray
    shift: FloatArray
    zero_mass: FloatArray
    scale: FloatArray
    scaled_range: FloatArray


@jit_inline
def _tabulate_sizes(
    knots: FloatArray, components: SizeComponents, route: int, table: FloatArray
) -> None:
    """Fill `table`, shape (3, size, knot), with each knot's time and the mass that precedes it."""
    for size in range(components.size_count[route]):
        shift = components.shift[route, size]
        stretch = components.scale[route, size] - 1
        scaled_range = components.scaled_range[route, size]
        weight = components.weight[route, size]
        zero_mass = weight * components.zero_mass[route, size]
        start = table[_TIME, size, 0] = shift
        table[_DENSITY, size, 0] = 0
        table[_POINT_MASS, size, 0] = zero_mass
        for knot in range(1, len(KNOT_LEVELS) - 1):
            wait = knots[route, knot + 1]
            end = max(shift + wait + stretch * min(wait, scaled_range), start)
            mass = (weight - zero_mass) * (KNOT_LEVELS[knot + 1] - KNOT_LEVELS[knot])
            table[_TIME, size, knot] = end
            table[_DENSITY, size, knot] = mass / (end - start) if end > start else 0.0
            table[_POINT_MASS, size, knot] = 0.0 if end > start else mass
            start = end
        table[_TIME, size, -1] = np.inf
        table[_DENSITY, size, -1] = table[_POINT_MASS, size, -1] = 0


@jit_kernel
def invert_size_mixtures(
    knots: FloatArray, components: SizeComponents, levels: FloatArray
) -> tuple[FloatArray, QuantileTable]:
    """Invert each route's piecewise linear CDF, by merging the knots of its sizes in time order.

    Args:
        knots: The quantiles of an average message's wait at KNOT_LEVELS, shape (route, knot).
        components: The sizes.
        levels: Ascending probabilities.

    Returns:
        The quantiles in seconds, shape (route, level), and each size's point mass as two
        consecutive points. One that is negligible is replaced by the start of the CDF.
    """
    max_count = components.weight.shape[1]
    quantiles = np.empty((len(knots), len(levels)))
    jumps = QuantileTable(
        np.empty((len(knots), 2 * max_count)), np.empty((len(knots), 2 * max_count))
    )
    table = np.empty((3, max_count, len(KNOT_LEVELS)))
    next_knot = np.empty(max_count, np.int64)
    for route in range(len(knots)):
        _merge_sizes(knots, components, levels, route, table, next_knot, quantiles, jumps)
    return quantiles, jumps


@jit_inline
def _merge_sizes(
    knots: FloatArray,
    components: SizeComponents,
    levels: FloatArray,
    route: int,
    table: FloatArray,
    next_knot: IntArray,
    quantiles: FloatArray,
    jumps: QuantileTable,
) -> None:
    """Write one route's rows of `quantiles` and `jumps`. `table` and `next_knot` are scratch."""
    _tabulate_sizes(knots, components, route, table)
    count = np.uint64(components.size_count[route])
    time = np.inf
    for size in range(count):
        time = min(time, table[_TIME, size, 0])
        next_knot[size] = 0
    for point in range(jumps.times.shape[1]):
        jumps.times[route, point] = time
        jumps.levels[route, point] = 0

    column = np.uint64(0)
    cdf = 0.0
    for _ in range(components.size_count[route] * (len(KNOT_LEVELS) - 1)):
        previous_time = time
        previous_cdf = cdf
        first = np.uint64(0)
        time = np.inf
        slope = 0.0
        for size in range(count):
            knot = np.uint64(next_knot[size])
            first = np.uint64(size) if table[_TIME, size, knot] < time else first
            time = min(table[_TIME, size, knot], time)
            slope += table[_DENSITY, size, knot]
        knot = np.uint64(next_knot[first])
        next_knot[first] += 1
        point_mass = table[_POINT_MASS, first, knot]
        cdf += slope * (time - previous_time) + point_mass
        if knot == 0 and point_mass > _MIN_POINT_MASS:
            point = 2 * int(np.int64(first))
            jumps.times[route, point] = jumps.times[route, point + 1] = time
            jumps.levels[route, point] = min(cdf - point_mass, levels[-1])
            jumps.levels[route, point + 1] = min(cdf, levels[-1])
        while column < np.uint64(len(levels)) and levels[column] <= cdf:
            fraction = (levels[column] - previous_cdf) / (cdf - point_mass - previous_cdf)
            fraction = min(abs(fraction), 1.0)
            quantiles[route, column] = previous_time + fraction * (time - previous_time)
            column += np.uint64(1)
    for rest in range(np.int64(column), len(levels)):
        quantiles[route, rest] = time
