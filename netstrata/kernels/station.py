"""Station records and the FIFO fast path, shared by the channels and the whole-network engine.

A FIFO tail-drop station computes a message's departure time on arrival, so it stores no messages.
Any other station has explicit queues: see `kernels.scheduling`. A bundle has one station per
member, and the caller selects the member: see `Elements.find_stations`.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from netstrata.analysis.estimator.ingress_waits import (
    TALLY_ADMITTED,
    TALLY_LOST,
    TALLY_LOST_BYTES,
    TALLY_WAIT_SUMS,
)
from netstrata.common.arrays import BoolArray, FloatArray, Index, RecordArray
from netstrata.common.intrinsics import select_maximum
from netstrata.common.jit import jit_inline
from netstrata.common.random_streams import draw_exponential
from netstrata.kernels.scheduling import TIE_TOLERANCE, has_buffer_space
from netstrata.kernels.sizes import TrafficClassTable, draw_size
from netstrata.network.components import ADMISSION_POLICIES, SCHEDULERS
from netstrata.network.elements import Elements
from netstrata.network.study import FIFO

# The registered schedulers and admission policies add their own fields to these two records.
_STATION_FIELDS = (
    ("seconds_per_byte", "f8"),
    ("processing_time", "f8"),
    ("overhead_time", "f8"),
    ("busy_until", "f8"),
    ("stream", "u8"),
    ("resamples", "?"),
    ("has_explicit_queue", "?"),
    ("retry", "?"),
    ("is_dropping", "?"),
    ("discipline", "i1"),
    ("overflow_policy", "i1"),
    ("max_messages", "f8"),
    ("max_bytes", "f8"),
    # For the fast path: a ring buffer in `departures`, and the totals of its entries.
    ("ring_offset", "u4"),
    ("ring_capacity", "u4"),
    ("ring_head", "u4"),
    ("ring_tail", "u4"),
    ("message_count", "f8"),
    ("byte_count", "f8"),
    ("tie_tolerance", "f8"),  # as a fraction of the arriving message's service time
    # For explicit queues.
    ("first_queue", "i4"),
    ("queue_count", "i4"),
    ("backlogged_count", "i4"),
    ("slot_in_service", "u4"),
    ("retransmission_count", "u8"),
    ("retransmission_probability", "f8"),
    ("loss_probability", "f8"),
    ("loss_counter", "u8"),
)
_QUEUE_FIELDS = (
    ("head", "u4"),
    ("tail", "u4"),
    # In a station's first `backlogged_count` queues: the offsets of its nonempty ones, unordered.
    ("backlogged_offset", "i4"),
    ("message_count", "f8"),  # the totals include the message in service
    ("byte_count", "f8"),
    ("weight", "f8"),
)
_DEPARTURE_DTYPE = np.dtype([("time", "f8"), ("size", "f8")])
# Above this load, a buffer's tie tolerance shrinks with the interarrival time. Otherwise larger
# messages, which get the wider tolerance, would take most of the slots that become free.
_MAX_LOAD_AT_FULL_TOLERANCE = 10
# A larger buffer gets an explicit queue, whose memory is proportional to its occupancy.
_MAX_RING_CAPACITY = 4096

# Separate from the station's record, so that a loop can keep it in registers.
type ServiceParameters = tuple[float, float, float, bool]


class Stations(NamedTuple):
    """The mutable state of some stations.

    Attributes:
        states: One record per station.
        queues: The explicit queues.
        departures: The ring buffers of the fast path.
    """

    states: RecordArray
    queues: RecordArray
    departures: RecordArray

    def copy_state(self) -> "Stations":
        return Stations(*(array.copy() for array in self))


def build_stations(
    elements: Elements,
    loads: FloatArray,
    can_retransmit: BoolArray,
    class_table: TrafficClassTable,
    mean_size: float,
    resample_sizes: bool,
) -> Stations:
    """Build an idle station for each row of `elements.list_station_elements()`.

    Args:
        elements: The links and nodes.
        loads: Offered load of each element.
        can_retransmit: Whether each element may have to repeat a service.
        class_table: The traffic classes.
        mean_size: Mean message size over the network, in bytes.
        resample_sizes: Whether each link draws a new size for a message.
    """
    station_element = elements.list_station_elements()
    elements = elements.select_rows(station_element)
    loads = loads[station_element]
    class_queue = class_table.traffic_classes["queue"]
    queue_count = class_queue.max() + 1
    # With one priority, every scheduler is FIFO.
    has_multiple_queues = elements.has_multiple_queues & (queue_count > 1)
    max_count = np.minimum(elements.max_messages, _bound_message_count(elements, class_table))
    is_explicit = (
        has_multiple_queues
        | can_retransmit[station_element]
        | (elements.loss_probability > 0)
        | ~ADMISSION_POLICIES.get_flags("is_tail_drop", elements.overflow_policy)
        | (elements.has_finite_buffer & (max_count > _MAX_RING_CAPACITY))
    )
    ring_capacity = np.where(elements.has_finite_buffer & ~is_explicit, max_count, 0)

    states = np.zeros(len(loads), _build_dtype(_STATION_FIELDS, "station_fields"))
    states["seconds_per_byte"] = elements.seconds_per_byte
    states["processing_time"] = elements.processing_time
    states["overhead_time"] = elements.overhead_time
    states["loss_probability"] = elements.loss_probability
    states["resamples"] = resample_sizes
    states["has_explicit_queue"] = is_explicit
    states["retry"] = elements.retry
    states["discipline"] = np.where(has_multiple_queues, elements.discipline, FIFO)
    states["overflow_policy"] = elements.overflow_policy
    states["max_messages"] = np.where(ring_capacity > 0, ring_capacity, elements.max_messages)
    states["max_bytes"] = elements.max_bytes
    states["ring_offset"] = np.cumsum(ring_capacity) - ring_capacity
    states["ring_capacity"] = ring_capacity
    states["tie_tolerance"] = TIE_TOLERANCE / np.maximum(loads / _MAX_LOAD_AT_FULL_TOLERANCE, 1)
    states["first_queue"] = (np.cumsum(is_explicit) - 1) * queue_count
    states["queue_count"] = np.where(has_multiple_queues, queue_count, 1)

    weights = np.ones((len(states), queue_count))
    weights[:, class_queue] = elements.queue_weights
    for scheduler in SCHEDULERS.list_used(states["discipline"]):
        if scale_weights := scheduler.scale_weights:
            rows = states["discipline"] == scheduler.code
            weights[rows] = scale_weights(weights[rows], mean_size, elements.seconds_per_byte[rows])
    queues = np.zeros(is_explicit.sum() * queue_count, _build_dtype(_QUEUE_FIELDS, "queue_fields"))
    queues["weight"] = weights[is_explicit].ravel()
    return Stations(states, queues, np.zeros(int(ring_capacity.sum()), _DEPARTURE_DTYPE))


@cache
def _build_dtype(common_fields: tuple[tuple[str, str], ...], attribute: str) -> np.dtype:
    fields = SCHEDULERS.freeze_fields(attribute) + ADMISSION_POLICIES.freeze_fields(attribute)
    return np.dtype([*common_fields, *fields], align=True)


def _bound_message_count(elements: Elements, class_table: TrafficClassTable) -> FloatArray:
    """Bound the messages that fit in `max_bytes`; with exponential sizes, with high probability."""
    count = elements.max_bytes / class_table.sizes["bytes"].min()
    if class_table.traffic_classes["is_exponential"].any():
        return np.ceil(count * 3) + 40
    return np.ceil(count) + 1


@jit_inline
def get_service_parameters(station: np.void) -> ServiceParameters:
    """Return the fields of `station` that `draw_service_time` needs."""
    return (
        station["seconds_per_byte"],
        station["overhead_time"],
        station["processing_time"],
        station["resamples"],
    )


@jit_inline
def draw_service_time(
    parameters: ServiceParameters,
    size: float,
    traffic_class: np.void,
    sizes: RecordArray,
    counter: np.uint64,
) -> float:
    """Draw a message's service time, in seconds.

    Args:
        parameters: From `get_service_parameters`.
        size: Message size, in bytes.
        traffic_class: The message's row of `TrafficClassTable.traffic_classes`.
        sizes: `TrafficClassTable.sizes`.
        counter: The message's position in the station's random stream.
    """
    seconds_per_byte, overhead_time, processing_time, resamples = parameters
    if processing_time > 0:
        return processing_time * draw_exponential(counter)
    byte_count = draw_size(traffic_class, sizes, counter) if resamples else size
    return seconds_per_byte * byte_count + overhead_time


@jit_inline
def serve_fifo(busy_until: float, arrival_time: float, service_time: float) -> tuple[float, float]:
    """Return the wait and the departure time by Lindley's recursion. All values are in seconds."""
    start_time = select_maximum(busy_until, arrival_time)
    return start_time - arrival_time, start_time + service_time


