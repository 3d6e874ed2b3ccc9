"""A digest of the code and the constants that Numba compiles into a kernel.

It follows the live objects that the bytecode names, not source files. So it does not depend on
the form of an import or on the directory layout, and code that no kernel reaches does not count.
It cannot follow an import inside a function, or `numba.extending.overload_method`.
"""

import enum
import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import llvmlite
import numba
import numpy as np
from numba.core import types
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.registry import cpu_target

# Versions identify these libraries. The code and constants of any other module are hashed.
_VERSIONS = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
_LIBRARIES = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}


class _Summary(NamedTuple):
    """The `digest` of one value, without the bodies of the `functions` that it refers to."""

    digest: str
    functions: list[FunctionType]


def compute_digest(value: object, *, refresh: bool = False) -> str:
    """Hash `value` and, transitively, every function and constant that it refers to.

    Args:
        value: A kernel, a Numba type or a constant, or a tuple of them.
        refresh: Read each function's globals again. By default (False) they count with the values
            that they had when first hashed, since Numba too reads them only once.
    """
    summarize = _summarize_function if refresh else _get_first_summary
    summaries = [_Serializer(()).summarize_value((_VERSIONS, value))]
    indexes: dict[FunctionType, int] = {}
    call_graph = []
    for summary in summaries:  # breadth-first: the loop appends to the list
        for function in summary.functions:
            if function not in indexes:
                indexes[function] = len(summaries)
                summaries.append(summarize(function))
        call_graph.append((summary.digest, [indexes[function] for function in summary.functions]))
    return hashlib.sha256(repr(call_graph).encode()).hexdigest()


def _summarize_function(function: FunctionType) -> _Summary:
    names = tuple(dict.fromkeys(_list_names(function.__code__)))
    parts = (
        function.__module__,
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        [cell.cell_contents for cell in function.__closure__ or ()],
        _select_names(function.__globals__, names),
        _find_overloads(function),
    )
    return _Serializer(names).summarize_value(parts)


_get_first_summary = cache(_summarize_function)


def _list_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)


def _select_names(namespace: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: namespace[name] for name in names if name in namespace}


def _find_overloads(function: FunctionType) -> list[Callable[..., Any] | None]:
    """Find the implementations that `numba.extending.overload` has registered for `function`."""
    function_type = cpu_target.typing_context._get_global_type(function)
    templates = getattr(function_type, "templates", ())
    return [getattr(template, "_overload_func", None) for template in templates]


def _is_library(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARIES


class _Serializer:
    """Converts values to nested literals whose `repr` is the same in every process."""

    def __init__(self, attribute_names: tuple[str, ...]) -> None:
        self._attribute_names = attribute_names
        self._functions: list[FunctionType] = []
        self._ancestor_ids: list[int] = []

    def summarize_value(self, value: object) -> _Summary:
        text = repr(self._serialize(value))
        return _Summary(hashlib.sha256(text.encode()).hexdigest(), self._functions)

    def _serialize(self, value: object) -> object:
        if value is None or type(value) in (bool, int, float, str, bytes):
            return value
        if id(value) in self._ancestor_ids:  # a reference cycle
            return "cycle", self._ancestor_ids.index(id(value))
        self._ancestor_ids.append(id(value))
        parts = [self._serialize(part) for part in self._list_parts(value)]
        self._ancestor_ids.pop()
        return type(value).__name__, parts

    def _list_parts(self, value: Any) -> list[Any]:
        match value:
            case tuple() | list():
                return [*value, getattr(value, "_fields", None)]
            case Mapping():
                return [part for item in value.items() for part in item]
            case set() | frozenset():
                return sorted(value, key=repr)
            case CodeType():
                names = (value.co_qualname, value.co_names, value.co_varnames, value.co_freevars)
                return [repr(names), value.co_code, value.co_exceptiontable, value.co_consts]
            case Dispatcher():
                return [value.py_func, value.targetoptions, value.locals]
            case _Intrinsic():
                return [value._defn]
            case FunctionType() if not _is_library(value.__module__):
                self._functions.append(value)
                return []
            case FunctionType():
                return [value.__module__, value.__qualname__]
            case ModuleType() if _is_library(value.__name__):
                return [value.__name__]
            case ModuleType():
                return [value.__name__, _select_names(vars(value), self._attribute_names)]
            case np.ndarray() | np.generic():
                return [value.dtype, value.shape, value.strides, value.tobytes()]
            case enum.Enum():
                return [value.name, value.value]
            case type():  # the layout of a named tuple, or the members of an enumeration
                layout = ("_fields", "_field_defaults", "__members__")
                return [repr(value), *(getattr(value, name, None) for name in layout)]
            case types.Dispatcher():
                return [value.dispatcher]
            case types.BaseTuple():  # its name omits the field names of a named tuple
                return [getattr(value, "instance_class", None), *value.types]
            case _ if hasattr(value, "__dict__") and not _is_library(type(value).__module__):
                return [type(value), vars(value)]
            case _:
                return [repr(value)]
