"""The pilot on the windowed engine, against the exact results of a Jackson network."""

import numpy as np
import pytest

import netstrata
from netstrata.analysis.estimator.ingress_waits import TALLY_ADMITTED, TALLY_WAIT_SUMS
from netstrata.analysis.output.run_statistics import PilotStatistics
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.design.paired_sampler import PairedSampler
from netstrata.design.pairing import PairedEstimator
from netstrata.design.run_series import RunSeries
from netstrata.fullnet.pilot import plan_pilot, run_pilot
from netstrata.network.routed_network import route_study
from netstrata.solvers.stratified_estimator import StratifiedEstimator


def plan_large_pilot(max_added_fill_hops=2e5, **keywords):
    keywords = {"demands": "uniform", "load": 0.6, "size": "exponential:1000"} | keywords
    network, queue_model = solve_reduced_load_fixed_point(
        route_study(netstrata.load("gabriel/100/0", **keywords))
    )
    strata = (network.hop_counts > 6).astype(np.int32)
    return network, plan_pilot(network, queue_model, strata, True, max_added_fill_hops)


@pytest.fixture(scope="module")
def jackson_run():
    network, pilot = plan_large_pilot()
    compiled = pilot.compiled_network
    assert compiled.windowed_layout.turn_delay.any()
    replications = compiled.plan_replications(1.5e7 / compiled.hop_rate)
    parts = [run_pilot(pilot, each, 0, (index,)) for index, each in enumerate(replications)]
    return network, pilot, PilotStatistics.concatenate_batches(parts)


def test_stratum_delays_exclude_the_artificial_delays(jackson_run):
    network, pilot, statistics = jackson_run
    sojourn_times = network.ingress_service_times / (1 - network.loads[network.ingresses.element])
    delay_rates = network.demand_rate * network.sum_along_paths(sojourn_times)
    counts, delay_sums = statistics.stratum_sums.sum(axis=0).T
    rates = np.bincount(pilot.stratum_index, network.demand_rate)
    expected = np.bincount(pilot.stratum_index, delay_rates) / rates
    np.testing.assert_allclose(counts / statistics.duration, rates, rtol=0.005)
    np.testing.assert_allclose(delay_sums / counts, expected, rtol=0.005)


def test_control_variate_has_mean_zero(jackson_run):
    network, _, statistics = jackson_run
    controls = statistics.control_variate[:, network.loads > 0]
    scores = controls.sum(axis=0) / np.sqrt(len(controls) * controls.var(axis=0, ddof=1))
    assert abs(scores.mean()) < 0.4
    assert scores.std() == pytest.approx(1, abs=0.2)


def test_prefix_tallies_measure_the_last_link_of_each_path(jackson_run):
    network, _, statistics = jackson_run
    demands = network.study.demands
    paths = network.build_first_route_incidence(np.arange(len(demands.rate)))
    last_ingress = paths.indices[paths.indptr[1:] - 1]
    last_link = network.ingresses.element[last_ingress]
    tallies = statistics.ingress_tallies.sum(axis=0)
    for column, values in zip(
        (TALLY_ADMITTED, TALLY_WAIT_SUMS),
        statistics.prefix_tallies[demands.source, demands.target].T,
        strict=True,
    ):
        by_ingress = np.bincount(last_ingress, values, len(tallies))
        np.testing.assert_allclose(by_ingress, tallies[:, column], rtol=1e-5)
    assert (network.study.links.target[last_link] == demands.target).all()


@pytest.mark.parametrize("keywords", [{"buffer": 3}, {"max_added_fill_hops": 0}])
def test_prefix_tallies_are_empty_where_they_are_inexact_or_unmeasured(keywords):
    _, pilot = plan_large_pilot(**keywords)
    compiled = pilot.compiled_network
    replication = compiled.plan_replications(1e4 / compiled.hop_rate, 1)[0]
    assert run_pilot(pilot, replication, 0, ()).prefix_tallies.shape == (0, 0, 2)


@pytest.mark.parametrize(("load", "is_windowed"), [(0.8, True), (0.97, False)])
def test_heavy_traffic_keeps_the_control_queues(load, is_windowed):
    runs = RunSeries({"workers": 1})
    problem = runs.stratify_study(netstrata.load("gabriel/100/0", demands="uniform", load=load))
    pilot = StratifiedEstimator(problem, runs.create_runner()).planner.pilot
    assert bool(pilot.compiled_network.windowed_layout) == is_windowed


def test_paired_pilots_have_no_artificial_delays():
    before = netstrata.load("gabriel/100/0", demands="uniform", load=0.6)
    runs = RunSeries({"workers": 1})
    runner = runs.create_runner()
    problem = runs.stratify_study(before)
    first = StratifiedEstimator(problem, runner)
    second = PairedEstimator(problem, runner, first)
    PairedSampler(first, second)
    assert StratifiedEstimator(problem, runner).planner.pilot.compiled_network.windowed_layout
    assert not any(arm.planner.pilot.compiled_network.windowed_layout for arm in (first, second))
