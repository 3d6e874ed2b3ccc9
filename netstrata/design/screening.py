"""The screening of one failure: reroute, check the loads, and extrapolate or run a short pilot."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import INITIAL_RUN_RELAXATION_TIMES
from netstrata.analysis.output.intervals import (
    compute_gamma_interval,
    compute_log_interval,
    compute_t_critical_value,
)
from netstrata.analysis.output.run_statistics import PilotStatistics
from netstrata.analysis.queueing.buffer_reduction import BufferReduction, solve_with_reduced_buffers
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.common.errors import InputError
from netstrata.common.random_streams import StreamPurpose
from netstrata.design.extrapolation import IntactMeasurement, MeanDelay
from netstrata.design.pilot_estimator import PilotEstimator
from netstrata.design.run_series import classify_stability
from netstrata.execution.tasks import Task
from netstrata.fullnet.pilot import plan_pilot, run_pilot
from netstrata.network.rerouting import reroute_traffic
from netstrata.network.routed_network import RoutedNetwork, route_study
from netstrata.network.topology import remove_elements
from netstrata.results.metrics import get_interval_columns
from netstrata.solvers.options import SolverOptions
from netstrata.solvers.sequential_sampling import (
    StoppingRule,
    compute_growth_factor,
    iter_round_plans,
)

_MIN_INITIAL_HOPS = 3e5
_INITIAL_HOPS_PER_INGRESS = 100
# The first round allows at least this fraction of the slowest queue's relaxation time.
_MIN_RELAXATION_FRACTION = 0.25
_MAX_RELAXATION_HOPS = 2e7  # The most that the first round spends to cover a slow queue.


class Failure(NamedTuple):
    """Elements that fail together.

    Attributes:
        name: The label of the scenario.
        links: Indices of the directed links.
        nodes: Indices of the nodes.
    """

    name: str
    links: tuple[int, ...] = ()
    nodes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class IntactPilotTask(Task[tuple[IntactMeasurement | None, int]]):
    """Returns the intact network's measurement, or None if it is unusable, and the message-hops.

    Attributes:
        network: The intact network.
        queue_model: Its analytic model.
        options: The solver options.
        budget: The maximum number of message-hops.
    """

    task_type = "screening"
    network: RoutedNetwork
    queue_model: QueueModel
    options: SolverOptions
    budget: float

    @property
    def cost(self) -> float:
        return _MIN_INITIAL_HOPS

    def run(self) -> tuple[IntactMeasurement | None, int]:
        try:
            sampler = _run_pilot_rounds(self.network, self.queue_model, self.options, self.budget)
        except InputError:  # Each failure's own pilot reports the cause.
            return None, 0
        if sampler.estimator.loss.value > 0:
            return None, sampler.spent_work
        network = self.network
        lengths = network.sum_by_element(network.ingresses.rate * sampler.estimator.ingress_waits)
        measurement = IntactMeasurement(sampler.delay, lengths, sampler.compute_loss_interval())
        return measurement, sampler.spent_work


@dataclass(frozen=True, eq=False)
class ScreeningTask(Task[dict[str, Any]]):
    """Computes a failure's row of the scenario table, with `message_hops` and `precision`.

    Attributes:
        network: The intact network, with its offered rates.
        queue_model: Its analytic model.
        intact: Its measurement, or None to run a pilot for every failure.
        failure: The elements to remove.
        options: The solver options, with the precision of screening.
        budget: The maximum number of message-hops.
    """

    task_type = "screening"
    network: RoutedNetwork
    queue_model: QueueModel
    intact: IntactMeasurement | None
    failure: Failure
    options: SolverOptions
    budget: float

    @property
    def cost(self) -> float:
        return _MIN_INITIAL_HOPS

    def run(self) -> dict[str, Any]:
        intact = self.network
        traffic = reroute_traffic(intact, self.failure.links, self.failure.nodes)
        is_cut_off = traffic.is_cut_off
        rates = intact.study.demands.rate
        row: dict[str, Any] = {
            "failed": self.failure.name,
            "status": "disconnected",
            "cut_off": int(is_cut_off.sum()),
            "cut_off_share": float(rates[is_cut_off].sum() / rates.sum()),
        }
        if is_cut_off.all():
            return row
        elements = intact.elements
        loads = (traffic.arrival_rates * intact.mean_service_times).sum(1) / elements.member_count
        row["peak_load"] = peak_load = float(loads.max())
        # Rounding errors must not select between equally loaded elements.
        row["busiest"] = intact.get_element_name(int(np.argmax(loads >= peak_load * (1 - 1e-12))))
        if traffic.is_disconnected:
            return row
        if peak_load >= 1 and not (
            elements.has_finite_buffer.any() or elements.loss_probability.any()
        ):
            return row | {"status": "overloaded"}
        if self.intact:
            offered_rate = intact.demand_rate[~is_cut_off].sum()
            delay = self.intact.extrapolate_delay(
                intact, self.queue_model, traffic.arrival_rates, offered_rate
            )
            if delay and delay.precision <= self.options.precision:
                return (
                    row
                    | {"status": "ok"}
                    | _build_metric_columns(delay, self.intact.loss_interval, 0)
                )
        return row | self._simulate_failure(peak_load)

    def _simulate_failure(self, peak_load: float) -> dict[str, Any]:
        """Route the degraded study in full, and return its status and its pilot's metrics."""
        degraded = remove_elements(self.network.study, self.failure.links, self.failure.nodes)
        network, queue_model, reduction = solve_with_reduced_buffers(
            route_study(degraded.study), self.options.resample_sizes
        )
        has_steady_state = not queue_model.is_unstable.any()
        row = {"status": classify_stability(peak_load, has_steady_state)}
        if not has_steady_state:
            return row
        try:
            sampler = _run_pilot_rounds(network, queue_model, self.options, self.budget, reduction)
        except InputError as error:  # A deadlock, a long transient or too large a backlog.
            return row | {"note": str(error)}
        loss_interval = sampler.compute_loss_interval()
        return row | _build_metric_columns(sampler.delay, loss_interval, sampler.spent_work)


