"""Compiled elements and events, shared by all instances of a component."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from modelsynth.errors import Fault
from modelsynth.language.expressions import Evaluator, compile_expression
from modelsynth.language.syntax import (
    STOP,
    Assignment,
    Definition,
    Element,
    Expression,
    Process,
    Switch,
)
from modelsynth.methods.registry import MethodRegistry
from modelsynth.values import convert_to_value

type Statement = Callable[[list[Any]], None]
# Maps a frame, the current time and the element's entry time to the time of the event.
type EventFunction = Callable[[tuple[Any, ...], float, float], float]


@dataclass(frozen=True, slots=True)
class Program:
    """The compiled statements of one element, and its outgoing switches."""

    name: str
    is_fast: bool = False
    frame_names: Sequence[str] = ()  # the variables of the statements, outputs first
    output_count: int = 0
    statements: Sequence[Statement] = ()
    switches: Sequence[Switch] = ()
    event_frame_names: Sequence[str] = ()
    event_functions: Sequence[EventFunction] = ()
    is_time_dependent: bool = False  # whether its events are reevaluated when time advances
    has_remote_statements: bool = False
    has_remote_events: bool = False


def compile_process(process: Process, owner: Definition, registry: MethodRegistry) -> list[Program]:
    """Compile each element of `process`, in the component `owner`, with methods in `registry`."""
    programs = [_compile_element(element, process, owner, registry) for element in process.elements]
    if any(switch.target == STOP for switch in process.switches):
        programs.append(Program(STOP))
    return programs


def _compile_element(
    element: Element, process: Process, owner: Definition, registry: MethodRegistry
) -> Program:
    assignments = element.assignments
    switches = [switch for switch in process.switches if switch.source == element.name]
    expressions = [assignment.expression for assignment in assignments]
    events = [switch.event for switch in switches]
    outputs = {name: None for line in assignments if not line.is_local for name in line.targets}
    local_names = {name: None for line in assignments if line.is_local for name in line.targets}
    frame_names: list[str] = list(outputs | local_names | _collect_variables(expressions))
    event_names: list[str] = list(_collect_variables(events))
    mutable_names = _find_mutable_names(element, process, owner)
    return Program(
        str(element.name),
        element.is_fast,
        frame_names,
        output_count=len(outputs),
        statements=[_compile_assignment(line, frame_names, registry) for line in assignments],
        switches=switches,
        event_frame_names=event_names,
        event_functions=[
            _compile_event(
                switch, compile_expression(switch.event, event_names, registry), mutable_names
            )
            for switch in switches
        ],
        is_time_dependent="time" in event_names or any(switch.kind == "in" for switch in switches),
        has_remote_statements=_has_remote_call(expressions, registry),
        has_remote_events=_has_remote_call(events, registry),
    )


def _find_mutable_names(element: Element, process: Process, owner: Definition) -> set[str]:
    """Find the variables that can change while `process` stays in `element`."""
    writers = [
        element,
        *(e for other in owner.processes if other is not process for e in other.elements),
    ]
    targets = (name for writer in writers for line in writer.assignments for name in line.targets)
    return {"time", *owner.inputs, *targets}


def _collect_variables(expressions: Iterable[Expression]) -> dict[Any, None]:
    return {name: None for expression in expressions for name in expression.list_variables()}


def _has_remote_call(expressions: Iterable[Expression], registry: MethodRegistry) -> bool:
    calls = (call for expression in expressions for call in expression.find_nodes("call"))
    return any(registry.used_methods[call.value].is_remote for call in calls)


def _compile_assignment(
    assignment: Assignment, frame_names: list[str], registry: MethodRegistry
) -> Statement:
    evaluator = compile_expression(assignment.expression, frame_names, registry)
    indices = [frame_names.index(target) for target in assignment.targets]
    first_index, *other_indices = indices
    location = assignment.expression.location

    def execute_assignment(frame: list[Any]) -> None:
        result = evaluator(frame)
        try:
            value = result if type(result) is float else convert_to_value(result)
        except (TypeError, OverflowError, RecursionError) as error:
            raise Fault(f"{location}: {error}") from None
        if not other_indices:
            frame[first_index] = value
            return
        if not isinstance(value, tuple) or len(value) != len(indices):
            raise Fault(f"{location}: expected {len(indices)} values, but got {value!r:.60}")
        for index, item in zip(indices, value, strict=True):
            frame[index] = item

    return execute_assignment


def _compile_event(switch: Switch, evaluator: Evaluator, mutable_names: set[str]) -> EventFunction:
    kind = switch.kind
    location = switch.event.location
    is_constant_delay = kind == "in" and mutable_names.isdisjoint(switch.event.list_variables())

    def evaluate_condition(frame: tuple[Any, ...], now: float, entry_time: float) -> float:
        condition = evaluator(frame)
        if condition not in (True, False):
            raise Fault(f"{location}: `when` needs true or false, but got {condition!r:.60}")
        return -math.inf if condition else math.inf

    def evaluate_time(frame: tuple[Any, ...], now: float, entry_time: float) -> float:
        time = evaluator(frame)
        if type(time) is not float or time != time:
            time = _convert_to_time(time, switch)
        if is_constant_delay and 0 < time < math.inf:
            raise Fault(f"{location}: `in {time:g}` never decreases. Use `after` for a fixed delay")
        return time + (now if kind == "in" else entry_time if kind == "after" else 0.0)

    if kind == "when" and switch.event.value is True:
        return lambda frame, now, entry_time: -math.inf
    return evaluate_condition if kind == "when" else evaluate_time


def _convert_to_time(result: Any, switch: Switch) -> float:
    try:
        time = convert_to_value(result)
        if isinstance(time, int | float) and not isinstance(time, bool) and not math.isnan(time):
            return float(time)
    except (TypeError, OverflowError):
        pass
    raise Fault(
        f"{switch.event.location}: `{switch.kind}` needs a time, but got {result!r:.60}. "
        "Use `when` for a condition, and inf for no event"
    )
