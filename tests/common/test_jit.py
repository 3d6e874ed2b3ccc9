import os
import subprocess
import sys

CALLEE = """
from netstrata.common.jit import jit_inline

@jit_inline
def get_value():
    return {}
"""
CALLER = """
from callee import get_value
from netstrata.common.jit import jit_kernel, notify_on_compile

@jit_kernel
def kernel():
    return get_value()

with notify_on_compile(lambda: print("compiling")):
    print(kernel())
"""


def test_the_cache_is_used_until_a_callee_in_another_file_changes(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)

    def run_caller(value):
        (tmp_path / "callee.py").write_text(CALLEE.format(value))
        environment = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_DISABLE_JIT": "0"}
        return subprocess.check_output(
            [sys.executable, "-B", "-c", "import caller"],
            cwd=tmp_path,
            env=os.environ | environment,
            text=True,
        ).split()

    assert run_caller(1) == ["compiling", "1"]
    assert run_caller(1) == ["1"]
    assert run_caller(2) == ["compiling", "2"]
