"""The defaults that complete a study, on small networks with known values."""

import json
import re

import numpy as np
import pytest

from netstrata import load
from netstrata.network.routed_network import route_study
from netstrata.network.study import IMIX, ArrivalProcess, SizeDistribution, TrafficClass

AB, BC, AC = ({"source": a, "target": b} for a, b in ("AB", "BC", "AC"))


def make_line_study(first=None, second=None, **fields):
    """Build A - B - C, with 2 Mb/s on the first link and 5 Mb/s on the second."""
    links = [AB | (first or {}), BC | (second or {})]
    return {"links": links, "demands": [AC | {"rate": 2e6}, BC | {"rate": "3 Mb/s"}]} | fields


def has_assumption(study, text):
    return any(text in note for note in study.assumptions)


def get_rates(study):
    names = study.nodes.name
    demands = study.demands
    records = zip(demands.source, demands.target, demands.rate, strict=True)
    return {names[source] + names[target]: rate for source, target, rate in records}


def test_a_link_goes_both_ways_unless_directed():
    links = load(make_line_study(), capacity=1e7).links
    assert (links.source.tolist(), links.target.tolist()) == ([0, 1, 1, 2], [1, 0, 2, 1])
    assert load(make_line_study(directed=True), capacity=1e7).links.source.tolist() == [0, 1]


def test_options_only_replace_missing_values():
    explicit = {"capacity": "1 Gb/s", "delay": "1 ms"}
    study = load(make_line_study(explicit, {"length": 100}), capacity="10 Mb/s", delay=0)
    assert study.links.capacity.tolist() == [1e9, 1e9, 1e7, 1e7]
    assert study.links.delay.tolist() == [1e-3, 1e-3, 0, 0]
    assert has_assumption(study, "10.0 Mb/s on 1 link")
    assert has_assumption(
        load(make_line_study(explicit, explicit), capacity=5), "capacity option is not used"
    )


def test_delay_follows_length():
    assert load(make_line_study({"length": 200}), capacity=1e7).links.delay[::2] == pytest.approx(
        [1e-3, 0]
    )


@pytest.mark.parametrize(
    ("first", "second", "weights"),
    [
        ({}, {}, [1, 1]),
        ({"length": 5}, {"length": 0}, [5, 0]),
        ({"length": 5}, {}, [1, 1]),
        ({"weight": 7, "length": 5}, {"length": 9}, [7, 9]),
        ({"weight": 7}, {}, [7, 1]),
    ],
)
def test_routing_weights(first, second, weights):
    assert load(make_line_study(first, second), capacity=1e7).links.weight[::2].tolist() == weights


def test_load_scales_the_demands():
    study = load(make_line_study(), capacity=1e7, load="80%")
    assert study.demands.rate == pytest.approx([3.2e6, 4.8e6])
    assert has_assumption(study, "scaled by 1.6")


def test_load_accounts_for_node_utilization():
    nodes = [{"name": "A", "service_rate": 250}, {"name": "B"}, {"name": "C"}]
    study = load(make_line_study(nodes=nodes), capacity=1e7, load=0.5, size="fixed:1000")
    assert study.demands.rate == pytest.approx([1e6, 1.5e6])


def test_load_chooses_a_capacity_when_there_is_none():
    study = load(make_line_study(), load=0.8)
    assert study.demands.rate.tolist() == [2e6, 3e6]
    assert study.links.capacity == pytest.approx([6.25e6] * 4)


def test_an_overloaded_study_loads():
    assert route_study(load(make_line_study(), capacity=1e6)).loads.max() == pytest.approx(5)


def test_self_loops_and_zero_rates_are_ignored_and_counted():
    loop = {"source": "B", "target": "B"}
    demands = [BC | {"rate": 1}, AB | {"rate": 0}, loop | {"rate": 2}, AC | {"rate": 3}]
    study = load({"links": [AB, loop, BC], "demands": demands}, capacity=1e7)
    assert list(get_rates(study).items()) == [("BC", 1), ("AC", 3)]
    for text in ("1 link from a node", "1 demand from a node", "1 demand with a rate of 0"):
        assert has_assumption(study, text)


