"""Estimates of related studies on common random numbers: the same strata, paths and streams."""

from dataclasses import replace

import numpy as np
import pandas as pd

from netstrata.design.correspondence import (
    compute_ingress_fingerprints,
    find_affected_ingresses,
    has_same_demands,
)
from netstrata.execution.runner import TaskRunner
from netstrata.fullnet.compiled_network import Replication
from netstrata.network.routed_network import RoutedNetwork
from netstrata.solvers.problem import Problem
from netstrata.solvers.round_planner import RoundPlan
from netstrata.solvers.stratified_estimator import StratifiedEstimator


class PairedEstimator(StratifiedEstimator):
    """An estimator that uses the strata and draws of `reference`, if both have the same demands.

    Attributes:
        is_paired: Whether it does.
    """

    def __init__(
        self, problem: Problem, runner: TaskRunner, reference: StratifiedEstimator | None
    ) -> None:
        self.is_paired = False
        path_sampler = None
        if reference and has_same_demands(problem.network.study, reference.problem.network.study):
            self.is_paired = True
            domains = replace(
                problem.domains,
                stratum_index=reference.problem.domains.stratum_index,
                stratum_traffic_class=reference.problem.domains.stratum_traffic_class,
            )
            problem = replace(problem, domains=domains)
            path_sampler = reference.path_sampler.with_network(problem.network)
        super().__init__(problem, runner, path_sampler)
        self._reference = reference


class FailureEstimator(PairedEstimator):
    """Reuses the intact network's samples of the channels that meet no rerouted traffic."""

    def plan_first_round(self, budget: float) -> RoundPlan:
        plan = super().plan_first_round(budget)
        if not (self._reference and self.is_paired):
            return plan
        network = self.problem.network
        intact = self._reference.problem.network
        is_affected = find_affected_ingresses(network, intact)
        fingerprints = compute_ingress_fingerprints(network)
        intact_fingerprints = compute_ingress_fingerprints(intact)

        def is_unchanged(route_key: int) -> bool:
            ingresses = network.get_route_ingresses(route_key)
            expected = intact_fingerprints[intact.get_route_ingresses(route_key)]
            is_same_route = np.array_equal(fingerprints[ingresses], expected)
            return is_same_route and not is_affected[ingresses].any()

        return self.samples.reuse_samples(plan, self._reference.samples, is_unchanged)


def synchronize_plans(
    first: StratifiedEstimator, second: PairedEstimator, plans: list[RoundPlan]
) -> list[RoundPlan]:
    """Lengthen the `plans` of `first` and `second` so that both see the same messages."""
    time_scales = (1.0, _compute_rate_ratio(first.problem.network, second.problem.network))
    arms = list(zip((first, second), plans, time_scales, strict=True))
    duration = max(plan.pilot_duration * scale for _, plan, scale in arms)
    candidates = [
        _scale_replications(estimator.planner.plan_pilot_replications(duration / scale), scale)
        for estimator, _, scale in arms
    ]
    replications = max(
        candidates, key=lambda runs: [(run.restarts_per_batch > 0, run.warm_up) for run in runs[:1]]
    )
    synchronized = []
    for _, plan, scale in arms:
        durations = plan.channel_durations
        if second.is_paired:
            durations = {
                key: max(arm.channel_durations.get(key, 0) * factor for _, arm, factor in arms)
                / scale
                for key in durations
            }
        pilot_replications = _scale_replications(replications, 1 / scale)
        synchronized.append(RoundPlan(durations, duration / scale, pilot_replications))
    return synchronized


def _compute_rate_ratio(first: RoutedNetwork, second: RoutedNetwork) -> float:
    """Return the median ratio of the source nodes' rates, which scales time between the two."""

    def sum_source_rates(network: RoutedNetwork) -> pd.Series:
        names = np.array(network.study.nodes.name, object)[network.study.demands.source]
        return pd.Series(network.demand_rate).groupby(names).sum()

    ratios = (sum_source_rates(second) / sum_source_rates(first)).dropna()
    return float(ratios.quantile(0.5, "lower")) if len(ratios) else 1.0


def _scale_replications(replications: list[Replication], factor: float) -> list[Replication]:
    return [
        run._replace(warm_up=run.warm_up * factor, batch_length=run.batch_length * factor)
        for run in replications
    ]
