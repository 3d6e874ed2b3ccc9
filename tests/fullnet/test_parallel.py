"""Parallel runs on random partitions against the sequential run, message by message."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest

import netstrata
from netstrata.analysis.output.network_statistics import LOST_COUNT, build_measurement_config
from netstrata.fullnet import engine, recording
from netstrata.fullnet.compiled_network import compile_network
from netstrata.fullnet.decomposition.coupling import CouplingGraph
from netstrata.fullnet.measurement import HistogramConfig, merge_partial_statistics, run_replication
from netstrata.fullnet.parallel.logical_process import LogicalProcess
from netstrata.fullnet.parallel.subnetworks import split_network
from netstrata.fullnet.parallel.synchronization import SyncConfig, WindowCoordinator
from netstrata.fullnet.windowed.sweep_plan import plan_exact_sweep
from netstrata.network.routed_network import route_study
from netstrata.solvers.options import SolverOptions
from netstrata.solvers.problem import stratify_network
from tests.fullnet.helpers import assert_matches_reference, run_engine
from tests.studies import BURSTS, QUEUES, TRAFFIC, build_mesh

STREAM_KEY = (7,)
MESSAGE_HOPS = 20_000


def build_grid_study(delay=2**-8, **options):
    """Build a grid with equal links and sizes, so that many events are simultaneous."""
    names = [[f"{row}{column}" for column in range(4)] for row in range(3)]
    pairs = [pair for line in (*names, *zip(*names, strict=True)) for pair in pairwise(line)]
    links = [{"source": a, "target": b, "capacity": 8 * 2**20, "delay": delay} for a, b in pairs]
    traffic = {"default": {"size": "fixed:1024", "arrivals": BURSTS}}
    return netstrata.load({"links": links, "traffic": traffic}, demands="uniform", **options)


@contextmanager
def capture_completions(configs, demand_indices):
    """Count the completions by global demand index, delay (None if lost) and propagation."""
    indices_by_id = {
        id(config.demands): indices for config, indices in zip(configs, demand_indices, strict=True)
    }
    counts = Counter()
    accumulate_completions = recording.accumulate_completions

    def count_completions(completions, demands, *arguments):
        indices = indices_by_id[id(demands)]
        for delay, propagation, demand, *_ in completions.tolist():
            counts[indices[demand], delay if delay >= 0 else None, propagation] += 1
        accumulate_completions(completions, demands, *arguments)

    with mock.patch.object(recording, "accumulate_completions", count_completions):
        yield counts


class SequentialRun:
    """A single-block replication, the reference for parallel ones."""

    def __init__(self, study, is_windowed=False, **options):
        problem = stratify_network(route_study(study), SolverOptions(**options))
        self.network = problem.network
        self.compiled = compile_network(
            self.network,
            problem.queues,
            problem.options.resample_sizes,
            sweep_plan=plan_exact_sweep(self.network) if is_windowed else None,
        )
        assert bool(self.compiled.windowed_layout) == is_windowed
        self.config = HistogramConfig.from_measurement_config(
            build_measurement_config(
                self.network, problem.queues, problem.domains, problem.deadlines
            )
        )
        self.coupling = CouplingGraph.from_network(self.network)
        duration = MESSAGE_HOPS / self.compiled.hop_rate
        self.replication = self.compiled.plan_replications(duration, 1)[0]._replace(
            warm_up=duration / 4, batch_length=duration / 2, batch_count=2
        )
        all_demands = np.arange(len(self.config.demands))
        with capture_completions([self.config], [all_demands]) as self.completions:
            self.statistics = run_replication(
                self.compiled, self.config, self.replication, 0, STREAM_KEY
            )

    def assert_parallel_run_matches(self, block_count, window_fraction=None, rtol=0):
        """Return the coordinator. The window is `window_fraction` of the run, or the lookahead."""
        coupling = self.coupling
        component = coupling.find_components(coupling.is_uncuttable)
        permutation = np.random.default_rng(block_count).permutation(component.max() + 1)
        block = permutation[component] % block_count
        subnetworks = split_network(
            self.compiled, self.network, coupling.extend_to_all_nodes(block), bool(window_fraction)
        )
        demand_indices = [subnetwork.demands for subnetwork in subnetworks]
        configs = list(map(self.config.select_demands, demand_indices))
        processes = [LogicalProcess(*pair, 0) for pair in zip(subnetworks, configs, strict=True)]
        lookahead = coupling.delay[coupling.find_cut_links(block)].min()
        window = window_fraction * self.replication.duration if window_fraction else lookahead

        def call_processes(method, arguments):
            return {i: getattr(processes[i], method)(*arguments[i]) for i in arguments}

        coordinator = WindowCoordinator(call_processes, block_count, SyncConfig(window, lookahead))
        with capture_completions(configs, demand_indices) as completions:
            partials = coordinator.run_replication(self.replication, STREAM_KEY)
        statistics = merge_partial_statistics(partials, subnetworks, self.config, self.replication)
        assert completions.total() > MESSAGE_HOPS / 10
        assert completions == self.completions
        for name, expected in asdict(self.statistics).items():
            np.testing.assert_allclose(getattr(statistics, name), expected, rtol)
        assert bool(coordinator.rollback_count) == bool(window_fraction)
        return coordinator

    def assert_both_protocols_match(self, rtol=0):
        for block_count, window_fraction in ((2, None), (5, None), (2, 0.1), (4, 0.05)):
            self.assert_parallel_run_matches(block_count, window_fraction, rtol)


@pytest.mark.parametrize("traffic", TRAFFIC)
def test_parallel_run_matches_for_each_traffic_model(traffic):
    study = build_mesh(traffic, load=0.9, delay=0.02, own_paths=True)
    SequentialRun(study).assert_both_protocols_match()


@pytest.mark.parametrize("queues", QUEUES)
def test_parallel_run_matches_for_each_buffer_and_scheduler(queues):
    is_finite = "buffer" in QUEUES[queues]
    run = SequentialRun(
        build_mesh("mixed", load=1.5 if is_finite else 0.9, delay=0.02, **QUEUES[queues])
    )
    assert run.statistics.demand_sums[:, LOST_COUNT].any() == is_finite
    run.assert_both_protocols_match()


@pytest.mark.parametrize(
    ("traffic", "fields"),
    [
        ("bursts", {"node_queues": True}),
        ("onoff", {}),
        ("mixed", {"load": 1.5, **QUEUES["wfq, places"]}),
    ],
)
def test_conservative_blocks_match_on_the_windowed_engine(traffic, fields):
    run = SequentialRun(build_mesh(traffic, delay=0.05, **fields), is_windowed=True)
    for block_count in (2, 5, 9):
        run.assert_parallel_run_matches(block_count)


def test_tie_breaking_is_independent_of_the_partition():
    run = SequentialRun(build_grid_study(load=1.2, buffer=4))
    assert run.statistics.demand_sums[:, LOST_COUNT].any()
    run.assert_both_protocols_match()
    run.assert_parallel_run_matches(12)


def test_parallel_run_matches_with_ecmp_and_random_service_times():
    study = build_grid_study(load=0.8, routing="ecmp")
    SequentialRun(study, resample_sizes=True).assert_both_protocols_match(rtol=1e-12)
    SequentialRun(build_mesh(node_queues=True, delay=0.02)).assert_both_protocols_match()


def test_retrying_links_are_not_cut():
    study = build_mesh(load=0.9, delay=0.02, buffer=4)
    retry = np.isin(study.links.source, (0, 8))
    links = replace(study.links, buffers=study.links.buffers._replace(overflow_policy=retry))
    run = SequentialRun(replace(study, links=links))
    assert 2 <= run.coupling.max_block_count < 9
    run.assert_parallel_run_matches(2)
    run.assert_parallel_run_matches(2, window_fraction=0.1)


def test_optimistic_window_shrinks_until_it_converges_at_zero_lookahead():
    run = SequentialRun(build_grid_study(load=1.5, buffer=3, routing="ecmp", delay=0))
    coordinator = run.assert_parallel_run_matches(6, window_fraction=1, rtol=1e-12)
    assert coordinator.window_count > 3  # the warm-up and the two batches


@pytest.mark.parametrize("scale", [0.05, 4])
def test_overflow_buckets_do_not_change_results(scale):
    study = build_mesh("mixed", load=1.2, delay=0.1, **QUEUES["priority, places"])
    calendar_only = SequentialRun(study)
    with mock.patch.multiple(engine, _MAX_CALENDAR_MESSAGES=-1, _EPOCH_LENGTH_FACTOR=scale):
        calendar_only.assert_both_protocols_match()
        assert_matches_reference(run_engine(study, 12_000, step_count=3, small_pool=True))
        assert_matches_reference(run_engine(build_mesh(delay=0.1), 12_000, step_count=3))
