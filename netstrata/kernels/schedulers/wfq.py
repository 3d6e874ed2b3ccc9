"""Weighted fair queueing: serve in order of finish time under generalized processor sharing."""

import numpy as np

from netstrata.common.arrays import BoolArray, FloatArray, RecordArray
from netstrata.common.jit import jit_inline
from netstrata.network.components import SCHEDULERS, ClassLoads, Scheduler
from netstrata.network.study import WFQ


@jit_inline
def _assign_finish_tag(station: np.void, queues: RecordArray, entry: np.void) -> None:
    """Advance the fluid system's virtual time to the arrival, and tag `entry` with its finish."""
    elapsed = entry["arrival_time"] - station["last_update_time"]
    station["last_update_time"] = entry["arrival_time"]
    first = station["first_queue"]
    while elapsed > 0:
        active_weight = 0.0
        next_finish = np.inf
        active_count = 0
        for position in range(first, first + station["active_count"]):  # compacts the active set
            offset = queues[position]["active_offset"]
            queue = queues[first + offset]
            queue["is_active"] = queue["last_finish"] > station["virtual_time"]
            if queue["is_active"]:
                queues[first + active_count]["active_offset"] = offset
                active_count += 1
                active_weight += queue["weight"]
                next_finish = min(next_finish, queue["last_finish"])
        station["active_count"] = active_count
        if active_count == 0:
            break
        virtual_time = min(next_finish, station["virtual_time"] + elapsed / active_weight)
        if virtual_time == next_finish:
            elapsed -= (virtual_time - station["virtual_time"]) * active_weight
        else:
            elapsed = 0.0
        station["virtual_time"] = virtual_time
    queue = queues[entry["queue"]]
    if not queue["is_active"]:
        queue["is_active"] = True
        queues[first + station["active_count"]]["active_offset"] = entry["queue"] - first
        station["active_count"] += 1
    start_tag = max(queue["last_finish"], station["virtual_time"])
    entry["tag"] = queue["last_finish"] = start_tag + entry["service_time"] / queue["weight"]


@jit_inline
def _get_finish_tag(queue: np.void, head: np.void) -> float:
    return head["tag"]


def approximate_fair_sharing(loads: ClassLoads) -> tuple[FloatArray, BoolArray]:
    """Give each queue of `loads` its weighted max-min fair speed, as if it were always backlogged.

    This is a heuristic. A class waits for whole bursts in its own queue and in the underloaded
    ones, which need less than their fair speed.
    """
    same_queue = loads.priorities[:, None] == loads.priorities
    class_fraction = 1 / same_queue.sum(axis=0)  # counts a queue once, however many classes join it
    saturation_level = loads.queue_load / loads.weights
    order = np.argsort(saturation_level, axis=1)
    # The loads and the weights of the k classes of lowest saturation level, for each k from 0.
    load_sums, weight_sums = (
        np.pad(np.take_along_axis(values * class_fraction, order, 1).cumsum(1), ((0, 0), (1, 0)))
        for values in (loads.queue_load, loads.weights)
    )
    sorted_levels = np.take_along_axis(saturation_level, order, 1)
    fair_level = np.ones_like(loads.weights) / weight_sums[:, -1:]
    for _ in range(len(same_queue)):  # water filling: the level rises until it is a fixed point
        counts = np.array(list(map(np.searchsorted, sorted_levels, fair_level)))
        includes_own = saturation_level < fair_level
        speed = 1 - np.take_along_axis(load_sums, counts, 1) + includes_own * loads.queue_load
        weight = weight_sums[:, -1:] - np.take_along_axis(weight_sums, counts, 1)
        next_level = speed / (weight + includes_own * loads.weights)
        if (next_level <= fair_level).all():
            break
        fair_level = np.maximum(fair_level, next_level)
    is_underloaded = saturation_level[:, None, :] < fair_level[..., None]
    return loads.weights * fair_level, is_underloaded | same_queue


def guarantee_fair_share(queue: int, weights: FloatArray) -> tuple[FloatArray, bool]:
    """Guarantee `queue` its fraction of `weights`, which are by element and queue."""
    return weights[:, queue] / weights.sum(axis=1), True


SCHEDULERS.register_component(
    Scheduler(
        name="wfq",
        code=WFQ,
        compute_rank=_get_finish_tag,
        on_enqueue=_assign_finish_tag,
        station_fields={"virtual_time": "f8", "last_update_time": "f8", "active_count": "i4"},
        # `active_offset` of the first `active_count` queues lists those active in the fluid system.
        queue_fields={"last_finish": "f8", "active_offset": "i4", "is_active": "?"},
        uses_weights=True,
        approximate_sharing=approximate_fair_sharing,
        normalizes_workload=True,
        guarantee_service=guarantee_fair_share,
    )
)
