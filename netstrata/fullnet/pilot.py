"""The pilot run: a short whole-network simulation of the waiting time and loss at every ingress.

A small network runs on the event engine, with control queues. A large one runs on the windowed
engine, whose speed outweighs their variance reduction except in heavy traffic; its control variate
is each element's work.

The deviations of the service times from their known means are a second control variate. In a
network without loss, they are subtracted from each stratum's sum of delays.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import (
    MAX_CONTROL_QUEUE_BLOCKING,
    MAX_WINDOWED_PILOT_LOAD,
)
from netstrata.analysis.estimator.ingress_waits import TALLY_COLUMN_COUNT
from netstrata.analysis.output.run_statistics import PilotStatistics
from netstrata.analysis.output.stratum_histograms import StratumHistograms
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.common.arrays import FloatArray, IntArray, RecordArray
from netstrata.common.jit import jit_without_refcount
from netstrata.common.random_streams import StreamKey
from netstrata.fullnet.compiled_network import CompiledNetwork, Replication, compile_network
from netstrata.fullnet.control_queues import ControlQueues, ControlQueueSpec, plan_control_queues
from netstrata.fullnet.engine import EventEngine
from netstrata.fullnet.windowed.engine import WindowedEngine
from netstrata.fullnet.windowed.sweep_plan import SweepPlan, plan_delayed_sweep, plan_exact_sweep
from netstrata.network.reconvergence import has_reconvergent_routes
from netstrata.network.routed_network import RoutedNetwork

_MAX_ADDED_FILL_HOPS = 3e6  # message-hops during the artificial delays of a route
_MAX_FILL_HOPS = 2e6  # message-hops during the longest propagation delay
_MAX_TALLIED_DEMANDS = 100_000  # above this count, delays are summed by stratum only
_MIN_WINDOWED_ELEMENTS = 300  # that carry traffic
_MAX_PREFIX_TALLY_NODES = 1500  # the tallies take 16 bytes per pair of nodes


class WindowedPilotSpec(NamedTuple):
    """The measurements of a pilot on the windowed engine.

    Attributes:
        loads: Mean work per second, by element. Empty if any message can be lost.
        service_times: Mean total service time of a message in seconds, by stratum. Likewise empty.
        has_prefix_tallies: Whether to measure `PilotStatistics.prefix_tallies`.
    """

    loads: FloatArray
    service_times: FloatArray
    has_prefix_tallies: bool


@dataclass(frozen=True, eq=False)
class PilotSpec:
    """The input of a pilot run.

    Attributes:
        compiled_network: The network, with scaled propagation delays.
        stratum_index: Stratum, by demand.
        stratum_count: Number of strata.
        controls: The control variates, whose type depends on the engine.
    """

    compiled_network: CompiledNetwork
    stratum_index: IntArray
    stratum_count: int
    controls: ControlQueueSpec | WindowedPilotSpec


def plan_pilot(
    network: RoutedNetwork,
    queue_model: QueueModel,
    stratum_index: IntArray,
    resample_sizes: bool,
    max_added_fill_hops: float = np.inf,
) -> PilotSpec:
    """Choose the pilot's engine and control variates, and compile its network.

    Propagation affects waiting times only if routes reconverge. If they do, it is scaled down until
    a short run fills the links; it still far exceeds the relaxation times. Otherwise it is omitted,
    or replaced by the few artificial delays that give the windowed engine its lookahead.

    Args:
        network: Network with its reduced-load rates.
        queue_model: Its analytic model.
        stratum_index: Stratum, by demand.
        resample_sizes: Whether to draw a new message size at each link.
        max_added_fill_hops: Limit on the warm-up that artificial delays add, in message-hops.
            Default: only the built-in limit. With 0, the pilot runs on the event engine.
    """
    fill_hops = network.propagation.max() * network.ingresses.rate.sum()
    is_large = np.count_nonzero(network.loads) >= _MIN_WINDOWED_ELEMENTS
    # Dedicated sources restart the run for each batch, which would repeat the longer warm-up.
    has_restarts = network.is_dedicated_class.any()
    is_lossless = queue_model.blocking_probability.max(axis=1) < MAX_CONTROL_QUEUE_BLOCKING
    needs_controls = (network.loads[is_lossless] > MAX_WINDOWED_PILOT_LOAD).any()
    prefers_windows = is_large and max_added_fill_hops > 0 and not (has_restarts or needs_controls)
    reconverges = (fill_hops > 0 or prefers_windows) and has_reconvergent_routes(network)
    scale = min(1, _MAX_FILL_HOPS / fill_hops) if reconverges and fill_hops else 0
    sweep_plan: SweepPlan | None = None
    if prefers_windows and reconverges:
        sweep_plan = plan_exact_sweep(network, scale)
    elif prefers_windows:
        sweep_plan = plan_delayed_sweep(network, min(max_added_fill_hops, _MAX_ADDED_FILL_HOPS))
    return PilotSpec(
        compile_network(network, queue_model, resample_sizes, scale, sweep_plan),
        stratum_index,
        int(stratum_index.max()) + 1,
        _plan_windowed_controls(network, stratum_index, reconverges)
        if sweep_plan
        else plan_control_queues(network, queue_model),
    )


def _plan_windowed_controls(
    network: RoutedNetwork, stratum_index: IntArray, reconverges: bool
) -> WindowedPilotSpec:
    admission = network.ingresses.admission_probability
    has_prefix_tallies = bool(
        not reconverges
        and len(network.study.nodes.name) <= _MAX_PREFIX_TALLY_NODES
        and np.ptp(network.ingresses.traffic) == 0
        and network.ingresses.element.max() < network.link_count
        and admission.min() > 1 - MAX_CONTROL_QUEUE_BLOCKING
    )
    if network.can_drop.any():
        return WindowedPilotSpec(np.empty(0), np.empty(0), has_prefix_tallies)
    work_rate = network.sum_along_paths(network.ingress_service_times)
    work_rate *= network.demand_rate
    stratum_rate = np.bincount(stratum_index, network.demand_rate)
    service_times = np.bincount(stratum_index, work_rate) / np.where(stratum_rate, stratum_rate, 1)
    return WindowedPilotSpec(network.loads, service_times, has_prefix_tallies)


def run_pilot(
    pilot: PilotSpec, replication: Replication, seed: int, key: StreamKey
) -> PilotStatistics:
    """Run one replication of the pilot, and return its statistics by batch.

    Args:
        pilot: Result of `plan_pilot`.
        replication: Warm-up and batches.
        seed: Root seed of the random streams.
        key: Stream key of the replication.
    """
    demand_count = len(pilot.stratum_index)
    row_count = replication.batch_count + 1  # row 0 is the warm-up
    statistics = PilotStatistics(
        np.zeros((row_count, pilot.compiled_network.ingress_count, TALLY_COLUMN_COUNT)),
        np.zeros((row_count, len(pilot.compiled_network.stations.states))),
        np.zeros((row_count, pilot.stratum_count, 2)),
        np.zeros((demand_count if demand_count <= _MAX_TALLIED_DEMANDS else 0, 3)),
        replication.duration,
        message_hops=0,
    )
    if isinstance(pilot.controls, WindowedPilotSpec):
        statistics = _run_windowed(pilot, pilot.controls, statistics, replication, seed, key)
    else:
        statistics = _run_events(pilot, pilot.controls, statistics, replication, seed, key)
    return replace(
        statistics,
        ingress_tallies=statistics.ingress_tallies[1:],
        control_variate=statistics.control_variate[1:],
        stratum_sums=statistics.stratum_sums[1:],
    )


def _run_events(
    pilot: PilotSpec,
    spec: ControlQueueSpec,
    sums: PilotStatistics,
    replication: Replication,
    seed: int,
    key: StreamKey,
) -> PilotStatistics:
    """Complete the zeroed `sums` on the event engine."""
    strata = pilot.stratum_index
    controls = sums.control_variate - spec.offered_loads * replication.batch_length
    message_hops = 0
    for run_key, batch_ends in replication.iter_runs(key):
        engine = EventEngine(pilot.compiled_network, seed, run_key)
        control_queues = ControlQueues(spec, pilot.compiled_network, engine, strata)
        for batch, end_time in batch_ends:
            stratum_sums = sums.stratum_sums[batch]
            for arrivals, completions in engine.run_until(end_time, sums.ingress_tallies[batch]):
                control_queues.serve_arrivals(arrivals, controls[batch], stratum_sums)
                if batch:
                    _accumulate_delays(completions, strata, stratum_sums, sums.demand_sums)
        message_hops += engine.message_hops
    controls = np.array([np.bincount(spec.station_element, row) for row in controls])
    return replace(sums, control_variate=controls, message_hops=message_hops)


def _run_windowed(
    pilot: PilotSpec,
    spec: WindowedPilotSpec,
    sums: PilotStatistics,
    replication: Replication,
    seed: int,
    key: StreamKey,
) -> PilotStatistics:
    """Complete the zeroed `sums` on the windowed engine."""
    network = pilot.compiled_network
    assert network.windowed_layout
    strata = pilot.stratum_index
    node_count = network.windowed_layout.node_count * spec.has_prefix_tallies
    source_nodes = network.sources.group[:node_count]
    by_source = np.zeros((node_count, len(source_nodes), 2))
    histograms = StratumHistograms.create_empty(spec.service_times)
    work = sums.control_variate
    message_hops = 0
    for run_key, batch_ends in replication.iter_runs(key):
        engine = WindowedEngine(network, seed, run_key)
        for batch, end_time in batch_ends:
            stratum_sums = sums.stratum_sums[batch]
            engine.set_accumulators(work[batch], by_source if batch else by_source[:0])
            for _, completions in engine.run_until(end_time, sums.ingress_tallies[batch]):
                if batch:
                    _accumulate_delays(completions, strata, stratum_sums, sums.demand_sums)
                    _subtract_service_noise(completions, strata, spec.service_times, stratum_sums)
                    histograms.record_delays(completions, strata)
        message_hops += engine.message_hops
    prefix_tallies = np.zeros((node_count, node_count, 2), np.float32)
    prefix_tallies[source_nodes] = by_source.transpose(1, 0, 2)
    controls = work - spec.loads * replication.batch_length if len(spec.loads) else 0 * work
    return replace(
        sums,
        control_variate=controls,
        message_hops=message_hops,
        prefix_tallies=prefix_tallies,
        stratum_histograms=histograms,
    )


@jit_without_refcount
def _subtract_service_noise(
    completions: RecordArray,
    stratum_index: IntArray,
    mean_service_times: FloatArray,
    stratum_sums: FloatArray,
) -> None:
    """Replace each message's service time in `stratum_sums` by its stratum's mean, if known."""
    if len(mean_service_times):
        for completion in completions:
            stratum = stratum_index[completion["demand"]]
            stratum_sums[stratum, 1] -= completion["service_time"] - mean_service_times[stratum]


@jit_without_refcount
def _accumulate_delays(
    completions: RecordArray,
    stratum_index: IntArray,
    stratum_sums: FloatArray,
    demand_sums: FloatArray,
) -> None:
    """Add the delivered messages' count to column 0 of both sums, and their delays to column 1.

    Column 2 of `demand_sums` counts the lost messages.
    """
    for completion in completions:
        demand = completion["demand"]
        delay = completion["delay"]
        if not np.isnan(delay):
            stratum_sums[stratum_index[demand], 0] += 1
            stratum_sums[stratum_index[demand], 1] += delay
            if len(demand_sums):
                demand_sums[demand, 0] += 1
                demand_sums[demand, 1] += delay
        elif len(demand_sums):
            demand_sums[demand, 2] += 1
