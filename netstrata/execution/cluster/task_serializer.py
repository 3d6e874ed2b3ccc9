"""Serialization of tasks for workers. A large field that tasks share is sent once."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from distributed import Client, Future

from netstrata.execution.checkpoints import serialize_value
from netstrata.execution.cluster.client_calls import submit_by_name
from netstrata.execution.cluster.worker_tasks import SerializedTask
from netstrata.execution.tasks import Task
from netstrata.execution.versions import get_versions

MIN_SHARED_BYTES = 50_000  # after compression


class Payload(NamedTuple):
    """The arguments of `run_task_batch`, with futures for the shared fields."""

    versions: dict[str, str]
    tasks: list[SerializedTask]
    shared_fields: list[Future]


class TaskSerializer:
    """Serializes tasks, and keeps their large fields on the cluster of `client`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        # By the value's id. The reference to the value prevents reuse of that id.
        self._shared: dict[int, tuple[Any, Future]] = {}

    def release_unused_fields(self, tasks: Iterable[Task[Any]]) -> None:
        """Release the shared fields that none of `tasks` has."""
        used_ids = {id(value) for task in tasks for value in task.field_values.values()}
        self._shared = {key: self._shared[key] for key in used_ids & self._shared.keys()}

    def build_payload(self, tasks: Iterable[Task[Any]]) -> Payload:
        """Serialize `tasks`, and upload the large fields that the cluster does not have yet."""
        payload = Payload(versions=get_versions(), tasks=[], shared_fields=[])

        def serialize_field(value: Any) -> bytes | int:
            if id(value) not in self._shared:
                if len(serialized := serialize_value(value)) < MIN_SHARED_BYTES:
                    return serialized
                # The scheduler can rerun a task. Scattered data is lost with its worker.
                future = submit_by_name(self._client, "shared", bytes, serialized)
                self._shared[id(value)] = value, future
            payload.shared_fields.append(self._shared[id(value)][1])
            return len(payload.shared_fields) - 1

        for task in tasks:
            fields = {name: serialize_field(value) for name, value in task.field_values.items()}
            payload.tasks.append((serialize_value(type(task)), fields))
        return payload
