"""Prefix sharing, the calibration of tails and the surrogate, on a study that counts as large."""

import numpy as np
import pandas as pd
import pytest

import netstrata
from netstrata.analysis.output.run_statistics import PilotStatistics
from netstrata.fullnet.pilot import plan_pilot, run_pilot
from netstrata.network.routed_network import route_study
from netstrata.solvers import path_metrics, round_planner
from netstrata.solvers.options import parse_keywords
from netstrata.solvers.problem import stratify_network


@pytest.fixture(scope="module")
def study():
    return netstrata.load("gabriel/100/3", demands="uniform", capacity="10G", load=0.7)


@pytest.fixture(scope="module")
def result(study):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(round_planner, "MIN_LARGE_STUDY_DEMANDS", 1000)
        patch.setattr(path_metrics, "MIN_SURROGATE_DEMANDS", 1000)
        result = netstrata.estimate(study, percentiles=[90.01, 99.9], workers=1)
        assert len(result.paths) == 9900
    return result


@pytest.fixture(scope="module")
def long_pilot(study):
    problem = stratify_network(route_study(study), parse_keywords({})[0])
    pilot = plan_pilot(problem.network, problem.queues, problem.domains.stratum_index, False)
    replications = pilot.compiled_network.plan_replications(1e8 / pilot.compiled_network.hop_rate)
    runs = [run_pilot(pilot, run, 77, (0, index)) for index, run in enumerate(replications)]
    return PilotStatistics.concatenate_batches(runs)


def test_path_means_match_unshrunk_tallies_of_long_run(study, result, long_pilot):
    network = route_study(study)
    demands = np.arange(0, 9900, 10)
    incidence = network.build_first_route_incidence(demands)
    links = network.ingresses.element[incidence.indices]
    sources = np.repeat(study.demands.source[demands], np.diff(incidence.indptr))
    count, wait_sum = long_pilot.prefix_tallies[sources, study.links.target[links]].T
    sojourn_times = wait_sum / count + network.mean_service_times[links, 0]
    expected = np.add.reduceat(sojourn_times, incidence.indptr[:-1])
    net_means = result.paths[["mean", "mean_low", "mean_high"]].sub(network.propagation, axis=0)
    value, low, high = net_means.loc[demands].to_numpy().T
    assert np.median(np.abs(value / expected - 1)) < 0.008
    assert np.mean((low < expected) & (expected < high)) > 0.9


def test_class_percentiles_match_histograms_of_long_run(long_pilot, monkeypatch):
    monkeypatch.setattr(round_planner, "MIN_LARGE_STUDY_DEMANDS", 1000)
    study = netstrata.load("gabriel/100/3", demands="uniform", capacity="10G", load=0.7, delay=0)
    classes = netstrata.estimate(study, workers=1).classes
    expected = long_pilot.stratum_histograms.compute_quantiles(0.99)
    assert np.median(np.abs(classes["p99"] / expected - 1)) < 0.015


@pytest.mark.parametrize("name", ["mean", "p99", "p99.9", "jitter"])
def test_surrogate_is_used_and_is_close_to_full_estimator(result, name):
    metrics = result.provider._source._path_metrics
    demands = np.arange(0, 9900, 7)
    value, low, high = metrics._evaluate_metrics(result.metrics[:-1], demands)[name]
    errors = np.abs(result.paths.loc[demands, name] - value) / (high - low) * 2
    assert np.mean(errors > 1e-6) > 0.3
    assert np.quantile(errors, 0.95) < 0.5


def test_row_does_not_depend_on_how_it_is_requested(result):
    demands = np.array([9000, 3, 4321, 77])
    expected = result.paths.loc[demands]
    rows = pd.concat([result.provider.build_path_table(demands[[index]]) for index in range(4)])
    pd.testing.assert_frame_equal(rows, expected, rtol=1e-9, atol=0)
    for _, row in expected.iterrows():
        tail = result.tail(row["source"], row["target"]).set_index("level")["delay"]
        assert tail[[0.5, 0.99]].tolist() == pytest.approx([row["p50"], row["p99"]], rel=1e-9)


def test_close_percentiles_do_not_cross(result):
    assert (result.paths["p90"] <= result.paths["p90.01"]).all()
