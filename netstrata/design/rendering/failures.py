"""Tables and summary of a failure analysis."""

import math
from typing import Any

import pandas as pd
from rich.console import RenderableType

from netstrata.common.text import format_count
from netstrata.common.units import format_time
from netstrata.formatting.tables import (
    TimeColumnFormatter,
    build_bullet_list,
    build_table,
    format_percent,
)
from netstrata.results.rendering import format_loss_cell

_MAX_ROWS_PER_STATUS = 10


def summarize_failures(scenarios: pd.DataFrame, intact_mean: float | None) -> str:
    """Count the failures of each status, and describe the worst of each.

    Args:
        scenarios: One row per failure, the worst first.
        intact_mean: Mean delay without a failure, in seconds, or None if that is unstable.
    """
    counts = scenarios["status"].value_counts()
    totals = (f"{counts.get(name, 0):,} {name}" for name in ("disconnected", "overloaded", "ok"))
    summary = f"Of {format_count(len(scenarios), 'failure')}: {', '.join(totals)}."
    worst = scenarios.drop_duplicates("status").set_index("status").to_dict("index")
    if row := worst.get("disconnected"):
        percentage = format_percent(row["cut_off_share"])
        summary += f" {row['failed']} cuts off {percentage} of the traffic."
    if row := worst.get("overloaded"):
        summary += f" {row['failed']} takes {row['busiest']} to {row['peak_load']:.0%} utilization."
    estimated = scenarios[(scenarios["status"] == "ok") & scenarios["mean"].notna()]
    if len(estimated) and intact_mean is not None:
        summary += (
            f" The worst that is ok, {estimated['failed'].iloc[0]}, takes the mean from "
            f"{format_time(intact_mean)} to {format_time(estimated['mean'].iloc[0])}."
        )
    return summary


def build_failure_tables(scenarios: pd.DataFrame) -> list[RenderableType]:
    """Tabulate the worst `scenarios` of each status, and list those without an estimate."""
    formatter = TimeColumnFormatter(scenarios["mean"])
    has_loss = bool((scenarios["loss_high"] > 0).any())
    has_p99 = bool(scenarios["p99"].notna().any())

    def format_cells(row: dict[str, Any]) -> dict[str, str]:
        if row["status"] == "disconnected":
            percentage = format_percent(row["cut_off_share"])
            return {"demands cut off": f"{row['cut_off']:,}", "of traffic": percentage}
        cells = {}
        if row["status"] == "ok" or has_loss:
            cells[f"mean, {formatter.name}"], cells["+-"] = formatter.format_cells(row, "mean")
        if has_loss:
            cells["loss"] = format_loss_cell(row)
        if row["status"] == "ok" and has_p99:
            cells["p99"] = formatter(row["p99"])
        utilization = "-" if math.isnan(row["peak_load"]) else f"{row['peak_load']:.1%}"
        return cells | {"util.": utilization, "<at": row["busiest"].removeprefix("link ")}

    tables = []
    for status, group in scenarios.groupby("status", sort=False):
        title = f"{status.capitalize()}: {len(group):,}"
        if len(group) > _MAX_ROWS_PER_STATUS:
            title += f", the worst {_MAX_ROWS_PER_STATUS} shown"
        records = group.head(_MAX_ROWS_PER_STATUS).to_dict("records")
        rows = [{"<failed": row["failed"], **format_cells(row)} for row in records]
        tables.append(build_table(title, list(rows[0]), [list(row.values()) for row in rows]))
    skipped = scenarios[scenarios["note"] != ""].head(_MAX_ROWS_PER_STATUS)
    notes = list(skipped["failed"] + ": " + skipped["note"])
    return [*tables, *build_bullet_list("Not estimated", notes)]
