"""`compare`: the changes from one study to another, with confidence intervals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd
from rich.console import RenderableType
from threadpoolctl import threadpool_limits

from netstrata.analysis.output.intervals import IntervalArray
from netstrata.common.arrays import FloatArray
from netstrata.design.design_result import DesignResult
from netstrata.design.differences import Differences
from netstrata.design.paired_sampler import PairedSampler
from netstrata.design.pairing import PairedEstimator
from netstrata.design.rendering.comparison import build_network_change_table, render_path_changes
from netstrata.design.run_series import RunSeries
from netstrata.network.study import Study
from netstrata.results.metrics import (
    Interval,
    get_interval_columns,
    list_added_percentiles,
    list_metric_columns,
    nest_intervals,
)
from netstrata.results.rendering import has_possible_loss
from netstrata.results.result import Result
from netstrata.solvers.options import EstimateKeywords
from netstrata.solvers.sequential_sampling import StoppingRule, iter_round_plans
from netstrata.solvers.stratified_estimator import StratifiedEstimator

_DEMAND_COLUMNS = ["source", "target", "traffic"]
_PATH_METRICS = ["mean", "p99", "loss", "in_time"]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(DesignResult):
    """The result of `compare`. A change is the second study's metric less the first's.

    Attributes:
        before: The estimate of the first study.
        after: The estimate of the second study.
        network: One row per metric: `before`, `after`, and `change` with its interval.
    """

    before: Result
    after: Result
    network: pd.DataFrame
    _differences: Differences  # Computes the rows of `paths` on first use.

    @property
    def change(self) -> Interval:
        """The change in the network's mean delay, in seconds."""
        return Interval(*map(float, self.network.loc["mean", get_interval_columns("change")]))

    @cached_property
    def paths(self) -> pd.DataFrame:
        """One row per demand of `before`, and then one per demand that only `after` has."""
        differences = self._differences
        first = self.before.paths.iloc[differences.demand_indices[0]]
        second = self.after.paths.iloc[differences.demand_indices[1]]
        percentiles = list_added_percentiles(self.before.metrics)
        metrics = self.network.index.intersection([*_PATH_METRICS, *percentiles])
        labels = [*_DEMAND_COLUMNS, "name"]
        matched = first.filter(labels).assign(rerouted=differences.is_rerouted)
        for metric in metrics:
            change = differences.compute_path_changes(metric, first, second)
            columns = _build_change_columns(first[metric].to_numpy(), change)
            matched = matched.assign(**{f"{metric}_{name}": columns[name] for name in columns})

        def select_unmatched(table: pd.DataFrame, side: str) -> pd.DataFrame:
            columns = {f"{metric}_{side}": table[metric] for metric in metrics}
            return table.filter(labels).assign(rerouted=False, **columns)

        removed = select_unmatched(self.before.paths.drop(first.index), "before")
        added = select_unmatched(self.after.paths.drop(second.index), "after")
        return pd.concat([pd.concat([matched, removed]).sort_index(), added], ignore_index=True)

    def with_network(self) -> pd.DataFrame:
        """Return `paths` and a last row for the network, whose source and target are "all"."""
        row = {f"{metric}_{name}": value for (metric, name), value in self.network.stack().items()}
        row |= dict.fromkeys(_DEMAND_COLUMNS, "all") | {"rerouted": self.paths["rerouted"].any()}
        total = pd.DataFrame([row]).filter(self.paths.columns)
        return pd.concat([self.paths, total], ignore_index=True)

    def _serialize_fields(self) -> dict[str, Any]:
        rows = self.network.to_dict("index")
        network = {metric: nest_intervals(row) for metric, row in rows.items()}
        return {"network": network, "paths": self.paths.to_dict("records")}

    def _render_body(self) -> list[RenderableType]:
        has_loss = has_possible_loss(self.before) or has_possible_loss(self.after)
        network = self.network if has_loss else self.network.drop(["loss", "byte_loss"])
        return [
            *render_path_changes(self.paths, show_traffic=len(self.before.study.traffic) > 1),
            build_network_change_table(network, self.run.confidence),
        ]


def compare(before: Study, after: Study, **keywords: Unpack[EstimateKeywords]) -> Comparison:
    """Estimate two studies on the same sampled paths and on common random numbers.

    Args:
        before: The first study.
        after: The second study. Its demands are matched to those of `before` by name.
        **keywords: Those of `estimate`. The two studies share one budget. With `pilot=False`,
            the differences are unpaired, and `precision` applies only to the two estimates.
    """
    runs = RunSeries(keywords)
    runner = runs.create_runner()
    with threadpool_limits(1):
        first = StratifiedEstimator(runs.stratify_study(before), runner)
        second = PairedEstimator(runs.stratify_study(after), runner, first)
        sampler = PairedSampler(first, second)
        for plans in iter_round_plans(sampler, StoppingRule.from_options(runs.options, runner)):
            sampler.run_round(plans)
        results = (first.build_result(), second.build_result())
        network = _tabulate_network_changes(sampler.differences, *results)
    runs.message_hops += sampler.spent_work
    precisions = [sampler.change_precision, *(result.run.precision_reached for result in results)]
    return Comparison(
        *results,
        network,
        sampler.differences,
        assumptions=_merge_assumptions(*(result.assumptions for result in results)),
        run=runs.build_run_record(precisions),
    )


def _merge_assumptions(before: list[str], after: list[str]) -> list[str]:
    return [
        *(note if note in after else f"Before: {note}" for note in before),
        *(f"After: {note}" for note in after if note not in before),
    ]


def _tabulate_network_changes(
    differences: Differences, before: Result, after: Result
) -> pd.DataFrame:
    first = before.with_network().tail(1)
    second = after.with_network().tail(1)
    metrics = pd.Index(list_metric_columns(first.columns.intersection(second.columns)))
    rows = []
    for metric in metrics:
        change = differences.compute_network_change(metric, first, second)
        rows.append(pd.DataFrame(_build_change_columns(first[metric].to_numpy(), change)))
    return pd.concat(rows).set_axis(metrics.rename("figure"))


def _build_change_columns(before: FloatArray, change: IntervalArray) -> dict[str, FloatArray]:
    columns = {"before": before, "after": np.maximum(before + change.value, 0)}
    return columns | dict(zip(get_interval_columns("change"), change, strict=True))
