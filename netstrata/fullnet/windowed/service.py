"""The service of an element's sorted arrivals, by the station kernels."""

import numpy as np

from netstrata.common.arrays import Index
from netstrata.common.jit import jit_inline
from netstrata.common.prefetch import prefetch_address
from netstrata.common.record_copy import copy_record
from netstrata.fullnet.state import get_stream_counter
from netstrata.fullnet.windowed.merging import prefetch_lookups
from netstrata.fullnet.windowed.state import (
    WindowedState,
    drop_message,
    find_prefix_cell,
    forward_message,
    get_first_prefix_cell,
)
from netstrata.kernels import scheduling
from netstrata.kernels.scheduling import NULL_SLOT
from netstrata.kernels.station import (
    ServiceParameters,
    draw_service_time,
    get_service_parameters,
    record_wait,
    serve_fifo,
    try_admit_message,
)

_MESSAGE_PREFETCH_DISTANCE = np.uint64(16)  # slots
_LOOKUP_PREFETCH_DISTANCE = np.uint64(4)


@jit_inline
def _get_traffic_class(state: WindowedState, message: np.void) -> np.void:
    return state.traffic_classes[state.ingresses[message["ingress"]]["traffic"]]


@jit_inline
def _sample_service_time(
    state: WindowedState, station: np.void, parameters: ServiceParameters, message: np.void
) -> float:
    counter = get_stream_counter(station, message["id"])
    traffic_class = _get_traffic_class(state, message)
    return draw_service_time(parameters, message["size"], traffic_class, state.sizes, counter)


@jit_inline
def _record_service(
    state: WindowedState, first_cell: Index, message: np.void, wait: float, service_time: float
) -> None:
    record_wait(state.tallies, message["ingress"], 1.0, wait, service_time)
    if len(state.prefix_tallies):
        cell = state.prefix_tallies[find_prefix_cell(first_cell, message)]
        cell["count"] += 1
        cell["wait_sum"] += wait


@jit_inline
def _apply_recursion(
    state: WindowedState,
    process: np.void,
    first_key: int,
    horizon: float,
    parameters: ServiceParameters,
    is_general: bool,
) -> None:
    """Merge and serve. Unless `is_general`, the buffer is unlimited and routes are unique."""
    station = state.stations[process["element"]]
    first_cell = get_first_prefix_cell(state, process)
    is_multipath = is_general and len(state.fanouts) > 0
    busy_until = station["busy_until"]
    work = 0.0
    pool = state.pool
    turn = state.turns[process["input_end"] - 1]
    pool[turn["tail"]]["time"] = np.inf  # the sentinel, in a slot that is always free
    head = np.uint64(turn["head"])
    limit = np.uint64(turn["limit"])
    index = np.uint64(first_key)
    count = 0
    while True:
        key = state.keys[index]
        time = min(pool[head]["time"], key["time"])
        if time >= horizon:
            break
        is_head = pool[head]["time"] < key["time"]
        if pool[head]["time"] == key["time"]:
            is_head = pool[head]["id"] < pool[key["slot"]]["id"]
        message = pool[key["slot"] + np.uint64(is_head) * (head - key["slot"])]
        prefetch_address(pool, head + _MESSAGE_PREFETCH_DISTANCE)
        prefetch_lookups(state, first_cell, pool[head + _LOOKUP_PREFETCH_DISTANCE])
        index += np.uint64(not is_head)
        head += np.uint64(is_head)
        if head == limit:
            head = np.uint64(turn["start"])
        count += 1
        service_time = _sample_service_time(state, station, parameters, message)
        wait, departure_time = serve_fifo(busy_until, time, service_time)
        if not is_general or try_admit_message(
            station, state.departures, time, departure_time, service_time, message["size"]
        ):
            busy_until = departure_time
            work += service_time
            _record_service(state, first_cell, message, wait, service_time)
            forward_message(state, process, message, departure_time, service_time, is_multipath)
        else:
            drop_message(state, message)
    station["busy_until"] = busy_until
    state.served_work[process["element"]] += work
    state.control[0]["message_hops"] += count
    state.next_heads[process["input_end"] - 1] = head


