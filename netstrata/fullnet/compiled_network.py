"""The routed network as record arrays for the engines, and the planning of its replications."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import (
    MIN_RESTARTED_RUN_WARM_UPS,
    NETWORK_BATCH_COUNT,
    WARM_UP_RELAXATION_TIMES,
)
from netstrata.analysis.queueing.path_delays import compute_mg1_delay
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.common.arrays import FloatArray, IntArray, RecordArray
from netstrata.common.errors import InputError
from netstrata.common.random_streams import StreamKey, spawn_streams
from netstrata.fullnet.bundles import expand_bundles
from netstrata.fullnet.windowed.layout import WindowedLayout, build_layout
from netstrata.fullnet.windowed.sweep_plan import SweepPlan
from netstrata.kernels.sizes import TrafficClassTable, build_traffic_class_table
from netstrata.kernels.sources import Sources, build_sources, initialize_sources
from netstrata.kernels.station import Stations, build_stations
from netstrata.network.forwarding import ForwardingGraph
from netstrata.network.routed_network import RoutedNetwork

# An edge into a station. Its successors are the `next_hop_count` edges from `next_edge` on.
_EDGE_DTYPE = np.dtype(
    [
        ("propagation", "f8"),
        ("element", "u4"),
        ("ingress", "u4"),
        ("next_edge", "i4"),
        ("next_hop_count", "i2"),
        ("traffic", "u2"),
    ]
)
_FLOW_ROUTE_DTYPE = np.dtype([("demand", "u4"), ("next_edge", "i4"), ("next_hop_count", "i4")])
MAX_IN_FLIGHT_COUNT = 20_000_000
SEQUENCE_NUMBER_BITS = 40  # of a message ID; the higher bits are the source's global index
_MIN_REPLICATION_HOPS = 4e6
_MIN_RESTARTED_RUN_HOPS = 2e4
# The longest run, in mean path delays, whose float64 timestamps resolve a delay to 0.05%.
MAX_RUN_DELAYS = 4e12


class StreamIndices(NamedTuple):
    """Global indices of the random streams, which are independent of the partition.

    Attributes:
        sources: Stream index, by source.
        stations: Stream index, by station.
        total_count: Number of streams in the whole network.
    """

    sources: IntArray
    stations: IntArray
    total_count: int


class Replication(NamedTuple):
    """The consecutive batches of a round that one task simulates.

    Attributes:
        warm_up: Warm-up of each run, in simulated seconds.
        batch_length: Length of each batch, in simulated seconds.
        first_batch: Index of its first batch among the round's NETWORK_BATCH_COUNT.
        batch_count: Number of batches.
        restarts_per_batch: Independent runs per batch, or 0 if all batches share one run.
    """

    warm_up: float
    batch_length: float
    first_batch: int
    batch_count: int
    restarts_per_batch: int

    @property
    def duration(self) -> float:
        """Simulated seconds, excluding the warm-ups."""
        return self.batch_count * self.batch_length

    @property
    def model_time(self) -> float:
        """Simulated seconds, including the warm-ups."""
        return self.duration + self.warm_up * (self.restarts_per_batch * self.batch_count or 1)

    def iter_runs(self, key: StreamKey) -> Iterator[tuple[StreamKey, list[tuple[int, float]]]]:
        """Yield each run's subkey of `key`, and its (batch, end time) pairs; 0 is the warm-up."""
        warm_up, length, _, batch_count, restarts = self
        if not restarts:
            yield (*key, 0), [(batch, warm_up + batch * length) for batch in range(batch_count + 1)]
        for run in range(restarts * batch_count):
            yield (*key, run), [(0, warm_up), (1 + run // restarts, warm_up + length / restarts)]


@dataclass(frozen=True, eq=False)
class CompiledNetwork:
    """The immutable input of either engine. Times are in simulated seconds.

    Attributes:
        name: Name of the study.
        element_names: Name for error messages, by station.
        sources: Initial source states, and their flows.
        flow_routes: Demand and first edges, by flow.
        edges: The forwarding graph.
        local_edge_count: Number of edges before the ghost edges of a subnetwork.
        windowed_layout: The windowed engine's tables, which replace the last three; or None.
        stations: Initial station states, in the order of `Elements.list_station_elements`.
        streams: Random stream indices of the sources and stations.
        traffic_class_table: Size distributions and queue indices.
        ingress_count: Number of ingresses.
        hop_rate: Message-hops per simulated second.
        mean_in_flight_count: Mean number of messages in the network, by Little's law.
        fill_time: Time for the first messages to cross the network and fill overloaded buffers.
        relaxation_time: Maximum over the queues.
        max_run_duration: MAX_RUN_DELAYS times the minimum mean path delay.
    """

    name: str
    element_names: list[str]
    sources: Sources
    flow_routes: RecordArray
    edges: RecordArray
    local_edge_count: int
    windowed_layout: WindowedLayout | None
    stations: Stations
    streams: StreamIndices
    traffic_class_table: TrafficClassTable
    ingress_count: int
    hop_rate: float
    mean_in_flight_count: float
    fill_time: float
    relaxation_time: float
    max_run_duration: float

    def initialize_run(self, seed: int, key: StreamKey) -> tuple[RecordArray, IntArray, Stations]:
        """Return the source states, first message IDs and stations of the run `key` of `seed`."""
        streams = spawn_streams(seed, key, self.streams.total_count)
        stations = self.stations.copy_state()
        stations.states["stream"] = streams[self.streams.stations]
        sources = self.sources.states.copy()
        tables = (self.sources.flows, *self.traffic_class_table)
        initialize_sources(sources, streams[self.streams.sources], *tables)
        return sources, self.streams.sources.astype(np.uint64) << SEQUENCE_NUMBER_BITS, stations

    def check_backlog(self, message_count: int) -> None:
        """Raise InputError if a run stores too many messages, `message_count`."""
        if message_count > 2 * max(MAX_IN_FLIGHT_COUNT, self.mean_in_flight_count):
            raise InputError(
                f"{self.name} has no steady state: its backlog exceeds {message_count:,} "
                "packets. Give the most utilized elements a finite `buffer`, or reduce `load`."
            )

    def plan_replications(
        self, duration: float, max_count: int = NETWORK_BATCH_COUNT
    ) -> list[Replication]:
        """Split a round into as many replications as keeps warm-up and setup a small overhead.

        Args:
            duration: Simulated seconds of the round, excluding warm-ups.
            max_count: Maximum number of replications. Default NETWORK_BATCH_COUNT.
        """
        length = duration / NETWORK_BATCH_COUNT
        # A queue that cannot warm up within the round yields no estimate, so the warm-up is capped.
        transient = min(WARM_UP_RELAXATION_TIMES * self.relaxation_time, duration / 20)
        warm_up = self.fill_time + transient
        min_run_duration = MIN_RESTARTED_RUN_WARM_UPS * warm_up
        count = min(duration * self.hop_rate / _MIN_REPLICATION_HOPS, max_count)
        restarts = 0
        # Dedicated sources keep their phases for a whole run, so each batch needs its own runs.
        if self.sources.states["is_dedicated"].any():
            restart_interval = max(min_run_duration, _MIN_RESTARTED_RUN_HOPS / self.hop_rate)
            restarts = max(int(length / restart_interval), 1)
        else:
            count = min(count, duration / (20 * warm_up))
        count = min(2 ** int(np.log2(max(count, 2))), max_count)
        batches = NETWORK_BATCH_COUNT // count
        run_duration = length / restarts if restarts else batches * length
        if run_duration > self.max_run_duration and length > min_run_duration:
            # Each run restarts the clock, which restores the resolution of its timestamps.
            restart_interval = max(self.max_run_duration, min_run_duration)
            restarts = max(restarts, math.ceil(length / restart_interval))
        return [Replication(warm_up, length, i * batches, batches, restarts) for i in range(count)]

    def estimate_cost(self, duration: float) -> float:
        """Estimate the message-hops of a round of `duration` seconds, including its warm-ups."""
        return sum(task.model_time for task in self.plan_replications(duration)) * self.hop_rate

    def limit_duration(self, duration: float, budget: float) -> float:
        """Reduce `duration` (s) until it costs `budget` message-hops or is below `fill_time`."""
        duration = max(min(duration, budget / self.hop_rate), 1 / self.hop_rate)
        while self.estimate_cost(duration) > budget and duration > self.fill_time:
            duration *= 0.95
        return duration


def compile_network(
    network: RoutedNetwork,
    queue_model: QueueModel,
    resample_sizes: bool,
    propagation_scale: float = 1.0,
    sweep_plan: SweepPlan | None = None,
) -> CompiledNetwork:
    """Pack a routed network into the arrays of one engine.

    Args:
        network: Network with its reduced-load rates.
        queue_model: Its analytic model, which sets warm-up times and initial storage sizes.
        resample_sizes: Whether to draw a new message size at each link.
        propagation_scale: Factor on all propagation delays. Default 1.
        sweep_plan: Schedule for the windowed engine. Default None, for the event engine.
    """
    study = network.study
    class_table = build_traffic_class_table(study.traffic)
    min_delay, transit_time = _compute_delay_bounds(network, queue_model, propagation_scale)
    sources = _build_demand_sources(network)

    elements = network.elements
    propagation = propagation_scale * elements.propagation
    can_retry = np.zeros(len(propagation), bool)
    can_retry[network.ingresses.previous_element[network.has_repetitive_service_blocking]] = True
    stations = build_stations(
        elements, queue_model.loads, can_retry, class_table, network.mean_size, resample_sizes
    )
    streams = np.arange(len(sources.states) + len(stations.states))
    source_streams, station_streams = np.split(streams, [len(sources.states)])

    throughput = network.arrival_rates * (1 - queue_model.blocking_probability)
    sojourn_times = network.mean_service_times + queue_model.mean_waits + propagation[:, None]
    layout = None
    if sweep_plan:
        layout = build_layout(network, sweep_plan, sources.group, propagation)
        transit_time += sweep_plan.added_transit_time
    compiled = CompiledNetwork(
        name=study.name,
        element_names=list(
            map(network.get_element_name, elements.list_station_elements().tolist())
        ),
        sources=sources,
        flow_routes=np.empty(0, _FLOW_ROUTE_DTYPE),
        edges=np.empty(0, _EDGE_DTYPE),
        local_edge_count=0,
        windowed_layout=layout,
        stations=stations,
        streams=StreamIndices(source_streams, station_streams, len(streams)),
        traffic_class_table=class_table,
        ingress_count=len(network.ingresses.rate),
        hop_rate=float(network.ingresses.rate.sum()),
        mean_in_flight_count=float((throughput * sojourn_times).sum()),
        fill_time=float(transit_time + queue_model.buffer_fill_time.max()),
        relaxation_time=float(queue_model.relaxation_time.max()),
        max_run_duration=MAX_RUN_DELAYS * min_delay,
    )
    return compiled if layout else compile_event_routes(compiled, network, propagation_scale)


def _compute_delay_bounds(
    network: RoutedNetwork, queue_model: QueueModel, propagation_scale: float
) -> tuple[float, float]:
    """Return the least mean path delay without propagation, and the greatest with it (s)."""
    delays = compute_mg1_delay(network, queue_model)
    min_delay = float(delays.min())
    if propagation_scale:
        delays = delays + propagation_scale * network.compute_propagation_range()[1]
    return min_delay, float(delays.max())


def _build_demand_sources(network: RoutedNetwork) -> Sources:
    study = network.study
    traffic = study.demands.traffic
    arrivals = [traffic_class.arrivals for traffic_class in study.traffic]
    position = np.array([process.mean_length - 1 for process in arrivals])  # in a burst
    is_dedicated = network.is_dedicated_class[traffic]
    position = position[traffic] if position.any() else np.broadcast_to(0.0, traffic.shape)
    return build_sources(
        study.demands.source, network.demand_rate, traffic, position, is_dedicated, study.traffic
    )


def compile_event_routes(
    compiled: CompiledNetwork, network: RoutedNetwork, propagation_scale: float = 1.0
) -> CompiledNetwork:
    """Return `compiled` for the event engine. The other arguments are those of its compilation."""
    graph, edge_station = expand_bundles(network)
    order = compiled.sources.order
    flow_routes = np.empty(len(order), _FLOW_ROUTE_DTYPE)
    flow_routes["demand"] = order
    flow_routes["next_edge"] = graph.edge_offsets[order]
    flow_routes["next_hop_count"] = graph.edge_offsets[order + 1] - flow_routes["next_edge"]
    propagation = propagation_scale * network.elements.propagation
    edges = _pack_edges(network, graph, edge_station, propagation)
    return replace(
        compiled,
        flow_routes=flow_routes,
        edges=edges,
        local_edge_count=len(edges),
        windowed_layout=None,
    )


def _pack_edges(
    network: RoutedNetwork, graph: ForwardingGraph, station: IntArray, propagation: FloatArray
) -> RecordArray:
    offsets, target, ingress = graph
    edges = np.empty(len(ingress), _EDGE_DTYPE)
    edges["ingress"] = ingress
    edges["next_edge"] = offsets[target]
    edges["next_hop_count"] = np.diff(offsets)[target]
    edges["element"] = station
    edges["traffic"] = network.ingresses.traffic[ingress]
    edges["propagation"] = propagation[network.elements.list_station_elements()][station]
    return edges
