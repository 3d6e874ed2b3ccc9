"""Render the description of a study as tables."""

from typing import Protocol

import pandas as pd
from rich.console import Group, RenderableType

from netstrata.common.text import format_count
from netstrata.common.units import format_rate, format_time
from netstrata.formatting.tables import build_bullet_list, build_table, escape_text
from netstrata.network.study import Study

_MAX_ROWS = 10


class DescriptionData(Protocol):
    """The members of a `Description` that rendering reads."""

    @property
    def study(self) -> Study: ...
    @property
    def nodes(self) -> pd.DataFrame: ...
    @property
    def links(self) -> pd.DataFrame: ...
    @property
    def total_rate(self) -> float: ...
    @property
    def peak_load(self) -> float: ...


def render_description(description: DescriptionData) -> RenderableType:
    """Render the totals, the busiest links and nodes, and the assumptions of `description`."""
    study = description.study
    summary = (
        f"{study.name}: {format_count(len(description.nodes), 'node')}, "
        f"{format_count(len(description.links), 'one-way link')}, "
        f"{format_count(len(study.demands.rate), 'demand')}.\n"
        f"Traffic {format_rate(description.total_rate)}, "
        f"peak utilization {description.peak_load:.1%}.\n"
    )
    parts = [escape_text(summary), _build_link_table(description.links)]
    if len(queueing_nodes := description.nodes.dropna()):
        parts.append(_build_node_table(queueing_nodes))
    return Group(*parts, *build_bullet_list("Assumptions", list(study.assumptions)))


def _build_link_table(links: pd.DataFrame) -> RenderableType:
    rows = [
        [
            link.source,
            link.target,
            format_rate(link.capacity),
            format_rate(link.rate),
            format_time(link.delay),
            f"{link.load:.1%}",
        ]
        for link in links.nlargest(_MAX_ROWS, "load").itertuples()
    ]
    headers = ["<source", "<target", "capacity", "traffic", "delay", "utilization"]
    return build_table("Busiest links", headers, rows)


def _build_node_table(nodes: pd.DataFrame) -> RenderableType:
    rows = [
        [node.name, f"{node.service_rate:,.0f}", f"{node.load:.1%}"]
        for node in nodes.nlargest(_MAX_ROWS, "load").itertuples()
    ]
    return build_table("Busiest nodes", ["<node", "packets/s", "utilization"], rows)
