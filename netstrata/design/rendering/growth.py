"""Tables and summaries of a sweep, of a headroom search, and of checks against an objective."""

import math
from collections.abc import Collection
from typing import Any

import pandas as pd
from rich.console import RenderableType

from netstrata.formatting.tables import TimeColumnFormatter, build_table, format_fraction_interval
from netstrata.results.metrics import Interval, get_interval_values
from netstrata.results.rendering import describe_interval, format_loss_cell, format_metric


def format_setting_value(value: object) -> str:
    """Format a `value` of the swept setting."""
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def build_sweep_table(points: pd.DataFrame, setting: str, study_name: str) -> RenderableType:
    """Tabulate a sweep.

    Args:
        points: One row per value, with the network's metrics.
        setting: Name of the swept setting.
        study_name: Name of the study, for the title.
    """
    formatter = TimeColumnFormatter(points["mean"])
    has_loss = (points["loss_high"] > 0).any()
    has_deadline = "in_time" in points
    show_net_mean = bool((points["propagation"] > points["mean"] / 2).any()) and not has_deadline

    def format_cells(row: dict[str, Any]) -> list[object]:
        in_time = get_interval_values(row, "in_time") if has_deadline else None
        return [
            format_setting_value(row["value"]),
            f"{row['peak_load']:.1%}",
            *formatter.format_cells(row, "mean"),
            *[format_metric("mean", row["mean"] - row["propagation"])] * show_net_mean,
            *formatter.format_cells(row, "p99"),
            format_loss_cell(row) if has_loss else formatter(row["kleinrock"]),
            *(format_fraction_interval(*in_time)[:2] if in_time else ()),
            "" if row["status"] == "ok" else row["status"],
        ]

    headers = [f"<{setting}", "util.", "mean", "+-", *["net of prop."] * show_net_mean, "p99", "+-"]
    headers += ["loss" if has_loss else "Kleinr.", *["in time", "at least"] * has_deadline, "<"]
    title = f"{study_name}: times in {formatter.name}"
    return build_table(title, headers, map(format_cells, points.to_dict("records")))


def summarize_headroom(
    growth: Interval, trials: pd.DataFrame, objective: str, bottleneck: str
) -> str:
    """Describe the outcome of a headroom search.

    Args:
        growth: The factor on all demands at which the objective is just met.
        trials: One row per estimated factor.
        objective: Description of the objective.
        bottleneck: Name of the element with the most waiting.
    """
    if math.isnan(growth.low):
        load = trials["peak_load"].min()
        return f"No traffic is light enough to show {objective}, even at {load:.1%} utilization."
    load = trials["peak_load"][trials["growth"] == growth.low].iloc[0]
    verb = "can grow" if growth.low >= 1 else "must fall"
    summary = (
        f"For {objective}, demands {verb} by {abs(growth.low - 1):.1%} (times {growth.low:.4g}), "
        f"to a peak utilization of {load:.1%}."
    )
    if growth.low == trials["growth"].max():
        summary += " The search ends at that utilization, with the target still met."
    elif not math.isnan(growth.high):
        summary += f" At {growth.high:.4g} times the target is missed."
    return f"{summary} Most waiting is at {bottleneck}."


def format_checks(checks: pd.DataFrame) -> list[str]:
    """Format each row of `checks`: a metric's worst value beside its limit."""
    lines = []
    for row in checks.to_dict("records"):
        metric = row["figure"]
        interval = {key.replace("worst", metric): value for key, value in row.items()}
        is_known = math.isfinite(row["worst_high"])
        worst = describe_interval(interval, metric) if is_known else "not known"
        limit = format_metric(metric, row["limit"])
        lines.append(f"{metric} of {row['where']}: {worst}, limit {limit}")
    return lines


def build_trial_table(
    trials: pd.DataFrame, metrics: Collection[str], key_columns: dict[str, pd.Series]
) -> RenderableType:
    """Tabulate the trials of a search.

    Args:
        trials: One row per trial.
        metrics: The metrics that the objective limits.
        key_columns: Formatted columns that identify the trials, by header.
    """
    headers = [*key_columns, "peak util."]
    columns = [*key_columns.values(), trials["peak_load"].map("{:.1%}".format)]
    for metric in metrics:
        for header, name in ((metric, metric), ("at most", f"{metric}_high")):
            headers.append(header)
            columns.append([format_metric(metric, value) for value in trials[name]])
    verdicts = ["yes" if is_met else "no" for is_met in trials["met"]]
    return build_table("Trials", [*headers, "met"], zip(*columns, verdicts, strict=True))
