"""The properties of the traffic classes as arrays, cached because every channel needs them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import FloatArray
from netstrata.network.study import TrafficClass

MIN_EXPONENTIAL_FRACTION = 1 / 64  # of the mean: the effective minimum of an exponential variate


class ClassProperties(NamedTuple):
    """The last axis of each array is the traffic class.

    Attributes:
        size_moments: The first three moments of the size in bytes, on a leading axis.
        min_size: A lower bound on almost all sizes, in bytes.
        batch_position: The mean number of messages before a given one in its burst.
        is_dedicated: Whether each demand needs a source of its own.
        is_modulated: Whether any class has rate-modulated sources.
    """

    size_moments: FloatArray
    min_size: FloatArray
    batch_position: FloatArray
    is_dedicated: list[bool]
    is_modulated: bool


@lru_cache(16)
def tabulate_class_properties(traffic: tuple[TrafficClass, ...]) -> ClassProperties:
    """Tabulate the classes in `traffic`. The arrays are shared, so do not modify them."""
    sizes = [each.size for each in traffic]
    fractions = [MIN_EXPONENTIAL_FRACTION if size.kind == "exponential" else 1 for size in sizes]
    return ClassProperties(
        size_moments=np.array([[size.compute_moment(n) for size in sizes] for n in (1, 2, 3)]),
        min_size=np.multiply([min(size.bytes) for size in sizes], fractions),
        batch_position=np.array([each.arrivals.mean_length - 1 for each in traffic]),
        is_dedicated=[each.arrivals.requires_dedicated_source for each in traffic],
        is_modulated=any(each.arrivals.model.approximate_modulation for each in traffic),
    )
