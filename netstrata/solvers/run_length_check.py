"""Compare a run's length with its traffic, and mark a run that is too short as imprecise."""

from dataclasses import replace

import numpy as np

from netstrata.analysis.calibration_constants import (
    INITIAL_RUN_RELAXATION_TIMES,
    MAX_INITIAL_PILOT_HOPS,
    MIN_INITIAL_PILOT_HOPS,
    PILOT_MESSAGES_PER_INGRESS,
)
from netstrata.analysis.slow_traffic.undersampling import (
    UndersampledTraffic,
    find_undersampled_traffic,
)
from netstrata.results.metrics import RunRecord
from netstrata.solvers.problem import Problem


def find_missed_traffic(problem: Problem, duration: float | None = None) -> UndersampledTraffic:
    """Find the slow or rare traffic of `problem` that a run would miss.

    Args:
        problem: The stratified study.
        duration: The run's simulated seconds. Default: those of an estimate's first round.
    """
    if duration is None:
        rates = problem.network.ingresses.rate
        relaxation_hops = problem.queues.relaxation_time.max() * rates.sum()
        hops = max(
            PILOT_MESSAGES_PER_INGRESS * len(rates), INITIAL_RUN_RELAXATION_TIMES * relaxation_hops
        )
        duration = np.clip(hops, MIN_INITIAL_PILOT_HOPS, MAX_INITIAL_PILOT_HOPS) / rates.sum()
    return find_undersampled_traffic(problem.offered_network, duration)


def flag_missed_traffic(
    run: RunRecord, problem: Problem, duration: float | None = None
) -> RunRecord:
    """Return `run`, marked as imprecise if `find_missed_traffic(problem, duration)` finds any."""
    missed = find_missed_traffic(problem, duration)
    if missed.is_empty:
        return run
    reason = (
        f"the run is too short to sample {missed.format_sources(problem.network.study)}. The "
        "values and their intervals may omit that traffic"
    )
    return mark_imprecise(run, problem.options.precision, reason)


def mark_imprecise(run: RunRecord, precision: float, reason: str) -> RunRecord:
    """Return `run` with an unknown precision, and a note that `precision` is unmet for `reason`."""
    note = f"The precision of {100 * precision:g}% was not met, as {reason}."
    return replace(run, precision_met=False, precision_reached=np.nan, note=note)
