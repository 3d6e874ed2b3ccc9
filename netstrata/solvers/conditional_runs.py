"""The ordinary estimator, run on the study conditioned on each simulated state."""

from dataclasses import dataclass, replace

import numpy as np

from netstrata.analysis.calibration_constants import CONDITIONAL_RUNS_HOPS
from netstrata.analysis.output.intervals import IntervalArray
from netstrata.analysis.slow_traffic.decomposition import TrafficDecomposition
from netstrata.analysis.slow_traffic.fluid_statistics import solve_fluid_steady_state
from netstrata.analysis.slow_traffic.joint_states import StateDesign
from netstrata.analysis.slow_traffic.model_errors import approximate_transients
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.errors import InputError
from netstrata.common.numerics import divide_safely
from netstrata.common.random_streams import StreamPurpose, spawn_streams
from netstrata.execution.runner import TaskRunner
from netstrata.network.routed_network import RoutedNetwork
from netstrata.results.metrics import select_metrics
from netstrata.solvers.fitted_estimator import FittedEstimator
from netstrata.solvers.options import SolverOptions
from netstrata.solvers.overload import RestoredMetrics
from netstrata.solvers.problem import Problem, stratify_network
from netstrata.solvers.stratified_estimator import StratifiedEstimator

_MAX_STATE_PRECISION = 0.1
_BUDGET_GROWTH_FACTOR = 3
# The fraction of the precision that the conditional runs may take; the rest is the fluid model's.
_PRECISION_FRACTION = 0.8


@dataclass(frozen=True, eq=False)
class ConditionalRun:
    """The estimate for one state. Arrays are by demand unless stated, and times in seconds.

    Attributes:
        fit: The fitted estimator of the conditional study.
        message_hops: Its cost.
        metrics: Its estimates, by name.
        ingress_offsets: By ingress, the part of the conditional wait that the fluid model
            replaces: that of full buffers, less the correction for their real size.
        offset: Their sum along the path.
        is_ingress_saturated: Whether each ingress has a full buffer.
        is_saturated: Whether the path has a full buffer.
        steady_loss: The loss at those buffers in the fluid limit.
        full_fraction: The approximate fraction of the state in which the real buffers are full.
        is_capped: Whether the path has a shortened buffer.
        delay_error: A bound on the error of the mean delay from the state's finite length.
        loss_error: The same for the loss, as a fraction of it.
    """

    fit: FittedEstimator | RestoredMetrics
    message_hops: int
    metrics: dict[str, IntervalArray]
    ingress_offsets: FloatArray
    offset: FloatArray
    is_ingress_saturated: BoolArray
    is_saturated: BoolArray
    steady_loss: FloatArray
    full_fraction: FloatArray
    is_capped: BoolArray
    delay_error: FloatArray
    loss_error: FloatArray


def run_conditional_studies(
    problem: Problem, traffic: TrafficDecomposition, design: StateDesign, runner: TaskRunner
) -> list[ConditionalRun]:
    """Estimate `traffic` in each state of `design`, within the budgets of `problem`."""
    options = [_allocate_options(problem, design, state) for state in range(len(design.is_on))]
    return [
        _run_state(problem, traffic, is_on, design.representative, state_options, runner)
        for is_on, state_options in zip(design.is_on, options, strict=True)
    ]


def _run_state(
    problem: Problem,
    traffic: TrafficDecomposition,
    is_on: BoolArray,
    rows: IntArray,
    options: SolverOptions,
    runner: TaskRunner,
) -> ConditionalRun:
    """Estimate one state. `rows` has the demand whose estimates each demand takes."""
    network, is_capped = traffic.build_conditional_network(is_on)
    estimator = _estimate_state(problem, network, options, runner)
    conditional = estimator.problem
    fit = RestoredMetrics(conditional, estimator.fit) if conditional.reduction else estimator.fit
    metrics = [m for m in select_metrics(options.percentiles) if m.is_applicable(problem.deadlines)]
    intervals, _ = fit.compute_metrics(metrics, np.arange(len(rows)))
    waits, admitted = solve_fluid_steady_state(network)
    transients = approximate_transients(
        traffic, is_on, conditional.network, is_capped, admitted < 1
    )
    offsets = waits - transients.wait_correction
    delivered, offset = network.compute_delivery_statistics(offsets, admitted)

    def sum_along_paths(values: FloatArray) -> FloatArray:
        return network.sum_along_paths(values)[rows]

    return ConditionalRun(
        fit=fit,
        message_hops=estimator.spent_work,
        metrics={name: IntervalArray(*np.array(each)[:, rows]) for name, each in intervals.items()},
        ingress_offsets=offsets,
        offset=np.nan_to_num(offset[rows]),
        is_ingress_saturated=admitted < 1,
        is_saturated=sum_along_paths(admitted < 1) > 0,
        steady_loss=1 - delivered[rows],
        full_fraction=divide_safely(
            sum_along_paths((1 - admitted) * transients.full_fraction),
            sum_along_paths(1 - admitted),
        ),
        is_capped=sum_along_paths(is_capped[network.ingresses.element]) > 0,
        delay_error=sum_along_paths(transients.wait_error),
        loss_error=np.minimum(sum_along_paths(transients.loss_error), 1),
    )


def _estimate_state(
    problem: Problem, network: RoutedNetwork, options: SolverOptions, runner: TaskRunner
) -> StratifiedEstimator:
    """Estimate `network` on the strata of `problem`. Raise the budget if no run fits in it."""
    try:
        conditional = stratify_network(network, options)
        domains = replace(
            conditional.domains,
            stratum_index=problem.domains.stratum_index,
            stratum_traffic_class=problem.domains.stratum_traffic_class,
        )
        estimator = StratifiedEstimator(replace(conditional, domains=domains), runner)
        estimator.sample_until_stopped()
    except InputError:
        max_work = _BUDGET_GROWTH_FACTOR * options.max_work
        if max_work > problem.options.max_work / 2:
            raise
        return _estimate_state(problem, network, replace(options, max_work=max_work), runner)
    return estimator


def compute_effort(options: SolverOptions) -> float:
    """Compute the work that the precision of `options` needs, relative to the default's."""
    return (SolverOptions.precision / options.precision) ** 2


def _allocate_options(problem: Problem, design: StateDesign, state: int) -> SolverOptions:
    """Give a state an independent seed, and a precision and budgets for its largest weight."""
    options = problem.options
    state_count = len(design.weights)
    weight = problem.domains.average_by_domain(design.weights[state]).max()
    weight = max(weight, design.weights[state, problem.named_demands].max(initial=1e-12))
    precision = _PRECISION_FRACTION * options.precision / np.sqrt(weight)
    max_work = min(options.max_work, CONDITIONAL_RUNS_HOPS * max(compute_effort(options), 1))
    (seed,) = spawn_streams(options.seed, (StreamPurpose.SLOW_TRAFFIC, 1 + state), 1)
    return replace(
        options,
        precision=float(min(precision, max(_MAX_STATE_PRECISION, options.precision))),
        max_work=max_work / state_count,
        max_time=options.max_time and options.max_time * (state + 1) / state_count,
        seed=int(seed),
    )
