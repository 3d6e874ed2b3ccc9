"""The metric registry, and metric values as records, table columns and JSON."""

import math
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from types import SimpleNamespace
from typing import Any

from netstrata.common.arguments import require_choice
from netstrata.results.metric_types.base import Metric
from netstrata.results.metric_types.byte_loss import ByteLoss
from netstrata.results.metric_types.in_time import InTime
from netstrata.results.metric_types.jitter import Jitter
from netstrata.results.metric_types.loss import Loss
from netstrata.results.metric_types.mean import Mean
from netstrata.results.metric_types.percentile import Percentile

# In the order of the table columns and JSON keys.
METRICS: tuple[Metric, ...] = (
    Mean(),
    Percentile(50, has_path_interval=False),
    Percentile(90, has_path_interval=False),
    Percentile(99),
    Loss(),
    Jitter(),
    InTime(),
    ByteLoss(),
)
_PERCENTILE_NAME_PATTERN = re.compile(r"p\d{1,2}(\.\d+)?")
METRIC_NAMES = tuple(metric.name for metric in METRICS)
FRACTION_METRICS = tuple(metric.name for metric in METRICS if metric.unit == "fraction")


@dataclass(frozen=True)
class Interval:
    """A value and its confidence interval. All fields are NaN if the run has too little data.

    Attributes:
        value: The point estimate.
        low: The lower confidence limit.
        high: The upper confidence limit.
    """

    value: float
    low: float
    high: float


class Metrics(SimpleNamespace):
    """The metrics of a set of messages: an `Interval` for each, or None if it does not apply.

    Attributes:
        mean: Mean delay of the delivered messages, in seconds.
        p50: Their median delay, in seconds; `p90` and `p99` are the other percentiles.
            Index by name for one that `percentiles` added, as in `metrics["p99.9"]`.
        loss: Fraction of the sent messages that are lost.
        byte_loss: Fraction of the sent bytes that are lost.
        jitter: Standard deviation of the delay, in seconds.
        in_time: Fraction of the sent messages delivered by their deadline; None without one.
        propagation: The part of `mean` that is propagation, as a number of seconds.
        kleinrock: The value of Kleinrock's formula for `mean`, as a number of seconds.
    """

    @classmethod
    def from_row(cls, row: dict[str, Any], metrics: Iterable[Metric]) -> "Metrics":
        """Read `metrics`, the propagation and Kleinrock's value from a table `row`."""
        names = (metric.name for metric in metrics)
        return cls(
            **{n: Interval(*get_interval_values(row, n)) if n in row else None for n in names},
            propagation=float(row["propagation"]),
            kleinrock=float(row["kleinrock"]),
        )

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes, with each interval as a dict."""
        return {
            name: asdict(value) if isinstance(value, Interval) else value
            for name, value in vars(self).items()
        }


@dataclass(frozen=True)
class RunRecord:
    """The cost and the precision of a run.

    Attributes:
        seed: The seed of the random streams.
        message_hops: The simulated work.
        cpu_seconds: The CPU time of the run, that of a cluster's workers included.
        precision_met: Whether the requested precision was reached.
        precision_reached: The largest relative half-width, on the scale of `precision`.
        confidence: The confidence level of the intervals.
        note: Why the precision was not met; otherwise empty.
        partial: Whether the run was interrupted.
    """

    seed: int
    message_hops: int
    cpu_seconds: float
    precision_met: bool
    precision_reached: float
    confidence: float
    note: str
    partial: bool = False


def select_metrics(percentiles: Iterable[float]) -> tuple[Metric, ...]:
    """Return the registered metrics and `percentiles` (in percent), in column order."""
    registered = [metric for metric in METRICS if isinstance(metric, Percentile)]
    by_name = {metric.name: metric for metric in registered}
    for metric in map(Percentile, percentiles):
        if metric.name not in by_name or not by_name[metric.name].has_path_interval:
            by_name[metric.name] = metric
    others = [metric for metric in METRICS if metric not in registered]
    start = METRICS.index(registered[0])
    ordered = sorted(by_name.values(), key=lambda metric: metric.level)
    return (*others[:start], *ordered, *others[start:])


def list_added_percentiles(metrics: Iterable[Metric]) -> list[str]:
    """List the names of the percentiles in `metrics` that the `percentiles` option added."""
    added = (metric for metric in metrics if metric not in METRICS)
    return [metric.name for metric in added if isinstance(metric, Percentile)]


def list_metric_columns(columns: Iterable[str]) -> list[str]:
    """List those of `columns` that name a registered metric or a percentile."""
    is_percentile = _PERCENTILE_NAME_PATTERN.fullmatch
    return [name for name in columns if name in METRIC_NAMES or is_percentile(name)]


def get_metric(name: str) -> Metric:
    """Return the registered metric or the percentile called `name`, or raise InputError."""
    if name not in METRIC_NAMES and _PERCENTILE_NAME_PATTERN.fullmatch(name):
        return Percentile(float(name[1:]))
    require_choice("metric", name, METRIC_NAMES)
    return METRICS[METRIC_NAMES.index(name)]


def get_interval_columns(name: str) -> list[str]:
    """Return the column names of the value and the confidence limits of the quantity `name`."""
    return [name, f"{name}_low", f"{name}_high"]


def order_columns(columns: Iterable[str]) -> list[str]:
    """Move the columns of `byte_loss` last, since the positions of the others are a format."""
    return sorted(columns, key=get_interval_columns(ByteLoss.name).__contains__)


def get_interval_values(row: dict[str, Any], name: str) -> list[float]:
    """Return the value and the confidence limits of the quantity `name` in a table `row`."""
    return [float(row[column]) for column in get_interval_columns(name)]


def nest_intervals(row: dict[str, Any]) -> dict[str, Any]:
    """Replace each interval's three columns in `row` with one dict, or with None if it is NaN."""
    names = [name for name in row if f"{name}_low" in row]
    limit_columns = {column for name in names for column in get_interval_columns(name)[1:]}
    record = {key: value for key, value in row.items() if key not in limit_columns}
    for name in names:
        interval = Interval(*get_interval_values(row, name))
        record[name] = None if math.isnan(interval.value) else asdict(interval)
    return record


def replace_nan_with_none(value: Any) -> Any:
    """Copy the nested `value`, with None for NaN and infinity, which JSON cannot represent."""
    if isinstance(value, dict):
        return {key: replace_nan_with_none(item) for key, item in value.items()}
    if isinstance(value, list):
        return [replace_nan_with_none(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
