"""A resume is rejected if a dependency of a method has changed, and only then."""

import importlib
import os
import shutil
import subprocess
import sys

import pytest

import modelsynth

MODEL = (
    "component C { state x = get_rate() process p { slow on { x = get_rate() } } } model C step 1"
)
HEADER = """
import abc, collections, dataclasses, enum, functools, itertools, logging, pathlib, re, threading
import numpy as np, pandas as pd
"""
# VALUE changes between runs. The model calls `rate` only after time 0, in CHANGE_MODEL.
CHANGE_MODEL = MODEL.replace("state x = get_rate()", "state x = 0")
HELPER = "CONSTANT = VALUE\ndef get(): return CONSTANT\ndef other(): return 0"
DEPENDENCIES = {
    "dict": "D = {'a': [{'b': VALUE}]}\ndef get_rate(): return D['a'][0]['b']",
    "dict order": "D = dict.fromkeys([VALUE, 2, 3])\ndef get_rate(): return next(iter(D))",
    "dict view": "V = {0: VALUE}.values()\ndef get_rate(): return sum(V)",
    "itemgetter": "import operator\ng = operator.itemgetter(VALUE)\n"
    "def get_rate(): return g('abcd')",
    "key order": "D = dict.fromkeys('ab' if VALUE == 2 else 'ba')\n"
    "def get_rate(): return list(D)[0]",
    "defaultdict": "D = collections.defaultdict(lambda: VALUE)\ndef get_rate(): return D[0]",
    "list": "L = [0, VALUE]\ndef get_rate(): return sum(item for item in L)",
    "cycle": "L = [VALUE]\nL.append(L)\ndef get_rate(): return L[1][0]",
    "set": "S = {'a', 'b', ('c', VALUE), frozenset('xyz')}\ndef get_rate(): return len(S)",
    "none": "N = (None, 1) if VALUE == 2 else (1, None)\ndef get_rate(): return N[0] or 0",
    "array": "A = np.zeros(5000)\nA[2500] = VALUE\ndef get_rate(): return A.sum()",
    "frame": "F = pd.DataFrame({'a': [VALUE], 'b': ['x']})\ndef get_rate(): return F['a'].sum()",
    "pattern": "P = re.compile('VALUE')\ndef get_rate(): return P.pattern",
    "dataclass": "@dataclasses.dataclass(slots=True)\nclass C:\n a: int = 0\nc = C(VALUE)\n"
    "def get_rate(): return c.a",
    "namedtuple": "t = collections.namedtuple('T', 'a')(VALUE)\ndef get_rate(): return t.a",
    "enum": "class E(enum.Enum):\n A = VALUE\ndef get_rate(): return E.A.value",
    "class attribute": "class B(abc.ABC):\n a = VALUE\nclass C(B): pass\n"
    "def get_rate(): return C.a",
    "property": "class C:\n @property\n def a(self): return VALUE\ndef get_rate(): return C().a",
    "local class": "def get_rate():\n class C:\n  a = VALUE\n return C.a",
    "bound method": "get = {0: VALUE}.get\ndef get_rate(): return get(0)",
    "closure": "def make(d): return lambda: d[0]\nf = make([VALUE])\ndef get_rate(): return f()",
    "default": "def get_rate(d=[VALUE]): return d[0]",
    "keyword default": "def get_rate(*, a=VALUE): return a",
    "function attribute": "def get_rate(): return get_rate.a\nget_rate.a = VALUE",
    "partial": "f = functools.partial(max, 0, VALUE)\ndef get_rate(): return f()",
    "library function": "f = {2: np.sin, 3: np.cos}[VALUE]\ndef get_rate(): return f(1)",
    "cached function": "@functools.cache\ndef get_rate(): return VALUE",
    "decorator": "def wrap(f): return functools.wraps(f)(lambda: VALUE * f())\n"
    "@wrap\ndef get_rate(): return 1",
    "import": "import helper\ndef get_rate(): return helper.get()",
    "import constant": "import helper as h\ndef get_rate(): return h.CONSTANT",
    "from import": "from helper import get\ndef get_rate(): return get()",
    "local import": "def get_rate():\n import helper\n return helper.get()",
    "local from import": "def get_rate():\n from helper import other, get as g\n"
    " return g() + other()",
    "submodule": "def get_rate():\n import package.inner\n return package.inner.get()",
    "aliased submodule": "def get_rate():\n import package.inner as i\n return i.get()",
    "getattr": "import helper\ndef get_rate(): return getattr(helper, 'get')() + helper.other()",
    "globals": "A = VALUE\ndef get_rate(): return globals()['A']",
    "import_module": "import importlib\n"
    "def get_rate(): return importlib.import_module('helper').get()",
}
MUTATIONS = {
    "cache": "C = {}\ndef get_rate(): return C.setdefault(len(C), [1])[0] * P[0]",
    "counter": "n = 0\ndef get_rate():\n global n\n n += 1\n return P[0]",
    "log beside parameter": "def get_rate():\n P.append(0)\n return P[0]",
    "lazy table": "T = None\ndef get_rate():\n global T\n T = T or [1]\n return P[0]",
    "attribute": "class S: pass\ns = S()\n"
    "def get_rate():\n s.n = getattr(s, 'n', 0) + 1\n return P[0]",
    "array": "A = np.zeros(2)\ndef get_rate():\n A[0] += 1\n return P[0]",
    "iterator": "N = itertools.count()\ndef get_rate():\n next(N)\n return P[0]",
}


