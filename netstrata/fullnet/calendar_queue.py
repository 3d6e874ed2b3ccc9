"""The future event list: a calendar queue (Brown, 1988) of the messages in flight.

Time is divided into equal intervals, numbered from 0. Interval n maps to bucket n modulo the
bucket count, and each bucket is a linked list of slots in a message pool. Events are ordered by
time, then by message ID, so their order is independent of the order of insertion. Buckets are
unsorted and searched on removal, because a sorted insertion would stall on cache misses.
"""

import numpy as np

from netstrata.common.arrays import Index, IntArray, RecordArray
from netstrata.common.jit import jit_inline
from netstrata.kernels.scheduling import NULL_SLOT

NETWORK_MESSAGE_DTYPE = np.dtype(
    [
        ("time", "f8"),  # of its next event
        ("creation_time", "f8"),  # shifted by each propagation delay, so that delays exclude them
        ("id", "u8"),
        ("size", "f4"),
        ("propagation", "f4"),  # cumulative
        ("demand", "u4"),
        ("edge", "u4"),
        ("event", "i4"),  # an event type below, or the source's index for the first arrival
        ("next", "u4"),  # slot that follows in its bucket or in the free list
    ],
    align=True,
)
ARRIVAL_EVENT = -1
DEPARTURE_EVENT = -2


def allocate_pool(size: int, previous: RecordArray | None = None) -> RecordArray:
    """Allocate `size` slots: a copy of `previous` (default: none), followed by a free list."""
    pool = np.zeros(size, NETWORK_MESSAGE_DTYPE)
    pool["next"][:-1] = np.arange(1, size)
    # The sentinel slot avoids tests for an empty bucket.
    pool["time"][NULL_SLOT] = np.inf
    pool["next"][NULL_SLOT] = NULL_SLOT
    if previous is not None:
        pool[: len(previous)] = previous
    return pool


@jit_inline
def copy_message(source: np.void, target: np.void) -> None:
    """Copy all fields but `next` from `source` to `target`. Numba copies records byte by byte."""
    target["time"] = source["time"]
    target["creation_time"] = source["creation_time"]
    target["id"] = source["id"]
    target["size"] = source["size"]
    target["propagation"] = source["propagation"]
    target["demand"] = source["demand"]
    target["edge"] = source["edge"]
    target["event"] = source["event"]


@jit_inline
def insert_event(
    pool: RecordArray, buckets: IntArray, intervals_per_second: float, slot: Index
) -> None:
    """Push a message onto the bucket of its event time.

    Args:
        pool: Message pool.
        buckets: Head slot, by bucket. The length is a power of 2.
        intervals_per_second: Reciprocal of the bucket width.
        slot: The message's index in `pool`.
    """
    message = pool[slot]
    bucket = np.uint64(np.int64(message["time"] * intervals_per_second) & (len(buckets) - 1))
    message["next"] = buckets[bucket]
    buckets[bucket] = slot


@jit_inline
def find_earliest_event(pool: RecordArray, head: np.uint32) -> tuple[np.uint32, np.uint32]:
    """Return the earliest slot of the list `head` in `pool`, and its predecessor or NULL_SLOT."""
    best = previous = head
    predecessor = np.uint32(NULL_SLOT)
    slot = pool[head]["next"]
    while slot != NULL_SLOT:
        time = pool[slot]["time"]
        best_time = pool[best]["time"]
        is_earlier = (time < best_time) | (
            (time == best_time) & (pool[slot]["id"] < pool[best]["id"])
        )
        best, predecessor = (slot, previous) if is_earlier else (best, predecessor)
        previous = slot
        slot = pool[slot]["next"]
    return best, predecessor
