"""Rounds of tasks on an executor, with checkpointing, progress reports and time accounting."""

import time
from collections.abc import Callable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, TypedDict

from dask.system import CPU_COUNT

from netstrata.common.arguments import require_integer
from netstrata.common.errors import InputError
from netstrata.execution.checkpoints import (
    Checkpoint,
    compute_content_keys,
    deserialize_value,
    serialize_value,
)
from netstrata.execution.executor import Executor, ResultCallback, ThreadExecutor
from netstrata.execution.tasks import Task

if TYPE_CHECKING:
    from distributed import Client

# Receives the round number, and the message-hops completed and planned so far.
type Progress = Callable[[int, float, float], None]

MAX_WORKERS = 4096
_DEFAULT_THROUGHPUT = 1e7  # message-hops per second, until a round has been timed


class ExecutionKeywords(TypedDict, total=False):
    """The keyword arguments of `TaskRunner`. No result depends on them.

    Attributes:
        client: Dask client whose cluster runs the tasks. Default: run on local threads.
        workers: Number of local threads, 1 to 4096; not with `client`. Default: one per core.
        progress: Called with the round number, and the message-hops completed and planned.
        checkpoint: Directory that stores each task's result, so that it is not run again.
    """

    client: "Client | None"
    workers: int | None
    progress: Progress | None
    checkpoint: str | PathLike[str] | None


class TaskRunner:
    """Runs rounds of tasks and accounts for their time. See `ExecutionKeywords` for the arguments.

    Attributes:
        thread_count: Number of local threads.
        cluster: The executor for `client`, or None.
    """

    def __init__(
        self,
        client: "Client | None" = None,
        workers: int | None = None,
        progress: Progress | None = None,
        checkpoint: str | PathLike[str] | None = None,
    ) -> None:
        if workers is not None:
            require_integer("workers", workers, 1)
            if workers > MAX_WORKERS:
                raise InputError(f"`workers` is {workers}, but must be from 1 to {MAX_WORKERS}.")
            if client is not None:
                raise InputError("Give `workers` or a cluster, not both: a cluster has its own.")
        self.thread_count = workers or CPU_COUNT
        self._progress = progress
        self._checkpoint = None if checkpoint is None else Checkpoint(checkpoint)
        self._start_time = time.monotonic()
        self._start_cpu_time = time.process_time()
        self._round_number = 0
        self._busy_seconds = self._remote_cpu_seconds = 0.0
        self._planned_cost = self._completed_cost = self._cached_cost = 0.0
        self.cluster = None
        if client is not None:
            # distributed is slow to import.
            from netstrata.execution.cluster.dask_executor import DaskExecutor

            self.cluster = DaskExecutor(client)

    @property
    def cpu_seconds(self) -> float:
        """The CPU time since construction, in this process and on the cluster's workers."""
        return time.process_time() - self._start_cpu_time + self._remote_cpu_seconds

    def estimate_work_within(self, seconds: float) -> float:
        """Estimate how many more message-hops can run until `seconds` after construction."""
        computed_cost = self._completed_cost - self._cached_cost
        is_timed = computed_cost >= 1
        throughput = computed_cost / self._busy_seconds if is_timed else _DEFAULT_THROUGHPUT
        return max(seconds - (time.monotonic() - self._start_time), 0) * throughput

    def run_round[T](
        self, tasks: Sequence[Task[T]], executor: Executor[Any] | None = None
    ) -> list[T]:
        """Return the results of `tasks` in order. `executor` overrides the runner's own."""
        executor = executor or self.cluster or ThreadExecutor(self.thread_count)
        self._round_number += 1
        self._planned_cost += sum(task.cost for task in tasks)
        self._report_progress(0)
        if self._checkpoint is not None:
            return self._run_with_checkpoint(tasks, executor, self._checkpoint)
        results: dict[int, T] = {}
        self._execute_tasks(tasks, executor, results.__setitem__)
        return [results[index] for index in range(len(tasks))]

    def _run_with_checkpoint[T](
        self, tasks: Sequence[Task[T]], executor: Executor[Any], checkpoint: Checkpoint
    ) -> list[T]:
        keys = compute_content_keys(tasks)
        task_by_key = dict(zip(keys, tasks, strict=True))
        serialized = {key: data for key in task_by_key if (data := checkpoint.read_entry(key))}
        missing_keys = [key for key in task_by_key if key not in serialized]
        missing_tasks = [task_by_key[key] for key in missing_keys]
        cached_cost = sum(task.cost for task in tasks) - sum(task.cost for task in missing_tasks)
        self._cached_cost += cached_cost
        self._report_progress(cached_cost)

        def store_result(index: int, result: T) -> None:
            key = missing_keys[index]
            checkpoint[key] = serialized[key] = serialize_value(result)

        self._execute_tasks(missing_tasks, executor, store_result)
        # Equal tasks get separate copies, since callers merge results in place.
        return [deserialize_value(serialized[key]) for key in keys]

    def _execute_tasks(
        self, tasks: Sequence[Task[Any]], executor: Executor[Any], on_result: ResultCallback
    ) -> None:
        def handle_result(index: int, result: Any) -> None:
            on_result(index, result)
            self._report_progress(tasks[index].cost)

        if not tasks:
            return
        start_time = time.monotonic()
        start_cpu_seconds = executor.cpu_seconds
        try:
            executor.run_tasks(tasks, handle_result)
        finally:
            self._busy_seconds += time.monotonic() - start_time
            self._remote_cpu_seconds += executor.cpu_seconds - start_cpu_seconds

    def _report_progress(self, completed_cost: float) -> None:
        self._completed_cost += completed_cost
        if self._progress:
            self._progress(self._round_number, self._completed_cost, self._planned_cost)
