"""The settings that a sweep can vary. Each replaces a value on every link or traffic class."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from netstrata.design.edits import FACTOR_FIELD, append_assumption, scale_demands, with_buffer_limit
from netstrata.io.assembly.traffic import read_sizes
from netstrata.io.schema import NUMERIC_FIELDS, ROUTING_MODES, read_capacity, read_choice
from netstrata.kernels.arrivals.bursts import MEAN_LENGTH_FIELD
from netstrata.network.components import SCHEDULERS
from netstrata.network.routed_network import route_study
from netstrata.network.study import ArrivalProcess, Links, Study

type Setting = Callable[[Study, Any], Study]


def _set_load(study: Study, value: object) -> Study:
    load = NUMERIC_FIELDS["load"].parse_value(value, "load")
    return scale_demands(study, load / route_study(study).loads.max())


def _set_growth(study: Study, value: object) -> Study:
    return scale_demands(study, FACTOR_FIELD.parse_value(value, "growth"))


def _set_capacity(study: Study, value: object) -> Study:
    capacity, member_count = read_capacity(value, "capacity")
    link_count = len(study.links.source)
    members = np.full(link_count, member_count) if member_count else None
    links = study.links.with_capacity(np.full(link_count, capacity), members)
    return _update_links(study, f"capacity to {value}", links)


def _set_delay(study: Study, value: object) -> Study:
    column = np.full(len(study.links.source), NUMERIC_FIELDS["delay"].parse_value(value, "delay"))
    return _update_links(study, f"delay to {value}", replace(study.links, delay=column))


def _set_discipline(study: Study, value: object) -> Study:
    scheduler = SCHEDULERS.get_component(read_choice(value, SCHEDULERS.names, "discipline"))
    column = np.full(len(study.links.source), scheduler.code)
    return _update_links(study, f"discipline to {value}", replace(study.links, discipline=column))


def _set_buffer(study: Study, value: object) -> Study:
    return _update_links(study, f"buffer to {value}", with_buffer_limit(study.links, value))


def _set_routing(study: Study, value: object) -> Study:
    routing: Any = read_choice(value, ROUTING_MODES, "routing")
    return append_assumption(replace(study, routing=routing), f"Set the routing to {routing}.")


def _set_size(study: Study, value: object) -> Study:
    return _update_traffic(study, f"packet sizes of {value}", size=read_sizes(value, "size"))


def _set_burst_length(study: Study, value: object) -> Study:
    length = MEAN_LENGTH_FIELD.parse_value(value, "burst")
    arrivals = ArrivalProcess("bursts", length) if length > 1 else ArrivalProcess()
    return _update_traffic(study, f"bursts of mean length {length:g}", arrivals=arrivals)


def _update_links(study: Study, description: str, links: Links) -> Study:
    return append_assumption(replace(study, links=links), f"Set every link's {description}.")


def _update_traffic(study: Study, description: str, **fields: Any) -> Study:
    traffic = tuple(replace(traffic_class, **fields) for traffic_class in study.traffic)
    return append_assumption(replace(study, traffic=traffic), f"Gave all traffic {description}.")


SETTINGS: dict[str, Setting] = {
    "load": _set_load,
    "growth": _set_growth,
    "capacity": _set_capacity,
    "delay": _set_delay,
    "buffer": _set_buffer,
    "discipline": _set_discipline,
    "routing": _set_routing,
    "size": _set_size,
    "burst": _set_burst_length,
}
