"""The dependency graph of a method: the user's code and data that it can reach."""

import copyreg
import dataclasses
import functools
import hashlib
import itertools
import os
import random
import sys
from collections import deque
from collections.abc import ItemsView, KeysView, ValuesView
from enum import Enum
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from modelsynth.methods.bytecode import (
    OWN_PACKAGES,
    Variable,
    find_references,
    is_library_module,
    list_public_names,
    normalize_code,
)

SCALAR_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes})
_DESCRIPTOR_TYPES = FunctionType, staticmethod, classmethod
# The state of these differs in every process. Frozen SciPy distributions refer to the last one.
_PROCESS_STATE = os.environ, random.random.__self__, np.random.mtrand._rand  # type: ignore[attr-defined]


class Node(NamedTuple):
    """The shallow state of one object: its own content, and the objects that it refers to."""

    label: str
    children: list[Any]
    is_ordered: bool = True


class NodeBuilder:
    """Converts objects to nodes. Library code is a leaf, identified by package and name."""

    def __init__(self, method_function: Any) -> None:
        module_name = method_function.__module__ or ""
        package = module_name.partition(".")[0]
        # The package that defines the method is the user's, even where it is installed.
        self._is_user_module = functools.cache(
            lambda name: (name.partition(".")[0] == package and package not in OWN_PACKAGES)
            or not is_library_module(name)
        )
        file = getattr(sys.modules.get(module_name), "__file__", None)
        directories = Path(file).absolute().parents if file else ()
        depth = module_name.count(".") + str(file).endswith("__init__.py")
        self._source_root = str(directories[depth]) if depth < len(directories) else None

    def encode_scalar(self, value: Any) -> str:
        """Return `value` as text. A path under the method's source root is made relative."""
        root = self._source_root
        if type(value) is str and root and (value + os.sep).startswith(root + os.sep):
            return f"path{value.removeprefix(root)!r}"
        return hex(value) if type(value) is int else repr(value)

    def build_node(self, value: Any) -> Node:
        """Return the current shallow state of `value`, which is not a scalar."""
        if any(value is state for state in _PROCESS_STATE):
            return Node("process state", [])
        if callable(value) and (fingerprint := get_declared_fingerprint(value)):
            return Node(fingerprint, [])
        match value:
            case Variable():
                return _build_variable_node(value)
            case CodeType():
                return Node("code", normalize_code(value))
            case FunctionType():
                return self._build_function_node(value)
            case type():
                return self._build_class_node(value)
            case ModuleType() if self._is_user_module(value.__name__):
                names = list_public_names(vars(value))
                return Node("module", [*names, *(Variable(vars(value), name) for name in names)])
            case ModuleType():
                return Node(f"library {value.__name__.partition('.')[0]}", [])
            case MethodType():
                return Node("bound method", [value.__func__, value.__self__])
            case staticmethod() | classmethod():
                return Node(type(value).__name__, [value.__func__])
            case property():
                return Node("property", [value.fget])
            case functools.cached_property():
                return Node("property", [value.func])
        return self._build_data_node(value)

    def _build_function_node(self, function: FunctionType) -> Node:
        module_name = function.__globals__.get("__name__", "")
        if self._is_user_module(module_name):
            attributes = {n: v for n, v in vars(function).items() if n != "modelsynth_method"}
            children = [function.__code__, function.__defaults__, function.__kwdefaults__]
            children += _flatten_mapping(attributes)
            return Node("function", children + find_references(function, self._is_user_module))
        # `__module__` is that of the wrapped function, so decorating it in a release has no effect.
        if (package := str(function.__module__).partition(".")[0]) in OWN_PACKAGES:
            return Node(f"library {package} {function.__name__}", [])
        if hasattr(function, "__wrapped__"):  # `registry` has the overloads of singledispatch
            children = [function.__wrapped__, getattr(function, "registry", None)]
        else:
            children = [Variable(cell, "") for cell in function.__closure__ or ()]
        return Node(f"library {module_name.partition('.')[0]} {function.__name__}", children)

    def _build_class_node(self, cls: type) -> Node:
        if not self._is_user_module(str(cls.__module__)):
            package = str(cls.__module__).partition(".")[0]
            return Node(f"library {package} {'' if package in OWN_PACKAGES else cls.__name__}", [])
        attributes = {
            name: value
            for name, value in sorted(vars(cls).items())
            if isinstance(value, _DESCRIPTOR_TYPES) or not name.startswith(("__", "_abc_"))
        }
        return Node(f"class {cls.__name__}", [*cls.__bases__, *_flatten_mapping(attributes)])

    def _build_data_node(self, value: Any) -> Node:
        cls = type(value)
        if cls in (tuple, list, deque) or isinstance(value, KeysView | ValuesView | ItemsView):
            return Node(cls.__name__, list(value))
        if cls in (dict, MappingProxyType):
            return Node("dict", _flatten_mapping(value))
        if isinstance(value, set | frozenset):
            return Node("set", [cls, *value], is_ordered=False)
        if cls in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            label = f"array {value.dtype} {value.shape}"
            if value.dtype.hasobject:
                return Node(label, value.ravel().tolist())
            return Node(label, [hashlib.sha256(value.tobytes()).digest()])
        # Pickle would expose the block layout of pandas, which changes when data is only read.
        if isinstance(value, pd.DataFrame | pd.Series):
            columns = [column.to_numpy() for _, column in pd.DataFrame(value).items()]
            return Node(cls.__name__, [*value.axes, *columns])
        if isinstance(value, pd.Index):
            return Node("index", [*value.names, value.to_numpy()])
        if cls is memoryview:
            return Node("memoryview", [value.tobytes()])
        if isinstance(value, PurePath):
            return Node("path", [str(value)])
        if cls is itertools.count:
            return Node(repr(value), [])
        return self._build_instance_node(value)

    def _build_instance_node(self, value: Any) -> Node:
        cls = type(value)
        attributes = getattr(value, "__dict__", {})
        if "__wrapped__" in attributes and not self._is_user_module(str(cls.__module__)):
            return Node("wrapper", [attributes["__wrapped__"]])  # such as lru_cache or numba.njit
        if str(cls.__module__).partition(".")[0] in OWN_PACKAGES and attributes:
            return _build_own_instance_node(value)
        try:
            reducer = copyreg.dispatch_table.get(cls)
            reduction: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # Locks, files and connections have no serializable state.
            is_user_class = self._is_user_module(str(cls.__module__))
            return Node("instance", [cls, *_flatten_mapping(attributes if is_user_class else {})])
        if isinstance(reduction, str):
            return Node("global", [cls, reduction])
        arguments, state, items, pairs = (tuple(reduction) + (None,) * 3)[1:5]
        children = [cls, *arguments, *(items or ()), *itertools.chain(*(pairs or ()))]
        # The containers that hold the state are temporary, so only their contents are children.
        for part in state if type(state) is tuple else [state]:
            children += (
                _flatten_mapping(part) if type(part) is dict else [part] * (part is not None)
            )
        return Node("instance", children)


