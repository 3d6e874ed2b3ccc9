"""The abstract syntax tree of a model file, with source locations."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from modelsynth.errors import ModelError

STOP = "stop"  # the target of a switch that ends the run


class SourceLocation(NamedTuple):
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def make_error(self, message: str) -> ModelError:
        """Return an error whose `message` is prefixed with this location."""
        return ModelError(f"{self}: {message}")


class Identifier(str):
    """A name with its source location."""

    location: SourceLocation


class Expression(NamedTuple):
    operator: str
    operands: tuple["Expression", ...]
    location: SourceLocation
    value: Any = None  # the literal of a "value", or the identifier of a "name" or a "call"

    def find_nodes(self, operator: str) -> Iterator["Expression"]:
        """Yield the subexpressions with this `operator`, in pre-order."""
        if self.operator == operator:
            yield self
        for operand in self.operands:
            yield from operand.find_nodes(operator)

    def list_variables(self) -> list[Identifier]:
        """Return the variables that the expression reads."""
        return [node.value for node in self.find_nodes("name")]


class Initializer(NamedTuple):
    name: Identifier
    expression: Expression


class Assignment(NamedTuple):
    is_local: bool  # declared with `let`
    targets: tuple[Identifier, ...]
    expression: Expression


class Element(NamedTuple):
    name: Identifier
    is_fast: bool
    assignments: tuple[Assignment, ...]


class Switch(NamedTuple):
    source: Identifier
    target: Identifier
    kind: str  # "in", "at", "after" or "when"
    event: Expression


class Process(NamedTuple):
    name: Identifier
    elements: tuple[Element, ...]
    switches: tuple[Switch, ...]


class Part(NamedTuple):
    name: Identifier
    definition_name: Identifier
    instance_count: Expression | None  # None for a single instance, which takes no index
    initializers: tuple[Initializer, ...]


class PathSegment(NamedTuple):
    """One segment of a wire's endpoint: `name`, `name[*]` or `name[subscript]`."""

    name: Identifier
    is_wildcard: bool
    subscript: Expression | None


class Wire(NamedTuple):
    source: tuple[PathSegment, ...]
    target: tuple[PathSegment, ...]


class Definition(NamedTuple):
    """A component, which has processes, or a complex, which has parts and wires."""

    name: Identifier
    inputs: tuple[Identifier, ...]
    states: tuple[Initializer, ...]
    processes: tuple[Process, ...]
    parts: tuple[Part, ...]
    wires: tuple[Wire, ...]

    @property
    def state_names(self) -> list[Identifier]:
        return [state.name for state in self.states]


class ModelDeclaration(NamedTuple):
    name: Identifier
    step: float
    tolerance: float | None


class Import(NamedTuple):
    file: str
    location: SourceLocation
