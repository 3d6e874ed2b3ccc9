"""The event loop. An event is a message's arrival at an element, or its departure from one.

A FIFO element without an explicit queue needs no departure event: Lindley's recursion gives the
departure time on arrival.
"""

import numpy as np

from netstrata.common.arrays import Index, RecordArray
from netstrata.common.jit import jit_inline, jit_without_refcount
from netstrata.common.prefetch import prefetch_element
from netstrata.fullnet.calendar_queue import DEPARTURE_EVENT, copy_message, find_earliest_event
from netstrata.fullnet.overflow_buckets import pop_message
from netstrata.fullnet.queue_events import handle_departure, handle_queue_arrival
from netstrata.fullnet.state import (
    NO_INDEX,
    SimulationState,
    allocate_slot,
    dispatch_message,
    drop_message,
    emit_message,
    forward_message,
    get_overflow_bucket,
    sample_service_time,
    schedule_event,
)
from netstrata.kernels.scheduling import NULL_SLOT
from netstrata.kernels.station import record_wait, serve_fifo, try_admit_message

_PREFETCH_DISTANCE = 12  # intervals
# Up to either size, prefetching costs more than it saves.
_MAX_CACHED_EDGES = 10_000
_MAX_CACHED_SLOTS = 4096


@jit_inline
def _prefetch_events(state: SimulationState, interval: int) -> None:
    """Prefetch in three stages, each giving the address for the next: message, edge, station."""
    pool = state.pool
    buckets = state.buckets
    mask = len(buckets) - 1
    prefetch_element(pool, buckets[np.uint64((interval + 3 * _PREFETCH_DISTANCE) & mask)])
    message = pool[buckets[np.uint64((interval + 2 * _PREFETCH_DISTANCE) & mask)]]
    prefetch_element(state.edges, message["edge"])
    prefetch_element(pool, message["next"])
    message = pool[buckets[np.uint64((interval + _PREFETCH_DISTANCE) & mask)]]
    prefetch_element(state.edges, pool[message["next"]]["edge"])
    edge = state.edges[message["edge"]]
    prefetch_element(state.tallies, edge["ingress"] * state.tallies.shape[1])
    prefetch_element(state.stations, edge["element"])


@jit_inline
def _log_external_arrival(state: SimulationState, message: np.void) -> None:
    record = state.arrival_log[state.control[0]["arrival_count"]]
    record["time"] = message["time"]
    record["id"] = message["id"]
    record["size"] = message["size"]
    record["edge"] = message["edge"]
    record["demand"] = message["demand"]
    state.control[0]["arrival_count"] += 1


@jit_inline
def _handle_arrival(state: SimulationState, slot: Index) -> None:
    message = state.pool[slot]
    edge = state.edges[message["edge"]]
    station = state.stations[edge["element"]]
    state.control[0]["message_hops"] += 1
    if station["has_explicit_queue"]:
        handle_queue_arrival(state, slot)
        return
    service_time = sample_service_time(state, message, np.uint64(0))
    wait, departure_time = serve_fifo(station["busy_until"], message["time"], service_time)
    if try_admit_message(
        station, state.departures, message["time"], departure_time, service_time, message["size"]
    ):
        station["busy_until"] = departure_time
        record_wait(state.tallies, edge["ingress"], 1.0, wait, service_time)
        forward_message(state, slot, departure_time)
    else:
        drop_message(state, slot)


@jit_inline
def _has_free_storage(control: np.void) -> bool:
    return (control["free_slot"] != NULL_SLOT) & (control["free_chunk"] != NULL_SLOT)


@jit_inline
def _count_log_records(control: np.void) -> int:
    """Return the length of the longest log."""
    return max(control["arrival_count"], control["completion_count"], control["outbox_count"])


@jit_inline
def _load_next_epoch(state: SimulationState) -> None:
    """Move the next epoch's messages into the calendar queue, until the pool is full."""
    control = state.control[0]
    tops = state.overflow_tops
    bucket = get_overflow_bucket(state, control["horizon"])
    while tops[bucket] and control["free_slot"] != NULL_SLOT:
        slot = allocate_slot(state)
        message = pop_message(control, state.overflow_storage, state.next_chunk, tops, bucket)
        copy_message(message, state.pool[slot])
        prefetch_element(state.edges, state.pool[slot]["edge"])
        schedule_event(state, slot)
    if not tops[bucket]:
        control["horizon"] += 1 << control["epoch_bits"]


@jit_without_refcount
def insert_remote_messages(state: SimulationState, messages: RecordArray) -> int:
    """Insert `messages` from other blocks until `state` is full, and return their number."""
    for index, message in enumerate(messages):
        if not _has_free_storage(state.control[0]):
            return index
        slot = allocate_slot(state)
        copy_message(message, state.pool[slot])
        dispatch_message(state, slot)
    return len(messages)


@jit_without_refcount
def process_events(state: SimulationState, end_time: float) -> bool:
    """Clear the logs of `state`, and process the events before `end_time` (s).

    Returns:
        True if `end_time` was reached; False after a full log, full storage or a deadlock.
    """
    control = state.control[0]
    pool = state.pool
    buckets = state.buckets
    interval = control["interval"]
    intervals_per_second = control["intervals_per_second"]
    control["arrival_count"] = control["completion_count"] = control["outbox_count"] = 0
    mask = len(buckets) - 1
    # The scan must not pass end_time, because another block may still send an event for that time.
    end_interval = np.int64(end_time * intervals_per_second)
    scan_limit = min(end_interval, control["horizon"] - 1)
    log_capacity = len(state.arrival_log)
    should_prefetch = len(state.edges) > _MAX_CACHED_EDGES and (
        len(pool) > _MAX_CACHED_SLOTS or len(state.overflow_tops) > 1
    )
    is_done = False
    while _has_free_storage(control) and _count_log_records(control) < log_capacity:
        # Each source has one message scheduled. An event >= 0 is the index of the source to refill.
        event = control["started_source_count"]
        if event < len(state.sources):
            control["started_source_count"] += 1
        else:
            while True:
                bucket = np.uint64(interval & mask)
                slot, predecessor = find_earliest_event(pool, buckets[bucket])
                is_due = pool[slot]["time"] * intervals_per_second < interval + 1
                if is_due or interval >= scan_limit:
                    break
                interval += 1
                if should_prefetch:
                    _prefetch_events(state, interval)
            if not is_due and interval < end_interval:
                _load_next_epoch(state)
                scan_limit = min(end_interval, control["horizon"] - 1)
                continue
            message = pool[slot]
            event = message["event"]
            if not is_due or message["time"] >= end_time:
                is_done = True
                break
            if predecessor == NULL_SLOT:
                buckets[bucket] = message["next"]
            else:
                pool[predecessor]["next"] = message["next"]
            if event == DEPARTURE_EVENT:
                handle_departure(state, slot)
                if control["deadlocked_element"] != NO_INDEX:
                    break
                continue
            if event >= 0:
                _log_external_arrival(state, message)
            _handle_arrival(state, slot)
        if event >= 0:
            emit_message(state, event)
    control["interval"] = interval
    return is_done
