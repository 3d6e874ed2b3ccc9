"""The command line, as a user or a script sees it."""

import io
import json
import os
import re
import subprocess
import sys
from itertools import pairwise

import pandas as pd
import pytest
from rich.cells import cell_len

from tests.studies import BURSTS, CAMPUS, ONOFF, RING, build_link_chain, build_single_link

COMMANDS = ["estimate", "simulate"]
SMALL_BUDGET = ["--max-work", "1e6"]
INTERVALS = ["mean", "p50", "p90", "p99", "loss", "jitter"]
PATH_COLUMNS = (
    "source,target,traffic,class,hops,rate,mean,mean_low,mean_high,p50,p90,p99,p99_low,p99_high,"
    "loss,kleinrock,simulated,"
)


@pytest.fixture
def write_study(tmp_path):
    def write_file(study):
        (tmp_path / "study.json").write_text(json.dumps(study))
        return tmp_path / "study.json"

    return write_file


def build_chain_study(names, traffic="default"):
    """Links from each name to the next, and a demand from the first to each other."""
    return {
        "links": [{"source": a, "target": b, "capacity": 1e7} for a, b in pairwise(names)],
        "demands": [
            {"source": names[0], "target": name, "rate": 1e6, "traffic": kind}
            for name in names[1:]
            for kind in dict.fromkeys(["default", traffic])
        ],
        "traffic": {traffic: {"size": "fixed:100"}},
    }


def run_in_subprocess(*arguments, **options):
    command = [sys.executable, "-c", "from netstrata.cli import main; main()", *arguments]
    return subprocess.run(command, stderr=subprocess.PIPE, timeout=300, **options)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_json_shape_and_the_paths_file(cli, tmp_path, command):
    process = cli(command, RING, "--format", "json", "--seed", 7, "--paths", tmp_path / "paths.csv")
    document = json.loads(process.stdout)
    assert process.exit_code == 0
    assert document.keys() == {"network", "traffic", "classes", "assumptions", "run"}
    for row in (document["network"], *document["traffic"], *document["classes"]):
        assert 0 < row["propagation"] < row["kleinrock"]
        for name in INTERVALS:
            assert row[name].keys() == {"value", "low", "high"}
            assert row[name]["low"] <= row[name]["value"] <= row[name]["high"]
    for number, row in enumerate(document["classes"], 1):
        assert row["id"] == number
        assert row["hops"][0] <= len(row["example"]) - 1 <= row["hops"][1]
    assert sum(row["paths"] for row in document["classes"]) == 6
    assert sum(row["traffic_share"] for row in document["classes"]) == pytest.approx(1)
    assert any("one way" in text for text in document["assumptions"])
    run = document["run"]
    assert (run["seed"], run["precision_met"]) == (7, True)
    assert run["message_hops"] > 0 < run["cpu_seconds"]

    paths = pd.read_csv(tmp_path / "paths.csv")
    assert ",".join(paths.columns).startswith(PATH_COLUMNS)
    listed = json.loads(RING.read_text())["demands"]
    assert paths["target"].tolist() == [demand["target"] for demand in listed]
    assert paths["hops"].tolist() == [1, 2, 2, 2, 2, 2]


def test_describe(cli):
    document = json.loads(cli("describe", RING, "--format", "json").stdout)
    assert document.pop("assumptions")
    assert document == pytest.approx(
        {"nodes": 5, "links": 10, "demands": 6, "total_rate": 165e6, "peak_load": 0.75}
    )
    assert len(pd.read_csv(io.StringIO(cli("describe", RING, "--format", "csv").stdout))) == 10


def test_csv_goes_to_stdout_and_notices_to_stderr(cli):
    process = cli("estimate", RING, "--format", "csv", "--max-classes", 1, "--max-work", 1e4)
    assert pd.read_csv(io.StringIO(process.stdout))["class"].tolist() == ["1", "all"]
    assert "one way" in process.stderr
    assert "not met" in process.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_path_and_explain_break_the_mean_down_by_element(cli, command):
    arguments = [command, RING, "--path", "A", "C", "--path", "D", "A", "--explain", 2]
    document = json.loads(cli(*arguments, "--format", "json").stdout)
    first, second = document["paths"]
    explained = document["classes"][1]
    assert [row["element"] for row in second["elements"]] == ["link D -> E", "link E -> A"]
    for row, mean in ((first, first["mean"]), (explained, explained["mean"]["value"])):
        assert sum(element["total"] for element in row["elements"]) == pytest.approx(mean)
    text = cli(*arguments, *SMALL_BUDGET).stdout
    assert all(title in text for title in ("A > C\n", "D > A\n", "Path class 2\n"))


