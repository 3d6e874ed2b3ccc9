"""The public formats: small samples with known values, and published files."""

import math
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from netstrata import load
from netstrata.common.errors import InputError

FORMATS = Path(__file__).parents[3] / "examples" / "formats"
SAMPLES = {
    "triangle.txt": None,
    "triangle.xml": None,
    "triangle-pyntm.csv": None,
    "triangle.graph": "triangle.demands",
    "triangle.gml": "triangle.txt",
    "triangle.graphml": "triangle.xml",
}


def load_modified_sample(tmp_path, name, *replacements, **options):
    text = (FORMATS / name).read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    (tmp_path / name).write_text(text, encoding="utf-8")
    return load(tmp_path / name, **{"demands": SAMPLES[name] and FORMATS / SAMPLES[name]} | options)


def list_links(study):
    links = study.links
    return sorted(zip(links.source, links.target, links.capacity, links.delay, strict=True))


@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_gives_the_same_triangle(tmp_path, name):
    study = load_modified_sample(tmp_path, name, ("\n", "\r\n"))
    side_delay = 6371 * math.radians(1.5) * 5e-6
    one_way = [
        (0, 1, 1e9, side_delay),
        (0, 2, 1e9, side_delay),
        (1, 2, 4e8, side_delay * math.sqrt(2)),
    ]
    expected = sorted([*one_way, *((b, a, *rest) for a, b, *rest in one_way)])
    assert study.nodes.name == ("West", "East", "North")
    np.testing.assert_allclose(list_links(study), expected, rtol=1e-3)
    assert (study.demands.source.tolist(), study.demands.rate.tolist()) == ([0, 2], [6e8, 2.5e8])
    assert (study.routing == "ecmp") == (name in ("triangle.graph", "triangle-pyntm.csv"))


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("fraction", [0.05, 0.3, 0.5, 0.7, 0.97])
def test_truncated_file_is_rejected(tmp_path, name, fraction):
    text = (FORMATS / name).read_text()
    (tmp_path / name).write_text(text[: int(fraction * len(text))])
    with pytest.raises(InputError, match=name):
        load(tmp_path / name, demands=SAMPLES[name] and FORMATS / SAMPLES[name])


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("triangle.txt", "MBITPERSEC", "ERLANG", "unknown unit 'ERLANG'"),
        ("triangle.txt", "( North East ) 1", "( Nort East ) 1", "line 22 (Nort -> East): unknown"),
        ("triangle.txt", "400.00 0.00", "400.00", "line 17: 'L3"),
        ("triangle.txt", "400.00", "0.00", "'capacity' is missing, on 1 link in all"),
        ("triangle.xml", "<network ", '<!DOCTYPE a [<!ENTITY b "c">]><network ', "entities"),
        ("triangle.xml", "network", "solution", "Give GraphML or SNDlib XML"),
        ("triangle.gml", "id 2", "id 1", "2 nodes have the id '1'"),
        ("triangle.gml", "source 1", "source 7", "link 1: unknown node id '7'"),
        ("triangle.gml", "id 2", "2", "line 5: '2' is not valid GML"),
        ("triangle.graph", "EDGES 6", "EDGES 8", "'EDGES 8' precedes 6 records"),
        ("triangle-pyntm.csv", "d2", "d2\nRSVP_LSP_TABLE\nsource\nWest\tEast", "1 RSVP LSP"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, name, old, new, message):
    with pytest.raises(InputError, match=name) as error:
        load_modified_sample(tmp_path, name, (old, new))
    assert message in str(error.value)


def test_a_missing_capacity_comes_from_the_option_or_the_median(tmp_path):
    missing_capacity = ("triangle.txt", ("West North ) 1000.00", "West North ) 0.00"))
    assert load_modified_sample(tmp_path, *missing_capacity, capacity=5).links.capacity[
        ::2
    ].tolist() == [1e9, 5, 4e8]
    study = load_modified_sample(tmp_path, *missing_capacity, load=0.5)
    assert study.links.capacity[::2].tolist() == [1e9, 7e8, 4e8]
    assert any("median, on 1 link" in note for note in study.assumptions)


def test_pixels_give_no_delay(tmp_path):
    assert not load_modified_sample(tmp_path, "triangle.txt", ("1.5", "150")).links.delay.any()
    assert not load_modified_sample(
        tmp_path, "triangle.xml", ("geographical", "pixel")
    ).links.delay.any()


