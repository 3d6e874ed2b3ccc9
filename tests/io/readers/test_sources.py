"""The readers of study files, topohub networks and networkx graphs."""

import json
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import topohub

from netstrata import load
from netstrata.common.errors import InputError
from netstrata.io.assembly import columns
from netstrata.io.raw_study import RawTable
from netstrata.io.readers.dispatch import read_network
from netstrata.io.readers.topohub_networks import list_network_names
from netstrata.network.routed_network import route_study

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(("name", "peak_load"), [("ring.json", 0.75), ("campus.toml", 0.684)])
def test_examples_load_with_a_bom_and_crlf_too(tmp_path, name, peak_load):
    original = ROOT / "examples" / name
    windows = tmp_path / name
    windows.write_text(original.read_text(), encoding="utf-8-sig", newline="\r\n")
    for path in (original, windows):
        assert route_study(load(path)).loads.max() == pytest.approx(peak_load)


def test_germany50_matches_the_reference_study(shared):
    document = json.loads((shared / "reference" / "germany50-exp.json").read_text())
    network = route_study(load("sndlib/germany50", capacity="100 Mb/s", load=0.8))
    expected = document["demands"]
    assert network.study.demands.rate == pytest.approx(
        [record["rate"] for record in expected], rel=1e-5
    )
    paths = [network.get_path_node_names(index) for index in range(len(expected))]
    assert paths == [record["path"] for record in expected]


def test_topohub_units():
    study = load("sndlib/polska", load=0.8)
    assert (study.nodes.name[0], study.nodes.lon[0], study.nodes.lat[0]) == ("Gdansk", 18.6, 54.2)
    assert study.demands.rate[0] == 195e6
    assert study.links.delay[0] == pytest.approx(273.93 * 5e-6)
    assert not load("sndlib/polska", load=0.8, delay=0).links.delay.any()


def test_lengths_from_pixel_coordinates_are_ignored():
    sndlib = [name for name in list_network_names() if name.startswith("sndlib/")]
    lengths = {name: columns.has_value(read_network(name).links, "length") for name in sndlib}
    assert {name.removeprefix("sndlib/") for name in sndlib if not lengths[name].any()} == {
        *("atlanta", "di-yuan", "france", "giul39", "india35", "newyork"),
        *("norway", "pioro40", "sun", "ta1", "ta2", "zib54"),
    }


def test_a_topohub_graph_equals_its_name():
    graph = nx.node_link_graph(topohub.get("sndlib/polska"), edges="links")
    by_graph = load(graph, load=0.8)
    by_name = load("sndlib/polska", load=0.8)
    assert by_graph.nodes.name == by_name.nodes.name
    assert sorted(route_study(by_graph).loads) == pytest.approx(sorted(route_study(by_name).loads))


def test_graph_attributes_and_demands_by_id():
    graph = nx.MultiDiGraph(
        demands=[{"source": (0, 0), "target": 2, "rate": 5, "path": [(0, 0), 2]}]
    )
    graph.add_edge((0, 0), 2, capacity="1 Gb/s", dist=200, color="red")
    graph.add_edge((0, 0), 2, capacity=np.float32(8e6), length=100, delay=0)
    graph.nodes[2].update(name="end", service_rate=10)
    study = load(graph)
    assert study.nodes.name == ("(0, 0)", "end")
    assert study.nodes.service_rate.tolist() == [np.inf, 10]
    assert study.links.capacity.tolist() == [1e9, 8e6]
    assert study.links.delay == pytest.approx([1e-3, 0])
    assert study.demands.paths == {0: (1,)}
    assert "These attributes of the graph's links are not used: color." in study.assumptions

    graph.edges[(0, 0), 2, 0]["buffer"] = 4
    assert load(graph).links.buffers.max_messages.tolist() == [4, np.inf]


def test_duplicate_names_are_made_unique():
    graph = nx.path_graph(4)
    nx.set_node_attributes(graph, {0: "Rome", 1: "Rome", 2: "Rome#1"}, "name")
    assert load(graph, demands="uniform").nodes.name == ("Rome#0", "Rome#1#1", "Rome#1", "3")


def test_a_table_may_have_typed_columns_blanks_and_its_own_row_numbers():
    cells = pd.DataFrame({"rate": [1.5, np.nan], "capacity": ["2", " "], "delay": [0, -1]}, [7, 9])
    table = RawTable(cells, "links.csv", "row", {"rate": "Mb/s", "capacity": "Gb/s"})
    np.testing.assert_equal(columns.parse_numbers(table, "rate"), [1.5e6, np.nan])
    np.testing.assert_equal(columns.parse_numbers(table, "capacity"), [2e9, np.nan])
    with pytest.raises(InputError, match=r"links\.csv: row 9: delay -1 is too small"):
        columns.parse_numbers(table, "delay")


def test_networkx_is_not_imported_for_other_sources():
    code = (
        "import sys, netstrata; netstrata.load('sndlib/polska', capacity=1e9); "
        "sys.exit('networkx' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
