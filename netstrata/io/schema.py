"""The keys of each record of a study file, and the valid range of each number."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from netstrata.common import units
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.errors import InputError
from netstrata.common.text import quote_value, suggest_alternative


@dataclass(frozen=True)
class NumericField:
    """The unit and valid range of a number.

    Attributes:
        quantity: Its units.
        minimum: The lower bound, in base units.
        strict: Whether `minimum` itself is invalid.
        magnitudes: The inclusive range of positive values, in base units.
    """

    quantity: units.Quantity
    minimum: float = 0.0
    strict: bool = False
    magnitudes: tuple[float, float] = (0.0, math.inf)

    def is_below_minimum(self, values: FloatArray | float) -> BoolArray | bool:
        """Test whether `values` violate `minimum`."""
        return values <= self.minimum if self.strict else values < self.minimum

    def is_out_of_range(self, values: FloatArray | float) -> BoolArray | bool:
        """Test whether `values` violate `magnitudes`."""
        minimum, maximum = self.magnitudes
        return ((values > 0) & (values < minimum)) | (values > maximum)

    def parse_value(self, cell: object, location: str, default_unit: str = "") -> float:
        """Parse and validate one value, and return it in base units.

        Args:
            cell: A number, or text with an optional unit.
            location: The prefix of an error message.
            default_unit: The unit of a value that names none (default: the base unit).
        """
        try:
            value = self.quantity.parse_value(cell, default_unit)
        except InputError as error:
            raise InputError(f"{location} {error}") from None
        if self.is_below_minimum(value):
            limit = f"more than {self.minimum:g}" if self.strict else f"{self.minimum:g} or more"
            raise InputError(f"{location} {quote_value(cell)} is too small. Make it {limit}.")
        if self.is_out_of_range(value):
            minimum, maximum = self.magnitudes
            raise InputError(
                f"{location} {quote_value(cell)} is outside the supported range of {minimum:g} to "
                f"{maximum:g}. Check its unit."
            )
        return value


# Within these ranges, the moments of service and waiting times stay within float64.
_SCALE_RANGE = (1e-12, 1e24)
_DEMAND_RATE_RANGE = (1e-50, 1e24)
MAX_TIME = 1e9  # seconds
MAX_MEMBER_COUNT = 256
_BUNDLE_NOTATIONS = [
    re.compile(pattern.replace("x", "[xX*\N{MULTIPLICATION SIGN}]"))
    for pattern in (
        r"\s*(?P<members>\d+)\s*x\s*(?P<speed>[\d.].*)",
        r"(?P<speed>[\d.]+\s*[a-zA-Z/]+)\s*x\s*(?P<members>\d+)\s*",
    )
]

NUMERIC_FIELDS = {
    "service_rate": NumericField(units.MESSAGE_RATE, strict=True, magnitudes=_SCALE_RANGE),
    "mass": NumericField(units.DIMENSIONLESS),
    "lon": NumericField(units.ANGLE, -math.inf),
    "lat": NumericField(units.ANGLE, -math.inf),
    "capacity": NumericField(units.RATE, strict=True, magnitudes=_SCALE_RANGE),
    "delay": NumericField(units.TIME, magnitudes=(0.0, MAX_TIME)),
    "length": NumericField(units.LENGTH, magnitudes=(0.0, 1e12)),
    "weight": NumericField(units.DIMENSIONLESS),
    "members": NumericField(units.DIMENSIONLESS, 1, magnitudes=(1, MAX_MEMBER_COUNT)),
    "loss": NumericField(units.FRACTION),
    "overhead": NumericField(units.SIZE, magnitudes=(0.0, 1e9)),
    "rate": NumericField(units.RATE, magnitudes=_DEMAND_RATE_RANGE),
    "bytes": NumericField(units.SIZE, strict=True, magnitudes=_SCALE_RANGE),
    "weights": NumericField(units.DIMENSIONLESS),
    "deadline": NumericField(units.TIME, strict=True, magnitudes=(0.0, MAX_TIME)),
    "buffer": NumericField(units.BUFFER_SIZE, strict=True),
    "priority": NumericField(units.DIMENSIONLESS),
    "load": NumericField(units.FRACTION, strict=True, magnitudes=_SCALE_RANGE),
}
# Columns that only tables and graphs have, from which a link's capacity and delay are derived.
NUMERIC_FIELDS["member_capacity"] = NUMERIC_FIELDS["capacity"]
NUMERIC_FIELDS["round_trip_delay"] = NUMERIC_FIELDS["delay"]


def split_bundle_notation(cell: object) -> tuple[str | None, object]:
    """Split `2x10G` into a member count and a member's speed. Any other cell has no count."""
    for pattern in _BUNDLE_NOTATIONS if isinstance(cell, str) else ():
        if match := pattern.fullmatch(str(cell)):
            return match["members"], match["speed"]
    return None, cell


