"""The logical process of one block: it simulates a subnetwork window by window, with rollback."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import FloatArray, IntArray, RecordArray
from netstrata.common.errors import InputError
from netstrata.common.random_streams import StreamKey
from netstrata.fullnet.calendar_queue import NETWORK_MESSAGE_DTYPE
from netstrata.fullnet.compiled_network import Replication
from netstrata.fullnet.engine import EventEngine, Snapshot
from netstrata.fullnet.measurement import HistogramConfig, PartialStatistics, StatisticsRecorder
from netstrata.fullnet.parallel.subnetworks import Subnetwork
from netstrata.fullnet.state import COMPLETION_RECORD_DTYPE
from netstrata.fullnet.windowed.engine import WindowedEngine


class RemoteEvents(NamedTuple):
    """Events addressed to one logical process.

    Attributes:
        messages: Messages that arrive at its elements.
        completions: Completion records of the demands that it measures.
    """

    messages: RecordArray
    completions: RecordArray


NO_REMOTE_EVENTS = RemoteEvents(
    np.zeros(0, NETWORK_MESSAGE_DTYPE), np.zeros(0, COMPLETION_RECORD_DTYPE)
)


class Window(NamedTuple):
    """An interval of simulated time that starts at the end of the previous one.

    Attributes:
        key: Stream key of the run. A new key restarts the simulation at time 0.
        batch: Batch number; 0 is the warm-up.
        end_time: End of the window, in seconds.
        is_speculative: Whether it exceeds the lookahead, and so may be rolled back.
    """

    key: StreamKey
    batch: int
    end_time: float
    is_speculative: bool


class WindowResult(NamedTuple):
    """The output of one logical process in one window.

    Attributes:
        outgoing: Remote events, by destination block.
        error: Error to raise if the window is committed.
    """

    outgoing: list[RemoteEvents]
    error: InputError | None


class LogicalProcess:
    """Simulates one block. The next window commits the previous one, and records its completions.

    Args:
        subnetwork: The block's part of the network.
        config: Histogram configuration of the demands that the block measures.
        seed: Root seed of the random streams.
    """

    def __init__(self, subnetwork: Subnetwork, config: HistogramConfig, seed: int) -> None:
        self._subnetwork = subnetwork
        self._network = subnetwork.compiled_network
        self._config = config
        self._seed = seed

    def start_replication(self, replication: Replication, speculative_window: float) -> None:
        """Start `replication`. `speculative_window` is the maximum in seconds, or 0 for none."""
        self._recorder = StatisticsRecorder(self._config, self._network.ingress_count, replication)
        self._speculative_window = speculative_window
        self._window = Window(key=(), batch=0, end_time=0.0, is_speculative=False)
        self._engine: EventEngine | WindowedEngine | None = None
        self._snapshot: tuple[Snapshot, FloatArray] | None = None
        self._uncommitted = NO_REMOTE_EVENTS.completions
        self._message_hops = 0

    def run_window(self, window: Window, incoming: RemoteEvents) -> WindowResult:
        """Commit the previous window, receive its `incoming` events, and simulate `window`."""
        self._commit_window(incoming)
        if self._engine and window.key == self._window.key:
            self._engine.receive_messages(incoming.messages)
        else:
            self._release_engine()
            arguments = (self._network, self._seed, window.key)
            self._engine = (
                WindowedEngine(*arguments)
                if self._network.windowed_layout
                else EventEngine(*arguments, self._speculative_window)
            )
        self._window = window
        self._snapshot = None
        if window.is_speculative:
            assert isinstance(self._engine, EventEngine)
            tallies = self._recorder.get_ingress_tallies(window.batch)
            self._snapshot = self._engine.save_state(), tallies.copy()
        return self._simulate_window(self._engine, NO_REMOTE_EVENTS.messages)

    def rerun_window(self, end_time: float, stragglers: RecordArray) -> WindowResult:
        """Roll the window back, and rerun it to `end_time` (s) with the messages `stragglers`."""
        assert isinstance(self._engine, EventEngine)
        assert self._snapshot
        state, tallies = self._snapshot
        self._engine.restore_state(state)
        self._recorder.get_ingress_tallies(self._window.batch)[:] = tallies
        self._window = self._window._replace(end_time=end_time)
        return self._simulate_window(self._engine, stragglers)

    def finish_replication(self, incoming: RemoteEvents) -> PartialStatistics:
        """Commit the last window with its `incoming` events, and return the block's statistics."""
        self._commit_window(incoming)
        self._release_engine()
        return self._recorder.finalize_statistics(self._message_hops)

    def _release_engine(self) -> None:
        self._message_hops += self._engine.message_hops if self._engine else 0
        self._engine = self._snapshot = None

    def _commit_window(self, incoming: RemoteEvents) -> None:
        for completions in (self._uncommitted, incoming.completions):
            self._recorder.record_completions(completions, self._window.batch)

    def _simulate_window(
        self, engine: EventEngine | WindowedEngine, stragglers: RecordArray
    ) -> WindowResult:
        tallies = self._recorder.get_ingress_tallies(self._window.batch)
        messages = [NO_REMOTE_EVENTS.messages]
        completions = [NO_REMOTE_EVENTS.completions]
        deferred_error = None
        try:
            engine.receive_messages(stragglers)
            for _, completion_log in engine.run_until(self._window.end_time, tallies):
                messages.append(engine.drain_outbox())
                if self._window.batch:
                    completions.append(concatenate_records([completion_log]))
        except InputError as error:
            deferred_error = error
        routed = self._route_messages(messages), self._route_completions(completions)
        outgoing = list(map(RemoteEvents, *routed))
        self._uncommitted = outgoing[self._subnetwork.block].completions
        outgoing[self._subnetwork.block] = NO_REMOTE_EVENTS
        return WindowResult(outgoing, deferred_error)

    def _route_messages(self, chunks: list[RecordArray]) -> list[RecordArray]:
        """Group messages by destination block, and convert to that block's edge indices."""
        messages = concatenate_records(chunks)
        if not len(messages):
            return self._group_by_block(messages, np.empty(0, int))
        if self._subnetwork.ingress_block is not None:
            destination = self._subnetwork.ingress_block[messages["ingress"]]
            return self._group_by_block(messages, destination)
        ghost_edges = self._network.edges.take(messages["edge"])
        messages["edge"] = ghost_edges["next_edge"]
        return self._group_by_block(messages, ghost_edges["ingress"])

    def _route_completions(self, chunks: list[RecordArray]) -> list[RecordArray]:
        """Group completions by measuring block, and convert to that block's demand indices."""
        completions = concatenate_records(chunks)
        if self._subnetwork.new_demand is not None:
            completions["demand"] = self._subnetwork.new_demand[completions["demand"]]
        offsets = self._subnetwork.demand_offsets
        owner = np.searchsorted(offsets, completions["demand"], side="right") - 1
        completions["demand"] -= offsets[owner]
        return self._group_by_block(completions, owner)

    def _group_by_block(self, records: RecordArray, destination: IntArray) -> list[RecordArray]:
        block_count = len(self._subnetwork.demand_offsets) - 1
        return [records.compress(destination == block) for block in range(block_count)]


def concatenate_records(arrays: Sequence[RecordArray]) -> RecordArray:
    """Concatenate `arrays` into a copy, as bytes: NumPy copies records slowly, field by field."""
    dtype = max(arrays, key=len).dtype  # an empty array may have the other engine's type
    return np.concatenate([array.view(np.uint8) for array in arrays]).view(dtype)
