"""Render the result of `estimate` or `simulate` as tables."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import batched
from typing import Any, Protocol

import numpy as np
import pandas as pd
from rich.console import Group, RenderableType

from netstrata.common.arrays import IntArray
from netstrata.common.units import format_time
from netstrata.formatting.tables import (
    TimeColumnFormatter,
    build_bullet_list,
    build_table,
    escape_text,
    format_fraction,
    format_fraction_interval,
    format_percent,
    format_short_fraction,
    format_time_interval,
)
from netstrata.network.study import Study
from netstrata.results.metric_types.base import Metric
from netstrata.results.metrics import (
    Metrics,
    RunRecord,
    get_interval_values,
    get_metric,
    list_added_percentiles,
)

_MAX_MISS_ROWS = 10
_MAX_ELEMENT_ROWS = 40
_MAX_PERCENTILE_COLUMNS = 4
# A loss whose upper limit exceeds its value by this factor is shown as that limit.
_MAX_LOSS_LIMIT_RATIO = 3
_VALUE_FORMATTERS = {"time": format_time, "fraction": format_fraction}
_INTERVAL_FORMATTERS = {"time": format_time_interval, "fraction": format_fraction_interval}


class ResultData(Protocol):
    """The members of a `Result` that rendering reads."""

    study: Study
    run: RunRecord
    assumptions: list[str]
    metrics: tuple[Metric, ...]
    deadline_share: float
    classes: pd.DataFrame
    traffic: pd.DataFrame

    @property
    def network(self) -> Metrics: ...
    @property
    def paths(self) -> pd.DataFrame: ...
    @property
    def named(self) -> pd.DataFrame: ...
    @property
    def misses(self) -> pd.DataFrame: ...

    def breakdown(self, *, class_id: int) -> pd.DataFrame: ...

    def breakdown_of(self, demands: IntArray) -> pd.DataFrame: ...


def render_result(result: ResultData, explained: Sequence[int] = ()) -> RenderableType:
    """Render `result`, with a breakdown for each path class id in `explained` (default: none)."""
    # The summary comes late, because a terminal shows the end of the output.
    parts = [*build_bullet_list("Assumptions", result.assumptions), _build_class_table(result)]
    if len(result.traffic) > 1:
        parts.append(build_traffic_table(result))
    labels = [*result.classes["id"], *result.traffic["traffic"]]
    groups = pd.concat([result.classes, result.traffic]).assign(label=labels)
    parts += build_percentile_tables(groups, "class", list_added_percentiles(result.metrics))
    parts.append(build_network_table(result))
    if result.network.in_time:
        parts.append(build_misses_table(result))
    for class_id in explained:
        elements = result.breakdown(class_id=class_id)
        parts.append(_build_breakdown_table(f"Path class {class_id}", elements))
    return Group(*parts, *_build_named_path_tables(result), build_run_footer(result.run))


def has_possible_loss(result: ResultData) -> bool:
    """Return whether the upper confidence limit of the network's loss in `result` is not 0."""
    return result.network.loss.high != 0


def format_metric(name: str, value: float) -> str:
    """Format a `value` of the metric `name`, in seconds or as a fraction, to three digits."""
    formatter = _VALUE_FORMATTERS[get_metric(name).unit]
    return "-" if math.isnan(value) else formatter(value)


def describe_interval(row: dict[str, Any], name: str) -> str:
    """Format the metric `name` of a table `row` as "value (low to high)"."""
    formatter = _INTERVAL_FORMATTERS[get_metric(name).unit]
    if math.isnan(row[name]):
        return "not known"
    return "{} ({} to {})".format(*formatter(*get_interval_values(row, name)))


def format_loss_cell(row: dict[str, Any]) -> str:
    """Format the loss of a table `row`, or its upper limit if too few losses were observed."""
    if row["loss_high"] > _MAX_LOSS_LIMIT_RATIO * row["loss"]:
        return "<" + format_short_fraction(row["loss_high"])
    return format_short_fraction(row["loss"])


def _build_class_table(result: ResultData) -> RenderableType:
    """Build the path class table. If loss is possible, it replaces Kleinrock's value."""
    has_loss = has_possible_loss(result)
    formatter = TimeColumnFormatter(result.classes["mean"].fillna(result.classes["kleinrock"]))

    def format_row(row: dict[str, Any]) -> list[object]:
        prefix = f"{row['traffic']}: " if len(result.traffic) > 1 else ""
        return [
            row["id"],
            "-".join(map(str, sorted({row["least_hops"], row["most_hops"]}))),
            row["paths"],
            format_percent(row["traffic_share"]),
            *formatter.format_cells(row, "mean"),
            *formatter.format_cells(row, "p99"),
            format_loss_cell(row) if has_loss else formatter(row["kleinrock"]),
            f"{prefix}{row['example'][0]}>{row['example'][-1]}",
        ]

    confidence = 100 * result.run.confidence
    title = f"Path classes: times in {formatter.name}, with {confidence:g}% intervals"
    headers = ["id", "hops", "paths", "share", "mean", "+-", "p99", "+-"]
    headers += ["loss" if has_loss else "Kleinr.", "<example"]
    return build_table(title, headers, map(format_row, result.classes.to_dict("records")))


