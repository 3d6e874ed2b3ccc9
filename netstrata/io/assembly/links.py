"""The links of a study, with their capacities, delays, IGP metrics and routing mode."""

import math
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.errors import InputError
from netstrata.common.text import format_count
from netstrata.common.units import format_rate, format_time
from netstrata.io import schema
from netstrata.io.assembly import columns
from netstrata.io.assembly.directions import find_one_way_records
from netstrata.io.assembly.link_values import LinkValues, apply_link_defaults, parse_risk_groups
from netstrata.io.assembly.queues import read_buffers, read_disciplines
from netstrata.io.assembly.units import parse_checked_links
from netstrata.io.limits import check_limit
from netstrata.io.raw_study import RawStudy, RawTable
from netstrata.io.readers.context import ReadContext
from netstrata.io.schema import BufferLimit
from netstrata.network.geography import (
    FIBER_DELAY_PER_KM,
    compute_great_circle_distance,
    has_valid_coordinates,
    is_geographic,
)
from netstrata.network.study import Buffers, Links, Nodes
from netstrata.network.topology import map_columns


def check_links(table: RawTable) -> None:
    """Validate the size and the keys of the link `table`, before nodes are inferred from it."""
    if not len(table):
        raise InputError(
            f"{table.origin}: there are no links. Add some, or if the file holds only traffic, "
            "give it as `demands` with a network."
        )
    check_limit(len(table), "links", table.origin)
    columns.check_keys(table, schema.LINK)


class LinkOptions(NamedTuple):
    """The validated options of `load` for links that lack a field. None is no option.

    Attributes:
        capacity: The total in bit/s, and the member count if it is given.
        delay: Propagation delay, in seconds.
        buffer: The buffer limit.
        direction: A member of `DIRECTIONS`.
    """

    capacity: tuple[float, int | None] | None
    delay: float | None
    buffer: BufferLimit | None
    direction: str | None


def build_links(
    raw_study: RawStudy,
    nodes: Nodes,
    defaults: RawTable,
    options: LinkOptions,
    context: ReadContext,
    notes: list[str],
) -> tuple[Links, IntArray, FloatArray]:
    """Build one link per direction, with NaN for a missing capacity.

    The queue weights are left empty, since they depend on the traffic classes.

    Args:
        raw_study: The input.
        nodes: The study's nodes.
        defaults: The `link_defaults` record, which takes precedence over `options`.
        options: The options for missing fields.
        context: The reading options.
        notes: Receives the assumptions.

    Returns:
        The links, the input row of each, and the capacities that are assumed to be in bit/s.
    """
    table = raw_study.links
    source, target = columns.parse_endpoints(table, pd.Index(nodes.name))
    rows = np.flatnonzero(source != target)
    if not len(rows):
        raise table.make_error(0, "no link joins two different nodes. Add one that does.")
    is_one_way = find_one_way_records(raw_study, source, target, options.direction, notes)[rows]
    if self_loop_count := len(table) - len(rows):
        notes.append(f"Ignored {format_count(self_loop_count, 'link')} from a node to itself.")
    coordinates = np.column_stack([nodes.lon, nodes.lat])
    distances = compute_great_circle_distance(coordinates[source], coordinates[target])
    known_distances = distances if is_geographic(coordinates) else distances * np.nan
    values, is_assumed = parse_checked_links(table, known_distances, context, notes)
    assumed_capacities = values.capacity[is_assumed]
    values = LinkValues(*(column[rows] for column in apply_link_defaults(values, defaults)))
    needs_length = np.isnan(values.weight) | (np.isnan(values.delay) & (options.delay is None))
    lengths = _fill_lengths(values.length, needs_length, coordinates, distances[rows], notes)
    capacities, members = _fill_capacities(values, options.capacity, notes)
    delays = _fill_delays(values.delay, lengths, options.delay, notes)
    weights = _fill_weights(values.weight, lengths, notes)
    buffers, buffer_time = _fill_buffers(table, rows, options.buffer, notes)
    records = Links(
        source=source[rows],
        target=target[rows],
        capacity=capacities,
        delay=delays,
        weight=weights,
        buffers=buffers,
        discipline=read_disciplines(table)[rows],
        queue_weights=np.ones((len(rows), 0)),
        members=members,
        loss=np.nan_to_num(values.loss),
        overhead=np.nan_to_num(values.overhead),
        srlg=parse_risk_groups(table)[rows],
        buffer_time=buffer_time,
    ).with_capacity(capacities)
    if bundle_count := int((members > 1).sum()):
        notes.append(
            f"On {format_count(bundle_count, 'bundle')}, each packet joins the queue of a random "
            "member, and is sent at that member's speed."
        )

    record = np.repeat(np.arange(len(rows)), 2 - is_one_way)
    is_reverse = np.append(False, record[1:] == record[:-1])
    links = map_columns(lambda column: column[record], records)
    links = replace(
        links,
        source=np.where(is_reverse, links.target, links.source),
        target=np.where(is_reverse, links.source, links.target),
    )
    return links, rows[record], assumed_capacities


def impute_capacities(
    links: Links, raw_study: RawStudy, rows: IntArray, notes: list[str], *, is_scaled: bool
) -> Links:
    """Fill missing capacities with the median, if some links have one and others do not.

    This is an error unless the format commonly omits capacities and the demands are scaled.

    Args:
        links: The links, with NaN for a missing capacity.
        raw_study: The input.
        rows: The input row of each link.
        notes: Receives the assumptions.
        is_scaled: Whether the demands will be scaled to a target utilization.
    """
    is_missing = np.isnan(links.capacity)
    if is_missing.all() or not is_missing.any():
        return links
    count = format_count(len(np.unique(rows[is_missing])), "link")
    if not (raw_study.allows_missing_capacities and is_scaled):
        message = f"'capacity' is missing, on {count} in all. Add it, or give `capacity`."
        raise raw_study.links.make_error(rows[columns.find_first_index(is_missing)], message)
    median = float(np.median(links.capacity[~is_missing]))
    notes.append(
        f"Capacity is {format_rate(median)}, the others' median, on {count} that had none."
    )
    return links.with_capacity(np.where(is_missing, median, links.capacity))


