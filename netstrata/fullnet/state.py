"""The state of a whole-network run, and the operations on a message that all events share.

Each source and each element has its own counter-based random stream. Service times and ECMP choices
use a counter derived from the message ID, so no variate depends on the order of unrelated events.

In the kernels, `state` is the `SimulationState` and `slot` is a message's index in its pool.
"""

from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import FloatArray, Index, IntArray, RecordArray
from netstrata.common.jit import jit_inline
from netstrata.common.prefetch import prefetch_element
from netstrata.common.random_streams import (
    COUNTER_INCREMENT,
    HALF_WORD_BITS,
    draw_bits,
    draw_uniform,
)
from netstrata.fullnet.calendar_queue import ARRIVAL_EVENT, copy_message, insert_event
from netstrata.fullnet.overflow_buckets import push_message
from netstrata.kernels.sources import draw_next_message
from netstrata.kernels.station import draw_service_time, get_service_parameters, record_loss

# A message's external arrival at its first edge.
ARRIVAL_RECORD_DTYPE = np.dtype(
    [("time", "f8"), ("id", "u8"), ("size", "f4"), ("demand", "u4"), ("edge", "u4")], align=True
)
# The delay excludes propagation, and is NaN for a lost message. Only that needs the size.
COMPLETION_RECORD_FIELDS = (
    ("delay", "f8"),
    ("propagation", "f4"),
    ("demand", "i4"),
    ("size", "f4"),
)
COMPLETION_RECORD_DTYPE = np.dtype([*COMPLETION_RECORD_FIELDS], align=True)
CONTROL_DTYPE = np.dtype(
    [
        ("intervals_per_second", "f8"),
        ("interval", "i8"),  # the calendar queue's current one
        ("started_source_count", "i8"),
        ("message_hops", "i8"),
        ("deadlocked_element", "i8"),  # or NO_INDEX
        ("local_edge_count", "i8"),
        ("epoch_bits", "i8"),  # an epoch has 2 ** epoch_bits intervals
        ("horizon", "i8"),  # events from this interval on are in the overflow buckets
        ("free_slot", "u4"),  # head of the pool's free list
        ("free_chunk", "u4"),  # head of the overflow storage's free list
        ("arrival_count", "u4"),
        ("completion_count", "u4"),
        ("outbox_count", "u4"),
    ],
    align=True,
)
NO_INDEX = -1
_ECMP_COUNTER_OFFSET = np.uint64(1 << 63)  # separates ECMP choices from service times in a stream


class SimulationState(NamedTuple):
    """All arrays that events read and write.

    Attributes:
        control: The scalars, as one record of CONTROL_DTYPE.
        pool: Messages in the calendar queue or in an explicit queue, by slot.
        queue_entries: Scheduler data of the messages in explicit queues, by slot.
        buckets: Head slot, by bucket of the calendar queue.
        overflow_storage: Messages of the overflow buckets, in chunks.
        next_chunk: Chunk that follows in its overflow bucket or in the free list, by chunk.
        overflow_tops: Index in `overflow_storage` after the top message, by overflow bucket.
        sources: Source states, each with its next message.
        next_message_ids: ID of the next message, by source.
        flows: The sources' alias tables of flows.
        flow_routes: Demand and first edges, by flow.
        edges: The forwarding graph.
        stations: Station states, by element.
        queues: States of the stations' explicit queues.
        departures: Ring buffers of the pending departures from finite FIFO buffers.
        traffic_classes: Size table and queue index, by traffic class.
        sizes: Alias tables of the message sizes.
        tallies: Waiting-time and loss accumulators, by ingress.
        arrival_log: External arrivals since the start of the current `process_events` call.
        completion_log: Deliveries and losses in the same period.
        outbox: Messages sent to other blocks in the same period.
    """

    control: RecordArray
    pool: RecordArray
    queue_entries: RecordArray
    buckets: IntArray
    overflow_storage: RecordArray
    next_chunk: IntArray
    overflow_tops: IntArray
    sources: RecordArray
    next_message_ids: IntArray
    flows: RecordArray
    flow_routes: RecordArray
    edges: RecordArray
    stations: RecordArray
    queues: RecordArray
    departures: RecordArray
    traffic_classes: RecordArray
    sizes: RecordArray
    tallies: FloatArray
    arrival_log: RecordArray
    completion_log: RecordArray
    outbox: RecordArray


@jit_inline
def get_stream_counter(station: np.void, message_id: np.uint64) -> np.uint64:
    """Return the counter that `message_id` uses in the random stream of `station`."""
    return station["stream"] + message_id * COUNTER_INCREMENT


@jit_inline
def draw_next_hop(station: np.void, message_id: np.uint64, count: int) -> int:
    """Draw the index of `message_id` among `count` next hops, the first of which is `station`."""
    return int(count * draw_uniform(get_stream_counter(station, message_id) + _ECMP_COUNTER_OFFSET))


@jit_inline
def select_next_edge(
    edges: RecordArray, stations: RecordArray, position: np.void, message_id: np.uint64
) -> Index:
    """Select an ECMP next hop uniformly at random, as a function of the message ID.

    Args:
        edges: The forwarding graph.
        stations: Station states, which hold the random streams.
        position: Record whose `next_hop_count` successors (1 or more) start at `next_edge`.
        message_id: ID of the message.
    """
    first = position["next_edge"]
    if position["next_hop_count"] == 1:
        return first
    station = stations[edges[first]["element"]]
    return first + draw_next_hop(station, message_id, position["next_hop_count"])


