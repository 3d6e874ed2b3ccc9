"""Network maps."""

from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.ticker import PercentFormatter

from netstrata.common.arguments import require_choice
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.errors import InputError
from netstrata.common.numerics import divide_safely
from netstrata.network.routed_network import route_study
from netstrata.network.study import Study
from netstrata.network.topology import require_study
from netstrata.results.result import Result
from netstrata.visualization.plots import style
from netstrata.visualization.plots.positions import compute_node_positions

_COLORMAP = ListedColormap(colormaps["YlOrRd"](np.linspace(0.25, 1, 256))).with_extremes(
    over="black", bad="#cccccc"
)
_NODE_COLOR = "#333333"
_MARGINS = (0.09, 0.03)  # x and y, for labels at the edge, as fractions of the map's extent
_MAX_FULLY_LABELED_NODES = 60
_LARGE_NETWORK_LABEL_COUNT = 12
# Label anchors: x and y offsets in points, then horizontal and vertical alignment.
_ABOVE = (0, 4, "center", "bottom")
_BELOW = (0, -4, "center", "top")
_RIGHT = (5, 0, "left", "center")


def plot_map(
    subject: Study | Result, by: Literal["load", "delay"] = "load", *, ax: Axes | None = None
) -> Axes:
    """Plot the network, with its elements colored by utilization or delay.

    Each half of a line is the direction that leaves the node at that end. Idle links are gray.

    Args:
        subject: A study, or the result of `estimate` or `simulate`.
        by: "load" (default) for utilization, or "delay" for mean waiting plus service time,
            which requires a result.
        ax: The axes to draw on. Default: a new figure.
    """
    require_choice("by", by, ("load", "delay"))
    study = subject.study if isinstance(subject, Result) else require_study(subject)
    if by == "load":
        values = route_study(study).loads
        values = np.where(values > 0, values, np.nan)
        max_value = 1.0
        metric_label = "utilization"
        colorbar: dict[str, Any] = {"label": metric_label, "format": PercentFormatter(1)}
    elif isinstance(subject, Result):
        values = subject.elements[["wait", "service"]].sum(axis=1, skipna=False).to_numpy()
        unit, scale = style.choose_time_unit(values)
        values = values / scale
        max_value = np.nanmax(values)
        metric_label = "delay"
        colorbar = {"label": f"waiting and service time ({unit})"}
    else:
        raise InputError("`by='delay'` requires a Result, but got a Study. Pass estimate(study).")

    positions = compute_node_positions(study)
    ax = style.prepare_axes(ax, 7, compute_map_height(positions))
    link_values, node_values = np.split(values, [len(study.links.source)])
    link_levels = np.nan_to_num(link_values)
    order = np.argsort(link_levels, kind="stable")
    marker_scale = _compute_marker_scale(study)
    widths = (1.0 + 3.0 * np.minimum(link_levels[order] / max_value, 1)) * marker_scale
    colors: dict[str, Any] = {"cmap": _COLORMAP, "norm": Normalize(0, max_value)}
    lines = draw_links(ax, study, positions, order, array=link_values[order], lw=widths, **colors)
    draw_nodes(ax, study, positions, color=_NODE_COLOR)
    if (has_queue := ~np.isnan(node_values)).any():
        colors |= {"c": node_values[has_queue], "edgecolors": _NODE_COLOR}
        draw_nodes(ax, study, positions[has_queue], s=70 * marker_scale, lw=1, **colors)
    extend = "max" if np.nanmax(values) > max_value else "neither"
    ax.figure.colorbar(lines, ax=ax, shrink=0.6, extend=extend, **colorbar)
    style.set_title(ax, f"{study.name}: {metric_label} by link")

    label_priority = np.nan_to_num(node_values)
    np.maximum.at(label_priority, study.links.source, link_levels)
    label_nodes(ax, study, positions, label_priority)
    return ax


