"""A report as HTML, with its plots embedded as SVG."""

import base64
import io
import platform
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata, resources
from typing import NamedTuple

import jinja2
import matplotlib
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.console import Group, RenderableType

from netstrata.common.units import format_rate, format_time
from netstrata.design.rendering.failures import build_failure_tables
from netstrata.design.rendering.growth import build_sweep_table
from netstrata.formatting.tables import (
    TimeColumnFormatter,
    build_table,
    escape_text,
    format_percent,
    render_html,
)
from netstrata.results import rendering
from netstrata.results.result import Result
from netstrata.visualization.plots.delays import plot_classes, plot_path, plot_tail
from netstrata.visualization.plots.maps import compute_map_height, plot_map
from netstrata.visualization.plots.positions import compute_node_positions
from netstrata.visualization.plots.studies import plot_sweep, plot_validation
from netstrata.visualization.reporting.report_data import ReportData

_LIBRARIES = ("netstrata", "numpy", "scipy", "numba", "simpy", "pandas", "dask", "matplotlib")
_MAX_ROWS = 10
_MAX_VIOLATION_ROWS = 30
# The browser renders the text, so any script has glyphs. A fixed salt makes the ids reproducible.
_SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "netstrata"}


class _Image(NamedTuple):
    alt_text: str
    data_uri: str


class _Section(NamedTuple):
    title: str
    text: str
    images: list[_Image]
    tables: Markup


def render_page(data: ReportData, findings: pd.DataFrame) -> str:
    """Render the page from `data`, with the table of `findings` first."""
    description = data.description
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["escape_controls"] = lambda text: escape_text(text).plain
    versions = {library: metadata.version(library) for library in _LIBRARIES}
    return environment.from_string(template).render(
        name=description.study.name,
        counts=description.to_dict() | {"total_rate": format_rate(description.total_rate)},
        findings=findings.to_dict("records"),
        sections=list(_iter_sections(data)),
        assumptions=data.assumptions,
        run=data.run,
        precision=data.precision,
        versions={"Python": platform.python_version()} | versions,
    )


def _iter_sections(data: ReportData) -> Iterator[_Section]:
    result = data.result
    study = data.description.study
    height = compute_map_height(compute_node_positions(study))
    maps = [_render_plot(partial(plot_map, study), height)]
    text = "Each half of a line is the direction that leaves the node at that end."
    if not result:
        yield _build_section("Utilization", text, maps)
    else:
        maps.append(_render_plot(partial(plot_map, result, "delay"), height))
        yield _build_section("Utilization and waiting", text, maps, _build_waiting_table(result))
        yield from _iter_delay_sections(result)
    if len(violations := data.violations):
        text = f"{len(violations):,} are not shown to meet the target. The worst come first."
        table = _build_path_table(violations.head(_MAX_VIOLATION_ROWS), "Demands")
        yield _build_section("Paths that miss", text, [], table)

    sweep = data.load_sweep
    has_loss = (sweep.points["loss_high"] > 0).any()
    metrics = ("mean", "loss" if has_loss else "p99")
    yield _build_section(
        "Growth",
        "All demands are scaled by the same factor.",
        [_render_plot(partial(plot_sweep, sweep, metric)) for metric in metrics],
        build_sweep_table(sweep.points, "load", sweep.study.name),
    )
    if data.failures:
        text = "One link fails at a time, in both directions, and its traffic is rerouted."
        tables = build_failure_tables(data.failures.scenarios)
        yield _build_section("Link failures", text, [], *tables)
    if data.validation:
        plots = [partial(plot_validation, data.validation, metric) for metric in ("mean", "p99")]
        text = "The estimate against a simulation of every packet."
        yield _build_section("Validation", text, [_render_plot(plot, 5.5) for plot in plots])


def _iter_delay_sections(result: Result) -> Iterator[_Section]:
    tables = [rendering.build_network_table(result)]
    if len(result.study.traffic) > 1:
        tables.append(rendering.build_traffic_table(result))
    if result.network.in_time:
        tables.append(rendering.build_misses_table(result))
    images = [_render_plot(partial(plot, result)) for plot in (plot_tail, plot_classes)]
    text = "A path class is a set of paths with similar delays."
    yield _build_section("Delay", text, images, *tables)

    slowest = result.paths.dropna(subset="p99").nlargest(_MAX_ROWS, "p99")
    if len(slowest):
        endpoints = slowest["source"].iloc[0], slowest["target"].iloc[0]
        height = min(max(1.7 + 0.24 * slowest["hops"].iloc[0], 4.2), 7.7)
        images = [
            _render_plot(partial(plot_path, result, *endpoints, propagation=False), height),
            _render_plot(partial(plot_tail, result, *endpoints), height),
        ]
        text = "The plots are of the first path. Its bars exclude propagation."
        yield _build_section("Slowest paths", text, images, _build_path_table(slowest, "By p99"))


def _build_waiting_table(result: Result) -> RenderableType:
    rows = [
        [row.element, f"{row.load:.1%}", format_time(row.wait), format_percent(row.blame)]
        for row in result.elements.dropna().nlargest(_MAX_ROWS, "blame").itertuples()
    ]
    headers = ["<element", "utilization", "mean wait", "of all waiting"]
    return build_table("Where packets wait", headers, rows)


def _build_path_table(paths: pd.DataFrame, title: str) -> RenderableType:
    formatter = TimeColumnFormatter(paths["mean"])
    rows = [
        [row["source"], row["target"], row["traffic"], f"{row['hops']:g}"]
        + [cell for metric in ("mean", "p99") for cell in formatter.format_cells(row, metric)]
        + [rendering.format_loss_cell(row)]
        for row in paths.to_dict("records")
    ]
    headers = ["<source", "<target", "<traffic class", "hops", "mean", "+-", "p99", "+-", "loss"]
    return build_table(f"{title}: times in {formatter.name}", headers, rows)


def _build_section(
    title: str, text: str, images: list[_Image], *tables: RenderableType
) -> _Section:
    return _Section(title, text, images, Markup(render_html(Group(*tables))))


def _render_plot(plot: Callable[..., Axes], height: float = 4.2) -> _Image:
    """Call `plot` on new axes, in a figure `height` inches high."""
    figure = Figure((6.4, height), layout="constrained")
    svg = io.BytesIO()
    with matplotlib.rc_context(_SVG_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        title = plot(ax=figure.subplots()).get_title("left")
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return _Image(title, "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode())
