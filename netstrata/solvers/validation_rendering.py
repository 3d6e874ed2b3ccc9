"""Render a validation: both solvers' metrics by path class, and the verdict."""

from collections.abc import Iterator
from typing import Protocol

import pandas as pd
from rich.console import Group, RenderableType

from netstrata.common.text import format_count
from netstrata.formatting.tables import (
    TimeColumnFormatter,
    build_bullet_list,
    build_table,
    escape_text,
    format_fraction_interval,
    format_time_interval,
)
from netstrata.results.metrics import get_interval_values, list_added_percentiles
from netstrata.results.rendering import (
    ResultData,
    build_percentile_tables,
    describe_interval,
    has_possible_loss,
)


class ValidationData(Protocol):
    """The members of a `Validation` that rendering reads."""

    @property
    def estimate(self) -> ResultData: ...
    @property
    def simulation(self) -> ResultData: ...
    @property
    def classes(self) -> pd.DataFrame: ...
    @property
    def kleinrock_check(self) -> pd.DataFrame: ...
    @property
    def agrees(self) -> bool: ...


def render_validation(validation: ValidationData) -> RenderableType:
    """Render the assumptions, the comparison table and the verdict of `validation`."""
    assumptions = build_bullet_list("Assumptions", validation.estimate.assumptions)
    summary = map(escape_text, _summarize_validation(validation))
    classes = validation.classes
    names = list_added_percentiles(validation.estimate.metrics)
    rows = classes.assign(label=classes["class"])
    percentiles = build_percentile_tables(rows, "class", names, ("estimate_", "simulate_"))
    return Group(*assumptions, _build_class_table(classes), *percentiles, *summary)


def _build_class_table(classes: pd.DataFrame) -> RenderableType:
    formatter = TimeColumnFormatter(classes["estimate_mean"])
    rows = [
        [
            row["class"],
            *formatter.format_cells(row, "estimate_mean"),
            *formatter.format_cells(row, "simulate_mean"),
            formatter(row["kleinrock"]),
            *formatter.format_cells(row, "estimate_p99"),
            *formatter.format_cells(row, "simulate_p99"),
            "" if row["agrees"] else "DIFFERS",
        ]
        for row in classes.to_dict("records")
    ]
    title = f"Estimate, whole network and Kleinrock's formula: times in {formatter.name}"
    headers = ["class", "mean", "+-", "whole", "+-", "Kleinr.", "p99", "+-", "whole", "+-", "<"]
    return build_table(title, headers, rows)


def _summarize_validation(validation: ValidationData) -> Iterator[str]:
    if has_possible_loss(validation.estimate):
        network = validation.classes.iloc[-1]
        estimated, simulated = (
            "{} ({} to {})".format(*format_fraction_interval(*get_interval_values(network, name)))
            for name in ("estimate_loss", "simulate_loss")
        )
        yield f"Loss: estimate {estimated}, whole network {simulated}."

    check = validation.kleinrock_check
    overall = check.iloc[-1]
    exact, _, _ = format_time_interval(*overall[["kleinrock", "mean_low", "mean_high"]])
    yield (
        f"Under Kleinrock's assumptions, {(~check['agrees']).sum()} of {len(check)} means differ "
        "from his exact values. Overall:"
    )
    yield f"  estimate {describe_interval(overall, 'mean')}, exact {exact}"

    for name, result in (("estimate", validation.estimate), ("simulate", validation.simulation)):
        if result.run.note:
            yield f"{name}: {result.run.note}"

    delay_gaps = validation.classes.filter(regex=r"^(mean|p[\d.]+)_gap$")
    if unknown_count := int(delay_gaps.isna().sum().sum()):
        values = format_count(unknown_count, "value")
        yield f"The whole-network run was too short to check {values}."
    yield "No significant disagreement." if validation.agrees else "Significant DISAGREEMENT."
