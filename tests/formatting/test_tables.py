"""Cell formats, and the escaping of users' text in both renderings."""

import math

import pytest

from netstrata.formatting.tables import (
    build_table,
    format_fraction,
    format_percent,
    format_time_interval,
    render_html,
    render_text,
)


def test_time_interval_limits_are_rounded_outward():
    assert format_time_interval(2.5e-3, 2.349e-3, 2.651e-3) == ["2.50 ms", "2.34 ms", "2.66 ms"]


@pytest.mark.parametrize(
    ("fraction", "expected"),
    [(math.nan, "-"), (1e-4, "<.1%"), (0.0123, "1.2%"), (0.5, "50%"), (10, ">999%")],
)
def test_percent_fits_five_characters(fraction, expected):
    assert format_percent(fraction) == expected


@pytest.mark.parametrize(
    ("fraction", "expected"), [(0, "0%"), (-2e-6, "-2.0e-06"), (0.99995, "99.995%"), (1, "100%")]
)
def test_fraction_is_distinguished_from_zero_and_one(fraction, expected):
    assert format_fraction(fraction) == expected


def test_cells_are_escaped_in_text_and_html():
    table = build_table("Nodes", ["<name"], [["[red]<b>\x1b"]])
    assert r"[red]<b>\x1b" in render_text(table)
    assert r">[red]&lt;b&gt;\x1b</td>" in render_html(table)
