"""Finite buffers that drop, against theory."""

import numpy as np
import pytest

import netstrata
from tests.studies import (
    assert_interval_contains,
    assert_near,
    build_link_chain,
    build_shared_link,
    build_single_link,
    compute_mm1k,
    get_interval,
)


def build_finite_link(rate, buffer, size="exponential:1000"):
    return build_shared_link([rate], {"default": {"size": size}}, buffer=buffer)


@pytest.mark.parametrize(
    ("rate", "capacity"), [(500, 1), (800, 5), (1000, 10), (1300, 20), (5000, 3)]
)
@pytest.mark.parametrize("element", ["link", "node"])
def test_mm1k(solve, element, rate, capacity):
    study = build_finite_link(rate, capacity)
    if element == "node":
        study["links"] = build_link_chain("AB", capacity=8e15)
        study["nodes"] = [{"name": "A"}, {"name": "B", "service_rate": 1000, "buffer": capacity}]
    network, (mean, loss) = solve(study).network, compute_mm1k(rate, capacity)
    assert_interval_contains(network.mean, mean, 0.035)
    assert_near(network.loss, loss)


@pytest.mark.parametrize("command", ["simulate", "estimate"])
def test_a_frequent_loss_has_a_narrow_interval(command):
    result = getattr(netstrata, command)(netstrata.load(build_finite_link(800, 5)))
    assert_interval_contains(result.network.loss, compute_mm1k(800, 5)[1], 0.1)


def test_mm1k_with_thousands_of_slots(solve):
    # A buffer of this capacity uses an explicit queue, and has a long transient.
    network, (mean, loss) = solve(build_finite_link(2000, 5000)).network, compute_mm1k(2000, 5000)
    assert_interval_contains(network.mean, mean, 0.035)
    assert_near(network.loss, loss)


@pytest.mark.parametrize("size", ["fixed:1000", "imix"])
def test_erlangs_loss_holds_for_any_sizes(solve, size):
    assert_near(solve(build_finite_link(700, 1, size)).network.loss, 0.7 / 1.7)


def test_a_buffer_in_bytes_holds_as_many_fixed_sizes_as_fit(solve):
    # M/D/1/2: a departure leaves the queue empty with the probability exp(-load).
    loss = solve(build_finite_link(900, "2999 B", "fixed:1000")).network.loss
    assert_near(loss, 1 - 1 / (np.exp(-0.9) + 0.9))


@pytest.mark.parametrize("buffer", ["4 kB", 8])
def test_only_a_buffer_in_bytes_drops_large_messages_more(solve, buffer):
    traffic = {"small": {"size": "fixed:100"}, "large": {"size": "fixed:1500"}}
    result = solve(build_shared_link([100, 800], traffic, buffer=buffer))
    small, large = (get_interval(row, "loss") for row in result.traffic.to_dict("records"))
    assert small.high > 0 < large.low
    if buffer == 8:
        assert max(small.low, large.low) <= min(small.high, large.high)
    else:
        assert large.low > 5 * small.high


def test_a_message_larger_than_the_buffer_is_always_lost(solve):
    traffic = {"small": {"size": "fixed:100"}, "large": {"size": "fixed:1500"}}
    small, large = solve(build_shared_link([10, 300], traffic, buffer="1 kB")).paths.itertuples()
    assert small.loss < 1e-3
    assert small.mean == pytest.approx(1e-4 * (1 + 0.01 / (2 * 0.99)), rel=0.03)
    assert large.loss > 0.999
    assert np.isnan(large.mean)


@pytest.mark.parametrize("buffer", [1, "1000 B"])
def test_a_departure_frees_its_slot_for_an_arrival_at_that_instant(solve, buffer):
    # The first link sends back to back, and the delays make the times round differently.
    study = build_single_link(800, size="fixed:1000")
    study["links"] = [
        *build_link_chain("AX", delay=0.0137),
        *build_link_chain("XYB", delay=1e-3 / 3, buffer=buffer),
    ]
    network = solve(study).network
    assert network.loss.value < 1e-4
    assert_interval_contains(
        network.mean, network.propagation + 1e-3 * (3 + 0.8 / (2 * 0.2)), 0.035
    )


def test_a_loss_never_seen_has_an_upper_bound_and_an_impossible_one_is_zero(solve):
    study = build_finite_link(300, 50) | {"directed": True}
    study["links"] += build_link_chain("BA")
    study["demands"].append({"source": "B", "target": "A", "rate": 8000 * 600})
    result = solve(study)
    limited, unlimited = (get_interval(row, "loss") for row in result.paths.to_dict("records"))
    for loss in (limited, result.network.loss):
        assert loss.low == pytest.approx(0, abs=1e-12)
        assert loss.value <= compute_mm1k(300, 50)[1] < loss.high < 1e-15
    assert unlimited == netstrata.Interval(0, 0, 0)


@pytest.mark.parametrize("weight", ["messages", "paths"])
def test_delay_is_over_messages_delivered_and_loss_over_those_sent(solve, weight):
    study, rates = build_finite_link(2000, 5), np.array([2000, 400])
    study["demands"].append({"source": "B", "target": "A", "rate": 8000 * 400})
    means, losses = np.transpose([compute_mm1k(rate, 5) for rate in rates])
    sent, delivered = (rates, rates * (1 - losses)) if weight == "messages" else (None, None)
    result = solve(study, weight=weight)
    assert_interval_contains(result.network.mean, np.average(means, weights=delivered), 0.035)
    assert_near(result.network.loss, np.average(losses, weights=sent))
    fractions = rates * (1 - losses) / (rates @ (1 - losses))
    assert sorted(result.classes["traffic_share"]) == pytest.approx(sorted(fractions), rel=0.03)


def test_loss_upstream_keeps_an_unlimited_queue_stable(solve):
    study = build_single_link(3000, size="fixed:1000")
    study["links"] = build_link_chain("AX", buffer=1) + build_link_chain("XB")
    network = solve(study).network
    assert network.mean.value == pytest.approx(2e-3, rel=1e-3)
    assert_near(network.loss, 3 / 4)
