import os
from pathlib import Path

import pytest
from click.testing import CliRunner

import netstrata
from netstrata.cli import main
from tests.studies import METHODS

# Intervals at this level cover in a test of a few dozen metrics, whatever the seed.
TEST_CONFIDENCE_LEVEL = 0.9999


@pytest.fixture(scope="session")
def shared() -> Path:
    """The directory of reference studies and sample inputs, which are not part of the project."""
    directory = os.environ.get("NETSTRATA_SHARED")
    if not directory:
        pytest.skip("NETSTRATA_SHARED is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def cli():
    """Runs the command line in this process. A crash is raised, not turned into an exit code."""

    def invoke_cli(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    return invoke_cli


@pytest.fixture(params=METHODS)
def solve(request):
    """Loads a study and solves it by each method, at `SURE`."""

    def solve_study(study, **options):
        options = {"confidence": TEST_CONFIDENCE_LEVEL, "precision": 0.03} | options
        return METHODS[request.param](netstrata.load(study), **options)

    return solve_study
