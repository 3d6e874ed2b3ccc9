"""Exports of other programs load as they are meant, or the error's options make them do so."""

import json
import re

import networkx as nx
import openpyxl
import pytest

import netstrata
from netstrata import load
from netstrata.common.errors import InputError

LINKS = "from,to,capacity\nA,B,100G\nB,C,100G\n"


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, name="links.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return tmp_path / name

    return write_text


def get_suggested_options(source, **options):
    """Return the first value that the error suggests for each keyword."""
    with pytest.raises(InputError) as error:
        load(source, **options)
    return dict(re.findall(r'`(\w+)="([^`]*)"`', str(error.value))[::-1])


def list_arcs(study):
    names = study.nodes.name
    pairs = zip(study.links.source, study.links.target, strict=True)
    return sorted(names[source] + names[target] for source, target in pairs)


def build_link_table(titles, cells):
    return f"from,to,{titles}\nA,B,{cells}\n"


@pytest.mark.parametrize(
    ("titles", "cells", "field", "expected"),
    [
        ("IS-IS metric", "7", "weight", 7),
        ("ospfCost,Cost (EUR)", "7,900", "weight", 7),
        ("Weight,metric", "1.0,7", "weight", 7),
        ("Monthly cost,Height", "900,3", "weight", 1),
        ("rate", "10Mbps", "capacity", 1e7),
        ("Gbps", "10", "capacity", 1e10),
        ("capacityMbps", "10", "capacity", 1e7),
        ("Speed (megabits per second)", "10", "capacity", 1e7),
        ("ifHighSpeed", "10000", "capacity", 1e10),
        ("Bandwidth,Units", "10,Gbps", "capacity", 1e10),
        ("length,length_unit", "400,metres", "delay", 2e-6),
        ("Avg latency", "2 milliseconds", "delay", 2e-3),
        ("RTT (ms),Jitter (ms)", "4,1", "delay", 2e-3),
        ("Delay (one-way),km", "NaN,400", "delay", 2e-3),
        ("Loss %", "0.5", "loss", 0.005),
        ("Loss (dB)", "0.5", "loss", 0),
    ],
)
def test_usual_titles_are_read(write_file, titles, cells, field, expected):
    study = load(write_file(build_link_table(titles, cells)), demands="uniform")
    assert getattr(study.links, field)[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("titles", "cells", "field", "expected"),
    [
        ("TE metric", "7", "weight", 7),
        ("OSPF cost,IS-IS metric", "7,8", "weight", 7),
        ("Reservable BW (Mbps)", "10", "capacity", 1e7),
        ("Port type", "10GE", "capacity", 1e10),
        ("Speed,Members", "10G,4", "capacity", 4e10),
        ("CAPACITY (GB/S)", "10", "capacity", 1e10),
        ("capacity", "10 GBPS", "capacity", 1e10),
        ("bandwidth,delay", "100,2", "capacity", 1e8),
        ("bandwidth,delay", "100,2", "delay", 2e-3),
        ("Min delay (us)", "200", "delay", 2e-4),
        ("distance", "200000", "delay", 1e-3),
    ],
)
def test_suggested_options_resolve_an_ambiguity(write_file, titles, cells, field, expected):
    path = write_file(build_link_table(titles, cells))
    study = load(path, demands="uniform", **get_suggested_options(path, demands="uniform"))
    assert getattr(study.links, field)[0] == pytest.approx(expected)


def test_column_option_excludes_and_assigns(write_file, cli):
    path = write_file("here,there,TE metric,cost\nA,B,7,900\n")
    columns = {"source": "here", "target": "there"}
    assert load(path, demands="uniform", column=columns | {"weight": ""}).links.weight[0] == 1
    flags = ["--column=source=here", "--column=target=there", "--column=weight=te metric"]
    output = cli("describe", path, "--demands=uniform", "--format=csv", *flags).stdout
    assert output.splitlines()[1].split(",")[4] == "7.0"
    with pytest.raises(InputError, match="names no column of the input. Did you mean 'cost'"):
        load(path, demands="uniform", column=columns | {"weight": "cots"})


