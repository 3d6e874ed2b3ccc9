"""Selection of the partition plan for a round, or of none."""

import math
from numbers import Integral

import numpy as np

from netstrata.common.arguments import require_choice
from netstrata.common.assignment import assign_tasks
from netstrata.common.errors import InputError
from netstrata.common.text import format_count
from netstrata.common.units import format_time
from netstrata.fullnet.decomposition.cost_model import PartitionPlan, estimate_seconds_per_hop
from netstrata.fullnet.decomposition.planner import PartitionPlanner

_MIN_SPEED_UP = 1.15  # leaves a margin for the prediction's error
_MIN_RUN_SECONDS = 1.5  # partitioning and merging the statistics take up to a second
# A plan beyond both limits would turn a run of seconds into hours.
_MAX_WINDOWS = 1e6
_MIN_HOPS_PER_WINDOW = 300
_SINGLE_THREAD_REASON = "there is only one thread to run on"


def validate_block_options(blocks: object, sync: object) -> None:
    """Raise `InputError` unless `blocks` and `sync` are valid options of `simulate`."""
    if blocks != "auto" and (not isinstance(blocks, Integral) or int(blocks) < 1):
        raise InputError(f"`blocks` is {blocks!r}, but must be auto or a whole number, 1 or more.")
    require_choice("sync", sync, ("conservative", "optimistic", "auto"))


def check_window_count(planner: PartitionPlanner, plan: PartitionPlan, model_time: float) -> None:
    """Raise `InputError` if synchronization would dominate the run.

    Args:
        planner: The planner of the network.
        plan: The partition to check.
        model_time: Model time to simulate, in seconds.
    """
    network = planner.compiled_network
    window = plan.sync_config.window
    if model_time / window > _MAX_WINDOWS and window * network.hop_rate < _MIN_HOPS_PER_WINDOW:
        raise InputError(
            f"{network.name} would need {model_time / window:.1e} windows of {format_time(window)}"
            ", each with almost no work. Use `sync='optimistic'` or `blocks=1`."
        )


def _find_best_plan(planner: PartitionPlanner, sync: str) -> PartitionPlan | str:
    """Return the plan for one long run, or the reason not to partition."""
    if len(planner.platform.speeds) == 1:
        return _SINGLE_THREAD_REASON
    if reason := planner.describe_infeasibility(2):
        return reason
    plans = [
        planner.plan_balanced_cut(count, sync) for count in planner.list_candidate_block_counts()
    ]
    return select_fastest_plan(planner, list(filter(None, [*plans, planner.plan_jump_cut(sync)])))


def select_fastest_plan(
    planner: PartitionPlanner, plans: list[PartitionPlan]
) -> PartitionPlan | str:
    """Return the fastest of `plans`, from `planner`, or the reason why none is fast enough."""
    if len(planner.platform.speeds) == 1:
        return _SINGLE_THREAD_REASON
    if not plans:
        return "every cut crosses a link with no delay, which conservative windows cannot bridge"
    best = max(plans, key=lambda plan: plan.speed_up)
    if best.speed_up >= _MIN_SPEED_UP:
        return best
    lookahead = best.sync_config.lookahead
    fractions = best.work_fraction
    facts = [f"leaves {fractions.max():.0%} of the work in one of its {len(fractions)} blocks"]
    if lookahead == 0:
        facts.append("has no lookahead")
    elif math.isfinite(lookahead):
        hops = format_count(math.ceil(lookahead * planner.compiled_network.hop_rate), "packet-hop")
        facts.append(f"has a lookahead of {format_time(lookahead)}, which is {hops}")
    return f"the best cut's predicted speed-up is {best.speed_up:.2f}. It {', and '.join(facts)}"


def plan_round(
    planner: PartitionPlanner, sync: str, model_times: list[float]
) -> PartitionPlan | str:
    """Return the plan of blocks="auto" for a round, or the reason not to partition.

    Args:
        planner: The planner of the network.
        sync: "conservative", "optimistic" or "auto".
        model_times: Each replication's model time, in seconds.
    """
    network = planner.compiled_network
    seconds = sum(model_times) * network.hop_rate * estimate_seconds_per_hop(network)
    speeds = planner.platform.speeds
    # The speed-up of running whole replications in parallel.
    baseline = sum(model_times) / assign_tasks(np.array(model_times), speeds).makespan
    reason = f"{len(model_times)} replications in parallel are {baseline:.1f} times as fast as one"
    if len(model_times) > 1 and _MIN_SPEED_UP * baseline > speeds.sum() > 1:
        return f"{reason}, and leave no thread idle"
    if seconds < _MIN_RUN_SECONDS:
        return "the run is too short to amortize partitioning the network"
    plan = _find_best_plan(planner, sync)
    if isinstance(plan, PartitionPlan) and plan.speed_up < _MIN_SPEED_UP * baseline:
        return f"{reason}, and the best cut's predicted speed-up is {plan.speed_up:.2f}"
    return plan