def test_repeated_labels_entities_loops_and_parallel_edges(tmp_path):
    labels = [(f'"{name}"', '"A&amp;B"') for name in ("West", "East")]
    edges = ("graph [", "graph [ edge [ source 1 target 0 ] edge [ source 2 target 2 ]")
    study = load_modified_sample(tmp_path, "triangle.gml", *labels, edges, demands="uniform")
    assert study.nodes.name == ("A&B#0", "A&B#1", "North")
    assert len(study.links.source) == 8


def test_pyntm_with_commas_and_an_unlisted_node(tmp_path):
    study = load_modified_sample(
        tmp_path, "triangle-pyntm.csv", ("East\t1.5\t0.0\n", ""), ("\t", ",")
    )
    assert study.nodes.name == ("West", "North", "East")


@pytest.mark.parametrize("suffix", ["gml", "graphml"])
def test_files_that_networkx_writes(tmp_path, suffix):
    graph = nx.MultiDiGraph()
    graph.add_edge("Zürich", "NA", capacity=1e9, delay=1e-5)
    graph.add_edge("NA", "Zürich", capacity="2 Gb/s", delay=0)
    path = tmp_path / f"net.{suffix}"
    getattr(nx, f"write_{suffix}")(graph, path)
    study = load(path, demands="uniform")
    assert study.nodes.name == ("Zürich", "NA")
    assert list_links(study) == [(0, 1, 1e9, 1e-5), (1, 0, 2e9, 0)]


@pytest.mark.parametrize(
    ("name", "demands", "counts", "megabits"),
    [
        ("sndlib/abilene.txt", None, (12, 30, 132), 3_000_002),
        ("sndlib/polska.txt", None, (12, 36, 66), 9943),
        ("sndlib/dfn-gwin.txt", None, (11, 94, 110), 3771),
        ("sndlib/janos-us.txt", None, (26, 84, 650), 80_000),
        ("sndlib/ta1.txt", None, (24, 110, 396), 10_127_249),
        ("sndlib/abilene.xml", "sndlib/demandMatrix-abilene-*", (12, 30, 132), 2541.720094),
        ("repetita/Abilene.graph", "repetita/Abilene.*.demands", (11, 28, 110), 59_063.946),
        ("repetita/Geant2012.graph", "repetita/Geant*.demands", (40, 122, 1556), 105_874.614),
        ("repetita/rf1755_real_hard.graph", "repetita/rf*.demands", (87, 322, 7474), 152_082.311),
        ("pyntm/igp_routing_topology.csv", None, (7, 18, 1), 40),
        ("pyntm/sample_network_model_file.csv", None, (8, 28, 11), 446),
    ],
)
def test_published_counts_and_totals(shared, name, demands, counts, megabits):
    inputs = shared / "inputs"
    study = load(inputs / name, demands=demands and next(inputs.glob(demands)), capacity="1G")
    assert (len(study.nodes.name), len(study.links.source), len(study.demands.rate)) == counts
    assert study.demands.rate.sum() == pytest.approx(megabits * 1e6)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pyntm/lsp_model_test_file.csv", "3 RSVP LSPs"),
        ("pyntm/model_bad_node_in_demand.csv", "unknown node 'Y'"),
        ("sndlib/demandMatrix-geant-uhlig-15min-20050504-1500.xml", "there are no links"),
    ],
)
def test_unsupported_published_files_are_rejected(shared, name, message):
    with pytest.raises(InputError, match=message):
        load(shared / "inputs" / name)


@pytest.mark.parametrize("name", ["abilene", "polska", "dfn-gwin"])
def test_sndlib_native_and_xml_agree(shared, name):
    native, xml = (
        load(shared / "inputs" / "sndlib" / f"{name}.{suffix}", load=0.8)
        for suffix in ("txt", "xml")
    )
    assert list_links(native) == list_links(xml)
    assert native.demands.rate.tolist() == xml.demands.rate.tolist()
    assert native.assumptions == xml.assumptions


@pytest.mark.parametrize("name", ["Geant2012", "Interoute", "Kdl", "KentmanApr2007", "Rediris"])
def test_gml_graphml_and_networkx_agree(shared, name):
    path = shared / "inputs" / "topology-zoo" / f"{name}.graphml"
    gml, graphml = (
        load(source, demands="gravity", capacity=1) for source in (path.with_suffix(".gml"), path)
    )
    assert (gml.nodes.name, list_links(gml)) == (graphml.nodes.name, list_links(graphml))
    np.testing.assert_allclose(gml.demands.rate, graphml.demands.rate)
    edges = nx.read_graphml(path).edges(data="LinkSpeedRaw", default=1)
    speeds = [speed for source, target, speed in edges if source != target]
    assert sorted(gml.links.capacity[::2]) == sorted(speeds)
