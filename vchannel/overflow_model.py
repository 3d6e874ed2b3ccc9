"""The tables and the initial state of the importance sampler's event loop."""

from dataclasses import replace

import numpy as np

from netstrata.analysis.queueing.effective_bandwidth import SizeTables
from netstrata.background.overflow_channel import OverflowChannel
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.random_streams import StreamKey, spawn_streams
from netstrata.kernels.scheduling import NULL_SLOT, QUEUE_ENTRY_DTYPE
from netstrata.kernels.sizes import TrafficClassTable, build_traffic_class_table
from netstrata.kernels.sources import Sources, build_sources, initialize_sources
from netstrata.kernels.station import Stations, build_stations
from netstrata.network.study import ArrivalProcess, SizeDistribution, TrafficClass
from netstrata.vchannel.overflow_events import (
    CONTROL_DTYPE,
    MODULATOR_DTYPE,
    OverflowModel,
    OverflowState,
)
from netstrata.vchannel.overflow_tilts import TiltedTraffic, TiltPhase

_FLOW_DTYPE = np.dtype([("station", "i8"), ("ingress", "i8"), ("queue", "i8"), ("measured", "i8")])
_TILT_DTYPE = np.dtype([("successor", "i8"), ("switch_probability", "f8")])
_FLOW_TILT_DTYPE = np.dtype(
    [
        ("message_exponent", "f8"),
        ("byte_exponent", "f8"),
        ("burst_cumulant", "f8"),
        # These three apply to a dedicated source, whose messages are thinned.
        ("source_cumulant", "f8"),
        ("retention_probability", "f8"),
        ("size_table", "i8"),
    ]
)
_SERVICE_TILT_DTYPE = np.dtype(
    [("exponent", "f8"), ("cumulant", "f8"), ("processing_time", "f8"), ("size_table", "i8")]
)
# Queue entries beyond those of a run's finite buffers. A trial that needs more is ended.
_SPARE_ENTRY_COUNT = 50_000
_MAX_ENTRY_COUNT = 1_000_000


