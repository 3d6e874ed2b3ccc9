"""The inputs of the `model` commands: method modules, peers and the model file."""

import importlib
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import modelsynth
from netstrata import methods
from netstrata.common.errors import InputError
from netstrata.execution.cluster import connection

if TYPE_CHECKING:
    from distributed import Client


@contextmanager
def open_model_context(scheduler: str | None) -> Iterator["Client | None"]:
    """Yield a client of `scheduler`, if given. A model error in the block becomes an InputError."""
    with ExitStack() as stack:
        client = None
        if scheduler is not None:
            client = connection.connect_client(connection.resolve_scheduler_address(scheduler))
            # Dask logs each lost connection with a traceback, which our own message replaces.
            for handler in logging.getLogger("distributed").handlers:
                stack.callback(handler.setLevel, handler.level)
                handler.setLevel(logging.CRITICAL + 1)
            stack.callback(connection.disconnect_client, client)
        try:
            yield client
        except modelsynth.ModelError as error:
            raise InputError(str(error)) from None


def build_method_registry(
    names: Sequence[str], peers: "Client | None"
) -> modelsynth.MethodRegistry:
    """Register the methods of the modules `names`, of `peers`, and of the estimator."""
    return modelsynth.MethodRegistry(list(map(import_module, names)), peers, defaults=methods)


def parse_assignments(
    assignments: Sequence[str], registry: modelsynth.MethodRegistry
) -> dict[str, modelsynth.Value]:
    """Evaluate `assignments` of the form NAME=VALUE, with the methods in `registry`."""
    values = {}
    for assignment in assignments:
        name, separator, text = assignment.partition("=")
        if not separator:
            raise InputError(f"--set {assignment}: write NAME=VALUE, as in fly.velocity=20.")
        values[name.strip()] = modelsynth.evaluate_constant(text, f"--set {name}", registry)
    return values


def import_module(name: str) -> ModuleType:
    """Import `name`: an installed module, one in the working directory, or a .py file."""
    file = Path(name) if name.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"{name}: there is no such file. Check the name.")
    sys.path.append(str(file.resolve().parent if file else Path.cwd()))
    try:
        module = importlib.import_module(file.stem if file else name)
    except Exception as error:
        raise InputError(f"Cannot import {name}: {type(error).__name__}: {error}") from None
    if file and Path(getattr(module, "__file__", None) or "").resolve() != file.resolve():
        raise InputError(f"{name}: another module is called {file.stem!r}. Rename the file.")
    return module
