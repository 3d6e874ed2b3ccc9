"""`compare`, against the exact changes in M/M/1 and M/M/1/K queues."""

import numpy as np
import pytest

import netstrata
from tests.design.exact_studies import MM1_OPTIONS, compute_exact_mean, is_between
from tests.studies import RING, build_shared_link, build_single_link, compute_mm1k

EDITS = {
    "upgrade": lambda study: netstrata.set_capacity(study, "D", "E", factor=1.1),
    "growth": lambda study: netstrata.scale_demands(study, 1.05),
    "one source": lambda study: netstrata.scale_demands(study, 1.2, source="B"),
    "new link": lambda study: netstrata.add_link(study, "A", "C", 1e8, delay=1e-4),
}


@pytest.fixture(scope="module")
def ring():
    return netstrata.load(RING)


@pytest.mark.parametrize("edit", EDITS)
def test_intervals_contain_the_exact_changes(ring, edit):
    after = EDITS[edit](ring)
    comparison = netstrata.compare(ring, after, **MM1_OPTIONS)
    assert is_between(
        comparison.change.low,
        compute_exact_mean(after) - compute_exact_mean(ring),
        comparison.change.high,
    )
    assert comparison.change.low * comparison.change.high > 0
    expected = comparison.after.paths["kleinrock"] - comparison.before.paths["kleinrock"]
    paths = comparison.paths
    assert is_between(paths["mean_change_low"] - 1e-12, expected, paths["mean_change_high"] + 1e-12)
    assert list(paths.index[paths["rerouted"]]) == ([1, 3, 4] if edit == "new link" else [])


@pytest.mark.parametrize("edit", ["upgrade", "growth"])
def test_common_random_numbers_narrow_the_interval(ring, edit):
    comparison = netstrata.compare(ring, EDITS[edit](ring), precision=0.05, max_work=8e6)
    means = (result.network.mean for result in (comparison.before, comparison.after))
    independent_width = np.hypot(*(mean.high - mean.low for mean in means))
    assert comparison.change.high - comparison.change.low < independent_width / 2


def test_coverage_is_near_the_confidence_level(ring):
    after = EDITS["upgrade"](ring)
    options = MM1_OPTIONS | {"confidence": 0.5, "max_work": 1e6}
    expected = compute_exact_mean(after) - compute_exact_mean(ring)
    changes = [netstrata.compare(ring, after, seed=seed, **options).change for seed in range(30)]
    assert 7 <= sum(is_between(change.low, expected, change.high) for change in changes) <= 23


def test_identical_studies_have_zero_change(ring):
    comparison = netstrata.compare(ring, ring, **MM1_OPTIONS)
    assert comparison.change == netstrata.Interval(0, 0, 0)
    assert not comparison.paths.filter(like="mean_change").any(axis=None)


@pytest.mark.parametrize("weight", ["messages", "paths"])
def test_buffer_change_matches_mm1k(weight):
    traffic = {"default": {"size": "exponential:1000"}}
    small, large = (
        netstrata.load(build_shared_link([900], traffic, buffer=size)) for size in (4, 8)
    )
    table = netstrata.compare(small, large, weight=weight, **MM1_OPTIONS).network
    expected = np.subtract(compute_mm1k(900, 8), compute_mm1k(900, 4))
    rows = table.loc[["mean", "loss"]]
    assert is_between(rows["change_low"], expected, rows["change_high"])
    assert is_between(0, (rows["change_high"] - rows["change_low"]) / abs(expected), 0.4)


def test_demands_are_matched_by_name(ring):
    after = netstrata.add_demand(netstrata.remove_node(ring, "B"), "C", "D", 5e6)
    after = netstrata.set_capacity(netstrata.set_capacity(after, "D", "E", 2e8), "A", "E", 2e8)
    comparison = netstrata.compare(ring, after, **MM1_OPTIONS)
    paths = comparison.paths.set_index(comparison.paths["source"] + comparison.paths["target"])
    assert list(paths.index[paths["mean_after"].isna()]) == ["AB", "BD", "EB"]
    assert list(paths.index[paths["mean_before"].isna()]) == ["CD"]
    assert list(paths.index[paths["rerouted"]]) == ["AC"]
    assert is_between(
        comparison.change.low,
        compute_exact_mean(after) - compute_exact_mean(ring),
        comparison.change.high,
    )


def test_unstable_study_is_refused():
    study = netstrata.load(build_single_link(600))
    with pytest.raises(netstrata.InputError, match="no steady state"):
        netstrata.compare(study, netstrata.scale_demands(study, 2))


def test_differences_are_unpaired_without_a_pilot(ring):
    after = netstrata.set_capacity(ring, "D", "E", factor=2)
    comparison = netstrata.compare(ring, after, pilot=False, **MM1_OPTIONS)
    change = comparison.change
    first = comparison.before.network.mean
    second = comparison.after.network.mean
    assert is_between(change.low, compute_exact_mean(after) - compute_exact_mean(ring), change.high)
    assert change.value == second.value - first.value
    expected_margin = np.hypot(second.high - second.value, first.value - first.low)
    assert change.high - change.value == pytest.approx(expected_margin)
    expected = comparison.after.paths["mean"] - comparison.before.paths["mean"]
    assert comparison.paths["mean_change"].tolist() == expected.tolist()


def test_background_model_applies_to_both_studies(ring):
    after = EDITS["upgrade"](ring)
    feeders = netstrata.compare(ring, after, **MM1_OPTIONS)
    poisson = netstrata.compare(ring, after, background="poisson", **MM1_OPTIONS)
    expected = compute_exact_mean(after) - compute_exact_mean(ring)
    assert is_between(poisson.change.low, expected, poisson.change.high)
    assert poisson.before.run.message_hops != feeders.before.run.message_hops
    assert poisson.after.run.message_hops != feeders.after.run.message_hops
