"""The entry points: compile a model file, and run the model."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from modelsynth.errors import ModelError
from modelsynth.language.flat_model import FlatModel
from modelsynth.language.instantiation import create_instances
from modelsynth.language.parser import parse_model_file
from modelsynth.language.validation import require_defined, validate_definitions
from modelsynth.language.wiring import Wiring
from modelsynth.methods.definition import MethodSource
from modelsynth.methods.registry import MethodRegistry
from modelsynth.runtime.processes import create_processes, replay_switches
from modelsynth.runtime.recorder import Recorder
from modelsynth.runtime.runner import Runner
from modelsynth.runtime.state import State
from modelsynth.storage.database import Database
from modelsynth.storage.history import History
from modelsynth.storage.model_tables import select_tolerance, verify_model, write_model
from modelsynth.values import Value, convert_to_value

if TYPE_CHECKING:
    from distributed import Client

_MAX_CONCURRENT_REMOTE_CALLS = 64


class Model(FlatModel):
    """A validated, flattened model that can be run any number of times."""

    def __repr__(self) -> str:
        counts = f"{len(self.initial)} characteristics, {len(self.processes)} processes"
        return f"<Model {self.name}: {counts}>"

    def run(
        self,
        until: float,
        *,
        database: str | os.PathLike[str] | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> History:
        """Simulate from time 0 to `until`, or until a process switches to `stop`.

        Args:
            until: End time, in model time units.
            database: File that records every step. A stored run of the same model is resumed.
                Default: a temporary database.
            progress: Called with the simulation time at each save. Default: no callback.

        Returns:
            All steps, including those of a resumed run.

        Raises:
            ModelError: If `database` holds anything but a run of this model up to `until`.
            Fault: If the run fails. The steps before the fault are saved.
        """
        if not isinstance(until, Real) or not 0 <= until < math.inf:
            raise ModelError(f"until is {until!r}, but must be a finite time of at least 0.")
        storage = Database(None if database is None else Path(database).expanduser(), create=True)
        tolerance = select_tolerance(self, storage)
        if storage.is_new:
            write_model(self, tolerance, storage)
        else:
            verify_model(self, tolerance, storage)
        history = History(storage)
        if until < history.time:
            raise ModelError(
                f"{storage.name} has already reached time {history.time:.12g}, but until is "
                f"{until!r}. Give a later time, or a new database."
            )
        processes = create_processes(self)
        replay_switches(processes, history)
        state = State(history.characteristics, self.gathered_lists, processes, history.time)
        recorder = Recorder(storage, history.steps, progress)
        is_remote = any(method.is_remote for method in self.registry.used_methods.values())
        executor = ThreadPoolExecutor(_MAX_CONCURRENT_REMOTE_CALLS) if is_remote else None
        try:
            with self.registry.track_mutations():
                Runner(processes, state, self.step, tolerance, recorder, executor).run(float(until))
        finally:
            if executor:
                executor.shutdown(wait=False, cancel_futures=True)
            recorder.flush_steps()
        return History(storage, state.values[: len(self.initial)])


def load(
    file: str | os.PathLike[str],
    *,
    methods: MethodSource | Iterable[MethodSource] = (),
    peers: "Client | None" = None,
    initial: Mapping[str, Any] | None = None,
    step: float | None = None,
    tolerance: float | None = None,
) -> Model:
    """Parse, validate and flatten a model.

    Args:
        file: Path of the `.lccd` file.
        methods: Functions, and modules with functions marked `@method`, that the model may call.
            Default: only the standard methods.
        peers: Dask client whose scheduler's published methods the model may call. Default: none.
        initial: Initial values by full characteristic name. Default: those of the file.
        step: Standard time step, in model time units. Default: that of the file.
        tolerance: An event within this time is due, in model time units. Default: that of the
            file, else that of a resumed database, else 1e-12 of the current time.

    Raises:
        ModelError: If the file or an argument is invalid.
    """
    registry = MethodRegistry(methods, peers)
    return compile_model(Path(file).expanduser(), registry, initial or {}, step, tolerance)


def compile_model(
    file: Path,
    registry: MethodRegistry,
    initial: Mapping[str, Any],
    step: float | None = None,
    tolerance: float | None = None,
) -> Model:
    """Do the work of `load` with a prepared method registry.

    Args:
        file: Path of the `.lccd` file.
        registry: The methods that the model may call. Use a new one for each model.
        initial: Initial values by full characteristic name, which override those of the file.
        step: Standard time step, in model time units. Default: that of the file.
        tolerance: Absolute time tolerance, in model time units. Default: as for `load`.
    """
    overrides = {name: _convert_initial_value(name, value) for name, value in initial.items()}
    try:
        parsed_definitions, declaration = parse_model_file(file)
        definitions = validate_definitions(parsed_definitions, registry)
        name = declaration.name
        require_defined(name, definitions, "component", "Define it, or import its file.")
        step = declaration.step if step is None else step
        tolerance = declaration.tolerance if tolerance is None else tolerance
        _validate_timing(step, tolerance)
        with registry.track_mutations():
            instances = create_instances(definitions[name], definitions, overrides, registry)
            wiring = Wiring(instances, registry)
    except RecursionError:
        raise ModelError(f"{file}: an expression is nested too deeply. Split it.") from None
    return Model(
        name=str(name),
        step=float(step),
        tolerance=None if tolerance is None else float(tolerance),
        initial=wiring.initial_values,
        instances=instances,
        gathered_lists=wiring.gathered_lists,
        registry=registry,
    )


def _convert_initial_value(name: str, value: Any) -> Value:
    try:
        return convert_to_value(value)
    except (TypeError, OverflowError) as error:
        raise ModelError(f"cannot set {name!r}: {error}.") from None


def _validate_timing(step: Any, tolerance: Any) -> None:
    if not isinstance(step, Real) or not 0 < float(step) < math.inf:
        raise ModelError(f"step is {step!r}, but must be finite and above 0.")
    if tolerance is not None and not (
        isinstance(tolerance, Real) and 0 < float(tolerance) < float(step)
    ):
        raise ModelError(
            f"tolerance is {tolerance!r}, but must be above 0 and below step={step!r}."
        )
