"""Vectorized parsing and validation of the columns of a `RawTable`."""

import math
from collections.abc import Callable
from contextlib import suppress
from numbers import Integral

import numpy as np
import pandas as pd

from netstrata.common.arrays import BoolArray, FloatArray, IntArray, RecordArray
from netstrata.common.errors import InputError
from netstrata.common.text import normalize_name, quote_value, suggest_alternative
from netstrata.common.units import RATE, split_unit
from netstrata.io.raw_study import RawTable
from netstrata.io.readers.tables.unit_columns import describe_ambiguous_unit
from netstrata.io.schema import NUMERIC_FIELDS, RecordSchema, format_missing_key, read_choice

# Builds the error for the cell at an index, from a message.
type ErrorFactory = Callable[[int, str], InputError]


def find_first_index(mask: BoolArray) -> int:
    """Find the index of the first true element of `mask`."""
    return int(np.argmax(mask))


def get_cells(table: RawTable, key: str) -> RecordArray:
    """Get the column `key` of `table`, or nulls if there is no such column."""
    return table.cells[key].to_numpy() if key in table.cells else np.full(len(table), None)


def has_value(table: RawTable, key: str) -> BoolArray:
    """Return which records of `table` have a value for `key`."""
    return ~pd.isna(get_cells(table, key))


def check_keys(table: RawTable, schema: RecordSchema) -> None:
    """Raise `InputError` if a record of `table` has a key that is not in `schema`."""
    for key in table.cells.columns.difference(list(table.titles), sort=False):
        if (message := schema.get_validation_error(key)) and (
            is_present := has_value(table, key)
        ).any():
            raise table.make_error(find_first_index(is_present), message)


def parse_numbers(table: RawTable, key: str, *, required: bool = False) -> FloatArray:
    """Parse a numeric column into base units, with NaN for a missing value.

    Args:
        table: The records.
        key: The column, a key of `NUMERIC_FIELDS`.
        required: Raise `InputError` for a missing value. Default: False.
    """
    if key not in table.cells and not required:
        return np.full(len(table), np.nan)
    field = NUMERIC_FIELDS[key]
    quantity = field.quantity
    unit = table.default_units.get(key, "")
    column = get_cells(table, key)

    def parse_cell(cell: object) -> float:
        """Return NaN for a blank cell, and infinity for an invalid one."""
        try:
            return quantity.parse_value(cell, unit)
        except InputError:
            return math.nan if isinstance(cell, str) and not cell.strip() else math.inf

    is_present = has_value(table, key)
    values = np.full(len(table), np.nan)
    is_known_unit = quantity.has_unit(unit)
    if is_known_unit and column.dtype.kind in "fiu":
        values[:] = column * quantity.get_conversion_factor(unit)
    elif is_known_unit and (unitless := _parse_unitless(column[is_present])) is not None:
        values[is_present] = unitless * quantity.get_conversion_factor(unit)
    else:
        values[is_present] = list(map(parse_cell, column[is_present]))
    is_invalid = np.isinf(values) | field.is_below_minimum(values) | field.is_out_of_range(values)
    if is_invalid.any():
        row = find_first_index(is_invalid)
        _check_ambiguous_unit(table, key, row)
        # Parsing the single cell again raises the error that names the cause.
        field.parse_value(column[row], f"{table.format_location(row)}: {key}", unit)
    if required and (is_missing := np.isnan(values)).any():
        raise table.make_error(find_first_index(is_missing), format_missing_key(key))
    return values


def _check_ambiguous_unit(table: RawTable, key: str, row: int) -> None:
    """Name the option that resolves a table's cell such as `10 GB/S`."""
    cell = get_cells(table, key)[row]
    unit = split_unit(str(cell))[1]
    has_option = key in table.titles.keys() - table.default_units.keys()
    if has_option and NUMERIC_FIELDS[key].quantity is RATE and RATE.is_ambiguous_unit(unit):
        message = f"{key} {quote_value(cell)} has {describe_ambiguous_unit(unit)}"
        raise table.make_error(row, message)


