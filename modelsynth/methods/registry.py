"""Name resolution for the methods that one model may call."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import pandas as pd

from modelsynth.errors import ModelError, suggest_name
from modelsynth.methods import standard
from modelsynth.methods.definition import Method, MethodSource, collect_local_methods
from modelsynth.methods.fingerprints import track_mutations
from modelsynth.methods.peers import fetch_remote_methods

if TYPE_CHECKING:
    from distributed import Client


class MethodRegistry:
    """The methods of one model. `methods` and `peers` shadow `defaults` and standard methods.

    Args:
        methods: Functions, and modules with functions marked `@method`. Default: none.
        peers: Dask client whose scheduler's published methods are included. Default: none.
        defaults: Like `methods`, with lower precedence. Default: none.

    Attributes:
        used_methods: The methods that have been resolved, by name.
    """

    def __init__(
        self,
        methods: MethodSource | Iterable[MethodSource] = (),
        peers: "Client | None" = None,
        defaults: MethodSource | Iterable[MethodSource] = (),
    ) -> None:
        standard_methods = [
            method._replace(fixed_fingerprint="standard")
            for method in collect_local_methods(standard)
        ]
        explicit_methods: dict[str, list[Method]] = {}
        for method in collect_local_methods(methods) + (
            fetch_remote_methods(peers) if peers else []
        ):
            candidates = explicit_methods.setdefault(method.name, [])
            if all(
                other.compute_fingerprint() != method.compute_fingerprint() for other in candidates
            ):
                candidates.append(method)
        default_methods = standard_methods + collect_local_methods(defaults)
        self._candidates = {method.name: [method] for method in default_methods} | explicit_methods
        self.used_methods: dict[str, Method] = {}

    def build_catalogue(self) -> pd.DataFrame:
        """Return a row per method, with the columns of `catalogue`."""
        return _tabulate_methods(method for group in self._candidates.values() for method in group)

    def resolve_method(self, name: str, argument_count: int) -> None:
        """Add the method `name` to `used_methods`, if it is unique and takes `argument_count`."""
        if name not in self._candidates:
            hint = suggest_name(name, self._candidates, "List the module or peers that provide it.")
            raise ModelError(f"unknown method {name!r}. {hint}")
        method, *conflicts = self._candidates[name]
        if conflicts:
            raise ModelError(
                f"{method.provider} and {conflicts[0].provider} provide different methods named "
                f"{name!r}. Rename or remove one."
            )
        max_arguments = argument_count if method.max_arguments is None else method.max_arguments
        if not method.min_arguments <= argument_count <= max_arguments:
            raise ModelError(
                f"the argument count, {argument_count}, does not match {name}({method.parameters})."
            )
        self.used_methods[method.name] = method

    def track_mutations(self) -> AbstractContextManager[None]:
        """Return a context in which side effects of `used_methods` change no fingerprint."""
        methods = self.used_methods.values()
        return track_mutations(
            method.function for method in methods if not method.fixed_fingerprint
        )


def catalogue(peers: "Client") -> pd.DataFrame:
    """List the methods that peers publish.

    Args:
        peers: A Dask client of the peers' scheduler.

    Returns:
        A row per method: `name`, `parameters`, `description`, and the peers' names as `home`.
    """
    return _tabulate_methods(fetch_remote_methods(peers))


def _tabulate_methods(methods: Iterable[Method]) -> pd.DataFrame:
    rows = [
        (method.name, method.parameters, method.description, method.provider) for method in methods
    ]
    return pd.DataFrame(rows, columns=["name", "parameters", "description", "home"])
