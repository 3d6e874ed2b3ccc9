"""Shortened copies of a round's tasks, which compile its kernels and measure throughput."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from numba.core import event

from netstrata.execution.tasks import Task

_MAX_TASKS_PER_TYPE = 8
_MAX_TASK_COST = 1e6  # message-hops


class BenchmarkConfig(NamedTuple):
    """How workers are benchmarked.

    Attributes:
        seconds: Duration of the benchmark of one task type.
        max_age: Seconds for which an earlier timing replaces the benchmark.
    """

    seconds: float
    max_age: float


def build_benchmark_tasks(tasks: Sequence[Task[Any]]) -> dict[str, list[Task[Any]]]:
    """Shorten an evenly spaced sample of `tasks`, for each task type that can be shortened."""
    benchmarks: dict[str, list[Task[Any]]] = {}
    for task_type in dict.fromkeys(task.task_type for task in tasks):
        candidates = [task for task in tasks if task.task_type == task_type]
        for task in candidates[:: math.ceil(len(candidates) / _MAX_TASKS_PER_TYPE)]:
            if shortened := task.scale_duration(_MAX_TASK_COST / max(task.cost, _MAX_TASK_COST)):
                benchmarks.setdefault(task_type, []).append(shortened)
    return benchmarks


def measure_throughput(tasks: Sequence[Task[Any]], seconds: float) -> tuple[float, float]:
    """Run `tasks` cyclically for at least `seconds`. Return the message-hops and their seconds."""
    message_hops = total_seconds = 0.0
    for task in cycle(tasks):
        result, elapsed = time_call(task.run)
        if elapsed:
            message_hops += result.message_hops
            total_seconds += elapsed
        if total_seconds >= seconds:
            break
    return message_hops, total_seconds


def time_call[T](function: Callable[[], T]) -> tuple[T, float]:
    """Return `function()` and its wall time in seconds, or 0 if it compiled or loaded a kernel."""
    with event.install_recorder("numba:compiler_lock") as recorder:
        start_time = time.perf_counter()
        return function(), 0.0 if recorder.buffer else time.perf_counter() - start_time
