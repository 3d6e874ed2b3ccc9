"""The functions that run on a worker: task batches, benchmarks and reservations."""

import threading
import time
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from distributed import Reschedule, get_worker, secede
from distributed.core import Status
from threadpoolctl import threadpool_limits

from netstrata.execution.cancellation import CancellationToken, TaskCancelled
from netstrata.execution.checkpoints import deserialize_value, serialize_value
from netstrata.execution.cluster.benchmarking import measure_throughput, time_call
from netstrata.execution.tasks import Task
from netstrata.execution.versions import get_versions

# A task's class and its fields by name. An integer is an index into the shared fields.
type SerializedTask = tuple[bytes, dict[str, bytes | int]]

_CANCELLATION_POLL_INTERVAL = 0.1  # seconds
_deserialize_shared_field = lru_cache(maxsize=1)(deserialize_value)
# Sums must not depend on the core count. A nanny sets this limit itself.
_use_one_blas_thread = cache(partial(threadpool_limits, 1))


class BatchResult(NamedTuple):
    """The outcome of a task batch.

    Attributes:
        address: The worker that ran it.
        seconds: Its wall time, or 0 if it compiled a kernel.
        cpu_seconds: Its CPU time.
        results: Each task's serialized result.
    """

    address: str
    seconds: float
    cpu_seconds: float
    results: list[bytes]


def run_task_batch(
    versions: dict[str, str], tasks: list[SerializedTask], shared_fields: list[bytes]
) -> BatchResult:
    """Run tasks sequentially.

    Args:
        versions: The client's package versions, which this worker must have.
        tasks: The serialized tasks.
        shared_fields: The serialized large fields that `tasks` refer to.
    """

    def run_tasks() -> list[bytes]:
        return [serialize_value(task.run()) for task in _load_tasks(versions, tasks, shared_fields)]

    start_cpu_time = time.thread_time()
    results, seconds = time_call(partial(_run_until_cancelled, run_tasks))
    return BatchResult(get_worker().address, seconds, time.thread_time() - start_cpu_time, results)


def run_benchmark(seconds: float, *payload: Any) -> tuple[float, float]:
    """Call `measure_throughput` for `seconds`. `payload` is the arguments of `run_task_batch`."""
    return _run_until_cancelled(partial(measure_throughput, _load_tasks(*payload), seconds))


def reserve_worker() -> None:
    """Run as a long-running task until cancelled, without occupying a thread of the pool.

    Adaptive scaling retires a worker that only hosts actors, but none with a long-running task.
    """
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    secede()
    while task.state != "cancelled" and worker.status in (Status.running, Status.paused):
        time.sleep(_CANCELLATION_POLL_INTERVAL)


def _load_tasks(
    versions: dict[str, str], tasks: list[SerializedTask], shared_fields: list[bytes]
) -> list[Task[Any]]:
    # A new worker can steal a batch before the client has checked its versions.
    if get_versions() != versions:
        raise RuntimeError(f"This worker has {get_versions()}, but the client has {versions}.")
    _use_one_blas_thread()

    def load_field(value: bytes | int) -> Any:
        if isinstance(value, int):
            return _deserialize_shared_field(shared_fields[value])
        return deserialize_value(value)

    return [
        deserialize_value(task_class)(**{name: load_field(fields[name]) for name in fields})
        for task_class, fields in tasks
    ]


def _run_until_cancelled[T](function: Callable[[], T]) -> T:
    """Abort `function` when Dask cancels the current task, as after Ctrl-C or a client's death."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    token = CancellationToken()
    finished = threading.Event()

    def poll_cancellation() -> None:
        while not finished.wait(_CANCELLATION_POLL_INTERVAL):
            if task.state == "cancelled":
                token.cancel_all()

    threading.Thread(target=poll_cancellation, daemon=True).start()
    try:
        return token.run_cancellable(function)
    except TaskCancelled:
        raise Reschedule from None  # Dask may have resumed the task meanwhile
    finally:
        finished.set()