def test_table_intervals_contain_json_intervals(cli, write_study):
    units = {"s": 1, "ms": 1e-3, "us": 1e-6}
    for load in (0.001, 0.5, 0.99):
        arguments = ["estimate", write_study(build_single_link(500)), "--load", load, *SMALL_BUDGET]
        network = json.loads(cli(*arguments, "--format", "json").stdout)["network"]
        text = cli(*arguments).stdout
        for name in ("mean", "p99"):
            cells = re.search(rf"^{name} +(\d.*)", text, re.MULTILINE)[1].split()
            value, low, high = (float(cell) * units[cells[1]] for cell in cells[::2])
            assert len(cells[0]) <= 7
            assert value == pytest.approx(network[name]["value"], rel=0.05)
            assert low / 1.000001 <= network[name]["low"]
            assert high * 1.000001 >= network[name]["high"]


def test_a_run_too_short_for_metrics_still_shows_kleinrock_delay(cli):
    text = cli("simulate", RING, "--messages", 10, "--path", "A", "C").stdout
    assert " 0.367 A>B" in text  # 80 us / (1 - 0.7) and 20 km
    assert "nan" not in text


@pytest.mark.parametrize(
    "names",
    [
        ["Llanfairpwllgwyngyllgogerychwyrndrobwllllantysiliogogogoch" * 2, "New York " * 12, "C"],
        ["[bold]A", "[/B]", ":smile:"],
        ["東京都" * 15, "Zürich", "\x1b[31m"],
    ],
    ids=["long", "markup", "wide"],
)
@pytest.mark.parametrize("command", [*COMMANDS, "describe", "validate"])
def test_tables_fit_80_columns_and_keep_names_as_they_are(cli, write_study, command, names):
    details = ["--path", names[0], names[1].strip(), "--explain", 1] if command in COMMANDS else []
    study = write_study(build_chain_study([name.strip() for name in names], "[/voice]"))
    process = cli(command, study, *details, *([] if command == "describe" else SMALL_BUDGET))
    assert process.exit_code == 0 or "DIFFERS" in process.stdout  # a verdict is not tested here
    assert max(map(cell_len, process.stdout.splitlines())) <= 80
    assert "\x1b" not in process.stdout
    assert "…" not in process.stdout
    if names[0] == "[bold]A" and command != "validate":
        assert all(name in process.stdout for name in names)


def test_csv_never_starts_a_cell_with_a_formula(cli, write_study, tmp_path):
    study = write_study(build_chain_study(["=1+1", "+B", "@C", "-D"], "=E"))
    texts = [
        cli("describe", study, "--format", "csv").stdout,
        cli(
            "estimate", study, *SMALL_BUDGET, "--format", "csv", "--paths", tmp_path / "p.csv"
        ).stdout,
        (tmp_path / "p.csv").read_text(),
    ]
    for text in texts:
        cells = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False).stack()
        assert cells.str.startswith("'=1+1").any()
        assert not cells.str.match("[=+@-]").any()


def test_validate_passes_a_correct_estimate(cli):
    process = cli("validate", CAMPUS, "--precision", 0.03, "--format", "json")
    document = json.loads(process.stdout)
    assert (process.exit_code, document["agrees"]) == (0, True)
    assert all(row["mean_gap"] is not None for row in document["classes"])


def test_validate_compares_the_loss_too(cli):
    arguments = ["validate", RING, "--buffer", 8, "--load", 1.2, "--precision", 0.03]
    process = cli(*arguments, "--format", "json")
    document = json.loads(process.stdout)
    network = document["classes"][-1]
    assert (process.exit_code, document["agrees"]) == (0, True)
    assert network["estimate_loss"] == pytest.approx(network["simulate_loss"], rel=0.1)
    assert 0 < abs(network["loss_gap"]) <= 1
    text = cli(*arguments, *SMALL_BUDGET).stdout
    assert "Loss: estimate" in text
    assert max(map(cell_len, text.splitlines())) <= 80


