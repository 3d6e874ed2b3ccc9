"""`sweep` on one M/M/1 link that serves 1000 messages a second."""

import pytest

import netstrata
from tests.design.exact_studies import MM1_OPTIONS, is_between
from tests.studies import RING, build_single_link, compute_mm1k

SIZES = {"size": "exponential:1000"}


@pytest.fixture(scope="module")
def link():
    return netstrata.load(build_single_link(500, **SIZES))


@pytest.mark.parametrize(
    ("setting", "value", "mean"),
    [
        ("load", "70%", 1 / 300),
        ("growth", 0.4, 1 / 800),
        ("capacity", "16 Mb/s", 1 / 1500),
        ("delay", "3 ms", 1 / 500 + 0.003),
        ("buffer", 3, compute_mm1k(500, 3)[0]),
        ("size", "fixed:1000", 0.0015),
        ("burst", 3, 3 / 500),
        ("discipline", "priority", 1 / 500),
        ("routing", "ecmp", 1 / 500),
        (lambda study, rate: netstrata.add_demand(study, "A", "B", rate), 8e5, 1 / 400),
    ],
)
def test_setting_gives_the_exact_mean(link, setting, value, mean):
    point = netstrata.sweep(link, setting, [value], **MM1_OPTIONS).points.iloc[0]
    assert is_between(point["mean_low"], mean, point["mean_high"])
    assert point["mean"] == pytest.approx(mean, rel=0.05)


def test_overloaded_point_is_reported(link):
    sweep = netstrata.sweep(link, "load", [1.2, 0.3], **MM1_OPTIONS)
    assert list(sweep.points["status"]) == ["overloaded", "ok"]
    assert sweep.to_dict()["points"][0]["mean"] is None


@pytest.mark.parametrize("keywords", [{"pilot": False}, {"background": "poisson"}])
def test_point_equals_estimate_with_the_same_keywords(keywords):
    study = netstrata.load(RING)
    point = netstrata.sweep(study, "growth", [0.9], **keywords, **MM1_OPTIONS).points.iloc[0]
    scaled = netstrata.scale_demands(study, 0.9)
    expected = netstrata.estimate(scaled, **keywords, **MM1_OPTIONS).network.mean.high
    assert point["mean_high"] == expected
    assert point["mean_high"] != netstrata.estimate(scaled, **MM1_OPTIONS).network.mean.high


def test_load_sweep_without_a_pilot(link):
    point = netstrata.sweep(link, "load", [0.4], pilot=False, **MM1_OPTIONS).points.iloc[0]
    assert is_between(point["mean_low"], 1 / 600, point["mean_high"])


@pytest.mark.parametrize("setting", ["load", "growth"])
@pytest.mark.parametrize("value", [1e308, 1e23, 1e-320])
def test_extreme_value_is_refused(link, setting, value):
    with pytest.raises(netstrata.InputError, match=r"\A.*outside the supported range.*\Z"):
        netstrata.sweep(link, setting, [value])


def test_unknown_keyword_is_refused(link):
    with pytest.raises(TypeError, match="'p99'"):
        netstrata.sweep(link, "load", [0.4], p99="5 ms")
