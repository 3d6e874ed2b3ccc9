"""A written study file loads back to the same study."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import netstrata
from netstrata.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
QUEUEING_STUDY = {
    "directed": True,
    "routing": "ecmp",
    "nodes": [{"name": 'Z"ü\n=1', "service_rate": 9.5, "buffer": "1 KiB"}, {"name": "001"}],
    "links": [
        {"source": 'Z"ü\n=1', "target": "001", "capacity": 1e6 / 3, "buffer": 4}
        | {"overflow": "retry", "discipline": "drr", "weights": [1, 1, 2.5]}
    ],
    "traffic": {
        "a.b": {"priority": 2, "deadline": 0.1, "size": "exponential:100"}
        | {"arrivals": {"kind": "onoff", "mean_on": 1, "mean_off": 0}}
    },
    "demands": [{"source": 'Z"ü\n=1', "target": "001", "rate": 7, "traffic": "a.b"}],
}


def assert_studies_equal(actual, expected):
    np.testing.assert_equal(
        *(asdict(replace(study, assumptions=())) for study in (actual, expected))
    )


def run_convert(*arguments):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)])


@pytest.mark.parametrize("suffix", [".json", ".toml"])
@pytest.mark.parametrize(
    ("source", "options"),
    [
        (QUEUEING_STUDY, {}),
        (EXAMPLES / "campus.toml", {"both_ways": True}),
        (EXAMPLES / "formats" / "triangle-pyntm.csv", {}),
        ("topozoo/Abilene", {"demands": "gravity"}),
    ],
)
def test_saved_studies_load_back(tmp_path, source, options, suffix):
    study = netstrata.load(source, **options)
    netstrata.save(study, tmp_path / f"saved{suffix}")
    assert_studies_equal(netstrata.load(tmp_path / f"saved{suffix}"), study)


@pytest.mark.parametrize(
    ("source", "nodes"), [("tables/links.csv", "tables/nodes.csv"), ("formats/triangle.gml", None)]
)
def test_convert_needs_no_demands_and_keeps_masses(tmp_path, source, nodes):
    source = EXAMPLES / source
    nodes = nodes and EXAMPLES / nodes
    output = tmp_path / "net.toml"
    assert run_convert(source, output, *(("--nodes", nodes) if nodes else ())).exit_code == 0
    direct = netstrata.load(source, nodes=nodes, demands="gravity")
    assert_studies_equal(netstrata.load(output, demands="gravity"), direct)


def test_convert_omits_unknown_capacities(tmp_path):
    assert "Mb/s" in run_convert("sndlib/polska", tmp_path / "net.json").stderr
    assert "capacity" not in json.loads((tmp_path / "net.json").read_text())["links"][0]


def test_failed_conversion_leaves_files_unchanged(tmp_path):
    old = tmp_path / "old.json"
    old.write_text("{}")
    for source, output, message in [
        (tmp_path / "absent.gml", old, "No such file"),
        (old, old, "is an input"),
        ("sndlib/polska", tmp_path / "no" / "new.json", "Cannot write"),
        ("sndlib/polska", tmp_path / f"{'n' * 300}.json", "Cannot write"),
        ("sndlib/polska", tmp_path / "new.csv", ".json or .toml"),
    ]:
        result = run_convert(source, output)
        assert (result.exit_code, message in result.stderr) == (2, True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["{}"]


def test_paths_never_overwrite_a_table_that_the_study_names(tmp_path):
    (tmp_path / "net.toml").write_text('links = "links.csv"')
    arguments = ["estimate", str(tmp_path / "net.toml"), "--paths", str(tmp_path / "links.csv")]
    assert "is an input" in CliRunner().invoke(main, arguments).stderr
