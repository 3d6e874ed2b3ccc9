"""The hierarchical regression against least squares, Gaussian conditioning and known parameters."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats

from netstrata.analysis.calibration_constants import HEAVY_TAIL_INFLATION
from netstrata.analysis.estimator import regression
from netstrata.analysis.estimator.regression import DesignMatrix, ObservedResiduals

COEFFICIENTS = np.array([0.1, -0.3, 0.2])
STRATUM_COUNT = 5
ELEMENT_COUNT = 2
EFFECT_COUNT = STRATUM_COUNT + ELEMENT_COUNT


def draw_design(rng, path_count: int) -> DesignMatrix:
    fixed_effects = np.column_stack([np.ones(path_count), rng.normal(size=(path_count, 2))])
    random_effects = rng.random((path_count, ELEMENT_COUNT)) - 0.5
    scale = rng.uniform(0.5, 1.5, path_count)
    # The last stratum has no path.
    stratum_index = np.arange(path_count) % (STRATUM_COUNT - 1)
    return DesignMatrix(fixed_effects, random_effects, scale, stratum_index, STRATUM_COUNT)


def build_dense_matrix(design):
    strata = np.eye(STRATUM_COUNT)[design.stratum_index] * design.residual_scale[:, None]
    return np.hstack([design.fixed_effects, design.random_effects, strata])


def draw_sample(rng, path_count: int, tau: float) -> tuple[DesignMatrix, ObservedResiduals]:
    design = draw_design(rng, path_count)
    variances = rng.uniform(0.01, 0.03, path_count) ** 2
    responses = build_dense_matrix(design) @ [*COEFFICIENTS, *rng.normal(0, tau, EFFECT_COUNT)]
    responses += rng.normal(0, np.sqrt(variances + (tau * design.residual_scale) ** 2))
    return design, ObservedResiduals(responses, variances)


def test_posterior_equals_gaussian_conditioning_averaged_over_prior_grid():
    design, observed = draw_sample(np.random.default_rng(0), 12, tau=0.05)
    matrix = build_dense_matrix(design)
    weights = []
    means = []
    second_moments = []
    for tau in regression._TAU_GRID:
        for scale in regression._LAMBDA_GRID:
            prior = np.diag(
                [regression._DIFFUSE_VARIANCE, scale**2, scale**2, *[tau**2] * EFFECT_COUNT]
            )
            marginal = matrix @ prior @ matrix.T
            marginal += np.diag(observed.sampling_variance + (tau * design.residual_scale) ** 2)
            gain = np.linalg.solve(marginal, matrix @ prior).T
            mean = gain @ observed.value
            # The prior is uniform in tau, and the grid is geometric.
            weights.append(tau * stats.multivariate_normal(cov=marginal).pdf(observed.value))
            means.append(mean)
            second_moments.append(prior - gain @ matrix @ prior + np.outer(mean, mean))
    expected_mean = np.average(means, axis=0, weights=weights)
    expected_covariance = np.average(second_moments, axis=0, weights=weights)
    expected_covariance -= np.outer(expected_mean, expected_mean)

    fitted = regression.fit_regression(design, design, observed)
    np.testing.assert_allclose(fitted.coefficients, expected_mean, atol=1e-8)
    np.testing.assert_allclose(fitted.covariance, expected_covariance, atol=1e-8)


@pytest.mark.parametrize("tau", [0.02, 0.1])
def test_large_sample_recovers_slopes_and_tau(tau):
    design, observed = draw_sample(np.random.default_rng(1), 1000, tau)
    fitted = regression.fit_regression(design, design, observed)
    np.testing.assert_allclose(fitted.coefficients[1:3], COEFFICIENTS[1:], atol=0.15 * tau)
    # Successive grid points differ by 58%.
    assert fitted.tau == pytest.approx(tau, rel=0.3)


def test_prediction_weights_observation_by_its_precision():
    design, observed = draw_sample(np.random.default_rng(2), 40, tau=0.05)
    observed.sampling_variance[:2] = [1e-14, 1e8]
    fitted = regression.fit_regression(design, design, observed)
    observation_indices = np.append(np.arange(39), -1)
    predicted = fitted.predict_residuals(design, observation_indices).value
    regression_values = build_dense_matrix(design) @ fitted.coefficients
    assert predicted[0] == pytest.approx(observed.value[0])
    np.testing.assert_allclose(predicted[[1, -1]], regression_values[[1, -1]])


def test_variance_of_weighted_sums_equals_dense_quadratic_form():
    rng = np.random.default_rng(3)
    design, observed = draw_sample(rng, 20, tau=0.05)
    fitted = regression.fit_regression(design, design, observed)
    prediction = fitted.predict_residuals(design, np.where(np.arange(20) < 10, np.arange(20), -1))
    weights = rng.normal(size=(5, 20)) * (rng.random((5, 20)) < 0.5)
    weights[2] = 0
    weights[3] *= design.stratum_index == 1
    loadings = prediction.prior_weight[:, None] * build_dense_matrix(design)
    covariance = loadings @ fitted.covariance @ loadings.T + np.diag(prediction.path_variance)
    expected = HEAVY_TAIL_INFLATION**2 * np.diag(weights @ covariance @ weights.T)
    np.testing.assert_allclose(
        prediction.compute_variance(sparse.csr_array(weights)), expected, 1e-4
    )


def test_observations_are_adjusted_from_channel_to_network_covariates():
    design, observed = draw_sample(np.random.default_rng(4), 400, tau=0.01)
    target_design = replace(design, fixed_effects=design.fixed_effects + np.array([0, 1, 0]))
    fitted = regression.fit_regression(design, target_design, observed)
    np.testing.assert_allclose(fitted.observed.value - observed.value, COEFFICIENTS[1], atol=5e-3)


def test_residual_standard_deviation_excludes_sampling_variance():
    variances = np.full(2000, 0.08**2)
    responses = np.random.default_rng(5).normal(0, np.sqrt(variances + 0.05**2))
    estimate = (
        regression.estimate_between_path_sd(ObservedResiduals(responses, variances))
        / HEAVY_TAIL_INFLATION
    )
    assert estimate == pytest.approx(0.05, rel=0.15)
