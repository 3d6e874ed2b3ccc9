"""Whether each link record is one direction, or a full-duplex link."""

from collections import Counter

import numpy as np

from netstrata.common.arrays import BoolArray, IntArray
from netstrata.common.text import format_count
from netstrata.io.assembly import columns
from netstrata.io.raw_study import RawStudy, RawTable
from netstrata.io.schema import DIRECTIONS, ONE_WAY

# If this fraction of the records have a reverse, the input lists directions, and omits some.
_MIN_PAIRED_FRACTION = 0.75
_MAX_LISTED_RECORDS = 10


def find_one_way_records(
    raw_study: RawStudy, source: IntArray, target: IntArray, option: str | None, notes: list[str]
) -> BoolArray:
    """Return whether each link record is one direction.

    Args:
        raw_study: The input.
        source: Each record's source node index.
        target: Each record's target node index.
        option: The validated `direction` option, for records with no direction, or None.
        notes: Receives the assumptions.
    """
    table = raw_study.links
    is_declared = columns.has_value(table, "direction")
    is_one_way = is_declared & (columns.parse_choices(table, "direction", DIRECTIONS) == 0)
    if option or raw_study.directed is not None:
        is_default_one_way = option == ONE_WAY if option else bool(raw_study.directed)
        is_one_way |= ~is_declared & is_default_one_way
        if option or not table.titles or not is_declared.any():
            return is_one_way
        is_declared[:] = True

    # Even a record that is declared two-way may be listed from both ends, as interfaces are.
    is_open = ~is_one_way & (source != target)
    is_paired = np.zeros(len(table), bool)
    is_paired[is_open] = _has_reverse(source[is_open], target[is_open])
    lists_directions = is_paired.sum() >= max(_MIN_PAIRED_FRACTION * is_open.sum(), 1)
    if raw_study.has_parallel_links and not lists_directions:
        is_paired[:] = False
    is_unpaired = is_open & ~is_paired
    is_one_way |= is_paired | (is_unpaired & ~is_declared & lists_directions)
    notes += _describe_directions(table, is_one_way, is_paired, is_unpaired & ~is_declared)
    return is_one_way


def _has_reverse(source: IntArray, target: IntArray) -> BoolArray:
    """Test each record for a reverse. The nth record of a pair matches the nth of its reverse."""
    counts: Counter[tuple[int, int]] = Counter()
    pairs = list(zip(source.tolist(), target.tolist(), strict=True))
    ranks = []
    for pair in pairs:
        counts[pair] += 1
        ranks.append(counts[pair])
    return np.array(
        [rank <= counts[pair[::-1]] for pair, rank in zip(pairs, ranks, strict=True)], bool
    )


def _describe_directions(
    table: RawTable, is_one_way: BoolArray, is_paired: BoolArray, is_assumed: BoolArray
) -> list[str]:
    paired = f"Each of {format_count(int(is_paired.sum()), 'link')}"
    notes = [f"{paired} is one direction, since its reverse is listed too."] * bool(is_paired.any())
    rows = np.flatnonzero(is_assumed)
    if len(rows) and not is_paired.any():
        notes.append(f"Each of {format_count(len(rows), 'link')} is full duplex.")
    elif len(rows):
        locations = [table.format_record(row) for row in rows[:_MAX_LISTED_RECORDS]]
        notes.append(
            f"No reverse is listed for {format_count(len(rows), 'link')} in {table.origin}, taken "
            f"as {'one-way' if is_one_way[rows[0]] else 'full duplex'}: {', '.join(locations)}"
            + (", ..." if len(rows) > len(locations) else ".")
        )
    return notes
