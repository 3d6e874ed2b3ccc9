"""The registries, the generated dispatch, and the scheduler in docs/extending.md."""

import re
import subprocess
import sys
from dataclasses import dataclass, replace

import numba
import numpy as np
import pytest

import netstrata
from netstrata.common.kernel_digest import compute_digest
from netstrata.kernels.dispatch import create_dispatcher
from netstrata.network.components import ADMISSION_POLICIES, SCHEDULERS, Component, Registry
from netstrata.network.study import DISCIPLINES, ArrivalProcess
from tests.studies import ROOT, build_single_link

# With two fixed sizes, shortest-head-first is strict priority for the smaller: Cobham's formula.
SCHEDULER_CHECK = """
import sys
import netstrata
from tests.studies import build_shared_link

traffic = {"large": {"size": "fixed:1000"}, "small": {"size": "fixed:200", "priority": 1}}
study = netstrata.load(build_shared_link([500, 200], traffic, discipline="shortest-head"))
netstrata.save(study, sys.argv[1])
result = netstrata.estimate(netstrata.load(sys.argv[1]), pilot=False, precision=0.02)
residual = (500 * 1e-3**2 + 1000 * 2e-4**2) / 2
expected = [1e-3 + residual / (0.8 * 0.3), 2e-4 + residual / 0.8]
np.testing.assert_allclose(result.traffic["mean"], expected, rtol=0.03)
"""


@dataclass(frozen=True, kw_only=True)
class Operation(Component):
    kernel: object = None


@numba.njit
def double_value(value):
    return 2 * value


@numba.njit
def negate_value(value):
    return -value


def build_caller(kernel):
    registry = Registry("operation")
    dispatch = create_dispatcher(registry, "kernel", 0.5)
    registry.register_component(Operation(name="none", code=0))
    registry.register_component(Operation(name="some", code=7, kernel=kernel))
    return numba.njit(lambda code, value: dispatch(code, value))


def test_documented_scheduler_matches_cobham(tmp_path):
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    module = re.search("^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[1]
    command = [sys.executable, "-c", module + SCHEDULER_CHECK, tmp_path / "study.toml"]
    subprocess.run(command, cwd=ROOT, check=True)


def test_dispatch_selects_by_code_and_rejects_unknown_codes():
    call = build_caller(double_value)
    assert call(7, 3.0) == 6
    assert call(0, 3.0) == 0.5
    with pytest.raises(ValueError, match="No component with this code"):
        call(1, 3.0)


def test_cache_digest_depends_on_the_registered_kernels():
    kernels = (double_value, double_value, negate_value)
    first, same, other = (compute_digest(build_caller(kernel)) for kernel in kernels)
    assert first == same != other


def test_duplicate_invalid_and_late_registrations_are_rejected():
    registry = Registry("scheduler")
    fifo = SCHEDULERS.get_component("fifo")
    registry.register_component(fifo)
    for name, code in [("fifo", 1), ("new", 0), ("New", 1), ("new", 128)]:
        with pytest.raises(ValueError, match="Cannot register"):
            registry.register_component(replace(fifo, name=name, code=code))
    registry.freeze_fields("queue_fields")
    with pytest.raises(RuntimeError, match="after a simulation"):
        registry.register_component(replace(fifo, name="new", code=1))


def test_codes_in_stored_digests_are_stable():
    assert [SCHEDULERS.get_component(name).code for name in DISCIPLINES] == [0, 1, 2, 3]
    assert [ADMISSION_POLICIES.get_component(name).code for name in ("drop", "retry")] == [0, 1]


@pytest.mark.parametrize("operation", ["estimate", "simulate", "save"])
@pytest.mark.parametrize("component", ["scheduler", "admission policy", "arrival process"])
def test_unknown_components_are_errors(component, operation, tmp_path):
    study = netstrata.load(build_single_link(500), buffer=5)
    links = study.links
    codes = np.full(len(links.source), 99)
    changes = {
        "scheduler": {"links": replace(links, discipline=codes)},
        "admission policy": {
            "links": replace(links, buffers=links.buffers._replace(overflow_policy=codes))
        },
        "arrival process": {"traffic": (replace(study.traffic[0], arrivals=ArrivalProcess("x")),)},
    }
    arguments = [tmp_path / "study.json"] if operation == "save" else []
    with pytest.raises(netstrata.InputError, match=f"Unknown {component}"):
        getattr(netstrata, operation)(replace(study, **changes[component]), *arguments)
