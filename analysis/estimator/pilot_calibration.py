"""Bias correction of the regression against the mean delays that the pilot measures directly.

The pilot simulates the whole network, so its direct estimates have sampling error but none of the
channels' model error. A discrepancy is (direct estimate - regression estimate) / residual scale.
Discrepancies are used at three levels, each with a variance component fitted by maximum likelihood:

1. The network's discrepancy shifts every path. It has the weight of a composite estimator,
   (V_channel + V_bias) / (V_channel + V_bias + V_pilot).
2. The remainder of each stratum's discrepancy shifts its paths, with a weight of the same form.
3. If those of single demands are overdispersed, a second regression on them corrects paths within
   strata. The remaining dispersion becomes a standard error of every path.
"""

from dataclasses import dataclass

import numpy as np

from netstrata.analysis.calibration_constants import (
    CORRECTION_RELATIVE_ERROR,
    MIN_DISCREPANCY_DEMANDS,
    MIN_DISCREPANCY_SD,
    MIN_PILOT_DEMAND_MESSAGES,
    MIN_PILOT_STRATUM_MESSAGES,
)
from netstrata.analysis.estimator import regression
from netstrata.analysis.estimator.ingress_waits import (
    compute_shrinkage_weight,
    compute_tallied_waits,
    estimate_batch_ratio,
)
from netstrata.analysis.estimator.path_model import PathModel, PathProperties
from netstrata.analysis.estimator.regression import DesignMatrix, ObservedResiduals, RegressionFit
from netstrata.analysis.estimator.route_mixtures import RouteMixtures, build_demand_mixtures
from netstrata.analysis.estimator.sparse_weights import normalize_rows
from netstrata.analysis.output.run_statistics import PilotStatistics
from netstrata.analysis.queueing.path_delays import compute_burst_factor
from netstrata.analysis.queueing.queue_model import WAIT_MEAN
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.numerics import sum_squares_by_row

_MAX_DISCREPANCY_ROUTES = 2000  # bounds the cost of the second regression
_UNINFORMATIVE_RELATIVE_ERROR = 1e3
# Candidate pilot lengths, as multiples of the current one.
PILOT_LENGTH_FACTORS = np.array([1, 2, 4])
_NEGLIGIBLE_LOSS = 1e-7


@dataclass(frozen=True, eq=False)
class PilotCalibration:
    """The correction and its errors.

    The first three fields are relative residuals per unit of a path's residual scale. The axis
    "target" indexes the message-weighted means of the strata, and last that of the network.

    Attributes:
        stratum_shift: The correction, shape (stratum,).
        stratum_error: The standard error that is common to a stratum's paths, shape (stratum,).
        path_error: The standard error that is independent between paths.
        discrepancy_fit: The regression on the demands' discrepancies, or None.
        pilot_weight: The composite weight of the direct estimate, shape (target,).
        pilot_errors: The errors that this weight adds, shape (target, batch).
        model_error_variance: The remaining squared bias, shape (target,).
        undersampling_variance: The direct estimate's squared systematic error from undersampled
            ingresses and strata, shape (len(PILOT_LENGTH_FACTORS), target).
    """

    stratum_shift: FloatArray
    stratum_error: FloatArray
    path_error: float
    discrepancy_fit: RegressionFit | None
    pilot_weight: FloatArray
    pilot_errors: FloatArray
    model_error_variance: FloatArray
    undersampling_variance: FloatArray

    def compute_correction(self, paths: PathProperties, stratum_index: IntArray) -> FloatArray:
        """Compute the additive correction to the residuals of `paths`, in their `stratum_index`."""
        shift = self.stratum_shift[stratum_index] * paths.covariates.residual_scale
        return shift + _predict_discrepancies(self.discrepancy_fit, paths)


def _predict_discrepancies(fit: RegressionFit | None, paths: PathProperties) -> FloatArray:
    if fit is None:
        return np.zeros(len(paths.hazard))
    return paths.covariates.discrepancy_design.apply_coefficients(fit.coefficients)


