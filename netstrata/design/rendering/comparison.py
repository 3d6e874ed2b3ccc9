"""Tables of a comparison."""

from typing import Any

import pandas as pd
from rich.console import RenderableType

from netstrata.common.text import format_count
from netstrata.common.units import format_time
from netstrata.formatting.tables import build_table, escape_text
from netstrata.results.metrics import get_interval_values
from netstrata.results.rendering import format_metric

_MAX_LISTED_PATHS = 5  # For each sign of the change.


def build_network_change_table(network: pd.DataFrame, confidence: float) -> RenderableType:
    """Tabulate the change in each metric of `network`, with intervals at level `confidence`."""
    rows = [
        [
            metric.replace("_", " "),
            format_metric(metric, row["before"]),
            format_metric(metric, row["after"]),
            *(_format_change(metric, value) for value in get_interval_values(row, "change")),
            _classify_change(metric, row),
        ]
        for metric, row in network.to_dict("index").items()
    ]
    title = f"Change over all paths, with {100 * confidence:g}% intervals"
    return build_table(title, ["<", "before", "after", "change", "low", "high", "<"], rows)


def render_path_changes(paths: pd.DataFrame, show_traffic: bool) -> list[RenderableType]:
    """Summarize `paths` and list the largest changes, with traffic classes if `show_traffic`."""
    faster = paths[paths["mean_change_high"] < 0]
    slower = paths[paths["mean_change_low"] > 0]
    summary = (
        f"Of {format_count(len(paths), 'demand')}, {len(faster):,} are faster on average and "
        f"{len(slower):,} slower beyond their intervals; {paths['rerouted'].sum():,} are rerouted."
    )
    if unmatched_count := int(paths["mean_change"].isna().sum()):
        summary += f" {unmatched_count:,} have a mean in only one study, or in neither."
    decreases = faster.nsmallest(_MAX_LISTED_PATHS, "mean_change")
    increases = slower.nlargest(_MAX_LISTED_PATHS, "mean_change")
    rows = [
        [
            f"{row['source']} > {row['target']}" + f", {row['traffic']}" * show_traffic,
            format_time(row["mean_before"]),
            *(_format_change("mean", value) for value in get_interval_values(row, "mean_change")),
        ]
        for row in pd.concat([decreases, increases]).to_dict("records")
    ]
    headers = ["<demand", "mean before", "change", "low", "high"]
    tables = [build_table("Largest changes", headers, rows)] if rows else []
    return [escape_text(summary + "\n"), *tables]


def _classify_change(metric: str, row: dict[str, Any]) -> str:
    if not (row["change_low"] > 0 or row["change_high"] < 0):
        return ""
    return "worse" if (row["change"] > 0) != (metric == "in_time") else "better"


def _format_change(metric: str, change: float) -> str:
    return ("+" if change > 0 else "") + format_metric(metric, change)
