"""Calibration against a pilot whose delays have a known bias."""

import numpy as np
import pytest

from netstrata.analysis.estimator.pilot_calibration import _estimate_variance_component
from netstrata.analysis.estimator.route_mixtures import build_demand_mixtures
from tests.analysis.estimator.synthetic import (
    FittedEstimator,
    Scenario,
    build_scenario,
    compute_domain_means,
    draw_pilot,
    draw_samples,
    fit_estimator,
)

DEMAND_COUNT = 16


@pytest.fixture(scope="module")
def scenario() -> Scenario:
    return build_scenario(np.full(DEMAND_COUNT, 0.5), np.arange(DEMAND_COUNT) % 2)


def fit_biased_pilot(scenario: Scenario, delay_factors, duration=60.0) -> FittedEstimator:
    rng = np.random.default_rng(0)
    pilot = draw_pilot(rng, scenario, duration, delay_factors)
    return fit_estimator(scenario, draw_samples(rng, scenario, 16_000), pilot)


def test_unbiased_pilot_gives_negligible_correction(scenario):
    fitted = fit_biased_pilot(scenario, 1.0)
    assert np.abs(fitted.estimator.compute_correction(fitted.domain_mixtures.paths)).max() < 0.005
    assert fitted.estimator.calibration.path_error < 0.01


def test_stratum_means_move_to_biased_pilot(scenario):
    delay_factors = np.where(scenario.domains.stratum_index == 0, 1.1, 0.9)
    fitted = fit_biased_pilot(scenario, delay_factors)
    expected = compute_domain_means(scenario, delay_factors * scenario.mean_delays)
    np.testing.assert_allclose(
        fitted.estimator.estimate_means(fitted.domain_mixtures).value, expected, rtol=0.01
    )


def test_pilot_with_too_few_packets_gives_no_correction():
    scenario = build_scenario(np.full(2, 0.5), np.arange(2))
    fitted = fit_biased_pilot(scenario, np.array([1.5, 0.5]), duration=0.15)
    assert np.abs(fitted.estimator.compute_correction(fitted.domain_mixtures.paths)).max() < 1e-3


def test_bias_within_strata_becomes_standard_error_of_demands(scenario):
    delay_factors = np.where(np.arange(DEMAND_COUNT) < DEMAND_COUNT / 2, 1.1, 0.9)
    fitted = fit_biased_pilot(scenario, delay_factors)
    means = fitted.estimator.estimate_means(
        build_demand_mixtures(fitted.model, np.arange(DEMAND_COUNT))
    )
    np.testing.assert_allclose(np.sqrt(means.model_error_variance) / means.value, 0.1, rtol=0.15)


@pytest.mark.parametrize("between_variance", [0.0, 1e-3, 0.04])
def test_maximum_likelihood_recovers_variance_component(between_variance):
    rng = np.random.default_rng(1)
    variances = rng.uniform(1e-4, 1e-3, 4000)
    residuals = rng.normal(0, np.sqrt(variances + between_variance))
    # Successive grid points differ by 26%.
    assert _estimate_variance_component(residuals, variances) == pytest.approx(
        between_variance, rel=0.2, abs=3e-5
    )
