"""The speed of each task type on each worker, in message-hops per second and thread."""

import math
import time
from collections.abc import Sequence
from statistics import geometric_mean

import numpy as np

from netstrata.common.arrays import FloatArray

_DEFAULT_SPEED = 1e7
# In seconds of task time. A desktop's speed drops when its owner starts to use it.
_DECAY_TIME = 3.0


class ThroughputModel:
    """Exponentially weighted moving averages of speed, by task type and worker address."""

    def __init__(self) -> None:
        self._timings: dict[tuple[str, str], tuple[float, float]] = {}
        self._update_times: dict[tuple[str, str], float] = {}

    def get_timing_age(self, task_type: str, address: str) -> float:
        """Return the seconds since `task_type` was timed at `address`, or infinity."""
        return time.monotonic() - self._update_times.get((task_type, address), -math.inf)

    def discard_timing(self, task_type: str, address: str) -> None:
        """Reset the average of `task_type` at `address`."""
        self._timings.pop((task_type, address), None)

    def record_timing(self, task_type: str, address: str, cost: float, seconds: float) -> None:
        """Add a timing to the moving average, unless `cost` or `seconds` is 0.

        Args:
            task_type: The type of the tasks that ran.
            address: The worker that ran them.
            cost: Their message-hops.
            seconds: Their wall time.
        """
        if cost > 0 and seconds > 0:
            key = task_type, address
            old_cost, old_seconds = self._timings.get(key, (0, 0))
            decay = math.exp(-seconds / _DECAY_TIME)
            self._timings[key] = decay * old_cost + cost, decay * old_seconds + seconds
            self._update_times[key] = time.monotonic()

    def estimate_speeds(self, task_types: Sequence[str], addresses: Sequence[str]) -> FloatArray:
        """Return the speeds with a row for each of `task_types`, a column for each of `addresses`.

        An untimed pair gets the task type's mean speed times the worker's mean relative speed.
        """
        measured = {key: cost / seconds for key, (cost, seconds) in self._timings.items()}
        mean_speeds = {
            task_type: geometric_mean(
                [measured[key] for key in measured if key[0] == task_type] or [_DEFAULT_SPEED]
            )
            for task_type in {*task_types, *(task_type for task_type, _ in measured)}
        }

        def estimate_speed(task_type: str, address: str) -> float:
            if (task_type, address) in measured:
                return measured[task_type, address]
            ratios = [
                measured[other_type, address] / mean_speed
                for other_type, mean_speed in mean_speeds.items()
                if (other_type, address) in measured
            ]
            return mean_speeds[task_type] * geometric_mean(ratios or [1])

        rows = {
            task_type: [estimate_speed(task_type, address) for address in addresses]
            for task_type in mean_speeds
        }
        return np.array([rows[task_type] for task_type in task_types]).reshape(-1, len(addresses))
