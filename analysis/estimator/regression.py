"""A hierarchical Bayes linear mixed model of relative residuals, of the Fay-Herriot type.

Path i has the relative residual r_i, which its channel observes with a known sampling variance:

    y_i = r_i + N(0, v_i),    r_i = x_i . beta + z_i . u + s_i (a_h(i) + e_i)

The effects u of congested elements, a_h of strata and e_i of paths are all N(0, tau^2).
The first coefficient in beta has a diffuse prior, and the others have the ridge prior
N(0, lambda^2). Both tau and lambda are integrated out on a grid, with priors uniform in tau and in
log(lambda), so few or noisy paths give wide intervals.

With many paths in a stratum, its prediction tends to the regression plus the stratum's mean
residual: the survey regression estimator. With few, that mean residual is shrunk toward 0.

A path has one stratum, so the effects a have a diagonal precision matrix and are eliminated
analytically. The matrices to invert therefore do not grow with the number of strata.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from netstrata.analysis.calibration_constants import (
    COEFFICIENT_SD_GRID,
    HEAVY_TAIL_INFLATION,
    PILOT_TAIL_COMMON_ERROR,
    PILOT_TAIL_PATH_ERROR,
    RANDOM_EFFECT_SD_GRID,
)
from netstrata.common.arrays import FloatArray, IntArray

_TAU_GRID = np.geomspace(*RANDOM_EFFECT_SD_GRID)
_LAMBDA_GRID = np.geomspace(*COEFFICIENT_SD_GRID)
_DIFFUSE_VARIANCE = 100.0
_MIN_POSTERIOR_WEIGHT = 1e-10  # grid points of less weight are omitted from the mixture


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """The regressors of some paths.

    Attributes:
        fixed_effects: X, shape (path, len(beta)).
        random_effects: Z, shape (path, len(u)).
        residual_scale: s, shape (path,).
        stratum_index: h, shape (path,).
        stratum_count: len(a).
    """

    fixed_effects: FloatArray
    random_effects: FloatArray
    residual_scale: FloatArray
    stratum_index: IntArray
    stratum_count: int

    @cached_property
    def matrix(self) -> FloatArray:
        """[X Z], shape (path, len(beta) + len(u))."""
        return np.hstack([self.fixed_effects, self.random_effects])

    @cached_property
    def stratum_loadings(self) -> sparse.csr_array:
        """S, which has s_i at (i, h(i)), shape (path, stratum)."""
        path_count = len(self.residual_scale)
        entries = (self.residual_scale, self.stratum_index, np.arange(path_count + 1))
        return sparse.csr_array(entries, shape=(path_count, self.stratum_count))

    def apply_coefficients(self, coefficients: FloatArray) -> FloatArray:
        """Compute [X Z S] @ `coefficients`, shape (path,)."""
        count = self.matrix.shape[1]
        stratum_effects = coefficients[count:][self.stratum_index]
        return self.matrix @ coefficients[:count] + self.residual_scale * stratum_effects

    def compute_variance(
        self, covariance: FloatArray, weights: sparse.csr_array | None = None
    ) -> FloatArray:
        """Compute the variance of `weights` @ [X Z S] @ coefficients, by row.

        Args:
            covariance: The covariance matrix of the coefficients.
            weights: Shape (row, path). The default, None, is the identity matrix.
        """
        dense = self.matrix if weights is None else weights @ self.matrix
        strata = self.stratum_loadings if weights is None else weights @ self.stratum_loadings
        count = dense.shape[1]
        product = dense @ covariance[:count, :count]
        product += strata @ (2 * covariance[count:, :count])
        variance = np.einsum("ij,ij->i", product, dense)
        # A row within one stratum needs only the diagonal, which avoids a (row, stratum) array.
        stratum_covariance = covariance[count:, count:]
        stratum_variance = strata.power(2) @ stratum_covariance.diagonal()
        rows = np.flatnonzero(np.diff(strata.indptr) > 1)
        mixed = strata[rows].toarray()
        stratum_variance[rows] = np.einsum("ij,ij->i", mixed @ stratum_covariance, mixed)
        return np.maximum(variance + stratum_variance, 0)


class ObservedResiduals(NamedTuple):
    """The responses of a regression.

    Attributes:
        value: y, shape (path,).
        sampling_variance: v, shape (path,).
    """

    value: FloatArray
    sampling_variance: FloatArray


@dataclass(frozen=True, eq=False)
class Prediction:
    """Predicted residuals. Their error covariance is diag(g) + A C A', A = diag(1 - w) [X Z S].

    Attributes:
        value: The predictions, shape (path,).
        path_variance: g = (1 - w) (tau s)^2, the path effect's conditional variance, shape (path,).
        prior_weight: 1 - w, the weight of the regression against the observation, shape (path,).
        design: The regressors of the paths.
        covariance: C, as in `RegressionFit`.
    """

    value: FloatArray
    path_variance: FloatArray
    prior_weight: FloatArray
    design: DesignMatrix
    covariance: FloatArray

    def compute_variance(self, weights: sparse.csr_array) -> FloatArray:
        """Compute the error variance of `weights` @ value, inflated for heavy tails, by row."""
        rows = np.flatnonzero(abs(weights).sum(axis=1))
        loadings = weights[rows].multiply(self.prior_weight).tocsr()
        variance = weights.power(2) @ self.path_variance
        variance[rows] += self.design.compute_variance(self.covariance, loadings)
        return HEAVY_TAIL_INFLATION**2 * variance


@dataclass(frozen=True, eq=False)
class RegressionFit:
    """The posterior of the model.

    Attributes:
        coefficients: The posterior mean of (beta, u, a), shape (coefficient,).
        covariance: Their posterior covariance matrix C.
        tau: The square root of the posterior mean of tau^2.
        observed: The observations, adjusted to the covariates that their paths have in the network.
    """

    coefficients: FloatArray
    covariance: FloatArray
    tau: float
    observed: ObservedResiduals

    def condition_on_means(
        self,
        design: DesignMatrix,
        weights: sparse.csr_array,
        innovations: ObservedResiduals,
    ) -> "RegressionFit":
        """Update the posterior with observations of weighted means of residuals (a Kalman step).

        The observations are of mixtures, so they have a common error, and add to the path effects.

        Args:
            design: The regressors of some paths.
            weights: Shape (observation, path).
            innovations: Each observation minus its prediction, and its sampling variance.
        """
        loadings = np.hstack(
            [weights @ design.matrix, (weights @ design.stratum_loadings).toarray()]
        )
        path_variance = weights.power(2) @ (self.tau * design.residual_scale) ** 2
        cross_covariance = loadings @ self.covariance
        noise = np.diag(innovations.sampling_variance + path_variance) + PILOT_TAIL_COMMON_ERROR**2
        gain = np.linalg.solve(cross_covariance @ loadings.T + noise, cross_covariance).T
        return replace(
            self,
            coefficients=self.coefficients + gain @ innovations.value,
            covariance=self.covariance - gain @ cross_covariance,
            tau=float(np.hypot(self.tau, PILOT_TAIL_PATH_ERROR)),
        )

    def predict_residuals(self, design: DesignMatrix, observation_index: IntArray) -> Prediction:
        """Return w y + (1 - w) (x . beta + z . u + s a), where w = (tau s)^2 / ((tau s)^2 + v).

        Args:
            design: The regressors of the paths to predict.
            observation_index: Each path's index in `observed`, or -1 for none, which sets w = 0.
        """
        response, sampling_variance = (part[observation_index] for part in self.observed)
        path_variance = (self.tau * design.residual_scale) ** 2
        weight = (observation_index >= 0) * path_variance / (path_variance + sampling_variance)
        prior_weight = 1 - weight
        value = prior_weight * design.apply_coefficients(self.coefficients) + weight * response
        path_variance *= prior_weight
        return Prediction(value, path_variance, prior_weight, design, self.covariance)


def fit_regression(
    design: DesignMatrix, target_design: DesignMatrix, observed: ObservedResiduals
) -> RegressionFit:
    """Compute the posterior, as a mixture of Gaussian posteriors over the (tau, lambda) grid.

    Args:
        design: The regressors under which the paths were observed, that is, in their channels.
        target_design: The same paths' regressors in the network.
        observed: Their residuals and sampling variances.
    """
    response, sampling_variance = observed
    variances = sampling_variance + np.outer(_TAU_GRID, design.residual_scale) ** 2  # (tau, path)
    products, slopes, stratum_precision = _eliminate_stratum_effects(design, response, variances)
    fixed_count = design.fixed_effects.shape[1]
    count = design.matrix.shape[1]

    # The posterior of (beta, u). From here on, the leading axes are (tau, lambda).
    prior_variance = np.empty((len(_TAU_GRID), len(_LAMBDA_GRID), count))
    prior_variance[..., :fixed_count] = _LAMBDA_GRID[:, None] ** 2
    prior_variance[..., fixed_count:] = _TAU_GRID[:, None, None] ** 2
    prior_variance[..., 0] = _DIFFUSE_VARIANCE
    bordered = np.repeat(products[:, None], len(_LAMBDA_GRID), axis=1)
    bordered[..., range(count), range(count)] += 1 / prior_variance
    bordered[..., -1, -1] += 1  # keeps the last pivot positive if the response is 0
    # The last pivot is the residual sum of squares, and the others give the determinant.
    pivots = np.linalg.cholesky(bordered).diagonal(axis1=-2, axis2=-1) ** 2
    stratum_deviance = np.log(stratum_precision * _TAU_GRID[:, None] ** 2).sum(axis=1)
    weights = _compute_posterior_weights(
        (np.log(variances).sum(axis=1) + stratum_deviance)[:, None]
        + np.log(prior_variance * pivots[..., :-1]).sum(axis=-1)
        + pivots[..., -1]
    )
    weights[weights < _MIN_POSTERIOR_WEIGHT] = 0
    mean, covariance = _compute_mixture_moments(weights, bordered, slopes, stratum_precision)
    tau = float(np.sqrt(weights.sum(axis=1) @ _TAU_GRID**2))
    adjusted = response + (target_design.apply_coefficients(mean) - design.apply_coefficients(mean))
    return RegressionFit(mean, covariance, tau, ObservedResiduals(adjusted, sampling_variance))


def _eliminate_stratum_effects(
    design: DesignMatrix, response: FloatArray, variances: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Integrate out the stratum effects for each tau, given the paths' `variances`.

    Returns:
        The generalized cross products of the columns of [X Z y], shape (tau, column, column); each
        column's estimated stratum effects, shape (tau, stratum, column); and the conditional
        precision of the stratum effects, shape (tau, stratum).
    """
    columns = np.column_stack([design.matrix, response])
    loadings = design.stratum_loadings.T
    precision = (loadings.power(2) @ (1 / variances.T)).T + 1 / _TAU_GRID[:, None] ** 2
    slopes = np.array([loadings @ (columns / variance[:, None]) for variance in variances])
    slopes /= precision[..., None]
    # A sum of squares, unlike the Schur complement's difference, is positive despite rounding.
    centered = columns - design.residual_scale[:, None] * slopes[:, design.stratum_index]
    rows = np.hstack([centered / np.sqrt(variances)[..., None], slopes / _TAU_GRID[:, None, None]])
    return rows.mT @ rows, slopes, precision


