"""The traffic matrix layout: a row per source, a column per target, and a unit in the corner."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from netstrata.common.errors import InputError
from netstrata.common.text import find_closest_match, quote_value
from netstrata.common.units import RATE
from netstrata.io.raw_study import RawTable
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.tables.cell_types import MISSING_NUMBERS
from netstrata.io.readers.tables.headers import normalize_cell
from netstrata.io.readers.tables.sheet import Sheet
from netstrata.io.readers.tables.titles import (
    COLUMNS_BY_TITLE,
    WEAK_RANK,
    find_unit,
    is_unit,
    split_title,
)
from netstrata.io.readers.tables.unit_columns import resolve_title_units

_EMPTY_MARKERS = (*MISSING_NUMBERS, "\N{EM DASH}", "x", "X")
_CORNER_WORDS = {"matrix", "demands", "nodes", "city"}
_CORNER_WORDS.update(COLUMNS_BY_TITLE["demands"], COLUMNS_BY_TITLE["nodes"])


def parse_traffic_matrix(sheet: Sheet, context: ReadContext) -> RawTable:
    """Convert the square matrix in `sheet` to a demand per non-empty cell, under `context`."""
    titles, body, origin, *_ = sheet
    label_index, *indices = (
        index for index, title in enumerate(titles) if title or body.iloc[:, index].notna().any()
    )
    corner = titles[label_index]
    row_labels = [normalize_cell(cell) for cell in body.iloc[:, label_index]]
    nodes = set(row_labels)
    comments = [i for i in indices if titles[i] not in nodes and _is_text(body.iloc[:, i])]
    targets = [index for index in indices if index not in comments]
    column_labels = [titles[index] for index in targets]
    _check_labels(column_labels, row_labels, origin)

    values = body.iloc[:, targets]
    rows, columns = np.nonzero((values.notna() & ~values.isin(_EMPTY_MARKERS)).to_numpy())
    endpoints = [np.array(row_labels, object)[rows], np.array(column_labels, object)[columns]]
    words = re.findall(r"[^\W_]+", corner.casefold())
    known = COLUMNS_BY_TITLE["demands"]
    fields = [known[word].field for word in words if word in known and known[word].rank < WEAK_RANK]
    is_transposed = [key for key in fields if key in ("source", "target")] == ["target", "source"]
    source, target = endpoints[::-1] if is_transposed else endpoints
    cells = pd.DataFrame(
        {"source": source, "target": target, "rate": values.to_numpy()[rows, columns]},
        body.index[rows],
    )
    unit = _parse_unit(corner, words)
    note = f"In {origin}, each {'column' if is_transposed else 'row'} is a source."
    if comments:
        unused = ", ".join(repr(titles[index]) for index in comments)
        note += f" These columns are not used: {unused}."
    table = RawTable(
        cells, origin, "row", {"rate": unit} if unit else {}, (note,), {"rate": corner}
    )
    if is_unit(unit, "rate"):
        return resolve_title_units(table, context)
    return replace(table, default_units={}) if unit and context.get_unit("rate") else table


def _is_text(column: pd.Series) -> bool:
    texts = [normalize_cell(cell) for cell in column.dropna() if cell not in _EMPTY_MARKERS]
    return bool(texts) and all(text[:1].isalpha() for text in texts)


def _parse_unit(corner: str, words: list[str]) -> str:
    """Parse the corner cell's unit. Unknown text is returned, so that a unitless rate fails."""
    name, bracketed = split_title(corner)
    for part in (bracketed, name, *(word for word in re.split(r"[ _,:]", name) if len(word) > 1)):
        if part and RATE.has_unit(part):
            return part
    if unit := find_unit(corner, "rate"):
        return unit
    return "" if _CORNER_WORDS.issuperset(words) else bracketed or name


def _check_labels(column_labels: list[str], row_labels: list[str], origin: str) -> None:
    for names, other_names, axis, other in (
        (column_labels, set(row_labels), "column", "row"),
        (row_labels, set(column_labels), "row", "column"),
    ):
        for name, count in Counter(names).items():
            if not name:
                message = f"a {axis} has values and no name. Name its node"
            elif count > 1:
                message = f"{count} {axis}s are named {quote_value(name)}. Keep one"
            elif name in other_names:
                continue
            elif match := find_closest_match(name, other_names.difference(names)):
                message = f"a {axis} is named {quote_value(name)} and a {other} {match!r}. Fix one"
            else:
                message = (
                    f"{quote_value(name)} has a {axis} and no {other}. Give each node both, "
                    "even if empty, omit totals, and check that the file is not truncated"
                )
            raise InputError(f"{origin}: in the traffic matrix, {message}.")
