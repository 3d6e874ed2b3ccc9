"""Parsing and formatting of numbers with units."""

import math
import re
import string
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from numbers import Real

from netstrata.common.errors import InputError
from netstrata.common.text import quote_value

_UNIT_CHARACTERS = string.ascii_letters + string.whitespace + "/%\xb5\u03bc\xa0\u202f\xb0"
_BITS_OR_BYTES = re.compile("B(?!(?i:it|yte|e$))")
_PREFIXES = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_BINARY_PREFIXES = {"Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30}
# The micro sign and the Greek letter look alike.
_SUBMULTIPLE_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "\xb5": 1e-6, "\u03bc": 1e-6, "n": 1e-9}
_SPELLED_PREFIXES = {"kilo": 1e3, "mega": 1e6, "giga": 1e9, "tera": 1e12}
_LOWERCASE_PREFIXES = {key.lower(): scale for key, scale in _PREFIXES.items()} | _SPELLED_PREFIXES
_PER_SECOND = re.compile(r"(?:/|per)s(?:ec(?:ond)?)?$")


@dataclass(frozen=True, eq=False)
class Quantity:
    """A physical quantity.

    Attributes:
        units: The conversion factor from each unit to the base unit.
        hint: The sentence of an error message that says how to write a value.
    """

    units: dict[str, float]
    hint: str

    def get_conversion_factor(self, unit: str) -> float:
        """Get the factor of `unit`, in any case unless a capital B is ambiguous (bits or bytes)."""
        if unit in self.units:
            return self.units[unit]
        if _BITS_OR_BYTES.search(unit):
            raise KeyError(unit)
        return self.units[_normalize_unit(unit)] if unit else 1.0

    def is_ambiguous_unit(self, unit: str) -> bool:
        """Return whether `unit` can mean bits or bytes, as `GB/S` can."""
        return not self.has_unit(unit) and self.has_unit(unit.lower())

    def resolve_unit(self, unit: str, default_unit: str) -> str:
        """Return `unit`, or else `default_unit`, which also decides between bits and bytes."""
        if not (unit and default_unit and self.is_ambiguous_unit(unit)):
            return unit or default_unit
        if _BITS_OR_BYTES.search(default_unit) or "byte" in default_unit.lower():
            return _BITS_OR_BYTES.split(unit)[0].lower() + "byte/s"
        return unit.lower()

    def has_unit(self, unit: str) -> bool:
        """Return whether `unit` is valid for this quantity."""
        try:
            return bool(self.get_conversion_factor(unit))
        except KeyError:
            return False

    def parse_value(self, cell: object, default_unit: str = "") -> float:
        """Parse a finite value, and convert it to the base unit.

        Args:
            cell: A number, or text with an optional unit.
            default_unit: The unit of a value that names none. Default: the base unit.
        """
        try:
            if isinstance(cell, str):
                digits, unit = split_unit(cell)
                value = float(digits) * (
                    self.units.get(unit or default_unit)
                    or self.get_conversion_factor(self.resolve_unit(unit, default_unit))
                )
            elif isinstance(cell, float | int | Real | Decimal) and not isinstance(cell, bool):
                value = float(cell) * self.get_conversion_factor(default_unit)
            else:
                value = math.nan
        except KeyError as error:
            unit = quote_value(error.args[0])
            raise InputError(
                f"{quote_value(cell)} has an unknown unit, {unit}. {self.hint}"
            ) from None
        except (ValueError, OverflowError):
            value = math.nan
        if math.isfinite(value):
            return value
        if isinstance(cell, str) and "," in cell:
            raise InputError(
                f"{quote_value(cell)} has a comma, which can mark thousands or decimals. "
                "Write 1500 or 1.5, with no comma."
            )
        raise InputError(f"{quote_value(cell)} is not a finite number. {self.hint}")


def split_unit(text: str) -> tuple[str, str]:
    """Split `text` into its number and its unit."""
    digits = text.rstrip(_UNIT_CHARACTERS)
    return digits, text[len(digits) :].strip()


@lru_cache(maxsize=256)
def _normalize_unit(unit: str) -> str:
    """Convert `unit` to lowercase without spaces, and `per second` to `/s`."""
    return _PER_SECOND.sub("/s", re.sub(r"[\s_-]", "", unit.lower()))