@pytest.mark.parametrize("budget", [1, 1e4, 2e6])
@pytest.mark.parametrize("command", [*COMMANDS, "estimate --no-pilot"])
def test_all_features_at_once_fit_80_columns(cli, write_study, command, budget):
    fields = {"discipline": "drr", "weights": [3, 1], "buffer": "6 kB", "delay": "2 ms"}
    study = {
        "routing": "ecmp",
        "links": build_link_chain("ABCDA", **fields),
        "demands": [
            {"source": a, "target": b, "rate": 3e6, "traffic": name}
            for a, b in ("AC", "BD", "AB")
            for name in ("interactive voice", "nightly backup")
        ],
        "traffic": {
            "interactive voice": {"size": "fixed:200", "arrivals": "periodic", "deadline": "6 ms"},
            "nightly backup": {"arrivals": ONOFF, "priority": 1},
        },
    }
    arguments = [*command.split(), write_study(study), "--path", "A", "C", "--explain", 1]
    process = cli(*arguments, "--max-work", budget)
    assert process.exit_code == 0
    assert max(map(cell_len, process.stdout.splitlines())) <= 80
    assert not re.search(r"…|\b(nan|inf)\b", process.stdout)
    assert (
        len(json.loads(cli(*arguments, "--max-work", budget, "--format", "json").stdout)["paths"])
        == 2
    )


def test_validate_fails_on_a_real_disagreement(cli, write_study):
    # The first link spaces the bursts out, which independent traffic at each hop ignores.
    study = build_chain_study("ABCDE") | {
        "traffic": {"default": {"size": "fixed:1000", "arrivals": BURSTS}}
    }
    arguments = ["validate", write_study(study), "--load", 0.6]
    process = cli(*arguments, "--background", "poisson", "--no-pilot")
    assert process.exit_code == 1
    assert "DIFFERS" in process.stdout
    assert cli(*arguments).exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("estimate --precision 5", "precision"),
        ("estimate --precision nan", "precision"),
        ("simulate --confidence 95", "confidence"),
        ("estimate --max-work -1", "work"),
        ("estimate --max-time soon", "time"),
        ("estimate --workers 0", "workers"),
        ("validate --seed -1", "seed"),
        ("estimate --theta -1", "theta"),
        ("estimate --epsilon -1", "epsilon"),
        ("estimate --max-classes 0", "classes"),
        ("simulate --messages 0", "messages"),
        ("describe --load high", "--load"),
        ("describe --size huge", "--size"),
        ("estimate --deadline soon", "--deadline"),
        ("simulate --deadline 0", "--deadline"),
        ("estimate --deadline 1 --deadline-share 99", "share"),
        ("estimate --buffer 0", "--buffer"),
        ("estimate --weight bits", "--weight"),
        ("estimate --load 1.2", "link D -> E: utilization 120.0%"),
        ("estimate --path A Z", "no node 'Z'"),
        ("estimate --path C A", "--both-ways"),
        ("estimate --explain 99 --paths paths.csv", "--explain 99"),
        ("estimate --explain 1 --format csv", "--explain"),
        ("estimate --paths paths.json", ".csv"),
        ("estimate --paths missing/paths.csv", "Cannot write"),
    ],
)
def test_bad_options_exit_with_2_and_one_message(
    cli, tmp_path, monkeypatch, arguments, expected_text
):
    monkeypatch.chdir(tmp_path)
    command, *options = arguments.split()
    process = cli(command, RING, *options)
    assert (process.exit_code, process.stdout) == (2, "")
    assert process.stderr.count("Error:") == 1
    assert expected_text in process.stderr
    assert not list(tmp_path.iterdir())


def test_a_failed_run_keeps_the_old_paths_file(cli, tmp_path):
    (tmp_path / "paths.csv").write_text("old")
    assert cli("estimate", RING, "--load", 2, "--paths", tmp_path / "paths.csv").exit_code == 2
    assert (tmp_path / "paths.csv").read_text() == "old"


def test_a_closed_pipe_is_quiet_and_not_a_disagreement():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor) as pipe:
        process = run_in_subprocess("describe", RING, stdout=pipe)
    assert process.returncode == 141
    assert b"Error" not in process.stderr


def test_output_survives_a_narrow_encoding(write_study):
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = run_in_subprocess(
        "describe",
        write_study(build_chain_study(["Łódź", "Köln"])),
        stdout=subprocess.PIPE,
        env=env,
    )
    assert process.returncode == 0
    assert "Köln" in process.stdout.decode("cp1252")


def test_convert_registers_the_components_in_a_new_process(tmp_path):
    assert run_in_subprocess("convert", RING, tmp_path / "ring.toml").returncode == 0
