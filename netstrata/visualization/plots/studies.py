"""Plots of several runs: a parameter sweep, and an estimate against a whole-network simulation."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from netstrata.common.arguments import require_choice
from netstrata.design.parameter_sweep import Sweep
from netstrata.results.metrics import (
    get_interval_columns,
    list_added_percentiles,
    list_metric_columns,
)
from netstrata.solvers.validation import Validation
from netstrata.visualization.plots import style
from netstrata.visualization.plots.style import BLUE, GRAY, KLEINROCK_LABEL, RED


def plot_sweep(sweep: Sweep, figure: str = "mean", *, ax: Axes | None = None) -> Axes:
    """Plot a metric and its confidence band against the swept setting, marking overloads.

    Args:
        sweep: The result of `sweep`.
        figure: The metric: "mean" (default), "p50", "p90", "p99", "loss", "jitter", "in_time",
            or one that `percentiles` added, such as "p99.9".
        ax: The axes to draw on. Default: a new figure.
    """
    metric = figure
    points = style.require_type(sweep, Sweep).points
    require_choice("figure", metric, tuple(list_metric_columns(points)))
    ax = style.prepare_axes(ax)
    unit, scale = style.choose_metric_unit(metric, points[metric])
    if pd.api.types.is_numeric_dtype(points["value"]):
        points = points.sort_values("value")
        x = points["value"].to_numpy()
        if sweep.setting == "load":
            ax.xaxis.set_major_formatter(PercentFormatter(1))
    else:
        x = np.arange(len(points))
        ax.set_xticks(x, [style.format_label(value, 16) for value in points["value"]])

    value, low, high = (points[column] / scale for column in get_interval_columns(metric))
    metric_label = style.get_metric_label(metric)
    band_label = f"{100 * sweep.run.confidence:g}% interval"
    ax.plot(x, value, "o-", color=BLUE, ms=3.5, lw=1.2, label=metric_label)
    ax.fill_between(x, low, high, color=BLUE, alpha=0.3, lw=0, label=band_label)
    if metric == "mean" and points["kleinrock"].notna().any():
        ax.plot(x, points["kleinrock"] / scale, "x--", color=RED, lw=1, ms=5, label=KLEINROCK_LABEL)
    if metric == "mean" and points["propagation"].max() > 0.1 * points["mean"].min():
        ax.plot(x, points["propagation"] / scale, ":", color=GRAY, label="propagation")
    for index, position in enumerate(x[points["status"] != "ok"]):
        ax.axvline(position, color="black", lw=0.8, ls="-.", label=None if index else "overloaded")
    setting = "peak utilization" if sweep.setting == "load" else sweep.setting
    ax.set(xlabel=setting, ylabel=f"{metric_label} ({unit})")
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.grid(alpha=0.3)
    ax.legend()
    style.set_title(ax, f"{sweep.study.name}: {metric_label} against {setting}")
    return ax


def plot_validation(
    validation: Validation, figure: str = "mean", *, ax: Axes | None = None
) -> Axes:
    """Plot each path class's estimate against the whole-network simulation.

    Args:
        validation: The result of `validate`.
        figure: The metric: "mean" (default; excludes propagation), "p99", "loss", or one that
            `percentiles` added.
        ax: The axes to draw on. Default: a new figure.
    """
    metric = figure
    classes = style.require_type(validation, Validation).classes
    percentiles = list_added_percentiles(validation.estimate.metrics)
    require_choice("figure", metric, ("mean", "p99", "loss", *percentiles))
    ax = style.prepare_axes(ax, 5.5, 5.2)
    x_column = f"simulate_{metric}"
    y_column = f"estimate_{metric}"
    table = classes[[*get_interval_columns(x_column), *get_interval_columns(y_column), "kleinrock"]]
    title = f"{validation.estimate.study.name}: {style.get_metric_label(metric)}"
    if metric == "mean":
        table = table.sub(validation.estimate.with_network()["propagation"], axis=0)
        title += ", excluding propagation"
    unit, scale = style.choose_metric_unit(metric, table[y_column])
    table = table / scale
    x, x_errors = style.compute_error_bars(table, x_column)
    y, y_errors = style.compute_error_bars(table, y_column)

    ax.errorbar(x, y, y_errors, x_errors, "o", ms=3.5, color=BLUE, lw=1, label="path class")
    if metric == "mean" and table["kleinrock"].notna().any():
        ax.plot(x, table["kleinrock"], "x", color=RED, ms=5, label=KLEINROCK_LABEL)
    if (differs := (classes[f"{metric}_gap"].abs() > 1).to_numpy()).any():
        ax.plot(x[differs], y[differs], "o", ms=11, mfc="none", mec="black", label="disagrees")
    limits = [np.nanmin([x, y]), np.nanmax([x, y])]
    ax.plot(limits, limits, color=GRAY, lw=0.8, zorder=1, label="equal")
    style.set_axis_scale(ax, table[[x_column, y_column]], "xy")
    ax.set(xlabel=f"whole-network simulation ({unit})", ylabel=f"estimate ({unit})")
    ax.grid(alpha=0.3)
    ax.legend()
    style.set_title(ax, title)
    return ax
