"""The simulations that the solvers run as tasks."""

from dataclasses import dataclass, replace
from typing import Self

from netstrata.analysis.output.network_statistics import NetworkStatistics
from netstrata.analysis.output.run_statistics import (
    ChannelStatistics,
    OverflowStatistics,
    PilotStatistics,
)
from netstrata.background.channel import ChannelSpec
from netstrata.background.overflow_channel import OverflowChannel
from netstrata.common.random_streams import StreamKey
from netstrata.execution.tasks import Task
from netstrata.fullnet.compiled_network import CompiledNetwork, Replication
from netstrata.fullnet.measurement import HistogramConfig, run_replication
from netstrata.fullnet.pilot import PilotSpec, run_pilot
from netstrata.vchannel.overflow_runs import run_overflow_channel
from netstrata.vchannel.runs import estimate_channel_cost, run_channel


@dataclass(frozen=True, eq=False)
class ChannelTask(Task[ChannelStatistics]):
    """A simulation of one virtual channel.

    Attributes:
        channel: The stations of a route, and their cross traffic.
        duration: Model time to measure after the warm-up, in seconds.
        seed: Root seed of the random streams.
        stream_key: Selects this task's random streams.
    """

    task_type = "channel"
    channel: ChannelSpec
    duration: float
    seed: int
    stream_key: StreamKey

    @property
    def cost(self) -> float:
        return estimate_channel_cost(self.channel, self.duration)

    def run(self) -> ChannelStatistics:
        return run_channel(self.channel, self.duration, self.seed, self.stream_key)

    def scale_duration(self, fraction: float) -> Self:
        return replace(self, duration=fraction * self.duration)


@dataclass(frozen=True, eq=False)
class OverflowTask(Task[OverflowStatistics]):
    """Importance sampling of the overflow of one queue.

    Attributes:
        channel: The queue's element, those upstream of it, and their traffic.
        max_hops: The budget in message-hops.
        standard_error: The relative standard error at which the run ends earlier.
        seed: Root seed of the random streams.
        stream_key: Selects this task's random streams.
    """

    task_type = "overflow"
    channel: OverflowChannel
    max_hops: float
    standard_error: float
    seed: int
    stream_key: StreamKey

    @property
    def cost(self) -> float:
        return self.max_hops

    def run(self) -> OverflowStatistics:
        return run_overflow_channel(
            self.channel, self.max_hops, self.standard_error, self.seed, self.stream_key
        )


@dataclass(frozen=True, eq=False)
class PilotTask(Task[PilotStatistics]):
    """A replication of the pilot run.

    Attributes:
        pilot: The compiled network and its control queues.
        replication: The warm-up and the batches to simulate.
        seed: Root seed of the random streams.
        stream_key: Selects this task's random streams.
    """

    task_type = "pilot"
    pilot: PilotSpec
    replication: Replication
    seed: int
    stream_key: StreamKey

    @property
    def cost(self) -> float:
        return self.replication.model_time * self.pilot.compiled_network.hop_rate

    def run(self) -> PilotStatistics:
        return run_pilot(self.pilot, self.replication, self.seed, self.stream_key)

    def scale_duration(self, fraction: float) -> Self:
        return replace(
            self, replication=_build_single_batch(fraction * self.replication.model_time)
        )


@dataclass(frozen=True, eq=False)
class ReplicationTask(Task[NetworkStatistics]):
    """A replication of the whole-network simulation.

    Attributes:
        compiled_network: The network to simulate.
        histogram_config: The bins and weights of each demand's delay histogram.
        replication: The warm-up and the batches to simulate.
        seed: Root seed of the random streams.
        stream_key: Selects this task's random streams.
    """

    task_type = "replication"
    compiled_network: CompiledNetwork
    histogram_config: HistogramConfig
    replication: Replication
    seed: int
    stream_key: StreamKey

    @property
    def cost(self) -> float:
        return self.replication.model_time * self.compiled_network.hop_rate

    def run(self) -> NetworkStatistics:
        network = self.compiled_network
        return run_replication(
            network, self.histogram_config, self.replication, self.seed, self.stream_key
        )

    def scale_duration(self, fraction: float) -> Self:
        return replace(
            self, replication=_build_single_batch(fraction * self.replication.model_time)
        )


def _build_single_batch(duration: float) -> Replication:
    """Return a replication with one batch of `duration` seconds and no warm-up."""
    return Replication(
        warm_up=0.0, batch_length=duration, first_batch=0, batch_count=1, restarts_per_batch=0
    )
