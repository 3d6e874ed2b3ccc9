"""Study edits. Each returns a new study, and is recorded in that study's `assumptions`.

A rate or a time is a number in bit/s or seconds, or a string with a unit.
"""

from dataclasses import replace

import numpy as np

from netstrata.common import units
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.errors import InputError
from netstrata.common.text import format_count, normalize_name, quote_value
from netstrata.common.units import format_rate, format_time
from netstrata.io.schema import NUMERIC_FIELDS, NumericField, read_buffer_limit, read_capacity
from netstrata.network.geography import (
    FIBER_DELAY_PER_KM,
    compute_great_circle_distance,
    has_valid_coordinates,
)
from netstrata.network.study import Buffers, Demands, Links, Nodes, Study
from netstrata.network.topology import (
    DegradedStudy,
    find_links,
    find_node,
    find_traffic_class,
    find_unreachable_demands,
    map_columns,
    remove_elements,
    require_study,
)

FACTOR_FIELD = NumericField(units.FRACTION, strict=True)
_RATE_FIELD = replace(NUMERIC_FIELDS["rate"], strict=True)


def scale_demands(
    study: Study,
    factor: float | str,
    *,
    source: str | None = None,
    target: str | None = None,
    traffic: str | None = None,
) -> Study:
    """Multiply the rates of all demands, or of those that match the filters.

    Args:
        study: The study to edit.
        factor: Positive multiplier, such as 1.2 or "120%".
        source: Scale only the demands from this node. Default: any node.
        target: Scale only the demands to this node. Default: any node.
        traffic: Scale only the demands of this traffic class. Default: any class.
    """
    demands = require_study(study).demands
    factor = FACTOR_FIELD.parse_value(factor, "The factor")
    is_selected = np.ones(len(demands.rate), bool)
    for name, column in ((source, demands.source), (target, demands.target)):
        if name is not None:
            is_selected &= column == find_node(study, name)
    if traffic is not None:
        is_selected &= demands.traffic == find_traffic_class(study, traffic)
    if not is_selected.any():
        raise InputError(
            f"{study.name} has no demand with {source=}, {target=} and {traffic=} to scale. "
            "Add it with add_demand."
        )
    rates = demands.rate.astype(float)
    rates[is_selected] = _scale_rates(rates[is_selected], factor, "rate")
    note = f"Scaled {format_count(int(is_selected.sum()), 'demand')} by {factor:.4g}."
    return append_assumption(replace(study, demands=replace(demands, rate=rates)), note)


def add_demand(
    study: Study,
    source: str,
    target: str,
    rate: float | str,
    *,
    traffic: str | None = None,
    name: str | None = None,
) -> Study:
    """Add a one-way demand.

    Args:
        study: The study to edit.
        source: Name of the sending node.
        target: Name of the receiving node.
        rate: Offered rate, in bit/s.
        traffic: Traffic class. Default: the study's only class, or the one named "default".
        name: A label for the results, such as a customer. Default: none.
    """
    demands = require_study(study).demands
    source_index, target_index = _find_endpoints(study, source, target)
    rate = _RATE_FIELD.parse_value(rate, "The rate")
    if traffic is None:
        traffic = study.traffic[0].name if len(study.traffic) == 1 else "default"
    names = demands.name
    if names is not None or name:
        names = np.full(len(demands.rate), "", object) if names is None else names
        names = np.append(names, np.array([normalize_name(name or "")], object))
    extended = Demands(
        source=np.append(demands.source, source_index),
        target=np.append(demands.target, target_index),
        rate=np.append(demands.rate, rate),
        traffic=np.append(demands.traffic, np.int32(find_traffic_class(study, traffic))),
        paths=demands.paths,
        name=names,
    )
    edited = replace(study, demands=extended)
    if find_unreachable_demands(edited)[-1]:
        raise InputError(f"No route leads from {source!r} to {target!r}. Add the links first.")
    note = f"Added a demand of {format_rate(rate)} from {source} to {target}."
    return append_assumption(edited, note)


def set_capacity(
    study: Study,
    source: str,
    target: str,
    capacity: float | str | None = None,
    *,
    factor: float | str | None = None,
    one_way: bool = False,
    number: int | None = None,
) -> Study:
    """Set or scale the capacity of a link. Routes do not change.

    A bundle keeps its number of members, unless `capacity` is written as "4x100G".

    Args:
        study: The study to edit.
        source: Name of the node at one end.
        target: Name of the node at the other end.
        capacity: New total capacity, in bit/s. Give either this or `factor`.
        factor: Positive multiplier of the current capacity.
        one_way: Edit only the direction from `source` to `target`. Default: False.
        number: Which of several parallel links to edit, from 1. Default: all.
    """
    links = find_links(require_study(study), source, target, one_way, number)
    if (capacity is None) == (factor is None):
        raise InputError("Give either a capacity, such as '10 Gb/s', or a factor, such as 1.1.")
    capacities = study.links.capacity.astype(float)
    members = study.links.members.copy()
    if factor is None:
        capacities[links], member_count = read_capacity(capacity, "The capacity")
        members[links] = member_count or members[links]
    else:
        factor = FACTOR_FIELD.parse_value(factor, "The factor")
        capacities[links] = _scale_rates(capacities[links], factor, "capacity")
    rates = " and ".join(dict.fromkeys(map(_format_capacity, capacities[links], members[links])))
    note = f"Set the capacity of {_format_link_name(source, target, one_way)} to {rates}."
    return append_assumption(with_capacities(study, capacities, members), note)


