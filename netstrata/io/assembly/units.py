"""Unitless numbers in tables and graphs: the unit options, and plausibility in the base unit.

A study file defines its default units, so none of this applies to its records.
"""

from dataclasses import replace

import numpy as np

from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.errors import InputError
from netstrata.common.text import format_count, quote_value
from netstrata.common.units import RATE, format_rate, format_time
from netstrata.io.assembly import columns
from netstrata.io.assembly.link_values import LinkValues, parse_link_values, split_bundle_cells
from netstrata.io.raw_study import RawTable
from netstrata.io.readers.context import UNIT_OPTIONS, ReadContext, format_column_option
from netstrata.network.geography import FIBER_DELAY_PER_KM

_BASE_UNITS = {"rate_unit": "bit/s", "delay_unit": "seconds"}
_MIN_CAPACITY = 9600  # bit/s: a serial line
_MAX_CAPACITY = 1e13  # bit/s: about one fiber's
_MAX_DELAY = 0.4  # seconds: more than a geostationary hop
_MAX_MEDIAN_DELAY = 0.15  # seconds: more than fiber to the antipodes
_MAX_LENGTH = 40_000  # km: around the Earth, or up to a geostationary orbit
# A wrong unit is a factor of 1,000 or, for miles, 0.62. A real route is longer than the direct one.
_MAX_DETOUR = 100
_MIN_DETOUR = 0.7
_MIN_DISTANCE = 0.01  # km: coordinates are no more precise
_MIN_DELAY_DISTANCE = 10  # km: over less, equipment can add more delay than the fiber
# Megabits that are read as bits make the largest demand at most about 1e-6 of the largest link.
_MIN_RATE_TO_CAPACITY = 2e-6
_MAX_RATE_TO_CAPACITY = 1000
_MIN_RATE = 1000  # bit/s, where no capacity is known


def parse_checked_links(
    table: RawTable, distances: FloatArray, context: ReadContext, notes: list[str]
) -> tuple[LinkValues, BoolArray]:
    """Parse the numeric fields of links, and reject unitless ones that are implausible.

    Args:
        table: The link records.
        distances: The great-circle distance between each record's ends in km, or NaN.
        context: The reading options.
        notes: Receives the assumptions.

    Returns:
        The values, and whether each capacity is assumed to be in bit/s.
    """
    keys = [key for key in UNIT_OPTIONS if key in table.titles and key not in table.default_units]
    units = {key: unit for key in keys if (unit := context.get_unit(key))}
    speeds, _ = split_bundle_cells(table)
    unitless = {key: _find_unitless(speeds, key) for key in keys}
    if "capacity" in units and _is_in_base_unit(speeds, unitless["capacity"], units["capacity"]):
        del units["capacity"]
    values = parse_link_values(replace(table, default_units=table.default_units | units))
    notes += [note for key in keys for note in _describe_unit(table, key, unitless[key], units)]
    if "round_trip_delay" in table.titles:
        notes.append(
            f"Where it is the only delay, half of {table.titles['round_trip_delay']!r} is used."
        )

    lengths = np.where(np.isnan(distances), values.length, distances)
    problems = []
    is_assumed = np.zeros(len(table), bool)
    for key in (key for key in keys if key not in units and unitless[key].any()):
        rows = unitless[key]
        numbers = columns.parse_numbers(speeds, key)[rows]
        if key == "length":
            problem = _check_lengths(numbers, distances[rows])
        elif UNIT_OPTIONS[key] == "delay_unit":
            problem = _check_delays(numbers, lengths[rows])
        else:
            problem = _check_capacities(numbers)
            is_assumed |= rows
        if problem:
            problems.append(f"{quote_value(table.titles[key])} has no unit, and {problem}")
    if problems:
        raise InputError(f"{table.origin}: {' '.join(problems)} A unit can also go in the title.")
    return values, is_assumed


def parse_checked_rates(
    table: RawTable,
    capacity: FloatArray,
    context: ReadContext,
    notes: list[str],
    *,
    is_scaled: bool,
) -> FloatArray:
    """Parse the rates of demands in bit/s, and reject unitless ones that are implausible.

    Args:
        table: The demand records.
        capacity: Each link's capacity in bit/s, or NaN.
        context: The reading options.
        notes: Receives the assumptions.
        is_scaled: Whether the demands will be scaled to a target utilization.
    """
    if "rate" not in table.titles or "rate" in table.default_units:
        return columns.parse_numbers(table, "rate", required=True)
    units = {"rate": unit} if (unit := context.get_unit("rate")) else {}
    rate = columns.parse_numbers(replace(table, default_units=units), "rate", required=True)
    is_unitless = _find_unitless(table, "rate")
    largest = rate[is_unitless].max(initial=0)
    max_capacity = np.fmax.reduce(capacity)
    if units and is_unitless.all() and largest > _MAX_RATE_TO_CAPACITY * max_capacity:
        # The option can be meant for the links alone.
        base_rate = columns.parse_numbers(table, "rate")
        if _MIN_RATE_TO_CAPACITY * max_capacity <= base_rate.max() <= max_capacity:
            rate = base_rate
            units = {}
    notes += _describe_unit(table, "rate", is_unitless, units)
    is_known = not np.isnan(max_capacity)
    if units or not largest or (is_scaled and is_known and is_unitless.all()):
        return rate
    if rate.max() > largest >= _MIN_RATE:
        return rate
    if largest < (_MIN_RATE_TO_CAPACITY * max_capacity if is_known else _MIN_RATE):
        comparison = f", on links of up to {format_rate(max_capacity)}" if is_known else ""
        raise InputError(
            f"{table.origin}: the rates have no unit, and in bit/s the largest is only "
            f"{format_rate(largest)}{comparison}. {_suggest_unit('rate_unit', 'Mb/s', 'b/s')} "
            "A unit can also go in the title."
        )
    return rate


