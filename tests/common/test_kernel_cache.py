"""The disk cache of kernels, across processes."""

import os
import subprocess
import sys

import pytest

# Each kernel reaches one value, in its own way. Every `{value}` is 1 or 2.
MODULES = {
    "constants": "IMPORTED = {value}\nATTRIBUTE = {value}\nNESTED = {value}\nELEMENT = {value}",
    "tables": """
from collections import namedtuple
import numpy as np
from library.constants import ELEMENT

TABLE = np.zeros(2000, np.int64)
TABLE[1000] = ELEMENT
Pair = namedtuple("Pair", ["first", "second"] if {value} == 1 else ["second", "first"])
""",
    "rules": """
from numba.extending import intrinsic, overload
from netstrata.common.jit import jit_inline

@jit_inline
def get_literal():
    return {value}

@intrinsic
def get_intrinsic(typing_context):
    from numba import int64
    return int64(), lambda context, *_: context.get_constant(int64, {value})

def get_overloaded():
    raise NotImplementedError

@overload(get_overloaded)
def implement_overloaded():
    return lambda: {value}
""",
    "indirect": """
import library.constants
from netstrata.common.jit import jit_inline

@jit_inline
def get_nested():
    return library.constants.NESTED
""",
    "registry": "KERNELS = []",
    "plugin": """
from library import registry, rules
registry.KERNELS.append(rules.get_literal)
""",
    "unreached": "TITLE = {value}",
}
MAIN = """
from library import constants, indirect, plugin, registry, rules, tables, unreached
from library.constants import IMPORTED
from netstrata.common.jit import jit_kernel, notify_on_compile

def build_dispatcher(callee):
    return jit_kernel(lambda: callee())

kernels = [
    jit_kernel(lambda: IMPORTED),
    jit_kernel(lambda: constants.ATTRIBUTE),
    jit_kernel(lambda: rules.get_literal()),
    jit_kernel(lambda: rules.get_intrinsic()),
    jit_kernel(lambda: rules.get_overloaded()),
    jit_kernel(lambda: indirect.get_nested()),
    jit_kernel(lambda: tables.TABLE[1000]),
    build_dispatcher(registry.KERNELS[0]),
]
get_first = jit_kernel(lambda pair: pair.first)
with notify_on_compile(lambda: print("compiling")):
    print(*[kernel() for kernel in kernels], get_first(tables.Pair(1, 2)))
"""
INDEPENDENT_KERNELS = """
from netstrata.common.jit import jit_kernel, notify_on_compile

kernels = [
    jit_kernel(lambda: 1),
    jit_kernel(lambda: 2),
    jit_kernel(lambda: 3),
    jit_kernel(lambda: 4),
]
with notify_on_compile(lambda: print("compiling")):
    print(*[kernel() for kernel in kernels])
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "


@pytest.fixture
def run_main(tmp_path):
    def run_process(setup=""):
        environment = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_DISABLE_JIT": "0"}
        command = [sys.executable, "-B", "-c", f"{setup}import main"]
        output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | environment)
        return output.decode().split()

    return run_process


def test_only_a_change_that_a_kernel_reaches_recompiles_it(tmp_path, run_main):
    library = tmp_path / "library"
    library.mkdir()
    (tmp_path / "main.py").write_text(MAIN)
    for value in "12":
        for name, source in MODULES.items():
            (library / f"{name}.py").write_text(source.format(value=value))
        assert run_main() == ["compiling", *value * 9]
    (library / "unreached.py").write_text("TITLE = 3")
    assert run_main() == [*"2" * 9]


def test_corrupt_files_are_recompiled_and_replaced(tmp_path, run_main):
    (tmp_path / "main.py").write_text(INDEPENDENT_KERNELS)
    run_main()
    paths = sorted(path for path in (tmp_path / "cache").rglob("*") if path.is_file())
    assert len(paths) >= 4
    for index, path in enumerate(paths):
        content = path.read_bytes()
        zeroed = content[:500] + bytes(500) + content[1000:]
        path.write_bytes([b"", content[: len(content) // 2], b"garbage\n", zeroed][index % 4])
    assert run_main() == ["compiling", *"1234"]
    assert run_main() == [*"1234"]


def test_a_full_or_unwritable_cache_directory_is_no_error(tmp_path, run_main):
    (tmp_path / "main.py").write_text(INDEPENDENT_KERNELS)
    assert run_main(FULL_DISK) == ["compiling", *"1234"]
    (tmp_path / "cache").rename(tmp_path / "full")
    (tmp_path / "cache").touch()  # unlike a mode, this also stops root
    assert run_main() == ["compiling", *"1234"]
