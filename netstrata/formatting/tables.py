"""Format cells and tables, and render them as 80-column text or as HTML.

Every cell is a rich `Text`, so that a node's name is never parsed as markup.
"""

import html
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

TERMINAL_WIDTH = 80
_MAX_SIGNIFICANT_DIGITS = 6
_MIN_PERCENT_FRACTION = 1e-5  # a smaller fraction is in scientific notation
_SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


class Renderable:
    """A mixin that renders `view()` as text in `repr`, and as HTML in Jupyter."""

    def build_view(self) -> RenderableType:
        """Build the tables and text that represent this object."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return render_text(self.build_view())

    def _repr_html_(self) -> str:
        return render_html(self.build_view())


def build_table(title: str, headers: list[str], rows: Iterable[Iterable[object]]) -> RenderableType:
    """Build a table with a title.

    Args:
        title: The text above the table.
        headers: The column names. A leading "<" marks a text column, which is left-aligned and
            wraps. Other columns are right-aligned and do not wrap.
        rows: The cells, which are converted to text and escaped.
    """
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for header in headers:
        if header.startswith("<"):
            table.add_column(header[1:], overflow="fold")
        else:
            table.add_column(header, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(escape_text, row))
    return Group(Text(escape_text(title).plain, "bold"), table, Text())


def build_bullet_list(title: str, items: list[str]) -> list[RenderableType]:
    """Build a list of `items` under `title`, or nothing if `items` is empty."""
    grid = Table.grid(padding=(0, 1))
    for item in items:
        grid.add_row(Text("-"), escape_text(item))
    return [Text(title, "bold"), grid, Text()] if items else []


def escape_text(text: object) -> Text:
    """Escape the control characters in `text`, so that a terminal does not interpret them."""
    return Text("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text)))


def render_text(view: RenderableType) -> str:
    """Render `view` as plain text of at most TERMINAL_WIDTH columns."""
    text = io.StringIO()
    console = Console(file=text, width=TERMINAL_WIDTH, force_jupyter=False, color_system=None)
    console.print(view)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def render_html(view: RenderableType) -> str:
    """Render `view` as an HTML fragment."""
    return "\n".join(_generate_html(view))


def _generate_html(view: RenderableType) -> Iterator[str]:
    if isinstance(view, Group):
        for part in view.renderables:
            yield from _generate_html(part)
    elif isinstance(view, Table) and view.show_header:
        alignments = [column.justify for column in view.columns]
        yield "<table><thead>"
        yield _render_html_row("th", alignments, [column.header for column in view.columns])
        yield "</thead><tbody>"
        for cells in zip(*(column.cells for column in view.columns), strict=True):
            yield _render_html_row("td", alignments, cells)
        yield "</tbody></table>"
    elif isinstance(view, Table):  # The grid of `build_bullet_list`.
        items = "".join(f"<li>{_escape_html(item)}</li>" for item in view.columns[1].cells)
        yield f"<ul>{items}</ul>"
    elif isinstance(view, Text) and view.plain.strip():
        text = _escape_html(view).strip().replace("\n", "<br>")
        yield f"<p><b>{text}</b></p>" if view.style == "bold" else f"<p>{text}</p>"


def _render_html_row(tag: str, alignments: Sequence[str], cells: Sequence[RenderableType]) -> str:
    elements = (
        f'<{tag} style="text-align:{alignment}">{_escape_html(cell)}</{tag}>'
        for alignment, cell in zip(alignments, cells, strict=True)
    )
    return f"<tr>{''.join(elements)}</tr>"


def _escape_html(text: RenderableType) -> str:
    # Jupyter typesets the text between two dollar signs as TeX, unless a tag separates them.
    return html.escape(str(text)).replace("$", "<span>$</span>")


class TimeColumnFormatter:
    """Formats times in the largest unit in which all of `times` (seconds) are at least 0.1.

    Attributes:
        name: The unit's symbol.
    """

    def __init__(self, times: pd.Series) -> None:
        units = (unit for unit, size in _SECONDS_PER_UNIT.items() if not times.min() < 0.1 * size)
        self.name = next(units, "ns")

    def __call__(self, seconds: float, digits: int = 4) -> str:
        """Format `seconds` with `digits` significant digits (default 4) and at most 3 decimals."""
        if math.isnan(seconds):
            return "-"
        value = seconds / _SECONDS_PER_UNIT[self.name]
        decimals = min(max(digits - 1 - math.floor(math.log10(value or 1)), 0), 3)
        return f"{value:.{decimals}f}" if value < 1e7 else f"{value:.0e}"

    def format_cells(self, row: dict[str, Any], column: str) -> tuple[str, str]:
        """Format the time in `column` of `row`, and its larger half-width as a percentage."""
        value, low, high = (float(row[column + suffix]) for suffix in ("", "_low", "_high"))
        return self(value), format_percent(max(high - value, value - low) / value)


def format_time_interval(value: float, low: float, high: float) -> list[str]:
    """Format an interval in one unit, with enough digits to distinguish its limits.

    Args:
        value: The point estimate, in seconds.
        low: The lower limit, in seconds. It is rounded down.
        high: The upper limit, in seconds. It is rounded up.
    """
    if math.isnan(value):
        return ["-"] * 3
    unit = next((unit for unit, size in _SECONDS_PER_UNIT.items() if value >= size), "ns")
    value, low, high = (time / _SECONDS_PER_UNIT[unit] for time in (value, low, high))
    resolution = max(min(high - low, low), value / 10 ** (_MAX_SIGNIFICANT_DIGITS - 2))
    decimals = max(1 - math.floor(math.log10(resolution or 1)), 0)
    scale = 10**decimals
    low = np.floor(low * scale + 1e-6) / scale
    high = np.ceil(high * scale - 1e-6) / scale
    return [f"{time:.{decimals}f} {unit}" for time in (value, low, high)]


def format_fraction_interval(value: float, low: float, high: float) -> list[str]:
    """Format an interval as percentages, with enough digits to distinguish it from 0 and 1.

    Args:
        value: The point estimate, in [0, 1].
        low: The lower limit.
        high: The upper limit.
    """
    if math.isnan(value):
        return ["-"] * 3
    if 0 < high < _MIN_PERCENT_FRACTION:
        return [format_fraction(fraction) if fraction else "0" for fraction in (value, low, high)]
    inner_limit = high if value < 0.5 else low
    margin = min(min(fraction, 1 - fraction) or 1 for fraction in (value, inner_limit))
    decimals = min(max(-math.floor(math.log10(min(margin, high - low or 1))) - 1, 0), 8)
    return [f"{fraction:.{decimals}%}" for fraction in (value, low, high)]


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage of at most five characters."""
    if math.isnan(fraction):
        return "-"
    if fraction < 0.0005:
        return "<.1%"
    if fraction < 0.0995:
        return f"{fraction:.1%}"
    return f"{fraction:.0%}" if fraction < 10 else ">999%"


def format_short_fraction(fraction: float) -> str:
    """Format `fraction` as a short percentage, or in scientific notation below 0.1%."""
    if math.isnan(fraction) or fraction >= 0.00095:
        return format_percent(fraction)
    return f"{fraction:.0e}".replace("e-0", "e-") if fraction else "0"


def format_fraction(fraction: float) -> str:
    """Format `fraction` as a percentage to three digits, or more to distinguish it from 1."""
    if 0 < abs(fraction) < _MIN_PERCENT_FRACTION:
        return f"{fraction:.1e}"
    digits = 3
    if 0.9 < fraction < 1:
        digits += min(-math.floor(math.log10(1 - fraction)) - 1, 5)
    return f"{100 * fraction:.{digits}g}%"
