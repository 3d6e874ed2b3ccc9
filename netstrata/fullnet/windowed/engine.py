"""The windowed engine: it allocates the state of a run, and grows its arrays between sweeps."""

from collections.abc import Iterator

import numpy as np

from netstrata.analysis.estimator.ingress_waits import TALLY_COLUMN_COUNT
from netstrata.common.arrays import FloatArray, RecordArray
from netstrata.common.random_streams import StreamKey
from netstrata.fullnet.compiled_network import CompiledNetwork
from netstrata.fullnet.state import ARRIVAL_RECORD_DTYPE
from netstrata.fullnet.windowed.layout import WindowedLayout
from netstrata.fullnet.windowed.state import (
    CONTROL_DTYPE,
    KEY_DTYPE,
    PREFIX_TALLY_DTYPE,
    TIMED_COMPLETION_DTYPE,
    WindowedState,
    try_append_messages,
)
from netstrata.fullnet.windowed.sweep import run_sweeps
from netstrata.fullnet.windowed.turn_buffers import (
    MESSAGE_DTYPE,
    TURN_DTYPE,
    count_messages,
    drain_turns,
    move_rings,
)
from netstrata.kernels.scheduling import NULL_SLOT, QUEUE_ENTRY_DTYPE

_INITIAL_ARRAY_LENGTH = 1 << 15
_MAX_INITIAL_LOG_LENGTH = 1 << 18
_MAX_SPARE_SLOTS = 1 << 23
_NO_ARRIVALS = np.empty(0, ARRIVAL_RECORD_DTYPE)


class WindowedEngine:
    """One run of a network that has a `windowed_layout`. The network is empty at time 0.

    Args:
        network: Network to simulate.
        seed: Root seed of the random streams.
        key: Stream key of the run.
    """

    def __init__(self, network: CompiledNetwork, seed: int, key: StreamKey) -> None:
        assert network.windowed_layout
        self._network = network
        self._layout = network.windowed_layout
        self._state = _create_state(network, self._layout, seed, key)
        self._repack_pool()

    @property
    def message_hops(self) -> int:
        return int(self._state.control[0]["message_hops"])

    def set_accumulators(self, served_work: FloatArray, prefix_tallies: FloatArray) -> None:
        """Set the arrays that `run_until` adds to, as described in `WindowedState`."""
        cells = prefix_tallies.reshape(-1).view(PREFIX_TALLY_DTYPE)
        self._state = self._state._replace(served_work=served_work, prefix_tallies=cells)

    def run_until(
        self, end_time: float, tallies: FloatArray
    ) -> Iterator[tuple[RecordArray, RecordArray]]:
        """As `EventEngine.run_until`, but external arrivals are not logged."""
        self._state = self._state._replace(tallies=tallies)
        control = self._state.control[0]
        is_done = False
        while not is_done:
            self._ensure_free_storage()
            is_done = run_sweeps(self._state, end_time)
            yield _NO_ARRIVALS, self._state.completion_log[: control["completion_count"]]

    def drain_outbox(self) -> RecordArray:
        """Remove and return the messages sent to other blocks."""
        indices = self._layout.outbox_turns
        counts = count_messages(self._state.turns.take(indices))
        messages = np.empty(counts.sum(), MESSAGE_DTYPE)
        drain_turns(self._state.turns, indices, counts, self._state.pool, messages)
        return messages

    def receive_messages(self, messages: RecordArray) -> None:
        """Insert `messages` from other blocks. All before a time must precede a run up to it."""
        while len(messages) and not try_append_messages(self._state, messages):
            self._repack_pool()

    def _ensure_free_storage(self) -> None:
        state = self._state
        control = state.control[0]
        if (length := control["required_keys"]) > len(state.keys):
            state = state._replace(keys=np.empty(2 * length, KEY_DTYPE))
        if (length := control["required_completions"]) > len(state.completion_log):
            state = state._replace(completion_log=np.empty(2 * length, TIMED_COMPLETION_DTYPE))
        if (length := control["required_entries"]) > len(state.queue_entries):
            self._network.check_backlog(int(control["queued_count"]))
            state = state._replace(
                queue_entries=_grow_array(state.queue_entries, 2 * length),
                queued_messages=_grow_array(state.queued_messages, 2 * length),
            )
        self._state = state
        if control["required_slots"] > len(state.pool):
            self._repack_pool()

    def _repack_pool(self) -> None:
        """Move the rings to a new pool, which frees the slots of past bursts and outgrown rings."""
        state = self._state
        control = state.control[0]
        counts = count_messages(state.turns)
        self._network.check_backlog(int(counts.sum()))
        occupancy = np.maximum(self._layout.turn_occupancy, counts)
        capacities = (1.2 * occupancy + 4 * np.sqrt(occupancy) + 4).astype(np.int64)
        reserve = max(control["required_slots"] - control["pool_end"], _INITIAL_ARRAY_LENGTH)
        control["pool_end"] = capacities.sum()
        control["required_slots"] = 0
        # Unused slots take only address space.
        spare_count = min(3 * control["pool_end"], _MAX_SPARE_SLOTS) + reserve * 3 // 2
        pool = np.empty(control["pool_end"] + spare_count, MESSAGE_DTYPE)
        move_rings(state.turns, counts, capacities, state.pool, pool)
        producers = state.turns["producer"]
        state.output_capacities[:] = np.bincount(producers, capacities, len(state.clocks))
        self._state = state._replace(pool=pool)