def _parse_unitless(column: RecordArray) -> FloatArray | None:
    """Parse a text column in one call, if every cell is a finite number without a unit."""
    with suppress(ValueError):
        if pd.api.types.infer_dtype(column) == "string":
            values = column.astype(np.float64)
            return values if np.isfinite(values).all() else None
    return None


def normalize_names(column: RecordArray, field: str, make_error: ErrorFactory) -> pd.Categorical:
    """Convert text and integer cells to normalized names, with "" for a missing value.

    Args:
        column: The cells.
        field: The field's name in an error message.
        make_error: Builds the error for a cell of another type.
    """
    if pd.api.types.infer_dtype(column) not in ("string", "integer", "empty"):
        for row in np.flatnonzero(~pd.isna(column)):
            if isinstance(column[row], bool) or not isinstance(column[row], str | Integral):
                message = f"{field} {quote_value(column[row])} is not a name. Write it as text."
                raise make_error(row, message)
    codes, unique_cells = pd.factorize(column)
    # A null cell has code -1, which selects the last entry.
    name_codes, names = pd.factorize(np.array([*map(normalize_name, unique_cells), ""], object))
    return pd.Categorical.from_codes(name_codes[codes], names)


def parse_names(table: RawTable, key: str, *, required: bool = False) -> pd.Categorical:
    """Parse a column of names, with "" for a missing value.

    Args:
        table: The records.
        key: The column.
        required: Raise `InputError` for a missing value. Default: False.
    """
    names = normalize_names(get_cells(table, key), key, table.make_error)
    if required and (is_missing := names == "").any():
        raise table.make_error(find_first_index(is_missing), format_missing_key(key))
    return names


def find_indices(
    names: pd.Categorical, valid_names: pd.Index, field: str, make_error: ErrorFactory
) -> IntArray:
    """Find the index of each name.

    Args:
        names: The names to look up.
        valid_names: The sequence that the result indexes.
        field: The field's name in an error message.
        make_error: Builds the error for an unknown name.
    """
    indices = valid_names.get_indexer(names.categories).astype(np.int32)[names.codes]
    if (is_unknown := indices < 0).any():
        row = find_first_index(is_unknown)
        hint = suggest_alternative(names[row], valid_names)
        raise make_error(row, f"unknown {field} {quote_value(names[row])}. {hint}")
    return indices


def parse_endpoints(
    table: RawTable, node_names: pd.Index, node_ids: pd.Index | None = None
) -> tuple[IntArray, IntArray]:
    """Parse the sources and targets of `table` as node indices.

    Args:
        table: The records.
        node_names: The nodes' names.
        node_ids: The nodes' ids, used if they match every endpoint and the names do not.
    """
    endpoints = [parse_names(table, key, required=True) for key in ("source", "target")]
    if node_ids is not None and len(node_ids) and node_ids.is_unique:
        used = endpoints[0].categories.union(endpoints[1].categories).drop("")
        if used.isin(node_ids).all() and not used.isin(node_names).all():
            node_names = node_ids
    source, target = (
        find_indices(each, node_names, "node", table.make_error) for each in endpoints
    )
    return source, target


def parse_choices(table: RawTable, key: str, valid_names: tuple[str, ...]) -> IntArray:
    """Parse an enumerated column as indices.

    Args:
        table: The records.
        key: The column.
        valid_names: The enumeration. Its first member is the default.
    """
    indices = np.zeros(len(table), np.int32)
    if key not in table.cells:
        return indices
    names = parse_names(table, key)
    for name in names.categories.drop(""):
        rows = names == name
        location = f"{table.format_location(find_first_index(rows))}: {key}"
        indices[rows] = valid_names.index(read_choice(name, valid_names, location))
    return indices
