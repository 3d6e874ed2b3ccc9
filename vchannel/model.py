"""The SimPy model of a channel: its sources, upstream queues and stations, connected by stores."""

import math
from collections import defaultdict

import numpy as np
import simpy

from netstrata.background.channel import ChannelSpec
from netstrata.common.arrays import FloatArray
from netstrata.common.random_streams import StreamKey, spawn_streams
from netstrata.kernels.sizes import build_traffic_class_table
from netstrata.kernels.station import build_stations
from netstrata.network.elements import Elements
from netstrata.vchannel.bundles import Bundle
from netstrata.vchannel.general_sources import build_generators
from netstrata.vchannel.message_batches import UPSTREAM_HOP
from netstrata.vchannel.poisson_sources import build_poisson_generators, is_poisson_table_applicable
from netstrata.vchannel.processes import (
    BatchHandler,
    BatchSource,
    run_source,
    run_station,
)
from netstrata.vchannel.stations import Station, StationConfig

# Message-hops per window: enough to amortize the Python overhead, few enough for the CPU cache.
_WINDOW_HOPS = 800_000
# Above this entry point count, the window grows in proportion, by at most _MAX_WINDOW_SCALE.
_REFERENCE_ENTRY_POINT_COUNT = 45
_MAX_WINDOW_SCALE = 3
# Freeing a block this large raises glibc's mmap threshold, so that smaller blocks are reused.
# Otherwise each message batch would be unmapped, and the next one would cause page faults.
np.empty(30 << 20, np.uint8)


class ChannelModel:
    """One simulation run of a channel, starting with empty queues.

    Args:
        channel: The channel specification.
        batch_ends: End time of each statistics batch, in seconds. The run stops at the last.
        seed: Seed of the random streams.
        stream_key: Identifies this run's streams.

    Attributes:
        sources: The message generator of each entry point.
        stations: The stations of the path, in order.
        upstream_queues: The upstream stations, by entry point index.
    """

    def __init__(
        self, channel: ChannelSpec, batch_ends: FloatArray, seed: int, stream_key: StreamKey
    ) -> None:
        self._channel = channel
        self._end_time = batch_ends[-1]
        entry_points = channel.entry_points
        entry_count = len(entry_points.entry_hop)
        path = channel.stations
        hop_count = len(path.loads)
        class_table = build_traffic_class_table(path.traffic)
        retransmission = np.concatenate([path.retransmission_probability, np.zeros(entry_count)])
        elements = Elements.concatenate_tables([path.elements, entry_points.upstream_queues])
        stations = build_stations(
            elements=elements,
            loads=np.concatenate([path.loads, entry_points.upstream_loads]),
            can_retransmit=retransmission > 0,
            class_table=class_table,
            mean_size=channel.mean_size,
            resample_sizes=channel.resample_sizes,
        )
        station_element = elements.list_station_elements()
        stations.states["retransmission_probability"] = retransmission[station_element]

        station_count = len(station_element)
        flows = entry_points.flows
        source_count = entry_count + int(flows["is_dedicated"].sum())  # an upper bound
        streams = spawn_streams(seed, stream_key, station_count + source_count)
        stations.states["stream"] = streams[:station_count]
        is_poisson = is_poisson_table_applicable(flows, path.traffic)
        build = build_poisson_generators if is_poisson else build_generators
        self.sources: list[BatchSource] = [*build(flows, path.traffic, streams[station_count:])]

        station_rows = defaultdict(list)
        for row, element in enumerate(station_element.tolist()):
            station_rows[element].append(row)

        def build_station(index: int, hop: int, next_hop: int) -> Station | Bundle:
            config = StationConfig(hop, int(next_hop), channel.probe_traffic_class)
            rows = station_rows[index]
            members = [Station(stations, row, config, class_table, batch_ends) for row in rows]
            return Bundle(members, int(streams[index])) if len(members) > 1 else members[0]

        self.stations = [build_station(hop, hop, hop + 1) for hop in range(hop_count)]
        self.upstream_queues = {
            index: build_station(hop_count + index, UPSTREAM_HOP, entry_points.entry_hop[index])
            for index in np.flatnonzero(entry_points.has_upstream_queue).tolist()
        }

    @property
    def message_hops(self) -> int:
        stations = (*self.stations, *self.upstream_queues.values())
        return sum(station.message_hops for station in stations)

    def run(self, sink: BatchHandler) -> None:
        """Run to the end of the last batch, passing the delivered probes to `sink`."""
        env = simpy.Environment()
        scale = min(max(len(self.sources) / _REFERENCE_ENTRY_POINT_COUNT, 1), _MAX_WINDOW_SCALE)
        window_count = math.ceil(self._end_time * self._channel.hop_rate / (_WINDOW_HOPS * scale))
        window_ends = np.linspace(0, self._end_time, window_count + 1)[1:].tolist()
        inputs: list[list[simpy.Store]] = [[] for _ in range(len(self.stations) + 1)]

        for index, entry_hop in enumerate(self._channel.entry_points.entry_hop.tolist()):
            store = simpy.Store(env)
            queue = self.upstream_queues.get(index)
            handler = queue.serve_messages if queue else None
            env.process(run_source(env, window_ends, self.sources[index], handler, store))
            inputs[entry_hop].append(store)
        generators = []
        for hop, station in enumerate(self.stations):
            store = simpy.Store(env)
            generators.append(run_station(inputs[hop], station.serve_messages, store))
            inputs[hop + 1].append(store)
        generators.append(run_station(inputs[-1], sink, None))
        for generator in generators:
            env.process(generator)
        env.run()
        # A waiting process is in a reference cycle, which would retain its station's queues.
        for generator in generators:
            generator.close()