def get_declared_fingerprint(function: Any) -> str | None:
    """Return the `fingerprint` that `@method` was given for `function`, if any."""
    # functools.wraps copies attributes, and a wrapper must not inherit the fingerprint.
    attributes = getattr(function, "__dict__", {})
    owner, fingerprint = attributes.get("modelsynth_fingerprint", (None, None))
    return fingerprint if owner is function else None


def _build_own_instance_node(value: Any) -> Node:
    """Omit names and defaults, so that a release can rename fields and append optional ones."""
    if not dataclasses.is_dataclass(value):
        return Node("instance", list(vars(value).values()))
    children: list[Any] = []
    for index, field in enumerate(dataclasses.fields(value)):
        child = getattr(value, field.name)
        default = field.default_factory() if callable(field.default_factory) else field.default
        if type(child) is not type(default) or repr(child) != repr(default):
            children += index, child
    return Node("instance", children)


def _build_variable_node(variable: Variable) -> Node:
    values = variable.get_values()
    # A dict that was built from a set has another key order under another hash seed.
    table = values[0] if variable.is_lookup_only and values else None
    if type(table) is dict and all(isinstance(key, str | tuple | Enum) for key in table):
        return Node("table", _flatten_mapping({k: table[k] for k in sorted(table, key=repr)}))
    return Node("variable", values)


def _flatten_mapping(mapping: Any) -> list[Any]:
    return list(itertools.chain.from_iterable(mapping.items()))