def compute_map_height(positions: FloatArray) -> float:
    """Compute the height, in inches, of a 7-inch-wide map of nodes at `positions`."""
    width, height = np.ptp(positions, axis=0)
    return float(np.clip(5.5 * height / max(width, 1e-9 * height) + 0.5, 3.5, 7.5))


def draw_links(
    ax: Axes, study: Study, positions: FloatArray, order: IntArray | None = None, **properties: Any
) -> LineCollection:
    """Draw each link from its source to its midpoint, or to its target if it has no reverse link.

    Args:
        ax: The axes to draw on.
        study: The network.
        positions: x and y of each node.
        order: Link indices in drawing order. Default: the study's order.
        **properties: Keywords for `LineCollection`.
    """
    node_count = len(positions)
    source = study.links.source.astype(np.int64)
    target = study.links.target.astype(np.int64)
    is_duplex = np.isin(target * node_count + source, source * node_count + target)
    starts = positions[source]
    ends = starts + np.where(is_duplex, 0.5, 1)[:, None] * (positions[target] - starts)
    segments = np.stack([starts, ends], axis=1)
    lines = LineCollection(list(segments if order is None else segments[order]), **properties)
    ax.add_collection(lines)
    ax.set_aspect("equal", adjustable="datalim")
    margins = np.multiply(_MARGINS, np.ptp(positions, axis=0).max())
    ax.update_datalim([positions.min(axis=0) - margins, positions.max(axis=0) + margins])
    ax.margins(0)
    ax.set_axis_off()
    return lines


def draw_nodes(ax: Axes, study: Study, positions: FloatArray, **properties: Any) -> None:
    """Draw node markers.

    Args:
        ax: The axes to draw on.
        study: The network, whose node count sets the default marker size.
        positions: x and y of each node to draw.
        **properties: Keywords for `Axes.scatter`.
    """
    defaults = {"s": 16 * _compute_marker_scale(study) ** 2, "lw": 0, "zorder": 3}
    ax.scatter(*positions.T, **defaults | properties)


def label_nodes(ax: Axes, study: Study, positions: FloatArray, priority: np.ndarray) -> None:
    """Label the nodes, omitting labels that would overlap. Call this after all other drawing.

    Args:
        ax: The axes to draw on.
        study: The network.
        positions: x and y of each node.
        priority: A value per node; higher values are labeled first.
    """
    ax.figure.draw_without_rendering()  # type: ignore[union-attr]
    node_count = len(positions)
    max_count = node_count if node_count <= _MAX_FULLY_LABELED_NODES else _LARGE_NETWORK_LABEL_COUNT
    properties: dict[str, Any] = {
        "textcoords": "offset points",
        "fontsize": 9 if node_count <= _MAX_FULLY_LABELED_NODES / 3 else 7.5,
        "bbox": {"facecolor": "white", "alpha": 0.35, "lw": 0, "pad": 0.4},
        "zorder": 5,
        "in_layout": False,
    }
    label_boxes: list[Any] = []
    vectors = positions[study.links.target] - positions[study.links.source]
    link_biases = divide_safely(vectors[:, 1], (vectors**2).sum(axis=1))
    upward_bias = np.bincount(study.links.source, link_biases, node_count)
    for node in np.argsort(-priority, kind="stable")[:max_count]:
        name = style.format_label(study.nodes.name[node], 20)
        # Prefer the side with fewer short links, which a label would hide.
        anchors = (_BELOW, _ABOVE) if upward_bias[node] > 0 else (_ABOVE, _BELOW)
        for dx, dy, ha, va in (*anchors, _RIGHT):
            text = ax.annotate(name, positions[node], (dx, dy), ha=ha, va=va, **properties)
            box = text.get_window_extent().padded(1)
            if not box.count_overlaps(label_boxes):
                label_boxes.append(box)
                break
            text.remove()


def _compute_marker_scale(study: Study) -> float:
    """Compute the factor for line widths and marker sizes, which falls with the node count."""
    return float(np.clip((60 / len(study.nodes.name)) ** 0.2, 0.4, 1.3))
