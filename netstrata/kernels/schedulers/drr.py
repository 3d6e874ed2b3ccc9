"""Deficit round robin: in each round, a queue may send its quantum plus its unused deficit."""

import numpy as np

from netstrata.common.arrays import FloatArray, RecordArray
from netstrata.common.jit import jit_inline
from netstrata.kernels.schedulers.wfq import approximate_fair_sharing, guarantee_fair_share
from netstrata.kernels.scheduling import NULL_SLOT, TIE_TOLERANCE
from netstrata.network.components import SCHEDULERS, Scheduler
from netstrata.network.study import DRR


@jit_inline
def _append_to_round(station: np.void, queue: np.void) -> None:
    station["last_round_sequence"] += 1
    queue["round_sequence"] = station["last_round_sequence"]
    queue["has_quantum"] = False


@jit_inline
def _activate_queue(station: np.void, queues: RecordArray, entry: np.void) -> None:
    queue = queues[entry["queue"]]
    if queue["head"] == NULL_SLOT:
        queue["deficit"] = 0
        _append_to_round(station, queue)


@jit_inline
def _get_round_sequence(queue: np.void, head: np.void) -> float:
    return queue["round_sequence"]


@jit_inline
def _try_charge_deficit(station: np.void, queue: np.void, head: np.void) -> bool:
    if not queue["has_quantum"]:
        queue["deficit"] += queue["weight"]
        queue["has_quantum"] = True
    if head["service_time"] > queue["deficit"] + TIE_TOLERANCE * queue["weight"]:
        _append_to_round(station, queue)
        return False
    queue["deficit"] -= head["service_time"]
    return True


def _compute_quanta(
    weights: FloatArray, mean_size: float, seconds_per_byte: FloatArray
) -> FloatArray:
    """Compute quanta in seconds. The queue of least weight gets one message of mean size."""
    return weights / weights.min(axis=1, keepdims=True) * mean_size * seconds_per_byte[:, None]


SCHEDULERS.register_component(
    Scheduler(
        name="drr",
        code=DRR,
        compute_rank=_get_round_sequence,
        on_enqueue=_activate_queue,
        try_dequeue=_try_charge_deficit,
        station_fields={"last_round_sequence": "f8"},
        queue_fields={"deficit": "f8", "round_sequence": "f8", "has_quantum": "?"},
        uses_weights=True,
        scale_weights=_compute_quanta,
        approximate_sharing=approximate_fair_sharing,
        normalizes_workload=True,
        guarantee_service=guarantee_fair_share,
    )
)
