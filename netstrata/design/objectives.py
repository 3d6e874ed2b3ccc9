"""Service-level objectives for delay and loss, and their check against an estimate."""

from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd

from netstrata.common import units
from netstrata.common.errors import InputError
from netstrata.design.run_series import RunSeries
from netstrata.io.schema import NumericField
from netstrata.network.study import Study
from netstrata.network.topology import find_traffic_class
from netstrata.results.metrics import get_interval_columns
from netstrata.results.rendering import format_metric
from netstrata.results.result import Result
from netstrata.solvers.options import EstimateKeywords

type IntervalSuffix = Literal["", "_low", "_high"]

# The precision of a first estimate, which is conclusive unless a metric is near its limit.
_COARSE_PRECISION = 0.1
_LIMIT_QUANTITIES = {"mean": units.TIME, "p99": units.TIME, "loss": units.FRACTION}


class ObjectiveKeywords(TypedDict, total=False):
    """The keywords that define a target. `headroom` documents each."""

    mean: float | str | None
    p99: float | str | None
    loss: float | str | None
    every_path: bool
    traffic: str | None


class TargetKeywords(ObjectiveKeywords, EstimateKeywords, total=False):
    """The keywords of `headroom`, which `size` and `report` also take."""

    max_load: float | str | None


@dataclass(frozen=True, eq=False)
class ObjectiveCheck:
    """An estimate beside the limits of an objective.

    Attributes:
        table: One row per limit: `figure` (the metric), `where`, `limit` and the `worst` interval.
        peak_load: Load of the busiest element.
        precision_reached: Relative half-width that the estimate reached.
    """

    table: pd.DataFrame
    peak_load: float
    precision_reached: float

    @property
    def is_met(self) -> bool:
        """Whether the upper end of every interval is within its limit."""
        return self.compute_limit_ratio("_high") <= 1

    @property
    def is_violated(self) -> bool:
        """Whether the lower end of some interval exceeds its limit."""
        return self.compute_limit_ratio("_low") > 1

    @property
    def is_conclusive(self) -> bool:
        """Whether the objective is shown to be met, or to be violated."""
        return self.is_met or self.is_violated

    @property
    def undecided_precision(self) -> float:
        """The precision reached, or 0 if the check is conclusive."""
        return 0.0 if self.is_conclusive else self.precision_reached

    def can_be_met(self, width_factor: float) -> bool:
        """Predict `is_met` if the intervals shrank by `width_factor`; for loss, always True."""
        table = self.table[self.table["figure"] != "loss"]
        high = table["worst"] + width_factor * (table["worst_high"] - table["worst"])
        return not (high > table["limit"]).any()

    def compute_limit_ratio(self, suffix: IntervalSuffix = "") -> float:
        """Compute the largest ratio of a metric to its limit, at the interval end `suffix`."""
        return float((self.table["worst" + suffix] / self.table["limit"]).max())

    def to_row(self) -> dict[str, Any]:
        """Return the check as a row of a table of trials."""
        metrics = {
            column.replace("worst", row["figure"]): row[column]
            for row in self.table.to_dict("records")
            for column in get_interval_columns("worst")
        }
        return {"met": self.is_met, "peak_load": self.peak_load, **metrics}


