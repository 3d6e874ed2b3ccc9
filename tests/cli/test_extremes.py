"""Extreme option values, and a stdout that cannot be written."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import netstrata
from netstrata.common.errors import InputError
from tests.studies import RING, ROOT

COMMANDS = [
    ("--version",),
    ("model", "run", "--help"),
    ("model", "check", ROOT / "examples/fly.lccd"),
]


def run_command(arguments, **streams):
    command = [sys.executable, "-c", "from netstrata.cli import main; main()", *arguments]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **streams)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", COMMANDS)
def test_a_full_disk_on_stdout_is_a_one_line_error(arguments):
    with Path("/dev/full").open("w") as stdout:
        process = run_command(arguments, stdout=stdout)
    assert process.returncode == 2
    (line,) = process.stderr.splitlines()
    assert "No space left on device" in line


@pytest.mark.parametrize("arguments", COMMANDS)
def test_a_closed_pipe_on_stdout_is_a_quiet_exit(arguments):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as stdout:
        process = run_command(arguments, stdout=stdout)
    assert (process.returncode, process.stderr) == (141, "")


@pytest.mark.parametrize("confidence", ["0.9999999999999999", "1e-320", "nan", "inf"])
def test_an_extreme_confidence_is_refused(cli, confidence):
    result = cli("estimate", RING, "--confidence", confidence)
    assert result.exit_code == 2
    assert "confidence is" in result.stderr


@pytest.mark.parametrize(
    ("command", "name", "value"),
    [
        ("estimate", "precision", "1e-320"),
        ("simulate", "messages", "1e-320"),
        ("simulate", "messages", "1e308"),
        pytest.param("simulate", "blocks", "9" * 5000, id="blocks-5000-digits"),
        ("partition", "workers", 10**18),
    ],
)
def test_an_extreme_value_is_a_one_line_error(cli, command, name, value):
    result = cli(command, RING, f"--{name}", value)
    assert result.exit_code == 2
    (line,) = result.stderr.splitlines()
    assert f"{name} is" in line


def test_a_huge_time_budget_does_not_overflow(cli):
    assert cli("estimate", RING, "--precision", 0.3, "--max-time", "1e308").exit_code == 0


def test_an_integer_beyond_the_range_of_a_float_is_refused():
    with pytest.raises(InputError, match="max_work"):
        netstrata.estimate(netstrata.load(RING), max_work=10**400)
