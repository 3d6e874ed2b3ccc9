"""Candidate partitions of a network for a platform."""

from functools import cached_property

import numpy as np

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.errors import InputError
from netstrata.common.text import format_count
from netstrata.fullnet.compiled_network import CompiledNetwork
from netstrata.fullnet.decomposition.balancing import partition_recursively
from netstrata.fullnet.decomposition.clustering import (
    MAX_CLUSTERED_NODES,
    Dendrogram,
    cluster_nodes,
)
from netstrata.fullnet.decomposition.cost_model import (
    PartitionPlan,
    Platform,
    predict_partition_plan,
)
from netstrata.fullnet.decomposition.coupling import CouplingGraph
from netstrata.network.routed_network import RoutedNetwork

MAX_BLOCK_COUNT = 64
# To increase the lookahead, further candidates contract the links up to these delay quantiles.
_CONTRACTION_QUANTILES = (0.1, 0.25, 0.4)
_MAX_RELATIVE_IMBALANCE = 1.15  # of such a candidate, against the most balanced one
_MIN_SPEEDUP_RATIO = 1.02  # of such a candidate, against one that cuts less traffic


class PartitionPlanner:
    """Generates and evaluates partitions. `sync` is "conservative", "optimistic" or "auto".

    Args:
        network: Network to partition.
        compiled_network: Its compiled form.
        platform: Available threads.
    """

    def __init__(
        self, network: RoutedNetwork, compiled_network: CompiledNetwork, platform: Platform
    ) -> None:
        self.coupling = CouplingGraph.from_network(network)
        self.compiled_network = compiled_network
        self.platform = platform

    @cached_property
    def dendrogram(self) -> Dendrogram:
        return cluster_nodes(self.coupling)

    def describe_infeasibility(self, block_count: int) -> str:
        """Return the reason why no partition has `block_count` blocks, or "" if one does."""
        node_count = len(self.coupling.nodes)
        if node_count > MAX_CLUSTERED_NODES:
            return (
                f"packets reach {node_count:,} nodes, "
                f"and at most {MAX_CLUSTERED_NODES:,} can be clustered"
            )
        if block_count > node_count:
            return f"packets reach only {format_count(node_count, 'node')}"
        if block_count > self.coupling.max_block_count:
            return (
                'a link before an element with overflow = "retry" cannot be cut, '
                f"which allows only {format_count(self.coupling.max_block_count, 'block')}"
            )
        return f"the maximum is {MAX_BLOCK_COUNT}" if block_count > MAX_BLOCK_COUNT else ""

    def list_candidate_block_counts(self) -> list[int]:
        """List the largest feasible block count up to the thread count, and smaller powers of 2."""
        limit = min(len(self.platform.speeds), self.coupling.max_block_count, MAX_BLOCK_COUNT)
        return sorted({2**power for power in range(1, limit.bit_length())} | {limit} - {1})

    def plan_jump_cut(self, sync: str) -> PartitionPlan | None:
        """Plan the dendrogram's cut at its largest jump. Return None if `sync` excludes it."""
        block_count = self.dendrogram.count_clusters_at_jump()
        return self._predict_plan(self.dendrogram.cut_into_clusters(block_count), sync)

    def plan_balanced_cut(self, block_count: int, sync: str) -> PartitionPlan | None:
        """Plan the best balanced cut into `block_count` blocks, or None if `sync` allows none."""
        coupling = self.coupling
        speeds = np.sort(self.platform.speeds)[::-1]
        weights = speeds[:block_count] if block_count <= len(speeds) else np.ones(block_count)
        delay = coupling.delay if len(coupling.delay) else np.zeros(1)
        plans = []
        component_count = None
        for threshold in (-1, 0, *np.quantile(delay, _CONTRACTION_QUANTILES, method="lower")):
            is_contracted = coupling.is_uncuttable | (coupling.delay <= threshold)
            component = coupling.find_components(is_contracted)
            if block_count <= component.max() + 1 != component_count:
                component_count = component.max() + 1
                block = partition_recursively(coupling, self.dendrogram, component, weights)
                plans.append(self._predict_plan(block, sync))
        return _select_best_plan(list(filter(None, plans)), weights)

    def require_balanced_cut(self, block_count: int, sync: str) -> PartitionPlan:
        """Return `plan_balanced_cut(block_count, sync)`, or raise InputError with the reason."""
        name = self.compiled_network.name
        if reason := self.describe_infeasibility(block_count):
            raise InputError(f"{name} cannot be cut into {block_count} blocks: {reason}.")
        if plan := self.plan_balanced_cut(block_count, sync):
            return plan
        raise InputError(
            f"{name} has no lookahead for conservative windows: every cut into {block_count} "
            'blocks crosses a link with no delay. Use `sync="optimistic"`, or give the links a '
            "`delay`."
        )

    def _predict_plan(self, block: IntArray, sync: str) -> PartitionPlan | None:
        return predict_partition_plan(
            self.coupling, self.compiled_network, self.platform, block, sync
        )


def _select_best_plan(plans: list[PartitionPlan], weights: FloatArray) -> PartitionPlan | None:
    """Select from `plans`, which are in ascending order of cut traffic."""
    imbalances = [(plan.work_fraction / weights).max() for plan in plans]
    best = None
    for plan, imbalance in zip(plans, imbalances, strict=True):
        is_faster = best is None or plan.speed_up > _MIN_SPEEDUP_RATIO * best.speed_up
        if is_faster and imbalance <= _MAX_RELATIVE_IMBALANCE * min(imbalances):
            best = plan
    return best
