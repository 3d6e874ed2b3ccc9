"""Kernels that merge and record message batches.

A message batch is an array of CHANNEL_MESSAGE_DTYPE records, sorted by `time`. It is unrelated to
the batches of the batch-means method, which `batch_ends` and `batch_index` refer to.
"""

import numpy as np

from netstrata.analysis.estimator.observations import CHANNEL_HISTOGRAM_BITS
from netstrata.analysis.output.histograms import get_bin_index
from netstrata.common.arrays import FloatArray, IntArray, RecordArray
from netstrata.common.intrinsics import copy_record
from netstrata.common.jit import jit_inline, jit_without_refcount

CHANNEL_MESSAGE_DTYPE = np.dtype(
    [
        ("time", "f8"),  # of arrival at the process that receives the message batch
        ("creation_time", "f8"),
        ("size", "f4"),
        ("waiting_time", "f4"),  # cumulative
        ("exit_hop", "i2"),
        ("previous_hop", "i2"),
        ("traffic", "u2"),
        ("is_probe", "?"),
    ],
    align=True,
)
EMPTY_BATCH: RecordArray = np.zeros(0, CHANNEL_MESSAGE_DTYPE)
# Values of `previous_hop` off the path. SOURCE_HOP must be the predecessor of hop 0.
SOURCE_HOP = -1
UPSTREAM_HOP = -2
_ONE = np.uint64(1)  # unsigned indices avoid Numba's check for negative ones


@jit_inline
def _is_earlier(message: np.void, other: np.void) -> bool:
    """Compare the non-negative times as integers, which has a lower latency."""
    time = np.float64(message["time"]).view(np.int64)
    return bool(time < np.float64(other["time"]).view(np.int64))


@jit_without_refcount
def merge_messages(first: RecordArray, second: RecordArray, merged: RecordArray) -> None:
    """Merge two message batches by time, stably.

    Merging from both ends gives two independent dependency chains, which the CPU overlaps.

    Args:
        first: The batch that has precedence at equal times.
        second: The other batch.
        merged: The output array, as long as both together.
    """
    i = j = np.uint64(0)
    i_end = np.uint64(len(first))
    j_end = np.uint64(len(second))
    while i + _ONE < i_end and j + _ONE < j_end:
        is_first_later = np.uint64(_is_earlier(second[j], first[i]))
        copy_record(merged, i + j, second[j] if is_first_later else first[i])
        i = i + _ONE - is_first_later
        j += is_first_later
        i_last = i_end - _ONE
        j_last = j_end - _ONE
        is_first_later = np.uint64(_is_earlier(second[j_last], first[i_last]))
        copy_record(merged, i_end + j_last, first[i_last] if is_first_later else second[j_last])
        i_end -= is_first_later
        j_end = j_last + is_first_later
    while i < i_end or j < j_end:
        if i == i_end or (j < j_end and _is_earlier(second[j], first[i])):
            copy_record(merged, i + j, second[j])
            j += _ONE
        else:
            copy_record(merged, i + j, first[i])
            i += _ONE


@jit_without_refcount
def record_probes(
    probes: RecordArray, floor: float, batch_ends: FloatArray, sums: FloatArray, histogram: IntArray
) -> None:
    """Add delivered probes to the statistics of their batches.

    Args:
        probes: The delivered messages.
        floor: Lower edge of the histogram, in seconds.
        batch_ends: End time of each batch, in seconds.
        sums: Sums of waiting time, delay and squared delay, shape (batch_count, 3).
        histogram: Delay counts, shape (batch_count, bin_count).
    """
    batch_index = 0
    for probe in probes:
        while probe["time"] >= batch_ends[batch_index]:
            batch_index += 1
        delay = probe["time"] - probe["creation_time"]
        sums[batch_index, 0] += probe["waiting_time"]
        sums[batch_index, 1] += delay
        sums[batch_index, 2] += delay * delay
        bin_index = get_bin_index(delay / floor, CHANNEL_HISTOGRAM_BITS, histogram.shape[1])
        histogram[batch_index, bin_index] += 1
