"""The runs that a report is built from."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from netstrata.common.arguments import require_integer
from netstrata.design.failure_analysis import Failures, analyze_failures, list_link_failures
from netstrata.design.growth import Headroom, headroom
from netstrata.design.objectives import (
    ObjectiveCheck,
    TargetKeywords,
    has_objective,
    parse_objective,
)
from netstrata.design.parameter_sweep import Sweep, run_sweep
from netstrata.design.run_series import RunSeries, is_stable
from netstrata.network.routed_network import route_study
from netstrata.network.study import Study
from netstrata.network.topology import index_duplex_links
from netstrata.results.metrics import RunRecord
from netstrata.results.result import Result
from netstrata.solvers.description import Description, describe
from netstrata.solvers.options import STRATUM_PRECISION_FACTOR, EstimateKeywords
from netstrata.solvers.validation import Validation, validate

_SWEEP_LOADS = (0.2, 0.5, 0.7, 0.8, 0.9)
_SWEEP_METRICS = ("mean", "p99", "loss", "in_time")  # those that the page shows
_MAX_SWEEP_PRECISION = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class ReportData:
    """The results behind a report. An analysis that was not requested is None.

    Attributes:
        description: The study's elements and their loads.
        result: The estimate, or None if the study has no steady state.
        load_sweep: Estimates at several peak loads.
        objective_check: `result` against the target.
        violations: The demands that are not shown to meet a target for every path.
        headroom: The growth that meets the target.
        failures: The failures of the busiest links.
        duplex_link_count: The number of links that could fail.
        validation: `result` against a whole-network simulation.
        precision: The target relative half-width.
        run: The combined record of all runs.
    """

    description: Description
    result: Result | None
    load_sweep: Sweep
    objective_check: ObjectiveCheck | None
    violations: pd.DataFrame
    headroom: Headroom | None
    failures: Failures | None
    duplex_link_count: int
    validation: Validation | None
    precision: float
    run: RunRecord

    @property
    def assumptions(self) -> list[str]:
        return (self.result or self.description).assumptions


def collect_report_data(
    study: Study, max_failures: int, should_validate: bool, keywords: TargetKeywords
) -> ReportData:
    """Run the analyses of a report.

    Args:
        study: The network and its demands.
        max_failures: The maximum number of links to fail.
        should_validate: Also simulate the whole network.
        keywords: The target, if any, and the keywords of `estimate`.
    """
    require_integer("failures", max_failures, 0)
    runs = RunSeries(keywords, TargetKeywords)
    description = describe(study)
    objective = parse_objective(study, keywords) if has_objective(keywords) else None
    names = EstimateKeywords.__annotations__
    shared = cast(EstimateKeywords, {key: value for key, value in keywords.items() if key in names})

    validation = result = failures = None
    if is_stable(route_study(study)):
        validation = validate(study, **shared) if should_validate else None
        result = validation.estimate if validation else runs.estimate_study(study)
    coarse = shared.copy()
    precision = runs.options.precision
    coarse["precision"] = min(STRATUM_PRECISION_FACTOR * precision, _MAX_SWEEP_PRECISION)
    load_sweep = run_sweep(
        study, "load", _SWEEP_LOADS, RunSeries(coarse), preliminary_metrics=_SWEEP_METRICS
    )
    growth = headroom(study, **keywords) if objective else None

    scenarios = list_link_failures(study)
    if max_failures:
        rates = np.bincount(index_duplex_links(study.links), description.links["rate"])
        busiest = np.sort(np.argsort(-rates, kind="stable")[:max_failures])
        selected = [scenarios[index] for index in busiest]
        failures = analyze_failures(study, selected, 0, RunSeries(shared), result)

    records = [analysis.run for analysis in (load_sweep, growth, failures) if analysis]
    records += [validation.estimate.run, validation.simulation.run] if validation else []
    objective_check = None
    violations = pd.DataFrame()
    if objective and result:
        objective_check = objective.check_result(result)
        if objective.every_path:
            violations = objective.find_violations(result)
    return ReportData(
        description=description,
        result=result,
        load_sweep=load_sweep,
        objective_check=objective_check,
        violations=violations,
        headroom=growth,
        failures=failures,
        duplex_link_count=len(scenarios),
        validation=validation,
        precision=precision,
        run=_merge_run_records(runs, result, records),
    )


def _merge_run_records(
    runs: RunSeries, result: Result | None, records: list[RunRecord]
) -> RunRecord:
    """Add the work and notes of `records` to the record of `runs`, which estimated `result`."""
    main_records = [result.run] if result else []
    run = runs.build_run_record([record.precision_reached for record in main_records])
    notes = dict.fromkeys(record.note for record in main_records + records if record.note)
    hops = run.message_hops + sum(record.message_hops for record in records)
    return replace(run, message_hops=hops, precision_met=not notes, note=" ".join(notes))