def check_assumed_capacities(table: RawTable, capacity: FloatArray, rate: FloatArray) -> None:
    """Reject unitless capacities that the demands exceed by far.

    Args:
        table: The link records.
        capacity: The capacities that are assumed to be in bit/s.
        rate: The demands' rates, in bit/s.
    """
    if len(capacity) and rate.max(initial=0) > _MAX_RATE_TO_CAPACITY * capacity.max():
        raise InputError(
            f"{table.origin}: the capacities have no unit, and in bit/s the largest is only "
            f"{format_rate(capacity.max())}, under a demand of {format_rate(rate.max())}. "
            + _suggest_unit("rate_unit", "Mb/s", "b/s")
        )


def _find_unitless(table: RawTable, key: str) -> BoolArray:
    cells = columns.get_cells(table, key)
    is_present = columns.has_value(table, key)
    if cells.dtype != object:
        return is_present
    is_number = [
        type(cell) is not str or cell.rstrip(" .")[-1:].isdigit() for cell in cells.tolist()
    ]
    return is_present & np.array(is_number, bool)


def _is_in_base_unit(table: RawTable, is_unitless: BoolArray, unit: str) -> bool:
    """Test whether the capacities are plausible only in bit/s, and not in `unit`."""
    numbers = columns.parse_numbers(replace(table, cells=table.cells[is_unitless]), "capacity")
    factor = RATE.get_conversion_factor(unit)
    is_too_large = len(numbers) > 0 and numbers.min() * factor >= _MAX_CAPACITY
    return bool(is_too_large and factor > 1 and numbers.min() >= 1e6)


def _describe_unit(
    table: RawTable, key: str, is_unitless: BoolArray, units: dict[str, str]
) -> list[str]:
    unit = units.get(key) or _BASE_UNITS.get(UNIT_OPTIONS[key])
    if not (unit and is_unitless.any()):
        return []
    values = format_count(int(is_unitless.sum()), f"{key.replace('_', ' ')} value")
    hint = "" if key in units else " A unit can go in the header or in the cell."
    return [f"{table.origin} names no unit for {values}, so the unit is {unit}.{hint}"]


def _suggest_unit(option: str, guess: str, base_unit: str) -> str:
    return f'Give its unit, such as `{option}="{guess}"`, or confirm {base_unit} in the same way.'


def _check_capacities(capacities: FloatArray) -> str:
    if capacities.min() >= _MIN_CAPACITY:
        return ""
    suggestion = _suggest_unit("rate_unit", "Mb/s", "b/s")
    return f"a capacity of {format_rate(capacities.min())} is implausible. {suggestion}"


def _check_delays(delays: FloatArray, lengths: FloatArray) -> str:
    is_long = lengths >= _MIN_DELAY_DISTANCE
    detours = delays[is_long] / (lengths[is_long] * FIBER_DELAY_PER_KM)
    is_too_long = len(detours) > 0 and np.median(detours) > 3 * _MAX_DETOUR
    if not (is_too_long or delays.max() > _MAX_DELAY or np.median(delays) > _MAX_MEDIAN_DELAY):
        return ""
    suggestion = _suggest_unit("delay_unit", "us" if delays.max() > 1e3 * _MAX_DELAY else "ms", "s")
    return f"a delay of {format_time(delays.max())} is implausible. {suggestion}"


def _check_lengths(lengths: FloatArray, distances: FloatArray) -> str:
    rows = np.flatnonzero(distances >= _MIN_DISTANCE)
    if not len(rows):
        problem = f"a length of {lengths.max():,g} km is implausible. "
        return (
            problem + _suggest_unit("length_unit", "m", "km") if lengths.max() > _MAX_LENGTH else ""
        )
    detours = lengths[rows] / distances[rows]
    row = rows[np.argsort(detours)[len(rows) // 2]]
    detour = lengths[row] / distances[row]
    if _MIN_DETOUR <= detour <= _MAX_DETOUR:
        return ""
    problem = f"{lengths[row]:g} cannot be km between nodes {distances[row]:,.4g} km apart."
    if detour < _MIN_DETOUR / 1.609344:
        option = format_column_option("length")
        return f"{problem} Use the coordinates with {option}, or give its unit with `length_unit`."
    return f"{problem} {_suggest_unit('length_unit', 'm' if detour > 1 else 'mi', 'km')}"
