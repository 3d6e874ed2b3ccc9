"""Predicting a round's placement and duration without running it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
from dask.system import CPU_COUNT

from netstrata.execution.cluster.benchmarking import (
    BenchmarkConfig,
    build_benchmark_tasks,
    measure_throughput,
)
from netstrata.execution.cluster.placement import WorkerAssignment, assign_task_batches
from netstrata.execution.cluster.throughput import ThroughputModel
from netstrata.execution.cluster.worker_registry import Worker
from netstrata.execution.executor import run_on_threads
from netstrata.execution.runner import TaskRunner
from netstrata.execution.tasks import Task

_PLANNING_BENCHMARK = BenchmarkConfig(seconds=0.5, max_age=0)
_LOCAL_NAME = "this machine"


def predict_placement(runner: TaskRunner, tasks: Sequence[Task[Any]]) -> pd.DataFrame:
    """Benchmark the workers of `runner`, and assign `tasks` to them without running those.

    Returns:
        One row per worker: `address`, `name`, `threads`, `speed` (message-hops per second and
        thread), `tasks`, `message_hops` and the predicted `seconds`.
    """
    if runner.cluster:
        assignments = runner.cluster.assign_tasks(tasks, _PLANNING_BENCHMARK)
    else:
        assignments = [_assign_to_local_threads(tasks, runner.thread_count)]
    return pd.DataFrame(map(_build_row, assignments))


def _assign_to_local_threads(tasks: Sequence[Task[Any]], thread_count: int) -> WorkerAssignment:
    """Benchmark and place on at most one thread per core. Further threads only share the cores."""
    core_count = min(thread_count, CPU_COUNT)
    worker = Worker(address=_LOCAL_NAME, name=_LOCAL_NAME, thread_count=core_count)
    throughput = ThroughputModel()

    def record_timing(task_type: str, _: int, timing: tuple[float, float]) -> None:
        throughput.record_timing(task_type, worker.address, *timing)

    for task_type, benchmark_tasks in build_benchmark_tasks(tasks).items():
        benchmark = partial(measure_throughput, benchmark_tasks, _PLANNING_BENCHMARK.seconds)
        run_on_threads([benchmark] * core_count, core_count, partial(record_timing, task_type))
    (assignment,) = assign_task_batches(tasks, [worker], throughput)
    speed = assignment.speed * core_count / thread_count
    return assignment._replace(worker=worker._replace(thread_count=thread_count), speed=speed)


def _build_row(assignment: WorkerAssignment) -> dict[str, Any]:
    return {
        "address": assignment.worker.address,
        "name": assignment.worker.name,
        "threads": assignment.worker.thread_count,
        "speed": assignment.speed,
        "tasks": sum(len(batch.task_indices) for batch in assignment.batches),
        "message_hops": round(sum(batch.cost for batch in assignment.batches)),
        "seconds": assignment.seconds,
    }
