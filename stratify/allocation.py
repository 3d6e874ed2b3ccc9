"""Neyman allocation of the next round's work.

An allocation unit is a stratum's channels or the pilot. If a unit with cost c contributes the
variance v to a metric, multiplying its sample size by x reduces that to v / x. The least-cost
allocation that meets a variance limit has x proportional to sqrt(v / c), subject to x >= 1.
"""

import numpy as np

from netstrata.analysis.calibration_constants import ALLOCATION_VARIANCE_TARGET
from netstrata.common.arrays import FloatArray

# The variances are estimates, so the growth in one round is bounded.
_MAX_GROWTH_FACTOR = 4.0


def compute_neyman_factors(
    variances: FloatArray, limits: FloatArray, costs: FloatArray
) -> FloatArray:
    """Compute the factor, at least 1, by which to multiply each unit's sample size.

    Args:
        variances: Variance contributions, shape (metric_count, unit_count).
        limits: Maximum total variance of each metric.
        costs: Work spent on each unit so far, in message-hops.
    """
    factors: FloatArray = np.ones(len(costs))
    for unit_variances, limit in zip(variances, limits, strict=True):
        if unit_variances.sum() > limit:
            target = ALLOCATION_VARIANCE_TARGET * limit
            factors = np.maximum(factors, _minimize_cost(unit_variances, target, costs))
    return np.minimum(factors, _MAX_GROWTH_FACTOR)


def _minimize_cost(variances: FloatArray, target: float, costs: FloatArray) -> FloatArray:
    """Solve for one variance target by the active-set method: a factor below 1 is fixed at 1."""
    is_free = variances > 0
    while True:
        free_target = target - variances[~is_free].sum()
        weight_sum = np.sqrt(variances * costs)[is_free].sum()
        factors = np.sqrt(variances / costs) * weight_sum / free_target
        if not (factors[is_free] < 1).any():
            return np.where(is_free, factors, 1.0)
        is_free &= factors >= 1
