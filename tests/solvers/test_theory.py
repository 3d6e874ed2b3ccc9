"""Both solvers against queueing theory."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq

import netstrata
from tests.studies import (
    BURSTS,
    METHODS,
    assert_interval_contains,
    build_mesh,
    build_single_link,
    check_coverage,
)

LEVELS = {"p50": 0.5, "p90": 0.9, "p99": 0.99}


def assert_exponential(network, mean, shift=0.0):
    assert_interval_contains(network.mean, shift + mean, 0.035)
    assert_interval_contains(network.jitter, mean, 0.2)
    for name, level in LEVELS.items():
        percentile, expected = getattr(network, name), shift - mean * math.log(1 - level)
        # The precision asked for does not bind percentiles, so their intervals may be wide.
        assert_interval_contains(percentile, expected, 0.4)
        assert percentile.value == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("rate", [1, 500, 850])
def test_mm1(solve, rate):
    network = solve(build_single_link(rate, size="exponential:1000")).network
    assert_exponential(network, 1 / (1000 - rate))
    assert network.kleinrock == pytest.approx(1 / (1000 - rate))
    assert network.loss == netstrata.Interval(0, 0, 0)


def test_propagation_shifts_every_delay_metric(solve):
    study = build_single_link(500, size="exponential:1000")
    study["links"][0]["delay"] = 0.01
    network = solve(study).network
    assert_exponential(network, 1 / 500, shift=0.01)
    assert network.propagation == pytest.approx(0.01)


def test_md1(solve):
    def compute_erlang_cdf(wait):
        """The probability of a shorter wait, in service times."""
        terms = [(k, 0.7 * (k - wait)) for k in range(int(wait) + 1)]
        return 0.3 * sum(x**k * math.exp(-x) / math.factorial(k) for k, x in terms)

    network = solve(build_single_link(700, size="fixed:1000")).network
    assert_interval_contains(network.mean, 1e-3 * (1 + 0.7 / (2 * 0.3)), 0.035)
    assert_interval_contains(
        network.p99, 1e-3 * (1 + brentq(lambda wait: compute_erlang_cdf(wait) - 0.99, 0, 12)), 0.2
    )


def test_batch_mm1(solve):
    # A geometric number of exponential services is exponential, and so is the delay.
    network = solve(build_single_link(600, size="exponential:1000", arrivals=BURSTS)).network
    assert_exponential(network, BURSTS["mean_length"] / (1000 - 600))


@pytest.mark.parametrize("node", "AB")
def test_a_node_queue_at_either_end(solve, node):
    study = build_single_link(600, size="fixed:1000")
    study["links"][0]["capacity"] = 8e15
    study["nodes"] = [
        {"name": name} | ({"service_rate": 900} if name == node else {}) for name in "AB"
    ]
    assert_exponential(solve(study).network, 1 / (900 - 600))


def test_equal_links_in_tandem_make_fixed_sizes_wait_once(solve):
    study = build_single_link(700, size="fixed:1000")
    study["links"] = [{"source": a, "target": b, "capacity": 8e6} for a, b in ("AX", "XY", "YB")]
    assert_interval_contains(solve(study).network.mean, 1e-3 * (3 + 0.7 / (2 * 0.3)), 0.035)


def test_kleinrock_delay_matches_a_manual_calculation():
    study = build_single_link(300, size="exponential:1000")
    study["links"].append({"source": "B", "target": "C", "capacity": 16e6, "delay": 0.5})
    study["demands"].append({"source": "A", "target": "C", "rate": 8000 * 400})
    result = netstrata.estimate(netstrata.load(study), max_work=1e5)
    expected = [1 / 300, 1 / 300 + 1 / 1600 + 0.5]
    np.testing.assert_allclose(result.paths["kleinrock"], expected)
    assert result.network.kleinrock == pytest.approx(np.average(expected, weights=[3, 4]))


@pytest.mark.parametrize("method", METHODS)
def test_intervals_cover_kleinrocks_exact_value_at_their_nominal_rate(method):
    study = build_mesh("exponential", delay=1e-3, node_queues=True)
    options = {"resample_sizes": True, "max_classes": 6, "max_work": 1.5e6, "confidence": 0.9}
    tables = [METHODS[method](study, seed=seed, **options).with_network() for seed in range(30)]
    is_covered = np.array([check_coverage(table, "mean", table["kleinrock"]) for table in tables])
    # At a true rate of 90%, fewer than 22 of 30 has a probability of 0.2%.
    assert is_covered[:, -1].sum() >= 22
    assert is_covered[:, :-1].mean() >= 0.82
    # The coverage must not come from wide intervals.
    widths = [(table["mean_high"] - table["mean_low"]) / table["mean"] / 2 for table in tables]
    assert np.median(widths) < 0.05
