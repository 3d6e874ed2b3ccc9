"""The merge of an element's input turns into one sequence of keys, by time and then message ID.

A run is a sorted range of `state.keys`, between a sentinel at -inf and one at +inf.
"""

import numpy as np

from netstrata.common.arrays import Index, RecordArray
from netstrata.common.jit import jit_inline
from netstrata.common.prefetch import prefetch_address
from netstrata.common.record_copy import copy_record
from netstrata.fullnet.windowed.state import WindowedState, find_prefix_cell, get_first_prefix_cell
from netstrata.fullnet.windowed.turn_buffers import bound_arrival_count

_ONE = np.uint64(1)
_SENTINEL_COUNT = 2
_READ_PREFETCH_DISTANCE = 16  # slots


@jit_inline
def _close_run(state: WindowedState, run: int, start: np.uint64, end: np.uint64) -> np.uint64:
    """Record the keys from `start` to `end` as `run`, and return the start of the next run."""
    state.keys[start - _ONE]["time"] = -np.inf
    state.keys[end]["time"] = np.inf
    state.runs[run, 0] = start
    state.runs[run, 1] = end
    return end + np.uint64(_SENTINEL_COUNT)


@jit_inline
def _has_key_space(state: WindowedState, start: np.uint64, count: Index) -> bool:
    state.control[0]["required_keys"] = np.int64(start) + np.int64(count) + _SENTINEL_COUNT
    return state.control[0]["required_keys"] <= len(state.keys)


@jit_inline
def prefetch_lookups(state: WindowedState, first_cell: Index, message: np.void) -> None:
    """Prefetch the next edge of `message`, and its prefix tally in the row from `first_cell`."""
    prefetch_address(state.edges, message["next_edge"])
    if len(state.prefix_tallies):
        prefetch_address(state.prefix_tallies, find_prefix_cell(first_cell, message))


@jit_inline
def _gather_keys(
    state: WindowedState, process: np.void, turn_index: int, horizon: float, start: np.uint64
) -> np.uint64:
    """Write the keys of a turn's messages before `horizon` from `start` on; return their end."""
    turn = state.turns[turn_index]
    slot = np.uint64(turn["head"])
    tail = np.uint64(turn["tail"])
    limit = np.uint64(turn["limit"])
    first_cell = get_first_prefix_cell(state, process)
    end = start
    while slot != tail and state.pool[slot]["time"] < horizon:
        state.keys[end]["time"] = state.pool[slot]["time"]
        state.keys[end]["slot"] = slot
        prefetch_address(state.pool, slot + np.uint64(_READ_PREFETCH_DISTANCE))
        prefetch_lookups(state, first_cell, state.pool[slot])
        end += _ONE
        slot += _ONE
        if slot == limit:
            slot = np.uint64(turn["start"])
    state.next_heads[turn_index] = slot
    return end


@jit_inline
def _merge_runs(state: WindowedState, first: int, second: int, start: np.uint64) -> bool:
    """Merge two runs to the keys from `start` on, and return whether they have a common time.

    The loop is branchless, and works from both ends to overlap two chains of dependent loads.
    """
    keys = state.keys
    low_a = state.runs[first, 0]
    low_b = state.runs[second, 0]
    high_a = state.runs[first, 1] - _ONE
    high_b = state.runs[second, 1] - _ONE
    low = start
    high = start + (high_a - low_a) + (high_b - low_b) + _ONE
    has_tie = False
    while low <= high:
        time_a = keys[low_a]["time"]
        time_b = keys[low_b]["time"]
        is_b = time_b < time_a
        has_tie |= time_a == time_b
        copy_record(keys[low_b if is_b else low_a], keys[low])
        low_b += np.uint64(is_b)
        low_a += np.uint64(not is_b)
        time_a = keys[high_a]["time"]
        time_b = keys[high_b]["time"]
        is_a = time_b < time_a
        has_tie |= time_a == time_b
        copy_record(keys[high_a if is_a else high_b], keys[high])
        high_a -= np.uint64(is_a)
        high_b -= np.uint64(not is_a)
        low += _ONE
        high -= _ONE
    return has_tie


@jit_inline
def _sort_ties(keys: RecordArray, pool: RecordArray, start: int, end: int) -> None:
    """Sort the keys of equal time by message ID, with an insertion sort."""
    for index in range(start + 1, end):
        time = keys[index]["time"]
        slot = keys[index]["slot"]
        previous = index - 1
        while (
            keys[previous]["time"] == time and pool[keys[previous]["slot"]]["id"] > pool[slot]["id"]
        ):
            keys[previous + 1]["slot"] = keys[previous]["slot"]
            previous -= 1
        keys[previous + 1]["slot"] = slot


@jit_inline
def _get_run_length(state: WindowedState, run: int) -> np.uint64:
    return state.runs[run, 1] - state.runs[run, 0]


@jit_inline
def _select_run(
    state: WindowedState, next_input: int, input_end: int, next_merged: int, merged_end: int
) -> tuple[int, int, int]:
    """Pop the shorter head of two queues of runs. Return it, `next_input` and `next_merged`."""
    if next_merged == merged_end or (
        next_input < input_end
        and _get_run_length(state, next_input) <= _get_run_length(state, next_merged)
    ):
        return next_input, next_input + 1, next_merged
    return next_merged, next_input, next_merged + 1


@jit_inline
def merge_inputs(
    state: WindowedState, process: np.void, turn_end: int, horizon: float
) -> tuple[int, int]:
    """Sort the arrivals before `horizon` (s) on the turns of `process` up to the index `turn_end`.

    The turns are not modified.

    Returns:
        A range of `state.keys` that precedes a sentinel, unless `required_keys` exceeds its length.
    """
    start = _ONE
    input_end = 0
    for index in range(process["first_input"], turn_end):
        turn = state.turns[index]
        if not _has_key_space(state, start, bound_arrival_count(turn, state.pool, horizon)):
            return 0, 0
        end = _gather_keys(state, process, index, horizon, start)
        if end > start:
            start = _close_run(state, input_end, start, end)
            input_end += 1
    if not input_end:
        state.keys[0]["time"] = np.inf
        return 0, 0
    # Huffman's two-queue order merges the long runs last.
    next_input = 0
    next_merged = input_end
    has_tie = False
    for run in range(input_end, 2 * input_end - 1):
        first, next_input, next_merged = _select_run(state, next_input, input_end, next_merged, run)
        other, next_input, next_merged = _select_run(state, next_input, input_end, next_merged, run)
        count = _get_run_length(state, first) + _get_run_length(state, other)
        if not _has_key_space(state, start, count):
            return 0, 0
        has_tie |= _merge_runs(state, first, other, start)
        start = _close_run(state, run, start, start + count)
    first_key = int(np.int64(state.runs[2 * input_end - 2, 0]))
    key_end = int(np.int64(state.runs[2 * input_end - 2, 1]))
    if has_tie:
        _sort_ties(state.keys, state.pool, first_key, key_end)
    return first_key, key_end
