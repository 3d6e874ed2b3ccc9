"""Strict non-preemptive priority: serve the first nonempty queue."""

import numpy as np

from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.jit import jit_inline
from netstrata.network.components import SCHEDULERS, ClassLoads, Scheduler
from netstrata.network.study import PRIORITY


@jit_inline
def _get_queue_rank(queue: np.void, head: np.void) -> float:
    return float(head["queue"])


def _approximate_sharing(loads: ClassLoads) -> tuple[FloatArray, BoolArray]:
    """Give a queue the speed that the higher priorities leave, which is Cobham's formula."""
    priorities = loads.priorities
    return 1 - loads.load @ (priorities[:, None] < priorities), priorities[:, None] >= priorities


def _guarantee_service(queue: int, weights: FloatArray) -> tuple[float, BoolArray]:
    return 0.0, np.arange(weights.shape[1]) < queue


SCHEDULERS.register_component(
    Scheduler(
        name="priority",
        code=PRIORITY,
        compute_rank=_get_queue_rank,
        approximate_sharing=_approximate_sharing,
        guarantee_service=_guarantee_service,
    )
)
