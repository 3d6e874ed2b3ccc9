"""Quantiles and distribution functions against an exact mixture of shifted exponentials."""

import numpy as np
import pytest
from scipy import optimize, stats

from netstrata.analysis.estimator.delay_distributions import DelayDistributions
from netstrata.analysis.estimator.route_mixtures import build_demand_mixtures
from tests.analysis.estimator.synthetic import (
    SERVICE_TIME,
    FittedEstimator,
    build_scenario,
    draw_samples,
    fit_estimator,
)

UTILIZATIONS = np.array([0.2, 0.4, 0.6, 0.7])
PROPAGATION_DELAYS = np.array([6e-3, 0, 2e-3, 0])
DELAY_DISTRIBUTIONS = stats.expon(PROPAGATION_DELAYS, SERVICE_TIME / (1 - UTILIZATIONS))


@pytest.fixture(scope="module")
def fitted() -> FittedEstimator:
    scenario = build_scenario(UTILIZATIONS, np.array([0, 0, 1, 1]), PROPAGATION_DELAYS)
    return fit_estimator(scenario, draw_samples(np.random.default_rng(0), scenario, 128_000))


def build_distributions(
    fitted: FittedEstimator, mixtures, critical_value=2.0
) -> DelayDistributions:
    return DelayDistributions(fitted.model, fitted.estimator, mixtures, critical_value)


def compute_network_cdf(delay: float) -> float:
    return np.average(DELAY_DISTRIBUTIONS.cdf(delay), weights=UTILIZATIONS)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_network_quantile_is_that_of_pooled_packets(fitted, level):
    expected = optimize.brentq(lambda delay: compute_network_cdf(delay) - level, 0, 1)
    interval = build_distributions(fitted, fitted.domain_mixtures).estimate_quantile_interval(level)
    assert interval.value[-1] == pytest.approx(expected, rel=0.015)
    assert 0.9 * expected < interval.low[-1] < expected < interval.high[-1] < 1.1 * expected


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_demand_quantiles_are_those_of_shifted_exponentials(fitted, level):
    distributions = build_distributions(fitted, build_demand_mixtures(fitted.model, np.arange(4)))
    expected = DELAY_DISTRIBUTIONS.ppf(level) - PROPAGATION_DELAYS
    np.testing.assert_allclose(
        distributions.estimate_quantile(level) - PROPAGATION_DELAYS, expected, rtol=0.02
    )


@pytest.mark.parametrize("deadline", [1e-3, 5e-3, 12e-3])
def test_fraction_within_deadline_is_mixture_cdf(fitted, deadline):
    distributions = build_distributions(fitted, fitted.domain_mixtures)
    interval = distributions.estimate_cdf_interval(
        fitted.domain_mixtures.sent_weights, np.full(4, deadline)
    )
    expected = compute_network_cdf(deadline)
    assert interval.value[-1] == pytest.approx(expected, abs=0.004)
    assert interval.low[-1] < expected < interval.high[-1]


def test_interval_width_is_proportional_to_critical_value(fitted):
    narrow = build_distributions(fitted, fitted.domain_mixtures, 2.0).estimate_quantile_interval(
        0.9
    )
    wide = build_distributions(fitted, fitted.domain_mixtures, 4.0).estimate_quantile_interval(0.9)
    np.testing.assert_allclose(wide.high - wide.low, 2 * (narrow.high - narrow.low), rtol=0.05)
