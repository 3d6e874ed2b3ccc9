"""The unit of work that executors run."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar


@dataclass(frozen=True, eq=False)
class Task[T](ABC):
    """Base of the frozen dataclasses whose result depends only on their class and fields.

    A checkpoint key is a digest of those. A large field that tasks share by identity is sent to a
    cluster once.

    Attributes:
        task_type: Name shared by the tasks that take about the same time per message-hop.
    """

    task_type: ClassVar[str]

    @property
    @abstractmethod
    def cost(self) -> float:
        """The expected number of message-hops."""

    @abstractmethod
    def run(self) -> T:
        """Compute the result."""

    def scale_duration(self, fraction: float) -> "Task[T] | None":
        """Return a copy with about `fraction` of the cost, or None if there is none.

        The copy is run only to measure throughput. Its result must have `message_hops`.
        """
        return None

    @property
    def field_values(self) -> dict[str, Any]:
        """The keyword arguments that construct an equal task. The values are not copied."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