@dataclass(frozen=True)
class ServiceLevelObjective:
    """Upper limits on delay and loss.

    Attributes:
        limits: Limit by metric, in seconds or as a fraction.
        every_path: Whether the limits apply to each demand, not to their aggregate.
        traffic: The traffic class that they apply to, or None for all traffic.
    """

    limits: dict[str, float]
    every_path: bool
    traffic: str | None

    def select_rows(self, result: Result) -> pd.DataFrame:
        """Select the rows of `result` that the limits apply to: demands, or one aggregate."""
        if self.every_path:
            table = result.paths
        else:
            table = result.traffic if self.traffic else result.with_network().tail(1)
        return table[table["traffic"] == self.traffic] if self.traffic else table

    def check_result(self, result: Result) -> ObjectiveCheck:
        """Compare the worst value of each metric in `result` with its limit."""
        rows = self.select_rows(result)
        records = []
        for metric, limit in self.limits.items():
            # A demand that delivers nothing has no delay, and violates every limit.
            intervals = rows[get_interval_columns(metric)].fillna(np.inf)
            worst = rows.loc[intervals[f"{metric}_high"].idxmax()]
            scope = f"{worst['source']} > {worst['target']}" if self.every_path else self.traffic
            records.append([metric, scope or "the network", limit, *intervals.max()])
        columns = ["figure", "where", "limit", *get_interval_columns("worst")]
        return ObjectiveCheck(
            table=pd.DataFrame(records, columns=columns),
            peak_load=float(result.elements["load"].max()),
            precision_reached=result.run.precision_reached,
        )

    def find_violations(self, result: Result) -> pd.DataFrame:
        """Find the rows of `result` that are not shown to meet the limits, the worst first."""
        rows = self.select_rows(result)
        upper_ends = rows[[f"{metric}_high" for metric in self.limits]].fillna(np.inf)
        ratios = (upper_ends / list(self.limits.values())).max(axis=1)
        return rows.loc[ratios[ratios > 1].sort_values(ascending=False, kind="stable").index]

    def evaluate_study(
        self, study: Study, runs: RunSeries, *, is_candidate: bool = False
    ) -> tuple[ObjectiveCheck, Result]:
        """Estimate a study coarsely, and on to full precision if that is inconclusive.

        Args:
            study: The network and its demands.
            runs: Gives the options, and accumulates the cost.
            is_candidate: The result is not reported, and matters only if it meets the objective.
                It then has only the limited metrics. Default: False.
        """
        precision = runs.options.precision

        def is_sufficient(result: Result) -> bool:
            check = self.check_result(result)
            if check.undecided_precision <= precision:
                return True
            return is_candidate and not check.can_be_met(precision / check.precision_reached)

        metric_names = tuple(self.limits) if is_candidate else None
        result = runs.estimate_in_stages(study, _COARSE_PRECISION, is_sufficient, metric_names)
        return self.check_result(result), result

    def screen_study(self, study: Study, runs: RunSeries) -> tuple[ObjectiveCheck, Result] | None:
        """Check `study` by a preliminary estimate within `runs`, or return None if it has none."""
        result = runs.estimate_preliminarily(study, _COARSE_PRECISION, tuple(self.limits))
        return None if result is None else (self.check_result(result), result)

    def to_dict(self) -> dict[str, Any]:
        """Return the objective as its keywords."""
        return self.limits | {"every_path": self.every_path, "traffic": self.traffic}

    def __str__(self) -> str:
        text = " and ".join(
            f"{metric} at most {format_metric(metric, limit)}"
            for metric, limit in self.limits.items()
        )
        text += " on every path" * self.every_path
        return f"{text} for {self.traffic}" if self.traffic else text


def has_objective(keywords: ObjectiveKeywords) -> bool:
    """Return whether `keywords` sets any part of a target."""
    values = map(keywords.get, ObjectiveKeywords.__optional_keys__)
    return any(value is not None and value is not False for value in values)


def parse_objective(study: Study, keywords: ObjectiveKeywords) -> ServiceLevelObjective:
    """Build the objective that `keywords` define for `study`."""
    limits = {
        metric: NumericField(quantity, strict=True).parse_value(limit, f"`{metric}`")
        for metric, quantity in _LIMIT_QUANTITIES.items()
        if (limit := keywords.get(metric)) is not None
    }
    if not limits:
        raise InputError("No target is set. Give `mean`, `p99` or `loss`, as in `p99='5 ms'`.")
    if limits.get("loss", 0) >= 1:
        raise InputError(
            f"`loss` is {limits['loss']:g}. Give a fraction below 1, such as 0.001 or '0.1%'."
        )
    if (traffic := keywords.get("traffic")) is not None:
        find_traffic_class(study, traffic)
    return ServiceLevelObjective(limits, bool(keywords.get("every_path")), traffic)
