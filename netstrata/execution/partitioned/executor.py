"""The executor that splits each replication into blocks, one logical process per block."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle

from netstrata.execution.executor import ResultCallback
from netstrata.execution.partitioned.platform import ThreadProcessGroup
from netstrata.execution.runner import TaskRunner
from netstrata.execution.simulation_tasks import ReplicationTask
from netstrata.fullnet.decomposition.cost_model import PartitionPlan
from netstrata.fullnet.decomposition.planner import PartitionPlanner
from netstrata.fullnet.measurement import merge_partial_statistics
from netstrata.fullnet.parallel.logical_process import LogicalProcess
from netstrata.fullnet.parallel.subnetworks import split_network
from netstrata.fullnet.parallel.synchronization import ProcessGroup, WindowCoordinator
from netstrata.network.routed_network import RoutedNetwork


class PartitionedExecutor:
    """Runs replications one after another, each in parallel on the workers of `runner`.

    Attributes:
        plan: The partition of `network`, from `planner`.
        cpu_seconds: CPU time used so far on a cluster's workers.
        window_count: Synchronization windows so far.
        rollback_count: Rollbacks so far.
    """

    def __init__(
        self,
        network: RoutedNetwork,
        planner: PartitionPlanner,
        plan: PartitionPlan,
        runner: TaskRunner,
    ) -> None:
        self._network = network
        self._planner = planner
        self._runner = runner
        self.plan = plan
        self.cpu_seconds = 0.0
        self.window_count = self.rollback_count = 0

    def run_tasks(self, tasks: Sequence[ReplicationTask], on_result: ResultCallback) -> None:
        """Run `tasks`, and call `on_result` with the index and the result of each.

        The tasks may differ only in `replication` and `stream_key`.
        """
        histogram_config = tasks[0].histogram_config
        block_of_node = self._planner.coupling.extend_to_all_nodes(self.plan.block)
        is_optimistic = self.plan.sync_config.sync == "optimistic"
        compiled = tasks[0].compiled_network
        subnetworks = split_network(compiled, self._network, block_of_node, is_optimistic)
        processes = [
            LogicalProcess(subnet, histogram_config.select_demands(subnet.demands), tasks[0].seed)
            for subnet in subnetworks
        ]
        with self._open_process_group(processes) as group:
            coordinator = WindowCoordinator(group, len(processes), self.plan.sync_config)
            for index, task in enumerate(tasks):
                partials = coordinator.run_replication(task.replication, task.stream_key)
                statistics = merge_partial_statistics(
                    partials, subnetworks, histogram_config, task.replication
                )
                on_result(index, statistics)
        self.window_count += coordinator.window_count
        self.rollback_count += coordinator.rollback_count

    def list_block_workers(self) -> list[str]:
        """Return each block's worker address on the cluster, replacing workers that have left."""
        assert self._runner.cluster
        planned = [self._planner.platform.names[thread] for thread in self.plan.thread]
        available = self._runner.cluster.get_worker_addresses()
        substitutes = cycle(sorted(available, key=planned.count))
        return [address if address in available else next(substitutes) for address in planned]

    @contextmanager
    def _open_process_group(self, processes: list[LogicalProcess]) -> Iterator[ProcessGroup]:
        cluster = self._runner.cluster
        if cluster is None:
            yield ThreadProcessGroup(processes, self._runner.thread_count)
            return
        # distributed is slow to import.
        from netstrata.execution.partitioned.actors import ActorProcessGroup

        with ActorProcessGroup(cluster.client, processes, self.list_block_workers()) as group:
            yield group
        self.cpu_seconds += group.cpu_seconds
