"""Plots of one result: delay by path class, the tail distribution, and delay by element."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from netstrata.common.errors import InputError
from netstrata.results.metrics import get_interval_columns
from netstrata.results.result import Result
from netstrata.visualization.plots import style

_MAX_ELEMENTS = 25


def plot_classes(result: Result, *, ax: Axes | None = None) -> Axes:
    """Plot each path class's mean delay and Kleinrock's formula, excluding propagation.

    Args:
        result: The result of `estimate` or `simulate`.
        ax: The axes to draw on. Default: a new figure.
    """
    classes = style.require_type(result, Result).classes
    ax = style.prepare_axes(ax)
    columns = [*get_interval_columns("mean"), "kleinrock"]
    delays = classes[columns].sub(classes["propagation"], axis=0)
    unit, scale = style.choose_time_unit(delays["mean"])
    delays = delays / scale
    x = classes["id"]
    y, y_errors = style.compute_error_bars(delays, "mean")
    label = f"mean, {100 * result.run.confidence:g}% interval"
    ax.errorbar(x, y, y_errors, fmt="o", ms=3.5, color=style.BLUE, capsize=2, label=label)
    if delays["kleinrock"].notna().any():
        ax.plot(x, delays["kleinrock"], "x", color=style.RED, ms=5, label=style.KLEINROCK_LABEL)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="path class", ylabel=f"mean waiting and service time ({unit})")
    style.set_axis_scale(ax, delays[["mean", "kleinrock"]], "y")
    ax.grid(axis="y", alpha=0.3)
    ax.legend()
    style.set_title(ax, f"{result.study.name}: delay by path class, excluding propagation")
    return ax


def plot_tail(
    result: Result, source: str | None = None, target: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot the complementary distribution function of delivered packets' delay, by traffic class.

    Args:
        result: The result of `estimate` or `simulate`.
        source: Source node of one path. Default: the whole network.
        target: Target node of that path.
        ax: The axes to draw on. Default: a new figure.
    """
    table = style.require_type(result, Result).tail(source, target)
    ax = style.prepare_axes(ax)
    unit, scale = style.choose_time_unit(table["delay"])
    curves = table.groupby(level=0)
    for (_, curve), color in zip(curves, cycle(style.COLORS)):
        tail_probability = 1 - curve["level"]
        value, low, high = (curve[column] / scale for column in get_interval_columns("delay"))
        ax.fill_betweenx(tail_probability, low, high, color=color, alpha=0.25, lw=0)
        # matplotlib omits a label that starts with an underscore from the legend.
        label = " " + style.format_label(curve["traffic"].iloc[0], 30)
        ax.plot(value, tail_probability, ".-", color=color, label=label)
    ax.set(yscale="log", xlabel=f"delay ({unit})", ylabel="packets exceeding the delay")
    ax.yaxis.set_major_formatter(FuncFormatter(lambda fraction, _: f"{100 * fraction:g}%"))
    ax.grid(alpha=0.3)
    if len(curves) > 1:
        ax.legend()
    scope = f"{source} > {target}" if source else result.study.name
    style.set_title(ax, f"{scope}: tail distribution of delay")
    return ax


def plot_path(
    result: Result, source: str, target: str, *, propagation: bool = True, ax: Axes | None = None
) -> Axes:
    """Plot a path's mean delay by element, as stacked bars.

    Args:
        result: The result of `estimate` or `simulate`.
        source: Source node of the path.
        target: Target node of the path.
        propagation: Whether to include propagation delay, which dominates on long links.
            Default True.
        ax: The axes to draw on. Default: a new figure.
    """
    elements = style.require_type(result, Result).breakdown(source, target)
    if elements["total"].isna().all():
        raise InputError(f"The result has no delay for source={source!r}, target={target!r}.")
    colors = {"wait": style.ORANGE, "service": style.BLUE}
    if propagation:
        colors["propagation"] = style.SKY_BLUE
    totals = elements[list(colors)].sum(axis=1)
    rows = elements.loc[totals.nlargest(_MAX_ELEMENTS).index.sort_values()]
    row_count = len(rows)
    ax = style.prepare_axes(ax, height=1.7 + 0.24 * max(row_count, 4))
    unit, scale = style.choose_time_unit(totals)
    y = np.arange(row_count)
    left = np.zeros(row_count)
    for component, color in colors.items():
        bars = ax.barh(y, rows[component] / scale, left=left, color=color, label=component)
        left += rows[component].to_numpy() / scale
    labels = [f"utilization {utilization:.0%}" for utilization in rows["load"]]
    ax.bar_label(bars, labels, padding=3, fontsize=8, color=style.GRAY)
    names = (name.removeprefix("link ").replace("->", "\u2192") for name in rows["element"])
    ax.set_yticks(y, [style.format_label(name, 34) for name in names], fontsize=9)
    ax.set(xlabel=f"mean delay ({unit})", xlim=(0, 1.3 * left.max()))
    ax.set_ylim(row_count - 0.4, -0.6 - max(0.07 * row_count, 0.25 * min(row_count, 4)))
    ax.legend(ncols=3, loc="upper right", frameon=False, borderpad=0, fontsize=9)
    suffix = f", the largest {row_count} of {len(elements)}" if row_count < len(elements) else ""
    style.set_title(ax, f"{source} > {target}: delay by element{suffix}")
    return ax