def _add_prefixes(prefixes: dict[str, float], names: str, factor: float = 1.0) -> dict[str, float]:
    return {p + name: scale * factor for p, scale in prefixes.items() for name in names.split()}


_BIT_RATES = _add_prefixes(_PREFIXES, "b/s bps bit/s bits/s bit b/sec bit/sec")
RATE = Quantity(
    {unit.lower(): factor for unit, factor in _BIT_RATES.items()}
    | _BIT_RATES
    | {prefix: scale for prefix, scale in _PREFIXES.items() if prefix}
    | _add_prefixes(_PREFIXES | _BINARY_PREFIXES, "B/s Bps byte/s bytes/s Byte/s B/sec", 8)
    | _add_prefixes(_LOWERCASE_PREFIXES, "bit bits bit/s bits/s bitps")
    | _add_prefixes(_LOWERCASE_PREFIXES, "byte/s bytes/s", 8)
    | {prefix + "b": scale for prefix, scale in _PREFIXES.items() if prefix.isupper()}
    | dict.fromkeys(("ge", "gbe", "gige", "gig"), 1e9),
    "Give bit/s, or text such as '10 Gb/s' (bits) or '125 MB/s' (bytes).",
)
TIME = Quantity(
    _add_prefixes(_SUBMULTIPLE_PREFIXES, "s sec secs")
    | _add_prefixes({"": 1.0, "milli": 1e-3, "micro": 1e-6, "nano": 1e-9}, "s sec second seconds")
    | dict.fromkeys(("min", "minute", "minutes"), 60.0),
    "Give seconds, or text in s, ms, us or ns, such as '2 ms'.",
)
SIZE = Quantity(
    _add_prefixes(_PREFIXES | _BINARY_PREFIXES, "B byte bytes")
    | _add_prefixes(_PREFIXES, "bit bits", 1 / 8)
    | _add_prefixes(_LOWERCASE_PREFIXES, "byte bytes octets")
    | _add_prefixes(_LOWERCASE_PREFIXES, "bit bits", 1 / 8),
    "Give bytes, or text in B, kB, KiB or bit, such as '1.5 kB'.",
)
BUFFER_SIZE = Quantity(
    SIZE.units
    | TIME.units
    | dict.fromkeys(("message", "messages", "packet", "packets", "pkts"), 1.0),
    "Give a number of packets, a size such as '512 kB', or a time such as '10 ms'.",
)
LENGTH = Quantity(
    _add_prefixes({"": 1e-3, "k": 1.0, "kilo": 1.0}, "m meter meters metre metres")
    | dict.fromkeys(("mi", "mile", "miles"), 1.609344)
    | dict.fromkeys(("ft", "feet"), 0.3048e-3),
    "Give kilometers, or text in km, m or mi.",
)
MESSAGE_RATE = Quantity(
    {"/s": 1.0, "messages/s": 1.0, "packets/s": 1.0} | _add_prefixes(_PREFIXES, "pps"),
    "Give packets per second, or text such as '50 kpps'.",
)
FRACTION = Quantity(
    dict.fromkeys(("%", "percent", "pct"), 0.01), "Give a fraction, such as 0.8 or '80%'."
)
ANGLE = Quantity(dict.fromkeys(("deg", "degrees", "\xb0"), 1.0), "Give decimal degrees.")
DIMENSIONLESS = Quantity({}, "Give a plain number.")


def format_time(seconds: float) -> str:
    """Format `seconds` with three significant digits, as `1.50 ms` or `120 us`."""
    return _format_quantity(seconds, {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}, "s")


def format_rate(bits_per_second: float) -> str:
    """Format `bits_per_second` with three significant digits, as `2.50 Gb/s`."""
    units = {"b/s": 1.0, "kb/s": 1e3, "Mb/s": 1e6, "Gb/s": 1e9, "Tb/s": 1e12}
    return _format_quantity(bits_per_second, units, "b/s")


def _format_quantity(value: float, units: dict[str, float], base_unit: str) -> str:
    """Format `value` in the largest unit that it reaches. `units` is in ascending order."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g} {base_unit}"
    rounded = float(f"{value:.3g}")  # first, so that 999.6 us becomes 1.00 ms
    candidates = [unit for unit, factor in units.items() if factor <= abs(rounded)]
    unit = candidates[-1] if candidates else next(iter(units))
    return f"{Decimal(f'{rounded / units[unit]:.2e}'):f} {unit}"
