"""The terms of a route's delay that belong to the whole route, and not to one ingress."""

import numpy as np
from scipy.special import ndtri

from netstrata.analysis.estimator import lattice
from netstrata.analysis.estimator.baseline import compute_cumulants, has_discrete_sizes
from netstrata.analysis.estimator.lattice import Transforms
from netstrata.analysis.estimator.size_mixtures import KNOT_LEVELS
from netstrata.analysis.estimator.wait_distributions import MAX_DECAY_LENGTHS
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.network.study import SizeDistribution

# A gamma term that is 0 less often is shifted to start at 0, since it may be long and narrow.
_MAX_SHIFTED_ZERO_MASS = 1e-6
_GAMMA_SCORES = ndtri(np.minimum(KNOT_LEVELS[2:], 1 - 1e-10))


class RouteFactors:
    """The gamma term and the continuous transmission time of some routes.

    Args:
        gamma_mass: The probability that the gamma term is not 0, shape (route,).
        gamma_cumulants: Its first three cumulants, shape (route, 3).
        seconds_per_byte: The route's transmission time per byte, shape (route,).
        traffic_class: Traffic class index of each route.
        sizes: The size distribution of each traffic class.

    Attributes:
        offset: The lower end of the gamma term, which is left out of the convolution, in seconds.
        extent: The upper end of the rest, in seconds.
    """

    def __init__(
        self,
        gamma_mass: FloatArray,
        gamma_cumulants: FloatArray,
        seconds_per_byte: FloatArray,
        traffic_class: IntArray,
        sizes: list[SizeDistribution],
    ) -> None:
        self._gamma_mass = gamma_mass
        rows = np.flatnonzero(self._gamma_mass > 0)
        self._gamma_row = np.cumsum(self._gamma_mass > 0) - 1
        knots = _compute_gamma_knots(gamma_cumulants[rows], self._gamma_mass[rows])
        self.offset, self.extent = np.zeros((2, len(gamma_mass)))
        self.offset[rows] = knots[:, 2] * (self._gamma_mass[rows] > 1 - _MAX_SHIFTED_ZERO_MASS)
        self._gamma_knots = np.maximum(knots - self.offset[rows, None], 0)
        self.extent[rows] = self._gamma_knots[:, -1]

        self._seconds_per_byte = seconds_per_byte
        self._sizes = sizes
        is_continuous = ~np.array(list(map(has_discrete_sizes, sizes)))[traffic_class]
        is_continuous &= self._seconds_per_byte > 0
        is_exponential = np.array([size.kind == "exponential" for size in sizes])[traffic_class]
        max_size = np.array([max(size.bytes) for size in sizes])[traffic_class]
        max_time = is_continuous * max_size * self._seconds_per_byte
        self._exponential_mean = is_exponential * max_time
        self._table_class = np.where(is_continuous & ~is_exponential, traffic_class, -1)
        self.extent += max_time * np.where(is_exponential, MAX_DECAY_LENGTHS, 1)

    def transform_routes(self, routes: IntArray, step: float) -> Transforms:
        """Transform these terms of `routes` on a lattice of `step` seconds."""
        transforms = np.ones((len(routes), lattice.FREQUENCY_COUNT), complex)
        if len(rows := np.flatnonzero(self._gamma_mass[routes])):
            knots = self._gamma_knots[self._gamma_row[routes[rows]]]
            survival = lattice.average_linear_survival(knots / step, KNOT_LEVELS)
            survival *= self._gamma_mass[routes[rows], None]
            transforms[rows] = lattice.transform_survival(survival)
        if len(rows := np.flatnonzero(self._exponential_mean[routes])):
            mean = self._exponential_mean[routes[rows]] / step
            transforms[rows] *= lattice.transform_exponential(mean)
        table_class = self._table_class[routes]
        for index in np.unique(table_class[table_class >= 0]):
            rows = np.flatnonzero(table_class == index)
            size = self._sizes[index]
            order = np.argsort(size.bytes)
            levels = np.append(0, np.cumsum(np.array(size.weights)[order])).repeat(2)[1:-1]
            times = np.array(size.bytes)[order].repeat(2) / step
            knots = np.outer(self._seconds_per_byte[routes[rows]], times)
            survival = lattice.average_linear_survival(knots, levels)
            transforms[rows] *= lattice.transform_survival(survival)
        return transforms


def _compute_gamma_knots(cumulants: FloatArray, nonzero_mass: FloatArray) -> FloatArray:
    """Compute the quantiles at KNOT_LEVELS of shifted gamma terms, given that they are not 0.

    For skewness g and normal score z, the Wilson-Hilferty approximation is
    mean + (2 sd / g) ((1 - g^2 / 36 + g z / 6)^3 - 1).
    """
    k1, k2, k3 = cumulants.T
    moments = np.array([k1, k2 + k1**2, k3 + 3 * k1 * k2 + k1**3]) / nonzero_mass
    mean, variance, third_cumulant = compute_cumulants(*moments)[..., None]
    sd = np.sqrt(np.maximum(variance, 1e-12 * mean**2))
    skewness = np.clip(third_cumulant / sd**3, -3, 3)
    skewness = np.where(np.abs(skewness) < 0.01, 0.01, skewness)
    root = np.maximum(1 - skewness**2 / 36 + skewness / 6 * _GAMMA_SCORES, 0)
    knots = np.zeros((len(k1), len(KNOT_LEVELS)))
    knots[:, 2:] = np.maximum(mean + 2 * sd / skewness * (root * root * root - 1), 0)
    return knots
