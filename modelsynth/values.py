"""The values of characteristics: immutable, and stored without loss."""

from collections.abc import Sized
from typing import Any

import numpy as np

type Value = bool | int | float | str | tuple[Value, ...]

_MAX_INTEGER_BITS = 1024


def convert_to_value(value: Any) -> Value:
    """Convert a Python object to an immutable value, so that no method can mutate the state.

    Args:
        value: A number, boolean or string, or a nested list, tuple or NumPy array of those.

    Raises:
        TypeError: If `value` has another type.
        OverflowError: If an integer exceeds 1,024 bits.
    """
    value_type = type(value)
    if value_type is float or value_type is bool or value_type is str:
        return value
    if value_type is int:
        if value.bit_length() > _MAX_INTEGER_BITS:
            raise OverflowError(f"an integer exceeds {_MAX_INTEGER_BITS} bits")
        return value
    if isinstance(value, tuple | list):
        return tuple(map(convert_to_value, value))
    if isinstance(value, np.ndarray | np.number | np.bool_ | np.str_):
        return convert_to_value(value.tolist())
    raise TypeError(f"a value must be a number, boolean, string or list, not {value_type.__name__}")


def validate_index(items: Sized, index: float) -> int:
    """Return `index` into `items` as an int. Unlike Python, accept 2.0 and reject -1."""
    if index != int(index) or not 0 <= index < len(items):
        raise IndexError(f"index {index} is invalid for a list of length {len(items)}")
    return int(index)