def calibrate_against_pilot(model: PathModel, mixtures: RouteMixtures) -> PilotCalibration:
    """Calibrate `model` on the message-weighted domain `mixtures`. No pilot gives no correction."""
    rows = [*range(model.domains.stratum_count), -1]
    if model.pilot is None:
        zeros = np.zeros(len(rows))
        by_length = zeros * PILOT_LENGTH_FACTORS[:, None]
        return PilotCalibration(
            zeros[1:], zeros[1:], 0.0, None, zeros, zeros[:, None], zeros, by_length
        )

    residual = model.predict_mean_residuals(mixtures.paths)
    contributions = mixtures.contributions[rows]
    channel_variance = residual.compute_variance(contributions)
    scale = contributions @ mixtures.paths.covariates.residual_scale
    direct, errors, undersampling = _estimate_direct_means(model, mixtures, model.pilot, rows)
    errors -= mixtures.pilot_errors[rows]  # the baseline uses the same measured waits
    pilot_variance = sum_squares_by_row(errors) + undersampling[0]
    difference = direct - contributions @ (1 + residual.value)
    discrepancy = difference / scale
    variance = (channel_variance + pilot_variance) / scale**2

    def compute_pilot_weight(bias_variance: FloatArray | float) -> FloatArray:
        return 1 - pilot_variance / (channel_variance + bias_variance * scale**2 + pilot_variance)

    network_variance = _estimate_variance_component(discrepancy[-1:], variance[-1:])
    network_shift = compute_pilot_weight(network_variance)[-1] * difference[-1] / scale[-1]
    discrepancy -= network_shift
    stratum_variance = _estimate_variance_component(discrepancy[:-1], variance[:-1])
    stratum_variance += (CORRECTION_RELATIVE_ERROR * network_shift) ** 2
    bias_variance = np.append(np.full(len(rows) - 1, stratum_variance), network_variance)
    weight = compute_pilot_weight(bias_variance)
    shift = network_shift + (weight * discrepancy)[:-1]
    # Benchmarking: the strata's weighted mean shift must equal the network's.
    stratum_weights = mixtures.stratum_weights[-1] * scale[:-1]
    shift += network_shift - stratum_weights @ shift / stratum_weights.sum()

    fit, path_error = _fit_demand_discrepancies(model, mixtures, model.pilot, shift)
    posterior_variance = (1 - weight[:-1]) * stratum_variance
    remaining_variance = (1 - weight) ** 2 * bias_variance * scale**2
    fitted_shift = contributions @ _predict_discrepancies(fit, mixtures.paths) / scale
    return PilotCalibration(
        stratum_shift=shift - fitted_shift[:-1],
        stratum_error=np.sqrt(posterior_variance + (CORRECTION_RELATIVE_ERROR * shift) ** 2),
        path_error=path_error,
        discrepancy_fit=fit,
        pilot_weight=weight,
        pilot_errors=weight[:, None] * errors,
        model_error_variance=remaining_variance + weight**2 * undersampling[0],
        undersampling_variance=undersampling,
    )


