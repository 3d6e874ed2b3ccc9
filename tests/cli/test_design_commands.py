import io
import json

import pandas as pd
import pytest

import netstrata
from tests.studies import RING

SMALL_BUDGET = ("--precision", 0.1, "--max-work", 1e6)
COMMANDS = {
    "compare": (["--set-capacity", "D", "E", "x1.1"], "paths", "mean_change_low"),
    "sweep": (["load", "0.3:0.5:0.2", 1.1], "points", "p99_high"),
    "headroom": (["--mean", "550 us"], "growth", "growth"),
    "failures": (["--detail", 1], "scenarios", "status"),
    "size": (["--module", "100M", 1, "--module", "1G", "3+1/km", "--p99", "3ms"], "cost", "price"),
}


def run_json(cli, *arguments):
    process = cli(*arguments, *SMALL_BUDGET, "--format", "json")
    assert process.exit_code == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_format(cli, command):
    arguments, key, column = COMMANDS[command]
    assert run_json(cli, command, RING, *arguments)[key]
    table, rows = (
        cli(command, RING, *arguments, *SMALL_BUDGET, "--format", f) for f in ("table", "csv")
    )
    assert max(map(len, table.stdout.splitlines())) <= 80
    assert pd.read_csv(io.StringIO(rows.stdout))[column].notna().any()


def test_a_range_includes_its_end(cli):
    points = run_json(cli, "sweep", RING, "growth", "0.1:0.3:0.1")["points"]
    assert [point["value"] for point in points] == [0.1, 0.2, 0.3]


@pytest.mark.parametrize("load_options", [("--load", 0.6), ("--demands", "gravity")])
def test_two_files_get_the_same_demands(cli, tmp_path, load_options):
    netstrata.save(netstrata.set_capacity(netstrata.load(RING), "D", "E", 2e8), tmp_path / "b.json")
    files = run_json(cli, "compare", RING, tmp_path / "b.json", *load_options)
    edit = run_json(cli, "compare", RING, "--set-capacity", "D", "E", "200M", *load_options)
    assert files["network"]["mean"]["change"] == pytest.approx(edit["network"]["mean"]["change"])


def test_all_edits_at_once(cli):
    edits = (
        "--scale 0.5 --add-link A C 1G:10us --add-demand C A 1M --remove-link A B --remove-node D"
    )
    output = run_json(cli, "compare", RING, *edits.split())
    assert sum(note.startswith("After: ") for note in output["assumptions"]) == 5


def test_groups_from_a_file(cli, tmp_path):
    (tmp_path / "ducts.toml").write_bytes(b'\xef\xbb\xbfnorth = [["A", "B"], ["A", "E"]]\r\n')
    [scenario] = run_json(cli, "failures", RING, "--groups", tmp_path / "ducts.toml")["scenarios"]
    assert (scenario["failed"], scenario["status"], scenario["mean"]) == (
        "north",
        "disconnected",
        None,
    )


def test_a_design_is_saved_as_a_study(cli, tmp_path):
    output = run_json(cli, "size", RING, *COMMANDS["size"][0], "-o", tmp_path / "sized.toml")
    capacities = netstrata.load(tmp_path / "sized.toml").links.capacity[::2]
    assert list(capacities) == [link["capacity"] for link in output["links"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare"], "Give a second network"),
        (["compare", "--remove-link", "A", "C"], "no link from 'A' to 'C'"),
        (["sweep", "lode", 0.5], "Did you mean 'load'"),
        (["sweep", "load", "0.9:0.1:0.1"], "must rise"),
        (["sweep", "load", 0.5, "much"], "'much'"),
        (["headroom"], "No target"),
        (["failures", "--groups", "ducts.txt"], ".json or .toml"),
        (["size", "--module", "1G", 1, "--mean", 1, "-o", RING], "is an input"),
        (["report", "-o", "report.pdf"], "end the report's name with .html"),
    ],
)
def test_bad_input(cli, arguments, message):
    process = cli(arguments[0], RING, *arguments[1:])
    assert (process.exit_code, process.stdout) == (2, "")
    assert message in process.stderr
