"""The workload that a burst finds on arrival, which is the wait of its first message.

With service moments s1, s2, s3, and bursts that put a mean of n messages before a given one,
a burst that arrives at an unlimited FIFO queue of load rho finds a workload with the moments

    V  = sum rate (s2 + 2 n s1^2) / (2 (1 - rho))                        (Pollaczek, Khinchine)
    V2 = 2 V^2 + sum rate (s3 + 6 n s1 s2 + 6 n^2 s1^3) / (3 (1 - rho))                (Takacs)

Arrays are by element and traffic class. Results have an extra leading axis: the workload's first
three moments, and the probability that it is positive.
"""

import numpy as np

from netstrata.analysis.queueing.finite_buffer import FiniteBufferApproximation
from netstrata.analysis.queueing.service_sharing import ServiceSharing
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.numerics import MIN_DENOMINATOR
from netstrata.network.components import SCHEDULERS
from netstrata.network.elements import Elements

MIN_IDLE_FRACTION = 1e-9  # below this, an unlimited queue counts as unstable


def compute_unlimited_workload(
    elements: Elements,
    sharing: ServiceSharing,
    rates: FloatArray,
    service_moments: FloatArray,
    n: FloatArray,
) -> FloatArray:
    """Compute the workload as if every buffer were unlimited.

    Args:
        elements: The links and nodes.
        sharing: The load and speed of each queue.
        rates: Arrival rates, in messages/s.
        service_moments: s1, s2 and s3, on a leading axis.
        n: Mean number of messages before a given one in its burst.
    """
    s1, s2, s3 = service_moments
    class_load = rates * s1
    load = class_load.sum(axis=1, keepdims=True)
    spare_speed = np.maximum(sharing.speed - sharing.load, MIN_IDLE_FRACTION)
    mean = sharing.residual_work_numerator / (2 * sharing.speed * spare_speed)

    # Kleinrock's conservation law: the load-weighted mean over the queues is that of FIFO.
    second_order_sum = (rates * (s2 + 2 * n * s1**2)).sum(axis=1, keepdims=True)
    fifo_mean = second_order_sum / (2 * np.maximum(1 - load, MIN_IDLE_FRACTION))
    weighted_sum = (class_load * mean).sum(axis=1, keepdims=True)
    weighted_mean = weighted_sum / (load + MIN_DENOMINATOR) + MIN_DENOMINATOR
    is_normalized = SCHEDULERS.get_flags("normalizes_workload", elements.discipline)[:, None]
    mean = np.where(is_normalized & (load < 1), mean * (fifo_mean / weighted_mean), mean)

    third_order_sum = (rates * (s3 + 6 * n * s1 * s2 + 6 * n**2 * s1**3)).sum(axis=1, keepdims=True)
    second_moment = 2 * mean**2 + third_order_sum / (3 * sharing.speed**2 * spare_speed)
    probability = np.minimum(load, 1) * np.ones_like(mean)
    return np.array([mean, second_moment, estimate_third_moment(mean, second_moment), probability])


def compute_finite_workload(
    finite_buffer: FiniteBufferApproximation,
    sharing: ServiceSharing,
    rates: FloatArray,
    service_moments: FloatArray,
    is_finite: BoolArray,
) -> FloatArray:
    """Compute the workload that admitted messages find at the elements with a finite buffer.

    Args:
        finite_buffer: The approximation of each queue.
        sharing: The load and speed of each queue.
        rates: Arrival rates, in messages/s.
        service_moments: s1, s2 and s3, on a leading axis.
        is_finite: The mask of those elements. The result has only their rows.
    """
    rates = rates[is_finite]
    s1, s2, s3 = service_moments[:, is_finite]
    load = (rates * s1).sum(axis=1, keepdims=True)
    utilization = np.minimum(load, 1)
    moments, probability = finite_buffer.select_rows(is_finite).compute_wait_moments()

    # A message that finds its own queue empty still waits for another queue's residual service.
    other_fraction = np.maximum(utilization - sharing.load[is_finite], 0) / (load + MIN_DENOMINATOR)
    residual = np.array([(rates * s2).sum(axis=1) / 2, (rates * s3).sum(axis=1) / 3])
    moments[:2] += other_fraction * residual[..., None] / np.maximum(load, 1)
    return np.array([*moments, np.maximum(probability, other_fraction * utilization)])


def estimate_third_moment(mean: FloatArray, second_moment: FloatArray) -> FloatArray:
    """Estimate it from `mean` and `second_moment`, for a time that is either 0 or exponential."""
    return 1.5 * second_moment**2 / (mean + MIN_DENOMINATOR)