def _estimate_direct_means(
    model: PathModel, mixtures: RouteMixtures, pilot: PilotStatistics, rows: list[int]
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the pilot's control-adjusted means, their errors, and `undersampling_variance`."""
    network = model.network
    waits = model.waits
    raw_waits, raw_errors = compute_tallied_waits(pilot.ingress_tallies)
    sums = np.concatenate([pilot.stratum_sums, pilot.stratum_sums.sum(axis=1, keepdims=True)], 1)
    counts, delay_sums = np.moveaxis(sums, -1, 0)
    mean, errors = estimate_batch_ratio(counts, delay_sums)
    visit_ratios = (mixtures.delay_weights[rows] @ mixtures.paths.routes.incidence).toarray()
    # The known rates are thinned by the analytic loss, so that must be negligible too.
    analytic_loss = 1 - model.network.ingresses.admission_probability
    if max(model.losses.hazard.max(), analytic_loss.max()) < _NEGLIGIBLE_LOSS:
        # The network's mean is then a sum over ingresses, whose mean service times are known.
        visit_ratios[-1] = network.ingresses.rate / network.demand_rate.sum()
        mean[-1] = visit_ratios[-1] @ (raw_waits[:, WAIT_MEAN] + network.ingress_service_times)
        errors[:, -1] = raw_errors[..., WAIT_MEAN] @ visit_ratios[-1]
    mean += visit_ratios @ (waits.measured - raw_waits)[:, WAIT_MEAN]
    errors = errors.T + visit_ratios @ (waits.batch_residuals - raw_errors)[..., WAIT_MEAN].T

    weights = compute_shrinkage_weight(waits.relative_variance / PILOT_LENGTH_FACTORS[:, None])
    weights[0] = waits.shrinkage_weight
    bias = (1 - weights) ** 2 * waits.analytic[:, WAIT_MEAN] @ visit_ratios.T
    is_sparse = counts.sum(axis=0) * PILOT_LENGTH_FACTORS[:, None] < MIN_PILOT_STRATUM_MESSAGES
    bias += _UNINFORMATIVE_RELATIVE_ERROR * is_sparse * mixtures.baseline_mean[rows]
    return mean, errors, bias**2


def _fit_demand_discrepancies(
    model: PathModel, domain_mixtures: RouteMixtures, pilot: PilotStatistics, shift: FloatArray
) -> tuple[RegressionFit | None, float]:
    """Return the regression on the demands' discrepancies, if needed, and `path_error`."""
    if not len(pilot.demand_sums):
        return None, 0.0
    burst_factor = compute_burst_factor(model.network.study)
    demands = np.unique(domain_mixtures.paths.routes.demand)
    min_counts = MIN_PILOT_DEMAND_MESSAGES * burst_factor[demands]
    demands = demands[pilot.demand_sums[demands, 0] >= min_counts]
    route_count = len(demands) * int(model.network.route_counts.mean())
    demands = demands[:: route_count // _MAX_DISCREPANCY_ROUTES + 1]
    if not len(demands):
        return None, 0.0

    mixtures = build_demand_mixtures(model, demands)
    paths = mixtures.paths
    counts, delay_sums = pilot.demand_sums[demands, :2].T
    residual = model.predict_mean_residuals(paths)
    raw_waits, _ = compute_tallied_waits(pilot.ingress_tallies)
    control_adjustment = paths.routes.incidence @ (model.waits.measured - raw_waits)[:, WAIT_MEAN]
    direct = delay_sums / counts + mixtures.delay_weights @ control_adjustment
    scale = mixtures.contributions @ paths.covariates.residual_scale
    discrepancy = (direct - mixtures.contributions @ (1 + residual.value)) / scale
    discrepancy -= shift[model.domains.stratum_index[demands]]
    pilot_variance = (
        mixtures.delay_weights @ paths.baseline.variance * burst_factor[demands] / counts
    )
    variance = (pilot_variance + residual.compute_variance(mixtures.contributions)) / scale**2
    between_variance = _estimate_variance_component(discrepancy, variance)
    if between_variance < MIN_DISCREPANCY_SD**2 or len(demands) < MIN_DISCREPANCY_DEMANDS:
        return None, between_variance**0.5

    weights = normalize_rows(mixtures.contributions)
    by_route = paths.covariates.discrepancy_design
    scale = weights @ by_route.residual_scale
    design = DesignMatrix(
        weights @ by_route.fixed_effects,
        weights @ by_route.random_effects,
        scale,
        model.domains.stratum_index[demands],
        model.domains.stratum_count,
    )
    observed = ObservedResiduals(discrepancy * scale, pilot_variance / mixtures.baseline_mean**2)
    fit = regression.fit_regression(design, design, observed)
    # An out-of-sample path has both the residual variance and the fit's prediction variance.
    fit_variance = np.mean(design.compute_variance(fit.covariance) / scale**2)
    discrepancy -= design.apply_coefficients(fit.coefficients) / scale
    return fit, float(np.sqrt(_estimate_variance_component(discrepancy, variance) + fit_variance))


def _estimate_variance_component(values: FloatArray, variances: FloatArray) -> float:
    """Estimate A in values_i ~ N(0, variances_i + A) by maximum likelihood on a grid."""
    grid = np.append(0, np.geomspace(1e-6, 1, 60))[:, None]
    deviance = (np.log(variances + grid) + values**2 / (variances + grid)).sum(axis=1)
    return float(grid[deviance.argmin(), 0])
