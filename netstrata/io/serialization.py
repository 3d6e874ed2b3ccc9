"""Serialization of a study to a study file that loads back to the same study."""

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tomli_w

from netstrata.common.arrays import FloatArray
from netstrata.io.limits import check_limit
from netstrata.network.components import ADMISSION_POLICIES, SCHEDULERS
from netstrata.network.study import (
    FIFO,
    IMIX,
    LINK_FIELD_DEFAULTS,
    TAIL_DROP,
    ArrivalProcess,
    Buffers,
    Links,
    Nodes,
    SizeDistribution,
    Study,
    TrafficClass,
)

type Record = dict[str, Any]


def build_study_document(study: Study, mass: FloatArray | None = None) -> Record:
    """Build the records of `study`, with each node's `mass` if given. Defaults are omitted."""
    check_limit(len(study.demands.rate), "demands to write", study.name)
    is_duplex = _is_duplex(study.links)
    link_indexes = range(0, len(study.links.source), 2 if is_duplex else 1)
    return {
        "name": study.name,
        "directed": not is_duplex,
        "routing": study.routing,
        "traffic": {each.name: _serialize_traffic_class(each) for each in study.traffic},
        "nodes": _serialize_nodes(study.nodes, mass),
        "links": [_serialize_link(study, index) for index in link_indexes],
        "demands": _serialize_demands(study),
    }


def _format_json(document: Record) -> str:
    """Format one record per line, for editing."""
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode

    def format_value(value: object) -> str:
        if value and isinstance(value, list):
            return "[\n    " + ",\n    ".join(map(encode, value)) + "\n  ]"
        return encode(value)

    entries = (f"  {encode(key)}: {format_value(value)}" for key, value in document.items())
    return "{\n" + ",\n".join(entries) + "\n}\n"


SERIALIZERS: dict[str, Callable[[Record], str]] = {".json": _format_json, ".toml": tomli_w.dumps}


def _is_duplex(links: Links) -> bool:
    """Test whether each link of even index is followed by its reverse, with equal properties."""
    columns = (links.capacity, links.delay, links.weight, links.discipline, links.queue_weights)
    pairs = [(links.source, links.target), (links.target, links.source)]
    pairs += [(column, column) for column in (*columns, *links.buffers)]
    pairs += [(getattr(links, name),) * 2 for name in links.list_nondefault_fields()]
    return all(
        np.array_equal(even[::2], odd[1::2], equal_nan=even.dtype != object) for even, odd in pairs
    )


def _serialize_number(value: float) -> float | int:
    return int(value) if value.is_integer() and abs(value) < 2**53 else float(value)


def _select_finite(**values: float) -> Record:
    return {key: _serialize_number(value) for key, value in values.items() if math.isfinite(value)}


def _serialize_buffer(buffers: Buffers, index: int) -> Record:
    max_messages, max_bytes, policy = (column[index] for column in buffers)
    record = _select_finite(buffer=max_messages)
    if math.isfinite(max_bytes):
        record["buffer"] = f"{_serialize_number(max_bytes)} B"
    if policy != TAIL_DROP:
        record["overflow"] = ADMISSION_POLICIES.get_component(int(policy)).name
    return record


def _serialize_nodes(nodes: Nodes, mass: FloatArray | None) -> list[Record]:
    return [
        {"name": name}
        | _select_finite(
            service_rate=nodes.service_rate[index],
            lon=nodes.lon[index],
            lat=nodes.lat[index],
            mass=math.nan if mass is None else mass[index],
        )
        | _serialize_buffer(nodes.buffers, index)
        for index, name in enumerate(nodes.name)
    ]


def _serialize_link(study: Study, index: int) -> Record:
    links = study.links
    names = study.nodes.name
    record: Record = {"source": names[links.source[index]], "target": names[links.target[index]]}
    record |= _select_finite(
        capacity=links.capacity[index], delay=links.delay[index], weight=links.weight[index]
    )
    record |= _serialize_buffer(links.buffers, index)
    if math.isfinite(links.buffer_time[index]):
        record["buffer"] = f"{_serialize_number(links.buffer_time[index])} s"
    for name in ("members", "loss", "overhead"):
        if (value := float(getattr(links, name)[index])) != LINK_FIELD_DEFAULTS[name]:
            record[name] = _serialize_number(value)
    if links.srlg[index]:
        record["srlg"] = list(links.srlg[index])
    if links.discipline[index] != FIFO:
        record["discipline"] = SCHEDULERS.get_component(int(links.discipline[index])).name
    if (links.queue_weights[index] != 1).any():
        priorities = [traffic_class.priority for traffic_class in study.traffic]
        weights = dict(zip(priorities, links.queue_weights[index], strict=True))
        record["weights"] = [
            _serialize_number(weights.get(priority, 1.0)) for priority in range(max(weights) + 1)
        ]
    return record


def _serialize_demands(study: Study) -> list[Record]:
    demands = study.demands
    names = study.nodes.name
    columns = (demands.source, demands.target, demands.rate, demands.traffic)
    extras = [{} if each.name == "default" else {"traffic": each.name} for each in study.traffic]
    records: list[Record] = [
        {"source": names[source], "target": names[target], "rate": _serialize_number(rate)}
        | extras[traffic]
        for source, target, rate, traffic in zip(*(each.tolist() for each in columns), strict=True)
    ]
    if demands.name is not None:
        for index in np.flatnonzero(demands.name != ""):
            records[index]["name"] = demands.name[index]
    for index, path in demands.paths.items():
        targets = (names[study.links.target[link]] for link in path)
        records[index]["path"] = [records[index]["source"], *targets]
    return records


def _serialize_traffic_class(traffic_class: TrafficClass) -> Record:
    record: Record = {"size": _serialize_sizes(traffic_class.size)}
    arrivals = traffic_class.arrivals
    if arrivals != ArrivalProcess():
        record["arrivals"] = {"kind": arrivals.kind, **arrivals.parameters}
    optional = {"priority": traffic_class.priority, "deadline": traffic_class.deadline}
    return record | {key: value for key, value in optional.items() if value}


def _serialize_sizes(distribution: SizeDistribution) -> Record:
    if distribution == IMIX:
        return {"kind": "imix"}
    sizes = list(map(_serialize_number, distribution.bytes))
    if distribution.kind != "table":
        return {"kind": distribution.kind, "bytes": sizes[0]}
    return {"kind": "table", "bytes": sizes, "weights": list(distribution.weights)}