def add_link(
    study: Study,
    source: str,
    target: str,
    capacity: float | str,
    *,
    delay: float | str | None = None,
    weight: float | None = None,
    buffer: int | str | None = None,
    one_way: bool = False,
) -> Study:
    """Add a link, with the buffer, discipline and overhead of the first that leaves `source`.

    It has no random loss, unless all links have the same, and is in no shared-risk group.

    Args:
        study: The study to edit.
        source: Name of the node at one end.
        target: Name of the node at the other end.
        capacity: Capacity, in bit/s, or a bundle such as "2x10G".
        delay: Propagation delay, in seconds. Default: the delay that all links have, or else
            that of fiber along the great circle between the nodes.
        weight: IGP metric. Default: the metric that all links have, or else one in their
            common proportion to delay.
        buffer: Buffer limit, in packets or as a size or a time. Default: the copied link's.
        one_way: Add only the direction from `source` to `target`. Default: False.
    """
    links = require_study(study).links
    endpoints = _find_endpoints(study, source, target)
    capacity, member_count = read_capacity(capacity, "The capacity")
    if delay is None:
        delay = _infer_delay(study, endpoints)
    else:
        delay = NUMERIC_FIELDS["delay"].parse_value(delay, "The delay")
    if weight is None:
        weight = _infer_weight(study, delay)
    weight = NUMERIC_FIELDS["weight"].parse_value(weight, "The weight")
    direction_count = 1 if one_way else 2
    template = np.full(direction_count, np.argmax(links.source == endpoints[0]))
    added = replace(
        map_columns(lambda column: column[template], links),
        source=endpoints[:direction_count],
        target=endpoints[::-1][:direction_count],
        delay=np.full(direction_count, delay),
        weight=np.full(direction_count, weight),
        loss=np.full(direction_count, 0 if np.ptp(links.loss) else links.loss[0], float),
        srlg=np.fromiter([()] * direction_count, object),
    ).with_capacity(np.full(direction_count, capacity), np.full(direction_count, member_count or 1))
    if buffer is not None:
        added = with_buffer_limit(added, buffer)
    note = (
        f"Added {_format_link_name(source, target, one_way)}: "
        f"{_format_capacity(capacity, member_count or 1)}, {format_time(delay)}, "
        f"IGP metric {weight:g}."
    )
    edited = replace(study, links=map_columns(_concatenate_columns, links, added))
    return append_assumption(edited, note)


def remove_link(
    study: Study,
    source: str,
    target: str,
    *,
    one_way: bool = False,
    number: int | None = None,
    drop_stranded: bool = False,
) -> Study:
    """Remove a link, and reroute its demands.

    Args:
        study: The study to edit.
        source: Name of the node at one end.
        target: Name of the node at the other end.
        one_way: Remove only the direction from `source` to `target`. Default: False.
        number: Which of several parallel links to remove, from 1. Default: all.
        drop_stranded: Drop the demands left without a route, which are otherwise an error.
            Default: False.
    """
    links = find_links(require_study(study), source, target, one_way, number)
    name = _format_link_name(source, target, one_way)
    return _apply_removal(study, remove_elements(study, links=links), name, drop_stranded)


def add_node(
    study: Study,
    name: str,
    *,
    service_rate: float | str | None = None,
    lon: float | None = None,
    lat: float | None = None,
) -> Study:
    """Add a node without links.

    Args:
        study: The study to edit.
        name: A name that no other node has.
        service_rate: Forwarding rate, in packets per second. Default: unlimited.
        lon: Longitude, in degrees. Default: unknown.
        lat: Latitude, in degrees. Default: unknown.
    """
    name = normalize_name(name)
    if not name or name in require_study(study).nodes.name:
        raise InputError(f"A new node cannot be named {quote_value(name)}. Choose an unused name.")

    def parse_column(key: str, value: object, default: float) -> FloatArray:
        return np.array([default if value is None else NUMERIC_FIELDS[key].parse_value(value, key)])

    added = Nodes(
        name=(name,),
        service_rate=parse_column("service_rate", service_rate, np.inf),
        lon=parse_column("lon", lon, np.nan),
        lat=parse_column("lat", lat, np.nan),
        buffers=Buffers.create_unlimited(1),
    )
    edited = replace(study, nodes=map_columns(_concatenate_columns, study.nodes, added))
    return append_assumption(edited, f"Added node {name}.")


