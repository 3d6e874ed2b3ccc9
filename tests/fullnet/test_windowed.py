"""The windowed engine against the naive model and the event engine, message by message."""

from collections import Counter
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

import netstrata
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.common.errors import InputError
from netstrata.fullnet import compiled_network
from netstrata.fullnet.compiled_network import compile_event_routes, compile_network
from netstrata.fullnet.engine import EventEngine
from netstrata.fullnet.windowed import engine as windowed_engine
from netstrata.fullnet.windowed.engine import WindowedEngine
from netstrata.fullnet.windowed.sweep_plan import plan_exact_sweep
from netstrata.network.routed_network import route_study
from tests.fullnet.helpers import assert_matches_reference, collect_completions, run_windowed_engine
from tests.studies import QUEUES, TRAFFIC, build_mesh, build_single_link

DELAY = 0.05


def compile_windowed(study, resample_sizes=False):
    network, queue_model = solve_reduced_load_fixed_point(route_study(study))
    plan = plan_exact_sweep(network)
    assert plan
    return network, compile_network(network, queue_model, resample_sizes, sweep_plan=plan)


def assert_engines_agree(study, message_hops=20_000, resample_sizes=False):
    """Require identical delays, losses and tallies. Return the windowed engine."""
    network, compiled = compile_windowed(study, resample_sizes)
    end_time = compiled.fill_time + message_hops / compiled.hop_rate
    event_engine = EventEngine(compile_event_routes(compiled, network), 0, ())
    expected, expected_tallies = collect_completions(event_engine, compiled, end_time, 1)
    engine = WindowedEngine(compiled, 0, ())
    completions, tallies = collect_completions(engine, compiled, end_time, 3)
    field_count = 3 if network.is_multipath else 2  # a single route's propagation is not summed
    assert len(expected) > message_hops / 20
    assert Counter(row[:field_count] for row in completions) == Counter(
        row[:field_count] for row in expected
    )
    np.testing.assert_array_equal(tallies, expected_tallies)
    assert engine.message_hops == event_engine.message_hops
    return engine


def load_uniform_grid(traffic, **keywords):
    """A grid of equal links, on which messages from different inputs arrive at the same time."""
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 3))
    graph.graph.update(traffic={"default": traffic})
    return netstrata.load(graph, demands="uniform", capacity=1e7, delay=DELAY, load=0.8, **keywords)


@pytest.mark.parametrize("traffic", ["exponential", "bursts", "onoff"])
def test_traffic_models_match_the_reference(traffic):
    study = build_mesh(traffic, load=0.9, delay=DELAY, own_paths=True)
    assert_matches_reference(run_windowed_engine(study, 10_000, step_count=5))


@pytest.mark.parametrize("queues", ["bytes", "priority", "wfq", "drr, bytes"])
def test_buffers_and_schedulers_match_the_reference(queues):
    is_finite = "buffer" in QUEUES[queues]
    study = build_mesh("mixed", load=1.5 if is_finite else 0.9, delay=DELAY, **QUEUES[queues])
    trace = run_windowed_engine(study, 10_000, step_count=5)
    assert bool(trace.loss_counts) == is_finite
    assert_matches_reference(trace)


@pytest.mark.parametrize("traffic", TRAFFIC)
@pytest.mark.parametrize("resample_sizes", [False, True])
def test_engines_agree_for_each_traffic_model(traffic, resample_sizes):
    study = build_mesh(traffic, delay=DELAY, node_queues=True, own_paths=True)
    assert_engines_agree(study, resample_sizes=resample_sizes)


@pytest.mark.parametrize("fields", [*QUEUES.values(), {"loss": 0.05, "overhead": 20}], ids=str)
def test_engines_agree_for_each_buffer_and_scheduler(fields):
    load = 1.5 if "buffer" in fields else 0.8
    assert_engines_agree(build_mesh("mixed", load=load, delay=DELAY, **fields))


@pytest.mark.parametrize("size", ["fixed:1000", "imix"])
def test_engines_agree_on_simultaneous_arrivals_under_ecmp(size):
    traffic = {"size": size, "arrivals": {"kind": "bursts", "mean_length": 6}}
    assert_engines_agree(load_uniform_grid(traffic, routing="ecmp"))


@pytest.mark.parametrize("fields", [{}, QUEUES["priority"]], ids=str)
def test_long_bursts_grow_every_array(fields, monkeypatch):
    monkeypatch.setattr(windowed_engine, "_INITIAL_ARRAY_LENGTH", 4)
    study = build_mesh("mixed", delay=DELAY, **fields)
    link = netstrata.load(build_single_link(1e5, arrivals={"kind": "bursts", "mean_length": 3000}))
    bursts = replace(study.traffic[2], arrivals=link.traffic[0].arrivals)
    assert_engines_agree(replace(study, traffic=(*study.traffic[:2], bursts)), 60_000)


def test_acyclic_network_needs_no_propagation():
    graph = nx.balanced_tree(2, 3)
    assert_engines_agree(netstrata.load(graph, demands="uniform", delay=0, load=0.8))


def test_unbounded_backlog_is_an_error(monkeypatch):
    monkeypatch.setattr(compiled_network, "MAX_IN_FLIGHT_COUNT", 20_000)
    _, compiled = compile_windowed(build_mesh(delay=DELAY))
    compiled.stations.states["seconds_per_byte"] *= 100
    with pytest.raises(InputError, match="no steady state"):
        collect_completions(WindowedEngine(compiled, 0, ()), compiled, 1e6 / compiled.hop_rate, 1)


@pytest.mark.parametrize(
    "fields",
    [
        {"delay": 0},
        {"delay": 1e-6},
        {"delay": DELAY, "buffer": 20, "overflow": "retry"},
    ],
    ids=str,
)
def test_short_cycles_and_retry_need_the_event_engine(fields):
    assert plan_exact_sweep(route_study(build_mesh(own_paths=True, **fields))) is None


def test_bundles_need_the_event_engine():
    network = route_study(build_mesh(delay=DELAY))
    elements = network.elements._replace(member_count=2 * network.elements.member_count)
    assert plan_exact_sweep(replace(network, elements=elements)) is None
