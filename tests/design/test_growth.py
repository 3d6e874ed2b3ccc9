"""`headroom` on one M/M/1 link that serves 1000 messages a second."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq

import netstrata
from tests.design.exact_studies import MM1_OPTIONS, is_between
from tests.studies import build_shared_link, build_single_link, compute_mm1k

SIZES = {"size": "exponential:1000"}
PRECISE_OPTIONS = MM1_OPTIONS | {"precision": 0.02, "max_work": 2e7}


@pytest.fixture(scope="module")
def link():
    return netstrata.load(build_single_link(500, **SIZES))


@pytest.mark.parametrize(
    ("target", "rate"),
    [
        ({"mean": "5 ms"}, 800),
        ({"mean": "1.25 ms", "every_path": True}, 200),
        ({"p99": "20 ms", "mean": 1}, 1000 - math.log(100) / 0.02),
    ],
)
def test_delay_headroom_matches_mm1(link, target, rate):
    headroom = netstrata.headroom(link, **target, **PRECISE_OPTIONS)
    assert is_between(headroom.growth.low, rate / 500, headroom.growth.high)
    assert headroom.growth.value == pytest.approx(rate / 500, rel=0.02)
    assert headroom.growth.low > 0.9 * rate / 500
    assert headroom.bottleneck == "link A -> B"


def test_loss_headroom_exceeds_a_load_of_one():
    study = netstrata.load(build_shared_link([500], {"default": SIZES}, buffer=5))
    growth = netstrata.headroom(study, loss="25%", **PRECISE_OPTIONS).growth
    expected = brentq(lambda rate: compute_mm1k(rate, 5)[1] - 0.25, 1001, 2000) / 500
    assert is_between(growth.low, expected, growth.high)
    assert growth.high / growth.low < 1.1


def test_search_stops_at_its_load_limits(link):
    infeasible = netstrata.headroom(link, mean="0.9 ms", **MM1_OPTIONS)
    assert np.isnan(infeasible.growth.low)
    assert infeasible.to_dict()["growth"] is None
    unbounded = netstrata.headroom(link, mean=1, max_load=0.75, **MM1_OPTIONS)
    assert unbounded.growth.low == pytest.approx(1.5)
    assert np.isnan(unbounded.growth.high)
    assert "search ends" in " ".join(repr(unbounded).split())


@pytest.mark.parametrize("max_load", [1e-320, 1e308])
def test_extreme_max_load_is_refused(link, max_load):
    with pytest.raises(netstrata.InputError, match=r"\A`max_load`.*supported range.*\Z"):
        netstrata.headroom(link, mean=1, max_load=max_load)


def test_search_passes_on_the_keywords_of_estimate(link):
    keywords = MM1_OPTIONS | {"precision": 0.1, "pilot": False, "background": "poisson"}
    headroom = netstrata.headroom(link, mean=1, max_load=0.5, **keywords)
    assert headroom.result.network == netstrata.estimate(link, **keywords).network


def test_result_is_a_full_estimate_after_preliminary_trials(link):
    keywords = MM1_OPTIONS | {"precision": 0.1, "max_work": 1e8}  # allows preliminary estimates
    headroom = netstrata.headroom(link, mean=1, max_load=0.6, **keywords)
    assert headroom.growth.low == pytest.approx(1.2)
    expected = netstrata.estimate(headroom.result.study, **keywords)
    assert headroom.result.network == expected.network
