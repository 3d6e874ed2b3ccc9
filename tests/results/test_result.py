"""The tables of a result, through the Python interface."""

import json
from dataclasses import astuple, replace

import numpy as np
import pytest

import netstrata
from tests.studies import CAMPUS, RING, build_mesh, build_single_link, check_coverage


@pytest.fixture(scope="module", params=["estimate", "simulate"])
def solve(request):
    return getattr(netstrata, request.param)


@pytest.fixture(scope="module")
def campus_result(solve):
    return solve(netstrata.load(CAMPUS), paths=[("library", "halls")], precision=0.02)


def build_two_queues(rates):
    """Build a study of independent M/M/1 queues, one in each direction of a link."""
    study = build_single_link(rates[0], size="exponential:1000")
    study["demands"].append({"source": "B", "target": "A", "rate": 8000 * rates[1]})
    return study


@pytest.mark.parametrize(("weight", "weights"), [("messages", [700, 100]), ("paths", [1, 1])])
@pytest.mark.parametrize("max_classes", [1, 2])
def test_weights_apply_to_means_and_percentiles(solve, weight, weights, max_classes):
    study = netstrata.load(build_two_queues([700, 100]))
    network = solve(study, weight=weight, max_classes=max_classes).network
    means = np.array([1 / 300, 1 / 900])
    assert network.kleinrock == pytest.approx(np.average(means, weights=weights))
    assert network.mean.value == pytest.approx(network.kleinrock, rel=0.02)
    for percentile, tail in ((network.p50, 0.5), (network.p90, 0.1)):
        exceedance = np.average(np.exp(-percentile.value / means), weights=weights)
        assert exceedance == pytest.approx(tail, rel=0.1)


def test_message_weights_use_counts_not_bits(solve):
    study = build_two_queues([500, 500])
    study["traffic"]["small"] = {"size": "exponential:100"}
    study["demands"][1]["traffic"] = "small"
    result = solve(netstrata.load(study))
    assert sorted(result.classes["traffic_share"]) == pytest.approx([1 / 11, 10 / 11])
    assert result.network.mean.value == pytest.approx((1 / 500 + 10 / 5000) / 11, rel=0.02)


def test_class_and_path_means_average_to_network_mean(solve):
    result = solve(build_mesh("imix", delay=1e-3), max_classes=5)
    classes = result.classes
    paths = result.paths
    mean = result.network.mean.value
    assert paths.groupby("class").size().tolist() == classes["paths"].tolist()
    assert len(classes) == 5
    assert classes["traffic_share"].sum() == pytest.approx(1)
    assert classes["traffic_share"] @ classes["mean"] == pytest.approx(mean, rel=0.005)
    assert np.average(paths["mean"], weights=paths["rate"]) == pytest.approx(mean, rel=0.005)
    for table in (classes, paths):
        assert (np.diff(table[["p50", "p90", "p99"]]) > 0).all()
        assert all(check_coverage(table, metric, table[metric]).all() for metric in ("mean", "p99"))


def test_named_path_is_simulated_to_requested_precision(campus_result):
    path = campus_result.named.iloc[0]
    net = path["mean"] - campus_result.breakdown("library", "halls")["propagation"].sum()
    assert (path["source"], path["target"], path["simulated"]) == ("library", "halls", True)
    assert path["mean_high"] - path["mean"] <= 0.0201 * net


def test_path_breakdown_is_in_route_order_and_sums_to_mean(campus_result):
    table = campus_result.breakdown("internet", "library")
    assert table["element"].tolist() == [
        "link internet -> firewall",
        "node firewall",
        "link firewall -> core-north",
        "link core-north -> library",
    ]
    bits = 8 * np.average([64, 600, 1500], weights=[4, 1, 5])
    np.testing.assert_allclose(table["service"], [bits / 1e9, 4e-6, bits / 1e10, bits / 2e8])
    np.testing.assert_allclose(table["propagation"], [3e-4, 0, 1e-7, 1.25e-6])
    np.testing.assert_allclose(
        table[["wait", "service", "propagation"]].sum(axis=1), table["total"]
    )
    mean = campus_result.paths.set_index(["source", "target"])["mean"]["internet", "library"]
    assert table["total"].sum() == pytest.approx(mean)


def test_class_breakdown_sums_to_mean(solve):
    result = solve(build_mesh("mixed", delay=1e-3, node_queues=True), max_classes=4, precision=0.03)
    for row in result.classes.itertuples():
        table = result.breakdown(class_id=row.id)
        assert table["total"].sum() == pytest.approx(row.mean)
        assert table["propagation"].sum() == pytest.approx(row.propagation)


