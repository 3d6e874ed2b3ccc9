"""Array type aliases, and grouping by key."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Element types are left open: NumPy's stubs cannot follow them through arithmetic.
type FloatArray = NDArray[Any]
type IntArray = NDArray[Any]
type BoolArray = NDArray[Any]
type RecordArray = NDArray[Any]
type Index = int | np.integer[Any]


def group_by_key(keys: IntArray, values: IntArray | None = None) -> dict[int, IntArray]:
    """Group `values` (default: the row indices) by their non-negative `keys`, in key order."""
    counts = np.bincount(keys)
    unique_keys = np.flatnonzero(counts)
    # NumPy sorts keys of up to 16 bits in linear time.
    order = np.argsort(keys.astype(np.min_scalar_type(len(counts))), kind="stable")
    groups = np.split(
        order if values is None else values[order], np.cumsum(counts[unique_keys])[:-1]
    )
    return dict(zip(unique_keys.tolist(), groups, strict=False))
