"""The values of a column that gives each link's or demand's direction."""

import re
from dataclasses import replace

import pandas as pd

from netstrata.common.text import quote_value
from netstrata.io.raw_study import RawTable
from netstrata.io.readers.context import format_column_option
from netstrata.io.readers.tables.cell_types import sample_cells
from netstrata.io.schema import ONE_WAY, TWO_WAY

_REVERSE = "reverse"


def _index_words(**words: str) -> dict[str, str]:
    directions = {"one_way": ONE_WAY, "two_way": TWO_WAY, "reverse": _REVERSE}
    return {word: directions[key] for key, text in words.items() for word in text.split()}


# These values identify a direction column under any title, such as Gephi's `Type`.
_DISTINCTIVE_WORDS = _index_words(
    one_way="directed oneway unidirectional simplex",
    two_way="undirected twoway bidirectional duplex fullduplex mutual",
)
_WORDS = _DISTINCTIVE_WORDS | _index_words(
    one_way="uni unidir forward fwd > → ab az a>b a>z atob atoz",
    two_way="bi bidir both bothways full half auto halfduplex symmetric <> ↔ a<>b a<>z",
    reverse="reverse rev backward < ← ba za b>a z>a btoa ztoa",
)
_TRUTH_VALUES = dict.fromkeys(("true", "yes", "y", "1", "1.0"), True)
_TRUTH_VALUES |= dict.fromkeys(("false", "no", "n", "0", "0.0"), False)
# By title, whether true means one way.
_BOOLEAN_TITLES = {
    re.compile("undirected|bidir|twoway|bothways|duplex"): False,
    re.compile("directed|oneway|unidir"): True,
}


def has_direction_words(cells: pd.Series) -> bool:
    """Test whether `cells` has values, which all clearly name a direction."""
    words = {_normalize_word(text) for text in sample_cells(cells)}
    return bool(words) and words <= _DISTINCTIVE_WORDS.keys()


def normalize_directions(table: RawTable) -> RawTable:
    """Rewrite the `direction` column of `table` as ONE_WAY or TWO_WAY, from source to target."""
    if "direction" not in table.cells:
        return table
    title = table.titles["direction"]
    words = dict(_WORDS)
    for pattern, is_one_way in _BOOLEAN_TITLES.items():
        if pattern.search(_normalize_word(title)):
            words |= {
                word: ONE_WAY if truth == is_one_way else TWO_WAY
                for word, truth in _TRUTH_VALUES.items()
            }
            break
    texts = table.cells["direction"].map(str, na_action="ignore").astype(object)
    directions = texts.map({text: words.get(_normalize_word(text)) for text in texts.dropna()})
    if (is_unknown := (texts.notna() & directions.isna()).to_numpy()).any():
        row = int(is_unknown.argmax())
        raise table.make_error(
            row,
            f"{quote_value(texts.iloc[row])} in {quote_value(title)} is not a direction. Write "
            f"{ONE_WAY} or {TWO_WAY}, or ignore it with {format_column_option('direction')}.",
        )
    cells = table.cells.assign(direction=directions.mask(directions == _REVERSE, ONE_WAY))
    is_reverse = directions == _REVERSE
    if is_reverse.any() and not _is_in_travel_order(cells, is_reverse):
        cells["source"] = table.cells["source"].mask(is_reverse, table.cells["target"])
        cells["target"] = table.cells["target"].mask(is_reverse, table.cells["source"])
    return replace(table, cells=cells)


def _is_in_travel_order(cells: pd.DataFrame, is_reverse: pd.Series) -> bool:
    """Test whether the reverse rows already exchange the endpoints of the forward rows."""
    forward = set(cells.loc[~is_reverse, ["source", "target"]].itertuples(index=False))
    pairs = list(cells.loc[is_reverse, ["source", "target"]].itertuples(index=False))
    return forward.isdisjoint(pairs) and not forward.isdisjoint(pair[::-1] for pair in pairs)


def _normalize_word(text: str) -> str:
    return re.sub(r"[\s_=-]", "", text.casefold())
