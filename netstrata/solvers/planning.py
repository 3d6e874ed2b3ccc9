"""`--plan`: the placement of a run's first round, and its predicted time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import pandas as pd
from rich.console import RenderableType

from netstrata.common.errors import InputError
from netstrata.execution.planning import predict_placement
from netstrata.execution.runner import TaskRunner
from netstrata.execution.tasks import Task
from netstrata.formatting.tables import Renderable
from netstrata.network.routed_network import route_study
from netstrata.network.study import Study
from netstrata.solvers.options import EstimateKeywords, SolverKeywords, parse_keywords
from netstrata.solvers.planning_rendering import render_execution_plan
from netstrata.solvers.problem import stratify_network
from netstrata.solvers.replication_sampler import ReplicationSampler
from netstrata.solvers.sequential_sampling import StoppingRule
from netstrata.solvers.stratified_estimator import StratifiedEstimator


@dataclass(frozen=True, eq=False, repr=False)
class ExecutionPlan(Renderable):
    """The placement of the first round. Later rounds depend on its results.

    Attributes:
        workers: A row per worker, with its part of the round and its predicted seconds.
        budget_seconds: The time that the whole budget would take; None if there is one round only.
    """

    workers: pd.DataFrame
    budget_seconds: float | None

    @property
    def predicted_seconds(self) -> float:
        """The predicted time of the first round."""
        return float(self.workers["seconds"].max())

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form."""
        return {
            "workers": self.workers.to_dict("records"),
            "predicted_seconds": self.predicted_seconds,
            "budget_seconds": self.budget_seconds,
        }

    def build_view(self) -> RenderableType:
        return render_execution_plan(self)


def plan_estimate(study: Study, **keywords: Unpack[EstimateKeywords]) -> ExecutionPlan:
    """Place the first round of `estimate(study, **keywords)` without running it."""
    options, execution = parse_keywords(keywords)
    runner = TaskRunner(**execution)
    stopping_rule = StoppingRule.from_options(options, runner)
    estimator = StratifiedEstimator(stratify_network(route_study(study), options), runner)
    plan = estimator.plan_first_round(stopping_rule.get_remaining_work(0))
    tasks = [task for _, task in estimator.samples.build_tasks(plan)]
    return _predict_execution(runner, tasks, stopping_rule)


def plan_simulation(
    study: Study,
    *,
    messages: float | None = None,
    blocks: int | str = 1,
    sync: str = "auto",
    **keywords: Unpack[SolverKeywords],
) -> ExecutionPlan:
    """Place the first round of `simulate` with the same arguments, without running it."""
    if blocks != 1:
        raise InputError("`plan` places whole runs. For blocks, use netstrata partition.")
    options, execution = parse_keywords(keywords, SolverKeywords)
    runner = TaskRunner(**execution)
    stopping_rule = StoppingRule.from_options(options, runner)
    problem = stratify_network(route_study(study), options)
    sampler = ReplicationSampler(problem, runner, messages, blocks, sync)
    tasks = sampler.build_tasks(sampler.plan_first_round(stopping_rule.get_remaining_work(0)))
    return _predict_execution(runner, tasks, stopping_rule if messages is None else None)


def _predict_execution(
    runner: TaskRunner, tasks: Sequence[Task[Any]], stopping_rule: StoppingRule | None
) -> ExecutionPlan:
    workers = predict_placement(runner, tasks)
    if stopping_rule is None:
        return ExecutionPlan(workers, None)
    seconds = stopping_rule.max_work / (workers["speed"] @ workers["threads"])
    return ExecutionPlan(workers, float(min(seconds, stopping_rule.max_time or seconds)))