def read_capacity(cell: object, location: str) -> tuple[float, int | None]:
    """Parse `cell` as a total in bit/s, and a member count if it is written as `2x10G`.

    An error begins with `location`.
    """
    count, speed = split_bundle_notation(cell)
    capacity = NUMERIC_FIELDS["capacity"].parse_value(speed, location)
    if count is None:
        return capacity, None
    members = int(NUMERIC_FIELDS["members"].parse_value(count, f"{location}: members"))
    return members * capacity, members


class BufferLimit(NamedTuple):
    """The capacity of one buffer. At most one of the limits is finite.

    Attributes:
        messages: Maximum number of messages.
        bytes: Maximum total size.
        seconds: Maximum total size, as a transmission time.
    """

    messages: float = math.inf
    bytes: float = math.inf
    seconds: float = math.inf


def read_buffer_limit(cell: object, location: str, default_unit: str = "") -> BufferLimit:
    """Parse a message count, size or time. The parameters are as in `NumericField.parse_value`."""
    value = NUMERIC_FIELDS["buffer"].parse_value(cell, location, default_unit)
    unit = units.split_unit(cell)[1] if isinstance(cell, str) else ""
    if (unit or default_unit) and units.SIZE.has_unit(unit or default_unit):
        return BufferLimit(bytes=value)
    if (unit or default_unit) and units.TIME.has_unit(unit or default_unit):
        return BufferLimit(seconds=value)
    if not value.is_integer():
        raise InputError(
            f"{location} {quote_value(cell)} is not a whole number. {units.BUFFER_SIZE.hint}"
        )
    return BufferLimit(messages=value)


def read_list(value: object, key: str, location: str) -> tuple[float, ...]:
    """Parse the list `value` by `NUMERIC_FIELDS[key]`. An error begins with `location`."""
    if not isinstance(value, list | tuple):
        raise InputError(f"{location} must be a list of numbers, not {quote_value(value)}.")
    return tuple(NUMERIC_FIELDS[key].parse_value(cell, location) for cell in value)


def read_choice(value: object, choices: Collection[str], location: str) -> str:
    """Match `value` to one of `choices`, ignoring case. An error begins with `location`."""
    if isinstance(value, str) and value.strip().lower() in choices:
        return value.strip().lower()
    hint = suggest_alternative(value, choices)
    raise InputError(f"{location} {quote_value(value)} is unknown. {hint}")


@dataclass(frozen=True)
class RecordSchema:
    """The keys of one type of record.

    Attributes:
        required: Keys that must be present.
        optional: Keys that may be present.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()

    @property
    def known_keys(self) -> tuple[str, ...]:
        return (*self.required, *self.optional)

    def get_validation_error(self, key: object) -> str | None:
        """Return the error message for `key`, or None if the key is valid."""
        if key not in self.known_keys:
            return f"unknown key {quote_value(key)}. {suggest_alternative(key, self.known_keys)}"
        return None

    def check_keys(self, keys: Collection[object], location: str) -> None:
        """Raise an error that begins with `location` if `keys` has an unknown or missing key."""
        for key in keys:
            if message := self.get_validation_error(key):
                raise InputError(f"{location}: {message}")
        for key in self.required:
            if key not in keys:
                raise InputError(f"{location}: {format_missing_key(key)}")


def format_missing_key(key: str) -> str:
    """Format the error message for the absent required `key`."""
    return f"{key!r} is missing. Add it."


STUDY = RecordSchema(
    ("links",), ("name", "directed", "routing", "nodes", "demands", "traffic", "link_defaults")
)
DEMAND_FILE = RecordSchema(("demands",), STUDY.known_keys)
NODE = RecordSchema(("name",), ("service_rate", "buffer", "overflow", "mass", "lon", "lat"))
LINK = RecordSchema(
    ("source", "target"),
    (
        *("capacity", "delay", "length", "weight", "buffer", "overflow", "discipline", "weights"),
        *("members", "loss", "overhead", "srlg", "direction"),
    ),
)
LINK_DEFAULTS = RecordSchema((), LINK.optional)
DEMAND = RecordSchema(("source", "target", "rate"), ("traffic", "path", "name"))
TRAFFIC = RecordSchema((), ("size", "arrivals", "priority", "deadline"))
SIZE_KINDS = {
    "fixed": RecordSchema(("kind", "bytes")),
    "exponential": RecordSchema(("kind", "bytes")),
    "table": RecordSchema(("kind", "bytes", "weights")),
    "imix": RecordSchema(("kind",)),
}
ROUTING_MODES = ("shortest", "ecmp")
ONE_WAY = "one-way"
TWO_WAY = "two-way"
DIRECTIONS = (ONE_WAY, TWO_WAY)
