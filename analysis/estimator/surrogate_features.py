"""The regressors of the surrogate: cheap quantities that nearly determine a path's metrics."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from netstrata.analysis.estimator.baseline import (
    LOG_ZERO_PROBABILITY,
    THIRD_CUMULANT,
    WAIT_VARIANCE,
)
from netstrata.analysis.estimator.path_model import PathModel
from netstrata.analysis.estimator.prefix_sharing import PathDeviations
from netstrata.common.arrays import FloatArray, IntArray


class PathFeatures(NamedTuple):
    """The dimensionless features of some single-route demands.

    Attributes:
        nonlinear: The variables that enter nonlinearly, shape (demand, variable). The surrogate
            does not extrapolate in them.
        blocks: The regressors, in blocks of shape (demand, regressor).
    """

    nonlinear: FloatArray
    blocks: list[FloatArray]


def compute_path_features(
    model: PathModel, demands: IntArray, deviations: PathDeviations | None
) -> PathFeatures:
    """Compute the features of `demands`.

    Args:
        model: The fitted path model.
        demands: Indices of demands that have one route each.
        deviations: The prefix estimates of all demands, or None.
    """
    routes = model.network.expand_routes(demands)
    baseline, covariates = model.compute_covariates(routes)
    mean = baseline.mean
    wait_sd = np.sqrt(baseline.terms[:, WAIT_VARIANCE])
    skewness = np.cbrt(baseline.terms[:, THIRD_CUMULANT]) / np.sqrt(baseline.variance)
    zero_mass = np.exp(baseline.terms[:, LOG_ZERO_PROBABILITY])
    shape = [covariates.wait_fraction, wait_sd / mean, skewness]
    pilot_error = np.sqrt(routes.incidence @ model.wait_error_variances) / mean
    variables = [*shape, zero_mass, pilot_error, covariates.residual_scale]
    columns = [*variables, np.log(mean), np.log(pilot_error + 1e-4), zero_mass**2]
    columns += [zero_mass * variable for variable in shape]
    for x, y in combinations_with_replacement(shape, 2):
        columns += [x * y, x * y * shape[0]]
    if deviations is not None:
        deviation = deviations.value[demands] / mean
        variance = deviations.variance[demands] / mean**2
        relative_error = np.sqrt(variance) / covariates.residual_scale
        variables.append(relative_error)
        columns += [deviation, deviation * relative_error, relative_error, relative_error**2]
        columns.append(np.log(variance + pilot_error**2 + 1e-8))
    blocks = [np.array(columns).T, covariates.shape_terms * covariates.wait_fraction[:, None]]
    size_waits, size_log_zero = model.convolution.sum_size_terms(routes.incidence)
    size_waits /= mean[:, None]
    blocks.append(np.hstack([size_waits, size_waits**2, np.exp(size_log_zero)]))
    blocks += [covariates.additive_terms, covariates.random_effects]
    return PathFeatures(np.array(variables).T, blocks)
