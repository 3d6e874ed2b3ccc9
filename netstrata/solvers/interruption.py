"""Partial results after Ctrl-C."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

from netstrata.results.result import Result


class Interrupted(KeyboardInterrupt):
    """Ctrl-C after at least one round. `partial` is the result of the rounds that finished."""

    def __init__(self, result: Result) -> None:
        super().__init__("The result so far is this exception's `partial`.")
        note = f"This result is partial. {result.run.note}".strip()
        self.partial = copy.copy(result)
        self.partial.run = replace(result.run, partial=True, note=note)


class _ResultSource(Protocol):
    @property
    def has_result(self) -> bool: ...

    def build_result(self, cause: str = "") -> Result: ...


@contextmanager
def attach_partial_result(sampler: _ResultSource) -> Iterator[None]:
    """Turn Ctrl-C within the block into `Interrupted`, if `sampler` has a result by then."""
    try:
        yield
    except KeyboardInterrupt:
        if not sampler.has_result:
            raise
        raise Interrupted(sampler.build_result("the run was interrupted")) from None
