"""The `Executor` protocol, and its implementation on this machine's threads."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import dask.threaded

from netstrata.execution.cancellation import CancellationToken
from netstrata.execution.tasks import Task

# Receives a task's index and its result.
type ResultCallback = Callable[[int, Any], None]


class Executor[T: Task[Any]](Protocol):
    """Runs tasks of type `T`. Their results do not depend on the executor.

    Attributes:
        cpu_seconds: CPU time used so far outside this process.
    """

    cpu_seconds: float

    def run_tasks(self, tasks: Sequence[T], on_result: ResultCallback) -> None:
        """Run `tasks`, and call `on_result` once for each, on this thread and in any order.

        An exception, also from `on_result`, cancels the unfinished tasks.
        """


class ThreadExecutor:
    """Runs tasks on `thread_count` threads. The kernels release the GIL."""

    cpu_seconds = 0.0

    def __init__(self, thread_count: int) -> None:
        self._thread_count = thread_count

    def run_tasks(self, tasks: Sequence[Task[Any]], on_result: ResultCallback) -> None:
        """Run `tasks`, and call `on_result` with the index and the result of each."""
        run_on_threads([task.run for task in tasks], self._thread_count, on_result)


def run_on_threads(
    functions: Sequence[Callable[[], Any]], thread_count: int, on_result: ResultCallback
) -> None:
    """Call functions with Dask's threaded scheduler, which opens no port and starts no process.

    Args:
        functions: Callables without arguments. An exception cancels those still running.
        thread_count: Size of the thread pool.
        on_result: Called on this thread with the index and the result of each function.
    """
    token = CancellationToken()
    graph = {
        ("task", index): (partial(token.run_cancellable, function),)
        for index, function in enumerate(functions)
    }

    def report_result(key: tuple[str, int], result: Any, *_: object) -> None:
        on_result(key[1], result)

    callbacks = (None, None, None, report_result, None)  # the fourth is Dask's `posttask`
    try:
        dask.threaded.get(graph, list(graph), num_workers=thread_count, callbacks=[callbacks])
    finally:
        token.cancel_all()
