"""Priority, WFQ and DRR against theory, and the results by traffic."""

import json

import numpy as np
import pytest

import netstrata
from tests.studies import (
    METHODS,
    QUEUES,
    assert_interval_contains,
    assert_near,
    build_mesh,
    build_shared_link,
    get_interval,
)

TRAFFIC = {
    "voice": {"size": "fixed:200"},
    "web": {"size": "exponential:700", "priority": 3},
    "backup": {"size": "fixed:1500", "priority": 7},
}
LOADS, SERVICE = np.array([0.1, 0.3, 0.3]), np.array([0.2e-3, 0.7e-3, 1.5e-3])
# The mean remainder of the service that an arrival finds.
RESIDUAL = LOADS @ (SERVICE * [1, 2, 1]) / 2
WEIGHTS = [1, 0, 0, 5, 0, 0, 0, 2]


def test_cobhams_waits(solve):
    result, cumulative_loads = (
        solve(build_shared_link(1000 * LOADS, TRAFFIC, discipline="priority")),
        LOADS.cumsum(),
    )
    means = SERVICE + RESIDUAL / (1 - cumulative_loads) / (1 - cumulative_loads + LOADS)
    assert result.traffic["traffic"].tolist() == list(TRAFFIC)
    for table in (result.traffic, result.paths):
        for row, mean in zip(table.to_dict("records"), means, strict=True):
            assert_interval_contains(get_interval(row, "mean"), mean, 0.1)
    assert_interval_contains(result.network.mean, np.average(means, weights=LOADS / SERVICE), 0.035)


@pytest.mark.parametrize("discipline", ["fifo", "priority", "wfq", "drr"])
def test_work_is_conserved(solve, discipline):
    # The law needs an order of service that is blind to a message's size within its traffic.
    traffic = TRAFFIC | {"web": {"size": "fixed:700", "priority": 3}}
    fields = {"weights": WEIGHTS} if discipline in ("wfq", "drr") else {}
    result = solve(build_shared_link(1000 * LOADS, traffic, discipline=discipline, **fields))
    value, low, high = (
        LOADS @ (result.traffic["mean" + end] - SERVICE) for end in ("", "_low", "_high")
    )
    expected = LOADS.sum() * (LOADS @ SERVICE / 2) / (1 - LOADS.sum())
    assert low <= expected <= high
    assert value == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("discipline", ["wfq", "drr"])
@pytest.mark.parametrize(
    ("offered", "carried"),
    [([1000, 1500, 1000], [125, 625, 250]), ([1000, 100, 1500], [300, 100, 600])],
    ids=["all saturated", "one below its share"],
)
def test_saturated_queues_share_the_bits_by_weight(solve, discipline, offered, carried):
    study = build_shared_link(offered, TRAFFIC, discipline=discipline, weights=WEIGHTS, buffer=30)
    np.testing.assert_allclose((1 - solve(study).traffic["loss"]) * offered, carried, rtol=0.04)


@pytest.mark.parametrize("solve", METHODS, indirect=True)
def test_wfq_gives_no_credit_for_idle_time(solve):
    # A light queue that banked its share would send its bursts ahead of the heavy one's messages.
    traffic = {
        "steady": {"size": "fixed:1000", "arrivals": "periodic"},
        "rare": {
            "size": "fixed:1000",
            "arrivals": {"kind": "bursts", "mean_length": 20},
            "priority": 1,
        },
    }
    steady = solve(
        build_shared_link([400, 100], traffic, discipline="wfq"), precision=0.1
    ).paths.iloc[0]
    # The fluid serves it within 2 ms, and WFQ is at most one message behind the fluid.
    assert 1.5e-3 < steady["p99"] < 3.1e-3


def test_a_starved_queue_loses_all_and_affects_no_other_metric(solve):
    traffic = {"first": {"size": "fixed:1000"}, "last": {"size": "fixed:1000", "priority": 1}}
    result = solve(build_shared_link([1500, 300], traffic, discipline="priority", buffer=40))
    first, last = result.traffic.to_dict("records")
    assert_near(get_interval(first, "loss"), 1 / 3)
    assert last["loss"] > 0.999
    assert np.isnan(last["mean"])
    assert result.network.mean.value == pytest.approx(first["mean"], rel=0.01)
    assert result.network.loss.value == pytest.approx(800 / 1800, rel=0.02)
    assert result.run.precision_met
    assert "nan" not in repr(result)
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize("max_classes", [1, 7])
@pytest.mark.parametrize("command", ["estimate", "simulate"])
def test_classes_never_mix_traffic_and_add_up_to_it(command, max_classes):
    study = build_mesh("mixed", **QUEUES["priority, places"])
    result = getattr(netstrata, command)(study, max_classes=max_classes, precision=0.05)
    classes, paths = result.classes.set_index("id"), result.paths
    assert len(classes) == max(max_classes, 3)
    assert paths["traffic"].tolist() == classes["traffic"][paths["class"]].tolist()
    for row in result.traffic.itertuples():
        members = classes[classes["traffic"] == row.traffic]
        assert members["paths"].sum() == row.paths == 24
        assert members["traffic_share"].sum() == pytest.approx(row.traffic_share)
        mean = np.average(members["mean"], weights=members["traffic_share"])
        assert mean == pytest.approx(row.mean, rel=0.005)
