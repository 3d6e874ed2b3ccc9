"""The stratified regression estimator of mean delays, net of propagation.

A mixture's mean is the ratio-type estimate

    B * sum_i w_i b_i (1 + r_i) / sum_i w_i b_i

over its routes i, with weights w, baseline means b and predicted relative residuals r. B is the
baseline mean over the whole population. The predictions include the pilot's bias correction.
"""

from dataclasses import astuple, dataclass

import numpy as np
from scipy import sparse

from netstrata.analysis.calibration_constants import FIRST_PHASE_DESIGN_EFFECT
from netstrata.analysis.estimator.path_model import PathModel, PathProperties
from netstrata.analysis.estimator.pilot_calibration import calibrate_against_pilot
from netstrata.analysis.estimator.route_mixtures import RouteMixtures
from netstrata.analysis.estimator.sparse_weights import (
    normalize_rows,
    scale_columns,
    weight_deviations,
)
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.numerics import sum_squares_by_row

# A perfect control variate leaves no sampling error, but message sizes are rounded to float32.
_MIN_RELATIVE_ERROR = 1e-6


@dataclass(frozen=True, eq=False)
class MeanEstimates:
    """Estimated means and their variance components, each of shape (mixture,).

    Attributes:
        value: The means.
        channel_variance: The prediction variance of the regression.
        pilot_variance: The sampling variance of the pilot.
        model_error_variance: Model and first-phase sampling error, which no channel run reduces.
    """

    value: FloatArray
    channel_variance: FloatArray
    pilot_variance: FloatArray
    model_error_variance: FloatArray

    @property
    def variance(self) -> FloatArray:
        total = self.channel_variance + self.pilot_variance + self.model_error_variance
        return total + (_MIN_RELATIVE_ERROR * self.value) ** 2

    def append_estimates(self, other: "MeanEstimates") -> "MeanEstimates":
        """Return these estimates followed by those of `other`."""
        return MeanEstimates(*map(np.concatenate, zip(astuple(self), astuple(other), strict=True)))


class StratifiedMeanEstimator:
    """Calibrates a path model against its pilot, if any, and estimates the means of mixtures.

    Args:
        model: The fitted path model.
        domain_mixtures: The message-weighted domains, whose means the pilot measures directly.
    """

    def __init__(self, model: PathModel, domain_mixtures: RouteMixtures) -> None:
        self._model = model
        self._domain_mixtures = domain_mixtures
        self.calibration = calibrate_against_pilot(model, domain_mixtures)

    def compute_correction(self, paths: PathProperties) -> FloatArray:
        """Compute the pilot's additive correction to the relative residuals of `paths`."""
        return self.calibration.compute_correction(paths, self._get_stratum_index(paths))

    def compute_model_error_variance(
        self, paths: PathProperties, weights: sparse.csr_array
    ) -> FloatArray:
        """Compute the model error variance of `weights` @ (relative residuals of `paths`), by row.

        Stratum errors are treated as perfectly correlated, and path errors as independent.
        """
        weights = scale_columns(weights, paths.covariates.residual_scale)
        correlated = weights @ self.calibration.stratum_error[self._get_stratum_index(paths)]
        return correlated**2 + self.calibration.path_error**2 * weights.power(2).sum(axis=1)

    def estimate_means(self, mixtures: RouteMixtures) -> MeanEstimates:
        """Estimate the mean delay of each of `mixtures`."""
        paths = mixtures.paths
        contributions = mixtures.contributions
        residual = self._model.predict_mean_residuals(paths)
        # A mean delay is at least the mean service time, unless loss is size-biased.
        min_residual = np.maximum(-paths.covariates.wait_fraction - (paths.hazard > 0), -0.99)
        ratio = 1 + np.maximum(residual.value + self.compute_correction(paths), min_residual)
        value = contributions @ ratio
        # The Hajek variance under Poisson sampling, times the design effect of systematic sampling.
        deviations = weight_deviations(normalize_rows(contributions), ratio)
        first_phase_variance = (
            deviations.power(2) @ mixtures.finite_population_correction * FIRST_PHASE_DESIGN_EFFECT
        )
        first_phase_variance *= mixtures.baseline_mean**2
        if mixtures is not self._domain_mixtures:
            model_variance = (
                self.compute_model_error_variance(paths, contributions) + first_phase_variance
            )
            pilot_variance = sum_squares_by_row(mixtures.pilot_errors)
            return MeanEstimates(
                value, residual.compute_variance(contributions), pilot_variance, model_variance
            )

        # These means are composite estimates, with a weight on the pilot's direct estimate. The
        # network, in the last row, has a weight of its own.
        calibration = self.calibration
        weights = mixtures.stratum_weights
        prior_weight = 1 - calibration.pilot_weight
        route_weight = prior_weight[self._get_stratum_index(paths)]
        channel_variance = residual.compute_variance(scale_columns(contributions, route_weight))
        channel_variance[-1] = (
            prior_weight[-1] ** 2 * residual.compute_variance(contributions[[-1]])[0]
        )
        errors = weights @ calibration.pilot_errors[:-1]
        errors[-1] = calibration.pilot_errors[-1]
        model_variance = weights**2 @ calibration.model_error_variance[:-1]
        model_variance[-1] = calibration.model_error_variance[-1]
        domain_weight = np.append((weights @ prior_weight[:-1])[:-1], prior_weight[-1])
        model_variance += first_phase_variance * domain_weight**2
        pilot_variance = sum_squares_by_row(mixtures.pilot_errors + errors)
        return MeanEstimates(value, channel_variance, pilot_variance, model_variance)

    def _get_stratum_index(self, paths: PathProperties) -> IntArray:
        return self._model.domains.stratum_index[paths.routes.demand]
