"""The result of compilation: one component with numbered characteristics."""

from dataclasses import dataclass

from modelsynth.language.instantiation import Instance
from modelsynth.methods.registry import MethodRegistry
from modelsynth.values import Value


@dataclass(frozen=True, eq=False, repr=False)
class FlatModel:
    """A model whose complexes are expanded and whose wires are resolved.

    Attributes:
        name: Name of the root component or complex.
        step: Standard time step, in model time units.
        tolerance: Absolute time tolerance, in model time units, or None for the default.
        initial: Initial value of every characteristic by full name, in slot order.
        instances: All instances, each complex before its parts.
        gathered_lists: Member slots of each list that a wire from `part[*]` gathers.
        registry: The methods that the model may call.
    """

    name: str
    step: float
    tolerance: float | None
    initial: dict[str, Value]
    instances: list[Instance]
    gathered_lists: list[tuple[int, ...]]
    registry: MethodRegistry

    @property
    def processes(self) -> list[str]:
        """The full name of every process."""
        return [
            instance.prefix + process.name
            for instance in self.instances
            for process in instance.definition.processes
        ]

    @property
    def method_names(self) -> list[str]:
        """The sorted names of the methods that the model calls."""
        return sorted(self.registry.used_methods)
