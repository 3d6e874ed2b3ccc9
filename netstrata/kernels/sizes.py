"""Walker's alias method, for message sizes and other weighted choices."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import FloatArray, IntArray, RecordArray
from netstrata.common.jit import jit_inline, jit_kernel
from netstrata.common.random_streams import (
    HALF_WORD_BITS,
    LOW_WORD_MASK,
    draw_bits,
    draw_exponential,
)
from netstrata.network.study import TrafficClass

# An entry of an alias table yields its own index below `threshold`, and `alias` above it.
# Indexes are unsigned, which saves Numba a test for negative ones.
ALIAS_ENTRY_FIELDS = [("threshold", "u4"), ("alias", "u4")]
ALIAS_TABLE_FIELDS = [("first", "u4"), ("count", "u4")]
_SIZE_DTYPE = np.dtype([*ALIAS_ENTRY_FIELDS, ("bytes", "f4")], align=True)
_CLASS_DTYPE = np.dtype([*ALIAS_TABLE_FIELDS, ("is_exponential", "?"), ("queue", "i4")], align=True)

SIZE_STREAM_OFFSET = np.uint64(1 << 62)


class TrafficClassTable(NamedTuple):
    """The study's traffic classes, as the kernels read them.

    Attributes:
        traffic_classes: Each class's range of `sizes`, and its queue (the rank of its priority).
        sizes: The concatenated alias tables of message sizes, in bytes.
    """

    traffic_classes: RecordArray
    sizes: RecordArray


@lru_cache(16)
def build_traffic_class_table(traffic: tuple[TrafficClass, ...]) -> TrafficClassTable:
    """Pack the classes in `traffic` into arrays."""
    distributions = [traffic_class.size for traffic_class in traffic]
    bounds = np.cumsum([0, *(len(each.bytes) for each in distributions)])
    classes = np.zeros(len(traffic), _CLASS_DTYPE)
    classes["first"] = bounds[:-1]
    classes["count"] = np.diff(bounds)
    classes["is_exponential"] = [each.kind == "exponential" for each in distributions]
    classes["queue"] = np.unique([each.priority for each in traffic], return_inverse=True)[1]
    sizes = np.zeros(bounds[-1], _SIZE_DTYPE)
    sizes["bytes"] = np.concatenate([each.bytes for each in distributions])
    weights = np.concatenate([each.weights for each in distributions]).astype(float)
    sizes["threshold"], sizes["alias"] = build_alias_tables(weights, bounds)
    return TrafficClassTable(classes, sizes)


@jit_inline
def sample_alias_table(entries: RecordArray, table: np.void, bits: np.uint64) -> np.uint64:
    """Draw an index of `entries` from the range that `table` gives, with 32 random `bits`."""
    point = bits * np.uint64(table["count"])
    index = np.uint64(table["first"]) + (point >> HALF_WORD_BITS)
    entry = entries[index]
    alias = np.uint64(entry["alias"])
    # Branchless, since the comparison is unpredictable.
    return alias + np.uint64((point & LOW_WORD_MASK) < entry["threshold"]) * (index - alias)


@jit_inline
def draw_size(traffic_class: np.void, sizes: RecordArray, counter: np.uint64) -> float:
    """Draw a size in bytes for `traffic_class`. A table uses only the low 32 bits at `counter`."""
    if traffic_class["is_exponential"]:
        mean_size = sizes[traffic_class["first"]]["bytes"]
        return mean_size * draw_exponential(counter + SIZE_STREAM_OFFSET)
    index = sample_alias_table(sizes, traffic_class, draw_bits(counter) & LOW_WORD_MASK)
    return float(sizes[index]["bytes"])


@jit_kernel
def build_alias_tables(weights: FloatArray, bounds: IntArray) -> tuple[IntArray, IntArray]:
    """Build thresholds and aliases (Vose's method) for the `weights` between each two `bounds`."""
    threshold = np.empty(len(weights))
    alias = np.empty(len(weights), np.int32)
    for table in range(len(bounds) - 1):
        start = bounds[table]
        stop = bounds[table + 1]
        total = 0.0
        for index in range(start, stop):
            total += weights[index]
        for index in range(start, stop):
            threshold[index] = weights[index] * (stop - start) / total
            alias[index] = index
        donor = start
        for scan_index in range(start, stop):
            index = scan_index
            # A donor that drops below 1 behind the scan needs a donor itself.
            while index <= scan_index and threshold[index] < 1 and alias[index] == index:
                while donor < stop and threshold[donor] < 1:
                    donor += 1
                if donor == stop:
                    break
                alias[index] = donor
                threshold[donor] -= 1 - threshold[index]
                index = donor
    return np.minimum(threshold * 2.0**32, LOW_WORD_MASK).astype(np.uint32), alias
