"""The estimate of a study with slow sources or rare sizes, which an ordinary run would miss."""

from dataclasses import replace

import numpy as np

from netstrata.analysis.calibration_constants import MIN_FLUID_CLASS_EVENTS
from netstrata.analysis.slow_traffic.decomposition import TrafficDecomposition, decompose_traffic
from netstrata.analysis.slow_traffic.fluid_statistics import SENT, FluidStatistics, simulate_fluid
from netstrata.analysis.slow_traffic.joint_states import design_states
from netstrata.common.errors import InputError
from netstrata.common.random_streams import StreamPurpose, spawn_streams
from netstrata.execution.runner import TaskRunner
from netstrata.network.study import DRR, FIFO, PRIORITY, TAIL_DROP, WFQ
from netstrata.results.result import Result
from netstrata.solvers.conditional_runs import compute_effort, run_conditional_studies
from netstrata.solvers.mixed_demands import MixedDemands
from netstrata.solvers.problem import Problem
from netstrata.solvers.result_builder import build_result
from netstrata.solvers.run_length_check import find_missed_traffic, mark_imprecise
from netstrata.solvers.state_mixture import StateMixture

# Every route is a flow of the fluid model, and has a table of quantiles in every state.
MAX_SLOW_TRAFFIC_ROUTES = 20_000
_MIN_FLUID_EFFORT = 0.1
_MAX_FLUID_EFFORT = 4  # bounds the memory of the fluid run


def estimate_slow_traffic(
    problem: Problem, runner: TaskRunner, duration: float | None = None
) -> Result | None:
    """Estimate `problem` by conditional runs and a fluid model, if an ordinary run would not do.

    Args:
        problem: The stratified study.
        runner: Runs the tasks.
        duration: The simulated seconds of an ordinary run. Default: those of its first round.

    Returns:
        The result, or None if no traffic is missed or the method does not apply. An ordinary run
        then reports any traffic that it misses.
    """
    missed = find_missed_traffic(problem, duration)
    network = problem.offered_network
    study = network.study
    if (
        missed.is_empty
        or network.route_counts.sum() > MAX_SLOW_TRAFFIC_ROUTES
        or any(study.traffic[index].arrivals.kind != "onoff" for index in missed.slow_classes)
    ):
        return None
    options = problem.options
    rng = np.random.default_rng(spawn_streams(options.seed, (StreamPurpose.SLOW_TRAFFIC, 0), 1))
    traffic = decompose_traffic(network, missed)
    design = design_states(traffic, rng)
    try:
        runs = run_conditional_studies(problem, traffic, design, runner)
    except InputError:  # A state is beyond the limits of a run, although the mean traffic is not.
        return None
    effort = np.clip(compute_effort(options), _MIN_FLUID_EFFORT, _MAX_FLUID_EFFORT)
    fluid = simulate_fluid(traffic, effort, rng)

    sources = missed.format_sources(study)
    note = (
        f"A run would miss {sources}, so the result combines {len(runs)} conditional "
        f"run{'s' * (len(runs) > 1)} with a fluid model of the backlogs."
    )
    mixed = MixedDemands(traffic, design, runs, fluid, options, rng)
    problem = replace(problem, reduction=None)  # the fluid model has the study's own buffers
    mixture = StateMixture(problem, mixed, runs, fluid.ingress_waits, [note])
    run = mixture.build_precision_criterion().build_run_record(
        sum(run.message_hops for run in runs), 0.0, f"the model of {sources} is not that precise"
    )
    if limitation := _find_limitation(traffic, fluid, options.resample_sizes):
        reason = f"the model of {sources} {limitation}. The intervals omit that error"
        run = mark_imprecise(run, options.precision, reason)
    result = build_result(problem, mixture, run)
    result.run = replace(run, cpu_seconds=runner.cpu_seconds)
    return result


def _find_limitation(
    traffic: TrafficDecomposition, fluid: FluidStatistics, resample_sizes: bool
) -> str:
    """Describe a feature of the study that the fluid run only approximates, or return ""."""
    network = traffic.original
    study = network.study
    elements = network.elements
    class_events = np.bincount(study.demands.traffic, fluid.event_counts)
    is_undersampled = (class_events > 0) & (class_events < MIN_FLUID_CLASS_EVENTS)
    if is_undersampled.any() or not fluid.sums[SENT].any(axis=1).all():
        return "has too few events of the slowest source"
    if traffic.rare_sizes and resample_sizes:
        return "does not resample sizes"
    for index in traffic.rare_sizes:
        if study.traffic[index].arrivals.kind not in ("poisson", "periodic"):
            return f"takes the rare packets of '{study.traffic[index].name}' as Poisson arrivals"
    is_modeled = np.isin(elements.discipline, [FIFO, PRIORITY, WFQ, DRR])
    is_modeled &= elements.overflow_policy == TAIL_DROP
    for index, sizes in traffic.rare_sizes.items():
        is_exact = np.isin(elements.discipline, [FIFO, PRIORITY]) & (elements.member_count == 1)
        # Whether a packet of almost the buffer's size fits depends on the message-scale queue.
        for size in sizes.bytes:
            is_exact &= (elements.max_bytes < size) | (elements.max_bytes > 1.1 * size)
        is_modeled &= is_exact | (network.arrival_rates[:, index] == 0)
    for element in np.flatnonzero(fluid.has_backlog & ~is_modeled).tolist():
        return f"only approximates the queues of {network.get_element_name(element)}"
    return ""
