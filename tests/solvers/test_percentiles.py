"""Percentiles from p0.1 to p99.99999 against exact delay distributions."""

import math
from dataclasses import replace
from decimal import Decimal, localcontext
from itertools import pairwise

import numpy as np
import pytest
from scipy import linalg, optimize, stats

import netstrata
from netstrata.network.study import ArrivalProcess, SizeDistribution

PERCENTILES = [0.1, 1, 20, 50, 90, 99, 99.9, 99.999, 99.99999]
LEVELS = np.array(PERCENTILES) / 100
CAPACITY = 8e6  # 1,000 packets of 1,000 bytes per second
SERVICE_TIME = 1e-3


def load_tandem(capacities, load, size, **keywords):
    links = [
        {"source": str(index), "target": str(index + 1), "capacity": capacity}
        for index, capacity in enumerate(capacities)
    ]
    demands = [{"source": "0", "target": str(len(links)), "rate": load * CAPACITY}]
    return netstrata.load({"links": links, "demands": demands}, size=size, delay=0, **keywords)


def estimate_percentiles(study, **keywords):
    """Return the value and the limits of each of PERCENTILES on the first path."""
    result = netstrata.estimate(study, percentiles=PERCENTILES, max_work=4e6, workers=1, **keywords)
    row = result.paths.iloc[0]
    suffixes = ("", "_low", "_high")
    return np.array([[row[f"p{each}{suffix}"] for each in PERCENTILES] for suffix in suffixes])


def assert_matches(estimated, expected, tolerance=0.02):
    value, low, high = estimated
    np.testing.assert_allclose(value, expected, rtol=tolerance)
    assert (low <= expected).all()
    assert (expected <= high).all()


def invert_cdf(compute_cdf, max_time):
    def find_quantile(level):
        if compute_cdf(0) >= level:
            return 0.0
        return optimize.brentq(lambda time: compute_cdf(time) - level, 0, max_time)

    return np.array(list(map(find_quantile, LEVELS)))


def compute_md1_wait_cdf(time, load):
    """Erlang's formula, in service times. Its alternating terms need extra digits."""
    with localcontext(prec=100):
        arguments = [Decimal(load) * (k - Decimal(time)) for k in range(int(time) + 1)]
        terms = [
            (x**k if k else 1) * (-x).exp() / math.factorial(k) for k, x in enumerate(arguments)
        ]
        return (1 - load) * float(sum(terms))


@pytest.mark.parametrize("load", [0.05, 0.8, 0.95])
def test_mm1_delay_is_exponential(load):
    estimated = estimate_percentiles(load_tandem([CAPACITY], load, "exponential:1000"))
    assert_matches(estimated, stats.expon.ppf(LEVELS, scale=SERVICE_TIME / (1 - load)))


def test_jackson_tandem_delay_is_hypoexponential():
    capacities = np.array([8e6, 16e6, 7e6, 80e6])
    rates = capacities / 8000 - 700
    generator = np.diag(-rates) + np.diag(rates[:-1], 1)
    expected = invert_cdf(lambda time: 1 - linalg.expm(generator * time)[0].sum(), 1)
    study = load_tandem(capacities.tolist(), 0.7, "exponential:1000")
    assert_matches(estimate_percentiles(study, resample_sizes=True), expected)


@pytest.mark.parametrize(("load", "hop_count"), [(0.1, 1), (0.8, 4)])
def test_fixed_sizes_wait_only_at_the_first_of_equal_links(load, hop_count):
    waits = invert_cdf(lambda time: compute_md1_wait_cdf(time, load), 10 / (1 - load))
    estimated = estimate_percentiles(load_tandem([CAPACITY] * hop_count, load, "fixed:1000"))
    assert_matches(estimated, (waits + hop_count) * SERVICE_TIME)


