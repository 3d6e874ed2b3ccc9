"""The reduced-load fixed point, against the M/M/1/K formula applied by hand."""

import numpy as np
import pytest
from scipy.optimize import brentq

import netstrata
from tests.analysis.helpers import solve_rates_and_blocking
from tests.studies import build_link_chain, build_single_link, compute_mm1k


def compute_blocking(rate):
    return compute_mm1k(rate, 4)[1]


def test_each_link_receives_the_rate_admitted_upstream():
    study = build_single_link(1300, size="exponential:1000") | {
        "links": build_link_chain("AXYB", buffer=4)
    }
    rates, blocking = solve_rates_and_blocking(netstrata.load(study | {"directed": True}))
    expected = [1300]
    for _ in range(2):
        expected.append(expected[-1] * (1 - compute_blocking(expected[-1])))
    np.testing.assert_allclose(rates[:3], expected, rtol=1e-3)
    np.testing.assert_allclose(blocking[:3], list(map(compute_blocking, expected)), rtol=1e-3)


@pytest.mark.parametrize("rate", [200, 600, 5000])
def test_mutually_dependent_losses_converge(rate):
    # In a one-way ring, each link carries one new demand and the admitted part of another.
    study = {
        "directed": True,
        "links": build_link_chain("ABCA", buffer=4),
        "demands": [{"source": a, "target": b, "rate": 8000 * rate} for a, b in ("AC", "BA", "CB")],
    }
    rates, _ = solve_rates_and_blocking(netstrata.load(study, size="exponential:1000"))
    expected = brentq(lambda total: rate * (2 - compute_blocking(total)) - total, rate, 2 * rate)
    np.testing.assert_allclose(rates[:3], expected, rtol=1e-3)


def test_retry_does_not_thin_rates():
    study = build_single_link(500, size="exponential:1000") | {"links": build_link_chain("AXYB")}
    study["links"][1].update(buffer=4, overflow="retry")
    rates, blocking = solve_rates_and_blocking(netstrata.load(study | {"directed": True}))
    assert blocking[1] > 0.01
    np.testing.assert_allclose(rates[:3], 500)
