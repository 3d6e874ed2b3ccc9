"""Second pass of flattening: number the characteristics, and bind each input to its source."""

from modelsynth.language.expressions import evaluate_expression
from modelsynth.language.instantiation import Instance
from modelsynth.language.syntax import PathSegment, SourceLocation, Wire
from modelsynth.language.validation import require_defined
from modelsynth.methods.registry import MethodRegistry
from modelsynth.values import Value


class Wiring:
    """Fills in `Instance.slots`: the characteristics come first, and then the gathered lists.

    Attributes:
        initial_values: Initial value of every characteristic by full name, in slot order.
        gathered_lists: Member slots of each list that a wire from `part[*]` gathers.
    """

    def __init__(self, instances: list[Instance], registry: MethodRegistry) -> None:
        self._registry = registry
        self._wire_locations: dict[str, SourceLocation] = {}
        self.initial_values: dict[str, Value] = {}
        self.gathered_lists: list[tuple[int, ...]] = []
        for instance in instances:
            for name, value in instance.states.items():
                instance.slots[name] = len(self.initial_values)
                self.initial_values[instance.prefix + name] = value
        # In pre-order, an instance's inputs are bound before its own wires read them.
        for instance in instances:
            _require_wired_inputs(instance)
            for wire in instance.definition.wires:
                self._connect_wire(wire, instance)

    def _connect_wire(self, wire: Wire, owner: Instance) -> None:
        input_name = wire.target[-1].name
        location = wire.target[0].name.location
        if len(wire.target) == 1:
            raise location.make_error("a wire must end at the input of a part, as in `part.input`.")
        subscripts = [segment.subscript for segment in wire.source if segment.subscript]
        is_per_target = any("index" in subscript.list_variables() for subscript in subscripts)
        slot = 0 if is_per_target else self._resolve_source(wire.source, owner, 0)
        for index, target in enumerate(self._resolve_instances(wire.target, owner, 0)):
            full_name = target.prefix + input_name
            hint = f"Declare it in {target.definition.name}."
            require_defined(input_name, target.definition.inputs, "input", hint)
            if input_name in target.slots:
                raise location.make_error(
                    f"{full_name} is wired twice, also at {self._wire_locations[full_name]}. "
                    "Keep one wire, or add a component that combines the two sources."
                )
            self._wire_locations[full_name] = location
            if is_per_target:
                slot = self._resolve_source(wire.source, owner, index)
            target.slots[input_name] = slot

    def _resolve_source(self, path: tuple[PathSegment, ...], owner: Instance, index: int) -> int:
        name = path[-1].name
        slots = []
        for source in self._resolve_instances(path, owner, index):
            scope = owner.slots if source is owner else source.states
            require_defined(
                name, scope, "state", "A wire starts at a state or the complex's input."
            )
            slots.append(source.slots[name])
        if not any(segment.is_wildcard for segment in path):
            return slots[0]
        self.gathered_lists.append(tuple(slots))
        return len(self.initial_values) + len(self.gathered_lists) - 1

    def _resolve_instances(
        self, path: tuple[PathSegment, ...], owner: Instance, index: int
    ) -> list[Instance]:
        """Return the instances that own the last name of `path`, for the target at `index`."""
        *part_segments, leaf = path
        if leaf.is_wildcard or leaf.subscript:
            raise leaf.name.location.make_error("a wire cannot index a characteristic.")
        instances = [owner]
        for segment in part_segments:
            part_index = segment.subscript and evaluate_expression(
                segment.subscript, owner.states | {"index": index}, self._registry
            )
            instances = [
                part for parent in instances for part in _select_parts(parent, segment, part_index)
            ]
        return instances


def _select_parts(instance: Instance, segment: PathSegment, index: object) -> list[Instance]:
    name = segment.name
    make_error = name.location.make_error
    require_defined(name, instance.parts, "part", f"Declare it in {instance.definition.name}.")
    part = instance.parts[name]
    if not isinstance(part, list):
        if segment.is_wildcard or segment.subscript:
            raise make_error(f"{name!r} is a single part. Remove the index.")
        return [part]
    if segment.is_wildcard:
        return part
    if not segment.subscript:
        raise make_error(f"{name!r} is a part array. Write {name}[*], or give an index.")
    if not isinstance(index, int | float) or index % 1 != 0 or not 0 <= index < len(part):
        raise make_error(f"index {index!r} is invalid for the {len(part)} instances of {name!r}.")
    return [part[int(index)]]


def _require_wired_inputs(instance: Instance) -> None:
    for name in instance.definition.inputs:
        if name not in instance.slots:
            full_name = instance.prefix + name
            hint = f"Add `wire SOURCE -> {full_name}`." if instance.prefix else "Make it a state."
            location = instance.location if instance.prefix else name.location
            raise location.make_error(f"the input {full_name} is not wired. {hint}")
