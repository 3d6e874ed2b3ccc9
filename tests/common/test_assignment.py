from itertools import permutations

import numpy as np
import pytest

from netstrata.common.assignment import assign_tasks, match_bottleneck


@pytest.mark.parametrize("seed", range(20))
def test_bottleneck_matching_equals_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(1, 6))
    times = rng.integers(1, 12, (row_count, row_count + rng.integers(2))).astype(float)

    def compute_objective(columns):
        chosen = times[np.arange(row_count), list(columns)]
        return chosen.max(), chosen.sum()

    matching = match_bottleneck(times)
    assert len(set(matching)) == row_count
    assert compute_objective(matching) == min(
        map(compute_objective, permutations(range(times.shape[1]), row_count))
    )


def test_task_counts_are_proportional_to_speeds():
    assignment = assign_tasks(np.full(40, 3.0), np.array([3.0, 1.0]))
    assert np.bincount(assignment.worker).tolist() == [30, 10]
    assert assignment.makespan == 30


def test_straggler_gets_no_tasks():
    assert assign_tasks(np.ones(3), np.array([0.01, 1.0])).worker.tolist() == [1, 1, 1]


def test_per_task_speeds_select_the_fastest_worker():
    speeds = np.array([[1.0, 1.5], [1.5, 1.0]])
    assert assign_tasks(np.ones(2), speeds).worker.tolist() == [1, 0]


@pytest.mark.parametrize("worker_count", [1, 3, 16])
def test_makespan_is_near_the_lower_bound(worker_count):
    rng = np.random.default_rng(worker_count)
    costs, speeds = rng.lognormal(size=40 * worker_count), rng.uniform(0.2, 1, worker_count)
    assignment = assign_tasks(costs, speeds)
    assert assignment.busy_seconds == pytest.approx(np.bincount(assignment.worker, costs) / speeds)
    assert assignment.makespan < 1.03 * costs.sum() / speeds.sum()


def test_makespan_of_no_tasks_is_zero():
    assert assign_tasks(np.zeros(0), np.ones(2)).makespan == 0
