"""The messages of the turns: one growable ring buffer for each, all in one pool.

A ring is the slots from `start` to `limit`, and is empty if `head` equals `tail`. `stop` is the
next value of `tail` at which the ring may have to wrap or grow.
"""

import numpy as np

from netstrata.common.arrays import Index, IntArray, RecordArray
from netstrata.common.jit import jit_inline, jit_without_refcount
from netstrata.common.prefetch import prefetch_address
from netstrata.common.record_copy import copy_record

MESSAGE_DTYPE = np.dtype(
    [
        ("time", "f8"),  # of its arrival at the turn's consumer
        ("creation_time", "f8"),  # shifted by each turn's delay, so that delays exclude them
        ("id", "u8"),
        ("size", "f4"),
        ("demand", "u4"),
        ("propagation", "f4"),  # cumulative; only under ECMP
        ("service_time", "f4"),  # cumulative
        ("ingress", "u4"),
        ("next_edge", "u4"),
    ],
    align=True,
)
TURN_DTYPE = np.dtype(
    [
        ("delay", "f8"),
        ("tail", "u4"),
        ("stop", "u4"),
        ("head", "u4"),
        ("start", "u4"),
        ("limit", "u4"),
        ("producer", "u4"),
    ],
    align=True,
)
_WRITE_PREFETCH_DISTANCE = 8  # slots
_MIN_SEARCH_DISTANCE = 2048


def count_messages(turns: RecordArray) -> IntArray:
    """Return the number of messages in each of `turns`."""
    capacity = np.maximum(turns["limit"] - turns["start"], 1)
    return (turns["tail"].astype(np.int64) - turns["head"]) % capacity


@jit_inline
def bound_arrival_count(turn: np.void, pool: RecordArray, horizon: float) -> int:
    """Bound the number of messages of `turn` before `horizon` (s), by an exponential search."""
    capacity = turn["limit"] - np.int64(turn["start"])
    offset = turn["head"] - np.int64(turn["start"])
    count = turn["tail"] - np.int64(turn["head"]) + capacity * (turn["tail"] < turn["head"])
    bound = _MIN_SEARCH_DISTANCE
    while bound < count and pool[turn["start"] + (offset + bound) % capacity]["time"] < horizon:
        bound *= 2
    return min(bound, count)


@jit_inline
def _copy_messages(
    turn: np.void, count: int, source: RecordArray, target: RecordArray, start: int
) -> None:
    """Copy the `count` messages of `turn` from the pool `source` to `target`, from `start` on."""
    slot = np.int64(turn["head"])
    for index in range(start, start + count):
        copy_record(source[np.uint64(slot)], target[np.uint64(index)])
        slot = np.int64(turn["start"]) if slot + 1 == turn["limit"] else slot + 1


@jit_inline
def _move_ring(
    turn: np.void, count: int, source: RecordArray, target: RecordArray, start: int, capacity: int
) -> None:
    """Move the `count` messages of `turn` to the `capacity` slots of `target` from `start` on."""
    _copy_messages(turn, count, source, target, start)
    turn["start"] = turn["head"] = start
    turn["tail"] = start + count
    turn["stop"] = turn["limit"] = start + capacity


@jit_without_refcount
def move_rings(
    turns: RecordArray,
    counts: IntArray,
    capacities: IntArray,
    source: RecordArray,
    target: RecordArray,
) -> None:
    """Pack the `counts` messages of `turns` from the pool `source` into rings in `target`."""
    start = 0
    for index, turn in enumerate(turns):
        _move_ring(turn, counts[index], source, target, start, capacities[index])
        start += capacities[index]


@jit_inline
def commit_message(
    turn: np.void, slot: Index, pool: RecordArray, control: np.void, output_capacities: IntArray
) -> None:
    """Append the message that was written to `slot` of `pool`, which is the tail of `turn`.

    A full ring doubles, into slots from `control["pool_end"]` on that the caller has reserved.
    `output_capacities` holds the total capacity of each process's output turns.
    """
    prefetch_address(pool, slot + _WRITE_PREFETCH_DISTANCE)
    turn["tail"] = slot + np.uint32(1)
    if turn["tail"] == turn["stop"]:
        if turn["tail"] == turn["limit"]:
            turn["tail"] = turn["start"]
        turn["stop"] = turn["head"] if turn["head"] > turn["tail"] else turn["limit"]
        if turn["tail"] == turn["head"]:
            capacity = turn["limit"] - np.int64(turn["start"])
            _move_ring(turn, capacity, pool, pool, control["pool_end"], 2 * capacity)
            control["pool_end"] += 2 * capacity
            output_capacities[turn["producer"]] += capacity


@jit_inline
def release_messages(turn: np.void, head: Index) -> None:
    """Remove the messages of `turn` before the slot `head`."""
    turn["head"] = head
    if turn["head"] == turn["tail"]:  # reusing the first slots reduces the cache footprint
        turn["head"] = turn["tail"] = turn["start"]
        turn["stop"] = turn["limit"]


@jit_without_refcount
def drain_turns(
    turns: RecordArray, indices: IntArray, counts: IntArray, pool: RecordArray, output: RecordArray
) -> None:
    """Move the `counts` messages of the turns `indices` from `pool` to `output`."""
    start = 0
    for row, index in enumerate(indices):
        _copy_messages(turns[index], counts[row], pool, output, start)
        release_messages(turns[index], turns[index]["tail"])
        start += counts[row]
