"""The event engine: it allocates the state of a run, drives the event loop and saves snapshots."""

import math
from collections.abc import Iterator

import numpy as np

from netstrata.analysis.estimator.ingress_waits import TALLY_COLUMN_COUNT
from netstrata.common.arrays import FloatArray, RecordArray
from netstrata.common.errors import InputError
from netstrata.common.random_streams import StreamKey
from netstrata.fullnet import events
from netstrata.fullnet.calendar_queue import NETWORK_MESSAGE_DTYPE, allocate_pool
from netstrata.fullnet.compiled_network import CompiledNetwork
from netstrata.fullnet.overflow_buckets import CHUNK_SIZE, allocate_chunks
from netstrata.fullnet.state import (
    ARRIVAL_RECORD_DTYPE,
    COMPLETION_RECORD_DTYPE,
    CONTROL_DTYPE,
    NO_INDEX,
    SimulationState,
)
from netstrata.kernels.scheduling import NULL_SLOT, QUEUE_ENTRY_DTYPE
from netstrata.kernels.station import Stations

_LOG_CAPACITY = 1 << 15
_EVENTS_PER_INTERVAL = 0.9
_MAX_CALENDAR_MESSAGES = 20_000  # more in flight exceed the CPU cache, and use overflow buckets
# Both are multiplied by the square root of the number of messages in flight.
_EPOCH_LENGTH_FACTOR = 3.5  # minimum intervals per epoch
_EPOCH_COUNT_FACTOR = 32  # maximum epochs with pending events
_INFINITE_HORIZON = 1 << 62
# The mutable fields of SimulationState, except the tallies and the logs.
_SNAPSHOT_FIELDS = (
    *("control", "pool", "queue_entries", "buckets"),
    *("overflow_storage", "next_chunk", "overflow_tops"),
    *("sources", "next_message_ids", "stations", "queues", "departures"),
)

type Snapshot = dict[str, RecordArray]


class EventEngine:
    """One run of a network or subnetwork, which is empty at time 0.

    Args:
        network: Network to simulate.
        seed: Root seed of the random streams.
        key: Stream key of the run.
        speculative_window: Maximum optimistic window in seconds, which bounds how far in advance
            a remote message is received. Default 0, for sequential and conservative runs.
    """

    def __init__(
        self, network: CompiledNetwork, seed: int, key: StreamKey, speculative_window: float = 0.0
    ) -> None:
        self._network = network
        self._state = _create_state(network, seed, key, speculative_window)

    @property
    def stations(self) -> Stations:
        return Stations(self._state.stations, self._state.queues, self._state.departures)

    @property
    def message_hops(self) -> int:
        return int(self._state.control[0]["message_hops"])

    def drain_outbox(self) -> RecordArray:
        """Return the messages sent to other blocks in the step that `run_until` last yielded."""
        return _copy_records(self._state.outbox[: self._state.control[0]["outbox_count"]])

    def run_until(
        self, end_time: float, tallies: FloatArray
    ) -> Iterator[tuple[RecordArray, RecordArray]]:
        """Simulate up to `end_time` (s), adding waiting times and losses to `tallies` by ingress.

        Yields:
            The arrival and completion records of each step, as views that the next overwrites.
        """
        self._state = self._state._replace(tallies=tallies)
        control = self._state.control[0]
        is_done = False
        while not is_done:
            self._ensure_free_storage()
            is_done = events.process_events(self._state, end_time)
            arrivals = self._state.arrival_log[: control["arrival_count"]]
            yield arrivals, self._state.completion_log[: control["completion_count"]]
            if control["deadlocked_element"] != NO_INDEX:
                element = self._network.element_names[control["deadlocked_element"]]
                raise InputError(
                    f"{self._network.name} deadlocks: {element} retransmits a packet to a buffer "
                    "that will never have space for it. Increase the buffer sizes there, or set "
                    'overflow = "drop" on one of the buffers.'
                )

    def receive_messages(self, messages: RecordArray) -> None:
        """Insert `messages` from other blocks. None may precede the current simulation time."""
        while len(messages):
            self._ensure_free_storage()
            messages = messages[events.insert_remote_messages(self._state, messages) :]

    def save_state(self) -> Snapshot:
        """Return a copy of the mutable state, without the tallies."""
        return {name: _copy_records(getattr(self._state, name)) for name in _SNAPSHOT_FIELDS}

    def restore_state(self, snapshot: Snapshot) -> None:
        """Roll back to `snapshot`, which remains valid."""
        copies = {name: _copy_records(array) for name, array in snapshot.items()}
        self._state = self._state._replace(**copies)

    def _ensure_free_storage(self) -> None:
        state = self._state
        control = state.control[0]
        if control["free_slot"] == NULL_SLOT:
            control["free_slot"] = size = len(state.pool)
            self._network.check_backlog(size)
            entries = np.concatenate([state.queue_entries, np.zeros(size, QUEUE_ENTRY_DTYPE)])
            state = state._replace(pool=allocate_pool(2 * size, state.pool), queue_entries=entries)
        if control["free_chunk"] == NULL_SLOT:
            control["free_chunk"] = size = len(state.next_chunk)
            self._network.check_backlog(len(state.overflow_storage))
            storage, links = allocate_chunks(2 * size, (state.overflow_storage, state.next_chunk))
            state = state._replace(overflow_storage=storage, next_chunk=links)
        self._state = state