@pytest.mark.parametrize(
    ("length", "expected_km"), [(1, 111.19), (140, 140), (140_000, 140), (75, 75 * 1.609344)]
)
def test_lengths_are_checked_against_coordinates(length, expected_km):
    graph = nx.Graph([("A", "B", {"distance": length})])
    graph.nodes["A"].update(lon=20.5, lat=50.5)
    graph.nodes["B"].update(lon=20.5, lat=51.5)
    options = {} if length == expected_km else get_suggested_options(graph, demands="uniform")
    delay = load(graph, demands="uniform", **options).links.delay[0]
    assert delay == pytest.approx(expected_km * 5e-6, rel=1e-3)


def test_unit_options_do_not_change_a_study_file():
    document = {"links": [{"source": "A", "target": "B", "capacity": 100, "delay": 2}]}
    study = load(document, demands="uniform", rate_unit="Mb/s", delay_unit="ms")
    assert (study.links.capacity[0], study.links.delay[0]) == (100, 2)
    assert any("rate-unit option is not used" in note for note in study.assumptions)


@pytest.mark.parametrize(
    ("capacity", "rate"), [("1000", "500"), ("1e9", "500"), ("1000", "5e8"), ("1G", "500")]
)
def test_rate_unit_applies_where_the_base_unit_is_implausible(write_file, capacity, rate):
    path = write_file(build_link_table("capacity", capacity))
    demands = write_file(build_link_table("rate", rate), "demands.csv")
    study = load(path, demands=demands, **get_suggested_options(path, demands=demands))
    assert (study.links.capacity[0], study.demands.rate[0]) == (1e9, 5e8)


@pytest.mark.parametrize(
    ("titles", "cells", "traffic", "count"),
    [
        ("Mbps", "5", "default", 1),
        ("Peak traffic (Mbps),CoS", "5,gold", "gold", 1),
        ("Traffic class,Traffic", "1,5M", "1", 1),
        ("rate,direction", "5M,bidirectional", "default", 2),
        ("Time,Traffic,Unit", "08:00,5,Mb/s", "default", 1),
    ],
)
def test_demand_titles(write_file, titles, cells, traffic, count):
    demands = write_file(build_link_table(titles, cells), "demands.csv")
    study = load(write_file(LINKS), demands=demands)
    assert (study.demands.rate.tolist(), study.traffic[0].name) == ([5e6] * count, traffic)


def test_an_unused_column_with_defined_classes_is_rejected(write_file):
    demands = write_file(build_link_table("rate,App", "5M,voice"), "demands.csv")
    document = {"links": write_file(LINKS), "demands": demands, "traffic": {"voice": {}}}
    assert load(document, **get_suggested_options(document)).traffic[0].name == "voice"


@pytest.mark.parametrize(
    ("title", "first", "second"),
    [("Time", "1", "2"), ("t", "1", "2"), ("When", "08:00", "09:00"), ("Date", "1 May", "2 May")],
)
def test_times_are_never_summed(write_file, title, first, second):
    demands = write_file(f"{title},from,to,rate\n{first},A,B,1G\n{second},A,B,2G\n", "demands.csv")
    with pytest.raises(InputError, match=f"'{title}' has 2 different times"):
        load(write_file(LINKS), demands=demands)


@pytest.mark.parametrize(
    ("rows", "expected", "named"),
    [
        ("AB BA BC CB CD", "AB BA BC CB CD", "one-way: row 6 (C -> D)"),
        ("AB BA BC CD", "AB BA BC CB CD DC", "full duplex: row 4 (B -> C), row 5 (C -> D)"),
        ("AB AB", "AB AB BA BA", "Each of 2 links is full duplex"),
    ],
)
def test_a_link_listed_in_both_directions_is_not_doubled(write_file, rows, expected, named):
    path = write_file("from,to\n" + "".join(f"{a},{b}\n" for a, b in rows.split()))
    for source in (path, {"links": path}):
        study = load(source, demands="uniform")
        assert list_arcs(study) == expected.split()
        assert any(named in note for note in study.assumptions)
    assert len(list_arcs(load(path, demands="uniform", direction="two-way"))) == 2 * len(
        rows.split()
    )