def write_modules(directory, source, value=2, helper=HELPER):
    (directory / "package").mkdir(exist_ok=True, parents=True)
    files = {
        "user.py": HEADER + source,
        "helper.py": helper,
        "package/__init__.py": "",
        "package/inner.py": "def get():\n from . import leaf\n return leaf.CONSTANT",
        "package/leaf.py": helper,
    }
    for name, text in files.items():
        (directory / name).write_text(text.replace("VALUE", str(value)))


def unload_modules():
    for name in "user", "helper", "package", "package.inner", "package.leaf":
        sys.modules.pop(name, None)


@pytest.fixture
def import_source(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def import_source(*arguments, **options):
        write_modules(tmp_path, *arguments, **options)
        unload_modules()
        importlib.invalidate_caches()
        return importlib.import_module("user")

    yield import_source
    unload_modules()


def run_module(directory, module, until, text=CHANGE_MODEL, database="run.db"):
    (directory / "model.lccd").write_text(text)
    model = modelsynth.load(directory / "model.lccd", methods=[module.get_rate])
    return model.run(until, database=directory / database)


@pytest.mark.parametrize("source", DEPENDENCIES.values(), ids=DEPENDENCIES)
def test_changed_dependency_is_rejected(tmp_path, import_source, source):
    run_module(tmp_path, import_source(source), 1)
    with pytest.raises(modelsynth.ModelError, match=r"methods \(get_rate\)"):
        run_module(tmp_path, import_source(source, value=3), 2)
    assert run_module(tmp_path, import_source("# A comment.\n\n" + source), 2).time == 2


@pytest.mark.parametrize("source", MUTATIONS.values(), ids=MUTATIONS)
def test_mutation_by_the_method_is_not_a_change(tmp_path, import_source, source):
    module = import_source("P = [1]\n" + source)
    run_module(tmp_path, module, 1, MODEL, database="first.db")
    for until in 1, 2:
        run_module(tmp_path, module, until, MODEL)
    module.P[0] = 5
    with pytest.raises(modelsynth.ModelError, match=r"methods \(get_rate\)"):
        run_module(tmp_path, module, 3, MODEL)
    assert run_module(tmp_path, import_source("P = [1]\n" + source), 3, MODEL).time == 3


def test_unused_code_and_docstrings_are_not_dependencies(tmp_path, import_source):
    source = DEPENDENCIES["import"]
    run_module(tmp_path, import_source(source), 1)
    source = source.replace(": return", ":\n 'A docstring.'\n return") + "\nUNUSED = 1"
    module = import_source(source, helper=HELPER.replace("return 0", "return 1"))
    assert run_module(tmp_path, module, 2).time == 2


def test_resume_in_a_new_process_with_another_hash_seed_and_directory(tmp_path):
    cases = [f"exec({HEADER + source!r}, scopes[-1])" for source in DEPENDENCIES.values()]
    source = "scopes = []\n" + "".join(f"scopes.append({{}})\n{case}\n" for case in cases)
    source += """
import modelsynth, scipy.stats, sys
functions = [scope["get_rate"] for scope in scopes]
others = [
    pathlib.Path(__file__).parent / "data.csv", threading.Lock(), logging.getLogger(__name__),
    scipy.stats.norm(1, 2), np.random.default_rng(1), object(),
]
WEIGHTS = {name: 1 for name in {"a", "b", "c", "d", "e"}}
def get_rate(): return len(functions) + len(others) + WEIGHTS["a"] + ("a" in {"a", "b", "c"})
modelsynth.load("model.lccd", methods=[get_rate]).run(int(sys.argv[1]), database="run.db")
"""
    write_modules(tmp_path / "1", source)
    (tmp_path / "1/model.lccd").write_text(MODEL)
    for number in 1, 2:
        directory = tmp_path / str(number)
        environment = os.environ | {"PYTHONHASHSEED": str(number)}
        command = [sys.executable, "user.py", str(number)]
        subprocess.run(command, cwd=directory, env=environment, check=True)
        shutil.move(directory, tmp_path / str(number + 1))
    assert modelsynth.read(tmp_path / "3/run.db").time == 2


def test_netstrata_code_is_not_a_dependency(tmp_path, import_source, monkeypatch):
    source = "from netstrata import estimate\ndef get_rate(): return estimate.__name__"
    module = import_source(source)
    run_module(tmp_path, module, 1)
    monkeypatch.setattr(module.estimate, "__defaults__", (1, 2, 3))
    monkeypatch.setattr(module.estimate, "__module__", "netstrata.moved")
    assert run_module(tmp_path, module, 2).time == 2