def choose_routing(
    raw_study: RawStudy, links: Links, rows: IntArray, override: str | None, notes: list[str]
) -> Literal["shortest", "ecmp"]:
    """Choose the routing mode: the override, else the input's, else "shortest".

    Args:
        raw_study: The input.
        links: The study's links.
        rows: The input row of each link.
        override: The validated `routing` option, or None.
        notes: Receives the assumptions.
    """
    mode = raw_study.routing
    if mode is not None:
        mode = schema.read_choice(mode, schema.ROUTING_MODES, f"{raw_study.links.origin}: routing")
    if override and mode and override != mode:
        notes.append(f"The routing option, {override}, replaces the source's {mode}.")
    if (override or mode) == "ecmp":
        notes.append("Routing is ECMP: each node splits traffic evenly among its equal-cost links.")
        return "ecmp"
    notes.append("Routing is by one shortest path; ecmp routing uses all equal-cost paths.")
    is_idle = pd.MultiIndex.from_arrays([links.source, links.target]).duplicated()
    if idle_count := len(np.unique(rows[is_idle])):
        notes.append(
            "Of parallel links only the first with the lowest IGP metric is used, "
            f"which leaves {idle_count:,} idle."
        )
    return "shortest"


def _fill_buffers(
    table: RawTable, rows: IntArray, default: BufferLimit | None, notes: list[str]
) -> tuple[Buffers, FloatArray]:
    is_missing = ~columns.has_value(table, "buffer")[rows]
    if default is not None:
        if math.isfinite(default.bytes):
            limit = f"{default.bytes:,.0f} bytes"
        elif math.isfinite(default.seconds):
            limit = format_time(default.seconds)
        else:
            limit = format_count(int(default.messages), "packet")
        notes.append(_describe_default("buffer", f"The buffer holds {limit}", is_missing))
    elif is_missing.any():
        notes.append(f"The buffer is unlimited on {_describe_missing(is_missing)}.")
    return read_buffers(table, rows, default)


def _fill_capacities(
    values: LinkValues, default: tuple[float, int | None] | None, notes: list[str]
) -> tuple[FloatArray, IntArray]:
    """Return the capacities and the member counts."""
    is_missing = np.isnan(values.capacity)
    capacity, member_count = default or (np.nan, None)
    if default:
        statement = f"Capacity is {format_rate(capacity)}"
        notes.append(_describe_default("capacity", statement, is_missing))
    default_members = np.where(is_missing, member_count or 1, 1)
    members = np.where(np.isnan(values.members), default_members, values.members)
    return np.where(is_missing, capacity, values.capacity), members.astype(int)


def _fill_lengths(
    lengths: FloatArray,
    needs_length: BoolArray,
    coordinates: FloatArray,
    distances: FloatArray,
    notes: list[str],
) -> FloatArray:
    is_filled = needs_length & np.isnan(lengths) & ~np.isnan(distances)
    if not is_filled.any():
        return lengths
    if not has_valid_coordinates(coordinates):
        notes.append("The nodes' lon and lat give no lengths: they are not all degrees.")
        return lengths
    notes.append(f"Length is the great-circle distance on {_describe_missing(is_filled)}.")
    return np.where(is_filled, distances, lengths)


def _fill_delays(
    delays: FloatArray, lengths: FloatArray, default: float | None, notes: list[str]
) -> FloatArray:
    is_missing = np.isnan(delays)
    if default is not None:
        statement = f"Propagation delay is {format_time(default)}"
        notes.append(_describe_default("delay", statement, is_missing))
        return np.where(is_missing, default, delays)
    if count := int((is_missing & ~np.isnan(lengths)).sum()):
        notes.append(
            f"Propagation delay is 5 us per km of length on {format_count(count, 'link')}."
        )
    if count := int((is_missing & np.isnan(lengths)).sum()):
        notes.append(f"Propagation delay is 0 on {format_count(count, 'link')} with no length.")
    return np.where(is_missing, np.nan_to_num(lengths) * FIBER_DELAY_PER_KM, delays)


def _fill_weights(weights: FloatArray, lengths: FloatArray, notes: list[str]) -> FloatArray:
    is_missing = np.isnan(weights)
    # Lengths are used only if complete: at 1 km, a link of unknown length would attract traffic.
    uses_lengths = not np.isnan(lengths[is_missing]).any()
    criterion = "IGP metric"
    if is_missing.all():
        criterion = "length" if uses_lengths else "hop count"
        if 0 < (count := int(np.isnan(lengths).sum())) < len(lengths):
            criterion += f", since the length is missing on {format_count(count, 'link')}"
    elif is_missing.any():
        default = "the length in km" if uses_lengths else "1"
        criterion += f", which is {default} on {_describe_missing(is_missing)}"
    notes.append(f"Demands with no path take the route of minimum {criterion}.")
    return np.where(is_missing, lengths if uses_lengths else 1.0, weights)


def _describe_default(option: str, statement: str, is_missing: BoolArray) -> str:
    if is_missing.any():
        return f"{statement} on {_describe_missing(is_missing)}."
    return f"The {option} option is not used: every link has its own."


def _describe_missing(is_missing: BoolArray) -> str:
    return f"{format_count(int(is_missing.sum()), 'link')} that had none"