def test_node_names_that_resemble_titles(write_file):
    rows = "router-1,router-2,Directed\nrouter-2,router-1,Directed\n"
    matrix = write_file("Mb/s,router-1,router-2\nrouter-1,,5\nrouter-2,6,\n", "matrix.csv")
    study = load(write_file("from,to,Type\n" + rows), demands=matrix, capacity="1G")
    assert study.demands.rate.tolist() == [5e6, 6e6]
    with pytest.raises(InputError, match="no header row"):
        load(write_file(rows), demands="uniform")


def test_gephi_tables(write_file):
    nodes = write_file("Id,Label\n2,A\n1,B\n0,C\n", "nodes.csv")
    edges = "Source,Target,Type,Id,Label\n2,1,Directed,0,\n1,0,Undirected,1,\n0,2,Directed,2,\n"
    demands = write_file("from,to,rate\n2,0,1M\n", "demands.csv")
    study = load(write_file(edges), nodes=nodes, demands=demands, capacity="1G")
    assert list_arcs(study) == ["AB", "BC", "CA", "CB"]
    assert study.nodes.name[study.demands.source[0]] == "A"


def test_yed_arrowheads_labels_and_groups(write_file):
    def format_node(key):
        label = f"<y:NodeLabel>{key.upper()}</y:NodeLabel>"
        return f'<node id="{key}"><data key="g"><y:ShapeNode>{label}</y:ShapeNode></data></node>'

    def format_edge(source, target, tail, head):
        content = f'<y:Arrows source="{tail}" target="{head}"/><y:EdgeLabel>5 Gb/s</y:EdgeLabel>'
        data = f'<data key="g"><y:ArcEdge>{content}</y:ArcEdge></data>'
        return f'<edge source="{source}" target="{target}">{data}</edge>'

    edges = ["a b none none", "b c none delta", "a c delta none", "c d delta delta"]
    text = (
        '<graphml xmlns:y="y"><key id="g" yfiles.type="graphics"/><graph edgedefault="directed">'
        f'<node id="group"><graph>{format_node("a")}</graph></node>'
        + "".join(map(format_node, "bcd"))
        + "".join(format_edge(*edge.split()) for edge in edges)
        + "</graph></graphml>"
    )
    study = load(write_file(text, "net.graphml"), demands="uniform")
    assert list_arcs(study) == ["AB", "BA", "BC", "CA", "CD", "DC"]
    assert set(study.links.capacity) == {5e9}


@pytest.mark.parametrize("form", ["links", "edges", "gml", "graphml", "key ids", "object"])
def test_what_networkx_writes(write_file, form):
    source = graph = nx.Graph()
    graph.add_edge("A", "B", bandwidth_mbps=100, latency=float("nan"), igp_metric=5)
    graph.add_edge("B", "C", bandwidth_mbps=10, latency=0.002, igp_metric=6)
    if form in ("links", "edges"):
        source = write_file(json.dumps(nx.node_link_data(graph, edges=form)), "net.json")
    elif form == "gml":
        source = write_file("\n".join(nx.generate_gml(graph)), "net.txt")
    elif form != "object":
        text = "\n".join(nx.generate_graphml(graph, named_key_ids=form == "key ids"))
        text = re.sub(r'attr\.name="\w+"', "", text) if form == "key ids" else text
        source = write_file(text, "net.graphml")
    links = load(source, demands="uniform").links
    columns = links.capacity[::2].tolist(), links.delay[::2].tolist(), links.weight[::2].tolist()
    assert columns == ([1e8, 1e7], [0, 0.002], [5, 6])


