"""Axes, colors and text formatting shared by all plots."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter
from numpy.typing import ArrayLike

from netstrata.common.arrays import FloatArray
from netstrata.common.errors import InputError
from netstrata.formatting.tables import escape_text
from netstrata.results.metrics import FRACTION_METRICS, get_interval_columns

# The Okabe-Ito palette, which is colorblind-safe.
BLUE = "#0072B2"
ORANGE = "#E69F00"
RED = "#D55E00"
SKY_BLUE = "#56B4E9"
COLORS = (BLUE, ORANGE, "#009E73", RED, "#CC79A7", SKY_BLUE)
GRAY = "#666666"
KLEINROCK_LABEL = "Kleinrock's formula"
_SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "\xb5s": 1e-6, "ns": 1e-9}
_MAX_LINEAR_SCALE_RATIO = 50
_METRIC_LABELS = {"loss": "packet loss", "jitter": "jitter", "in_time": "packets in time"}


def prepare_axes(ax: Axes | None, width: float = 7.0, height: float = 4.2) -> Axes:
    """Apply the common style to the axes, and return them.

    Args:
        ax: The axes, or None to create a figure.
        width: Width of a new figure, in inches. Default 7.
        height: Height of a new figure, in inches. Default 4.2.
    """
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(width, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def format_label(text: object, max_length: int) -> str:
    """Truncate a user's `text` to `max_length` characters, and escape matplotlib's mathtext."""
    label = escape_text(text).plain.replace("\n", " ")
    if len(label) > max_length:
        label = label[: max_length - 1] + "\u2026"
    return label.replace("$", r"\$")


def get_metric_label(metric: str) -> str:
    """Return the name of `metric` for axes and titles."""
    return _METRIC_LABELS.get(metric, f"{metric} delay")


def set_title(ax: Axes, text: str) -> None:
    """Set the title of `ax` to `text`, escaped and wrapped."""
    ax.set_title(textwrap.fill(format_label(text, 140), 72), loc="left", fontsize=11)


def choose_time_unit(times: ArrayLike) -> tuple[str, float]:
    """Return the largest unit not above the maximum of `times` (seconds), and its seconds."""
    max_time = np.nan_to_num(np.asarray(times, float)).max(initial=0)
    return next((unit for unit in _SECONDS_PER_UNIT.items() if max_time >= unit[1]), ("ns", 1e-9))


def choose_metric_unit(metric: str, values: ArrayLike) -> tuple[str, float]:
    """Return the display unit for these `values` of `metric`, and the divisor that gives it."""
    return ("%", 0.01) if metric in FRACTION_METRICS else choose_time_unit(values)


def require_type[T](argument: object, expected_type: type[T]) -> T:
    """Return `argument`, or raise InputError if it is not an instance of `expected_type`."""
    if not isinstance(argument, expected_type):
        raise InputError(
            f"This plot requires a {expected_type.__name__}, but got a {type(argument).__name__}."
        )
    return argument


def compute_error_bars(table: pd.DataFrame, metric: str) -> tuple[FloatArray, FloatArray]:
    """Return the values of `metric` in `table`, and their lower and upper error bar lengths."""
    value, low, high = table[get_interval_columns(metric)].to_numpy().T
    return value, np.abs([value - low, high - value])


def set_axis_scale(ax: Axes, values: pd.DataFrame, axis_names: str) -> None:
    """Use a logarithmic scale if the values span a wide range.

    Args:
        ax: The axes.
        values: The plotted values.
        axis_names: "x", "y" or "xy".
    """
    if 0 < _MAX_LINEAR_SCALE_RATIO * values.min(axis=None) < values.max(axis=None):
        for name in axis_names:
            ax.set(**{f"{name}scale": "log"})
            getattr(ax, f"{name}axis").set_major_formatter(FormatStrFormatter("%g"))
