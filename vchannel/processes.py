"""The SimPy processes of a channel: sources, stations and the sink.

Time advances in windows. In each window, every process gets one message batch from each input
and puts one on its output. A batch contains all messages that arrive before the window's end, and
possibly later ones, which the receiver buffers. This is exact because a channel is acyclic.
"""

import bisect
from collections.abc import Callable, Generator, Sequence

import numpy as np
import simpy

from netstrata.common.arrays import RecordArray
from netstrata.vchannel.message_batches import (
    CHANNEL_MESSAGE_DTYPE,
    EMPTY_BATCH,
    merge_messages,
)

# An item of a store is a message batch and the end time of its window.
type Process = Generator[simpy.Event, tuple[RecordArray, float]]
# Maps a window's end time to the messages created in the window.
type BatchSource = Callable[[float], RecordArray]
# Maps a window's arrivals and its end time to the departures.
type BatchHandler = Callable[[RecordArray, float], RecordArray]


def run_source(
    env: simpy.Environment,
    window_ends: Sequence[float],
    source: BatchSource,
    upstream_queue: BatchHandler | None,
    output: simpy.Store,
) -> Process:
    """Send one message batch at the end of each window.

    Args:
        env: The SimPy environment.
        window_ends: End time of each window, in seconds.
        source: Generates the batches.
        upstream_queue: Serves each batch while it is in the CPU cache, or None if there is none.
        output: The store that receives them.
    """
    for end_time in window_ends:
        yield env.timeout(end_time - env.now)
        messages = source(end_time)
        if upstream_queue is not None:
            messages = upstream_queue(messages, end_time)
        output.put((messages, end_time))
        del messages  # otherwise every source retains its batch until the next window


def run_station(
    inputs: Sequence[simpy.Store], handler: BatchHandler, output: simpy.Store | None
) -> Process:
    """Merge each window's arrivals in time order, and process them.

    Args:
        inputs: The stores to read one batch from in each window.
        handler: Processes the arrivals.
        output: The store that receives the departures, or None for the sink.
    """
    pending = EMPTY_BATCH
    while True:
        batches = [pending]
        for store in inputs:
            messages, end_time = yield store.get()
            batches.append(messages)
        messages = merge_batches(batches)
        arrival_count = bisect.bisect_left(messages["time"], end_time)
        pending = messages[arrival_count:].copy()
        messages = handler(messages[:arrival_count], end_time)
        if output is not None:
            output.put((messages, end_time))
        del batches, messages  # otherwise every station retains its batches until the next window


class MessageGenerator:
    """The `BatchSource` of one entry point.

    Args:
        kernel: Called with an output array, an end time and `arguments`. It generates messages
            until that time or until the array is full, and returns their count.
        arguments: The state and the tables of the sources.
        rate: Their total rate, in messages per second.
    """

    def __init__(
        self, kernel: Callable[..., int], arguments: tuple[object, ...], rate: float
    ) -> None:
        self._kernel = kernel
        self._kernel_arguments = arguments
        self._rate = rate
        self._time = 0.0

    def __call__(self, end_time: float) -> RecordArray:
        expected_count = (end_time - self._time) * self._rate
        self._time = end_time
        capacity = int(1.05 * expected_count + 10 * expected_count**0.5) + 64
        messages = EMPTY_BATCH
        while True:
            buffer = np.empty(capacity, CHANNEL_MESSAGE_DTYPE)
            count = self._kernel(buffer, end_time, *self._kernel_arguments)
            messages = _merge_pair(messages, buffer[:count])
            if count < capacity:
                return messages
            capacity *= 2


def merge_batches(batches: list[RecordArray]) -> RecordArray:
    """Merge the time-ordered `batches` into one. The list is modified."""
    while len(batches) > 1:
        batches.sort(key=len)  # merging the shortest first minimizes copying
        batches[:2] = [_merge_pair(batches[0], batches[1])]
    return batches[0]


def _merge_pair(first: RecordArray, second: RecordArray) -> RecordArray:
    if not len(first):
        return second
    merged = np.empty(len(first) + len(second), CHANNEL_MESSAGE_DTYPE)
    merge_messages(first, second, merged)
    return merged
