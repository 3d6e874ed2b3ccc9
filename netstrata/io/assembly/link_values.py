"""The numeric fields and shared-risk groups of link records, and the `link_defaults` table."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd

from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.errors import InputError
from netstrata.common.text import normalize_name, quote_value
from netstrata.common.units import format_rate, split_unit
from netstrata.io import schema
from netstrata.io.assembly import columns
from netstrata.io.assembly.queues import read_disciplines
from netstrata.io.raw_study import RawTable, RawValue
from netstrata.network.study import ObjectArray

_CAPACITY_TOLERANCE = 0.01  # relative: a table may round a bundle's total


class LinkValues(NamedTuple):
    """By record, the fields of `Links` in base units, and `length` in km. NaN is missing."""

    capacity: FloatArray
    members: FloatArray
    delay: FloatArray
    length: FloatArray
    weight: FloatArray
    loss: FloatArray
    overhead: FloatArray

    def fill_missing(self, defaults: "LinkValues") -> "LinkValues":
        """Replace each NaN by the value in `defaults`, which has one record."""
        pairs = zip(self, defaults, strict=True)
        return LinkValues(*(np.where(np.isnan(own), default, own) for own, default in pairs))


def parse_link_values(table: RawTable) -> LinkValues:
    """Parse the numeric fields of `table`."""
    delay, round_trip, length, weight, loss, overhead = (
        columns.parse_numbers(table, key)
        for key in ("delay", "round_trip_delay", "length", "weight", "loss", "overhead")
    )
    _require_all(
        table, ~(loss >= 1), "loss", "is not below 1. Give a fraction, or a percentage as '2%'."
    )
    delay = np.where(np.isnan(delay), round_trip / 2, delay)
    return LinkValues(*_parse_bundles(table), delay, length, weight, loss, overhead)


def split_bundle_cells(table: RawTable) -> tuple[RawTable, FloatArray]:
    """Replace each capacity such as `2x10G` in `table` by `10G`, and return the counts or NaN."""
    cells = columns.get_cells(table, "capacity")
    texts = {cell for cell in cells.tolist() if isinstance(cell, str)}
    if not any(schema.split_bundle_notation(text)[0] for text in texts):
        return table, np.full(len(table), np.nan)
    counts, speeds = zip(*map(schema.split_bundle_notation, cells), strict=True)
    table = replace(table, cells=table.cells.assign(capacity=np.fromiter(speeds, object)))
    count_table = replace(table, cells=table.cells.assign(members=counts))
    return table, columns.parse_numbers(count_table, "members")


def apply_link_defaults(values: LinkValues, defaults: RawTable) -> LinkValues:
    """Fill the missing `values` from `defaults`. A capacity's `2x` applies only along with it."""
    default_values = parse_link_values(defaults)
    if not columns.has_value(defaults, "members").any():
        members = np.where(np.isnan(values.capacity), default_values.members, np.nan)
        default_values = default_values._replace(members=members)
    return values.fill_missing(default_values)


def _parse_bundles(table: RawTable) -> tuple[FloatArray, FloatArray]:
    """Parse each link's total capacity and member count, from any two of them and member speed."""
    speeds, counts = split_bundle_cells(table)
    capacity = columns.parse_numbers(speeds, "capacity") * np.nan_to_num(counts, nan=1)
    members = columns.parse_numbers(table, "members")
    _require_all(table, ~(members % 1 > 0), "members", "is not a whole number.")
    _require_all(
        table, ~(abs(members - counts) > 0), "members", "differs from the count in 'capacity'."
    )
    members = np.fmax(members, counts)
    speed = columns.parse_numbers(table, "member_capacity")
    implied_members = np.clip(np.round(capacity / speed), 1, schema.MAX_MEMBER_COUNT)
    members = np.where(np.isnan(members), implied_members, members)
    total = speed * np.nan_to_num(members, nan=1)
    if (is_inconsistent := abs(total / capacity - 1) > _CAPACITY_TOLERANCE).any():
        row = columns.find_first_index(is_inconsistent)
        raise table.make_error(
            row,
            f"{members[row]:g} members of {format_rate(speed[row])} do not sum to the capacity, "
            f"{format_rate(capacity[row])}. Correct the row, or ignore the members' speed with "
            '`column="member_capacity="`.',
        )
    return np.where(np.isnan(capacity), total, capacity), members


def _require_all(table: RawTable, is_valid: BoolArray, key: str, message: str) -> None:
    if not is_valid.all():
        row = columns.find_first_index(~is_valid)
        cell = quote_value(columns.get_cells(table, key)[row])
        raise table.make_error(row, f"{key} {cell} {message}")


def parse_risk_groups(table: RawTable) -> ObjectArray:
    """Parse the `srlg` of each record of `table`, a name or a list of names, as a tuple."""
    cells = columns.get_cells(table, "srlg")
    groups = np.empty(len(table), object)
    groups.fill(())
    for row in np.flatnonzero(columns.has_value(table, "srlg")):
        items = cells[row] if isinstance(cells[row], list | tuple) else [cells[row]]
        if any(isinstance(item, bool) or not isinstance(item, str | Integral) for item in items):
            message = f"srlg {quote_value(cells[row])} is not a name or a list of names."
            raise table.make_error(row, message)
        groups[row] = tuple(dict.fromkeys(filter(None, map(normalize_name, items))))
    return groups


def read_link_defaults(entry: RawValue | None, origin: str) -> RawTable:
    """Convert the `link_defaults` `entry` of the input `origin` to a table of one record."""
    value, location = entry or RawValue({}, origin)
    if not isinstance(value, Mapping):
        raise InputError(f"{location} must be a record of link fields, not {quote_value(value)}.")
    schema.LINK_DEFAULTS.check_keys(value, location)
    table = RawTable.from_records([value], location, "record")
    # Validated here, an error names the defaults and not the first link that takes them.
    if value.get("buffer") is not None:
        schema.read_buffer_limit(value["buffer"], f"{location}: buffer")
    read_disciplines(table)
    return table


def fill_text_defaults(table: RawTable, defaults: RawTable) -> RawTable:
    """Fill the missing cells of `table` from `defaults`, except for the fields of `LinkValues`."""
    filled = {}
    for key in defaults.cells.columns.difference(LinkValues._fields):
        default = columns.get_cells(defaults, key).astype(object)
        if key == "buffer" and not pd.isna(default[0]) and not split_unit(str(default[0]))[1]:
            default[0] = f"{default[0]} packets"  # the table's column may have another unit
        filled[key] = np.where(
            columns.has_value(table, key), columns.get_cells(table, key), default
        )
    return replace(table, cells=table.cells.assign(**filled)) if filled else table
