"""`failures`: the effect of each failed link, node or shared-risk group, ranked by severity."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd
from rich.console import RenderableType
from threadpoolctl import threadpool_limits

from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.common.arguments import require_choice, require_integer
from netstrata.common.errors import InputError
from netstrata.common.text import quote_value
from netstrata.design.design_result import DesignResult, convert_to_records
from netstrata.design.edits import append_assumption
from netstrata.design.extrapolation import can_extrapolate
from netstrata.design.pairing import FailureEstimator
from netstrata.design.rendering.failures import build_failure_tables, summarize_failures
from netstrata.design.run_series import RunSeries, is_stable
from netstrata.design.screening import Failure, IntactPilotTask, ScreeningTask
from netstrata.formatting.tables import escape_text
from netstrata.network import topology
from netstrata.network.routed_network import route_study
from netstrata.network.study import Study
from netstrata.results.metrics import get_interval_columns
from netstrata.results.result import Result
from netstrata.solvers.options import STRATUM_PRECISION_FACTOR, EstimateKeywords, SolverOptions
from netstrata.solvers.sequential_sampling import StoppingRule
from netstrata.solvers.stratified_estimator import StratifiedEstimator

type GroupMembers = Sequence[str | Sequence[str]]

_STATUSES_BY_SEVERITY = ("disconnected", "overloaded", "ok")
_METRIC_COLUMNS = [
    column for metric in ("mean", "loss", "p99") for column in get_interval_columns(metric)
]
_SCENARIO_COLUMNS = ["failed", "status", *_METRIC_COLUMNS]
_SCENARIO_COLUMNS += ["peak_load", "busiest", "cut_off", "cut_off_share", "note"]
_MAX_RELAXED_PRECISION = 0.5
# Per failure. One with a load near 1 could otherwise take the whole budget.
_SCREENING_BUDGET_FRACTION = 0.1
# With fewer failures, a pilot for each costs no more than a precise one of the intact network.
_MIN_EXTRAPOLATED_SCENARIOS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Failures(DesignResult):
    """The result of `failures`.

    Attributes:
        study: The intact study.
        scenarios: One row per failure, the worst first.
        intact: The estimate of `study`, or None if it has no steady state.
        results: The full estimates, by the name of the failure.
        reused: The packet-hops that the full estimates took from `intact`.
    """

    study: Study
    scenarios: pd.DataFrame
    intact: Result | None
    results: dict[str, Result]
    reused: int

    @property
    def summary(self) -> str:
        """The count of each status and its worst failure, as a few sentences."""
        intact_mean = self.intact.network.mean.value if self.intact else None
        return summarize_failures(self.scenarios, intact_mean)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form, whose run record also has `reused_hops`."""
        document = super().to_dict()
        document["run"]["reused_hops"] = self.reused
        return document

    def _serialize_fields(self) -> dict[str, Any]:
        intact = self.intact.network.to_dict() if self.intact else None
        return {"scenarios": convert_to_records(self.scenarios), "intact": intact}

    def _render_body(self) -> list[RenderableType]:
        return [*build_failure_tables(self.scenarios), escape_text(self.summary)]


def failures(
    study: Study,
    *,
    of: Literal["links", "nodes"] | None = None,
    groups: Mapping[str, GroupMembers] | None = None,
    detail: int = 3,
    **keywords: Unpack[EstimateKeywords],
) -> Failures:
    """Fail each link, node or group in turn, reroute, and estimate the mean delay and the loss.

    Args:
        study: The network and its demands.
        of: Fail all "links", both directions at once, or all "nodes". Default: "links", unless
            `groups` is given.
        groups: Nodes and links that fail together, by name, as in
            `{"duct": [("A", "B"), ("A", "C")], "site": ["D"]}`. Default: none.
        detail: How many of the worst "ok" failures get a full estimate. Default: 3.
        **keywords: Those of `estimate`. A failure is estimated to 3 times `precision`. Screening
            always runs a pilot, so `pilot` and `background` apply only to the full estimates.
    """
    require_integer("detail", detail, 0)
    scenarios = _list_failures(topology.require_study(study), of, groups)
    return analyze_failures(study, scenarios, detail, RunSeries(keywords))


def list_link_failures(study: Study) -> list[Failure]:
    """List the failure of each duplex link of `study`."""
    duplex_index = topology.index_duplex_links(study.links)
    links = pd.Series(duplex_index).groupby(duplex_index).indices
    names = topology.list_duplex_link_names(study)
    return [Failure(name, tuple(links[index].tolist())) for index, name in enumerate(names)]


