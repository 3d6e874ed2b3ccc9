"""Rare loss and byte loss, against exact results and plain simulation."""

import numpy as np
import pytest

import netstrata
from benchmarks import exact_losses
from benchmarks.rare_loss import (
    EXPONENTIAL,
    FIXED,
    IMIX,
    STUDIES,
    build_link,
    build_study,
    load_reference,
)
from netstrata.analysis.queueing.loss_bounds import bound_overflow_losses
from netstrata.network.routed_network import route_study
from tests.studies import assert_interval_contains, assert_near, get_interval

# Few channels and a short pilot, since only the loss is tested.
QUICK = {"precision": 0.2, "confidence": 0.999}


def compute_bounds(study):
    return bound_overflow_losses(route_study(netstrata.load(study)), resample_sizes=False)


@pytest.mark.parametrize(
    "name",
    ["M/M/1/29 at 0.5", "M/D/1/45", "bursts", "priority", "on-off", "tandem, fixed"],
)
def test_a_rare_loss_has_a_two_sided_interval(name):
    study, options, _ = STUDIES[name]
    result = netstrata.estimate(netstrata.load(study), **options, **QUICK)
    reference = load_reference(name)
    for index, row in result.traffic.iterrows():
        loss = get_interval(row, "loss")
        assert loss.low <= reference["loss_high"][index]
        assert reference["loss_low"][index] <= loss.high < 4 * loss.low
    first_path = get_interval(result.paths.iloc[0], "loss")
    assert 0 < first_path.low < reference["loss"][0] < first_path.high


def test_the_exact_recursions_agree_with_closed_forms():
    assert exact_losses.compute_mg1k_loss(0.9, 2) == pytest.approx(1 - 1 / (np.exp(-0.9) + 0.9))
    expected = exact_losses.compute_mm1k_loss(0.5, 30)
    assert exact_losses.compute_batch_loss(0.5, 30, 1) == pytest.approx(expected, rel=1e-9, abs=0)
    losses = exact_losses.compute_priority_losses([0.5, 1e-9], [1, 1], 5)
    assert losses[0] == pytest.approx(exact_losses.compute_mm1k_loss(0.5, 5), rel=1e-6)


def test_a_rare_loss_adds_to_an_exact_random_loss():
    study = build_link(0.8, 45, FIXED)
    study["links"][0]["loss"] = 2e-9
    loss = netstrata.estimate(netstrata.load(study), **QUICK).network.loss
    assert_interval_contains(loss, 2e-9 + exact_losses.compute_mg1k_loss(0.8, 45), 0.2)


def test_importance_sampling_stays_within_max_work():
    study = netstrata.load(build_link(0.8, 86, EXPONENTIAL))
    result = netstrata.estimate(study, max_work=2e6, confidence=0.999)
    assert result.run.message_hops < 2.1e6
    assert result.network.loss.low <= exact_losses.compute_mm1k_loss(0.8, 86)
    assert result.network.loss.high >= exact_losses.compute_mm1k_loss(0.8, 86)


@pytest.mark.parametrize("command", ["estimate", "simulate"])
def test_an_almost_idle_link_has_an_analytic_bound(command):
    links = {"AB": {"buffer": "2000 kB"}, "BC": {"buffer": "2000 kB"}, "CD": {"buffer": 50}}
    study = build_study(links, [("AC", 0.5, "a"), ("CD", 1e-6, "b")], a=IMIX, b=FIXED)
    paths = getattr(netstrata, command)(netstrata.load(study), precision=0.2, max_work=3e6).paths
    limits = paths[["loss_high", "byte_loss_high"]].to_numpy()
    assert ((limits > 0) & (limits < 1e-12)).all()


@pytest.mark.parametrize("load", [0.05, 0.5, 0.9])
@pytest.mark.parametrize("capacity", [1, 3, 12])
def test_the_bound_exceeds_the_exact_loss(load, capacity):
    bursts = EXPONENTIAL | {"arrivals": {"kind": "bursts", "mean_length": 3}}
    for traffic, buffer, expected in [
        (EXPONENTIAL, capacity, exact_losses.compute_mm1k_loss(load, capacity)),
        (FIXED, f"{capacity} kB", exact_losses.compute_mg1k_loss(load, capacity)),
        (bursts, 10 * capacity, exact_losses.compute_batch_loss(load, 10 * capacity, 3)),
    ]:
        assert compute_bounds(build_link(load, buffer, traffic)).min() >= expected


def test_the_bound_allows_for_bunching_upstream():
    study, _, _ = STUDIES["tandem, bunching"]
    direct_bound = compute_bounds(build_link(0.3, 40, FIXED)).max()
    assert direct_bound < 1e-15 < load_reference("tandem, bunching")["loss"][0]
    assert compute_bounds(study).max() > load_reference("tandem, bunching")["loss_high"][0]


def test_byte_loss_weights_each_loss_by_its_size(solve):
    # Only the large messages exceed the buffer, and the link is too idle for any other loss.
    size = {"kind": "table", "bytes": [100, 1500], "weights": [3, 1]}
    result = solve(build_link(1e-4, "1 kB", {"size": size}))
    assert_near(result.network.loss, 1 / 4)
    assert_near(result.network.byte_loss, 1500 / 1800)
    assert (
        list(result.paths)[-3:]
        == list(result.classes)[-3:]
        == ["byte_loss", "byte_loss_low", "byte_loss_high"]
    )


@pytest.mark.parametrize("command", ["estimate", "simulate"])
def test_bytes_that_are_lost_upstream_are_not_lost_again(command):
    size = {"kind": "table", "bytes": [100, 700, 1500], "weights": [2, 1, 1]}
    links = {"AB": {"buffer": "1 kB"}, "BC": {"buffer": "500 B"}}
    study = build_study(links, [("AC", 1e-4, "a")], a={"size": size})
    result = getattr(netstrata, command)(netstrata.load(study), **QUICK)
    assert_near(result.network.byte_loss, 2200 / 2400)