@jit_inline
def schedule_event(state: SimulationState, slot: Index) -> None:
    """Insert the message in `slot` into the calendar queue."""
    insert_event(state.pool, state.buckets, state.control[0]["intervals_per_second"], slot)


@jit_inline
def allocate_slot(state: SimulationState) -> Index:
    """Pop a slot from the pool's free list, which must not be empty."""
    slot = state.control[0]["free_slot"]
    state.control[0]["free_slot"] = state.pool[slot]["next"]
    return slot


@jit_inline
def _release_slot(state: SimulationState, slot: Index) -> None:
    state.pool[slot]["next"] = state.control[0]["free_slot"]
    state.control[0]["free_slot"] = slot


@jit_inline
def get_overflow_bucket(state: SimulationState, interval: int) -> Index:
    """Return the index of the overflow bucket for the epoch that contains `interval`."""
    return np.uint64((interval >> state.control[0]["epoch_bits"]) & (len(state.overflow_tops) - 1))


@jit_inline
def dispatch_message(state: SimulationState, slot: Index) -> None:
    """Move the message in `slot` to the outbox, an overflow bucket or the calendar queue."""
    control = state.control[0]
    message = state.pool[slot]
    interval = int(message["time"] * control["intervals_per_second"])
    if message["edge"] >= control["local_edge_count"]:
        copy_message(message, state.outbox[control["outbox_count"]])
        control["outbox_count"] += 1
        _release_slot(state, slot)
    elif interval >= control["horizon"]:
        bucket = get_overflow_bucket(state, interval)
        push_message(
            control, state.overflow_storage, state.next_chunk, state.overflow_tops, bucket, message
        )
        _release_slot(state, slot)
    else:
        prefetch_element(state.edges, message["edge"])
        schedule_event(state, slot)


@jit_inline
def emit_message(state: SimulationState, source_index: int) -> None:
    """Schedule the pending message of the source `source_index`, and draw its next one."""
    source = state.sources[source_index]
    slot = allocate_slot(state)
    message = state.pool[slot]
    route = state.flow_routes[source["flow"]]
    message_id = state.next_message_ids[source_index]
    state.next_message_ids[source_index] += np.uint64(1)
    message["time"] = message["creation_time"] = source["time"]
    message["id"] = message_id
    message["event"] = source_index
    message["demand"] = route["demand"]
    message["size"] = source["size"]
    message["propagation"] = 0
    message["edge"] = select_next_edge(state.edges, state.stations, route, message_id)
    schedule_event(state, slot)
    prefetch_element(state.edges, message["edge"])
    draw_next_message(source, state.flows, state.traffic_classes, state.sizes)
    prefetch_element(state.flow_routes, source["flow"])
    # Prefetch the alias table entry of the following draw, assuming that no burst intervenes.
    bits = draw_bits(source["stream"] + COUNTER_INCREMENT + COUNTER_INCREMENT) >> HALF_WORD_BITS
    entry = (bits * np.uint64(source["count"])) >> HALF_WORD_BITS
    prefetch_element(state.flows, np.uint64(source["first"]) + entry)


@jit_inline
def _complete_message(state: SimulationState, slot: Index, delay: float) -> None:
    control = state.control[0]
    record = state.completion_log[control["completion_count"]]
    record["delay"] = delay
    record["propagation"] = state.pool[slot]["propagation"]
    record["demand"] = state.pool[slot]["demand"]
    record["size"] = state.pool[slot]["size"]
    control["completion_count"] += 1
    _release_slot(state, slot)


@jit_inline
def find_next_edge(state: SimulationState, message: np.void) -> Index:
    """Return the next edge of `message`, or NO_INDEX at the end of its route."""
    edge = state.edges[message["edge"]]
    if edge["next_hop_count"] == 0:
        return NO_INDEX
    return select_next_edge(state.edges, state.stations, edge, message["id"])


@jit_inline
def forward_message(state: SimulationState, slot: Index, departure_time: float) -> None:
    """Deliver or dispatch the message in `slot`, whose service ends at `departure_time` (s)."""
    message = state.pool[slot]
    propagation = state.edges[message["edge"]]["propagation"]
    next_edge = find_next_edge(state, message)
    message["propagation"] += propagation
    if next_edge == NO_INDEX:
        _complete_message(state, slot, departure_time - message["creation_time"])
        return
    message["time"] = departure_time + propagation
    message["creation_time"] += propagation
    message["edge"] = next_edge
    message["event"] = ARRIVAL_EVENT
    dispatch_message(state, slot)


@jit_inline
def sample_service_time(state: SimulationState, message: np.void, offset: np.uint64) -> float:
    """Sample the service time of `message` in seconds, with `offset` added to its counter."""
    edge = state.edges[message["edge"]]
    station = state.stations[edge["element"]]
    counter = get_stream_counter(station, message["id"]) + offset
    traffic_class = state.traffic_classes[edge["traffic"]]
    return draw_service_time(
        get_service_parameters(station), message["size"], traffic_class, state.sizes, counter
    )


@jit_inline
def drop_message(state: SimulationState, slot: Index) -> None:
    """Record the loss of the message in `slot` at its current edge."""
    message = state.pool[slot]
    record_loss(state.tallies, state.edges[message["edge"]]["ingress"], 1.0, message["size"])
    _complete_message(state, slot, np.nan)
