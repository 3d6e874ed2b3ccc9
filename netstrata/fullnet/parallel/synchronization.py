"""Window-based synchronization: all logical processes simulate one window, then exchange events.

A conservative window is at most the lookahead, the minimum delay between blocks, so no event sent
in it is due in it. An optimistic window is longer, so there can be stragglers: remote events due
within it. Their receivers roll back and rerun with them, until no set of stragglers changes. Each
pass is correct up to a later time than the previous one, because an event is sent before it is
due, so the iteration terminates.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from netstrata.common.arrays import RecordArray
from netstrata.common.random_streams import StreamKey
from netstrata.fullnet.compiled_network import Replication
from netstrata.fullnet.measurement import PartialStatistics
from netstrata.fullnet.parallel.logical_process import (
    NO_REMOTE_EVENTS,
    RemoteEvents,
    Window,
    WindowResult,
    concatenate_records,
)

# Calls a named method of several LogicalProcess objects concurrently. Both dicts are by block.
type ProcessGroup = Callable[[str, dict[int, tuple[Any, ...]]], dict[int, Any]]

_MAX_PASSES = 8  # before an optimistic window is halved


class SyncConfig(NamedTuple):
    """The synchronization protocol, which is optimistic if `window` exceeds `lookahead`.

    Attributes:
        window: Maximum window length, in simulated seconds.
        lookahead: Minimum propagation delay of the cut links, in seconds.
    """

    window: float
    lookahead: float

    @property
    def sync(self) -> str:
        return "optimistic" if self.window > self.lookahead else "conservative"


class WindowCoordinator:
    """Synchronizes the logical processes, and counts the windows and rollbacks.

    Args:
        processes: The logical processes, one per block.
        block_count: Number of blocks.
        config: Window length and lookahead.
    """

    def __init__(self, processes: ProcessGroup, block_count: int, config: SyncConfig) -> None:
        self._invoke = processes
        self._blocks = range(block_count)
        self._config = config
        self._window_length = config.window
        self.window_count = self.rollback_count = 0

    def run_replication(self, replication: Replication, key: StreamKey) -> list[PartialStatistics]:
        """Run `replication` on the random streams of `key`, and return each block's statistics."""
        arguments = (replication, self._config.window if self._config.sync == "optimistic" else 0.0)
        self._invoke("start_replication", dict.fromkeys(self._blocks, arguments))
        incoming = [NO_REMOTE_EVENTS for _ in self._blocks]
        for run_key, batch_ends in replication.iter_runs(key):
            now = 0.0
            for batch, batch_end in batch_ends:
                while now < batch_end:
                    end_time = min(now + self._window_length, batch_end)
                    is_speculative = end_time > now + self._config.lookahead
                    window = Window(run_key, batch, end_time, is_speculative)
                    now, incoming = self._run_window(window, now, incoming)
        results = self._invoke(
            "finish_replication", {block: (incoming[block],) for block in self._blocks}
        )
        return [results[block] for block in self._blocks]

    def _run_window(
        self, window: Window, now: float, incoming: list[RemoteEvents]
    ) -> tuple[float, list[RemoteEvents]]:
        """Run `window` until it can be committed. Return its end and the events for the next."""
        arguments = {block: (window, incoming[block]) for block in self._blocks}
        results = self._invoke("run_window", arguments)
        self.window_count += 1
        end_time = window.end_time
        if window.is_speculative:
            end_time = self._resolve_stragglers(results, now, end_time)
        for block in self._blocks:
            if results[block].error:
                raise results[block].error
        incoming = [self._collect_events(block, results) for block in self._blocks]
        if window.is_speculative:
            incoming = [
                RemoteEvents(messages.compress(messages["time"] >= end_time), completions)
                for messages, completions in incoming
            ]
        return end_time, incoming

    def _resolve_stragglers(
        self, results: dict[int, WindowResult], now: float, end_time: float
    ) -> float:
        """Roll back and update `results` until they converge. Return the window's final end."""
        previous_inputs = dict.fromkeys(self._blocks, (end_time, b""))
        pass_count = 1
        while True:
            stragglers = [self._find_stragglers(block, results, end_time) for block in self._blocks]
            inputs = {block: (end_time, stragglers[block].tobytes()) for block in self._blocks}
            stale = [block for block in self._blocks if inputs[block] != previous_inputs[block]]
            if not stale:
                break
            arguments = {block: (end_time, stragglers[block]) for block in stale}
            results.update(self._invoke("rerun_window", arguments))
            self.rollback_count += len(stale)
            previous_inputs = inputs
            pass_count += 1
            if pass_count % _MAX_PASSES == 0:
                self._window_length = (end_time - now) / 2
                end_time = max(now + self._window_length, np.nextafter(now, end_time))
        if pass_count <= _MAX_PASSES // 2:
            self._window_length = min(2 * self._window_length, self._config.window)
        return end_time

    def _find_stragglers(
        self, block: int, results: dict[int, WindowResult], end_time: float
    ) -> RecordArray:
        messages = self._collect_events(block, results).messages
        return messages.compress(messages["time"] < end_time)

    def _collect_events(self, block: int, results: dict[int, WindowResult]) -> RemoteEvents:
        events = [results[sender].outgoing[block] for sender in self._blocks]
        return RemoteEvents(*map(concatenate_records, zip(*events, strict=True)))
