"""The standard methods. Stored runs rely on their results, which must not change."""

import builtins
import hashlib
import math
import statistics
from collections.abc import Sequence
from typing import Any

from modelsynth.methods.definition import method
from modelsynth.values import Value, validate_index


@method
def abs(x: float) -> float:
    """The absolute value of x."""
    return builtins.abs(x)


@method
def floor(x: float) -> int:
    """The largest integer that is at most x."""
    return math.floor(x)


@method
def ceil(x: float) -> int:
    """The smallest integer that is at least x."""
    return math.ceil(x)


@method
def sqrt(x: float) -> float:
    """The square root of x."""
    return math.sqrt(x)


@method
def exp(x: float) -> float:
    """e to the power of x."""
    return math.exp(x)


@method
def log(x: float) -> float:
    """The natural logarithm of x."""
    return math.log(x)


@method
def sin(x: float) -> float:
    """The sine of x radians."""
    return math.sin(x)


@method
def cos(x: float) -> float:
    """The cosine of x radians."""
    return math.cos(x)


@method
def min(first: Any, *others: float) -> float:
    """The minimum of a list, or of several numbers."""
    return builtins.min(first, *others)


@method
def max(first: Any, *others: float) -> float:
    """The maximum of a list, or of several numbers."""
    return builtins.max(first, *others)


@method
def sum(numbers: Sequence[float]) -> float:
    """The sum of a list. True counts as 1."""
    return builtins.sum(numbers)


@method
def len(items: Sequence[Value]) -> int:
    """The length of a list."""
    return builtins.len(items)


@method
def argmax(numbers: Sequence[float]) -> int:
    """The index of the first maximum in a list."""
    return numbers.index(builtins.max(numbers))


@method
def repeat(value: Value, count: int) -> tuple[Value, ...]:
    """A list of `count` copies of `value`; `count` is at most 1,000,000."""
    if not 0 <= count <= 1_000_000:
        raise ValueError(f"count is {count}, but must be from 0 to 1,000,000")
    return (value,) * count


@method
def put(items: Sequence[Value], index: int, value: Value) -> tuple[Value, ...]:
    """A copy of `items` with `value` at `index`, which counts from 0."""
    index = validate_index(items, index)
    return (*items[:index], value, *items[index + 1 :])


@method
def uniform(seed: Value) -> tuple[float, int]:
    """A uniform variate in (0, 1) from `seed`, and the next seed."""
    bits = hashlib.blake2b(ascii(seed).encode(), digest_size=16).digest()
    return ((int.from_bytes(bits[:8]) >> 12) + 0.5) / 2**52, int.from_bytes(bits[8:]) >> 11


@method
def exponential(seed: Value, mean: float) -> tuple[float, int]:
    """An exponential variate with this `mean`, and the next seed."""
    if not mean >= 0:
        raise ValueError(f"mean is {mean}, but must be non-negative")
    probability, next_seed = uniform(seed)
    return -mean * math.log(probability), next_seed


@method
def normal(seed: Value, mean: float, deviation: float) -> tuple[float, int]:
    """A normal variate with this `mean` and standard `deviation`, and the next seed."""
    probability, next_seed = uniform(seed)
    return mean + deviation * statistics.NormalDist().inv_cdf(probability), next_seed
