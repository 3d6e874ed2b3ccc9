"""The `model` commands, and the estimator as methods."""

import io
import json
import math
import sys

import pandas as pd
import pytest

import netstrata
from netstrata import methods
from tests.studies import ROOT

FLY = ROOT / "examples/fly.lccd"
MARKET = ROOT / "examples/market.lccd"
SIZE = 8000  # bits
UP, UNIT_SIZES = [True] * 3, [1] * 3


def write_file(directory, text, name="model.lccd"):
    (directory / name).write_text(text, encoding="utf-8")
    return directory / name


@pytest.fixture
def triangle(tmp_path):
    """A sends 400 messages/s to B, and 100 to C. Each link serves 1,000."""
    links = [{"source": a, "target": b, "capacity": 1000 * SIZE} for a, b in ("AB", "BC", "AC")]
    demands = [{"source": "A", "target": b, "rate": n * SIZE} for b, n in (("B", 400), ("C", 100))]
    file = write_file(tmp_path, json.dumps({"links": links, "demands": demands}), "triangle.json")
    return methods.network(str(file), "size", "exponential:1000", "delay", 0)


def test_loads_follow_growth_sizes_and_failures(triangle):
    assert methods.link_names(triangle) == ["A - B", "B - C", "A - C"]
    assert methods.link_capacities(triangle) == [8e6] * 3
    assert methods.link_loads(triangle, 2, [4, 1, 1], UP) == pytest.approx([0.2, 0, 0.2])
    assert methods.link_loads(triangle, 1, UNIT_SIZES, [False, True, True]) == pytest.approx(
        [0, 0.4, 0.5]
    )


def test_the_estimate_of_a_changed_network_matches_mm1(triangle):
    # Only A - B is left, at twice its size. C is cut off, with a fifth of the messages.
    options = "confidence", 0.9999, "precision", 0.03
    mean, p99, loss = methods.estimate(triangle, 3, [2, 1, 1], [True, False, False], *options)
    assert mean[1] < 1 / (2000 - 1200) < mean[2]
    assert p99[1] < math.log(100) / (2000 - 1200) < p99[2]
    assert loss == pytest.approx([0.2] * 3)


def test_overload_and_total_failure_are_answers(triangle):
    assert methods.estimate(triangle, 3, UNIT_SIZES, UP)[1] == (math.inf,) * 3
    assert methods.estimate(triangle, 1, UNIT_SIZES, [False] * 3)[2] == (1, 1, 1)


def test_bad_arguments_and_a_changed_file_are_refused(triangle, tmp_path):
    with pytest.raises(netstrata.InputError, match="has 3 links"):
        methods.link_loads(triangle, 1, [1], UP)
    with pytest.raises(netstrata.InputError, match="Unknown option 'max_time'"):
        methods.estimate(triangle, 1, UNIT_SIZES, UP, "max_time", 1)
    file = tmp_path / "triangle.json"
    file.write_text(file.read_text().replace("3200000", "3300000"))
    with pytest.raises(netstrata.InputError, match="differs"):
        methods.link_loads(triangle, 1, UNIT_SIZES, UP)


def test_run_prints_the_time_and_the_characteristics(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    document = json.loads(cli("model", "run", FLY, "--until", 3, "--format", "json").stdout)
    assert list(document) == ["time", "characteristics"]
    assert document["time"] == pytest.approx(2)
    assert document["characteristics"]["fly.distance"] == pytest.approx(30, abs=1e-6)
    assert not list(tmp_path.iterdir())


def test_csv_has_every_step_of_a_resumed_run(cli, tmp_path):
    command = "model", "run", MARKET, "--set", "sales=[1, 1]", "--database", tmp_path / "run.db"
    cli(*command, "--until", 1)
    rows = pd.read_csv(io.StringIO(cli(*command, "--until", 2, "--format", "csv").stdout))
    assert rows["time"].nunique() == 9
    assert rows["shares[0].value"].iloc[-1] == pytest.approx(1 / (1 + math.exp(0.08 * 2)))


def test_methods_come_from_a_listed_file(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    code = "import modelsynth\n@modelsynth.method\ndef endless(): return 1e999"
    module = write_file(tmp_path, code, "endless_methods.py")
    file = write_file(tmp_path, "component C { state x = [endless(), 1] } model C step 1")
    assert "unknown method 'endless'" in cli("model", "check", file).stderr
    process = cli("model", "run", file, "--methods", module, "--until", 1, "--format", "json")
    assert json.loads(process.stdout)["characteristics"] == {"x": [None, 1]}


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/*.lccd")), ids=lambda file: file.name)
def test_the_examples_pass_the_check(cli, file):
    assert cli("model", "check", file).exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.lccd", "--until", 1], "No such file"),
        ([FLY, "--until", "nan"], "finite time"),
        ([FLY, "--until", 1, "--step", -1], "above 0"),
        ([FLY, "--until", 1, "--set", "fly.velocity"], "NAME=VALUE"),
        ([FLY, "--until", 1, "--set", "fly.velocty=1"], "Did you mean 'fly.velocity'"),
        ([FLY, "--until", 1, "--set", "fly.velocity=5*"], "ends too early"),
        ([FLY, "--until", 1, "--methods", "no_such_module"], "Cannot import"),
        ([FLY, "--until", 1, "--database", "no/directory/run.db"], "Cannot use"),
        (
            [FLY, "--until", 1, "--set", "fly.velocity=5", "--set", "right.velocity=5"],
            "flying, at time 0",
        ),
    ],
)
def test_bad_input_exits_with_2(cli, arguments, message):
    process = cli("model", "run", *arguments)
    assert (process.exit_code, process.stdout) == (2, "")
    assert message in process.stderr
