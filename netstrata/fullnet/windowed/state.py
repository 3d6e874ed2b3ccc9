"""The state of a windowed run, and the operations on a message that all visits share.

Random variates and floating-point operations are those of the event engine, so both engines give
each message the same delay. In the kernels, `state` is the `WindowedState`.
"""

from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import FloatArray, Index, IntArray, RecordArray
from netstrata.common.jit import jit_inline, jit_without_refcount
from netstrata.common.record_copy import copy_record
from netstrata.fullnet.compiled_network import SEQUENCE_NUMBER_BITS
from netstrata.fullnet.state import COMPLETION_RECORD_FIELDS, draw_next_hop
from netstrata.fullnet.windowed.layout import END_OF_ROUTE
from netstrata.fullnet.windowed.turn_buffers import commit_message
from netstrata.kernels.station import record_loss

# The event engine's completion record, with the message's total service time in seconds.
TIMED_COMPLETION_DTYPE = np.dtype([*COMPLETION_RECORD_FIELDS, ("service_time", "f4")], align=True)
KEY_DTYPE = np.dtype([("time", "f8"), ("slot", "u8")], align=True)
PREFIX_TALLY_DTYPE = np.dtype([("count", "f8"), ("wait_sum", "f8")])
CONTROL_DTYPE = np.dtype(
    [
        ("step", "f8"),
        ("window", "f8"),
        ("sweep_start", "f8"),  # the earliest clock at the start of the current sweep
        ("next_process", "i8"),
        ("message_hops", "i8"),
        ("completion_count", "i8"),
        ("pool_end", "i8"),  # slots from here on are unused
        ("queued_count", "i8"),  # messages in explicit queues
        ("free_entry", "i8"),  # head of the free list of `queue_entries`
        ("entry_end", "i8"),  # entries from here on were never used
        # The array lengths that the last attempted visit needed.
        ("required_keys", "i8"),
        ("required_slots", "i8"),
        ("required_entries", "i8"),
        ("required_completions", "i8"),
    ],
    align=True,
)


class WindowedState(NamedTuple):
    """All arrays that visits read and write. See `WindowedLayout` and `SimulationState` for others.

    Attributes:
        control: The scalars, as one record of CONTROL_DTYPE.
        clocks: Time in seconds before which all arrivals are processed, by process. A last,
            infinite entry stands for the processes of other blocks, whose output is received first.
        turns: The ring buffers.
        output_capacities: Total capacity of its output turns, by entry of `clocks`.
        pool: The messages of all turns.
        keys: Work array: arrival times and slots of the messages of the current visit.
        runs: Work array: the start and end in `keys` of each sorted run.
        next_heads: Work array: each input turn's head after the current visit.
        source_heap: Source indices. Those of a generator are a binary heap by time, then index.
        flow_demands: Demand index, by flow.
        queued_messages: The messages of `queue_entries`.
        served_work: Sum of the service times in seconds, by element.
        prefix_tallies: Count and sum of waits, by head node and source, flattened; or empty.
    """

    control: RecordArray
    processes: RecordArray
    clocks: FloatArray
    turns: RecordArray
    output_capacities: IntArray
    pool: RecordArray
    keys: RecordArray
    runs: IntArray
    next_heads: IntArray
    sources: RecordArray
    source_heap: IntArray
    next_message_ids: IntArray
    flows: RecordArray
    flow_demands: IntArray
    first_edges: IntArray
    edges: RecordArray
    fanouts: IntArray
    ingresses: RecordArray
    stations: RecordArray
    queues: RecordArray
    departures: RecordArray
    queue_entries: RecordArray
    queued_messages: RecordArray
    traffic_classes: RecordArray
    sizes: RecordArray
    tallies: FloatArray
    served_work: FloatArray
    prefix_tallies: RecordArray
    completion_log: RecordArray


