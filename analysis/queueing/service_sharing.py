"""How the queues of one element share its server. Arrays are by element and traffic class.

Each queue is approximated as a FIFO queue served at a fraction a of the element's speed, so the
denominator of its mean workload V (see `workload`) is 2 a (a - rho). The scheduler supplies a.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.numerics import MIN_DENOMINATOR
from netstrata.network.components import SCHEDULERS, ClassLoads
from netstrata.network.elements import Elements
from netstrata.network.study import TrafficClass

_MIN_SPEED = 0.02  # keeps the metrics of a starved queue finite
_MAX_CLASS_PAIR_COUNT = 1 << 22  # bounds a scheduler's arrays of shape (element, class, class)


class ServiceSharing(NamedTuple):
    """The queue that each traffic class joins.

    Attributes:
        load: Its offered load, rho.
        speed: The fraction a of the element's speed that is available to it.
        residual_work_numerator: The numerator of its mean workload V, in seconds.
    """

    load: FloatArray
    speed: FloatArray
    residual_work_numerator: FloatArray


def approximate_service_sharing(
    elements: Elements,
    traffic: Sequence[TrafficClass],
    rates: FloatArray,
    service_moments: FloatArray,
    batch_position: FloatArray,
) -> ServiceSharing:
    """Apply each element's scheduler approximation.

    Args:
        elements: The links and nodes.
        traffic: The traffic classes.
        rates: Arrival rates, in messages/s.
        service_moments: The first three moments of the service time, on a leading axis.
        batch_position: Mean number of messages before a given one in its burst.
    """
    s1, s2, _ = service_moments
    load = rates * s1
    queue_load = sum_by_queue(elements, traffic, load)
    inputs = (load, queue_load, s1, elements.queue_weights)
    priorities = _get_priorities(traffic)
    class_burst_work = 2 * rates * batch_position * s1**2
    speed = np.ones_like(load)
    # Every class waits for the message in service, but only for some classes' whole bursts.
    burst_work = np.zeros_like(load)
    chunk_size = max(_MAX_CLASS_PAIR_COUNT // len(traffic) ** 2, 1)
    for scheduler in SCHEDULERS.list_used(elements.discipline):
        used = np.flatnonzero(elements.discipline == scheduler.code)
        for rows in np.split(used, range(chunk_size, len(used), chunk_size)):
            loads = ClassLoads._make([*(array[rows] for array in inputs), priorities])
            speed[rows], waits_for_burst = scheduler.approximate_sharing(loads)
            if class_burst_work[rows].any():
                burst_work[rows] = (waits_for_burst * class_burst_work[rows, None]).sum(axis=2)
    overload = np.maximum(load.sum(axis=1), 1)[:, None]
    numerator = (rates * s2).sum(axis=1)[:, None] / overload + burst_work / overload
    return ServiceSharing(
        queue_load, np.maximum(speed, _MIN_SPEED), np.maximum(numerator, MIN_DENOMINATOR)
    )


def sum_by_queue(
    elements: Elements, traffic: Sequence[TrafficClass], values: FloatArray
) -> FloatArray:
    """For each class of `traffic` at `elements`, sum `values` over the classes in its queue."""
    priorities = _get_priorities(traffic)
    queue_sums = values @ (priorities[:, None] == priorities)
    return np.where(elements.has_multiple_queues[:, None], queue_sums, values.sum(axis=1)[:, None])


def _get_priorities(traffic: Sequence[TrafficClass]) -> IntArray:
    return np.array([traffic_class.priority for traffic_class in traffic])
