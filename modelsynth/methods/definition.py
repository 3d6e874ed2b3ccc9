"""The `@method` decorator, and the description of a function that a model may call."""

import functools
import inspect
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from modelsynth.errors import ModelError
from modelsynth.methods.dependencies import get_declared_fingerprint
from modelsynth.methods.fingerprints import compute_fingerprint, compute_legacy_fingerprint

type MethodSource = ModuleType | Callable[..., Any]


class Method(NamedTuple):
    name: str
    parameters: str  # the signature, for display
    min_arguments: int
    max_arguments: int | None
    description: str
    fixed_fingerprint: str | None  # declared, or computed by a peer
    legacy_fingerprint: str  # computed before any call can increment a counter
    provider: str  # the module name, or the names of the peers
    function: Callable[..., Any]
    is_remote: bool = False

    def compute_fingerprint(self) -> str:
        """Return the fixed fingerprint, or else hash the function's current dependencies."""
        return self.fixed_fingerprint or compute_fingerprint(self.function)


def method(function: Any = None, *, fingerprint: str | None = None) -> Any:
    """Mark a pure function as callable from models. Use as `@method` or `@method(fingerprint=)`.

    Args:
        function: The function. Its docstring is its description in the catalogue.
        fingerprint: Version string that identifies the function's results. A stored run resumes
            only while it is unchanged. Default: a hash of the code and data that it depends on.
    """
    if function is None:
        return functools.partial(method, fingerprint=fingerprint)
    function.modelsynth_method = True
    if fingerprint is not None:
        function.modelsynth_fingerprint = function, str(fingerprint)
    return function


def collect_local_methods(sources: MethodSource | Iterable[MethodSource]) -> list[Method]:
    """Describe each function in `sources`, and the marked functions of each module in it."""
    methods = []
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if isinstance(source, ModuleType):
            module_methods = [
                _describe_function(name, value)
                for name, value in vars(source).items()
                if getattr(value, "modelsynth_method", None) is True
            ]
            if not module_methods:
                raise ModelError(
                    f"{source.__name__} has no methods. Mark each with @modelsynth.method."
                )
            methods += module_methods
        elif isinstance(source, FunctionType) or hasattr(source, "__wrapped__"):
            methods.append(_describe_function(source.__name__, source))
        else:
            raise ModelError(f"methods must list modules or Python functions, not {source!r}.")
    return methods


def _describe_function(name: str, function: Any) -> Method:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind <= parameter.VAR_POSITIONAL
    ]
    positional = [
        parameter for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL
    ]
    return Method(
        name,
        parameters=", ".join(map(str, parameters)),
        min_arguments=sum(parameter.default is parameter.empty for parameter in positional),
        max_arguments=len(positional) if len(positional) == len(parameters) else None,
        description=" ".join((inspect.getdoc(function) or "").split()),
        fixed_fingerprint=get_declared_fingerprint(function),
        legacy_fingerprint=compute_legacy_fingerprint(function),
        provider=function.__module__,
        function=function,
    )