def _grow_array(array: RecordArray, length: int) -> RecordArray:
    grown = np.empty(length, array.dtype)
    grown[: len(array)] = array
    return grown


def _create_state(
    network: CompiledNetwork, layout: WindowedLayout, seed: int, key: StreamKey
) -> WindowedState:
    sources, message_ids, stations = network.initialize_run(seed, key)
    control = np.zeros(1, CONTROL_DTYPE)
    control["step"] = layout.step
    control["window"] = layout.window
    control["entry_end"] = NULL_SLOT + 1
    turns = np.zeros(len(layout.turn_delay), TURN_DTYPE)
    turns["delay"] = layout.turn_delay
    turns["producer"] = layout.turn_producer
    # With many demands, a long log lets its consumer access them in order.
    log_length = np.clip(
        4 * len(network.sources.flows), _INITIAL_ARRAY_LENGTH, _MAX_INITIAL_LOG_LENGTH
    )
    return WindowedState(
        control=control,
        processes=layout.processes,
        clocks=np.append(np.zeros(len(layout.processes)), np.inf),
        turns=turns,
        output_capacities=np.zeros(len(layout.processes) + 1, np.int64),
        pool=np.empty(0, MESSAGE_DTYPE),
        keys=np.empty(_INITIAL_ARRAY_LENGTH, KEY_DTYPE),
        runs=np.empty((2 * len(turns), 2), np.uint64),
        next_heads=np.empty(len(turns), np.uint32),
        sources=sources,
        source_heap=np.lexsort((sources["time"], network.sources.group)).astype(np.uint32),
        next_message_ids=message_ids,
        flows=network.sources.flows,
        flow_demands=network.sources.order,
        first_edges=layout.first_edges,
        edges=layout.edges,
        fanouts=layout.fanouts,
        ingresses=layout.ingresses,
        stations=stations.states,
        queues=stations.queues,
        departures=stations.departures,
        queue_entries=np.zeros(1, QUEUE_ENTRY_DTYPE),
        queued_messages=np.zeros(1, MESSAGE_DTYPE),
        traffic_classes=network.traffic_class_table.traffic_classes,
        sizes=network.traffic_class_table.sizes,
        tallies=np.zeros((0, TALLY_COLUMN_COUNT)),
        served_work=np.zeros(len(stations.states)),
        prefix_tallies=np.zeros(0, PREFIX_TALLY_DTYPE),
        completion_log=np.empty(log_length, TIMED_COMPLETION_DTYPE),
    )
