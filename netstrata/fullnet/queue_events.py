"""Events at stations with explicit queues, including repetitive-service blocking."""

import numpy as np

from netstrata.common.arrays import Index
from netstrata.common.jit import jit_inline
from netstrata.fullnet.calendar_queue import DEPARTURE_EVENT
from netstrata.fullnet.state import (
    NO_INDEX,
    SimulationState,
    drop_message,
    find_next_edge,
    forward_message,
    sample_service_time,
    schedule_event,
)
from netstrata.kernels import scheduling
from netstrata.kernels.scheduling import NULL_SLOT, has_buffer_space
from netstrata.kernels.station import record_wait

# Added to the stream counter for each retransmission.
_RETRY_COUNTER_OFFSET = np.uint64(0x2545F4914F6CDD1D)


@jit_inline
def _schedule_departure(state: SimulationState, station: np.void) -> None:
    message = state.pool[station["slot_in_service"]]
    message["time"] = scheduling.get_completion_time(station, state.queue_entries)
    message["event"] = DEPARTURE_EVENT
    schedule_event(state, station["slot_in_service"])


@jit_inline
def handle_queue_arrival(state: SimulationState, slot: Index) -> None:
    """Enqueue or drop the message in `slot` of `state`, and start service at an idle station."""
    message = state.pool[slot]
    edge = state.edges[message["edge"]]
    station = state.stations[edge["element"]]
    queue = scheduling.get_queue_index(station, state.traffic_classes[edge["traffic"]])
    time = message["time"]
    size = message["size"]
    if not scheduling.try_admit(
        station["overflow_policy"], station, state.queues[queue], size, time
    ):
        drop_message(state, slot)
        return
    service_time = sample_service_time(state, message, np.uint64(0))
    scheduling.enqueue_message(
        station, state.queues, state.queue_entries, slot, queue, time, size, service_time
    )
    if station["slot_in_service"] == NULL_SLOT:
        scheduling.start_next_service(station, state.queues, state.queue_entries)
        _schedule_departure(state, station)


@jit_inline
def _find_retry_edge(state: SimulationState, message: np.void) -> Index:
    """Return the next edge of `message` if its element blocks when full, or else NO_INDEX."""
    next_edge = find_next_edge(state, message)
    if next_edge == NO_INDEX or not state.stations[state.edges[next_edge]["element"]]["retry"]:
        return NO_INDEX
    return next_edge


@jit_inline
def _find_blocking_element(state: SimulationState, slot: Index) -> int:
    """Return the element that would block the message if its service ended now, or NO_INDEX."""
    message = state.pool[slot]
    next_edge = _find_retry_edge(state, message)
    if next_edge == NO_INDEX:
        return NO_INDEX
    edge = state.edges[next_edge]
    station = state.stations[edge["element"]]
    queue = scheduling.get_queue_index(station, state.traffic_classes[edge["traffic"]])
    if has_buffer_space(station, state.queues[queue], message["size"], message["time"]):
        return NO_INDEX
    return edge["element"]


@jit_inline
def _is_deadlocked(state: SimulationState, element: int) -> bool:
    """Follow the wait-for graph from `element`, to a cycle or to a buffer that is too small."""
    current = element
    for _ in range(len(state.stations)):
        station = state.stations[current]
        if station["slot_in_service"] == NULL_SLOT:  # it blocks although it is empty
            return current != element and station["has_explicit_queue"]
        if station["is_dropping"]:
            break
        current = _find_blocking_element(state, station["slot_in_service"])
        if current == element:
            return True
        if current == NO_INDEX:
            break
    return False


@jit_inline
def _repeat_service(
    state: SimulationState, station: np.void, message: np.void, blocking_station: np.void
) -> None:
    """Repeat the service, skipping the attempts that end before `blocking_station` has space."""
    station["retransmission_count"] += np.uint64(1)
    offset = station["retransmission_count"] * _RETRY_COUNTER_OFFSET
    service_time = sample_service_time(state, message, offset)
    release_time = scheduling.get_completion_time(blocking_station, state.queue_entries)
    blocked_time = max(release_time - station["busy_until"], 0.0)
    if station["processing_time"] > 0:  # exponential service is memoryless
        station["busy_until"] += blocked_time + service_time
    elif station["resamples"]:
        station["busy_until"] += service_time
    else:
        station["busy_until"] += service_time * max(np.ceil(blocked_time / service_time), 1)


@jit_inline
def handle_departure(state: SimulationState, slot: Index) -> None:
    """End the service of the message in `slot` of `state`: forward it, drop it or repeat."""
    message = state.pool[slot]
    edge = state.edges[message["edge"]]
    station = state.stations[edge["element"]]
    is_dropped = station["is_dropping"]
    blocking_element = NO_INDEX if is_dropped else _find_blocking_element(state, slot)
    if blocking_element != NO_INDEX:
        _repeat_service(state, station, message, state.stations[blocking_element])
        _schedule_departure(state, station)
        if _is_deadlocked(state, edge["element"]):
            state.control[0]["deadlocked_element"] = edge["element"]
        return

    entries = state.queue_entries
    departure_time = station["busy_until"]
    wait = scheduling.compute_waiting_time(station, entries)
    if scheduling.start_next_service(station, state.queues, entries) != NULL_SLOT:
        _schedule_departure(state, station)
    if is_dropped:
        drop_message(state, slot)
        return
    record_wait(state.tallies, edge["ingress"], 1.0, wait, entries[slot]["service_time"])
    next_edge = _find_retry_edge(state, message)
    if next_edge == NO_INDEX:
        forward_message(state, slot, departure_time)
        return
    # The message claims the free buffer space immediately. Propagation only adds to its delay.
    message["propagation"] += edge["propagation"]
    message["time"] = departure_time
    message["edge"] = next_edge
    state.control[0]["message_hops"] += 1
    handle_queue_arrival(state, slot)
