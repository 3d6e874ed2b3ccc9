"""Large overloaded buffers give the right result, at a cost that does not depend on their size."""

import numpy as np
import pytest
from scipy import optimize, special

import netstrata
from netstrata.analysis.queueing import buffer_reduction
from tests.conftest import TEST_CONFIDENCE_LEVEL
from tests.studies import (
    assert_interval_contains,
    build_link_chain,
    build_shared_link,
    compute_mm1k,
    get_interval,
)

SOLVERS = [netstrata.estimate, netstrata.simulate]
OPTIONS = {"confidence": TEST_CONFIDENCE_LEVEL, "max_work": 1.5e6, "workers": 1}
# The link of `build_shared_link` transmits 1000 bytes in 1 ms.
SERVICE_TIME = 1e-3
EXPONENTIAL = {"data": {"size": "exponential:1000"}}
TWO_CLASSES = {"voice": {"size": "fixed:200"}, "data": {"size": "fixed:1000", "priority": 1}}


def compute_mm1k_cdf(load, capacity, time):
    """A packet that finds n others has an Erlang delay of n + 1 phases."""
    phases = np.arange(1, capacity + 1)
    return special.softmax(phases * np.log(load)) @ special.gammainc(phases, time / SERVICE_TIME)


def load_chain(demands, second_link=None, size="imix", **fields):
    links = build_link_chain("ABC", **fields)
    if second_link is not None:
        links[1] = build_link_chain("BC", **second_link)[0]
    rows = [{"source": a, "target": b, "rate": 8e6 * load} for (a, b), load in demands.items()]
    return netstrata.load({"links": links, "demands": rows, "traffic": {"default": {"size": size}}})


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("load", [0.999, 1, 1.001, 1.05, 3])
def test_large_buffer_matches_mm1k(solver, load):
    capacity = 5000
    expected_mean, expected_loss = compute_mm1k(1000 * load, capacity)
    study = netstrata.load(build_shared_link([1000 * load], EXPONENTIAL, buffer=capacity))
    network = solver(study, deadline=expected_mean, **OPTIONS).network

    assert_interval_contains(network.mean, expected_mean, 0.02)
    assert_interval_contains(network.loss, expected_loss, 0.15)
    expected_p99 = optimize.brentq(lambda t: compute_mm1k_cdf(load, capacity, t) - 0.99, 0, 10)
    assert_interval_contains(network.p99, expected_p99, 0.03)
    in_time = (1 - expected_loss) * compute_mm1k_cdf(load, capacity, expected_mean)
    assert network.in_time.low <= in_time <= network.in_time.high
    assert network.propagation == 0


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("load", [1, 1.3])
def test_work_does_not_grow_with_the_buffer(solver, load):
    small, large = (
        solver(
            netstrata.load(build_shared_link([1000 * load], EXPONENTIAL, buffer=size)), **OPTIONS
        )
        for size in (10**4, 10**9)
    )
    assert large.run.message_hops <= 1.1 * small.run.message_hops
    assert large.network.mean.value == pytest.approx(1e5 * small.network.mean.value, rel=0.01)


@pytest.mark.parametrize("solver", SOLVERS)
def test_priority_class_keeps_its_exact_delay_beside_an_overloaded_one(solver):
    fields = {"discipline": "priority", "buffer": "500000 kB", "delay": 0.25}
    result = solver(
        netstrata.load(build_shared_link([100, 1000], TWO_CLASSES, **fields)), **OPTIONS
    )
    voice, data = result.traffic.to_dict("records")

    # Cobham's formula, on a link that always sends: voice 10% of the time, and otherwise data.
    wait = (0.1 * 0.2 + 0.9 * 1) * SERVICE_TIME / 2 / (1 - 0.1)
    assert voice["mean"] - 0.25 == pytest.approx(wait + 0.2 * SERVICE_TIME, rel=0.01)
    assert voice["loss"] < 1e-12
    assert data["mean"] - 0.25 == pytest.approx(500 / 0.9, rel=1e-4)
    assert_interval_contains(get_interval(data, "loss"), 0.1, 0.05)
    # The voice that arrives during that time varies, and interrupts the data.
    assert data["jitter"] == pytest.approx(np.sqrt(500 * 500 * 0.0002**2 / 0.9**3), rel=0.02)
    assert result.network.propagation == pytest.approx(0.25)
    assert result.elements["wait"][0] > 100