def test_mm1k_delay_is_a_mixture_of_erlangs():
    capacity = 40
    load = 0.8
    found = np.arange(capacity)
    probability = load**found / (load**found).sum()
    expected = invert_cdf(lambda time: probability @ stats.gamma.cdf(time, found + 1), 1e3)
    study = load_tandem([CAPACITY], load, "exponential:1000", buffer=capacity)
    assert_matches(estimate_percentiles(study), expected * SERVICE_TIME, tolerance=0.05)


def test_in_time_is_the_inverse_of_the_percentile():
    study = load_tandem([CAPACITY], 0.5, "exponential:1000")
    deadline = stats.expon.isf(1e-6, scale=2 * SERVICE_TIME)
    in_time = netstrata.estimate(study, deadline=deadline, max_work=4e6).network.in_time
    assert 1 - in_time.value == pytest.approx(1e-6, rel=0.1)
    assert 1 - in_time.high < 1e-6 < 1 - in_time.low < 2e-6


def replace_traffic(study, **fields):
    return replace(study, traffic=(replace(study.traffic[0], **fields),))


def test_geometric_bursts_of_exponential_sizes_have_exponential_delay():
    study = load_tandem([CAPACITY], 0.5, "exponential:1000")
    study = replace_traffic(study, arrivals=ArrivalProcess("bursts", 4.0))
    expected = stats.expon.ppf(LEVELS, scale=4 * SERVICE_TIME / (1 - 0.5))
    estimated = estimate_percentiles(study)
    assert_matches(estimated[:, 3:], expected[3:], tolerance=0.05)
    assert_matches(estimated, expected, tolerance=0.5)


def test_long_size_table_matches_lindley_recursion():
    rng = np.random.default_rng(0)
    sizes = np.geomspace(100, 4000, 40)
    size = SizeDistribution("table", tuple(sizes), (1 / 40,) * 40)
    study = replace_traffic(load_tandem([CAPACITY], 0.4, "imix"), size=size)
    service = rng.choice(sizes, 2_000_000) * 8 / CAPACITY
    walk = np.cumsum(service - rng.exponential(service.mean() / 0.4, len(service)))
    delays = (walk - np.minimum.accumulate(np.minimum(walk, 0)))[:-1] + service[1:]
    value, _, _ = estimate_percentiles(study)
    np.testing.assert_allclose(value[2:7], np.quantile(delays, LEVELS[2:7]), rtol=0.03)


def test_median_at_low_load_allows_for_correlated_waits():
    """With imix, p50 depends on whether six in seven of the shortest packets never wait."""
    links = [{"source": a, "target": b, "capacity": CAPACITY} for a, b in pairwise("abcd")]
    demands = [
        {"source": source, "target": target, "rate": load * CAPACITY}
        for source, target, load in [("a", "d", 0.07), ("b", "c", 0.01), ("c", "d", 0.01)]
    ]
    study = netstrata.load({"links": links, "demands": demands}, delay=0)
    estimated, simulated = (
        solver(study, percentiles=[50], max_work=4e6, precision=1e-3, workers=1).paths.iloc[0]
        for solver in (netstrata.estimate, netstrata.simulate)
    )
    assert estimated["p50"] == pytest.approx(simulated["p50"], rel=0.08)
    assert estimated["p50_low"] <= simulated["p50"] <= estimated["p50_high"]


def test_simulate_resolves_the_lowest_percentile_of_exponential_sizes():
    study = load_tandem([CAPACITY], 0.1, "exponential:1000")
    result = netstrata.simulate(study, percentiles=[0.1], messages=1e6)
    expected = stats.expon.ppf(0.001, scale=SERVICE_TIME / 0.9)
    assert result.paths["p0.1"][0] == pytest.approx(expected, rel=0.1)


def test_simulate_leaves_empty_a_percentile_within_one_busy_period():
    study = load_tandem([CAPACITY], 0.9, "exponential:1000")
    result = netstrata.simulate(study, percentiles=[99.99], messages=2e5)
    assert result.paths["p99"].notna().all()
    assert result.paths["p99.99"].isna().all()
