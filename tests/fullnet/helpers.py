"""Traced runs of the engines, and their comparison with the naive reference model."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netstrata.analysis.estimator.ingress_waits import TALLY_COLUMN_COUNT
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.fullnet.compiled_network import compile_network
from netstrata.fullnet.engine import EventEngine
from netstrata.fullnet.windowed.engine import WindowedEngine
from netstrata.fullnet.windowed.sweep_plan import plan_exact_sweep
from netstrata.network.routed_network import route_study
from tests.kernels.helpers import build_hop_factory, run_reference_model
from tests.network.helpers import list_path_elements


class EngineTrace(NamedTuple):
    """The inputs and outputs of one run.

    Attributes:
        messages: Creation time and hops of each message, as input for the reference model.
        demands: Demand index of each message.
        delays: Delays without propagation in the order of delivery, by demand.
        loss_counts: Number of lost messages, by demand.
        end_time: Simulated duration, in seconds.
        message_hops: Number of message-hops simulated.
        has_pool_grown: Whether the message pool was reallocated.
    """

    messages: list
    demands: list
    delays: dict
    loss_counts: Counter
    end_time: float
    message_hops: int
    has_pool_grown: bool


def run_engine(study, message_hops, step_count, small_pool=False):
    """Simulate about `message_hops` of a study without node queues, in `step_count` calls."""
    network, queue_model = solve_reduced_load_fixed_point(route_study(study))
    compiled = compile_network(network, queue_model, False)
    if small_pool:
        compiled = replace(compiled, mean_in_flight_count=0.0)
    engine = EventEngine(compiled, 0, (0, 0, 0))
    end_time = message_hops / compiled.hop_rate
    initial_pool_size = len(engine._state.pool)
    make_hop = build_hop_factory(network.elements, study.traffic, network.mean_size)
    paths = [list_path_elements(network, demand) for demand in range(len(network.demand_rate))]
    tallies = np.zeros((compiled.ingress_count, TALLY_COLUMN_COUNT))
    messages = []
    demands = []
    delays = defaultdict(list)
    loss_counts = Counter()
    for step_end in np.linspace(0, end_time, step_count + 1)[1:]:
        for arrivals, completions in engine.run_until(step_end, tallies):
            for time, size, demand in arrivals[["time", "size", "demand"]].tolist():
                traffic = study.demands.traffic[demand]
                hops = [make_hop(i, i, size, traffic, study.links.delay[i]) for i in paths[demand]]
                messages.append((time, hops))
                demands.append(demand)
            for demand, delay in completions[["demand", "delay"]].tolist():
                if np.isnan(delay):
                    loss_counts[demand] += 1
                else:
                    delays[demand].append(delay)
    has_pool_grown = len(engine._state.pool) > initial_pool_size
    return EngineTrace(
        messages, demands, delays, loss_counts, end_time, engine.message_hops, has_pool_grown
    )


def run_windowed_engine(study, message_hops, step_count):
    """As `run_engine`. The windowed engine logs no arrivals, so they are the event engine's."""
    trace = run_engine(study, message_hops, step_count=1)
    network, queue_model = solve_reduced_load_fixed_point(route_study(study))
    compiled = compile_network(network, queue_model, False, sweep_plan=plan_exact_sweep(network))
    engine = WindowedEngine(compiled, 0, (0, 0, 0))
    completions, _ = collect_completions(engine, compiled, trace.end_time, step_count)
    delays = defaultdict(list)
    loss_counts = Counter()
    for demand, delay, _ in completions:
        if delay is None:
            loss_counts[demand] += 1
        else:
            delays[demand].append(delay)
    return trace._replace(delays=delays, loss_counts=loss_counts)


def collect_completions(engine, compiled, end_time, step_count):
    """Return the (demand, delay or None if lost, propagation) tuples, and the ingress tallies."""
    tallies = np.zeros((compiled.ingress_count, TALLY_COLUMN_COUNT))
    rows = []
    for step_end in np.linspace(0, end_time, step_count + 1)[1:]:
        for _, completions in engine.run_until(step_end, tallies):
            rows += [
                (demand, None if np.isnan(delay) else delay, propagation)
                for delay, propagation, demand, *_ in completions.tolist()
            ]
    return rows, tallies


def assert_matches_reference(trace):
    """Replay the messages of `trace` in the reference model, and compare delays and losses."""
    expected_delays = defaultdict(list)
    expected_losses = Counter()
    outcomes = run_reference_model(trace.messages)
    for (creation_time, hops), demand, outcome in zip(
        trace.messages, trace.demands, outcomes, strict=True
    ):
        if outcome.lost:
            expected_losses[demand] += outcome.departure_time < trace.end_time
            continue
        # The engine logs a completion on arrival at a last FIFO hop, before the service ends.
        is_fifo = hops[-1].rules.discipline == "fifo"
        if (
            outcome.departure_time - is_fifo * (hops[-1].service + outcome.waits[-1])
            < trace.end_time
        ):
            propagation = sum(hop.propagation for hop in hops[:-1])
            expected_delays[demand].append(outcome.departure_time - creation_time - propagation)
    delivered_count = sum(map(len, expected_delays.values()))
    assert delivered_count > (len(trace.messages) - expected_losses.total()) / 2
    assert trace.loss_counts == expected_losses
    assert trace.delays.keys() == expected_delays.keys()
    for demand, delays in expected_delays.items():
        np.testing.assert_allclose(trace.delays[demand], delays, rtol=1e-8)
