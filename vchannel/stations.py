"""The stations of a channel: the station kernels, applied to one message batch at a time."""

from typing import NamedTuple

import numpy as np

from netstrata.analysis.estimator.ingress_waits import TALLY_COLUMN_COUNT
from netstrata.common.arrays import FloatArray, RecordArray
from netstrata.common.intrinsics import copy_record
from netstrata.common.jit import jit_inline, jit_without_refcount
from netstrata.common.random_streams import COUNTER_INCREMENT, advance_counter, draw_uniform
from netstrata.kernels import scheduling
from netstrata.kernels.scheduling import NULL_SLOT, QUEUE_ENTRY_DTYPE
from netstrata.kernels.sizes import TrafficClassTable
from netstrata.kernels.station import (
    Stations,
    draw_service_time,
    get_service_parameters,
    record_loss,
    record_wait,
    serve_fifo,
    try_admit_message,
)
from netstrata.vchannel.message_batches import CHANNEL_MESSAGE_DTYPE, SOURCE_HOP, UPSTREAM_HOP

# The slot allocator of a station's queue entries: a free list, and the number of slots ever used.
_ALLOCATOR_DTYPE = np.dtype([("free_head", "u4"), ("slot_count", "u4")])


class StationConfig(NamedTuple):
    """The position of a station in its channel.

    Attributes:
        hop: Its hop index, or UPSTREAM_HOP.
        next_hop: The hop that it forwards to.
        tagged_traffic_class: The traffic class whose waits and losses it measures.
    """

    hop: int
    next_hop: int
    tagged_traffic_class: int


class Station:
    """Serves message batches, and forwards the probes and the messages that reach the next hop.

    Args:
        stations: The state of all stations of the channel.
        index: This station's row in `stations`.
        config: Its position in the channel.
        class_table: The traffic classes.
        batch_ends: End time of each statistics batch, in seconds.

    Attributes:
        tally: Waits and losses, by batch, of tagged messages that arrive from the previous hop.
        lost_probe_counts: Number of lost probes, by batch.
        message_hops: Number of arrivals so far.
    """

    def __init__(
        self,
        stations: Stations,
        index: int,
        config: StationConfig,
        class_table: TrafficClassTable,
        batch_ends: FloatArray,
    ) -> None:
        self.tally = np.zeros((len(batch_ends), TALLY_COLUMN_COUNT))
        self.lost_probe_counts = np.zeros(len(batch_ends))
        self.message_hops = 0
        state = stations.states[index]
        statistics = (batch_ends, self.tally, self.lost_probe_counts)
        self._kernel_arguments = (state, config, *class_table, *statistics)
        self._stations = stations
        self._has_explicit_queue = bool(state["has_explicit_queue"])
        if self._has_explicit_queue:
            self._allocator = np.array([(NULL_SLOT, NULL_SLOT + 1)], _ALLOCATOR_DTYPE)[0]
            self._entries: RecordArray = np.zeros(1, QUEUE_ENTRY_DTYPE)
            self._queued_messages: RecordArray = np.zeros(1, CHANNEL_MESSAGE_DTYPE)

    def serve_messages(self, arrivals: RecordArray, end_time: float) -> RecordArray:
        """Serve `arrivals`, which may be overwritten, up to `end_time` (seconds) or beyond."""
        self.message_hops += len(arrivals)
        arguments = (arrivals, *self._kernel_arguments)
        if not self._has_explicit_queue:
            return arrivals[: _serve_by_recursion(*arguments, self._stations.departures)]
        slot_count = int(self._allocator["slot_count"])
        capacity = slot_count + len(arrivals)
        if capacity > len(self._entries):
            self._entries = _grow_array(self._entries, 2 * capacity, slot_count)
            self._queued_messages = _grow_array(self._queued_messages, 2 * capacity, slot_count)
        output = np.empty(capacity, CHANNEL_MESSAGE_DTYPE)
        queue_state = (self._stations.queues, self._allocator, self._entries, self._queued_messages)
        return output[: _serve_explicit_queue(*arguments, *queue_state, end_time, output)]


def _grow_array(array: RecordArray, length: int, used_count: int) -> RecordArray:
    resized = np.empty(length, array.dtype)
    resized[:used_count] = array[:used_count]
    return resized


@jit_inline
def _draw_service_time(
    station: np.void, message: np.void, traffic_classes: RecordArray, sizes: RecordArray
) -> float:
    traffic_class = traffic_classes[message["traffic"]]
    service = get_service_parameters(station)
    counter = advance_counter(station)
    return draw_service_time(service, message["size"], traffic_class, sizes, counter)


@jit_inline
def _find_batch_index(time: float, batch_ends: FloatArray, batch_index: np.uint64) -> np.uint64:
    """Find the batch that contains `time`, searching forward from `batch_index`."""
    while time >= batch_ends[batch_index] and batch_index + np.uint64(1) < len(batch_ends):
        batch_index += np.uint64(1)
    return batch_index


@jit_inline
def _allocate_slot(allocator: np.void, entries: RecordArray) -> np.uint32:
    slot = allocator["free_head"]
    if slot == NULL_SLOT:
        slot = allocator["slot_count"]
        allocator["slot_count"] += 1
    else:
        allocator["free_head"] = entries[slot]["next"]
    return slot


@jit_inline
def _is_tagged(message: np.void, config: StationConfig) -> bool:
    is_on_path = message["previous_hop"] == config.hop - 1
    return is_on_path & (message["traffic"] == config.tagged_traffic_class)


