"""Makespan minimization: the assignment of tasks to workers of different speeds."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from netstrata.common.arrays import FloatArray, IntArray


class Assignment(NamedTuple):
    """An assignment of tasks to workers.

    Attributes:
        worker: The worker index of each task.
        busy_seconds: The predicted total run time of each worker.
    """

    worker: IntArray
    busy_seconds: FloatArray

    @property
    def makespan(self) -> float:
        """The predicted completion time of the last worker, in seconds."""
        return float(self.busy_seconds.max())


def match_bottleneck(times: FloatArray) -> IntArray:
    """Solve the linear bottleneck assignment problem, and return each row's column.

    Of the matchings that minimize the maximum time, this one has the minimum total time.

    Args:
        times: The cost matrix, with no more rows than columns.
    """

    def is_feasible(limit: float) -> bool:
        exceeds_limit = times > limit
        return not exceeds_limit[linear_sum_assignment(exceeds_limit)].any()

    limits = np.unique(times[times >= times.min(axis=1).max()])
    limit = limits[bisect_left(limits, True, hi=len(limits) - 1, key=is_feasible)]
    return linear_sum_assignment(np.where(times > limit, np.inf, times))[1]


def assign_tasks(costs: FloatArray, speeds: FloatArray) -> Assignment:
    """Assign tasks in rounds of bottleneck matching, the longest task first.

    A round excludes a worker if another could finish two tasks before it finished one, so a slow
    worker may get no task. For exactly one task per worker, use `match_bottleneck`.

    Args:
        costs: The cost of each task, in any unit.
        speeds: Cost per second, with shape (worker_count,) or (task_count, worker_count).
    """
    times = np.asarray(costs, float)[:, None] / np.asarray(speeds, float)
    worker = np.empty(len(times), int)
    busy_seconds = np.zeros(times.shape[1])
    pending = np.argsort(-times.min(axis=1), kind="stable")
    while len(pending):
        longest = times[pending[0]]
        eligible = np.flatnonzero(busy_seconds + longest <= (busy_seconds + 2 * longest).min())
        tasks, pending = np.split(pending, [len(eligible)])
        chosen = eligible[match_bottleneck(busy_seconds[eligible] + times[tasks][:, eligible])]
        worker[tasks] = chosen
        busy_seconds[chosen] += times[tasks, chosen]
    return Assignment(worker, busy_seconds)
