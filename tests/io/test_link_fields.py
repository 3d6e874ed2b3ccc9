"""Bundles, shared-risk groups, timed buffers, `link_defaults` and demand names in a study."""

import numpy as np
import pandas as pd
import pytest

import netstrata
from netstrata import load
from netstrata.common.errors import InputError
from netstrata.design.settings import SETTINGS
from netstrata.study_files import convert_source


def make_document(**link_fields):
    return {
        "link_defaults": {"buffer": "10 ms", "overhead": 20, "capacity": "4x1G"},
        "links": [
            {"source": "A", "target": "B", "capacity": "2x10G", "srlg": ["duct", 7]} | link_fields,
            {"source": "B", "target": "C", "capacity": "3G", "loss": "2%", "buffer": 9},
            {"source": "A", "target": "C", "weight": 9},
        ],
        "demands": [
            {"source": "A", "target": "C", "rate": "1G", "name": "Acme"},
            {"source": "B", "target": "A", "rate": "1G"},
        ],
    }


def assert_has_original_fields(study):
    links = study.links
    assert links.capacity[:6:2].tolist() == [20e9, 3e9, 4e9]
    assert links.members[:6:2].tolist() == [2, 1, 4]
    assert links.buffers.max_bytes[:6:2] == pytest.approx([10e9 * 0.01 / 8, np.inf, 1e9 * 0.01 / 8])
    assert links.loss[:6:2].tolist() == [0, 0.02, 0]
    assert links.overhead[:6].tolist() == [20] * 6
    assert links.srlg[:3].tolist() == [("duct", "7"), ("duct", "7"), ()]
    assert study.demands.name[:2].tolist() == ["Acme", ""]


@pytest.mark.parametrize("suffix", [".json", ".toml"])
def test_fields_survive_save_and_convert(tmp_path, suffix):
    path = tmp_path / f"study{suffix}"
    assert_has_original_fields(load(make_document()))
    netstrata.save(load(make_document()), path)
    assert_has_original_fields(load(path))
    convert_source(make_document(), path)
    assert_has_original_fields(load(path))


def test_fields_survive_edits():
    study = netstrata.add_link(
        netstrata.add_node(load(make_document()), "D"), "A", "D", "2x5G", weight=1
    )
    study = netstrata.add_demand(study, "A", "D", "1M", name="Bolt")
    assert_has_original_fields(study)
    assert (study.links.members[-1], study.links.srlg[-1], study.demands.name[-1]) == (
        2,
        (),
        "Bolt",
    )
    assert study.links.buffers.max_bytes[-1] == pytest.approx(5e9 * 0.01 / 8)
    assert netstrata.remove_node(study, "C").demands.name.tolist() == ["", "Bolt"]


def test_a_timed_buffer_follows_the_speed_of_a_member():
    study = load(make_document())
    for edited, member_count, speed in (
        (netstrata.set_capacity(study, "A", "B", factor=2), 2, 20e9),
        (netstrata.set_capacity(study, "A", "B", "3x100G"), 3, 100e9),
        (SETTINGS["capacity"](study, "8x5G"), 8, 5e9),
    ):
        assert edited.links.members[0] == member_count
        assert edited.links.capacity[0] == member_count * speed
        assert edited.links.buffers.max_bytes[0] == pytest.approx(speed * 0.01 / 8)
    resized = SETTINGS["capacity"](SETTINGS["buffer"](study, "5 kB"), "1G")
    assert resized.links.buffers.max_bytes[0] == 5000


def test_results_keep_names_and_groups_and_count_overhead():
    study = load(make_document() | {"traffic": {"default": {"size": "fixed:180"}}})
    description = netstrata.describe(study)
    assert description.links["srlg"][0] == "duct;7"
    assert description.links["load"][0] == pytest.approx(1 / 20 * 200 / 180)
    assert netstrata.estimate(study, max_work=2e5).paths["name"].tolist() == ["Acme", ""]


def test_sizing_buys_members_of_one_speed():
    document = {
        "links": [{"source": "A", "target": "B", "capacity": "2x1M"}],
        "demands": [{"source": "A", "target": "B", "rate": "12M"}],
    }
    modules = {"10M": 10, "4M": 5}
    sizing = netstrata.size(load(document), modules, per_link=2, mean="1 s", max_work=2e5)
    assert (sizing.study.links.capacity[0], sizing.study.links.members[0]) == (20e6, 2)


@pytest.mark.parametrize(
    "columns",
    [
        {"Capacity (Gbps)": "4 x 10"},
        {"Capacity": "10GEx4"},
        {"Capacity": "40G", "Members": 4},
        {"Capacity": "40G", "Members": "xe-0/0/0, xe-0/0/1, xe-0/0/2, xe-0/0/3"},
        {"Member speed (Gbps)": 10, "Members": 4},
        {"Member speed": "10G", "Bandwidth": "40G"},
    ],
)
def test_bundles_in_tables(columns):
    links = load(pd.DataFrame([{"from": "A", "to": "B"} | columns]), demands="uniform").links
    assert (links.capacity.tolist(), links.members.tolist()) == ([40e9] * 2, [4] * 2)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"members": 3}, "members 3 differs from the count in 'capacity'"),
        ({"capacity": "1G", "members": 1.5}, "members 1.5 is not a whole number"),
        ({"capacity": "0x1G"}, "members '0' is too small"),
        ({"capacity": "999x1G"}, "outside the supported range"),
        ({"loss": 1}, "loss 1 is not below 1"),
        ({"overhead": -1}, "overhead -1 is too small"),
        ({"srlg": [["duct"]]}, "is not a name or a list of names"),
    ],
)
def test_invalid_fields_are_rejected(fields, message):
    with pytest.raises(InputError, match="link 1") as error:
        load(make_document(**fields))
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("defaults", "message"),
    [
        ({"bufer": 3}, "Did you mean 'buffer'"),
        ({"buffer": "soon"}, "buffer 'soon'"),
        (3, "a record"),
    ],
)
def test_invalid_defaults_are_rejected(defaults, message):
    with pytest.raises(InputError, match="link_defaults") as error:
        load(make_document() | {"link_defaults": defaults})
    assert message in str(error.value)


def test_defaults_do_not_take_the_units_of_a_table():
    links = pd.DataFrame({"from": ["A", "B"], "to": ["B", "C"]})
    links = links.assign(**{"delay (ms)": [5, None], "buffer (kB)": [5, None]})
    document = {"links": links, "link_defaults": {"delay": 0.002, "buffer": 7}}
    study = load(document, demands="uniform")
    assert study.links.delay[::2].tolist() == [0.005, 0.002]
    assert study.links.buffers.max_messages[::2].tolist() == [np.inf, 7]