def _run_pilot_rounds(
    network: RoutedNetwork,
    queue_model: QueueModel,
    options: SolverOptions,
    budget: float,
    reduction: BufferReduction | None = None,
) -> "_PilotSampler":
    sampler = _PilotSampler(network, queue_model, options, reduction)
    for duration in iter_round_plans(sampler, StoppingRule(budget)):
        sampler.run_round(duration)
    return sampler


def _build_metric_columns(
    delay: MeanDelay, loss_interval: list[float], message_hops: int
) -> dict[str, Any]:
    net_mean = compute_log_interval(np.array([delay.net_mean]), np.array([delay.half_width]))
    mean = net_mean.add_offset(np.array([delay.propagation]), delay.propagation_half_width)
    columns = [*get_interval_columns("mean"), *get_interval_columns("loss")]
    row = dict(zip(columns, np.concatenate(mean).tolist() + loss_interval, strict=True))
    return row | {"message_hops": message_hops, "precision": delay.precision}


class _PilotSampler:
    """Lengthens a pilot until the network's mean is precise. A plan is a duration in seconds."""

    _statistics: PilotStatistics
    estimator: PilotEstimator
    delay: MeanDelay

    def __init__(
        self,
        network: RoutedNetwork,
        queue_model: QueueModel,
        options: SolverOptions,
        reduction: BufferReduction | None,
    ) -> None:
        self._network = network
        self._reduction = reduction
        self._queue_model = queue_model
        self._options = options
        single_stratum = np.zeros(len(network.demand_rate), int)
        # Artificial delays differ between failures, which would decorrelate their common streams.
        self._pilot = plan_pilot(
            network, queue_model, single_stratum, options.resample_sizes, max_added_fill_hops=0
        )
        self._critical_value = compute_t_critical_value(options.confidence)
        self._round_count = 0

    @property
    def spent_work(self) -> int:
        return self._statistics.message_hops if self._round_count else 0

    def plan_first_round(self, budget: float) -> float:
        compiled = self._pilot.compiled_network
        if compiled.fill_time * compiled.hop_rate > budget / 4:
            raise InputError("The buffers do not fill within the work budget. Raise that budget.")
        min_hops = max(_MIN_INITIAL_HOPS, _INITIAL_HOPS_PER_INGRESS * compiled.ingress_count)
        relaxation_duration = min(
            INITIAL_RUN_RELAXATION_TIMES * self._compute_relaxation_time(),
            _MAX_RELAXATION_HOPS / compiled.hop_rate,
        )
        duration = max(min_hops / compiled.hop_rate, relaxation_duration, 4 * compiled.fill_time)
        return compiled.limit_duration(duration, budget)

    def _compute_relaxation_time(self) -> float:
        """Sum the queues' relaxation times, weighted by their fractions of the mean delay."""
        model = self._queue_model
        max_time = self._pilot.compiled_network.relaxation_time
        if self._network.can_drop.any():  # Loss is concentrated at the slowest queues.
            return max_time
        lengths = model.arrival_rates * model.mean_waits
        total = lengths.sum() + model.loads.sum()
        mean_time = (lengths * model.relaxation_time).sum() / total
        return max(float(mean_time), _MIN_RELAXATION_FRACTION * max_time)

    def is_converged(self) -> bool:
        return self.delay.precision <= self._options.precision

    def plan_next_round(self, budget: float) -> float:
        factor = compute_growth_factor((self.delay.precision / self._options.precision) ** 2)
        duration = self._statistics.duration * (factor - 1)
        return self._pilot.compiled_network.limit_duration(duration, budget)

    def run_round(self, duration: float) -> None:
        """Simulate `duration` more seconds, and update the estimate."""
        parts = []
        replications = self._pilot.compiled_network.plan_replications(duration, 1)
        for index, replication in enumerate(replications):
            # All failures use the same streams, so that sampling error barely affects their order.
            stream_key = (StreamPurpose.FAILURE_SCREENING, self._round_count, 0, index)
            parts.append(run_pilot(self._pilot, replication, self._options.seed, stream_key))
        statistics = PilotStatistics.concatenate_batches(parts)
        self._statistics = self._statistics + statistics if self._round_count else statistics
        self._round_count += 1
        self.estimator = estimator = PilotEstimator(
            self._network, self._queue_model, self._statistics, self._reduction
        )
        variance = estimator.net_mean.variance + estimator.systematic_error.sum() ** 2
        offset_variance = estimator.propagation.variance + estimator.omitted_wait_error**2
        self.delay = MeanDelay(
            net_mean=estimator.net_mean.value + estimator.omitted_wait,
            half_width=self._critical_value * variance**0.5,
            propagation=estimator.propagation.value - estimator.omitted_wait,
            propagation_half_width=self._critical_value * offset_variance**0.5,
        )

    def compute_loss_interval(self) -> list[float]:
        """Compute the network's loss, and its lower and upper bounds."""
        loss = compute_gamma_interval(
            np.array([self.estimator.loss.value]),
            np.array([self.estimator.loss.variance]),
            np.array([self.estimator.unobserved_burst_loss]),
            self._options.confidence,
        )
        return np.concatenate(loss).tolist()
