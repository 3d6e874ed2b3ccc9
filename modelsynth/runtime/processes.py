"""Running processes: state machines whose programs are bound to the slots of one instance."""

import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from modelsynth.errors import Fault, TwoSwitches
from modelsynth.language.flat_model import FlatModel
from modelsynth.runtime.programs import Program, compile_process
from modelsynth.storage.history import History
from modelsynth.values import Value

# The last two slots of the state vector.
TIME_SLOT = -2
DT_SLOT = -1


class Process:
    """One process of one instance. `element` is its current element."""

    __slots__ = (
        "element",
        "elements",
        "entry_time",
        "event_times",
        "index",
        "name",
        "switch_times",
    )

    element: "Element"

    def __init__(
        self, index: int, name: str, programs: list[Program], slots: dict[str, int]
    ) -> None:
        self.index = index
        self.name = name
        self.elements = {program.name: Element(self, program, slots) for program in programs}
        self.element = next(iter(self.elements.values()))
        self.entry_time = 0.0
        self.event_times: list[float] = []  # for each switch of the current element
        self.switch_times: dict[tuple[str, str], float] = {}  # latest, by source and target

    def enter_element(self, element: "Element", time: float) -> None:
        """Switch to `element` at the simulation time `time`."""
        self.switch_times[self.element.program.name, element.program.name] = time
        self.element = element
        self.entry_time = time

    def evaluate_events(self, values: list[Any]) -> float:
        """Update `event_times` from the state vector `values`, and return their minimum."""
        element = self.element
        now = values[TIME_SLOT]
        frame = element.get_event_frame(values)
        earliest_time = math.inf
        self.event_times = []
        try:
            for event_function in element.program.event_functions:
                self.event_times.append(event_time := event_function(frame, now, self.entry_time))
                if event_time < earliest_time:
                    earliest_time = event_time
        except Fault as fault:
            raise element.add_context(fault, now) from fault.__cause__
        return earliest_time

    def select_target(self, now: float, horizon: float, zeno_window: float) -> "Element":
        """Return the target of the switch that is due.

        Args:
            now: The current time.
            horizon: Events up to this time are due.
            zeno_window: A switch that recurs within this duration is part of a Zeno sequence. It
                has reached its limit if another switch is due, which then takes precedence.
        """
        switches = self.element.program.switches
        if len(switches) == 1:
            return self.elements[switches[0].target]
        due = [s for s, time in zip(switches, self.event_times, strict=True) if time <= horizon]
        if len(due) > 1:
            ages = [now - self.switch_times.get((s.source, s.target), now) for s in due]
            due = [s for s, age in zip(due, ages, strict=True) if not 0 < age < zeno_window] or due
        if len(due) > 1:
            first, second = (f"{s.source} -> {s.target} ({s.source.location})" for s in due[:2])
            raise TwoSwitches(
                f"simultaneous switches: at time {now:.12g}, {self.name} has both {first} and "
                f"{second} due. Make their events mutually exclusive."
            )
        return self.elements[due[0].target]


class Element:
    """A program that is bound to the slots of one instance."""

    __slots__ = (
        "event_slots",
        "get_event_frame",
        "get_frame",
        "output_slots",
        "process",
        "program",
    )

    def __init__(self, process: Process, program: Program, slots: dict[str, int]) -> None:
        self.process = process
        self.program = program
        self.output_slots = [slots[name] for name in program.frame_names[: program.output_count]]
        self.event_slots = [slots[name] for name in program.event_frame_names if name != "time"]
        self.get_frame = _make_frame_getter(program.frame_names, slots)
        self.get_event_frame = _make_frame_getter(program.event_frame_names, slots)

    def __str__(self) -> str:
        return f"{self.process.name}.{self.program.name}"

    def execute_statements(self, values: list[Any]) -> list[Value]:
        """Run on a frame copied from the state vector `values`, and return it, outputs first."""
        frame = list(self.get_frame(values))
        try:
            for statement in self.program.statements:
                statement(frame)
        except Fault as fault:
            raise self.add_context(fault, values[TIME_SLOT]) from fault.__cause__
        return frame

    def add_context(self, fault: Fault, time: float) -> Fault:
        """Return a copy of `fault` that names this element and the simulation time `time`."""
        return type(fault)(f"{str(fault).rstrip('.')}. Raised in {self}, at time {time:.12g}.")


def _make_frame_getter(names: Sequence[str], slots: dict[str, int]) -> Callable[[list[Any]], Any]:
    # A `let` variable's initial value is unused. Two extra slots force a tuple result.
    indices = [slots.get(name, TIME_SLOT if name == "time" else DT_SLOT) for name in names]
    return itemgetter(*indices, DT_SLOT, DT_SLOT)


def create_processes(model: FlatModel) -> list[Process]:
    """Create the processes of `model`, each in its first element."""
    programs: dict[tuple[str, str], list[Program]] = {}
    processes: list[Process] = []
    for instance in model.instances:
        for process in instance.definition.processes:
            key = instance.definition.name, process.name
            if key not in programs:
                programs[key] = compile_process(process, instance.definition, model.registry)
            name = instance.prefix + process.name
            processes.append(Process(len(processes), name, programs[key], instance.slots))
    return processes


def replay_switches(processes: list[Process], history: History) -> None:
    """Restore the current element and switch times of `processes` from `history`."""
    by_name = {process.name: process for process in processes}
    for _, time, name, element_name in history.switches().itertuples(index=False):
        by_name[name].enter_element(by_name[name].elements[element_name], time)
