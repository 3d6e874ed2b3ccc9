"""The statistics of channel and pilot runs. Adding two of them merges their batches pairwise."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add

import numpy as np

from netstrata.analysis.output.stratum_histograms import StratumHistograms
from netstrata.common.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class ChannelStatistics:
    """The statistics of one channel's runs. The first axis of each array is the batch.

    Attributes:
        probe_sums: The sums of the delivered probes' waits, delays and squared delays.
        delay_histogram: The histogram of their delays, in units of `histogram_floor`.
        lost_probe_counts: The number of lost probes.
        station_tallies: Per station, the wait statistics of the messages that follow the path.
        histogram_floor: The lower edge of the histogram, in seconds.
        duration: The measured simulation time, in seconds.
        message_hops: The simulated work.
    """

    probe_sums: FloatArray
    delay_histogram: IntArray
    lost_probe_counts: FloatArray
    station_tallies: FloatArray
    histogram_floor: float
    duration: float
    message_hops: int

    def __add__(self, other: "ChannelStatistics") -> "ChannelStatistics":
        return ChannelStatistics(
            self.probe_sums + other.probe_sums,
            self.delay_histogram + other.delay_histogram,
            self.lost_probe_counts + other.lost_probe_counts,
            self.station_tallies + other.station_tallies,
            self.histogram_floor,
            *_sum_duration_and_work([self, other]),
        )

    @classmethod
    def concatenate_batches(cls, parts: Sequence["ChannelStatistics"]) -> "ChannelStatistics":
        """Concatenate the batches of the independent runs in `parts`."""
        sums, delays, lost, tallies = _concatenate_fields(
            parts, "probe_sums", "delay_histogram", "lost_probe_counts", "station_tallies"
        )
        return cls(
            sums, delays, lost, tallies, parts[0].histogram_floor, *_sum_duration_and_work(parts)
        )


@dataclass(frozen=True, eq=False)
class PilotStatistics:
    """The statistics of the pilot's runs.

    Attributes:
        ingress_tallies: The wait statistics, by batch and ingress.
        control_variate: A control with mean 0, by batch and element.
        stratum_sums: The count and the total delay of delivered messages, by batch and stratum.
        demand_sums: The same by demand, over all batches, and then the count of lost messages.
            It is empty if there are too many demands.
        duration: The measured simulation time, in seconds.
        message_hops: The simulated work.
        prefix_tallies: The count and the sum of the waits, in seconds, on the link into a node of
            the messages from a source, over all batches: shape (source node, node, 2). Their ratio
            is the mean wait of the last hop of the path between the two. It is measured only on
            the windowed engine, for up to 1,500 nodes without queues, one traffic class with
            Poisson or batch Poisson arrivals, routes that never reconverge, and an analytic loss
            below MAX_CONTROL_QUEUE_BLOCKING at every ingress. Otherwise its shape is (0, 0, 2).
        stratum_histograms: The delays by stratum, over all batches. They are measured only on the
            windowed engine, if no message can be lost. Otherwise there are no rows.
    """

    ingress_tallies: FloatArray
    control_variate: FloatArray
    stratum_sums: FloatArray
    demand_sums: FloatArray
    duration: float
    message_hops: int
    prefix_tallies: FloatArray = field(default_factory=lambda: np.zeros((0, 0, 2)))
    stratum_histograms: StratumHistograms = field(
        default_factory=lambda: StratumHistograms.create_empty(np.zeros(0))
    )

    def __add__(self, other: "PilotStatistics") -> "PilotStatistics":
        return PilotStatistics(
            self.ingress_tallies + other.ingress_tallies,
            self.control_variate + other.control_variate,
            self.stratum_sums + other.stratum_sums,
            self.demand_sums + other.demand_sums,
            *_sum_duration_and_work([self, other]),
            self.prefix_tallies + other.prefix_tallies,
            self.stratum_histograms + other.stratum_histograms,
        )

    @classmethod
    def concatenate_batches(cls, parts: Sequence["PilotStatistics"]) -> "PilotStatistics":
        """Concatenate the batches of the replications in `parts`."""
        tallies, controls, stratum_sums = _concatenate_fields(
            parts, "ingress_tallies", "control_variate", "stratum_sums"
        )
        demand_sums = np.sum([part.demand_sums for part in parts], axis=0)
        prefix_tallies = np.zeros(parts[0].prefix_tallies.shape)
        for part in parts:
            prefix_tallies += part.prefix_tallies
        totals = _sum_duration_and_work(parts)
        histograms = reduce(add, (part.stratum_histograms for part in parts))
        return cls(
            tallies, controls, stratum_sums, demand_sums, *totals, prefix_tallies, histograms
        )


@dataclass(frozen=True, eq=False)
class OverflowStatistics:
    """The importance sampler's estimates for one queue. Arrays are by ingress of its element.

    Attributes:
        loss_rate: Lost messages per second, at one member.
        lost_byte_rate: Lost bytes per second.
        relative_variance: That of the sum of `loss_rate`; infinite if no trial had a loss.
        ingress_variance: The further variance of each `loss_rate`, given their sum.
        event_rate: The part of `loss_rate` that one typical sampled loss contributes.
        trial_count: The number of trials; 0 if the queue could not be sampled.
        message_hops: The simulated work.
    """

    loss_rate: FloatArray
    lost_byte_rate: FloatArray
    relative_variance: float
    ingress_variance: FloatArray
    event_rate: float
    trial_count: int
    message_hops: int


def _concatenate_fields(parts: Sequence[object], *names: str) -> list[FloatArray]:
    return [np.concatenate([getattr(part, name) for part in parts]) for name in names]


def _sum_duration_and_work(
    parts: Sequence[ChannelStatistics | PilotStatistics],
) -> tuple[float, int]:
    return sum(part.duration for part in parts), sum(part.message_hops for part in parts)