def build_traffic_table(result: ResultData) -> RenderableType:
    """Build a table of the main metrics of each traffic class in `result`."""
    formatter = TimeColumnFormatter(result.traffic["mean"])

    def format_row(row: dict[str, Any]) -> Iterator[str]:
        yield from (row["traffic"], format_percent(row["traffic_share"]))
        yield from (*formatter.format_cells(row, "mean"), *formatter.format_cells(row, "p99"))
        yield from (formatter(row["jitter"]), format_loss_cell(row))
        if result.network.in_time:
            yield from format_fraction_interval(*get_interval_values(row, "in_time"))[:2]

    headers = ["<traffic", "share", "mean", "+-", "p99", "+-", "jitter", "loss"]
    if result.network.in_time:
        headers += ["in time", "at least"]
    rows = map(format_row, result.traffic.to_dict("records"))
    return build_table(f"Traffic classes: times in {formatter.name}", headers, rows)


def build_percentile_tables(
    rows: pd.DataFrame, label_header: str, names: Sequence[str], prefixes: Sequence[str] = ("",)
) -> list[RenderableType]:
    """Tabulate percentiles, in as many tables as the width of a terminal needs.

    Args:
        rows: The intervals, and a column `label` that identifies each row.
        label_header: The header of that column.
        names: The names of the percentiles.
        prefixes: Each gives a column per percentile, as in "estimate_". Default: no prefix.
    """
    columns = [prefix + name for name in names for prefix in prefixes]
    tables = []
    for batch in batched(columns, _MAX_PERCENTILE_COLUMNS // len(prefixes), strict=False):
        formatter = TimeColumnFormatter(rows[list(batch)].min())
        cells = [
            [row["label"], *(cell for name in batch for cell in formatter.format_cells(row, name))]
            for row in rows.to_dict("records")
        ]
        headers = [header for name in batch for header in (name.replace("_", " "), "+-")]
        title = f"Percentiles: times in {formatter.name}"
        tables.append(build_table(title, [f"<{label_header}", *headers], cells))
    return tables


def build_network_table(result: ResultData) -> RenderableType:
    """Build a table of every metric of `result` over all paths, with the times first."""
    network = result.network
    rows = []
    for metric in sorted(result.metrics, key=lambda metric: metric.unit != "time"):
        interval = getattr(network, metric.name)
        if interval and not (metric.is_hidden_if_zero and interval.high == 0):
            cells = _INTERVAL_FORMATTERS[metric.unit](*astuple(interval))
            rows.append([metric.name.replace("_", " "), *cells])
    if not math.isnan(network.kleinrock):
        rows.append(["mean by Kleinrock's formula", format_time(network.kleinrock), "", ""])
    rows.append(["mean propagation, included above", format_time(network.propagation), "", ""])
    title = f"{result.study.name}: delivery time over all paths"
    return build_table(title, ["<", "value", "low", "high"], rows)


def build_misses_table(result: ResultData) -> RenderableType:
    """Build a table of the demands in `result` with the lowest in-time fractions."""
    misses = result.misses
    title = f"Demands with less than {100 * result.deadline_share:g}% in time: {len(misses)}"
    if len(misses) > _MAX_MISS_ROWS:
        title += f", the worst {_MAX_MISS_ROWS} shown"
    if unknown_count := int(result.paths["in_time"].isna().sum()):
        title += f" ({unknown_count} without a deadline or a value)"
    rows = [
        [
            row["source"],
            row["target"],
            row["traffic"],
            *format_fraction_interval(*get_interval_values(row, "in_time")),
        ]
        for row in misses.head(_MAX_MISS_ROWS).to_dict("records")
    ]
    headers = ["<source", "<target", "<traffic", "in time", "low", "high"]
    return build_table(title, headers, rows) if rows else escape_text(title + "\n")


def _build_named_path_tables(result: ResultData) -> Iterator[RenderableType]:
    for demand, row in result.named.to_dict("index").items():
        suffix = f", {row['traffic']}" if len(result.traffic) > 1 else ""
        names = ["mean", "p99", *list_added_percentiles(result.metrics)]
        summary = ", ".join(f"{name} {describe_interval(row, name)}" for name in names)
        title = f"{row['source']} > {row['target']}{suffix}\n{summary}"
        yield _build_breakdown_table(title, result.breakdown_of(np.array([demand])))


def _build_breakdown_table(title: str, elements: pd.DataFrame) -> RenderableType:
    time_columns = ["wait", "service", "propagation"]
    rows = [
        [
            row["element"],
            f"{row['load']:.0%}",
            format_percent(row["share"]),
            *(format_metric("mean", row[column]) for column in time_columns),
        ]
        for row in elements.head(_MAX_ELEMENT_ROWS).to_dict("records")
    ]
    if len(omitted := elements[time_columns].iloc[_MAX_ELEMENT_ROWS:]):
        rows.append([f"{len(omitted)} more", "", "", *map(format_time, omitted.sum())])
    return build_table(title, ["<element", "utilization", "packets", *time_columns], rows)


def build_run_footer(run: RunRecord) -> RenderableType:
    """Build a line with the seed, the cost and the precision of `run`."""
    cost = f"{run.message_hops:,} packet-hops, {run.cpu_seconds:.1f} CPU seconds"
    return escape_text(f"Seed {run.seed}, {cost}. {run.note or 'Precision met.'}")
