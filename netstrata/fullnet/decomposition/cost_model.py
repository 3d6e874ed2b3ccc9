"""The cost model of a partition: its thread assignment, synchronization window and speedup.

Costs are in wall-clock seconds per second of simulated time.
"""

from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.assignment import assign_tasks
from netstrata.fullnet.compiled_network import CompiledNetwork
from netstrata.fullnet.decomposition.coupling import CouplingGraph
from netstrata.fullnet.parallel.synchronization import SyncConfig

# Timings on one core. Only their ratios matter, since they scale together with the CPU's speed.
_HOP_SECONDS = 30e-9  # per message-hop, while the working set fits in the CPU cache
_WINDOWED_HOP_SECONDS = 18e-9
_TURN_SECONDS = 60e-9  # per turn and sweep of the windowed engine
_REMOTE_EVENT_SECONDS = 60e-9  # at each of the sender and the receiver
_WINDOW_SECONDS = 200e-6  # per block and window: interpreter overhead, serialized by the GIL
_STATE_SAVING_SECONDS = 15e-9  # per message in flight
_CACHE_CAPACITY = 30_000  # edges, or messages in flight
_CACHE_MISS_EXPONENT = 0.15  # growth of the hop cost with each, beyond _CACHE_CAPACITY
_MAX_WINDOW_HOPS = 8e6  # bounds the memory of remote events
_TYPICAL_PASS_COUNT = 5  # of an optimistic window much longer than the lookahead


class Platform(NamedTuple):
    """The threads that can run blocks, and the cost of communication between them.

    Attributes:
        names: Thread name or worker address, by thread.
        speeds: Speed relative to the fastest, by thread.
        latency: Seconds for an exchange without remote events.
        seconds_per_message: Additional seconds for each remote event.
    """

    names: list[str]
    speeds: FloatArray
    latency: float
    seconds_per_message: float


class PartitionPlan(NamedTuple):
    """A partition, with its fastest predicted configuration.

    Attributes:
        block: Block index, by node of the coupling graph.
        work_fraction: Fraction of the total work, by block.
        thread: Index of the platform's thread, by block.
        sync_config: Window length and lookahead.
        speed_up: Predicted speedup over a sequential run.
    """

    block: IntArray
    work_fraction: FloatArray
    thread: IntArray
    sync_config: SyncConfig
    speed_up: float


def estimate_seconds_per_hop(
    network: CompiledNetwork, core_count: int = 1, lookahead: float = np.inf
) -> float:
    """Estimate the CPU seconds per message-hop of a run that is never rolled back.

    Args:
        network: The whole network, compiled.
        core_count: Number of CPU caches that share it. Default 1.
        lookahead: Maximum seconds between exchanges of the blocks. Default: one block.
    """
    layout = network.windowed_layout
    if not layout or not lookahead:
        return _estimate_event_seconds(network, core_count)
    turn_messages = min(layout.step, lookahead) * network.hop_rate / len(layout.turn_delay)
    return _WINDOWED_HOP_SECONDS + _TURN_SECONDS / turn_messages


def _estimate_event_seconds(network: CompiledNetwork, core_count: int) -> float:
    """Estimate the event engine's CPU seconds per message-hop, in `core_count` caches."""
    edge_count = len((network.windowed_layout or network).edges)
    working_set = np.array([edge_count, network.mean_in_flight_count]) / core_count
    return float(_HOP_SECONDS * np.prod(1 + working_set / _CACHE_CAPACITY) ** _CACHE_MISS_EXPONENT)


def predict_partition_plan(
    coupling: CouplingGraph,
    network: CompiledNetwork,
    platform: Platform,
    block: IntArray,
    sync: str,
) -> PartitionPlan | None:
    """Choose the thread assignment and the window of a partition, and predict its speedup.

    Args:
        coupling: Work by node and traffic by link.
        network: The whole network, compiled.
        platform: Available threads.
        block: Block index, by node of `coupling`.
        sync: "conservative", "optimistic" or "auto".

    Returns:
        None if `sync` is "conservative" and the lookahead is zero.
    """
    is_cut = coupling.find_cut_links(block)
    block_count = block.max() + 1
    rate = coupling.rate[is_cut]
    delay = coupling.delay[is_cut]
    work = np.bincount(block, coupling.work)
    lookahead = float(delay.min(initial=np.inf))
    core_count = min(block_count, len(platform.speeds))
    endpoints = np.concatenate([block[coupling.tail[is_cut]], block[coupling.head[is_cut]]])
    remote_cost = _REMOTE_EVENT_SECONDS * np.bincount(endpoints, np.tile(rate, 2), block_count)
    conservative, optimistic = (
        assign_tasks(work * hop_seconds + remote_cost, platform.speeds)
        for hop_seconds in (
            estimate_seconds_per_hop(network, core_count, lookahead),
            _estimate_event_seconds(network, core_count),
        )
    )
    transfer_cost = platform.seconds_per_message * rate.sum()
    barrier_seconds = platform.latency + _WINDOW_SECONDS * block_count
    saving_seconds = _STATE_SAVING_SECONDS * network.mean_in_flight_count
    max_window = _MAX_WINDOW_HOPS / network.hop_rate

    def predict_cost(window: float) -> float:
        if window <= lookahead:
            return conservative.makespan + transfer_cost + barrier_seconds / window
        straggler_count = rate @ np.maximum(window - delay, 0)
        max_pass_count = np.ceil(window / max(lookahead, window / _TYPICAL_PASS_COUNT))
        pass_count = 1 - np.expm1(-straggler_count) * (max_pass_count - 1)
        event_cost = optimistic.makespan + transfer_cost
        return pass_count * (event_cost + (barrier_seconds + saving_seconds) / window)

    windows = [min(lookahead, max_window)] if lookahead and sync != "optimistic" else []
    if sync != "conservative":
        grid = [2 * lookahead, *(max_window / 2 ** np.arange(2, 24))]
        valid = [window for window in grid if 2 * lookahead <= window <= 2 * max_window and window]
        # If the lookahead exceeds max_window, optimistic synchronization gains nothing.
        windows += valid or [max_window]
    if not windows:
        return None
    window = float(min(windows, key=predict_cost))
    return PartitionPlan(
        block=block,
        work_fraction=work / work.sum(),
        thread=(conservative if window <= lookahead else optimistic).worker,
        sync_config=SyncConfig(window, lookahead),
        speed_up=float(work.sum() * estimate_seconds_per_hop(network) / predict_cost(window)),
    )