@jit_inline
def serve_by_recursion(
    state: WindowedState, process: np.void, first_key: int, horizon: float
) -> None:
    """Serve the arrivals before `horizon` (s) at the FIFO tail-drop station of `process`.

    They are the keys from `first_key` on, and the messages of its last and busiest input turn.
    Merging that turn here overlaps its cache misses and comparisons with the service.

    The loop is inlined twice, so that the compiler removes all these tests from the second copy.
    """
    station = state.stations[process["element"]]
    parameters = get_service_parameters(station)
    has_random_service = station["resamples"] or station["processing_time"] > 0
    if has_random_service or station["ring_capacity"] or len(state.fanouts):
        _apply_recursion(state, process, first_key, horizon, parameters, True)
    else:
        _apply_recursion(state, process, first_key, horizon, parameters, False)


@jit_inline
def _handle_queue_arrival(state: WindowedState, station: np.void, message: np.void) -> None:
    control = state.control[0]
    entries = state.queue_entries
    queue = scheduling.get_queue_index(station, _get_traffic_class(state, message))
    time = message["time"]
    size = message["size"]
    if not scheduling.try_admit(
        station["overflow_policy"], station, state.queues[queue], size, time
    ):
        drop_message(state, message)
        return
    slot = control["free_entry"]
    if slot == NULL_SLOT:
        slot = control["entry_end"]
        control["entry_end"] += 1
    else:
        control["free_entry"] = entries[slot]["next"]
    control["queued_count"] += 1
    copy_record(message, state.queued_messages[slot])
    service_time = _sample_service_time(state, station, get_service_parameters(station), message)
    scheduling.enqueue_message(
        station, state.queues, entries, slot, queue, time, size, service_time
    )


@jit_inline
def _handle_departure(state: WindowedState, process: np.void, station: np.void) -> None:
    """Forward or drop the message in service."""
    slot = station["slot_in_service"]
    message = state.queued_messages[slot]
    if station["is_dropping"]:
        drop_message(state, message)
        return
    service_time = state.queue_entries[slot]["service_time"]
    wait = scheduling.compute_waiting_time(station, state.queue_entries)
    state.served_work[process["element"]] += service_time
    _record_service(state, get_first_prefix_cell(state, process), message, wait, service_time)
    is_multipath = len(state.fanouts) > 0
    forward_message(state, process, message, station["busy_until"], service_time, is_multipath)


@jit_inline
def serve_explicit_queue(
    state: WindowedState, process: np.void, start: int, end: int, horizon: float
) -> None:
    """Process the keys from `start` to `end`, and the departures before `horizon` (s)."""
    control = state.control[0]
    station = state.stations[process["element"]]
    control["message_hops"] += end - start
    index = start
    while True:
        slot = station["slot_in_service"]
        time = state.keys[index]["time"] if index < end else horizon
        is_departure = False
        if slot != NULL_SLOT:
            completion_time = scheduling.get_completion_time(station, state.queue_entries)
            is_departure = completion_time < time or (
                completion_time == time
                and index < end
                and state.queued_messages[slot]["id"] < state.pool[state.keys[index]["slot"]]["id"]
            )
        if is_departure:
            _handle_departure(state, process, station)
        elif index < end:
            _handle_queue_arrival(state, station, state.pool[state.keys[index]["slot"]])
            index += 1
        else:
            break
        if is_departure or slot == NULL_SLOT:
            scheduling.start_next_service(station, state.queues, state.queue_entries)
        if is_departure:
            state.queue_entries[slot]["next"] = control["free_entry"]
            control["free_entry"] = slot
            control["queued_count"] -= 1
