"""Invalid input raises an error that names the file, the record and the remedy."""

import json
import math

import pytest

from netstrata import load
from netstrata.common.errors import InputError


def make_document():
    return {
        "directed": True,
        "nodes": [{"name": name} for name in ("Oslo", "Bergen", "Bodo")],
        "links": [
            {"source": "Oslo", "target": "Bergen", "capacity": 1e6},
            {"source": "Bergen", "target": "Bodo", "capacity": 1e6},
        ],
        "traffic": {"default": {}},
        "demands": [{"source": "Oslo", "target": "Bodo", "rate": 1e3}],
    }


def get_error_message(source, **options):
    with pytest.raises(InputError) as error:
        load(source, **options)
    return str(error.value)


ROOT = ()
NODE = ("nodes", 2)
LINK = ("links", 1)
DEMAND = ("demands", 0)
TRAFFIC = ("traffic", "default")


@pytest.mark.parametrize(
    ("location", "change", "message"),
    [
        (ROOT, {"link": []}, "unknown key 'link'. Did you mean 'links'?"),
        (ROOT, {"directed": "no"}, "Write true or false"),
        (ROOT, {"links": []}, "there are no links"),
        (ROOT, {"links": [["Oslo", "Bodo"]]}, "link 1 must be a record"),
        (ROOT, {"nodes": 3}, "nodes must be a list of records"),
        (ROOT, {"demands": []}, "there are no demands"),
        (NODE, {"name": "Oslo"}, "node 3 (Oslo): an earlier node has this name"),
        (NODE, {"name": True}, "name True is not a name"),
        (NODE, {"service_rate": 0}, "node 3 (Bodo): service_rate 0 is too small"),
        (NODE, {"buffer": 4}, "no 'service_rate' has no queue"),
        (LINK, {"capacity": 0}, "link 2 (Bergen -> Bodo): capacity 0 is too small"),
        (LINK, {"capacity": "-1 Gb/s"}, "Make it more than 0"),
        (LINK, {"capacity": True}, "capacity True is not a finite number"),
        (LINK, {"capacity": "1,500"}, "has a comma"),
        (LINK, {"capacity": None}, "link 2 (Bergen -> Bodo): 'capacity' is missing"),
        (LINK, {"delay": math.nan}, "delay 'NaN' is not a finite number"),
        (LINK, {"delay": "2 Mb/s"}, "unknown unit"),
        (LINK, {"capcity": 1}, "link 2 (Bergen -> Bodo): unknown key 'capcity'. Did you mean"),
        (LINK, {"target": "bodo"}, "unknown node 'bodo'. Did you mean 'Bodo'?"),
        (LINK, {"target": " "}, "'target' is missing"),
        (LINK, {"buffer": 0}, "link 2 (Bergen -> Bodo): buffer 0 is too small"),
        (LINK, {"buffer": 2.5}, "not a whole number"),
        (LINK, {"buffer": "2 km"}, "unknown unit"),
        (LINK, {"overflow": "retry"}, "needs a finite buffer"),
        (LINK, {"overflow": "dorp"}, "Did you mean 'drop'?"),
        (LINK, {"discipline": "drr", "weights": [0, 1]}, "gives 0 to traffic 'default'"),
        (ROOT, {"routing": "ospf"}, "routing 'ospf' is unknown"),
        (LINK, {"discipline": "wfq", "weights": []}, "no entry for traffic 'default'"),
        (LINK, {"discipline": "wfg"}, "discipline 'wfg' is unknown. Did you mean 'wfq'?"),
        (DEMAND, {"rate": -1}, "demand 1 (Oslo -> Bodo): rate -1 is too small"),
        (DEMAND, {"rate": None}, "'rate' is missing"),
        (DEMAND, {"rate": 0}, "no demands with a rate above 0"),
        (
            DEMAND,
            {"traffic": "defualt"},
            "unknown traffic class 'defualt'. Did you mean 'default'?",
        ),
        (DEMAND, {"source": "Bodo", "target": "Oslo"}, "no route leads from 'Bodo' to 'Oslo'"),
        (DEMAND, {"path": "Oslo Bodo"}, "must list its nodes"),
        (DEMAND, {"path": ["Oslo", "Bergn", "Bodo"]}, "Did you mean 'Bergen'?"),
        (DEMAND, {"path": ["Oslo", "Bergen"]}, "runs from 'Oslo' to 'Bergen'"),
        (DEMAND, {"path": ["Oslo", "Bergen", "Oslo", "Bodo"]}, "visits 'Oslo' twice"),
        (DEMAND, {"path": ["Oslo", "Bodo"]}, "needs a link from 'Oslo' to 'Bodo'"),
        (TRAFFIC, {"arrivals": {"kind": "onoff", "mean_on": 1}}, "'mean_off' is missing"),
        (TRAFFIC, {"arrivals": {"kind": "bursts"}}, "arrivals: 'mean_length' is missing"),
        (TRAFFIC, {"arrivals": {"kind": "bursts", "mean_length": 0.5}}, "Make it 1 or more"),
        (TRAFFIC, {"size": {"kind": "fixd", "bytes": 1}}, "traffic.default.size: kind 'fixd'"),
        (TRAFFIC, {"size": {"kind": "table", "bytes": [1, 2], "weights": [1]}}, "one weight per"),
        (TRAFFIC, {"size": {"kind": "table", "bytes": [1], "weights": [0]}}, "no size has any"),
        (TRAFFIC, {"priority": 0.5}, "not a whole number"),
    ],
)
def test_invalid_records_are_rejected(tmp_path, location, change, message):
    record = document = make_document()
    for key in location:
        record = record[key]
    record.update(change)
    path = tmp_path / "net.json"
    path.write_text(json.dumps(document))
    assert get_error_message(path).startswith(f"{path}: ")
    assert message in get_error_message(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("net.json", b" \n", "is empty"),
        ("net.json", b'{"links": [{"source": "A"', "not valid JSON"),
        ("net.toml", b'links = [{source = "A"', "not valid TOML"),
        ("net.json", b'{"links": [{"delay": 1, "delay": 2}]}', "'delay' appears twice"),
        ("net.json", b"[]", "must hold one record"),
        ("net.json", b"{\x81\x8d\x8f}", "save the file as UTF-8"),
        ("net.doc", b"{}", "unknown type of file"),
    ],
)
def test_invalid_files_are_rejected(tmp_path, name, content, message):
    path = tmp_path / name
    path.write_bytes(content)
    assert get_error_message(path).startswith(f"{path}: ")
    assert message in get_error_message(path)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("absent.json", {}, "absent.json: No such file"),
        ("n" * 300, {}, "no such file or topohub network"),
        ("n" * 300 + ".csv", {}, "File name too long"),
        ("sndlib/germany5", {}, "Did you mean 'sndlib/germany50'?"),
        ("geant2012", {}, "Did you mean 'topozoo/Geant2012'?"),
        ("sndlib/polska", {}, "no link has a capacity"),
        ("gabriel/25/0", {"load": 0.8}, '`demands="gravity"`'),
        (42, {}, "is not a network"),
        (make_document(), {"load": 0}, "`load` 0 is too small"),
        (make_document(), {"capacity": "fast"}, "`capacity` 'fast'"),
        (make_document(), {"size": "fixed"}, "as in 'fixed:1000'"),
        (make_document(), {"demands": "gravty"}, "Give gravity, uniform"),
        (make_document(), {"demands": "uniform"}, "gives no demands"),
        (make_document(), {"both_ways": True}, "reversed by `both_ways=True`, no route"),
        (
            make_document()
            | {"nodes": [{"name": "Oslo", "mass": 1}, *make_document()["nodes"][1:]]},
            {"demands": "gravity"},
            "node 2 (Bergen): 'mass' is missing",
        ),
    ],
)
def test_invalid_sources_and_options_are_rejected(source, options, message):
    assert message in get_error_message(source, **options)
