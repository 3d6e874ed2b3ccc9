"""The explicit queues of a station: admission, enqueueing, and selection of the next message.

A message is identified by its slot in an array of `QUEUE_ENTRY_DTYPE` records, which are linked
into FIFO queues. The station's scheduler and admission policy are called by their codes. No
scheduler preempts a service.

The functions' common parameters:
    station: The station's record (see `kernels.station`).
    queues: The queue records of all stations.
    entries: The queue entries, by slot.
    size: The message size, in bytes.
    now: The model time, in seconds.
"""

import numpy as np

from netstrata.common.arrays import Index, RecordArray
from netstrata.common.jit import jit_inline
from netstrata.common.random_streams import COUNTER_INCREMENT, draw_bits, draw_uniform
from netstrata.kernels.dispatch import create_dispatcher
from netstrata.network.components import ADMISSION_POLICIES, SCHEDULERS

NULL_SLOT = 0
# Times closer than this fraction of a service time are equal, as at equal links in tandem.
TIE_TOLERANCE = 1e-4
QUEUE_ENTRY_DTYPE = np.dtype(
    [
        ("arrival_time", "f8"),
        ("service_time", "f8"),
        ("tag", "f8"),  # reserved for the scheduler
        ("size", "f8"),
        ("queue", "u4"),
        ("next", "u4"),
    ],
    align=True,
)

_on_enqueue = create_dispatcher(SCHEDULERS, "on_enqueue")
_compute_rank = create_dispatcher(SCHEDULERS, "compute_rank", np.inf)
_try_dequeue = create_dispatcher(SCHEDULERS, "try_dequeue", True)
_should_drop = create_dispatcher(ADMISSION_POLICIES, "should_drop", False)
# Call as try_admit(station["overflow_policy"], station, queue, size, now), once per arrival.
try_admit = create_dispatcher(ADMISSION_POLICIES, "try_admit", False)


@jit_inline
def get_queue_index(station: np.void, traffic_class: np.void) -> int:
    """Return the index of the queue that `traffic_class` joins at `station`."""
    return station["first_queue"] + min(traffic_class["queue"], station["queue_count"] - 1)


@jit_inline
def has_buffer_space(station: np.void, queue: np.void, size: float, now: float) -> bool:
    """Test whether `size` bytes fit in `queue`. This is also tail drop's `try_admit` kernel."""
    return (
        queue["message_count"] < station["max_messages"]
        and queue["byte_count"] + size <= station["max_bytes"]
    )


@jit_inline
def get_completion_time(station: np.void, entries: RecordArray) -> float:
    """Return when the current service ends: slightly early, so that it precedes a tied arrival."""
    service_time = entries[station["slot_in_service"]]["service_time"]
    return station["busy_until"] - TIE_TOLERANCE * service_time


@jit_inline
def enqueue_message(
    station: np.void,
    queues: RecordArray,
    entries: RecordArray,
    slot: Index,
    queue_index: int,
    now: float,
    size: float,
    service_time: float,
) -> None:
    """Append the message in `slot`, of `service_time` seconds, to the queue `queue_index`."""
    queue = queues[queue_index]
    entry = entries[slot]
    entry["arrival_time"] = now
    entry["service_time"] = service_time
    entry["size"] = size
    entry["queue"] = queue_index
    entry["next"] = NULL_SLOT
    _on_enqueue(station["discipline"], station, queues, entry)
    if queue["head"] == NULL_SLOT:
        queue["head"] = slot
        first = station["first_queue"]
        queues[first + station["backlogged_count"]]["backlogged_offset"] = queue_index - first
        station["backlogged_count"] += 1
    else:
        entries[queue["tail"]]["next"] = slot
    queue["tail"] = slot
    queue["message_count"] += 1
    queue["byte_count"] += size


@jit_inline
def _select_next_queue(station: np.void, queues: RecordArray, entries: RecordArray) -> int:
    """Return the backlogged queues' list position of lowest rank, then of lowest offset."""
    first = best_position = station["first_queue"]
    best_rank = np.inf
    for position in range(first, first + station["backlogged_count"]):
        offset = queues[position]["backlogged_offset"]
        queue = queues[first + offset]
        rank = _compute_rank(station["discipline"], queue, entries[queue["head"]])
        precedes_best = offset < queues[best_position]["backlogged_offset"]
        if (rank < best_rank) | ((rank == best_rank) & precedes_best):
            best_position = position
            best_rank = rank
    return best_position


@jit_inline
def _draw_random_loss(station: np.void) -> bool:
    """Draw whether a transmission is lost, without advancing the station's main stream."""
    if station["loss_probability"] == 0:
        return False
    station["loss_counter"] += COUNTER_INCREMENT
    counter = draw_bits(station["stream"]) + station["loss_counter"]
    return draw_uniform(counter) < station["loss_probability"]


@jit_inline
def start_next_service(station: np.void, queues: RecordArray, entries: RecordArray) -> int:
    """End the current service, if any, and start the next. Return its slot, or NULL_SLOT.

    If the admission policy drops that message, `station["is_dropping"]` is set and the service
    takes no time. Random loss sets the same flag, but takes the full service time. The caller
    records either loss on the service's completion.
    """
    if station["slot_in_service"] != NULL_SLOT:
        entry = entries[station["slot_in_service"]]
        queue = queues[entry["queue"]]
        queue["message_count"] -= 1
        queue["byte_count"] = queue["byte_count"] - entry["size"] if queue["message_count"] else 0.0
        station["slot_in_service"] = NULL_SLOT
    first = station["first_queue"]
    while station["backlogged_count"] > 0:
        position = _select_next_queue(station, queues, entries)
        queue = queues[first + queues[position]["backlogged_offset"]]
        entry = entries[queue["head"]]
        if _try_dequeue(station["discipline"], station, queue, entry):
            station["slot_in_service"] = queue["head"]
            queue["head"] = entry["next"]
            if queue["head"] == NULL_SLOT:
                station["backlogged_count"] -= 1
                last = queues[first + station["backlogged_count"]]
                queues[position]["backlogged_offset"] = last["backlogged_offset"]
            now = max(station["busy_until"], entry["arrival_time"])
            is_dropping = _should_drop(station["overflow_policy"], station, queue, entry, now)
            station["is_dropping"] = is_dropping or _draw_random_loss(station)
            if is_dropping:
                entry["service_time"] = 0.0
            station["busy_until"] = now + entry["service_time"]
            break
    return station["slot_in_service"]


@jit_inline
def compute_waiting_time(station: np.void, entries: RecordArray) -> float:
    """Compute the sojourn time of the message in service, less one service time, in seconds."""
    entry = entries[station["slot_in_service"]]
    return max(station["busy_until"] - entry["arrival_time"] - entry["service_time"], 0.0)
