"""Exceptions for invalid models and for run-time faults."""

import difflib
from collections.abc import Iterable


class ModelError(ValueError):
    """A model, a method or a database is invalid."""


class Fault(ModelError):
    """A run-time error. The steps before it are saved."""


class TwoWriters(Fault):
    """Two elements write the same characteristic in one step."""


class TwoSwitches(Fault):
    """Two switches of one process are due at the same time."""


class EventLoop(Fault):
    """Events keep occurring while simulation time does not advance."""


class PeerLost(Fault):
    """The peer that serves a method, or its scheduler, is unreachable."""


def suggest_name(name: str, known_names: Iterable[str], default_hint: str) -> str:
    """Return a hint with the closest match of `name` in `known_names`, or else `default_hint`."""
    matches = difflib.get_close_matches(name, list(known_names), n=1, cutoff=0.7)
    return f"Did you mean {matches[0]!r}?" if matches else default_hint