def test_paths_use_the_minimum_weight_link_and_reverse_with_their_demands():
    links = [AB | {"weight": 2}, AB | {"weight": 1}, BC, AC]
    demands = [AB | {"rate": 0}, AC | {"rate": 5, "path": ["A", "B", "C"]}, BC | {"rate": 7}]
    study = load({"links": links, "demands": demands}, capacity=1e7, both_ways=True)
    assert list(get_rates(study).items()) == [("AC", 5), ("BC", 7), ("CA", 5), ("CB", 7)]
    assert study.demands.paths == {0: (2, 4), 2: (5, 3)}


def test_names_remain_text():
    links = [{"source": "NA", "target": "001"}, {"source": 1, "target": " Zürich "}]
    demands = [{"source": "1", "target": "Zürich", "rate": 1}]
    study = load({"links": links, "demands": demands}, capacity=1e7)
    assert study.nodes.name == ("NA", "001", "1", "Zürich")


def test_traffic_classes_are_parsed():
    traffic = {
        "unused": {},
        "bulk": {
            "size": {"kind": "table", "bytes": [100, "1 kB"], "weights": [3, 1]},
            "arrivals": {"kind": "bursts", "mean_length": 4},
            "priority": 1,
        },
    }
    demands = [AB | {"rate": 1}, AC | {"rate": 1, "traffic": "bulk"}]
    source = make_line_study(traffic=traffic, demands=demands)
    study = load(source, capacity=1e7, size="exponential:500")
    assert [study.traffic[index] for index in study.demands.traffic] == [
        TrafficClass("default", SizeDistribution("exponential", (500,))),
        TrafficClass(
            "bulk",
            SizeDistribution("table", (100, 1000), (0.75, 0.25)),
            ArrivalProcess("bursts", 4),
            1,
        ),
    ]
    assert any(re.match("No demand uses traffic.* 'unused'", note) for note in study.assumptions)
    assert load(make_line_study(), capacity=1e7).traffic == (TrafficClass("default", IMIX),)


def test_demands_option_replaces_the_source_demands(tmp_path):
    records = [AB | {"rate": 9}]
    path = tmp_path / "demands.json"
    path.write_text(json.dumps({"demands": records}))
    for demands in (records, path, str(path)):
        study = load(make_line_study(), capacity=1e7, demands=demands)
        assert get_rates(study) == {"AB": 9}
        assert has_assumption(study, "replaces the source's 2 demands")


def test_gravity_by_degree_at_the_default_load():
    # Degrees 1, 2, 1: each link carries 2 + 1 units, which equal half of 6 Mb/s.
    study = load(make_line_study(), capacity=6e6, demands="gravity")
    expected = {"AB": 2, "AC": 1, "BA": 2, "BC": 2, "CA": 1, "CB": 2}
    assert get_rates(study) == pytest.approx({pair: 1e6 * rate for pair, rate in expected.items()})
    assert has_assumption(study, "50%, the default")


def test_gravity_by_mass():
    nodes = [{"name": name, "mass": mass} for name, mass in zip("ABC", (1, 0, 3), strict=True)]
    study = load(make_line_study(nodes=nodes), demands="gravity", load=0.9)
    assert get_rates(study) == pytest.approx({"AC": 0.9e9, "CA": 0.9e9})


def test_generated_demands_stay_within_connected_components():
    study = load({"links": [AB, {"source": "C", "target": "D"}]}, capacity=10, demands="uniform")
    assert get_rates(study) == pytest.approx(dict.fromkeys(("AB", "BA", "CD", "DC"), 5))


@pytest.mark.parametrize(
    "name",
    ["abilene-bursts", "gabriel100-imix", "germany50-exp", "germany50-fixed", "polska-nodes"],
)
def test_reference_studies_keep_their_demands_and_paths(shared, name):
    path = shared / "reference" / f"{name}.json"
    records = json.loads(path.read_text())["demands"]
    network = route_study(load(path))
    assert network.study.demands.rate.tolist() == [record["rate"] for record in records]
    for demand in np.linspace(0, len(records) - 1, 50, dtype=int):
        assert network.get_path_node_names(demand) == records[demand]["path"]