@pytest.mark.parametrize("discipline", ["wfq", "drr"])
def test_overloaded_fair_queues_drain_at_their_weighted_speeds(discipline):
    fields = {"discipline": discipline, "weights": [1, 3], "buffer": 10**6}
    study = netstrata.load(build_shared_link([500, 1000], TWO_CLASSES, **fields))
    traffic = netstrata.estimate(study, **OPTIONS).traffic
    assert traffic["mean"].tolist() == pytest.approx([200 / 0.25, 1000 / 0.75], rel=0.01)
    assert traffic["loss"].tolist() == pytest.approx([0.5, 0.25], rel=0.03)


@pytest.mark.parametrize("second_load", [0.2, 0.48, 0.8])
def test_overloaded_tandem_matches_simulation_with_full_buffers(monkeypatch, second_load):
    study = load_chain({"AC": 0.8, "AB": 0.6, "BC": second_load}, buffer="700 kB")
    paths = netstrata.estimate(study, **OPTIONS).paths
    monkeypatch.setattr(buffer_reduction, "MIN_CRITICAL_BUFFER_MESSAGES", np.inf)
    expected = netstrata.simulate(study, messages=2e6, workers=1).paths
    assert paths["mean"].tolist() == pytest.approx(expected["mean"].tolist(), rel=0.03)
    assert paths["loss"].tolist() == pytest.approx(expected["loss"].tolist(), rel=0.15, abs=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("second_link", [{}, {"buffer": 10**5}])
def test_saturated_link_may_feed_an_equal_link(solver, second_link):
    study = load_chain({"AC": 1.5}, second_link, size="fixed:1000", buffer=10**5)
    result = solver(study, **OPTIONS)
    assert result.network.mean.value == pytest.approx(100, rel=0.005)
    assert_interval_contains(result.network.loss, 1 / 3, 0.05)
    assert result.breakdown("A", "C")["wait"][1] < SERVICE_TIME  # equal sizes never queue there


def test_saturated_link_and_other_traffic_overload_an_equal_unlimited_link():
    with pytest.raises(netstrata.InputError, match="no steady state"):
        netstrata.estimate(load_chain({"AC": 1.5, "BC": 0.01}, {}, buffer=100))


def test_failure_screening_and_comparison_include_the_backlog():
    links = [*build_link_chain("ABCA", buffer="100000 kB")]
    demands = [{"source": "A", "target": target, "rate": 5e6} for target in "BC"]
    traffic = {"default": {"size": "fixed:1000"}}
    study = netstrata.load({"links": links, "demands": demands, "traffic": traffic})
    scenarios = netstrata.failures(study, **OPTIONS).scenarios
    overloaded = scenarios[scenarios["status"] == "overloaded"]
    assert overloaded["mean"].tolist() == pytest.approx([100, 100], rel=1e-3)
    assert overloaded["loss"].tolist() == pytest.approx([0.2, 0.2], rel=0.03)

    before, after = (
        netstrata.load(build_shared_link([1200], EXPONENTIAL, buffer=size))
        for size in ("100000 kB", "300000 kB")
    )
    changes = netstrata.compare(before, after, **OPTIONS).network
    assert changes.loc["mean", "change"] == pytest.approx(200, rel=1e-3)


def test_jitter_far_below_the_backlog_has_an_interval():
    study = netstrata.load(build_shared_link([2000], {"data": {"size": "imix"}}, buffer="1 GB"))
    small = netstrata.load(build_shared_link([2000], {"data": {"size": "imix"}}, buffer="100 kB"))
    expected = netstrata.simulate(small, messages=5e6, workers=1).network.jitter.value
    assert_interval_contains(netstrata.simulate(study, **OPTIONS).network.jitter, expected, 0.1)
