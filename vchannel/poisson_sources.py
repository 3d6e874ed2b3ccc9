"""The sources of a channel whose flows are all Poisson, at one random word per message.

An entry point has one alias table over all pairs of a flow and a size, whose entries are complete
message records. The general sources of `kernels.sources` look up the two separately.
"""

from functools import lru_cache

import numpy as np

from netstrata.common.arrays import BoolArray, FloatArray, IntArray, RecordArray
from netstrata.common.intrinsics import copy_record
from netstrata.common.jit import jit_without_refcount
from netstrata.common.random_streams import (
    COUNTER_INCREMENT,
    HALF_WORD_BITS,
    LOW_WORD_MASK,
    convert_to_exponential,
    draw_bits,
    draw_exponential,
)
from netstrata.kernels.sizes import (
    ALIAS_ENTRY_FIELDS,
    ALIAS_TABLE_FIELDS,
    SIZE_STREAM_OFFSET,
    build_alias_tables,
    build_traffic_class_table,
    sample_alias_table,
)
from netstrata.network.study import TrafficClass
from netstrata.vchannel.message_batches import CHANNEL_MESSAGE_DTYPE, SOURCE_HOP
from netstrata.vchannel.processes import MessageGenerator

_ENTRY_DTYPE = np.dtype(ALIAS_ENTRY_FIELDS, align=True)
_SOURCE_DTYPE = np.dtype(
    [
        *ALIAS_TABLE_FIELDS,
        ("interval", "f8"),  # the mean interarrival time
        ("time", "f8"),  # of the last message
        ("stream", "u8"),
    ],
    align=True,
)
# Above this mean number of sizes per flow, the tables would cost more to build than they save.
_MAX_SIZES_PER_FLOW = 16


def is_poisson_table_applicable(flows: RecordArray, traffic: tuple[TrafficClass, ...]) -> bool:
    """Test whether the FLOW_DTYPE `flows` are all Poisson, with few sizes in `traffic`."""
    if flows["is_dedicated"].any() or flows["mean_batch_position"].any():
        return False
    size_counts = build_traffic_class_table(traffic).traffic_classes["count"]
    return bool(size_counts[flows["traffic"]].sum() <= _MAX_SIZES_PER_FLOW * len(flows))


def build_poisson_generators(
    flows: RecordArray, traffic: tuple[TrafficClass, ...], streams: IntArray
) -> list[MessageGenerator]:
    """Build the generator of each entry point.

    Args:
        flows: FLOW_DTYPE records, sorted by entry point.
        traffic: The traffic classes.
        streams: The initial random counter of each entry point.
    """
    classes, sizes = build_traffic_class_table(traffic)
    size_counts = classes["count"][flows["traffic"]].astype(int)
    offsets = classes["first"][flows["traffic"]] - (size_counts.cumsum() - size_counts)
    rows = flows.repeat(size_counts)
    size_index = offsets.repeat(size_counts) + np.arange(len(rows))
    templates = np.zeros(len(rows), CHANNEL_MESSAGE_DTYPE)
    for name in ("exit_hop", "traffic", "is_probe"):
        templates[name] = rows[name]
    templates["size"] = sizes["bytes"][size_index]
    templates["previous_hop"] = SOURCE_HOP
    is_exponential = classes["is_exponential"][rows["traffic"]]

    bounds = rows["entry_point"].searchsorted(np.arange(len(streams) + 1))
    entries = np.empty(len(rows), _ENTRY_DTYPE)
    weights = rows["rate"] * _list_size_probabilities(traffic)[size_index]
    entries["threshold"], entries["alias"] = build_alias_tables(weights, bounds)
    rates = np.bincount(flows["entry_point"], flows["rate"])
    sources = np.zeros(len(streams), _SOURCE_DTYPE)
    sources["first"] = bounds[:-1]
    sources["count"] = bounds[1:] - bounds[:-1]
    sources["interval"] = 1 / rates
    sources["stream"] = streams
    tables = (entries, templates, is_exponential)
    return [
        MessageGenerator(_generate_poisson_messages, (source, *tables), rate)
        for source, rate in zip(sources, rates.tolist(), strict=True)
    ]


@lru_cache(16)
def _list_size_probabilities(traffic: tuple[TrafficClass, ...]) -> FloatArray:
    """List the probability, within its class, of each row of `TrafficClassTable.sizes`."""
    return np.concatenate([each.size.weights for each in traffic])


@jit_without_refcount
def _generate_poisson_messages(
    messages: RecordArray,
    end_time: float,
    source: np.void,
    entries: RecordArray,
    templates: RecordArray,
    is_exponential: BoolArray,
) -> int:
    """Generate messages until `end_time` (s) or until `messages` is full; return their count."""
    time = source["time"]
    counter = source["stream"]
    interval = source["interval"]
    count = np.uint64(0)
    while count < np.uint64(len(messages)):
        next_counter = counter + COUNTER_INCREMENT
        bits = draw_bits(next_counter)
        next_time = time + interval * convert_to_exponential(bits >> HALF_WORD_BITS, 32)
        if next_time >= end_time:
            break
        time = next_time
        counter = next_counter
        index = sample_alias_table(entries, source, bits & LOW_WORD_MASK)
        copy_record(messages, count, templates[index])
        message = messages[count]
        message["time"] = message["creation_time"] = time
        if is_exponential[index]:
            message["size"] *= draw_exponential(counter + SIZE_STREAM_OFFSET)
        count += np.uint64(1)
    source["time"] = time
    source["stream"] = counter
    return int(count)
