"""Each edit, against loading a study file with the same change."""

import json
from functools import partial

import pandas as pd
import pytest

import netstrata
from tests.studies import CAMPUS, RING, build_link_chain


@pytest.fixture
def ring():
    return json.loads(RING.read_text())


def assert_same_study(edited, source):
    actual = netstrata.describe(edited)
    expected = netstrata.describe(netstrata.load(source))
    for table in ("links", "nodes", "demands"):
        pd.testing.assert_frame_equal(getattr(actual, table), getattr(expected, table))


def test_scale_and_add_demands(ring):
    study = netstrata.load(ring)
    edited = netstrata.add_demand(netstrata.scale_demands(study, 2, source="A"), "E", "C", "1 Mb/s")
    assert_same_study(study, ring)
    ring["demands"][0]["rate"] = 50e6
    ring["demands"][1]["rate"] = 60e6
    ring["demands"].append({"source": "E", "target": "C", "rate": 1e6})
    assert_same_study(edited, ring)
    assert edited.assumptions[-2] == "Scaled 2 demands by 2."


def test_set_capacity_is_duplex_unless_one_way(ring):
    study = netstrata.load(ring)
    one_way = netstrata.set_capacity(study, "B", "A", factor=3, one_way=True)
    assert list(one_way.links.capacity[:3]) == [1e8, 3e8, 1e8]
    ring["links"][0]["capacity"] = "1 Gb/s"
    assert_same_study(netstrata.set_capacity(study, "B", "A", "1 Gb/s"), ring)


def test_add_link_infers_the_igp_metric(ring):
    edited = netstrata.add_link(netstrata.load(ring), "A", "C", "40 Mb/s", delay="50 us")
    ring["links"].append({"source": "A", "target": "C", "capacity": 4e7, "length": 10})
    assert_same_study(edited, ring)


def test_added_node_takes_links_and_demands(ring):
    study = netstrata.add_node(netstrata.load(ring), "F", service_rate="50 kpps")
    with pytest.raises(netstrata.InputError, match="No route"):
        netstrata.add_demand(study, "A", "F", 1e6)
    study = netstrata.add_link(study, "E", "F", 1e7, delay=5e-6)
    ring["nodes"] = [*({"name": name} for name in "ABCDE"), {"name": "F", "service_rate": 5e4}]
    ring["links"].append({"source": "E", "target": "F", "capacity": 1e7, "length": 1})
    ring["demands"].append({"source": "A", "target": "F", "rate": 1e6})
    assert_same_study(netstrata.add_demand(study, "A", "F", 1e6), ring)


def test_removal_reroutes_demands(ring):
    ring["nodes"] = [{"name": name} for name in "ABCDE"]
    ring["demands"][1]["path"] = ["A", "B", "C"]
    ring["demands"][4]["path"] = ["D", "E", "A"]
    study = netstrata.load(ring)
    del ring["links"][0], ring["demands"][1]["path"]
    assert_same_study(netstrata.remove_link(study, "A", "B"), ring)
    del ring["links"][0], ring["nodes"][1]
    ring["demands"] = [d for d in ring["demands"] if "B" not in (d["source"], d["target"])]
    assert_same_study(netstrata.remove_node(study, "B"), ring)


def test_unreachable_demands_require_drop_stranded(tmp_path):
    study = netstrata.load(CAMPUS)
    with pytest.raises(netstrata.InputError, match="no route is left for 3 demands"):
        netstrata.remove_link(study, "core-north", "library")
    degraded = netstrata.remove_link(study, "core-north", "library", drop_stranded=True)
    assert [traffic.name for traffic in degraded.traffic] == ["default", "backup"]
    netstrata.save(degraded, tmp_path / "degraded.json")
    assert_same_study(degraded, tmp_path / "degraded.json")


def test_number_selects_a_parallel_link():
    links = [*build_link_chain("AB"), *build_link_chain("BA", capacity=1e6)]
    study = netstrata.load({"links": links, "demands": [{"source": "A", "target": "B", "rate": 1}]})
    assert list(netstrata.remove_link(study, "A", "B", number=1).links.capacity) == [1e6, 1e6]


@pytest.mark.parametrize(
    ("edit", "arguments", "message"),
    [
        (netstrata.scale_demands, [0], "too small"),
        (netstrata.scale_demands, [1e308], "outside the supported range"),
        (netstrata.scale_demands, [1e-320], "outside the supported range"),
        (netstrata.add_demand, ["A", "C", 1e308], "outside the supported range"),
        (partial(netstrata.set_capacity, factor=1e308), ["A", "B"], "outside the supported range"),
        (netstrata.set_capacity, ["A", "C", 1e6], "Its links lead to: B, E"),
        (netstrata.set_capacity, ["A", "B"], "either a capacity"),
        (netstrata.remove_node, ["a"], "Did you mean 'A'"),
        (netstrata.add_node, ["A"], "unused name"),
        (netstrata.add_link, ["A", "C", 1e6], "Give its delay"),
        (netstrata.add_demand, ["A", "A", 1e6], "two different nodes"),
    ],
)
def test_invalid_edit_is_refused(edit, arguments, message):
    with pytest.raises(netstrata.InputError, match=message):
        edit(netstrata.load(RING), *arguments)
