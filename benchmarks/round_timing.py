"""The time that a solver spends running tasks."""

import time
from unittest import mock

from netstrata.execution.runner import TaskRunner


def time_rounds(solve):
    """Return `solve()`, and the seconds that it spent in `TaskRunner.run_round`."""
    run_round = TaskRunner.run_round
    durations = []

    def time_round(*arguments):
        start_time = time.perf_counter()
        results = run_round(*arguments)
        durations.append(time.perf_counter() - start_time)
        return results

    with mock.patch.object(TaskRunner, "run_round", time_round):
        return solve(), sum(durations)
