"""Choosing, for each round of replications, between whole and partitioned execution."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from netstrata.analysis.output.network_statistics import NetworkStatistics
from netstrata.common.text import format_count
from netstrata.common.units import format_time
from netstrata.execution.partitioned import plan_selection
from netstrata.execution.partitioned.executor import PartitionedExecutor
from netstrata.execution.partitioned.platform import find_platform
from netstrata.execution.runner import TaskRunner
from netstrata.execution.simulation_tasks import ReplicationTask
from netstrata.fullnet.compiled_network import CompiledNetwork
from netstrata.fullnet.decomposition.cost_model import PartitionPlan
from netstrata.fullnet.decomposition.planner import PartitionPlanner
from netstrata.network.routed_network import RoutedNetwork


class ReplicationScheduler:
    """Runs rounds of replications, whole or split into blocks. The results are identical.

    Args:
        network: The network to simulate.
        compiled_network: Its compiled form, which the tasks share.
        runner: Runs the rounds, and provides the workers.
        blocks: Number of blocks, or "auto" to choose it for each round.
        sync: "conservative", "optimistic" or "auto".
    """

    def __init__(
        self,
        network: RoutedNetwork,
        compiled_network: CompiledNetwork,
        runner: TaskRunner,
        blocks: int | str,
        sync: str,
    ) -> None:
        plan_selection.validate_block_options(blocks, sync)
        self._network = network
        self._compiled_network = compiled_network
        self._runner = runner
        self._sync = sync
        self._is_automatic = blocks == "auto"
        self._requested_plan: PartitionPlan | None = None
        if blocks not in (1, "auto"):
            self._requested_plan = self._planner.require_balanced_cut(int(blocks), sync)
        self._executors: list[PartitionedExecutor] = []  # one per partitioned round
        self._single_block_reason = ""

    @cached_property
    def _planner(self) -> PartitionPlanner:
        return PartitionPlanner(self._network, self._compiled_network, find_platform(self._runner))

    def run_round(self, tasks: Sequence[ReplicationTask]) -> list[NetworkStatistics]:
        """Return the results of `tasks`, which differ only in `replication` and `stream_key`."""
        model_times = [task.replication.model_time for task in tasks]
        plan = self._requested_plan
        if self._is_automatic:
            selection = plan_selection.plan_round(self._planner, self._sync, model_times)
            if isinstance(selection, str):
                self._single_block_reason = selection
            else:
                plan = selection
        if plan is None:
            return self._runner.run_round(tasks)
        plan_selection.check_window_count(self._planner, plan, sum(model_times))
        self._executors.append(self._build_executor(plan))
        return self._runner.run_round(tasks, self._executors[-1])

    def get_max_worker_fraction(self) -> float:
        """Return the largest fraction of the network's work that one process holds in memory."""
        plan = self._requested_plan
        if plan is None or self._runner.cluster is None:
            return 1.0
        addresses = self._build_executor(plan).list_block_workers()
        _, worker_index = np.unique(addresses, return_inverse=True)
        return float(np.bincount(worker_index, plan.work_fraction).max())

    def list_notes(self) -> list[str]:
        """Describe how the rounds were split, or why "auto" did not split them."""
        if not self._executors:
            reason = self._single_block_reason
            return [f"Ran as one block: {reason}."] if reason else []
        plan = self._executors[-1].plan
        window_count = sum(executor.window_count for executor in self._executors)
        rollback_count = sum(executor.rollback_count for executor in self._executors)
        windows = format_count(window_count, f"{plan.sync_config.sync} window")
        return [
            f"Split into {len(plan.work_fraction)} blocks, with a predicted speed-up of "
            f"{plan.speed_up:.2f}: {windows} of up to {format_time(plan.sync_config.window)}, "
            f"and {format_count(rollback_count, 'rollback')}."
        ]

    def _build_executor(self, plan: PartitionPlan) -> PartitionedExecutor:
        return PartitionedExecutor(self._network, self._planner, plan, self._runner)
