"""First in, first out: all traffic classes join one queue."""

import numpy as np

from netstrata.common.jit import jit_inline
from netstrata.network.components import SCHEDULERS, ClassLoads, Scheduler
from netstrata.network.study import FIFO


@jit_inline
def _get_arrival_time(queue: np.void, head: np.void) -> float:
    return head["arrival_time"]


def _approximate_sharing(loads: ClassLoads) -> tuple[float, bool]:
    """Give the one queue the full speed, which is the Pollaczek-Khinchine formula."""
    return 1.0, True


SCHEDULERS.register_component(
    Scheduler(
        name="fifo",
        code=FIFO,
        compute_rank=_get_arrival_time,
        has_multiple_queues=False,
        approximate_sharing=_approximate_sharing,
    )
)
