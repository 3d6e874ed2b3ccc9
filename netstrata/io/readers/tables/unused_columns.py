"""Checks that no unused column would change the result if it were read."""

import re

from netstrata.common.errors import InputError
from netstrata.common.text import find_closest_match, quote_value
from netstrata.io.readers.context import format_column_option
from netstrata.io.readers.tables import titles as vocabulary
from netstrata.io.readers.tables.cell_types import has_numbers, has_units, sample_cells
from netstrata.io.readers.tables.column_mapping import ColumnMapping
from netstrata.io.schema import NUMERIC_FIELDS

_MIN_SIMILARITY = 0.8  # of an unknown title to a field's name, to count as a typo
# By field: the words that suggest it in a title, and the words that exclude it.
_KEYWORDS = {
    "capacity": (
        "capacity cap bandwidth bw speed rate throughput",
        "traffic load utilization utilisation util used usage error errors loss drop discard in "
        "out rx tx inbound outbound failure price cost",
    ),
    "rate": (
        "rate traffic demand volume bandwidth bw throughput load",
        "class type id capacity speed",
    ),
    "delay": ("delay latency rtt propagation", "variation jitter"),
    "length": ("length distance dist", "queue prefix packet"),
    "weight": (
        "metric weight cost igp isis ospf",
        "usd eur gbp monthly annual price capex opex lease area level process instance id "
        "center centre code",
    ),
    "members": ("members", ""),
    "loss": ("loss", "db optical fiber fibre span insertion return"),
    "overhead": ("overhead", ""),
    "buffer": ("buffer", ""),
    "traffic": ("class cos qos dscp priority", ""),
}
# Fields that a unit alone suggests.
_DIMENSIONAL_FIELDS = ("capacity", "rate", "delay", "length")
# A field needs no column of its own if one of these has one.
_SUBSTITUTES = {"capacity": "member_capacity", "delay": "round_trip_delay"}
# Fields whose absence changes no number, or that are read only in place of another.
_UNCHECKED_FIELDS = ("srlg", "id", "time", "unit", "member_capacity", "round_trip_delay")
_TIME_WORDS = {"time", "timestamp", "date", "hour", "day", "week", "month", "year", "interval"}
_TIME_WORDS |= {"period", "step", "snapshot", "sample", "minute", "t", "tm", "matrix"}
_TIMESTAMP = re.compile(r"\d{1,2}:\d\d(?![\d/])|\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}")
_MAX_LISTED_TITLES = 3


def adopt_rate_column(mapping: ColumnMapping) -> tuple[str, ...]:
    """Assign the only candidate to a missing rate, which has no default. Return the assumption."""
    candidates = _list_candidates(mapping, "rate") if mapping.is_missing("rate") else []
    if len(candidates) != 1:
        return ()
    mapping.assign_column("rate", candidates[0])
    return (f"In {mapping.sheet.origin}, {mapping.sheet.titles[candidates[0]]!r} is the rate.",)


def check_missing_fields(mapping: ColumnMapping) -> None:
    """Reject a missing field of `mapping` that is required, or that an unused column could give."""
    sheet = mapping.sheet
    required = () if sheet.is_graph else vocabulary.SCHEMAS[mapping.table_type].required
    identifiers = ("source", "target", "name")
    for key in vocabulary.FIELDS[mapping.table_type]:
        is_unchecked = key in _UNCHECKED_FIELDS or (key in identifiers and key not in required)
        if is_unchecked or not mapping.is_missing(key) or _SUBSTITUTES.get(key) in mapping.indices:
            continue
        titles = [sheet.titles[index] for index in _list_candidates(mapping, key)]
        if titles := titles[:_MAX_LISTED_TITLES]:
            options = " or ".join(format_column_option(key, title) for title in titles)
            if key not in required:
                options += f", or declare that there is none with {format_column_option(key)}"
            raise InputError(
                f"{sheet.origin}: no {sheet.column_noun} gives {key!r}, and the unused "
                f"{' or '.join(map(quote_value, titles))} could. Read it with {options}."
            )
        if key in required:
            raise InputError(
                f"{sheet.origin}: no column gives {key!r}. Add one with that title, or assign one "
                f"with {format_column_option(key, 'TITLE')}."
            )


