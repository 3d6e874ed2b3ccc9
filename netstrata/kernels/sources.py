"""Message sources, shared by the channels and the whole-network engine.

One source superposes any number of compound Poisson flows: their bursts form one Poisson process,
and each burst draws its flow from an alias table. Any other flow has a dedicated source, which its
arrival process advances. A source always stores the `time`, `flow` and `size` of its next message.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import BoolArray, FloatArray, IntArray, RecordArray
from netstrata.common.jit import jit_inline, jit_without_refcount
from netstrata.common.random_streams import (
    COUNTER_INCREMENT,
    HALF_WORD_BITS,
    advance_counter,
    draw_bits,
    draw_exponential,
    draw_uniform,
)
from netstrata.kernels.dispatch import create_dispatcher
from netstrata.kernels.sizes import (
    ALIAS_ENTRY_FIELDS,
    ALIAS_TABLE_FIELDS,
    build_alias_tables,
    draw_size,
    sample_alias_table,
)
from netstrata.network.components import ARRIVAL_MODELS
from netstrata.network.study import TrafficClass

_FLOW_DTYPE = np.dtype(
    [*ALIAS_ENTRY_FIELDS, ("traffic", "u4"), ("burst_end_probability", "f4")], align=True
)
# The registered arrival processes add their state and their parameters to these fields.
_SOURCE_FIELDS = [
    *ALIAS_TABLE_FIELDS,
    ("interval", "f8"),  # the mean time between bursts
    ("stream", "u8"),
    ("time", "f8"),
    ("size", "f8"),
    ("flow", "u4"),
    ("has_bursts", "?"),
    ("is_in_burst", "?"),
    ("is_dedicated", "?"),
    ("arrival_model", "i1"),
]
_FLOWS_PER_CHUNK = 1 << 18  # bounds the temporary arrays of `build_sources`

_start_source = create_dispatcher(ARRIVAL_MODELS, "start_source")
_advance_source = create_dispatcher(ARRIVAL_MODELS, "advance_source")


class Sources(NamedTuple):
    """Sources and their flows.

    Attributes:
        states: One record per source, sorted by `group`.
        flows: The concatenated alias tables of the sources' flows.
        group: The group of each source.
        order: The caller's index of each row of `flows`.
    """

    states: RecordArray
    flows: RecordArray
    group: IntArray
    order: IntArray


def build_sources(
    group: IntArray,
    rate: FloatArray,
    class_index: IntArray,
    mean_batch_position: FloatArray,
    is_dedicated: BoolArray,
    traffic: tuple[TrafficClass, ...],
) -> Sources:
    """Build the sources of some flows. Each array has one entry per flow.

    Args:
        group: Flows of one group share a source, unless they are dedicated.
        rate: In messages/s.
        class_index: Index into `traffic`.
        mean_batch_position: Mean number of messages before a given one in its burst.
        is_dedicated: Whether the flow has a source to itself.
        traffic: The study's traffic classes.
    """
    order = np.lexsort((is_dedicated, group)).astype(np.int32)
    group = group[order]
    is_dedicated = is_dedicated[order]
    first = np.flatnonzero(is_dedicated | (np.diff(group, prepend=np.int32(-1)) != 0))
    bounds = np.append(first, len(order))

    flows = np.zeros(len(order), _FLOW_DTYPE)
    flows["traffic"] = class_index[order]
    states = _build_class_sources(traffic).take(flows["traffic"][first])
    states["first"] = states["flow"] = first
    states["count"] = np.diff(bounds)
    states["is_dedicated"] = is_dedicated[first]
    chunk_size = max(_FLOWS_PER_CHUNK * len(first) // max(len(order), 1), 1)
    for start in range(0, len(first), chunk_size):
        chunk_bounds = bounds[start : start + chunk_size + 1]
        rows = slice(chunk_bounds[0], chunk_bounds[-1])
        burst_length = 1 + mean_batch_position[order[rows]]
        burst_rate = rate[order[rows]] / burst_length
        offsets = chunk_bounds - rows.start
        flows["burst_end_probability"][rows] = 1 / burst_length
        flows["threshold"][rows], alias = build_alias_tables(burst_rate, offsets)
        flows["alias"][rows] = alias + rows.start
        chunk = states[start : start + chunk_size]
        end_probability = flows["burst_end_probability"][rows]
        chunk["has_bursts"] = np.minimum.reduceat(end_probability, offsets[:-1]) < 1
        chunk["interval"] = 1 / np.add.reduceat(burst_rate, offsets[:-1])
    return Sources(states, flows, group[first], order)


@lru_cache(16)
def _build_class_sources(traffic: tuple[TrafficClass, ...]) -> RecordArray:
    """Build a source record per traffic class, with its arrival model's code and parameters."""
    parameters = {name: "f8" for model in ARRIVAL_MODELS.components for name in model.parameters}
    fields = [*_SOURCE_FIELDS, *ARRIVAL_MODELS.freeze_fields("source_fields"), *parameters.items()]
    states = np.zeros(len(traffic), np.dtype(fields, align=True))
    for state, traffic_class in zip(states, traffic, strict=True):
        state["arrival_model"] = traffic_class.arrivals.model.code
        for name, value in traffic_class.arrivals.parameters.items():
            state[name] = value
    return states


@jit_inline
def draw_next_message(
    source: np.void, flows: RecordArray, traffic_classes: RecordArray, sizes: RecordArray
) -> None:
    """Replace the message of `source` with its next one. The other arguments are lookup tables."""
    if source["is_dedicated"]:
        _advance_source(source["arrival_model"], source)
    interval_counter = source["stream"] + COUNTER_INCREMENT
    choice_counter = interval_counter + COUNTER_INCREMENT
    source["stream"] = choice_counter
    flow = np.uint64(source["flow"])
    if not (source["is_dedicated"] or source["is_in_burst"]):
        source["time"] += source["interval"] * draw_exponential(interval_counter)
        flow = sample_alias_table(flows, source, draw_bits(choice_counter) >> HALF_WORD_BITS)
        source["flow"] = flow
    source["size"] = draw_size(traffic_classes[flows[flow]["traffic"]], sizes, choice_counter)
    if source["has_bursts"]:
        end_probability = flows[flow]["burst_end_probability"]
        source["is_in_burst"] = draw_uniform(advance_counter(source)) < 1.0 - end_probability


@jit_without_refcount
def initialize_sources(
    sources: RecordArray,
    streams: IntArray,
    flows: RecordArray,
    traffic_classes: RecordArray,
    sizes: RecordArray,
) -> None:
    """Draw the first message of each source, from its stationary distribution.

    Args:
        sources: `Sources.states` as built. They are modified, so initialize them only once.
        streams: The initial random counter of each source.
        flows: `Sources.flows`.
        traffic_classes: `TrafficClassTable.traffic_classes`.
        sizes: `TrafficClassTable.sizes`.
    """
    for index, source in enumerate(sources):
        source["stream"] = streams[index]
        if source["is_dedicated"]:
            _start_source(source["arrival_model"], source)
            traffic_class = traffic_classes[flows[source["flow"]]["traffic"]]
            source["size"] = draw_size(traffic_class, sizes, advance_counter(source))
        else:
            draw_next_message(source, flows, traffic_classes, sizes)