@pytest.mark.parametrize(
    "text",
    [
        '# source target capacity (Gb/s) delay\n"New York" B 10 2 ms\n# spare\nB C 1 -\n',
        "From      To  Link speed  Delay\n--------  --  -----  ---\n"
        "New York  B   10 Gb/s     2ms\nB         C   1G          0\n",
    ],
)
def test_space_separated_tables(write_file, text):
    study = load(write_file(text, "links.txt"), demands="uniform")
    assert study.nodes.name == ("New York", "B", "C")
    assert study.links.capacity[::2].tolist() == [1e10, 1e9]
    assert study.links.delay[::2].tolist() == [0.002, 0]
    with pytest.raises(InputError, match="has 3 cells, and the header 4"):
        load(write_file(text + "C D 5\n", "links.txt"), demands="uniform")


def test_merged_cells_and_hidden_sheets(tmp_path):
    workbook = openpyxl.Workbook()
    rows = [
        ["Backbone"],
        ["from", "to", "capacity"],
        [None, None, "Gb/s"],
        ["A", "B", 2],
        [None, "C"],
    ]
    for row in rows:
        workbook.active.append(row)
    for cells in ("A1:C1", "A2:A3", "A4:A5", "C4:C5"):
        workbook.active.merge_cells(cells)
    hidden = workbook.create_sheet("old links")
    hidden.sheet_state = "hidden"
    hidden.append(["from", "to"])
    workbook.save(tmp_path / "net.xlsx")
    study = load(tmp_path / "net.xlsx", demands="uniform")
    assert (list_arcs(study), set(study.links.capacity)) == (["AB", "AC", "BA", "CA"], {2e9})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_encodings_are_detected_and_named(write_file, encoding):
    path = write_file("from,to\nSão Paulo,Tromsø\n", encoding=encoding)
    study = load(path, demands="uniform")
    assert study.nodes.name == ("São Paulo", "Tromsø")
    assert f"is {encoding}" in study.assumptions[0]


@pytest.mark.parametrize(
    ("declared", "encoding"), [("UTF-8", "utf-16"), ("UTF-8", "cp1252"), ("ISO-8859-2", "latin2")]
)
def test_xml_encodings(write_file, declared, encoding):
    body = "\n".join(nx.generate_graphml(nx.Graph([("A", "B")]))).replace('"A"', '"Köln"')
    path = write_file(f'<?xml version="1.0" encoding="{declared}"?>{body}', "net.xml", encoding)
    assert load(path, demands="uniform").nodes.name == ("Köln", "B")


def test_encoding_option(write_file):
    path = write_file("from,to\nŁódź,Plzeň\n", encoding="cp1250")
    assert load(path, demands="uniform", encoding="cp1250").nodes.name == ("Łódź", "Plzeň")
    for encoding, message in (("utf-8", "not utf-8 text"), ("hex", "`encoding` 'hex' is unknown")):
        with pytest.raises(InputError, match=message):
            load(path, demands="uniform", encoding=encoding)


def test_pyntm_lists_unrouted_demands(write_file):
    text = (
        "INTERFACES_TABLE\nheader\nX;Y;x1;1;10\nY;X;y1;1;10\n\nNODES_TABLE\nheader\nX\nY\nZ\n\n"
        "DEMANDS_TABLE\nheader\nX;Z;7;lost\nY;X;3;kept\n"
    )
    study = load(write_file(text))
    assert (study.demands.name.tolist(), study.demands.rate.tolist()) == (["kept"], [3e6])
    assert any("1 unrouted demand" in note and "lost (X -> Z" in note for note in study.assumptions)


def test_the_shared_backbone_needs_no_column_option(shared):
    directory = shared / "inputs" / "backbone"
    study = load(directory / "links.csv", demands=directory / "demands.csv", routing="ecmp")
    assert netstrata.describe(study).peak_load == pytest.approx(0.499, abs=5e-4)
    assert [traffic.name for traffic in study.traffic] == ["EF", "AF", "BE"]
