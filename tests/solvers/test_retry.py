"""Buffers that make the element before them serve a message again."""

from itertools import product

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
)

FIRST_RATE = 1500


def build_tandem(rate, capacity, first_capacity=None):
    """A node and then a link, both with exponential services."""
    study = build_shared_link(
        [rate], {"default": {"size": "exponential:1000"}}, buffer=capacity, overflow="retry"
    )
    node = {"name": "A", "service_rate": FIRST_RATE}
    study["nodes"] = [node | ({"buffer": first_capacity} if first_capacity else {}), {"name": "B"}]
    return study


def solve_markov_chain(rate, capacity, first_capacity=100):
    """The tandem's exact mean delay and loss, from the chain of its two queue lengths."""
    states = list(product(range(first_capacity + 1), range(capacity + 1)))
    index, generator = {s: i for i, s in enumerate(states)}, np.zeros((len(states),) * 2)
    for (i, j), row in index.items():
        for state, transition_rate in (
            ((i + 1, j), rate),
            ((i - 1, j + 1), FIRST_RATE),
            ((i, j - 1), 1000),
        ):
            if state in index:
                generator[row, index[state]] += transition_rate
                generator[row, row] -= transition_rate
    generator[:, 0] = 1
    probability, lengths = np.linalg.solve(generator.T, np.eye(len(states))[0]), np.array(states)
    loss = probability[lengths[:, 0] == first_capacity].sum()
    return probability @ lengths.sum(axis=1) / (rate * (1 - loss)), loss


@pytest.mark.parametrize(("rate", "capacity", "first_capacity"), [(400, 1, 100), (900, 2, 3)])
def test_simulate_equals_the_markov_chain(rate, capacity, first_capacity):
    study = netstrata.load(build_tandem(rate, capacity, first_capacity))
    network = netstrata.simulate(study, confidence=0.9999, precision=0.03).network
    mean, loss = solve_markov_chain(rate, capacity, first_capacity)
    assert_interval_contains(network.mean, mean, 0.035)
    assert network.loss.low <= loss + 1e-12
    assert loss <= network.loss.high < loss + 0.01


@pytest.mark.parametrize(("rate", "capacity"), [(500, 4), (700, 8)])
def test_rare_retries_lose_nothing_and_give_the_chains_mean(solve, rate, capacity):
    result = solve(build_tandem(rate, capacity))
    assert result.network.mean.value == pytest.approx(
        solve_markov_chain(rate, capacity)[0], rel=0.05
    )
    assert result.network.loss.value == 0
    assert not any("use simulate" in note for note in result.assumptions)


def test_with_no_queue_before_it_a_message_is_lost(solve):
    study = build_tandem(800, 3)
    del study["nodes"]
    network, (mean, loss) = solve(study).network, compute_mm1k(800, 3)
    assert_interval_contains(network.mean, mean, 0.035)
    assert_near(network.loss, loss)


def test_an_estimate_with_frequent_retries_points_to_simulate():
    result = netstrata.estimate(netstrata.load(build_tandem(500, 2)), precision=0.05)
    (note,) = (note for note in result.assumptions if "use simulate" in note)
    assert "link A -> B" in note
    assert "5%" in note


def test_a_deadlock_is_reported():
    study = {
        "directed": True,
        "links": build_link_chain("ABCA", buffer=2, overflow="retry"),
        "demands": [{"source": a, "target": b, "rate": 2e6} for a, b in ("AC", "BA", "CB")],
    }
    with pytest.raises(netstrata.InputError, match=r"deadlocks: link . -> .*drop"):
        netstrata.simulate(netstrata.load(study))


def test_a_message_that_can_never_fit_is_a_deadlock():
    study = build_single_link(100, size="imix")
    study["links"] = build_link_chain("AX") + build_link_chain(
        "XB", buffer="1400 B", overflow="retry"
    )
    with pytest.raises(netstrata.InputError, match="deadlocks: link A -> X"):
        netstrata.simulate(netstrata.load(study))
