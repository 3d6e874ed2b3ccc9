"""The planning of an estimate's rounds: which channels to simulate, and for how long.

Work is allocated to units: one for each stratum, one for each named path, and last the pilot.
A stratum's or a path's work comes in draws, each one standard run of a channel.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import (
    FAR_PERCENTILE_RUN_FACTOR,
    INITIAL_CHANNEL_RUN_COUNT,
    INITIAL_RUN_RELAXATION_TIMES,
    MAX_FULL_RUN_HOP_COUNT,
    MAX_INITIAL_PILOT_HOPS,
    MAX_REDUCED_CHANNEL_HOPS,
    MIN_INITIAL_PILOT_HOPS,
    MIN_LARGE_STUDY_DEMANDS,
    MIN_RUNS_PER_STRATUM,
    MIN_TRUNCATED_RUN_PROBES,
    PILOT_MESSAGES_PER_INGRESS,
    PREFIX_SHARING_PROBE_FRACTION,
    PREFIX_SHARING_RUN_COUNT,
    QUANTILE_REGRESSION_LEVELS,
)
from netstrata.background.channel import ChannelSpec, build_channel_spec
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.fullnet.compiled_network import Replication
from netstrata.fullnet.pilot import PilotSpec, WindowedPilotSpec, plan_pilot
from netstrata.network.routes import MAX_ROUTES_PER_DEMAND
from netstrata.solvers.problem import Problem
from netstrata.solvers.sequential_sampling import MIN_ROUND_FRACTION
from netstrata.stratify.sampling import PathSampler
from netstrata.vchannel.runs import compute_standard_duration, estimate_channel_cost

_MAX_ADDED_FILL_FRACTION = 0.01  # of `max_work`, for the warm-up of artificial delays
_MAX_TASK_HOPS = 3e7
_MAX_INDEXED_DEMANDS = 5_000_000  # with more, the edge index is freed before the simulation
# Its multiples modulo 1 form a low-discrepancy sequence.
_SEQUENCE_STEP = 0.618034


class ChannelAllocation(NamedTuple):
    """A channel, by the key of its route, and the allocation unit that is charged for it."""

    allocation_unit: int
    route_key: int


@dataclass(frozen=True, eq=False)
class RoundPlan:
    """The simulations of one round.

    Attributes:
        channel_durations: The simulated time of each channel, in seconds.
        pilot_duration: The simulated time of the pilot, in seconds.
        pilot_replications: The pilot's division into tasks, or None for the default.
    """

    channel_durations: dict[ChannelAllocation, float]
    pilot_duration: float
    pilot_replications: list[Replication] | None = None

    @property
    def is_empty(self) -> bool:
        """Whether the round simulates nothing."""
        return not (self.channel_durations or self.pilot_duration)


class RoundPlanner:
    """Draws routes with `path_sampler`, builds their channels, and fits them into a budget."""

    def __init__(self, problem: Problem, path_sampler: PathSampler) -> None:
        self._problem = problem
        self._path_sampler = path_sampler
        self._channels: dict[int, tuple[ChannelSpec, IntArray]] = {}
        self._draw_counts = np.zeros(
            problem.domains.stratum_count + len(problem.named_demands), int
        )
        self.is_pilot_paired = False
        self.initial_run_count = INITIAL_CHANNEL_RUN_COUNT

    @cached_property
    def pilot(self) -> PilotSpec | None:
        """The pilot, if any. Set `is_pilot_paired` before its first use."""
        problem = self._problem
        options = problem.options
        if not options.pilot:
            return None
        # Artificial delays differ between studies, which would decorrelate paired pilots.
        max_fill_hops = 0 if self.is_pilot_paired else _MAX_ADDED_FILL_FRACTION * options.max_work
        strata = problem.domains.stratum_index
        return plan_pilot(
            problem.network, problem.queues, strata, options.resample_sizes, max_fill_hops
        )

    @cached_property
    def _has_path_pilot(self) -> bool:
        """Whether the pilot of a large study measures the paths' means and the strata's tails."""
        network = self._problem.network
        # The upper limit lets the edge index be freed before the pilot is compiled.
        if not MIN_LARGE_STUDY_DEMANDS <= len(network.demand_rate) <= _MAX_INDEXED_DEMANDS:
            return False
        spec = self.pilot.controls if self.pilot else None
        return (
            isinstance(spec, WindowedPilotSpec)
            and spec.has_prefix_tallies
            and len(spec.service_times) > 0
            and not network.study.demands.paths
        )

    @property
    def allocation_unit_count(self) -> int:
        """The number of allocation units, the pilot's included."""
        return len(self._draw_counts) + 1

    def plan_first_round(self, budget: float, pilot_factor: float = 1) -> RoundPlan:
        """Allocate draws to the strata by the square root of their share of paths and traffic.

        Args:
            budget: The message-hops of the whole run. This round takes at most half.
            pilot_factor: The length of the pilot relative to its default.
        """
        domains = self._problem.domains
        sizes = np.bincount(domains.stratum_index)
        weights = np.bincount(domains.stratum_index, domains.sent_weight)
        scores = np.sqrt(sizes / sizes.sum() + weights / weights.sum())
        run_count = self.initial_run_count
        if self._has_path_pilot:
            run_count = min(run_count, PREFIX_SHARING_RUN_COUNT)
        max_draws = np.maximum(4 * sizes, run_count // 3 // len(sizes))
        proportional_draws = np.round(run_count * scores / scores.sum())
        draw_counts = np.full(len(self._draw_counts), MIN_RUNS_PER_STRATUM)
        draw_counts[: len(sizes)] = np.clip(proportional_draws, MIN_RUNS_PER_STRATUM, max_draws)
        if max(self._problem.options.percentiles, default=0) > 100 * QUANTILE_REGRESSION_LEVELS[-1]:
            draw_counts *= FAR_PERCENTILE_RUN_FACTOR
            pilot_factor *= FAR_PERCENTILE_RUN_FACTOR
        channel_durations = self._draw_routes(draw_counts)
        pilot_duration = self._choose_pilot_duration(budget / 4, pilot_factor)
        round_budget = budget / 2
        if self._problem.reduction and self.pilot:  # The slowest queues' waits hardly matter.
            max_cost = self._estimate_pilot_cost(pilot_duration) + MAX_REDUCED_CHANNEL_HOPS
            round_budget = min(round_budget, max_cost)
        plan = self._fit_to_budget(channel_durations, pilot_duration, round_budget)
        self._problem.require_budget(self.estimate_cost(plan))
        return plan

    def plan_next_round(
        self, growth_factors: FloatArray, costs: FloatArray, pilot_duration: float, budget: float
    ) -> RoundPlan:
        """Multiply the work of each allocation unit by its growth factor, within the budget.

        Args:
            growth_factors: The target ratio of total work to past work, by allocation unit.
            costs: The past work in message-hops, by allocation unit.
            pilot_duration: The pilot's past simulated time, in seconds.
            budget: The remaining message-hops.
        """
        increments = (growth_factors - 1) * min(1, budget / max(costs @ (growth_factors - 1), 1))
        draw_counts = np.ceil(self._draw_counts * increments[:-1] - MIN_ROUND_FRACTION).astype(int)
        duration = 0.0
        if self.pilot and pilot_duration and increments[-1] > MIN_ROUND_FRACTION:
            network = self.pilot.compiled_network
            duration = network.limit_duration(pilot_duration * increments[-1], budget)
        return self._fit_to_budget(self._draw_routes(draw_counts), duration, budget)

    def plan_pilot_replications(self, duration: float) -> list[Replication]:
        """Divide `duration` simulated seconds of the pilot into tasks."""
        if self.pilot and duration:
            return self.pilot.compiled_network.plan_replications(duration)
        return []

    def estimate_cost(self, plan: RoundPlan) -> float:
        """Return the expected message-hops of `plan`, with the warm-up of every task."""
        return self._estimate_pilot_cost(plan.pilot_duration) + sum(
            _estimate_total_cost(self.get_channel(route_key)[0], duration)
            for (_, route_key), duration in plan.channel_durations.items()
        )

    def get_channel(self, route_key: int) -> tuple[ChannelSpec, IntArray]:
        """Return the channel of the route `route_key`, and the route's ingresses."""
        if route_key not in self._channels:
            problem = self._problem
            ingresses = problem.network.get_route_ingresses(route_key)
            channel = build_channel_spec(
                problem.network,
                problem.queues,
                route_key // MAX_ROUTES_PER_DEMAND,
                ingresses,
                problem.options.background,
                problem.options.resample_sizes,
            )
            self._channels[route_key] = channel, ingresses
        return self._channels[route_key]

    def _choose_pilot_duration(self, budget: float, factor: float) -> float:
        if not self.pilot:
            return 0.0
        network = self.pilot.compiled_network
        coverage_hops = PILOT_MESSAGES_PER_INGRESS * network.ingress_count
        relaxation_hops = INITIAL_RUN_RELAXATION_TIMES * network.relaxation_time * network.hop_rate
        hops = factor * np.clip(
            max(coverage_hops, relaxation_hops), MIN_INITIAL_PILOT_HOPS, MAX_INITIAL_PILOT_HOPS
        )
        return network.limit_duration(max(hops / network.hop_rate, 4 * network.fill_time), budget)

    def _estimate_pilot_cost(self, duration: float) -> float:
        return self.pilot.compiled_network.estimate_cost(duration) if self.pilot and duration else 0

    def _draw_routes(self, draw_counts: IntArray) -> dict[ChannelAllocation, float]:
        """Make `draw_counts[i]` more draws for unit `i`, and return each route's duration."""
        stratum_count = self._problem.domains.stratum_count
        demand_count = len(self._problem.network.demand_rate)
        is_large = demand_count >= MIN_LARGE_STUDY_DEMANDS
        durations = {}
        for unit in np.flatnonzero(draw_counts > 0).tolist():
            start = self._draw_counts[unit]
            self._draw_counts[unit] += draw_counts[unit]
            if unit < stratum_count:
                demands = self._path_sampler.draw_demands(unit, start, self._draw_counts[unit])
            else:
                demand = self._problem.named_demands[unit - stratum_count]
                demands = np.full(draw_counts[unit], demand)
            route_keys = self._path_sampler.draw_route_keys(demands, start)
            for route_key, count in Counter(route_keys.tolist()).items():
                channel, ingresses = self.get_channel(route_key)
                fraction = min(MAX_FULL_RUN_HOP_COUNT / len(ingresses), 1) if is_large else 1
                if self._has_path_pilot and unit < stratum_count:
                    fraction *= PREFIX_SHARING_PROBE_FRACTION
                duration = compute_standard_duration(channel, fraction)
                durations[ChannelAllocation(unit, route_key)] = count * duration
        if demand_count > _MAX_INDEXED_DEMANDS:
            self._problem.network.release_edge_index()
        return durations

    def _fit_to_budget(
        self,
        channel_durations: dict[ChannelAllocation, float],
        pilot_duration: float,
        budget: float,
    ) -> RoundPlan:
        """Fit the channels in beside the pilot: shorten the costliest, and then omit some."""
        budget -= self._estimate_pilot_cost(pilot_duration)
        allocations = list(channel_durations)
        channels = [self.get_channel(route_key)[0] for _, route_key in allocations]
        durations = np.array(list(channel_durations.values()))
        if channels and sum(map(_estimate_total_cost, channels, durations)) > budget:
            durations, costs = _shorten_runs(channels, durations, budget)
            # This order spreads the remaining channels over the strata.
            order = np.argsort(np.arange(len(channels)) * _SEQUENCE_STEP % 1)
            count = max(1, int(np.sum(np.cumsum(costs[order]) <= budget)))
            selected = np.sort(order[:count])
            channel_durations = {allocations[index]: float(durations[index]) for index in selected}
        return RoundPlan(channel_durations, pilot_duration)


def count_channel_tasks(channel: ChannelSpec, duration: float) -> int:
    """Return the number of equal tasks that `duration` seconds of `channel` are split into."""
    max_duration = max(_MAX_TASK_HOPS / channel.hop_rate, compute_standard_duration(channel))
    return max(math.ceil(duration / max_duration - 1e-6), 1)


def _estimate_total_cost(channel: ChannelSpec, duration: float) -> float:
    task_count = count_channel_tasks(channel, duration)
    return task_count * estimate_channel_cost(channel, duration / task_count)


def _shorten_runs(
    channels: list[ChannelSpec], durations: FloatArray, budget: float
) -> tuple[FloatArray, FloatArray]:
    """Lower a cap on each run's message-hops until all fit. Return the durations and costs."""
    hop_rates = np.array([channel.hop_rate for channel in channels])
    min_durations = MIN_TRUNCATED_RUN_PROBES / np.array(
        [channel.probe_rate for channel in channels]
    )
    max_hops = (durations * hop_rates).max()
    while True:
        max_hops *= 0.8
        durations = np.maximum(np.minimum(durations, max_hops / hop_rates), min_durations)
        costs = np.array(list(map(_estimate_total_cost, channels, durations)))
        if costs.sum() <= budget or (durations <= min_durations).all():
            return durations, costs