def analyze_failures(
    study: Study,
    scenarios: list[Failure],
    detail: int,
    runs: RunSeries,
    intact_result: Result | None = None,
) -> Failures:
    """Screen all failures, and then estimate the worst in full.

    Args:
        study: The intact study.
        scenarios: The failures.
        detail: How many of the worst "ok" failures get a full estimate.
        runs: Gives the options, and accumulates the cost.
        intact_result: An existing estimate of `study`. Default: none, which runs one.
    """
    precision = runs.options.precision
    relaxed = min(STRATUM_PRECISION_FACTOR * precision, max(_MAX_RELAXED_PRECISION, precision))
    options = replace(runs.options, precision=relaxed)
    results: dict[str, Result] = {}
    reused_work = 0
    with threadpool_limits(1):
        table = _run_screening(study, scenarios, options, runs)
        intact = None
        # An unstable study still has failures to report. Full estimates reuse the intact samples.
        needs_samples = detail > 0 or options.weight != "messages"
        if (needs_samples or not intact_result) and is_stable(route_study(study)):
            runner = runs.create_runner()
            intact = StratifiedEstimator(runs.stratify_study(study), runner)
            intact_result = runs.run_estimator(intact)
        screened = table[table["mean"].notna()]
        if options.weight == "messages":  # A pilot alone cannot give a path-weighted mean.
            screened = screened[screened["status"] == "ok"].head(detail)
        for index in screened.index:
            estimator = _create_estimator(study, scenarios[index], options, runs, intact)
            result = runs.run_estimator(estimator)
            if len(results) < detail:
                results[scenarios[index].name] = result
            table.loc[index, _METRIC_COLUMNS] = result.with_network()[_METRIC_COLUMNS].iloc[-1]
            table.loc[index, "precision"] = result.run.precision_reached
            reused_work += estimator.samples.reused_work

    run = runs.build_run_record((table["precision"].dropna() * precision / relaxed).tolist())
    table = _sort_by_severity(table)[_SCENARIO_COLUMNS].reset_index(drop=True)
    table[["busiest", "note"]] = table[["busiest", "note"]].astype(object).fillna("")
    assumptions = list(study.assumptions)
    return Failures(
        study, table, intact_result, results, reused_work, assumptions=assumptions, run=run
    )


def _run_screening(
    study: Study, scenarios: list[Failure], options: SolverOptions, runs: RunSeries
) -> pd.DataFrame:
    """Return a row per failure, the worst first, indexed by its position in `scenarios`."""
    runner = runs.create_runner()
    total_budget = StoppingRule.from_options(options, runner).get_remaining_work(0)
    budget = _SCREENING_BUDGET_FRACTION * total_budget
    network = route_study(study)
    _, queue_model = solve_reduced_load_fixed_point(network)
    intact = None
    if len(scenarios) >= _MIN_EXTRAPOLATED_SCENARIOS and can_extrapolate(network, queue_model):
        task = IntactPilotTask(network, queue_model, runs.options, budget)
        [(intact, message_hops)] = runner.run_round([task])
        runs.message_hops += message_hops
    tasks = [
        ScreeningTask(network, queue_model, intact, each, options, budget) for each in scenarios
    ]
    rows = runner.run_round(tasks)
    table = pd.DataFrame(rows, columns=[*_SCENARIO_COLUMNS, "message_hops", "precision"])
    runs.message_hops += int(table["message_hops"].sum())
    return _sort_by_severity(table)


def _create_estimator(
    study: Study,
    failure: Failure,
    options: SolverOptions,
    runs: RunSeries,
    intact: StratifiedEstimator | None,
) -> FailureEstimator:
    runner = runs.create_runner()
    degraded = topology.remove_elements(study, failure.links, failure.nodes).study
    degraded = append_assumption(degraded, f"{failure.name} has failed.")
    surviving_paths = [
        pair
        for pair in options.paths
        if not any(topology.find_node(study, name) in failure.nodes for name in pair)
    ]
    problem = runs.stratify_study(degraded, replace(options, paths=surviving_paths))
    return FailureEstimator(problem, runner, intact)


def _sort_by_severity(table: pd.DataFrame) -> pd.DataFrame:
    """Sort by status, and within it by the traffic cut off, the peak load or the mean."""
    rank = table["status"].map(_STATUSES_BY_SEVERITY.index)
    severity = np.choose(rank, [table["cut_off_share"], table["peak_load"], table["mean"]])
    return table.iloc[np.lexsort((-np.nan_to_num(severity.astype(float), nan=np.inf), rank))]


def _list_failures(
    study: Study, of: str | None, groups: Mapping[str, GroupMembers] | None
) -> list[Failure]:
    if groups is not None and not (isinstance(groups, Mapping) and groups):
        raise InputError(
            f"`groups` is {quote_value(groups)}, but must map names to lists, "
            "as in {'duct': [('A', 'B'), ('A', 'C')]}."
        )
    scenarios = [_parse_group(study, str(name), group) for name, group in (groups or {}).items()]
    if of is not None:
        require_choice("of", of, ("links", "nodes"))
    if of == "nodes":
        scenarios += [Failure(name, nodes=(node,)) for node, name in enumerate(study.nodes.name)]
    elif of or not groups:
        scenarios += list_link_failures(study)
    return scenarios


def _parse_group(study: Study, name: str, members: GroupMembers) -> Failure:
    if not isinstance(members, list | tuple) or not members:
        raise InputError(f"Group {quote_value(name)} must list nodes, or pairs of nodes for links.")
    links = []
    nodes = []
    for member in members:
        if not isinstance(member, list | tuple):
            nodes.append(topology.find_node(study, member))
        elif len(member) == 2:
            links += topology.find_links(study, *member).tolist()
        else:
            raise InputError(f"Group {quote_value(name)}: give a link as two nodes, not {member}.")
    return Failure(name, tuple(links), tuple(nodes))
