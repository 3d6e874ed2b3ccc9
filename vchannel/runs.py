"""Channel runs: their length, warm-up and cost, and the statistics of their probes."""

import math
from functools import reduce
from operator import add

import numpy as np

from netstrata.analysis.calibration_constants import (
    CHANNEL_BATCH_COUNT,
    MAX_STANDARD_RUN_PROBES,
    MIN_STANDARD_RUN_PROBES,
    STANDARD_RUN_FILL_TIMES,
    STANDARD_RUN_HOPS,
    STANDARD_RUN_RELAXATION_TIMES,
    WARM_UP_RELAXATION_TIMES,
)
from netstrata.analysis.estimator.observations import CHANNEL_HISTOGRAM_BITS
from netstrata.analysis.output.histograms import choose_histogram_range
from netstrata.analysis.output.run_statistics import ChannelStatistics
from netstrata.background.channel import ChannelSpec
from netstrata.common.arrays import RecordArray
from netstrata.common.random_streams import StreamKey
from netstrata.vchannel.message_batches import EMPTY_BATCH, record_probes
from netstrata.vchannel.model import ChannelModel


def compute_standard_duration(channel: ChannelSpec, probe_fraction: float = 1.0) -> float:
    """Compute the simulated seconds in which `channel` yields enough probes for tail quantiles.

    The duration is also at least a fixed multiple of the relaxation time and of the fill time.
    `probe_fraction` (default 1) scales the number of probes.
    """
    probe_count = STANDARD_RUN_HOPS / channel.hop_rate * channel.probe_rate
    probe_count = probe_fraction * min(
        max(probe_count, MIN_STANDARD_RUN_PROBES), MAX_STANDARD_RUN_PROBES
    )
    batch_position = channel.stations.mean_batch_position[0, channel.probe_traffic_class]
    probe_duration = probe_count * math.sqrt(1 + batch_position) / channel.probe_rate
    relaxation_duration = STANDARD_RUN_RELAXATION_TIMES * channel.mean_relaxation_time
    fill_duration = STANDARD_RUN_FILL_TIMES * channel.fill_time
    if channel.has_dedicated_sources:
        fill_duration *= CHANNEL_BATCH_COUNT
    return float(max(probe_duration, relaxation_duration, fill_duration))


def estimate_channel_cost(channel: ChannelSpec, duration: float) -> float:
    """Estimate the message-hops, with warm-up, of measuring `channel` for `duration` seconds."""
    count = _count_replications(channel, duration)
    return (count * _compute_warm_up(channel, duration / count) + duration) * channel.hop_rate


def run_channel(
    channel: ChannelSpec, duration: float, seed: int, stream_key: StreamKey
) -> ChannelStatistics:
    """Simulate a channel, and return its statistics in CHANNEL_BATCH_COUNT batches.

    Args:
        channel: The channel specification.
        duration: Simulated time after the warm-up, in seconds.
        seed: Seed of the random streams.
        stream_key: Identifies this run's streams.
    """
    if not channel.has_dedicated_sources:
        return _run_replication(channel, duration, CHANNEL_BATCH_COUNT, seed, (*stream_key, 0))
    count = _count_replications(channel, duration)
    replications = [
        _run_replication(channel, duration / count, 1, seed, (*stream_key, index))
        for index in range(count)
    ]
    batches = (replications[index::CHANNEL_BATCH_COUNT] for index in range(CHANNEL_BATCH_COUNT))
    return ChannelStatistics.concatenate_batches([reduce(add, batch) for batch in batches])


def _count_replications(channel: ChannelSpec, duration: float) -> int:
    if not channel.has_dedicated_sources:
        return 1
    # Dedicated sources keep their phases for a whole run, so each batch needs its own replications.
    return CHANNEL_BATCH_COUNT * max(
        math.ceil(duration / compute_standard_duration(channel) - 1e-6), 1
    )


def _compute_warm_up(channel: ChannelSpec, duration: float) -> float:
    return channel.fill_time + min(WARM_UP_RELAXATION_TIMES * channel.max_relaxation_time, duration)


def _run_replication(
    channel: ChannelSpec, duration: float, batch_count: int, seed: int, stream_key: StreamKey
) -> ChannelStatistics:
    warm_up = _compute_warm_up(channel, duration)
    batch_ends = np.linspace(warm_up, warm_up + duration, batch_count + 1)  # batch 0 is the warm-up
    max_delay = channel.stations.histogram_range_factor * channel.analytic_delay
    floor, octave_count = choose_histogram_range(np.array(channel.min_delay), np.array(max_delay))
    sums = np.zeros((batch_count + 1, 3))
    histogram = np.zeros((batch_count + 1, octave_count << CHANNEL_HISTOGRAM_BITS), np.int32)

    def receive_probes(probes: RecordArray, _: float) -> RecordArray:
        record_probes(probes, float(floor), batch_ends, sums, histogram)
        return EMPTY_BATCH

    model = ChannelModel(channel, batch_ends, seed, stream_key)
    model.run(receive_probes)
    lost_counts = np.sum([station.lost_probe_counts for station in model.stations], axis=0)
    return ChannelStatistics(
        probe_sums=sums[1:],
        delay_histogram=histogram[1:],
        lost_probe_counts=lost_counts[1:],
        station_tallies=np.stack([station.tally for station in model.stations], axis=1)[1:],
        histogram_floor=float(floor),
        duration=duration,
        message_hops=model.message_hops,
    )