class OverflowModelBuilder:
    """Builds the model of `channel` under `phases`, and initial states for it.

    Args:
        channel: The channel.
        traffic: Its cumulants.
        phases: The tilts, the nominal one first.
        step: The length of a step, in seconds.

    Attributes:
        model: The constant tables.
    """

    def __init__(
        self, channel: OverflowChannel, traffic: TiltedTraffic, phases: list[TiltPhase], step: float
    ) -> None:
        self._channel = channel
        self._streams = streams = traffic.streams
        self._dedicated = dedicated = np.flatnonzero(streams.source_rate > 0)
        self._merged = merged = np.flatnonzero(streams.source_rate == 0)
        stations = channel.stations
        exponents = np.array([phase.exponents for phase in phases])
        per_message, per_byte = traffic.compute_message_exponents(exponents)
        log_factor, source_log_factor = traffic.compute_log_factors(exponents)
        service = exponents[:, :-2] * traffic.has_random_service[:, None]
        service_per_byte = service * stations.seconds_per_byte[:, None]
        tilted_traffic, table_index = _tilt_traffic_classes(
            channel, np.concatenate([service_per_byte, per_byte[:, None]], axis=1)
        )
        self._class_table = build_traffic_class_table(tilted_traffic)

        flow_tilts = np.zeros(log_factor.shape, _FLOW_TILT_DTYPE)
        flow_tilts["message_exponent"] = per_message
        flow_tilts["byte_exponent"] = per_byte
        flow_tilts["burst_cumulant"] = streams.compute_burst_cumulant(log_factor)
        flow_tilts["source_cumulant"] = source_log_factor
        retention = traffic.retention * np.exp(log_factor - source_log_factor)
        flow_tilts["retention_probability"] = retention
        flow_tilts["size_table"] = table_index[:, -1]
        service_tilts = np.zeros(service.shape, _SERVICE_TILT_DTYPE)
        service_tilts["exponent"] = service
        service_tilts["cumulant"] = traffic.compute_service_cumulants(exponents)
        processing_time = stations.processing_time[:, None]
        service_tilts["processing_time"] = processing_time / (1 - service * processing_time)
        service_tilts["size_table"] = table_index[:, :-1]

        self._sources = self._build_sources(log_factor, table_index[:, -1], tilted_traffic)
        self._merged_decay = streams.compute_cumulant_rate(log_factor)[:, merged].sum(axis=1)
        # The tilted generator multiplies the off-on rate by h, and divides the on-off rate by it.
        ratio = 1 + streams.compute_source_rate(source_log_factor) * streams.mean_off
        is_modulated = streams.mean_off > 0
        off_rate = ratio / np.where(is_modulated, streams.mean_off, 1)
        toggle_rates = np.array([off_rate, is_modulated / streams.mean_on / ratio])[..., dedicated]

        nominal_table = build_traffic_class_table(channel.traffic)
        self._stations = _build_explicit_stations(channel, nominal_table)
        flows = np.zeros(len(channel.flows), _FLOW_DTYPE)
        flows["station"] = channel.flows["station"]
        flows["ingress"] = channel.flows["ingress"]
        flows["queue"] = nominal_table.traffic_classes["queue"][channel.flows["traffic"]]
        flows["measured"] = channel.is_measured
        tilts = [(phase.successor, -np.expm1(-step / phase.duration)) for phase in phases]
        self.model = OverflowModel(
            step=step,
            flows=flows,
            next_station=channel.next_station.astype(np.int64),
            tilts=np.array(tilts, _TILT_DTYPE),
            flow_tilts=flow_tilts.T.copy(),
            service_tilts=service_tilts.T.copy(),
            toggle_rates=toggle_rates.transpose(2, 0, 1).copy(),
            source_flows=self._sources.flows,
            flow_index=np.concatenate([dedicated, *[merged] * len(phases)])[self._sources.order],
            traffic_classes=self._class_table.traffic_classes,
            sizes=self._class_table.sizes,
        )

    def build_state(self, seed: int, stream_key: StreamKey) -> OverflowState:
        """Build empty queues and stationary sources, with streams from `seed` and `stream_key`."""
        stations = self._stations.copy_state()
        sources = self._sources.states.copy()
        dedicated = self._dedicated
        counters = spawn_streams(seed, stream_key, len(sources) + len(stations.states) + 2)
        initialize_sources(sources, counters, self._sources.flows, *self._class_table)
        stations.states["stream"] = counters[len(sources) : -2]
        control = np.zeros(1, CONTROL_DTYPE)
        control["stream"] = counters[-2]
        control["slot_count"] = NULL_SLOT + 1

        modulators = np.zeros(len(dedicated), MODULATOR_DTYPE)
        on_fraction = self._streams.source_rate[dedicated] / self._peak_rates
        modulators["is_on"] = (
            np.random.default_rng(counters[-1]).random(len(dedicated)) < on_fraction
        )
        rates = self.model.toggle_rates[np.arange(len(dedicated)), modulators["is_on"]]
        node_count = 2 << (len(stations.states) + len(dedicated)).bit_length()
        tilt_count = len(self.model.tilts)
        elements = self._channel.stations
        capacity = np.minimum(elements.max_messages, elements.max_bytes / self._channel.mean_size)
        entry_count = 2 * capacity[np.isfinite(capacity)].sum() + _SPARE_ENTRY_COUNT
        entry_count = int(min(entry_count, _MAX_ENTRY_COUNT))
        return OverflowState(
            control=control,
            stations=stations.states,
            queues=stations.queues,
            sources=sources,
            modulators=modulators,
            event_times=np.full(node_count, np.inf),
            event_indices=np.zeros(node_count, np.int64),
            statistic=np.zeros(tilt_count),
            log_ratios=np.zeros(tilt_count),
            ratio_decay=self._merged_decay + (rates - rates[:, :1]).sum(axis=0),
            entries=np.empty(entry_count, QUEUE_ENTRY_DTYPE),
            entry_flows=np.empty(entry_count, np.int64),
        )

    @property
    def _peak_rates(self) -> FloatArray:
        return self._streams.peak_source_rate[self._dedicated]

    def _build_sources(
        self, log_factor: FloatArray, size_table: IntArray, traffic: tuple[TrafficClass, ...]
    ) -> Sources:
        """Build each dedicated source at its peak rate, and a merged source for each tilt."""
        streams = self._streams
        dedicated_count = len(self._dedicated)
        # Tilting multiplies the probability that a burst continues by the factor of one message.
        factor = np.exp(log_factor + streams.compute_burst_cumulant(log_factor))[:, self._merged]
        position = streams.batch_position[self._merged] * factor
        rate = streams.rate[self._merged] / (1 + streams.batch_position[self._merged])
        rate = rate * factor * (1 + position)
        group = np.repeat(np.arange(len(log_factor)), len(self._merged)) + dedicated_count
        return build_sources(
            group=np.append(np.arange(dedicated_count), group),
            rate=np.append(self._peak_rates, rate),
            class_index=np.append(size_table[0, self._dedicated], size_table[:, self._merged]),
            mean_batch_position=np.append(np.zeros(dedicated_count), position),
            is_dedicated=np.arange(dedicated_count + len(group)) < dedicated_count,
            traffic=traffic,
        )


def _tilt_traffic_classes(
    channel: OverflowChannel, byte_exponents: FloatArray
) -> tuple[tuple[TrafficClass, ...], IntArray]:
    """Return a class for each distinct pair of flow class and exponent, and each pair's index.

    The source of an on-off class is periodic, since the sampler modulates it.
    """
    classes = np.broadcast_to(channel.flows["traffic"], byte_exponents.shape)
    pairs, index = np.unique(classes + 1j * byte_exponents, return_inverse=True)
    class_index = pairs.real.astype(int)
    tables = SizeTables.from_traffic(channel.traffic, class_index).tilt_distributions(pairs.imag)
    tilted = []
    for row, original in enumerate(channel.traffic[each] for each in class_index):
        columns = tables.sizes[row], tables.probabilities[row]
        values = (tuple(column[: len(original.size.bytes)].tolist()) for column in columns)
        is_modulated = original.arrivals.model.get_on_off_periods
        arrivals = ArrivalProcess("periodic") if is_modulated else original.arrivals
        size = SizeDistribution(original.size.kind, *values)
        tilted.append(replace(original, size=size, arrivals=arrivals))
    return tuple(tilted), index.reshape(byte_exponents.shape)


def _build_explicit_stations(channel: OverflowChannel, class_table: TrafficClassTable) -> Stations:
    return build_stations(
        elements=channel.stations,
        loads=channel.loads,
        can_retransmit=np.ones(len(channel.loads), bool),  # gives each station explicit queues
        class_table=class_table,
        mean_size=channel.mean_size,
        resample_sizes=channel.resample_sizes,
    )
