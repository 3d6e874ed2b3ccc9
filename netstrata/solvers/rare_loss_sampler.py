"""The planning of importance sampling: which queues to sample, and with how much work."""

from dataclasses import replace

import numpy as np

from netstrata.analysis.calibration_constants import (
    IMPORTANCE_SAMPLING_WORK_FACTOR,
    MAX_RARE_LOSS_ERROR,
    MAX_SAMPLED_QUEUES,
    MIN_OBSERVED_LOSS_BURSTS,
    MIN_SAMPLED_LOSS,
    RARE_LOSS_ERROR_FACTOR,
)
from netstrata.analysis.estimator.ingress_losses import count_loss_bursts, estimate_ingress_losses
from netstrata.analysis.estimator.rare_losses import QueueSample, RareLosses, estimate_rare_losses
from netstrata.analysis.output.run_statistics import PilotStatistics
from netstrata.analysis.queueing.loss_baseline import LossBaseline, compute_loss_baseline
from netstrata.background.overflow_channel import build_overflow_channel
from netstrata.common.arrays import IntArray
from netstrata.common.random_streams import StreamPurpose
from netstrata.execution.runner import TaskRunner
from netstrata.execution.simulation_tasks import OverflowTask
from netstrata.solvers.problem import Problem

_MIN_QUEUE_HOPS = 1e5
_MIN_BUDGET_DIVISOR = 1.5  # a single queue needs less than a network
_CERTAIN_FRACTION = 0.8
# Without a pilot, the channels are assumed to observe a loss above this.
_MIN_OBSERVABLE_LOSS = 1e-2


def sample_rare_losses(
    problem: Problem, pilot: PilotStatistics | None, runner: TaskRunner, budget: float
) -> tuple[RareLosses | None, int]:
    """Sample the queues whose loss is too rare for the pilot, as one round.

    Args:
        problem: The stratified study.
        pilot: The statistics of the first pilot run, or None.
        runner: Runs the tasks.
        budget: The most message-hops to spend.

    Returns:
        The estimates, or None for a study with retries or with no finite buffer; and the work.
    """
    network = problem.network
    options = problem.options
    if not network.elements.has_finite_buffer.any() or network.elements.retry.any():
        return None, 0
    if pilot:
        # A rare loss is sensitive to the load, so the measured losses upstream must thin it.
        losses = estimate_ingress_losses(network, problem.queues, pilot.ingress_tallies)
        network = network.thin_rates(losses.admission_probability)
        queue_model = replace(problem.queues, arrival_rates=network.arrival_rates)
        problem = replace(problem, network=network, queues=queue_model)
    baseline = compute_loss_baseline(network, problem.queues, options.resample_sizes)
    standard_error = min(RARE_LOSS_ERROR_FACTOR * options.precision, MAX_RARE_LOSS_ERROR)
    budget = min(budget, IMPORTANCE_SAMPLING_WORK_FACTOR / standard_error**2)
    max_count = int(np.clip(budget / _MIN_QUEUE_HOPS, 0, MAX_SAMPLED_QUEUES))
    ingresses = _select_queues(problem, baseline, pilot, max_count)
    queues = baseline.queue[ingresses].tolist()
    elements = network.ingresses.element[ingresses].tolist()
    classes = network.ingresses.traffic[ingresses].tolist()
    max_hops = budget / max(len(queues), _MIN_BUDGET_DIVISOR)
    tasks = []
    for queue, element, class_index in zip(queues, elements, classes, strict=True):
        is_only_queue = (baseline.queue[network.ingresses.element == element] == queue).all()
        priority = None if is_only_queue else network.study.traffic[class_index].priority
        channel = build_overflow_channel(
            network, problem.queues, element, priority, options.resample_sizes
        )
        stream_key = (StreamPurpose.OVERFLOW, queue)
        tasks.append(OverflowTask(channel, max_hops, standard_error, options.seed, stream_key))
    results = runner.run_round(tasks) if tasks else []
    omitted_fractions = [task.channel.omitted_fraction for task in tasks]
    samples = list(map(QueueSample, queues, elements, omitted_fractions, results))
    work = sum(result.message_hops for result in results)
    return estimate_rare_losses(network, baseline, samples), work


def _select_queues(
    problem: Problem, baseline: LossBaseline, pilot: PilotStatistics | None, max_count: int
) -> IntArray:
    """Return one ingress of each queue to sample, for at most `max_count` queues.

    Of too many candidates, those with the highest loss are taken with certainty. The rest of the
    sample is systematic in order of loss, which stratifies it.
    """
    network = problem.network
    if pilot:
        counts = count_loss_bursts(network, problem.queues, pilot.ingress_tallies, baseline.queue)
        is_rare = counts < MIN_OBSERVED_LOSS_BURSTS
    else:
        is_rare = baseline.loss < _MIN_OBSERVABLE_LOSS
    is_stable = problem.queues.finite_buffer.traffic_intensity < 1
    is_candidate = is_rare & is_stable[network.ingresses.element_class_index]
    rows = np.flatnonzero(is_candidate & (baseline.limit > MIN_SAMPLED_LOSS))
    rows = rows[np.unique(baseline.queue[rows], return_index=True)[1]]
    if len(rows) <= max_count:
        return rows
    limit = baseline.limit[rows]
    score = np.where(baseline.has_value[rows], limit * (baseline.loss[rows] + 1e-100), limit**2)
    rows = rows[np.argsort(-score, kind="stable")]
    certain_count = int(_CERTAIN_FRACTION * max_count)
    spaced = np.linspace(certain_count, len(rows), max_count - certain_count, endpoint=False)
    return np.concatenate([rows[:certain_count], rows[spaced.astype(int)]])
