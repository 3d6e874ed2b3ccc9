"""Residuals against the baseline, and their variances, on independent M/M/1 samples."""

import numpy as np
import pytest

from netstrata.analysis.calibration_constants import QUANTILE_REGRESSION_LEVELS
from netstrata.analysis.estimator.ingress_waits import compute_tallied_waits, estimate_ingress_waits
from netstrata.analysis.estimator.observations import Observations, compute_moment_errors
from netstrata.analysis.estimator.wait_distributions import fit_geometric_waits
from tests.analysis.estimator.synthetic import (
    Scenario,
    build_sample,
    build_scenario,
    build_tallies,
    draw_packets,
    draw_samples,
)

PATH_COUNT = 40
UTILIZATION = 0.5
PACKET_COUNT = 16_000


@pytest.fixture(scope="module")
def scenario() -> Scenario:
    return build_scenario(np.full(PATH_COUNT, UTILIZATION), np.zeros(PATH_COUNT, int))


def build_observations(scenario: Scenario, samples, pilot_weight=0.0) -> Observations:
    return Observations(samples, np.full(len(scenario.network.ingresses.rate), pilot_weight), False)


def fit_waits(scenario: Scenario):
    waits = estimate_ingress_waits(scenario.network, scenario.queue_model, None).analytic
    return fit_geometric_waits(scenario.network, scenario.queue_model, waits, waits, False)


@pytest.mark.parametrize("wait_factor", [1.0, 1.4])
def test_mean_residual_is_relative_difference_from_analytic_mean(scenario, wait_factor):
    samples = draw_samples(np.random.default_rng(0), scenario, PACKET_COUNT, wait_factor)
    residuals, variances = build_observations(scenario, samples).compute_mean_residuals()
    # The wait is the fraction rho of the delay, and has variance rho (2 - rho) times its square.
    assert residuals.mean() == pytest.approx((wait_factor - 1) * UTILIZATION, abs=0.005)
    expected_variance = wait_factor**2 * UTILIZATION * (2 - UTILIZATION) / PACKET_COUNT
    assert variances.mean() == pytest.approx(expected_variance, rel=0.2)


def test_baseline_uses_measured_waits_at_full_pilot_weight(scenario):
    samples = draw_samples(np.random.default_rng(1), scenario, PACKET_COUNT, wait_factor=1.4)
    residuals, _ = build_observations(scenario, samples, pilot_weight=1.0).compute_mean_residuals()
    np.testing.assert_allclose(residuals, 0, atol=1e-9)


def test_quantile_residuals_follow_delay_scale_with_order_statistic_variance(scenario):
    rng = np.random.default_rng(2)
    samples = []
    for demand in range(PATH_COUNT):
        waits, delays = draw_packets(rng, UTILIZATION, PACKET_COUNT)
        samples.append(build_sample(scenario, demand, waits, 1.2 * delays))
    observed = build_observations(scenario, samples).compute_quantile_residuals(fit_waits(scenario))
    for level, (residuals, variances) in zip(QUANTILE_REGRESSION_LEVELS, observed, strict=True):
        assert residuals.mean() == pytest.approx(0.2, abs=0.015)
        expected_variance = 1.2**2 * level / (1 - level) / np.log1p(-level) ** 2 / PACKET_COUNT
        rounding_variance = (1 / 64) ** 2 / 12
        assert variances.mean() == pytest.approx(expected_variance + rounding_variance, rel=0.25)


def test_jitter_residual_matches_scaled_exponential_delay(scenario):
    rng = np.random.default_rng(3)
    samples = []
    for demand in range(PATH_COUNT):
        waits, delays = draw_packets(rng, UTILIZATION, PACKET_COUNT)
        samples.append(build_sample(scenario, demand, waits, 1.2 * delays))
    residuals, variances = build_observations(scenario, samples).compute_jitter_residuals()
    # The unit is the standard deviation plus 5% of the mean, which are equal for an exponential.
    assert residuals.mean() == pytest.approx(0.2 / 1.05, abs=0.006)
    assert variances.mean() == pytest.approx((1.2 / 1.05) ** 2 * 2 / PACKET_COUNT, rel=0.2)


def test_sample_without_packets_gets_negligible_weight(scenario):
    samples = draw_samples(np.random.default_rng(4), scenario, 3200)
    empty_statistics = samples[0].statistics
    for array in (
        empty_statistics.probe_sums,
        empty_statistics.delay_histogram,
        empty_statistics.station_tallies,
    ):
        array[...] = 0
    observations = build_observations(scenario, samples)
    for residuals, variances in (
        observations.compute_mean_residuals(),
        *observations.compute_quantile_residuals(fit_waits(scenario)),
    ):
        assert residuals[0] == 0
        assert variances[0] > 1e6 * variances[1:].max()


def test_moment_errors_match_leave_one_batch_out_differences():
    waits, _ = draw_packets(np.random.default_rng(5), UTILIZATION, 64_000)
    moments, errors = compute_tallied_waits(build_tallies(waits)[:, None])
    mean_errors, variance_errors = compute_moment_errors(errors, moments, np.ones(1))
    subsamples = np.array([np.delete(waits, index, axis=0).ravel() for index in range(len(waits))])
    scale = 1 - 1 / len(waits)
    np.testing.assert_allclose(mean_errors[0], scale * (waits.mean() - subsamples.mean(axis=1)))
    expected = scale * (waits.var() - subsamples.var(axis=1))
    np.testing.assert_allclose(variance_errors[0], expected, atol=0.01 * expected.std())
