"""The steps from a `RawStudy` to a `Study`, in order."""

from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from netstrata.common.errors import InputError
from netstrata.common.text import format_count
from netstrata.io.assembly.demands import (
    GENERATED_DEMAND_MODELS,
    build_demands,
    build_empty_demands,
    check_demands,
    define_table_classes,
    generate_demands,
)
from netstrata.io.assembly.link_values import fill_text_defaults, read_link_defaults
from netstrata.io.assembly.links import (
    LinkOptions,
    build_links,
    check_links,
    choose_routing,
    impute_capacities,
)
from netstrata.io.assembly.nodes import build_nodes
from netstrata.io.assembly.queues import read_queue_weights
from netstrata.io.assembly.scaling import scale_generated_demands, scale_listed_demands
from netstrata.io.assembly.traffic import build_traffic, read_sizes
from netstrata.io.assembly.units import check_assumed_capacities, parse_checked_rates
from netstrata.io.raw_study import RawDemands, RawStudy
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.dispatch import read_demands
from netstrata.io.schema import (
    DIRECTIONS,
    NUMERIC_FIELDS,
    ROUTING_MODES,
    read_buffer_limit,
    read_capacity,
    read_choice,
)
from netstrata.network.study import Study


class LoadOptions(NamedTuple):
    """The unvalidated keywords of `netstrata.load`, which documents them."""

    demands: object = None
    capacity: object = None
    delay: object = None
    buffer: object = None
    routing: object = None
    load: object = None
    both_ways: bool = False
    size: object = None
    direction: object = None

    @property
    def has_generated_demands(self) -> bool:
        return isinstance(self.demands, str) and self.demands in GENERATED_DEMAND_MODELS


def assemble_study(
    raw_study: RawStudy, options: LoadOptions, context: ReadContext, *, allow_missing: bool = False
) -> Study:
    """Validate the input, apply the defaults, and record them in the study's `assumptions`.

    Args:
        raw_study: The input.
        options: The keywords of `load`.
        context: The reading options.
        allow_missing: Demands and capacities are optional, in a study that is only written.
            Default: False.
    """
    link_options = _parse_link_options(options)
    load = _parse_option(options, "load")
    mode = None
    if options.routing is not None:
        mode = read_choice(options.routing, ROUTING_MODES, "`routing`")
    sizes = None if options.size is None else read_sizes(options.size, "`size`")
    is_scaled = options.has_generated_demands or load is not None
    allows_missing = allow_missing and not is_scaled

    notes = [*raw_study.notes, *raw_study.nodes.notes, *raw_study.links.notes]
    check_links(raw_study.links)
    nodes = build_nodes(raw_study)
    defaults = read_link_defaults(raw_study.link_defaults, raw_study.name)
    raw_study = replace(raw_study, links=fill_text_defaults(raw_study.links, defaults))
    links, rows, assumed_capacities = build_links(
        raw_study, nodes, defaults, link_options, context, notes
    )
    routing = choose_routing(raw_study, links, rows, mode, notes)
    raw_demands = _select_demands(raw_study.demands, options, context, notes)
    context.check_column_option()
    if options.has_generated_demands:
        model = str(options.demands)
        demands, class_names = generate_demands(model, raw_study, nodes, links, notes)
    elif allows_missing and options.demands is None and not len(raw_demands.table):
        demands = build_empty_demands()
        class_names = list(raw_demands.traffic_classes)
    else:
        check_demands(raw_demands.table, both_ways=options.both_ways)
        notes += raw_demands.table.notes
        rate = parse_checked_rates(
            raw_demands.table, links.capacity, context, notes, is_scaled=is_scaled
        )
        check_assumed_capacities(raw_study.links, assumed_capacities, rate)
        raw_demands = define_table_classes(raw_demands, notes)
        node_keys = pd.Index(nodes.name), pd.Index(raw_study.node_ids)
        demands, class_names = build_demands(
            raw_demands, rate, node_keys, links, notes, both_ways=options.both_ways
        )
    if raw_study.deferred_error:
        raise InputError(raw_study.deferred_error)
    if not allows_missing:
        links = impute_capacities(links, raw_study, rows, notes, is_scaled=is_scaled)
    traffic = build_traffic(raw_demands.traffic_classes, class_names, sizes, notes)
    links = replace(links, queue_weights=read_queue_weights(raw_study.links, traffic, notes)[rows])

    study = Study(raw_study.name, nodes, links, demands, traffic, routing=routing)
    if options.has_generated_demands:
        study = scale_generated_demands(study, load, notes)
    elif not allows_missing:
        study = scale_listed_demands(study, load, raw_study.links.origin, notes)
    return replace(
        study,
        assumptions=(*dict.fromkeys(context.notes), *notes, *context.describe_unused_options()),
    )


def _parse_link_options(options: LoadOptions) -> LinkOptions:
    capacity = options.capacity
    buffer = options.buffer
    direction = options.direction
    return LinkOptions(
        capacity=None if capacity is None else read_capacity(capacity, "`capacity`"),
        delay=_parse_option(options, "delay"),
        buffer=None if buffer is None else read_buffer_limit(buffer, "`buffer`"),
        direction=None if direction is None else read_choice(direction, DIRECTIONS, "`direction`"),
    )


def _parse_option(options: LoadOptions, name: str) -> float | None:
    value = getattr(options, name)
    return None if value is None else NUMERIC_FIELDS[name].parse_value(value, f"`{name}`")


def _select_demands(
    original: RawDemands, options: LoadOptions, context: ReadContext, notes: list[str]
) -> RawDemands:
    """Apply the `demands` option. The traffic classes of `original` remain available."""
    if options.demands is None:
        return original
    if count := len(original.table):
        notes.append(f"The demands option replaces the source's {format_count(count, 'demand')}.")
    if options.has_generated_demands:
        if options.both_ways:
            notes.append("The both-ways option is not used: generated demands go both ways.")
        return original
    override = read_demands(options.demands, context)
    for name, entry in override.traffic_classes.items():
        if name in original.traffic_classes and original.traffic_classes[name].value != entry.value:
            notes.append(f"Traffic class {name!r} is as {override.table.origin} defines it.")
    return replace(override, traffic_classes=original.traffic_classes | override.traffic_classes)
