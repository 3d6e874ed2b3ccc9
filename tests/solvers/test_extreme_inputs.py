"""Valid studies at the numerical extremes give the right value or an input error."""

import json

import numpy as np
import pytest

import netstrata
from tests.conftest import TEST_CONFIDENCE_LEVEL
from tests.studies import (
    RING,
    assert_interval_contains,
    build_link_chain,
    build_shared_link,
    build_single_link,
    compute_mm1k,
)

SOLVERS = [netstrata.estimate, netstrata.simulate]
# The link of `shared_link` transmits 1000 bytes in 1 ms.
SERVICE_TIME = 1e-3


def load_overloaded_link(load, size="exponential:1000", buffer=4):
    return netstrata.load(build_shared_link([1000 * load], {"data": {"size": size}}, buffer=buffer))


def assert_input_error(completed, expected_text):
    assert completed.exit_code == 2
    assert len(completed.stderr.strip().splitlines()) == 1
    assert expected_text in completed.stderr


def test_exponential_sizes_beside_bursts_match_batch_mg1():
    bursts = {"size": "fixed:1000", "arrivals": {"kind": "bursts", "mean_length": 30}}
    study = netstrata.load(
        build_shared_link([50, 50], {"single": {"size": "exponential:1000"}, "burst": bursts})
    )
    result = netstrata.estimate(study, confidence=TEST_CONFIDENCE_LEVEL, max_work=2e6)

    # Pollaczek-Khinchine, with a mean of 29 messages ahead of one in its own burst.
    workload = (50 * 2 + 50 * (1 + 2 * 29)) * SERVICE_TIME**2 / (2 * (1 - 0.1))
    assert_interval_contains(result.network.mean, workload + (1 + 29 / 2) * SERVICE_TIME, 0.05)
    # 90% of single messages find the link idle, and most others wait far beyond the median.
    single = result.traffic.set_index("traffic").loc["single"]
    assert single["p50"] == pytest.approx(-np.log(1 - 0.5 / 0.9) * SERVICE_TIME, rel=0.1)


@pytest.mark.parametrize("solver", SOLVERS)
def test_overloaded_link_delivers_exactly_its_capacity(solver):
    load = 10_000
    result = solver(load_overloaded_link(load), confidence=0.99, max_work=2e7, precision=1e-4)
    loss = result.network.loss
    assert loss.low <= 1 - 1 / load <= loss.high
    assert 1 - loss.value == pytest.approx(1 / load, rel=0.15)
    assert not result.run.precision_met
    assert "delivers at most 0.1%" in result.run.note


def test_precision_is_not_met_when_a_named_path_is_starved():
    study = {
        "links": build_link_chain("ABC", buffer=4),
        "demands": [
            {"source": "A", "target": "B", "rate": 4e6},
            {"source": "B", "target": "C", "rate": 8e6 * 1500},
            {"source": "B", "target": "A", "rate": 8e6 * 2},
        ],
    }
    result = netstrata.estimate(
        netstrata.load(study), paths=[("B", "C")], precision=0.9, max_work=4e6
    )
    assert np.isfinite(result.network.mean.value)
    assert result.named["mean"].isna().all()
    assert not result.run.precision_met


@pytest.mark.parametrize("solver", SOLVERS)
def test_warm_up_over_the_budget_is_rejected(solver):
    with pytest.raises(netstrata.InputError, match="warm-up, but `max_work` is 100000"):
        solver(load_overloaded_link(1e6, buffer=1), max_work=1e5)


def test_propagation_counts_towards_the_budget():
    study = netstrata.load(build_single_link(500), delay="1000 s")
    with pytest.raises(netstrata.InputError, match="warm-up"):
        netstrata.simulate(study, max_work=1e5)


def test_path_weights_leave_budget_for_the_measurement():
    study = load_overloaded_link(0.8)
    result = netstrata.simulate(
        study, weight="paths", confidence=TEST_CONFIDENCE_LEVEL, max_work=1e5
    )
    expected_mean, _ = compute_mm1k(800, 4)
    assert_interval_contains(result.network.mean, expected_mean, 0.1)
    assert result.run.message_hops <= 1.05e5


@pytest.mark.parametrize("solver", SOLVERS)
def test_idle_link_delay_is_the_transmission_time(solver):
    study = netstrata.load(build_single_link(500, size="fixed:1000"), load=2e-9)
    result = solver(study, max_work=4e6)
    assert result.network.mean.value == pytest.approx(SERVICE_TIME, rel=1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("capacity", [1e-9, 1e23])
def test_delay_scales_with_capacity(solver, capacity):
    study = build_single_link(500, size="exponential:1000")
    study["links"][0]["capacity"] = capacity
    result = solver(netstrata.load(study, load=0.5), confidence=TEST_CONFIDENCE_LEVEL, max_work=3e5)
    assert_interval_contains(result.network.mean, 2 * 8000 / capacity, 0.1)


@pytest.mark.parametrize("command", ["describe", "estimate", "simulate", "validate"])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[(field, value) for field in ("load", "rate", "capacity") for value in (1e-300, 1e300)],
        ("delay", 1e300),
    ],
)
def test_magnitude_out_of_range_is_an_input_error(cli, tmp_path, command, field, value):
    study = build_single_link(500)
    options = []
    if field == "load":
        options = ["--load", value]
    else:
        study["demands" if field == "rate" else "links"][0][field] = value
    study_file = tmp_path / "study.json"
    study_file.write_text(json.dumps(study))
    assert_input_error(cli(command, study_file, *options), "outside the supported range")


@pytest.mark.parametrize("command", ["estimate", "simulate", "validate"])
@pytest.mark.parametrize(
    ("load", "expected_text"), [(1e-12, "cannot resolve"), (1e20, "over the limit")]
)
def test_load_out_of_solver_range_is_an_input_error(cli, command, load, expected_text):
    assert_input_error(cli(command, RING, "--load", load, "--buffer", 5), expected_text)
