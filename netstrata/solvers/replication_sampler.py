"""The sequential sampler of `simulate`: independent replications of the whole network."""

import numpy as np

from netstrata.analysis.calibration_constants import INITIAL_RUN_RELAXATION_TIMES
from netstrata.analysis.output.network_statistics import build_measurement_config
from netstrata.common.arguments import require_between
from netstrata.common.errors import InputError
from netstrata.common.random_streams import StreamPurpose
from netstrata.execution.partitioned.scheduler import ReplicationScheduler
from netstrata.execution.runner import TaskRunner
from netstrata.execution.simulation_tasks import ReplicationTask
from netstrata.fullnet.compiled_network import MAX_IN_FLIGHT_COUNT, Replication, compile_network
from netstrata.fullnet.measurement import HistogramConfig
from netstrata.fullnet.windowed.sweep_plan import plan_exact_sweep
from netstrata.results.result import Result
from netstrata.solvers.measurement import Measurement, select_recorded_network
from netstrata.solvers.overload import restore_buffers
from netstrata.solvers.precision import BUDGET_EXHAUSTED
from netstrata.solvers.problem import Problem
from netstrata.solvers.result_builder import build_result
from netstrata.solvers.run_length_check import flag_missed_traffic
from netstrata.solvers.sequential_sampling import MIN_ROUND_FRACTION, compute_growth_factor

MAX_SIMULATED_DEMANDS = 2_000_000
_MAX_MESSAGE_COUNT = 1e15
_FIRST_ROUND_HOPS = 4e6
# Every task returns a histogram for each demand, and sums as large as this many more bins.
_SUM_CELLS_PER_DEMAND = 100
_MAX_CELLS_PER_ROUND = 2e8