def test_breakdown_waits_match_mm1(solve):
    table = solve(netstrata.load(RING), resample_sizes=True).breakdown("A", "C")
    loads = np.array([0.7, 0.5])
    np.testing.assert_allclose(table["load"], loads)
    np.testing.assert_allclose(table["wait"], 80e-6 * loads / (1 - loads), rtol=0.06)


@pytest.mark.parametrize(
    "budget", [{"max_work": 1}, {"max_work": 1e4}, {"max_work": 1e6}, {"max_time": 1e-3}], ids=str
)
def test_exhausted_budget_ends_run_with_note(solve, budget):
    result = solve(build_mesh("bursts", load=0.9, delay=1e-3), precision=1e-3, **budget)
    assert not result.run.precision_met
    assert "budget" in result.run.note
    # The shortest possible run has a fixed cost.
    assert result.run.message_hops <= 1.2 * budget.get("max_work", 1e6) + 2e4
    assert len(result.paths) == 72
    assert result.run.note in " ".join(repr(result).split())
    json.dumps(result.to_dict(), allow_nan=False)


def test_small_budget_keeps_interval_coverage():
    study = netstrata.load(RING)
    options = {"resample_sizes": True, "max_work": 3e4}
    tables = [netstrata.estimate(study, seed=seed, **options).with_network() for seed in range(20)]
    covered = [
        check_coverage(table, "mean", table["kleinrock"]) | table["mean"].isna() for table in tables
    ]
    assert np.mean(covered) >= 0.85


@pytest.mark.parametrize("expected_messages", [0.1, 3, 50, 1000])
def test_low_rate_demand_is_nan_or_keeps_coverage(expected_messages):
    rate = 500 * expected_messages / 1e5
    study = netstrata.load(build_two_queues([500, rate]))
    mean = 1 / (1000 - rate)
    covered = []
    for seed in range(20):
        sparse_path = netstrata.simulate(study, messages=1e5, seed=seed).paths.iloc[1]
        for metric, expected in (("mean", mean), ("p99", mean * np.log(100))):
            if not np.isnan(sparse_path[metric]):
                assert expected_messages > 10
                covered.append(check_coverage(sparse_path, metric, expected))
    assert covered or expected_messages < 1000
    assert sum(covered) >= 0.8 * len(covered)


def test_messages_option_sets_run_length():
    study = netstrata.load(build_single_link(500))
    assert netstrata.simulate(study, messages=1e5).run.message_hops == pytest.approx(1e5, rel=0.02)
    short = netstrata.simulate(study, messages=10)
    assert np.isnan(astuple(short.network.mean)).all()
    assert not short.run.precision_met


def test_overloaded_study_is_described_but_not_solved(solve):
    study = netstrata.load(build_two_queues([1200, 1000]))
    assert netstrata.describe(study).links["load"].tolist() == pytest.approx([1.2, 1])
    with pytest.raises(netstrata.InputError, match=r"A -> B: .* 120\.0%\n.*B -> A: .* 100\.0%"):
        solve(study)


@pytest.mark.parametrize("options", [{"weight": "bits"}, {"seed": 0.5}, {"paths": ("A", "C")}])
def test_invalid_options_are_rejected(solve, options):
    with pytest.raises(netstrata.InputError, match=next(iter(options))):
        solve(netstrata.load(RING), **options)


def test_string_is_rejected_as_study(solve):
    with pytest.raises(netstrata.InputError, match=r"netstrata\.load"):
        solve("sndlib/germany50")


def test_first_phase_sample_of_identical_paths_adds_no_error():
    """A fat tree's longest paths are identical, so their sampling error is zero."""
    study = netstrata.load("fattree/6", demands="uniform", load=0.5)
    result = netstrata.estimate(study, pilot=False, max_work=3e7)
    longest = result.classes.iloc[-1]
    assert longest["paths"] == 54 * 45
    assert longest["mean_high"] / longest["mean"] < 1.03


def test_result_renders_from_stored_tables_without_solver(campus_result):
    class StoredTables:
        def build_path_table(self, demands):
            return campus_result.named.loc[demands]

        def build_path_breakdown(self, demands):
            return breakdown

    breakdown = campus_result.breakdown("library", "halls")
    stored = replace(campus_result, provider=StoredTables())
    assert stored.to_dict() == campus_result.to_dict()
    assert repr(stored) == repr(campus_result)