def _compute_mixture_moments(
    weights: FloatArray, bordered: FloatArray, slopes: FloatArray, stratum_precision: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Compute the mean and covariance of (beta, u, a) over the grid points with positive `weights`.

    Args:
        weights: Posterior probabilities, shape (tau, lambda).
        bordered: The precision matrices of (beta, u), with the information vector as a last column.
        slopes: From `_eliminate_stratum_effects`.
        stratum_precision: From `_eliminate_stratum_effects`.
    """
    count = bordered.shape[-1] - 1
    covariance = np.diag(np.append(np.zeros(count), weights.sum(axis=1) @ (1 / stratum_precision)))
    means = []
    for tau_index in np.flatnonzero(weights.any(axis=1)):
        is_used = weights[tau_index] > 0
        matrices = bordered[tau_index, is_used, :-1]
        inverses = np.linalg.inv(matrices[..., :-1])
        # The conditional mean of (beta, u, a) is offset + transform @ (beta, u).
        offset = np.append(np.zeros(count), slopes[tau_index, :, -1])
        transform = np.vstack([np.eye(count), -slopes[tau_index, :, :-1]])
        means.append(offset + (inverses @ matrices[..., -1:])[..., 0] @ transform.T)
        weighted_inverse = np.tensordot(weights[tau_index, is_used], inverses, 1)
        covariance += transform @ weighted_inverse @ transform.T
    point_weights = weights[weights > 0]
    mean = point_weights @ np.vstack(means)
    deviations = (np.vstack(means) - mean) * np.sqrt(point_weights)[:, None]
    return mean, covariance + deviations.T @ deviations


def estimate_between_path_sd(observed: ObservedResiduals) -> float:
    """Estimate tau from `observed` y_i ~ N(0, v_i + tau^2), inflated for heavy tails."""
    variances = observed.sampling_variance + _TAU_GRID[:, None] ** 2
    deviance = (np.log(variances) + observed.value**2 / variances).sum(axis=1, keepdims=True)
    weights = _compute_posterior_weights(deviance)[:, 0]
    return HEAVY_TAIL_INFLATION * float(np.sqrt(weights @ _TAU_GRID**2))


def _compute_posterior_weights(deviance: FloatArray) -> FloatArray:
    """Convert -2 log(marginal likelihood), shape (tau, lambda), to posterior probabilities."""
    # The factor tau makes the prior uniform in tau. One uniform in log(tau) would favor tau = 0.
    weights = _TAU_GRID[:, None] * np.exp((deviance.min() - deviance) / 2)
    return weights / weights.sum()
