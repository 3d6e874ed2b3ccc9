"""The estimate's intervals against a long run of the whole network."""

import numpy as np
import pandas as pd
import pytest

import netstrata
from benchmarks.accuracy import evaluate_study
from tests.studies import build_mesh, check_coverage

SEEDS = 6


@pytest.fixture(scope="module", params=["fixed", "imix", "bursts"])
def runs(request):
    study = build_mesh(request.param)
    expected = netstrata.simulate(study, messages=1e7, max_classes=8, seed=99)
    return expected, [netstrata.estimate(study, max_classes=8, seed=seed) for seed in range(SEEDS)]


@pytest.mark.parametrize("metric", ["mean", "p99"])
@pytest.mark.parametrize("rows", ["classes", "paths"])
def test_intervals_cover_the_whole_network_value(runs, rows, metric):
    expected, estimates = runs
    reference = pd.concat([getattr(expected, rows)] * SEEDS, ignore_index=True)
    estimated = pd.concat([getattr(result, rows) for result in estimates], ignore_index=True)
    value, low, high = (metric + end for end in ("", "_low", "_high"))
    assert (estimated[high] / estimated[low]).median() < (1.1 if metric == "mean" else 1.25)
    # The long run has a sampling error too, and may be no more precise than the estimate.
    reference_half_width = (reference[high] - reference[low]) / 2
    estimated[low] = estimated[value] - np.hypot(
        estimated[value] - estimated[low], reference_half_width
    )
    estimated[high] = estimated[value] + np.hypot(
        estimated[high] - estimated[value], reference_half_width
    )
    assert check_coverage(estimated, metric, reference[value]).mean() >= 0.85


def test_the_precision_is_met_and_matches_the_simulation(runs):
    expected, estimates = runs
    for result in estimates:
        mean = result.network.mean
        assert result.run.precision_met
        assert mean.high <= 1.0101 * mean.value
        assert (result.classes["mean_high"] <= 1.0301 * result.classes["mean"]).all()
        assert mean.value == pytest.approx(expected.network.mean.value, rel=0.015)


def test_a_percentile_at_the_time_of_a_message_that_never_waits():
    # The network's p99 is 2.4 ms and a little: the largest imix message's time on both links.
    study = netstrata.load(
        {
            "links": [{"source": a, "target": b, "capacity": 1e7} for a, b in ("AB", "BC")],
            "demands": [
                {"source": "A", "target": target, "rate": 1e6, "traffic": traffic}
                for target in "BC"
                for traffic in ("default", "voice")
            ],
            "traffic": {"voice": {"size": "fixed:100"}},
        }
    )
    expected = netstrata.simulate(study).network.p99
    estimated = netstrata.estimate(study, confidence=0.999).network.p99
    assert estimated.low <= expected.high
    assert expected.low <= estimated.high


@pytest.mark.parametrize(
    ("study", "metric", "min_coverage"),
    [
        ("gabriel/30/2:equal:fixed:0.7:retry=6", "p99", 0.75),
        ("sndlib/ta1:equal:imix:0.8:retry=20", "in_time", 0.8),
    ],
)
def test_intervals_cover_truncated_and_discrete_distributions(study, metric, min_coverage):
    rows = evaluate_study(study, seed_count=1).dropna()
    assert rows.loc[rows["metric"] == metric, "covered"].mean() > min_coverage


def test_overload_leaves_no_bias_in_the_networks_mean():
    rows = evaluate_study("sndlib/france:modules:exp:1.0:buffer=8:fibre", seed_count=3)
    errors = rows.query("level == 'network' and metric == 'mean'")
    half_widths = errors["half_width"].mean() / 3**0.5, errors["reference_half_width"].mean()
    standard_error = np.hypot(*half_widths) / 2
    assert abs(errors["error"].mean()) < 3 * standard_error
