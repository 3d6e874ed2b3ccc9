"""Range checks for the arguments of public functions."""

import math
from numbers import Integral, Real

from netstrata.common.errors import InputError


def require_between(name: str, value: object, low: float, high: float, hint: str) -> None:
    """Raise `InputError` unless an argument is a number in an open interval.

    Args:
        name: The parameter's name, for the error message.
        value: The argument.
        low: The exclusive lower bound.
        high: The exclusive upper bound, which may be infinite.
        hint: The remedy that ends the error message.
    """
    if not isinstance(value, Real) or not low < _convert_to_float(value) < high:
        bounds = f"above {low}" if high == math.inf else f"between {low} and {high}"
        raise InputError(f"{name} is {value!r}, but must be a number {bounds}: {hint}.")


def _convert_to_float(value: Real) -> float:
    """Return NaN for an integer beyond the range of a float, so that it fails every comparison."""
    try:
        return float(value)
    except OverflowError:
        return math.nan


def require_integer(name: str, value: object, minimum: int) -> None:
    """Raise `InputError` for the parameter `name` unless `value` is an integer >= `minimum`."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} is {value!r}, but must be a whole number, {minimum} or more.")


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Raise `InputError` for the parameter `name` unless `value` is one of `choices`."""
    if value not in choices:
        raise InputError(f"{name} is {value!r}, but must be {' or '.join(choices)}.")
