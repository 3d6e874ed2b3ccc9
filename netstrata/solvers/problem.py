"""A routed study with its queueing model and its strata: the input of both solvers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netstrata.analysis.calibration_constants import CRITICAL_WAIT_PRECISION_WEIGHT
from netstrata.analysis.output.domains import Domains
from netstrata.analysis.queueing.buffer_reduction import BufferReduction, solve_with_reduced_buffers
from netstrata.analysis.queueing.path_delays import compute_mg1_delay
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.common import units
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.errors import InputError
from netstrata.io.schema import NumericField
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.study import Study
from netstrata.network.topology import find_demands
from netstrata.solvers import feasibility
from netstrata.solvers.options import SolverOptions
from netstrata.stratify.strata import stratify_paths

# Even the shortest run has a cost, so a run may exceed max_work by this fraction plus these hops.
_OVERRUN_FRACTION = 0.05
_OVERRUN_HOPS = 2e4


@dataclass(frozen=True, eq=False)
class Problem:
    """All that is known about a study before any simulation.

    Attributes:
        offered_network: The routed study, with no loss.
        network: The same, with its rates thinned by the analytic loss, and any reduced buffers.
        queues: The analytic model of the queues of `network`.
        domains: The strata, the traffic classes and the network, as sets of demands.
        named_demands: The indices of the demands in the `paths` option.
        deadlines: The deadline of each traffic class in seconds, or NaN.
        options: The options of the run.
        metric_names: The only metrics to compute, with "mean" and "loss". Default: None, for all.
        reduction: What the reduction of large overloaded buffers omits, or None.
    """

    offered_network: RoutedNetwork
    network: RoutedNetwork
    queues: QueueModel
    domains: Domains
    named_demands: IntArray
    deadlines: FloatArray
    options: SolverOptions
    reduction: BufferReduction | None
    metric_names: tuple[str, ...] | None = None

    @cached_property
    def reported_network(self) -> RoutedNetwork:
        """`network` with the omitted waits as fixed delays: the input of a run's statistics."""
        return self.reduction.add_omitted_waits(self.network) if self.reduction else self.network

    @cached_property
    def omitted_waits(self) -> FloatArray | float:
        """The seconds to add to the precision target's mean, by domain and then by named demand."""
        if not self.reduction:
            return 0.0
        critical_waits = self.reduction.is_critical * self.queues.mean_waits
        waits = self.reduction.omitted_waits + (CRITICAL_WAIT_PRECISION_WEIGHT - 1) * critical_waits
        sums = self.network.sum_along_paths(waits[self.network.ingresses.element_class_index])
        return np.concatenate([self.domains.average_by_domain(sums), sums[self.named_demands]])

    def is_within_budget(self, message_hops: float) -> bool:
        """Return whether a total of `message_hops` is within `max_work` and its tolerance."""
        return message_hops <= (1 + _OVERRUN_FRACTION) * self.options.max_work + _OVERRUN_HOPS

    def require_budget(self, message_hops: float) -> None:
        """Raise InputError if the shortest run, of `message_hops`, exceeds `max_work`."""
        if not self.is_within_budget(message_hops):
            raise InputError(
                f"{self.network.study.name}: the shortest run takes {message_hops:.1e} "
                f"packet-hops with its warm-up, but `max_work` is {self.options.max_work:g}. "
                f"Check the units of rates, capacities and delays (the peak load is "
                f"{self.offered_network.loads.max():.3g}), or set "
                f"`max_work={10 * message_hops:.0e}`."
            )


def stratify_network(offered_network: RoutedNetwork, options: SolverOptions) -> Problem:
    """Solve the queueing model of `offered_network`, and stratify its paths by `options`.

    Raises:
        InputError: The study has no steady state, or a run could not reach it.
    """
    study = offered_network.study
    feasibility.require_load_in_range(offered_network)
    network, queue_model, reduction = solve_with_reduced_buffers(
        offered_network, options.resample_sizes
    )
    feasibility.require_stable(network, queue_model)
    feasibility.require_short_transient(network, queue_model, options.max_work)
    feasibility.require_backlog_in_memory(network, queue_model)
    feasibility.require_time_resolution(network, compute_mg1_delay(network, queue_model))
    named_demands = [demand for pair in options.paths for demand in find_demands(study, *pair)]
    waits = queue_model.mean_waits + (reduction.omitted_waits if reduction else 0)
    return Problem(
        offered_network=offered_network,
        network=network,
        queues=queue_model,
        domains=_build_domains(network, waits, options),
        named_demands=np.array(list(dict.fromkeys(named_demands)), int),
        deadlines=_resolve_deadlines(study, options.deadline),
        options=options,
        reduction=reduction,
    )


def _build_domains(network: RoutedNetwork, waits: FloatArray, options: SolverOptions) -> Domains:
    settings = {name: getattr(options, name) for name in ("theta", "epsilon", "max_classes")}
    overrides = {name: value for name, value in settings.items() if value is not None}
    strata = stratify_paths(network, network.mean_service_times + waits, **overrides)
    traffic_class = np.empty(strata.stratum_count, int)
    traffic_class[strata.stratum_index] = network.study.demands.traffic
    admission = network.ingresses.admission_probability
    delivered_fraction = np.broadcast_to(1.0, network.demand_rate.shape)
    if (admission < 1).any():
        delivered_fraction, _ = network.compute_delivery_statistics(admission, admission)
    return Domains(
        stratum_index=strata.stratum_index,
        stratum_traffic_class=traffic_class,
        demand_rate=network.demand_rate,
        is_message_weighted=options.weight == "messages",
        delivered_fraction=delivered_fraction,
    )


def _resolve_deadlines(study: Study, deadline: float | str | None) -> FloatArray:
    """Return each traffic class's own deadline, or else `deadline`."""
    default = np.nan
    if deadline is not None:
        default = NumericField(units.TIME, strict=True).parse_value(deadline, "`deadline`")
    return np.array([traffic_class.deadline or default for traffic_class in study.traffic])
