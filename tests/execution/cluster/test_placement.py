"""Assignment of task batches to workers."""

from types import SimpleNamespace

import pytest

from netstrata.execution.cluster.placement import assign_task_batches
from netstrata.execution.cluster.throughput import ThroughputModel
from netstrata.execution.cluster.worker_registry import Worker


def test_tasks_are_assigned_in_proportion_to_speed_and_threads():
    task_types = ["channel", "pilot"]
    throughput = ThroughputModel()
    for task_type in task_types:
        throughput.record_timing(task_type, "slow", 100, 1)
        throughput.record_timing(task_type, "fast", 300, 1)
    tasks = [SimpleNamespace(task_type=task_type, cost=1) for task_type in task_types * 250]
    workers = [Worker("slow", "", 2), Worker("fast", "", 1)]
    assignments = assign_task_batches(tasks, workers, throughput)
    assert [sum(batch.cost for batch in each.batches) for each in assignments] == [200, 300]
    assert [each.seconds for each in assignments] == pytest.approx([1, 1])

    batches = [batch for each in assignments for batch in each.batches]
    assert sorted(index for batch in batches for index in batch.task_indices) == list(range(500))
    for batch in batches:
        assert {tasks[index].task_type for index in batch.task_indices} == {batch.task_type}
    assert 10 < len(batches) < 40