@jit_inline
def _increment_ring_index(station: np.void, index: np.uint32) -> np.uint32:
    return np.uint32(0 if index + 1 == station["ring_capacity"] else index + 1)


@jit_inline
def try_admit_message(
    station: np.void,
    departures: RecordArray,
    now: float,
    departure_time: float,
    service_time: float,
    size: float,
) -> bool:
    """Admit a message to a fast-path station if it fits.

    Departed messages are removed only when the buffer appears full, which saves branches.

    Args:
        station: The station's record.
        departures: `Stations.departures`.
        now: Arrival time, in seconds.
        departure_time: The message's departure time if admitted, in seconds.
        service_time: In seconds.
        size: In bytes.
    """
    if station["ring_capacity"] == 0:
        return True
    if not has_buffer_space(station, station, size, now):
        while station["message_count"] > 0:
            head = departures[station["ring_offset"] + station["ring_head"]]
            if head["time"] > now + station["tie_tolerance"] * service_time:
                break
            station["message_count"] -= 1
            station["byte_count"] -= head["size"]
            station["ring_head"] = _increment_ring_index(station, station["ring_head"])
        if not has_buffer_space(station, station, size, now):
            return False
    tail = departures[station["ring_offset"] + station["ring_tail"]]
    tail["time"] = departure_time
    tail["size"] = size
    station["message_count"] += 1
    station["byte_count"] += size
    station["ring_tail"] = _increment_ring_index(station, station["ring_tail"])
    return True


@jit_inline
def record_wait(
    tally: FloatArray, row: Index, weight: float, wait: float, service_time: float
) -> None:
    """Add an admitted message to `tally[row]` with `weight`. Both times are in seconds."""
    weighted_wait = weight * wait
    tally[row, TALLY_ADMITTED] += weight
    tally[row, TALLY_WAIT_SUMS] += weighted_wait
    tally[row, TALLY_WAIT_SUMS + 1] += weighted_wait * wait
    tally[row, TALLY_WAIT_SUMS + 2] += weighted_wait * wait * wait
    tally[row, TALLY_WAIT_SUMS + 3] += weight * (wait > TIE_TOLERANCE * service_time)


@jit_inline
def record_loss(tally: FloatArray, row: Index, weight: float, size: float) -> None:
    """Add a lost message of `size` bytes to `tally[row]` with `weight`."""
    tally[row, TALLY_LOST] += weight
    tally[row, TALLY_LOST_BYTES] += weight * size
