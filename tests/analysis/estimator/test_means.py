"""The stratified estimator of mean delay against exact M/M/1 means."""

import numpy as np
import pytest

from netstrata.analysis.estimator.route_mixtures import build_demand_mixtures
from tests.analysis.estimator.synthetic import (
    SERVICE_TIME,
    Scenario,
    build_scenario,
    compute_domain_means,
    draw_pilot,
    draw_samples,
    fit_estimator,
)


@pytest.fixture(scope="module")
def scenario() -> Scenario:
    return build_scenario(np.linspace(0.3, 0.7, 8), np.arange(8) // 4)


@pytest.mark.parametrize("wait_factor", [1.0, 1.3])
def test_domain_means_follow_samples_where_analytic_wait_is_biased(scenario, wait_factor):
    samples = draw_samples(np.random.default_rng(0), scenario, 32_000, wait_factor)
    fitted = fit_estimator(scenario, samples)
    expected = SERVICE_TIME + wait_factor * (scenario.mean_delays - SERVICE_TIME)
    means = fitted.estimator.estimate_means(fitted.domain_mixtures)
    np.testing.assert_allclose(means.value, compute_domain_means(scenario, expected), rtol=0.012)


def test_domain_means_are_packet_weighted_means_of_demands(scenario):
    rng = np.random.default_rng(1)
    fitted = fit_estimator(scenario, draw_samples(rng, scenario, 3200))
    demand_means = fitted.estimator.estimate_means(
        build_demand_mixtures(fitted.model, np.arange(8))
    ).value
    domain_means = fitted.estimator.estimate_means(fitted.domain_mixtures).value
    np.testing.assert_allclose(domain_means, compute_domain_means(scenario, demand_means))


@pytest.mark.parametrize("has_pilot", [False, True])
def test_standard_errors_match_errors_over_replications(scenario, has_pilot):
    rng = np.random.default_rng(2)
    expected = compute_domain_means(scenario, scenario.mean_delays)
    z_scores = []
    for _ in range(30):
        pilot = draw_pilot(rng, scenario, duration=10) if has_pilot else None
        fitted = fit_estimator(scenario, draw_samples(rng, scenario, 3200), pilot)
        means = fitted.estimator.estimate_means(fitted.domain_mixtures)
        z_scores.append((means.value - expected) / np.sqrt(means.variance))
    # The standard errors are conservative by design, so the root mean square may be below 1.
    assert 0.5 < np.sqrt(np.mean(np.square(z_scores))) < 1.25
