"""The units of a table's numbers: in a title, in a row below it, or in a separate column."""

import re
from dataclasses import replace

import pandas as pd

from netstrata.common.errors import InputError
from netstrata.common.text import quote_value
from netstrata.common.units import RATE, split_unit
from netstrata.io.raw_study import RawTable
from netstrata.io.readers.context import ReadContext, format_column_option
from netstrata.io.readers.tables.cell_types import MISSING_NUMBERS, sample_cells
from netstrata.io.readers.tables.column_mapping import ColumnMapping
from netstrata.io.readers.tables.headers import normalize_cell
from netstrata.io.readers.tables.titles import is_unit, normalize_title, parse_title
from netstrata.io.schema import NUMERIC_FIELDS

_UNIT_TITLE = re.compile(r"(?i)(?:(.+?)[\W_]*(?:units?|uom)\W*|units?(?:[\W_]+of)?[\W_]+(.+))")


def find_unit_columns(mapping: ColumnMapping) -> dict[str, int]:
    """Find, by field, the column that has the unit of each of its cells."""
    if "unit" in mapping.explicit_fields and "unit" not in mapping.indices:
        return {}
    titles = mapping.sheet.titles
    numeric = {key: index for key, index in mapping.indices.items() if key in NUMERIC_FIELDS}
    generic = [mapping.indices["unit"]] if "unit" in mapping.indices else []
    generic += mapping.list_matches("unit")
    unit_columns: dict[str, int] = {}
    for index in (*mapping.list_unused_columns(), *generic):
        if index in generic:
            # Such a column follows the one that it describes, and may be unrelated, as a rack unit.
            texts = sample_cells(mapping.get_cells(index))
            keys = [key for key in numeric if any(is_unit(text, key) for text in texts)]
            keys.sort(key=lambda key: (numeric[key] > index, abs(numeric[key] - index)))
        elif match := _UNIT_TITLE.fullmatch(titles[index]):
            stem = match[1] or match[2]
            keys = [key for key in numeric if _is_same_title(stem, titles[numeric[key]])]
            field = parse_title(stem, mapping.table_type).field
            if not keys and not any(_is_same_title(stem, title) for title in titles):
                keys = [key for key in numeric if key == ("rate" if field == "traffic" else field)]
        else:
            continue
        if keys:
            unit_columns.setdefault(keys[0], index)
    return unit_columns


def append_units(cells: pd.Series, units: pd.Series | str) -> pd.Series:
    """Append `units`, one for all or one per cell, to the unitless values of `cells`."""

    def append_unit(cell: object, unit: object) -> object:
        text = normalize_cell(cell)
        is_unitless = text and text not in MISSING_NUMBERS and not split_unit(text)[1]
        return f"{text} {normalize_cell(unit)}".strip() if is_unitless else cell

    row_units = [units] * len(cells) if isinstance(units, str) else units
    return pd.Series(list(map(append_unit, cells, row_units)), cells.index, dtype=object)


def extract_unit_row(table: RawTable) -> RawTable:
    """Move the first row of `table` to its default units, if it has no name and no number."""
    if not len(table):
        return table
    texts = {str(k): normalize_cell(cell).strip("()[]-") for k, cell in table.cells.iloc[0].items()}
    units = {key: text for key, text in texts.items() if text}
    if any(key not in NUMERIC_FIELDS or re.search(r"\d", text) for key, text in units.items()):
        return table
    for key, unit in units.items():
        if table.default_units.get(key, unit) != unit:
            raise InputError(
                f"{table.origin}: column {quote_value(table.titles[key])} has another unit "
                f"below its title, {quote_value(unit)}. Keep one."
            )
    return replace(table, cells=table.cells.iloc[1:], default_units=table.default_units | units)


def resolve_title_units(table: RawTable, context: ReadContext) -> RawTable:
    """Validate the default units of `table`. `context` decides between bits and bytes."""
    units = dict(table.default_units)
    for key, unit in units.items():
        quantity = NUMERIC_FIELDS[key].quantity
        if quantity.has_unit(unit):
            continue
        subject = f"{table.origin}: column {quote_value(table.titles[key])}"
        if quantity is not RATE or not RATE.is_ambiguous_unit(unit):
            hint = f" To ignore the column, give {format_column_option(key)}." * (key != "rate")
            raise InputError(
                f"{subject} has an unknown unit, {quote_value(unit)}. {quantity.hint}{hint}"
            )
        if not context.get_unit(key):
            raise InputError(f"{subject} has {describe_ambiguous_unit(unit)}")
        units[key] = RATE.resolve_unit(unit, context.get_unit(key))
    return replace(table, default_units=units)


def describe_ambiguous_unit(unit: str) -> str:
    """Describe a rate's `unit` that can mean bits or bytes, with the option for each meaning."""
    prefix = unit[0].upper().replace("K", "k") if unit[0] not in "bB" else ""
    return (
        f"the ambiguous unit {quote_value(unit)}, which can mean bits or bytes. Give "
        f'`rate_unit="{prefix}b/s"` for bits, or `rate_unit="{prefix}B/s"` for bytes.'
    )


def _is_same_title(first: str, second: str) -> bool:
    return normalize_title(first) == normalize_title(second)