class ReplicationSampler:
    """Plans and runs rounds of replications, and accumulates their statistics.

    Args:
        problem: The stratified study.
        runner: Runs the tasks.
        message_count: The messages that a single fixed-length run sends, or None to sample
            until the precision is met.
        blocks: The number of logical processes of each replication, or "auto".
        sync: Their synchronization: "auto", "conservative" or "optimistic".
    """

    def __init__(
        self,
        problem: Problem,
        runner: TaskRunner,
        message_count: float | None,
        blocks: int | str,
        sync: str,
    ) -> None:
        if message_count is not None:
            require_between("messages", message_count, 0.5, _MAX_MESSAGE_COUNT, "such as 1e7")
        network = problem.network
        if len(network.demand_rate) > MAX_SIMULATED_DEMANDS:
            raise InputError(
                f"{network.study.name} has {len(network.demand_rate):,} demands, and simulate "
                f"keeps histograms for at most {MAX_SIMULATED_DEMANDS:,}: use estimate."
            )
        self._problem = problem
        self._runner = runner
        self._message_count = message_count
        resample_sizes = problem.options.resample_sizes
        sweep_plan = plan_exact_sweep(network)
        self._network = compile_network(network, problem.queues, resample_sizes, 1.0, sweep_plan)
        self._scheduler = ReplicationScheduler(network, self._network, runner, blocks, sync)
        in_flight_count = self._network.mean_in_flight_count
        if in_flight_count * self._scheduler.get_max_worker_fraction() > MAX_IN_FLIGHT_COUNT:
            raise InputError(
                f"{network.study.name} has {in_flight_count:.2g} packets in flight, and simulate "
                f"holds at most {MAX_IN_FLIGHT_COUNT:.0e} on one worker. Use estimate, `delay=0`, "
                "or `blocks` on a cluster."
            )
        self._min_cost = self._network.estimate_cost(self._network.fill_time)
        problem.require_budget(self._min_cost)
        self._config = build_measurement_config(
            select_recorded_network(problem),
            problem.queues,
            problem.domains,
            problem.deadlines,
            problem.options.resample_sizes,
        )
        self._measurement: Measurement | None = None
        self._round_count = 0
        self.spent_work = 0

    def calibrate_path_weights(self, budget: float) -> None:
        """Measure each demand's delivered rate in a trial run, if paths count equally under loss.

        A delivered message then has the weight 1 / that rate. `budget` is in message-hops.
        """
        problem = self._problem
        has_loss = problem.network.elements.can_drop.any()
        if problem.domains.is_message_weighted or not has_loss:
            return
        problem.require_budget(2 * self._min_cost)
        duration = self._network.limit_duration(self._choose_first_duration(budget), budget / 2)
        domains = self.simulate_round(self._plan_replications(duration)).domains
        self._config = build_measurement_config(
            select_recorded_network(problem),
            problem.queues,
            domains,
            problem.deadlines,
            problem.options.resample_sizes,
        )
        self._measurement = None

    def plan_first_round(self, budget: float) -> list[Replication]:
        """Plan the first round, given the `budget` of the whole run in message-hops."""
        if self._message_count is None:
            return self._plan_replications(self._choose_first_duration(budget))
        duration = self._message_count / self._problem.network.demand_rate.sum()
        return self._network.plan_replications(duration, 1)

    def is_converged(self) -> bool:
        """Return whether the precision is met, or the run has a fixed length."""
        return self._message_count is not None or self._compute_variance_ratio() <= 1

    def plan_next_round(self, budget: float) -> list[Replication] | None:
        """Plan a round within the remaining `budget` in message-hops; None if none fits."""
        assert self._measurement
        past_duration = self._measurement.statistics.duration
        growth_factor = compute_growth_factor(self._compute_variance_ratio())
        duration = self._network.limit_duration(past_duration * (growth_factor - 1), budget)
        is_too_short = duration < MIN_ROUND_FRACTION * past_duration
        if is_too_short or self._network.estimate_cost(duration) > budget:
            return None
        return self._plan_replications(duration)

    def build_tasks(self, replications: list[Replication]) -> list[ReplicationTask]:
        """Return the tasks that run `replications` as the next round."""
        histogram_config = HistogramConfig.from_measurement_config(self._config)
        return [
            ReplicationTask(
                self._network,
                histogram_config,
                replication,
                self._problem.options.seed,
                (StreamPurpose.REPLICATION, self._round_count, 0, index),
            )
            for index, replication in enumerate(replications)
        ]

    def simulate_round(self, replications: list[Replication]) -> Measurement:
        """Run `replications`, and return the measurement of all rounds so far."""
        results = self._scheduler.run_round(self.build_tasks(replications))
        statistics = self._measurement.statistics if self._measurement else results[0]
        self._measurement = None  # merging is in place, so Ctrl-C during it leaves no result
        for replication, result in zip(replications, results, strict=True):
            self.spent_work += result.message_hops
            if result is not statistics:
                statistics.merge_replication(result, replication.first_batch)
        self._round_count += 1
        notes = self._scheduler.list_notes()
        self._measurement = Measurement(self._problem, self._config, statistics, notes)
        return self._measurement

    @property
    def has_result(self) -> bool:
        """Whether a round has been merged."""
        return self._measurement is not None

    def build_result(self, cause: str = "") -> Result:
        """Build the result so far. `cause` overrides the reason that sampling stopped."""
        assert self._measurement
        default_cause = "too few packets were sent" if self._message_count else BUDGET_EXHAUSTED
        run = self._measurement.build_precision_criterion().build_run_record(
            self.spent_work, self._runner.cpu_seconds, cause or default_cause
        )
        run = flag_missed_traffic(run, self._problem, self._measurement.statistics.duration)
        return build_result(self._problem, *restore_buffers(self._problem, self._measurement, run))

    def _compute_variance_ratio(self) -> float:
        assert self._measurement
        criterion = self._measurement.build_precision_criterion()
        loss_ratio = criterion.loss_variance / criterion.loss_limit
        return max(criterion.compute_variance_ratio(), loss_ratio)

    def _choose_first_duration(self, budget: float) -> float:
        network = self._network
        duration = max(
            _FIRST_ROUND_HOPS / network.hop_rate,
            INITIAL_RUN_RELAXATION_TIMES * network.relaxation_time,
            2 * network.fill_time,
        )
        return network.limit_duration(duration, budget)

    def _plan_replications(self, duration: float) -> list[Replication]:
        cell_count = len(self._config.demands) * (self._config.bin_count + _SUM_CELLS_PER_DEMAND)
        max_task_count = 2 ** int(np.clip(np.log2(_MAX_CELLS_PER_ROUND / cell_count), 1, 5))
        return self._network.plan_replications(duration, max_task_count)