def remove_node(study: Study, name: str, *, drop_stranded: bool = False) -> Study:
    """Remove a node with its links and its own demands, and reroute the other demands.

    Args:
        study: The study to edit.
        name: Name of the node.
        drop_stranded: Drop the demands left without a route, which are otherwise an error.
            Default: False.
    """
    degraded = remove_elements(study, nodes=[find_node(require_study(study), name)])
    return _apply_removal(study, degraded, f"node {name}", drop_stranded)


def with_capacities(study: Study, capacities: FloatArray, members: IntArray | None = None) -> Study:
    """Return `study` with these link `capacities` in bit/s, and `members` if given."""
    return replace(study, links=study.links.with_capacity(capacities, members))


def with_buffer_limit(links: Links, limit: object) -> Links:
    """Return `links`, each with the buffer `limit`: packets, or text with a size or a time."""
    parsed = read_buffer_limit(limit, "The buffer")
    max_messages, max_bytes, seconds = (np.full(len(links.source), value) for value in parsed)
    buffers = Buffers(max_messages, max_bytes, links.buffers.overflow_policy)
    buffer_time = np.where(np.isinf(seconds), np.nan, seconds)
    return replace(links, buffers=buffers, buffer_time=buffer_time).with_capacity(links.capacity)


def append_assumption(study: Study, note: str) -> Study:
    """Return `study` with `note` as its last assumption."""
    return replace(study, assumptions=(*study.assumptions, note))


def _scale_rates(rates: FloatArray, factor: float, field_name: str) -> FloatArray:
    """Multiply `rates` by `factor`, within the range that a study file allows for the field."""
    field = NUMERIC_FIELDS[field_name]
    with np.errstate(over="ignore"):
        scaled = rates * factor
    if not scaled.all() or np.any(field.is_out_of_range(scaled)):
        minimum, maximum = field.magnitudes
        raise InputError(
            f"The factor {factor:g} takes a {field_name} outside the supported range of "
            f"{minimum:g} to {maximum:g} bit/s. Use a factor nearer to 1."
        )
    return scaled


def _apply_removal(study: Study, degraded: DegradedStudy, name: str, drop_stranded: bool) -> Study:
    """Check the demands after the removal of the element `name`, and record the edit."""
    demands = study.demands
    unreachable = np.flatnonzero(degraded.is_unreachable)
    surviving = degraded.surviving_demands
    if len(unreachable) and not drop_stranded:
        source = study.nodes.name[demands.source[unreachable[0]]]
        target = study.nodes.name[demands.target[unreachable[0]]]
        raise InputError(
            f"Without {name}, no route is left for {format_count(len(unreachable), 'demand')}, "
            f"such as {source!r} to {target!r}. "
            "Add another link first. In Python, `drop_stranded=True` drops those demands."
        )
    if not len(surviving):
        raise InputError(f"Without {name}, {study.name} has no demands left. Add one first.")
    note = f"Removed {name}"
    if dropped_count := len(demands.rate) - len(surviving):
        note += f", and with it {format_count(dropped_count, 'demand')}"
    explicit_path_count = int(np.isin(surviving, list(demands.paths)).sum())
    if rerouted_count := explicit_path_count - len(degraded.study.demands.paths):
        note += f"; rerouted {format_count(rerouted_count, 'demand')} whose explicit path is cut"
    return append_assumption(degraded.study, note + ".")


def _concatenate_columns(*columns: FloatArray) -> FloatArray:
    return np.concatenate(columns)


def _format_capacity(capacity: float, member_count: int) -> str:
    return f"{member_count} x " * bool(member_count > 1) + format_rate(capacity / member_count)


def _format_link_name(source: str, target: str, one_way: bool) -> str:
    return f"link {source} {'->' if one_way else '-'} {target}"


def _find_endpoints(study: Study, source: str, target: str) -> IntArray:
    endpoints = np.array([find_node(study, source), find_node(study, target)], np.int32)
    if endpoints[0] == endpoints[1]:
        raise InputError(
            f"Source and target are both {quote_value(source)}. Give two different nodes."
        )
    return endpoints


def _infer_delay(study: Study, endpoints: IntArray) -> float:
    delays = study.links.delay
    if np.ptp(delays) == 0:
        return float(delays[0])
    coordinates = np.column_stack([study.nodes.lon, study.nodes.lat])
    if np.isnan(coordinates[endpoints]).any() or not has_valid_coordinates(coordinates):
        raise InputError("The new link's length is unknown. Give its delay, such as '2 ms'.")
    distance = compute_great_circle_distance(coordinates[endpoints[:1]], coordinates[endpoints[1:]])
    return float(distance[0] * FIBER_DELAY_PER_KM)


def _infer_weight(study: Study, delay: float) -> float:
    weights = study.links.weight
    delays = study.links.delay
    if np.ptp(weights) == 0:
        return float(weights[0])
    if not (delays.any() and np.allclose(weights * delays.sum(), delays * weights.sum(), atol=0)):
        raise InputError(
            "The new link needs a weight (IGP metric). "
            f"Those of the other links range from {weights.min():g} to {weights.max():g}."
        )
    return float(delay * weights.sum() / delays.sum())
