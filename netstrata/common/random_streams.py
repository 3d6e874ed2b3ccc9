"""Counter-based random streams, whose state is one integer per source or element.

The generator is SplitMix64 (Steele, Lea and Flood, 2014): a mixing function of a counter that
advances by `COUNTER_INCREMENT`. The initial counters come from NumPy's SeedSequence.
"""

import math
from enum import IntEnum, unique

import numpy as np

from netstrata.common.arrays import IntArray
from netstrata.common.jit import jit_inline

COUNTER_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
HALF_WORD_BITS = np.uint64(32)
LOW_WORD_MASK = np.uint64(0xFFFFFFFF)

# Identifies a run: its `StreamPurpose`, its task, and its offset within the task.
type StreamKey = tuple[int, ...]

# For each of 256 equal intervals of [1, 2): the reciprocal and the logarithm of its midpoint.
_MIDPOINTS = 1 + (np.arange(256) + 0.5) / 256
_LOG_TABLE = np.column_stack([1 / _MIDPOINTS, np.log(_MIDPOINTS)])


@unique
class StreamPurpose(IntEnum):
    """The first item of a stream key. Keys that differ in it give independent streams."""

    PATH_SAMPLING = 0
    CHANNEL = 1
    PILOT = 2
    REPLICATION = 3
    FAILURE_SCREENING = 5
    SLOW_TRAFFIC = 9
    OVERFLOW = 11


def spawn_streams(seed: int, key: StreamKey, count: int) -> IntArray:
    """Generate the initial counters of independent streams.

    Args:
        seed: The user's seed.
        key: The identifier of the run.
        count: The number of streams.
    """
    return np.random.SeedSequence(seed, spawn_key=key).generate_state(count, np.uint64)


@jit_inline
def advance_counter(owner: np.void) -> np.uint64:
    """Advance the `stream` counter of the record `owner`, and return its new value."""
    owner["stream"] += COUNTER_INCREMENT
    return owner["stream"]


@jit_inline
def draw_bits(counter: np.uint64) -> np.uint64:
    """Draw the 64 random bits of `counter`."""
    bits = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@jit_inline
def draw_uniform(counter: np.uint64) -> float:
    """Draw the uniform variate in [0, 1) of `counter`."""
    return float(np.int64(draw_bits(counter) >> np.uint64(11))) * 2.0**-53


@jit_inline
def draw_exponential(counter: np.uint64) -> float:
    """Draw the exponential variate with mean 1 of `counter`."""
    return convert_to_exponential(draw_bits(counter) >> np.uint64(11), 53)


@jit_inline
def convert_to_exponential(integer: np.uint64, bit_count: int) -> float:
    """Convert a uniform `integer` of `bit_count` bits, at most 53, to an exponential of mean 1.

    It is minus the logarithm of the uniform variate, to within 1e-8, from a table and a short
    series: a call to `log` would be a third of the cost of a message.
    """
    bits = np.float64(np.int64(integer) | 1).view(np.uint64)
    mantissa = np.uint64(bits & np.uint64(2**52 - 1) | np.uint64(1023 << 52)).view(np.float64)
    row = (bits >> np.uint64(44)) & np.uint64(255)
    offset = mantissa * _LOG_TABLE[row, 0] - 1
    exponent = 1023 + bit_count - np.int64(bits >> np.uint64(52))
    return abs(float(exponent * math.log(2) - _LOG_TABLE[row, 1] - offset + offset * offset / 2))