def check_time_columns(mapping: ColumnMapping) -> None:
    """Reject records of several times, which would otherwise be read as simultaneous."""
    sheet = mapping.sheet
    indices = [mapping.indices["time"]] if "time" in mapping.indices else []
    if sheet.is_graph or not (indices or mapping.is_missing("time")):
        return
    indices += mapping.list_matches("time")
    is_series = mapping.table_type == "demands"
    endpoints = [mapping.indices["source"], mapping.indices["target"]]
    records = endpoints + [mapping.indices[k] for k in ("traffic", "name") if k in mapping.indices]
    suspects = [i for i in mapping.list_unused_columns() if _is_time_like(mapping, i)]
    for index in (*indices, *suspects):
        rows = sheet.body.iloc[:, [*records, index]].dropna(subset=sheet.body.columns[index])
        time_count = rows.iloc[:, -1].nunique()
        # A date can also be a property of a record, such as its installation date. It is the time
        # of a series only if records repeat, and for links, only if all of them do.
        is_repeated = rows.drop_duplicates().iloc[:, :-1].duplicated(keep=False)
        has_repeats = is_repeated.any() if is_series else is_repeated.all()
        if time_count > 1 and (has_repeats or (is_series and index in indices)):
            is_certain = bool(has_repeats) and index in indices
            hint = f" If the rows are simultaneous, declare it with {format_column_option('time')}."
            raise InputError(
                f"{sheet.origin}: the column {quote_value(sheet.titles[index])} has "
                f"{time_count:,} different times, and {mapping.table_type} of different times are "
                "not summed. Keep the rows of one time." + hint * (not is_certain)
            )


def _is_time_like(mapping: ColumnMapping, index: int) -> bool:
    if not _TIME_WORDS.isdisjoint(vocabulary.list_words(mapping.sheet.titles[index])):
        return True
    texts = sample_cells(mapping.get_cells(index))
    return bool(texts) and all(map(_TIMESTAMP.match, texts))


def _list_candidates(mapping: ColumnMapping, key: str) -> list[int]:
    """List the unused columns that could give the field `key`, by their title or their units."""
    keywords, exclusions = (set(text.split()) for text in _KEYWORDS.get(key, ("", "")))
    spellings = [
        title
        for title, column in vocabulary.COLUMNS_BY_TITLE[mapping.table_type].items()
        if column.field == key and column.rank <= vocabulary.SYNONYM_RANK
    ]
    candidates = []
    for index in mapping.list_unused_columns():
        title = mapping.sheet.titles[index]
        cells = mapping.get_cells(index)
        name, bracketed = vocabulary.split_title(title)
        words = set(vocabulary.list_words(re.sub(r"(?i)\bin (?=\S+$)", "", title)))
        words.add(bracketed.lower())
        is_excluded = words & exclusions or set(bracketed) & set("$€£¥")
        if is_excluded or mapping.columns[index].field or title in mapping.sheet.comment_titles:
            continue
        name = vocabulary.normalize_title(name)
        similar = [spelling for spelling in spellings if spelling[0] == name[:1]]
        is_match = bool(words & keywords or find_closest_match(name, similar, _MIN_SIMILARITY))
        if key in _DIMENSIONAL_FIELDS and not (is_match or words & {"jitter", "mtbf", "mttr"}):
            unit = vocabulary.find_unit(title, key)
            is_match = (len(unit) > 1 and unit.lower() != "min") or has_units(cells, key)
        if title == vocabulary.EDGE_LABEL and key in ("capacity", "weight"):
            is_match = all(text[-1].isdigit() for text in sample_cells(cells))
        if is_match and (key not in NUMERIC_FIELDS or key == "weights" or has_numbers(cells)):
            candidates.append(index)
    return candidates