@jit_inline
def _forward_message(
    message: np.void,
    config: StationConfig,
    departure_time: float,
    wait: float,
    output: RecordArray,
    count: np.uint64,
) -> np.uint64:
    """Write `message` to `output[count]`, and return `count`, incremented if it is forwarded.

    The write is unconditional, because a branch on the exit hop would be unpredictable.
    """
    waiting_time = message["waiting_time"] + wait
    is_forwarded = (message["exit_hop"] >= config.next_hop) | message["is_probe"]
    copy_record(output, count, message)
    departure = output[count]
    departure["time"] = departure_time
    departure["waiting_time"] = waiting_time
    departure["previous_hop"] = config.hop
    return count + np.uint64(is_forwarded)


@jit_without_refcount
def _serve_by_recursion(
    messages: RecordArray,
    station: np.void,
    config: StationConfig,
    traffic_classes: RecordArray,
    sizes: RecordArray,
    batch_ends: FloatArray,
    tally: FloatArray,
    lost_probe_counts: FloatArray,
    departures: RecordArray,
) -> np.uint64:
    """Apply Lindley's recursion, compact the forwarded `messages` in place, and count them."""
    busy_until = station["busy_until"]
    service = get_service_parameters(station)
    counter = station["stream"]
    batch_index = count = np.uint64(0)
    batch_end = batch_ends[0]
    for message in messages:
        if message["time"] >= batch_end:
            batch_index = _find_batch_index(message["time"], batch_ends, batch_index)
            batch_end = batch_ends[batch_index]
        counter += COUNTER_INCREMENT
        traffic_class = traffic_classes[message["traffic"]]
        service_time = draw_service_time(service, message["size"], traffic_class, sizes, counter)
        wait, departure_time = serve_fifo(busy_until, message["time"], service_time)
        if try_admit_message(
            station, departures, message["time"], departure_time, service_time, message["size"]
        ):
            busy_until = departure_time
            if config.hop != UPSTREAM_HOP:
                record_wait(tally, batch_index, _is_tagged(message, config), wait, service_time)
            count = _forward_message(message, config, departure_time, wait, messages, count)
        else:
            record_loss(tally, batch_index, _is_tagged(message, config), message["size"])
            lost_probe_counts[batch_index] += message["is_probe"]
    station["busy_until"] = busy_until
    station["stream"] = counter
    return count


@jit_without_refcount
def _serve_explicit_queue(
    arrivals: RecordArray,
    station: np.void,
    config: StationConfig,
    traffic_classes: RecordArray,
    sizes: RecordArray,
    batch_ends: FloatArray,
    tally: FloatArray,
    lost_probe_counts: FloatArray,
    queues: RecordArray,
    allocator: np.void,
    entries: RecordArray,
    queued_messages: RecordArray,
    end_time: float,
    output: RecordArray,
) -> np.uint64:
    """Write the forwarded messages that depart by `end_time` to `output`, and count them."""
    batch_index = count = np.uint64(0)
    for index in range(len(arrivals) + 1):
        now = arrivals[index]["time"] if index < len(arrivals) else end_time
        while station["slot_in_service"] != NULL_SLOT:
            completion_time = scheduling.get_completion_time(station, entries)
            if completion_time > now:
                break
            slot = station["slot_in_service"]
            message = queued_messages[slot]
            if (
                station["retransmission_probability"] > 0
                and not station["is_dropping"]
                and draw_uniform(advance_counter(station)) < station["retransmission_probability"]
            ):
                service_time = _draw_service_time(station, message, traffic_classes, sizes)
                station["busy_until"] += service_time
                continue
            batch_index = _find_batch_index(completion_time, batch_ends, batch_index)
            is_tagged = _is_tagged(message, config)
            if station["is_dropping"]:
                record_loss(tally, batch_index, is_tagged, message["size"])
                lost_probe_counts[batch_index] += message["is_probe"]
            else:
                wait = scheduling.compute_waiting_time(station, entries)
                record_wait(tally, batch_index, is_tagged, wait, entries[slot]["service_time"])
                departure_time = station["busy_until"]
                count = _forward_message(message, config, departure_time, wait, output, count)
            scheduling.start_next_service(station, queues, entries)
            entries[slot]["next"] = allocator["free_head"]
            allocator["free_head"] = slot
        if index == len(arrivals):
            break

        message = arrivals[index]
        size = message["size"]
        queue = scheduling.get_queue_index(station, traffic_classes[message["traffic"]])
        # The previous station's retransmission probability already accounts for this blocking.
        has_retried = station["retry"] and message["previous_hop"] != SOURCE_HOP
        if has_retried or scheduling.try_admit(
            station["overflow_policy"], station, queues[queue], size, now
        ):
            slot = _allocate_slot(allocator, entries)
            service_time = _draw_service_time(station, message, traffic_classes, sizes)
            copy_record(queued_messages, slot, message)
            scheduling.enqueue_message(
                station, queues, entries, slot, queue, now, size, service_time
            )
            if station["slot_in_service"] == NULL_SLOT:
                scheduling.start_next_service(station, queues, entries)
        else:
            batch_index = _find_batch_index(now, batch_ends, batch_index)
            record_loss(tally, batch_index, _is_tagged(message, config), message["size"])
            lost_probe_counts[batch_index] += message["is_probe"]
    return count