def _create_state(
    network: CompiledNetwork, seed: int, key: StreamKey, speculative_window: float
) -> SimulationState:
    sources, message_ids, stations = network.initialize_run(seed, key)

    control = np.zeros(1, CONTROL_DTYPE)
    control["intervals_per_second"] = intervals_per_second = network.hop_rate / _EVENTS_PER_INTERVAL
    control["free_slot"] = control["free_chunk"] = NULL_SLOT + 1
    control["deadlocked_element"] = NO_INDEX
    control["local_edge_count"] = network.local_edge_count
    control["horizon"] = _INFINITE_HORIZON
    calendar_size = in_flight_count = int(network.mean_in_flight_count)
    chunk_count = 2
    epoch_count = 0
    if in_flight_count > _MAX_CALENDAR_MESSAGES or speculative_window:
        message_count = max(in_flight_count, _MAX_CALENDAR_MESSAGES, 1)
        interval_count = max(network.fill_time, speculative_window) * intervals_per_second
        control["epoch_bits"] = epoch_bits = _choose_epoch_bits(message_count, interval_count)
        control["horizon"] = 1 << epoch_bits
        chunk_count += int(1.4 * in_flight_count / CHUNK_SIZE)
        epoch_count = int(2 * interval_count) >> epoch_bits | 1
        calendar_size = min(1 << epoch_bits, message_count)
    calendar_size += len(sources)
    pool = allocate_pool(2 * calendar_size + 64)
    overflow_storage, next_chunk = allocate_chunks(chunk_count)
    return SimulationState(
        control=control,
        pool=pool,
        queue_entries=np.zeros(len(pool), QUEUE_ENTRY_DTYPE),
        buckets=np.zeros(1 << (8 * calendar_size).bit_length(), np.uint32),
        overflow_storage=overflow_storage,
        next_chunk=next_chunk,
        overflow_tops=np.zeros(1 << epoch_count.bit_length(), np.uint32),
        sources=sources,
        next_message_ids=message_ids,
        flows=network.sources.flows,
        flow_routes=network.flow_routes,
        edges=network.edges,
        stations=stations.states,
        queues=stations.queues,
        departures=stations.departures,
        traffic_classes=network.traffic_class_table.traffic_classes,
        sizes=network.traffic_class_table.sizes,
        tallies=np.zeros((0, TALLY_COLUMN_COUNT)),
        arrival_log=np.empty(_LOG_CAPACITY, ARRIVAL_RECORD_DTYPE),
        completion_log=np.empty(_LOG_CAPACITY, COMPLETION_RECORD_DTYPE),
        outbox=np.zeros(_LOG_CAPACITY, NETWORK_MESSAGE_DTYPE),
    )


def _choose_epoch_bits(message_count: int, interval_count: float) -> int:
    """Balance the cache footprints of one epoch's events and of the overflow buckets in use."""
    root = math.sqrt(message_count)
    epoch_length = max(_EPOCH_LENGTH_FACTOR * root, interval_count / (_EPOCH_COUNT_FACTOR * root))
    return int(epoch_length).bit_length()


def _copy_records(array: RecordArray) -> RecordArray:
    """Copy as bytes: NumPy copies records field by field, which is several times slower."""
    return array.view(np.uint8).copy().view(array.dtype)
