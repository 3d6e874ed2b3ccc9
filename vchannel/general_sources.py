"""The sources of a channel, for any arrival processes and size distributions."""

import numpy as np

from netstrata.common.arrays import IntArray, RecordArray
from netstrata.common.jit import jit_inline, jit_without_refcount
from netstrata.kernels.sizes import build_traffic_class_table
from netstrata.kernels.sources import build_sources, draw_next_message, initialize_sources
from netstrata.network.study import TrafficClass
from netstrata.vchannel.message_batches import SOURCE_HOP
from netstrata.vchannel.processes import MessageGenerator


def build_generators(
    flows: RecordArray, traffic: tuple[TrafficClass, ...], streams: IntArray
) -> list[MessageGenerator]:
    """Build the generator of each entry point.

    Args:
        flows: FLOW_DTYPE records.
        traffic: The traffic classes.
        streams: Initial random counters: one for each entry point and each dedicated flow.
    """
    class_table = build_traffic_class_table(traffic)
    sources = build_sources(
        flows["entry_point"],
        flows["rate"],
        flows["traffic"],
        flows["mean_batch_position"],
        flows["is_dedicated"],
        traffic,
    )
    initialize_sources(sources.states, streams, sources.flows, *class_table)
    rates = np.bincount(flows["entry_point"], flows["rate"]).tolist()
    groups = np.split(sources.states, np.searchsorted(sources.group, np.arange(1, len(rates))))
    tables = (sources.flows, flows[sources.order], *class_table)
    return [
        MessageGenerator(
            _generate_messages, (states, states["time"].argsort(kind="stable"), *tables), rate
        )
        for states, rate in zip(groups, rates, strict=True)
    ]


@jit_without_refcount
def _generate_messages(
    messages: RecordArray,
    end_time: float,
    sources: RecordArray,
    heap: IntArray,
    source_flows: RecordArray,
    channel_flows: RecordArray,
    traffic_classes: RecordArray,
    sizes: RecordArray,
) -> int:
    """Generate messages until `end_time` or until `messages` is full, and return their count.

    Args:
        messages: The output array.
        end_time: Exclusive upper bound on the creation times, in seconds.
        sources: The source states; advanced in place.
        heap: Indices into `sources`, as a binary min-heap on the next message's time.
        source_flows: The flow table of the sources.
        channel_flows: The FLOW_DTYPE record for each row of `source_flows`.
        traffic_classes: The class records of the `TrafficClassTable`.
        sizes: Its size records.
    """
    source = sources[heap[0]]
    for count, message in enumerate(messages):
        if source["time"] >= end_time:
            return count
        flow = channel_flows[source["flow"]]
        message["time"] = message["creation_time"] = source["time"]
        message["size"] = source["size"]
        message["waiting_time"] = 0
        message["exit_hop"] = flow["exit_hop"]
        message["previous_hop"] = SOURCE_HOP
        message["traffic"] = flow["traffic"]
        message["is_probe"] = flow["is_probe"]
        draw_next_message(source, source_flows, traffic_classes, sizes)
        if len(heap) > 1:
            _restore_heap(heap, sources)
            source = sources[heap[0]]
    return len(messages)


@jit_inline
def _restore_heap(heap: IntArray, sources: RecordArray) -> None:
    """Sift the root down after its time has increased."""
    index = 0
    root = heap[0]
    while 2 * index + 1 < len(heap):
        child = 2 * index + 1
        sibling = min(child + 1, len(heap) - 1)
        child += sources[heap[sibling]]["time"] < sources[heap[child]]["time"]
        if sources[heap[child]]["time"] >= sources[root]["time"]:
            break
        heap[index] = heap[child]
        heap[child] = root
        index = child
