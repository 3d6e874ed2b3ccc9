"""Traced runs of the channel model."""

from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np

from netstrata.vchannel import model
from netstrata.vchannel.message_batches import EMPTY_BATCH
from tests.kernels.helpers import build_hop_factory


class ChannelTrace(NamedTuple):
    """The inputs and outputs of one run.

    Attributes:
        messages: Creation time and hops of each message, as input for the reference model.
        is_probe: Whether each of `messages` is a probe.
        end_time: Simulated duration, in seconds.
        probes: Records of the probes delivered before `end_time`, in order of delivery.
        lost_probe_count: Number of lost probes.
    """

    messages: list
    is_probe: list
    end_time: float
    probes: np.ndarray
    lost_probe_count: int


def trace_channel(channel, message_hops, window_count):
    """Simulate about `message_hops` of a `channel` of links, in `window_count` windows."""
    end_time = message_hops / channel.hop_rate
    entry_points = channel.entry_points
    traffic = channel.stations.traffic
    channel_model = model.ChannelModel(channel, np.array([end_time / 3, end_time]), 0, (0, 0, 0))
    build_path_hop = build_hop_factory(channel.stations.elements, traffic, channel.mean_size)
    build_upstream_hop = build_hop_factory(entry_points.upstream_queues, traffic, channel.mean_size)
    messages = []
    probe_flags = []
    deliveries = []

    def record_source(index, source, window_end):
        batch = source(window_end)
        fields = ["time", "size", "traffic", "exit_hop", "is_probe"]
        for time, size, class_index, exit_hop, is_probe in batch[fields].tolist():
            hop_range = range(entry_points.entry_hop[index], exit_hop + 1)
            hops = [build_path_hop(hop, hop, size, class_index) for hop in hop_range]
            if entry_points.has_upstream_queue[index]:
                hops.insert(0, build_upstream_hop(("upstream", index), index, size, class_index))
            messages.append((time, hops))
            probe_flags.append(is_probe)
        return batch

    def record_delivery(probes, _):
        deliveries.append(probes.copy())
        return EMPTY_BATCH

    channel_model.sources = [
        partial(record_source, index, source) for index, source in enumerate(channel_model.sources)
    ]
    with mock.patch.object(model, "_WINDOW_HOPS", message_hops / window_count):
        channel_model.run(record_delivery)
    assert len(deliveries) >= window_count
    lost_count = sum(station.lost_probe_counts.sum() for station in channel_model.stations)
    return ChannelTrace(messages, probe_flags, end_time, np.concatenate(deliveries), lost_count)
