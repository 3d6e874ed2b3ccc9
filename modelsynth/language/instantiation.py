"""First pass of flattening: create every instance, with its initial values."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from modelsynth.errors import ModelError, suggest_name
from modelsynth.language.expressions import evaluate_expression
from modelsynth.language.syntax import Definition, Part, SourceLocation
from modelsynth.methods.registry import MethodRegistry
from modelsynth.values import Value

_MAX_INSTANCES = 200_000


@dataclass(eq=False, slots=True)
class Instance:
    prefix: str  # of its names in the flat model, such as "links[3]."
    definition: Definition
    location: SourceLocation
    states: dict[str, Value] = field(default_factory=dict)  # initial values
    parts: dict[str, "Instance | list[Instance]"] = field(default_factory=dict)
    slots: dict[str, int] = field(default_factory=dict)  # index in the state vector, by local name


def create_instances(
    root_definition: Definition,
    definitions: Mapping[str, Definition],
    overrides: Mapping[str, Value],
    registry: MethodRegistry,
) -> list[Instance]:
    """Expand a definition into all its instances.

    Args:
        root_definition: The component or complex that the `model` line names.
        definitions: All validated definitions, by name.
        overrides: Initial values by full name, which replace those of the file.
        registry: The methods that initial values may call.

    Returns:
        The instances in pre-order.
    """
    root = Instance("", root_definition, root_definition.name.location)
    # Breadth-first order detects an excess of instances before most of them are created.
    pending: deque[tuple[Instance, dict[str, Value]]] = deque([(root, {})])
    total_count = 0
    while pending:
        instance, arguments = pending.popleft()
        _initialize_states(instance, arguments, overrides, registry)
        for part in instance.definition.parts:
            count = _evaluate_instance_count(part, instance, registry)
            total_count += count
            if total_count > _MAX_INSTANCES:
                raise part.name.location.make_error(
                    f"a model has at most {_MAX_INSTANCES:,} instances."
                )
            children = []
            for index in range(count):
                name = f"{part.name}[{index}]" if part.instance_count else part.name
                prefix = f"{instance.prefix}{name}."
                child = Instance(prefix, definitions[part.definition_name], part.name.location)
                children.append(child)
                pending.append((child, _evaluate_arguments(part, instance, index, registry)))
            instance.parts[part.name] = children if part.instance_count else children[0]
    instances = list(_traverse_preorder(root))
    _validate_overrides(overrides, instances)
    return instances


def _initialize_states(
    instance: Instance,
    arguments: dict[str, Value],
    overrides: Mapping[str, Value],
    registry: MethodRegistry,
) -> None:
    for name, default in instance.definition.states:
        if instance.prefix + name in overrides:
            instance.states[name] = overrides[instance.prefix + name]
        elif name in arguments:
            instance.states[name] = arguments[name]
        else:
            instance.states[name] = evaluate_expression(default, instance.states, registry)


def _evaluate_instance_count(part: Part, owner: Instance, registry: MethodRegistry) -> int:
    if part.instance_count is None:
        return 1
    count = evaluate_expression(part.instance_count, owner.states, registry)
    if not isinstance(count, int | float) or count < 0 or count % 1 != 0:
        raise part.instance_count.location.make_error(
            f"the instance count is {count!r}, but must be a non-negative integer."
        )
    return int(count)


def _evaluate_arguments(
    part: Part, owner: Instance, index: int, registry: MethodRegistry
) -> dict[str, Value]:
    scope = owner.states | {"index": index}
    return {name: evaluate_expression(node, scope, registry) for name, node in part.initializers}


def _traverse_preorder(root: Instance) -> Iterator[Instance]:
    stack = [root]
    while stack:
        yield (instance := stack.pop())
        for part in reversed(instance.parts.values()):
            stack += reversed(part) if isinstance(part, list) else [part]


def _validate_overrides(overrides: Mapping[str, Value], instances: list[Instance]) -> None:
    names = {instance.prefix + name for instance in instances for name in instance.states}
    for name in sorted(overrides.keys() - names):
        hint = suggest_name(name, names, "Give the full name of a state, such as `part.state`.")
        raise ModelError(f"cannot set {name!r}: the model has no such characteristic. {hint}")
