"""The help text and the messages agree with the Python functions."""

import re
import subprocess
import sys

import pytest

import netstrata
from netstrata.cli import main
from netstrata.solvers.options import SolverOptions
from netstrata.stratify import strata
from tests.studies import RING

DEFAULTS = vars(SolverOptions()) | {
    "theta": strata.DEFAULT_THETA,
    "epsilon": strata.DEFAULT_EPSILON,
    "max_classes": strata.DEFAULT_MAX_CLASSES,
}


@pytest.mark.parametrize(
    "name", ["precision", "confidence", "max_work", "theta", "epsilon", "max_classes", "seed"]
)
def test_help_states_the_python_default(name):
    (option,) = (option for option in main.commands["estimate"].params if option.name == name)
    assert float(re.search(r"\[default: (.*)\]", option.help)[1]) == DEFAULTS[name]


def test_an_error_names_the_keyword_in_python_and_the_flag_in_the_shell(cli):
    with pytest.raises(netstrata.InputError, match=r"`buffer`.*`load=0\.8`"):
        netstrata.estimate(netstrata.load(RING, load=2))
    assert re.search(r"--buffer.*--load 0\.8", cli("estimate", RING, "--load", 2).stderr)


def test_an_unknown_keyword_is_a_type_error_with_a_suggestion():
    study = netstrata.load(RING)
    with pytest.raises(TypeError, match="Did you mean 'precision'"):
        netstrata.estimate(study, precison=0.1)
    with pytest.raises(TypeError, match="pilot"):
        netstrata.simulate(study, pilot=False)


def test_help_imports_no_numerical_library():
    code = "import sys, netstrata.cli; print({'numpy', 'rich', 'dask'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