@jit_inline
def get_first_prefix_cell(state: WindowedState, process: np.void) -> Index:
    """Return the index in `prefix_tallies` of the first source at the head node of `process`."""
    return np.uint64(process["node"]) * np.uint64(len(state.sources))


@jit_inline
def find_prefix_cell(first_cell: Index, message: np.void) -> Index:
    """Return the index in `prefix_tallies` of the source of `message`, given the `first_cell`."""
    return first_cell + (message["id"] >> np.uint64(SEQUENCE_NUMBER_BITS))


@jit_inline
def select_edge(
    state: WindowedState, first: Index, message_id: np.uint64, is_multipath: bool
) -> np.void:
    """Return the edge that `message_id` takes among the alternatives from the edge `first` on."""
    if is_multipath and state.fanouts[first] > 1:
        station = state.stations[state.ingresses[state.edges[first]["ingress"]]["element"]]
        return state.edges[first + draw_next_hop(station, message_id, state.fanouts[first])]
    return state.edges[first]


@jit_inline
def _log_completion(state: WindowedState, message: np.void, delay: float) -> np.void:
    record = state.completion_log[np.uint64(state.control[0]["completion_count"])]
    state.control[0]["completion_count"] += 1
    record["delay"] = delay
    record["size"] = message["size"]
    record["demand"] = message["demand"]
    record["propagation"] = message["propagation"]
    record["service_time"] = message["service_time"]
    return record


@jit_inline
def forward_message(
    state: WindowedState,
    process: np.void,
    message: np.void,
    departure_time: float,
    service_time: float,
    is_multipath: bool,
) -> None:
    """Deliver or send `message`, whose service at `process` ends at `departure_time` (s).

    `is_multipath` is whether `state.fanouts` is nonempty. A constant specializes the caller's loop.
    """
    total_service_time = message["service_time"] + np.float32(service_time)
    creation_time = message["creation_time"]
    if is_multipath:
        message["propagation"] += process["propagation"]
    if message["next_edge"] == END_OF_ROUTE:
        record = _log_completion(state, message, departure_time - creation_time)
        record["service_time"] = total_service_time
        return
    edge = select_edge(state, message["next_edge"], message["id"], is_multipath)
    ingress = edge["ingress"]
    next_edge = edge["next_edge"]
    turn = state.turns[state.ingresses[ingress]["turn"]]
    delay = turn["delay"]
    slot = turn["tail"]
    output = state.pool[slot]
    copy_record(message, output)
    output["time"] = departure_time + delay
    output["creation_time"] = creation_time + delay
    output["service_time"] = total_service_time
    output["ingress"] = ingress
    output["next_edge"] = next_edge
    commit_message(turn, slot, state.pool, state.control[0], state.output_capacities)


@jit_inline
def drop_message(state: WindowedState, message: np.void) -> None:
    """Record the loss of `message` at its ingress."""
    record_loss(state.tallies, message["ingress"], 1.0, message["size"])
    _log_completion(state, message, np.nan)


@jit_inline
def has_pool_space(state: WindowedState, row: int, message_count: int) -> bool:
    """Check that the output turns of the process `row` can grow to take `message_count` more.

    A ring doubles only when full, so its doublings take at most twice its capacity, plus 4 slots
    per added message.
    """
    control = state.control[0]
    growth = 2 * state.output_capacities[row] + 4 * message_count
    control["required_slots"] = control["pool_end"] + growth
    return control["required_slots"] <= len(state.pool)


@jit_without_refcount
def try_append_messages(state: WindowedState, messages: RecordArray) -> bool:
    """Append `messages` from other blocks to their turns, unless the pool is too small."""
    if not has_pool_space(state, len(state.processes), len(messages)):
        return False
    for message in messages:
        turn = state.turns[state.ingresses[message["ingress"]]["turn"]]
        copy_record(message, state.pool[turn["tail"]])
        commit_message(turn, turn["tail"], state.pool, state.control[0], state.output_capacities)
    return True
