"""Tests of what a column holds, on a sample of its cells."""

import re

import pandas as pd

from netstrata.common.units import split_unit
from netstrata.io.readers.tables.titles import is_unit

# What programs and people write for a missing value. `NA` and `None` can be names.
MISSING_TEXTS = ("NaN", "nan", "NAN", "N/A", "n/a", "null", "NULL", "-", "\N{EN DASH}")
MISSING_NUMBERS = (*MISSING_TEXTS, "NA", "None", "none", "<NA>")
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d\s.,'\u2019]*(?:[eE][-+]?\d+|[xX*\xd7]\s*[\d.,]+)?\s*")
_SAMPLE_SIZE = 50


def sample_cells(cells: pd.Series, count: int | None = _SAMPLE_SIZE) -> list[str]:
    """Return the first `count` values of `cells` as text (default 50; None for all)."""
    values = cells.to_numpy()
    values = values[pd.notna(values)][:count]
    return [text for cell in values if (text := str(cell).strip()) not in ("", *MISSING_NUMBERS)]


def has_numbers(cells: pd.Series) -> bool:
    """Test whether most values of `cells` are numbers, with or without a unit."""
    texts = sample_cells(cells)
    return 2 * sum(bool(_NUMBER.fullmatch(split_unit(text)[0])) for text in texts) > len(texts)


def has_units(cells: pd.Series, key: str) -> bool:
    """Test whether most values of `cells` are numbers with a unit of the field `key`."""
    units = [split_unit(text)[1] for text in sample_cells(cells)]
    return 2 * sum(is_unit(unit, key) for unit in units) > len(units) and has_numbers(cells)
