"""Assignment of a round's tasks to workers, in batches."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from netstrata.common.assignment import assign_tasks
from netstrata.execution.cluster.throughput import ThroughputModel
from netstrata.execution.cluster.worker_registry import Worker
from netstrata.execution.tasks import Task

# Long enough to amortize Dask's milliseconds per task, and short enough for work stealing.
_MAX_BATCH_SECONDS = 0.15


@dataclass(eq=False)
class TaskBatch:
    """Tasks that are submitted as one Dask task.

    Attributes:
        task_type: Their common type.
        address: The preferred worker.
        task_indices: Their indices in the round.
        cost: Their expected message-hops.
        seconds: Their predicted duration.
    """

    task_type: str
    address: str
    task_indices: list[int] = field(default_factory=list)
    cost: float = 0.0
    seconds: float = 0.0


class WorkerAssignment(NamedTuple):
    """One worker's part of a round.

    Attributes:
        worker: The worker.
        batches: Its tasks, longest first.
        seconds: Predicted duration on its busiest thread.
        speed: Message-hops per second and thread, on the round's mix of task types.
    """

    worker: Worker
    batches: list[TaskBatch]
    seconds: float
    speed: float


def assign_task_batches(
    tasks: Sequence[Task[Any]], workers: Sequence[Worker], throughput: ThroughputModel
) -> list[WorkerAssignment]:
    """Return each worker's assignment, by bottleneck matching of tasks to threads.

    Args:
        tasks: The tasks of one round.
        workers: The workers, each of whose threads is one processor in the matching.
        throughput: Their speeds.
    """
    worker_of_thread = np.repeat(np.arange(len(workers)), [each.thread_count for each in workers])
    costs = np.array([task.cost for task in tasks])
    task_types = [task.task_type for task in tasks]
    speeds = throughput.estimate_speeds(task_types, [worker.address for worker in workers])
    placement = assign_tasks(costs, speeds[:, worker_of_thread])
    seconds = costs / speeds[np.arange(len(tasks)), worker_of_thread[placement.worker]]
    mean_speeds = costs.sum() / (costs @ (1 / speeds))

    batches: dict[str, list[TaskBatch]] = defaultdict(list)
    open_batches: dict[tuple[int, str], TaskBatch] = {}
    for index in np.argsort(-seconds, kind="stable").tolist():
        thread = int(placement.worker[index])
        task_type = task_types[index]
        batch = open_batches.get((thread, task_type))
        if batch is None or batch.seconds + seconds[index] > _MAX_BATCH_SECONDS:
            address = workers[worker_of_thread[thread]].address
            batch = open_batches[thread, task_type] = TaskBatch(task_type, address)
            batches[address].append(batch)
        batch.task_indices.append(index)
        batch.cost += costs[index]
        batch.seconds += seconds[index]
    return [
        WorkerAssignment(
            worker=worker,
            batches=batches[worker.address],
            seconds=float(placement.busy_seconds[worker_of_thread == index].max()),
            speed=mean_speeds[index],
        )
        for index, worker in enumerate(workers)
    ]
