import math

import pytest

from netstrata.common.errors import InputError
from netstrata.common.units import (
    FRACTION,
    LENGTH,
    MESSAGE_RATE,
    RATE,
    SIZE,
    TIME,
    format_rate,
    format_time,
)


@pytest.mark.parametrize(
    ("quantity", "cell", "expected"),
    [
        (RATE, 1500, 1500),
        (RATE, "1e9", 1e9),
        (RATE, " 2.5 Gb/s ", 2.5e9),
        (RATE, "10G", 1e10),
        (RATE, "100mbps", 1e8),
        (RATE, "3\xa0Mb/s", 3e6),
        (RATE, "3 MB/s", 24e6),
        (RATE, "1 KiB/s", 8192),
        (TIME, "2 ms", 0.002),
        (TIME, "5\xb5s", 5e-6),
        (TIME, "1e-3 s", 0.001),
        (SIZE, "1.5 kB", 1500),
        (SIZE, "800 bit", 100),
        (LENGTH, "250 m", 0.25),
        (MESSAGE_RATE, "50 kpps", 5e4),
        (FRACTION, "80%", 0.8),
    ],
)
def test_parse_converts_to_the_base_unit(quantity, cell, expected):
    assert quantity.parse_value(cell) == pytest.approx(expected)


def test_explicit_unit_overrides_the_default_unit():
    assert [RATE.parse_value(cell, "Mb/s") for cell in (2, "2", "2 kb/s")] == [2e6, 2e6, 2e3]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("1,500", "comma"),
        ("1,5 Mb/s", "comma"),
        ("10 MBPS", "unknown unit"),
        ("2 ms", "unknown unit"),
        *[(cell, "not a finite number") for cell in (True, math.nan, "inf", "", [1], 10**400)],
    ],
)
def test_invalid_values_are_rejected(cell, message):
    with pytest.raises(InputError, match=message):
        RATE.parse_value(cell)


def test_formatting_has_three_significant_digits():
    times = [0, 2.5e-10, 1e-6, 12.34e-6, 999.6e-6, 0.1204, 4321]
    expected = ["0 s", "0.250 ns", "1.00 us", "12.3 us", "1.00 ms", "120 ms", "4320 s"]
    assert list(map(format_time, times)) == expected
    assert list(map(format_rate, [950, 1e10, 327.6e6])) == ["950 b/s", "10.0 Gb/s", "328 Mb/s"]
