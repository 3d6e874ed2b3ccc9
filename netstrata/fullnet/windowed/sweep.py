"""The main loop: sweeps over the processes, each of which has its own clock.

A sweep visits only the processes within one step of the earliest clock. So an element whose inputs
have long delays is visited less often, and serves more messages per visit.
"""

import numpy as np

from netstrata.common.jit import jit_inline, jit_without_refcount
from netstrata.common.prefetch import prefetch_address
from netstrata.fullnet.windowed.generation import MAX_GENERATED_COUNT, generate_messages
from netstrata.fullnet.windowed.layout import NO_ELEMENT
from netstrata.fullnet.windowed.merging import merge_inputs
from netstrata.fullnet.windowed.service import serve_by_recursion, serve_explicit_queue
from netstrata.fullnet.windowed.state import WindowedState, has_pool_space
from netstrata.fullnet.windowed.turn_buffers import bound_arrival_count, release_messages

_MAX_WORK_PER_CALL = 1 << 22  # message-hops and visits; bounds the latency of Ctrl-C
_PREFETCHED_SLOT_COUNT = 16


@jit_inline
def _try_visit_generator(state: WindowedState, row: int, end_time: float) -> bool:
    control = state.control[0]
    if not has_pool_space(state, row, MAX_GENERATED_COUNT):
        return False
    horizon = min(control["sweep_start"] + 2 * control["window"], end_time)
    state.clocks[row] = generate_messages(state, state.processes[row], horizon)
    return True


@jit_inline
def _try_visit_element(state: WindowedState, row: int, max_horizon: float) -> bool:
    """Advance the process `row` to its horizon, or return False if an array is too short."""
    control = state.control[0]
    process = state.processes[row]
    horizon = max_horizon
    for index in range(process["first_input"], process["input_end"]):
        turn = state.turns[index]
        horizon = min(horizon, state.clocks[turn["producer"]] + turn["delay"])
        for offset in range(_PREFETCHED_SLOT_COUNT):
            prefetch_address(state.pool, turn["head"] + offset)
    if horizon <= state.clocks[row]:
        return True
    has_explicit_queue = state.stations[process["element"]]["has_explicit_queue"]
    last_input = process["input_end"] - 1
    start, end = merge_inputs(state, process, last_input + has_explicit_queue, horizon)
    if has_explicit_queue:
        max_count = end - start + control["queued_count"]
    else:
        max_count = end - start + bound_arrival_count(state.turns[last_input], state.pool, horizon)
    control["required_entries"] = has_explicit_queue * (max_count + 1)
    control["required_completions"] = max_count
    if (
        not has_pool_space(state, row, max_count)
        or control["required_keys"] > len(state.keys)
        or control["required_entries"] > len(state.queue_entries)
        or control["completion_count"] + max_count > len(state.completion_log)
    ):
        return False
    if has_explicit_queue:
        serve_explicit_queue(state, process, start, end, horizon)
    else:
        serve_by_recursion(state, process, start, horizon)
    for index in range(process["first_input"], process["input_end"]):
        release_messages(state.turns[index], state.next_heads[index])
    state.clocks[row] = horizon
    return True


@jit_without_refcount
def run_sweeps(state: WindowedState, end_time: float) -> bool:
    """Clear the completion log of `state`, and process the events before `end_time` (s).

    Returns:
        True if `end_time` was reached; False after a full log, a full array or the work limit.
    """
    control = state.control[0]
    control["completion_count"] = 0
    work_limit = control["message_hops"] + _MAX_WORK_PER_CALL
    while control["message_hops"] < work_limit:
        if control["next_process"] == 0:
            control["sweep_start"] = np.inf
            for clock in state.clocks:
                control["sweep_start"] = min(control["sweep_start"], clock)
            if control["sweep_start"] >= end_time:
                return True
        due_time = min(control["sweep_start"] + control["step"], end_time)
        max_horizon = min(control["sweep_start"] + control["window"], end_time)
        for row in range(control["next_process"], len(state.processes)):
            control["next_process"] = row
            if state.processes[row]["element"] == NO_ELEMENT:
                is_due = state.clocks[row] < max_horizon
                if is_due and not _try_visit_generator(state, row, end_time):
                    return False
            elif state.clocks[row] < due_time and not _try_visit_element(state, row, max_horizon):
                return False
        control["next_process"] = 0
        work_limit -= len(state.processes)
    return False
