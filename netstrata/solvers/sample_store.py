"""The tasks of an estimate's rounds, and the statistics that they have returned."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from netstrata.analysis.estimator.observations import ChannelSample
from netstrata.analysis.output.run_statistics import ChannelStatistics, PilotStatistics
from netstrata.common.random_streams import StreamPurpose
from netstrata.execution.simulation_tasks import ChannelTask, PilotTask
from netstrata.execution.tasks import Task
from netstrata.network.routes import MAX_ROUTES_PER_DEMAND
from netstrata.solvers.round_planner import (
    ChannelAllocation,
    RoundPlan,
    RoundPlanner,
    count_channel_tasks,
)


class SampleStore:
    """Gives each task of a plan an unused random stream, and accumulates the results.

    Attributes:
        costs: The message-hops simulated, by allocation unit.
        reused_work: The message-hops in `costs` that another study's run has simulated.
        pilot_statistics: The pilot's accumulated statistics, or None before any.
    """

    def __init__(self, planner: RoundPlanner, seed: int) -> None:
        self._planner = planner
        self._seed = seed
        self._channel_statistics: dict[int, ChannelStatistics] = {}
        self._task_counts: Counter[int] = Counter()
        self._round_count = 0
        self.costs = np.zeros(planner.allocation_unit_count)
        self.reused_work = 0
        self.pilot_statistics: PilotStatistics | None = None

    def build_tasks(self, plan: RoundPlan) -> list[tuple[ChannelAllocation | None, Task[Any]]]:
        """Return the tasks of `plan`, each after its channel allocation, or None for the pilot."""
        tasks: list[tuple[ChannelAllocation | None, Task[Any]]] = []
        if pilot := self._planner.pilot:
            default_replications = self._planner.plan_pilot_replications(plan.pilot_duration)
            for index, replication in enumerate(plan.pilot_replications or default_replications):
                stream_key = (StreamPurpose.PILOT, self._round_count, 0, index)
                tasks.append((None, PilotTask(pilot, replication, self._seed, stream_key)))
        self._round_count += 1
        for allocation, duration in plan.channel_durations.items():
            channel, _ = self._planner.get_channel(allocation.route_key)
            demand, route = divmod(allocation.route_key, MAX_ROUTES_PER_DEMAND)
            task_count = count_channel_tasks(channel, duration)
            for _ in range(task_count):
                index = self._task_counts[allocation.route_key]
                self._task_counts[allocation.route_key] += 1
                stream_key = (StreamPurpose.CHANNEL, demand, route, index)
                task = ChannelTask(channel, duration / task_count, self._seed, stream_key)
                tasks.append((allocation, task))
        return tasks

    def add_results(self, allocations: list[ChannelAllocation | None], results: list[Any]) -> None:
        """Accumulate one round's `results` in task order, with `allocations` from `build_tasks`."""
        pilot_results = []
        for allocation, statistics in zip(allocations, results, strict=True):
            if allocation is None:
                pilot_results.append(statistics)
            else:
                self._add_channel_statistics(allocation, statistics)
        if pilot_results:
            statistics = PilotStatistics.concatenate_batches(pilot_results)
            previous = self.pilot_statistics
            self.pilot_statistics = previous + statistics if previous else statistics
            self.costs[-1] += statistics.message_hops

    def reuse_samples(
        self, plan: RoundPlan, other: "SampleStore", is_unchanged: Callable[[int], bool]
    ) -> RoundPlan:
        """Copy the samples of the planned channels that are the same in another study.

        Args:
            plan: The first round.
            other: The samples of the other study.
            is_unchanged: Tells by its route key whether a channel is the same in both.

        Returns:
            The part of `plan` that remains to be run.
        """
        remaining = {}
        for allocation, duration in plan.channel_durations.items():
            key = allocation.route_key
            statistics = other._channel_statistics.get(key)
            if key in self._channel_statistics or statistics is None or not is_unchanged(key):
                remaining[allocation] = duration
            else:
                self._add_channel_statistics(allocation, statistics)
                self._task_counts[key] = other._task_counts[key]
                self.reused_work += statistics.message_hops
        return replace(plan, channel_durations=remaining)

    def list_channel_samples(self) -> dict[int, ChannelSample]:
        """Return the accumulated sample of each simulated channel, by route key."""
        samples = {}
        for route_key, statistics in self._channel_statistics.items():
            channel, ingresses = self._planner.get_channel(route_key)
            samples[route_key] = ChannelSample(
                ingresses,
                channel.stations,
                channel.upstream_covariates,
                channel.probe_traffic_class,
                statistics,
            )
        return samples

    def _add_channel_statistics(
        self, allocation: ChannelAllocation, statistics: ChannelStatistics
    ) -> None:
        previous = self._channel_statistics.get(allocation.route_key)
        self._channel_statistics[allocation.route_key] = (
            previous + statistics if previous else statistics
        )
        self.costs[allocation.allocation_unit] += statistics.message_hops
