"""The second tier of the future event list, for events beyond the calendar queue's horizon.

Long links hold millions of messages, and a calendar queue that large misses the CPU cache at every
event. So intervals are grouped into epochs, with a circular array of one overflow bucket per epoch.
A bucket is a stack of chunks in one shared array, and is written and read sequentially.
"""

import numpy as np

from netstrata.common.arrays import Index, IntArray, RecordArray
from netstrata.common.jit import jit_inline
from netstrata.common.prefetch import prefetch_element
from netstrata.fullnet.calendar_queue import NETWORK_MESSAGE_DTYPE, copy_message
from netstrata.kernels.scheduling import NULL_SLOT

CHUNK_SIZE = 64  # messages


def allocate_chunks(
    count: int, previous: tuple[RecordArray, IntArray] | None = None
) -> tuple[RecordArray, IntArray]:
    """Allocate the message storage and the `next_chunk` links of `count` chunks.

    The first chunks are a copy of `previous` (default: none), and the others form a free list.
    """
    storage = np.zeros(count * CHUNK_SIZE, NETWORK_MESSAGE_DTYPE)
    next_chunk = np.arange(1, count + 1, dtype=np.uint32)
    next_chunk[-1] = NULL_SLOT
    if previous:
        storage[: len(previous[0])] = previous[0]
        next_chunk[: len(previous[1])] = previous[1]
    return storage, next_chunk


@jit_inline
def push_message(
    control: np.void,
    storage: RecordArray,
    next_chunk: IntArray,
    tops: IntArray,
    bucket: Index,
    message: np.void,
) -> None:
    """Copy a message onto an overflow bucket.

    Args:
        control: Record whose `free_chunk` heads the free list, which must not be empty.
        storage: Messages of all chunks.
        next_chunk: Chunk that follows in its stack or in the free list, by chunk.
        tops: Index in `storage` after the top message, or 0 if empty, by bucket.
        bucket: Index of the bucket.
        message: Message to copy.
    """
    top = np.uint64(tops[bucket])
    if top % np.uint64(CHUNK_SIZE) == 0:
        chunk = control["free_chunk"]
        control["free_chunk"] = next_chunk[chunk]
        next_chunk[chunk] = np.int64(top) // CHUNK_SIZE - 1 if top else NULL_SLOT
        top = np.uint64(chunk) * np.uint64(CHUNK_SIZE)
    copy_message(message, storage[top])
    prefetch_element(storage, top + np.uint64(1))
    tops[bucket] = top + np.uint64(1)


@jit_inline
def pop_message(
    control: np.void, storage: RecordArray, next_chunk: IntArray, tops: IntArray, bucket: Index
) -> np.void:
    """Pop the top message, which is valid until the next push. See `push_message` for Args."""
    top = np.uint64(tops[bucket]) - np.uint64(1)
    chunk = top // np.uint64(CHUNK_SIZE)
    offset = top % np.uint64(CHUNK_SIZE)
    successor = np.uint64(next_chunk[chunk])
    prefetch_element(storage, successor * np.uint64(CHUNK_SIZE) + offset)
    tops[bucket] = top
    if offset == 0:
        tops[bucket] = (np.int64(successor) + 1) * CHUNK_SIZE if successor != NULL_SLOT else 0
        next_chunk[chunk] = control["free_chunk"]
        control["free_chunk"] = chunk
    return storage[top]
