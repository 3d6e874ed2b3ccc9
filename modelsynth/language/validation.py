"""Semantic checks of the definitions, before any instance is created."""

import graphlib
from collections.abc import Collection, Iterable, Mapping

from modelsynth.errors import ModelError, suggest_name
from modelsynth.language.syntax import (
    STOP,
    Definition,
    Element,
    Expression,
    Identifier,
    Part,
    Process,
)
from modelsynth.methods.registry import MethodRegistry

_RESERVED_NAME_HINTS = {
    "time": "It is defined in elements and events.",
    "dt": "It is defined in slow elements only.",
    "index": "It is defined in the initial values of a part array, and in the source of a wire.",
}


def validate_definitions(
    definitions: list[Definition], registry: MethodRegistry
) -> dict[str, Definition]:
    """Check `definitions`, resolve their method calls in `registry`, and return them by name."""
    _require_unique(definition.name for definition in definitions)
    by_name = {str(definition.name): definition for definition in definitions}
    for definition in definitions:
        _validate_definition(definition, by_name, registry)
    graph = {name: [part.definition_name for part in by_name[name].parts] for name in by_name}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        location = next(name.location for name in graph[cycle[0]] if name == cycle[1])
        raise location.make_error(
            f"a complex cannot contain itself: {' > '.join(cycle)}."
        ) from None
    return by_name


def require_defined(name: Identifier, scope: Collection[str], kind: str, hint: str) -> None:
    """Raise "unknown `kind`" unless `name` is in `scope`. Add `hint` if no name is similar."""
    if name not in scope:
        hint = _RESERVED_NAME_HINTS.get(name) or suggest_name(name, scope, hint)
        raise name.location.make_error(f"unknown {kind} {name!r}. {hint}")


def validate_expression(
    expression: Expression, scope: Collection[str], registry: MethodRegistry
) -> None:
    """Check that `expression` reads only names in `scope`, and calls only methods in `registry`."""
    hint = f"In scope: {', '.join(sorted(scope))}." if scope else "A string needs double quotes."
    for name in expression.list_variables():
        require_defined(name, scope, "name", hint)
    for call in expression.find_nodes("call"):
        try:
            registry.resolve_method(call.value, len(call.operands))
        except ModelError as error:
            raise call.location.make_error(str(error)) from None


def _require_unique(names: Iterable[Identifier]) -> None:
    first_occurrences: dict[str, Identifier] = {}
    for name in names:
        if first_occurrences.setdefault(name, name) is not name:
            earlier, later = sorted([first_occurrences[name].location, name.location])
            raise later.make_error(f"duplicate name {name!r}, also at {earlier}. Rename one.")


def _validate_declared_names(names: list[Identifier]) -> None:
    _require_unique(names)
    for name in names:
        if name in _RESERVED_NAME_HINTS:
            raise name.location.make_error(f"{name!r} is a reserved name. Choose another.")


def _validate_definition(
    definition: Definition, definitions: Mapping[str, Definition], registry: MethodRegistry
) -> None:
    states = definition.state_names
    _validate_declared_names([*definition.inputs, *states, *(p.name for p in definition.parts)])
    _require_unique(process.name for process in definition.processes)
    for index, state in enumerate(definition.states):
        validate_expression(state.expression, states[:index], registry)
    for process in definition.processes:
        _validate_process(process, definition, registry)
    for part in definition.parts:
        _validate_part(part, states, definitions, registry)
    for wire in definition.wires:
        for path, scope in (wire.source, [*states, "index"]), (wire.target, states):
            for subscript in filter(None, (segment.subscript for segment in path)):
                validate_expression(subscript, scope, registry)


def _validate_part(
    part: Part,
    states: list[Identifier],
    definitions: Mapping[str, Definition],
    registry: MethodRegistry,
) -> None:
    require_defined(
        part.definition_name, definitions, "component", "Define it, or import its file."
    )
    if part.instance_count:
        validate_expression(part.instance_count, states, registry)
    _require_unique(initializer.name for initializer in part.initializers)
    part_states = definitions[part.definition_name].state_names
    hint = f"Only a state of {part.definition_name} can be set."
    for name, expression in part.initializers:
        require_defined(name, part_states, "state", hint)
        validate_expression(
            expression, [*states, "index"] if part.instance_count else states, registry
        )


def _validate_process(process: Process, owner: Definition, registry: MethodRegistry) -> None:
    element_names = [element.name for element in process.elements]
    if not element_names:
        raise process.name.location.make_error(f"{process.name!r} has no element. Add a slow one.")
    _require_unique(element_names)
    for element in process.elements:
        _validate_element(element, owner, registry)
    edges = set()
    for source, target, _, event in process.switches:
        require_defined(source, element_names, "element", "Declare it as slow or fast.")
        require_defined(target, [*element_names, STOP], "element", "Declare it as slow or fast.")
        validate_expression(event, [*owner.inputs, *owner.state_names, "time"], registry)
        if (source, target) in edges:
            raise source.location.make_error(f"duplicate switch {source} -> {target}. Merge them.")
        edges.add((source, target))
    _require_reachable_slow_element(process)


def _validate_element(element: Element, owner: Definition, registry: MethodRegistry) -> None:
    states = owner.state_names
    scope = [*owner.inputs, *states]
    time_names = ["time"] if element.is_fast else ["time", "dt"]
    for is_local, targets, expression in element.assignments:
        validate_expression(expression, [*scope, *time_names], registry)
        _validate_declared_names([*scope, *targets] if is_local else [*targets])
        if is_local:
            scope += targets
            continue
        for target in targets:
            if target in owner.inputs:
                raise target.location.make_error(f"{target!r} is an input, so it is read-only.")
            require_defined(target, states, "state", "Declare it as a state, or with `let`.")


def _require_reachable_slow_element(process: Process) -> None:
    unresolved = {element.name for element in process.elements if element.is_fast}
    while resolved := unresolved & {
        s.source for s in process.switches if s.target not in unresolved
    }:
        unresolved -= resolved
    for name in (element.name for element in process.elements if element.name in unresolved):
        raise name.location.make_error(
            f"no slow element is reachable from the fast element {name!r}. Add a switch to one."
        )
