"""`failures`, against M/M/1 and M/M/1/K queues on the rerouted network."""

import pandas as pd
import pytest

import netstrata
from tests.design.exact_studies import MM1_OPTIONS, compute_exact_mean, is_between
from tests.studies import RING, build_link_chain, build_mesh, compute_mm1k


def build_triangle_with_stub(**fields):
    """A - B and A - C carry 600 and 500 messages a second, of the 1000 that each can."""
    rates = {"AB": 600, "AC": 400, "AD": 100}
    return netstrata.load(
        {
            "links": [*build_link_chain("ABCA", **fields), *build_link_chain("CD")],
            "demands": [
                {"source": a, "target": b, "rate": 8000 * r} for (a, b), r in rates.items()
            ],
            "traffic": {"default": {"size": "exponential:1000"}},
        }
    )


def test_scenarios_are_sorted_by_severity():
    analysis = netstrata.failures(build_triangle_with_stub(), **MM1_OPTIONS)
    table = analysis.scenarios.set_index("failed")
    assert list(table["status"]) == ["disconnected", "overloaded", "overloaded", "ok"]
    assert table.loc["C - D", ["cut_off", "cut_off_share"]].tolist() == [1, pytest.approx(1 / 11)]
    assert table.loc["A - B", "peak_load"] == pytest.approx(1.1)
    scenarios = analysis.to_dict()["scenarios"]
    assert [scenario["mean"] is None for scenario in scenarios] == [True, True, True, False]
    assert scenarios[-1]["mean"].keys() == {"value", "low", "high"}


@pytest.mark.parametrize(("detail", "seed_count"), [(0, 6), (5, 1)])
def test_intervals_contain_the_exact_means(detail, seed_count):
    study = netstrata.load(RING, load=0.4)
    is_covered = []
    for seed in range(seed_count):
        options = MM1_OPTIONS | {"confidence": 0.99, "max_work": 3e6, "seed": seed}
        analysis = netstrata.failures(study, detail=detail, **options)
        table = analysis.scenarios
        links = table["failed"].str.split(" - ")
        expected = [
            compute_exact_mean(netstrata.remove_link(study, *endpoints)) for endpoints in links
        ]
        is_covered += list(map(is_between, table["mean_low"], expected, table["mean_high"]))
        assert table["mean"].tolist() == pytest.approx(sorted(expected, reverse=True), rel=0.01)
        assert table["p99"].count() == len(analysis.results) == detail
    assert sum(is_covered) >= 0.8 * len(is_covered)


def test_overloaded_finite_buffer_matches_mm1k():
    links = [
        *build_link_chain("AB", capacity=1e8),
        *build_link_chain("AB", buffer=5, delay=0.01, weight=9),
    ]
    study = netstrata.load(
        {"links": links, "demands": [{"source": "A", "target": "B", "rate": 8000 * 1200}]},
        size="exponential:1000",
    )
    row = netstrata.failures(study, **MM1_OPTIONS).scenarios.iloc[0]
    mean, loss = compute_mm1k(1200, 5)
    assert (row["failed"], row["status"]) == ("A - B", "overloaded")
    assert is_between(row["mean_low"], mean + 0.01, row["mean_high"])
    assert is_between(row["loss_low"], loss, row["loss_high"])


def test_node_failure_removes_its_demands():
    study = build_triangle_with_stub()
    groups = {"duct": [("A", "B"), ("C", "A")], "both": ["D", ("B", "C")]}
    table = netstrata.failures(study, of="nodes", groups=groups, **MM1_OPTIONS).scenarios
    status = dict(zip(table["failed"], table["status"], strict=True))
    assert {name for name in status if status[name] == "ok"} == {"B", "D", "both"}
    row = table.set_index("failed").loc["D"]
    assert is_between(
        row["mean_low"], compute_exact_mean(netstrata.remove_node(study, "D")), row["mean_high"]
    )


def test_only_unaffected_channels_are_reused():
    """The failure is in one triangle, and the other is joined to it by an idle link."""
    rates = {"AB": 300, "AC": 300, "XY": 700, "XZ": 200}
    study = netstrata.load(
        {
            "links": [*build_link_chain("ABCAXYZX")],
            "demands": [
                {"source": a, "target": b, "rate": 8000 * r} for (a, b), r in rates.items()
            ],
        },
        size="exponential:1000",
    )
    analysis = netstrata.failures(study, groups={"one": [("A", "B")]}, **MM1_OPTIONS)
    paths = analysis.results["one"].paths
    assert analysis.reused > 0
    assert is_between(paths["mean_low"], paths["kleinrock"], paths["mean_high"])
    assert not netstrata.failures(
        study, groups={"two": [("A", "B"), ("X", "Z")]}, **MM1_OPTIONS
    ).reused


def test_results_do_not_depend_on_worker_count():
    study = build_mesh(load=0.4)
    options = {"detail": 1, "precision": 0.1, "max_work": 1e6}
    serial, parallel = (netstrata.failures(study, workers=n, **options).scenarios for n in (1, 2))
    pd.testing.assert_frame_equal(serial, parallel, check_exact=True)


def test_pilot_option_applies_only_to_full_estimates():
    study = netstrata.load(RING, load=0.4)
    default = netstrata.failures(study, detail=1, **MM1_OPTIONS)
    analysis = netstrata.failures(study, detail=1, pilot=False, **MM1_OPTIONS)
    assert analysis.intact.network == netstrata.estimate(study, pilot=False, **MM1_OPTIONS).network
    [(name, result)] = analysis.results.items()
    mean = result.network.mean
    assert mean != default.results[name].network.mean
    expected = compute_exact_mean(netstrata.remove_link(study, *name.split(" - ")))
    assert is_between(mean.low, expected, mean.high)
    screened = (each.scenarios.set_index("failed").drop(name) for each in (default, analysis))
    pd.testing.assert_frame_equal(*screened)


def test_named_paths_of_a_failed_node_are_skipped():
    keywords = {"groups": {"site": ["D"]}, "paths": [("A", "D"), ("A", "B")]}
    analysis = netstrata.failures(build_triangle_with_stub(), **keywords, **MM1_OPTIONS)
    assert list(analysis.intact.named["target"]) == ["D", "B"]
    assert list(analysis.results["site"].named["target"]) == ["B"]


def test_extrapolated_intervals_contain_the_exact_means():
    options = {"size": "exponential:1000", "load": 0.4}
    study = netstrata.load("sndlib/germany50", **options)
    keywords = MM1_OPTIONS | {"precision": 0.01, "max_work": 3e7, "detail": 0}
    groups = {
        str(link): [link]
        for link in netstrata.describe(study).links[["source", "target"]].to_numpy()[::9].tolist()
    }
    analysis = netstrata.failures(study, groups=groups, **keywords)
    table = analysis.scenarios
    assert (table["loss_high"].value_counts().max()) > len(table) / 2  # the intact pilot's interval
    expected = [
        compute_exact_mean(netstrata.remove_link(study, *groups[name][0]))
        for name in table["failed"]
    ]
    assert is_between(table["mean_low"], expected, table["mean_high"])
