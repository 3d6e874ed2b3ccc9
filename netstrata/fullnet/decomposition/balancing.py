"""Load-balanced graph partitioning with a small cut, by recursive bisection.

Each bisection starts from several contiguous ranges of the dendrogram's leaves, and refines them
by moving one node at a time (Fiduccia and Mattheyses, 1982).
"""

import numpy as np
from scipy import sparse

from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.jit import jit_kernel
from netstrata.fullnet.decomposition.clustering import Dendrogram
from netstrata.fullnet.decomposition.coupling import CouplingGraph

_INITIAL_BISECTION_COUNT = 24
_IMBALANCE_TOLERANCE = 1.01  # a finer balance would leave isolated nodes in the blocks
_MAX_STALLED_MOVES = 100  # consecutive non-improving moves that end a pass


def partition_recursively(
    coupling: CouplingGraph, dendrogram: Dendrogram, component: IntArray, weights: FloatArray
) -> IntArray:
    """Return each node's block in a partition whose work is proportional to `weights`.

    Args:
        coupling: Graph to partition.
        dendrogram: Its clustering, which orders the nodes for the initial bisections.
        component: By node. Components are not split; there must be at least one per block.
        weights: Target relative work, by block.
    """
    directed_rates = coupling.sum_between_groups(component, coupling.rate)
    rates = directed_rates + directed_rates.T
    work = np.bincount(component, coupling.work)
    position = np.bincount(component, dendrogram.get_leaf_positions()) / np.bincount(component)
    block = np.empty(len(work), int)

    def assign_blocks(members: IntArray, blocks: IntArray) -> None:
        if len(blocks) == 1:
            block[members] = blocks[0]
            return
        left, right = np.array_split(blocks, 2)
        fraction = weights[left].sum() / weights[blocks].sum()
        graph = rates[members][:, members]
        side = _bisect_graph(graph, work[members], fraction, len(left), len(members) - len(right))
        assign_blocks(members[side], left)
        assign_blocks(members[~side], right)

    assign_blocks(np.argsort(position, kind="stable"), np.arange(len(weights)))
    return block[component]


def _bisect_graph(
    rates: sparse.csr_array, work: FloatArray, fraction: float, min_count: int, max_count: int
) -> BoolArray:
    """Return a mask of `min_count` to `max_count` nodes with about `fraction` of the work."""
    total = work.sum() or 1.0
    graph = rates.indptr.astype(np.int64), rates.indices.astype(np.int64), rates.data / total
    starts = np.linspace(0, len(work), _INITIAL_BISECTION_COUNT, endpoint=False, dtype=int)
    candidates = []
    for start in np.unique(starts):
        count = np.searchsorted(np.cumsum(np.roll(work, -start)), fraction * total)
        side = np.roll(np.arange(len(work)) < np.clip(count, min_count, max_count), start)
        cost = _refine_bisection(*graph, work / total, fraction, min_count, max_count, side)
        candidates.append((cost, side))
    return min(candidates, key=lambda candidate: candidate[0])[1]


@jit_kernel
def _refine_bisection(
    offsets: IntArray,
    neighbors: IntArray,
    rates: FloatArray,
    work: FloatArray,
    fraction: float,
    min_count: int,
    max_count: int,
    best_side: BoolArray,
) -> float:
    """Refine `best_side` in place, and return its cost: load imbalance plus cut weight."""
    best_cost = np.inf
    has_improved = True
    while has_improved:
        has_improved = False
        side = best_side.copy()
        is_locked = np.zeros(len(work), np.bool_)
        gain = np.zeros(len(work))
        cut_weight = load = 0.0
        for node in range(len(work)):
            load += side[node] * work[node]
            for edge in range(offsets[node], offsets[node + 1]):
                is_cut = side[node] != side[neighbors[edge]]
                gain[node] += rates[edge] if is_cut else -rates[edge]
                cut_weight += is_cut * rates[edge] / 2
        count = side.sum()
        stalled_moves = 0
        while stalled_moves < _MAX_STALLED_MOVES:
            imbalance = max(load / fraction, (1 - load) / (1 - fraction), _IMBALANCE_TOLERANCE)
            stalled_moves += 1
            if min_count <= count <= max_count and imbalance + cut_weight < best_cost - 1e-9:
                best_cost = imbalance + cut_weight
                stalled_moves = 0
                has_improved = True
                for node in range(len(work)):
                    best_side[node] = side[node]
            from_side = count > max_count or (count >= min_count and load > fraction)
            selected = -1
            for node in range(len(work)):
                is_movable = side[node] == from_side and not is_locked[node]
                if is_movable and (selected < 0 or gain[node] > gain[selected]):
                    selected = node
            if selected < 0:
                break
            side[selected] = not from_side
            is_locked[selected] = True
            sign = -1 if from_side else 1
            cut_weight -= gain[selected]
            load += sign * work[selected]
            count += sign
            for edge in range(offsets[selected], offsets[selected + 1]):
                neighbor = neighbors[edge]
                gain[neighbor] += 2 * rates[edge] * (1 if side[neighbor] == from_side else -1)
    return best_cost
