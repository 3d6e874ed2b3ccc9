"""Runs of the importance sampler: independent batches of trials, until a precision is reached."""

import numpy as np

from netstrata.analysis.calibration_constants import (
    MAX_RARE_LOSS_ERROR,
    MIN_PRECISE_LOSS,
    WARM_UP_RELAXATION_TIMES,
)
from netstrata.analysis.output.run_statistics import OverflowStatistics
from netstrata.background.overflow_channel import OverflowChannel
from netstrata.common.arrays import BoolArray, FloatArray, RecordArray
from netstrata.common.random_streams import StreamKey
from netstrata.vchannel.overflow_events import (
    LOSS_COLUMN_COUNT,
    ROULETTE_START_RATIO,
    SQUARED_WEIGHT_SUM,
    TRIAL_DTYPE,
    WEIGHT_SUM,
    WEIGHTED_BYTES,
    run_trials,
)
from netstrata.vchannel.overflow_model import OverflowModelBuilder
from netstrata.vchannel.overflow_tilts import TiltedTraffic, TiltPlanner

# The log-likelihood ratio of the strongest unending tilt grows by this much in a step.
_STEP_DIVERGENCE = 1.0
_WARM_UP_STEP_RANGE = (30, 1000)
# Until a loss is observed, a trial ends at this likelihood ratio.
_INITIAL_ROULETTE_THRESHOLD = 1e14
_MIN_BATCH_COUNT = 8
_INITIAL_BATCH_TRIALS = 8
_MAX_BATCH_TRIALS = 512
# Trials that only adapt the start probabilities, if the budget allows, and are then discarded.
_ADAPTATION_TRIALS = 200
_ADAPTATION_BUDGET_FRACTION = 0.15
# This many trials suffice to show that a loss is negligible.
_NEGLIGIBLE_LOSS = 1e-14
_MAX_LOSSLESS_TRIALS = 400
_UNIFORM_START_FRACTION = 0.15  # keeps every tilt in the mixture
# The expected trials per batch, and steps per trial, below which no run is attempted.
_MIN_BATCH_TRIALS = 16
_TYPICAL_TRIAL_STEPS = 30


def run_overflow_channel(
    channel: OverflowChannel,
    max_hops: float,
    standard_error: float,
    seed: int,
    stream_key: StreamKey,
) -> OverflowStatistics:
    """Estimate the loss rate at each ingress of a channel's queue, by importance sampling.

    The result has no batches if no tilt makes the queue overflow, or if trials cost too much.

    Args:
        channel: The channel specification.
        max_hops: The budget, in message-hops.
        standard_error: The relative standard error at which the run ends earlier.
        seed: Seed of the random streams.
        stream_key: Identifies this run's streams.
    """
    traffic = TiltedTraffic(channel)
    with np.errstate(invalid="ignore", over="ignore"):  # an infeasible tilt has infinite cumulants
        phases = TiltPlanner(channel, traffic).plan_phases()
    divergence_rate = max(
        traffic.compute_divergence_rate(phase.exponents) for phase in phases if not phase.successor
    )
    batches = _Batches(channel.ingress_count)
    hop_rate = channel.flows["rate"] @ traffic.is_on_route.sum(axis=0)
    min_steps = _MIN_BATCH_COUNT * _MIN_BATCH_TRIALS * _TYPICAL_TRIAL_STEPS
    if not min_steps * hop_rate * _STEP_DIVERGENCE < max_hops * divergence_rate:
        return batches.build_statistics(1.0, 0)

    step = _STEP_DIVERGENCE / divergence_rate
    builder = OverflowModelBuilder(channel, traffic, phases, step)
    warm_up = WARM_UP_RELAXATION_TIMES * channel.relaxation_times[1:].max(initial=0)
    warm_up_steps = int(np.clip(warm_up / step, *_WARM_UP_STEP_RANGE))
    state = builder.build_state(seed, (*stream_key, 0))
    mixture = _StartMixture(np.array([phase.can_start for phase in phases]))
    messages_per_step = step * channel.flows["rate"][channel.is_measured].sum()
    trial_count = _INITIAL_BATCH_TRIALS
    message_hops = batch_index = 0
    while True:
        batch_index += 1
        nominal = builder.build_state(seed, (*stream_key, batch_index))
        trials = np.zeros(trial_count, TRIAL_DTYPE)
        loss_sums = np.zeros((channel.ingress_count, LOSS_COLUMN_COUNT))
        settings = mixture.probabilities, warm_up_steps, mixture.roulette_threshold
        remaining_hops = float(max_hops - message_hops)
        is_complete = run_trials(
            builder.model, nominal, state, *settings, remaining_hops, trials, loss_sums
        )
        batch_hops = int(nominal.control["message_hops"][0])
        message_hops += batch_hops
        if not is_complete:
            break
        is_adapting = (
            mixture.trial_count < _ADAPTATION_TRIALS
            and message_hops < _ADAPTATION_BUDGET_FRACTION * max_hops
        )
        mixture.add_trials(trials)
        if not is_adapting:
            batches.add_batch(trials, loss_sums)
        is_converged = batches.is_converged(standard_error, messages_per_step)
        if is_converged or message_hops + batch_hops > max_hops:
            break
        if batch_hops < max_hops / (5 * _MIN_BATCH_COUNT):
            limit = _MAX_BATCH_TRIALS if batches.has_min_count else _ADAPTATION_TRIALS // 2
            trial_count = min(2 * trial_count, limit)
    return batches.build_statistics(step, message_hops)


class _StartMixture:
    """Adapts the start probabilities of the tilts to their parts of the estimate so far."""

    def __init__(self, can_start: BoolArray) -> None:
        self._uniform = can_start / can_start.sum()
        self._weight_sums = np.zeros(len(can_start))
        self._first_weight_sum = 0.0
        self.trial_count = 0

    @property
    def probabilities(self) -> FloatArray:
        if self.trial_count < _ADAPTATION_TRIALS // 4 or not self._weight_sums.any():
            return self._uniform
        adapted = self._weight_sums / self._weight_sums.sum()
        return adapted + _UNIFORM_START_FRACTION * (self._uniform - adapted)

    @property
    def roulette_threshold(self) -> float:
        """The likelihood ratio beyond which a first loss would add little to the estimate."""
        if not self._first_weight_sum:
            return _INITIAL_ROULETTE_THRESHOLD
        threshold = ROULETTE_START_RATIO * self.trial_count / self._first_weight_sum
        return min(threshold, _INITIAL_ROULETTE_THRESHOLD)

    def add_trials(self, trials: RecordArray) -> None:
        self._weight_sums += np.bincount(trials["tilt"], trials["weight_sum"], len(self._uniform))
        self._first_weight_sum += trials["first_weight"].sum()
        self.trial_count += len(trials)


class _Batches:
    """The sums of the completed batches."""

    def __init__(self, ingress_count: int) -> None:
        self._loss_sums = np.zeros((0, ingress_count, LOSS_COLUMN_COUNT))
        self._trial_counts: FloatArray = np.zeros(0)
        self._squared_trial_sum = 0.0

    @property
    def has_min_count(self) -> bool:
        return len(self._trial_counts) >= _MIN_BATCH_COUNT

    def add_batch(self, trials: RecordArray, loss_sums: FloatArray) -> None:
        self._loss_sums = np.concatenate([self._loss_sums, loss_sums[None]])
        self._trial_counts = np.append(self._trial_counts, len(trials))
        self._squared_trial_sum += trials["weight_sum"] @ trials["weight_sum"]

    def is_converged(self, standard_error: float, messages_per_step: float) -> bool:
        if not self.has_min_count:
            return False
        statistics = self.build_statistics(1.0, 0)
        loss = statistics.loss_rate.sum() / messages_per_step
        if loss < _NEGLIGIBLE_LOSS and statistics.trial_count >= _MAX_LOSSLESS_TRIALS:
            return True
        target = standard_error if loss >= MIN_PRECISE_LOSS else MAX_RARE_LOSS_ERROR
        return statistics.relative_variance <= target**2

    def build_statistics(self, step: float, message_hops: int) -> OverflowStatistics:
        counts = self._trial_counts
        trial_count = counts.sum()
        totals = self._loss_sums.sum(axis=0) / max(trial_count, 1) / step
        weights = self._loss_sums[..., WEIGHT_SUM]
        total = weights.sum()
        relative_variance = np.inf
        ingress_variance = np.zeros(weights.shape[1])
        event_rate = 0.0
        if total > 0 and len(counts) > 1:
            correction = len(counts) / (len(counts) - 1)
            batch_weights = weights.sum(axis=1)
            # Trials of one batch share a nominal run, but few batches give a noisy variance.
            relative_variance = max(
                correction * ((batch_weights / total - counts / trial_count) ** 2).sum(),
                self._squared_trial_sum / total**2 - 1 / trial_count,
            )
            deviations = weights - np.outer(batch_weights, weights.sum(axis=0) / total)
            ingress_variance = correction * (deviations**2).sum(axis=0) / (trial_count * step) ** 2
            event_rate = totals[:, SQUARED_WEIGHT_SUM].sum() / total
        return OverflowStatistics(
            loss_rate=totals[:, WEIGHT_SUM],
            lost_byte_rate=totals[:, WEIGHTED_BYTES],
            relative_variance=float(relative_variance),
            ingress_variance=ingress_variance,
            event_rate=float(event_rate),
            trial_count=int(trial_count),
            message_hops=message_hops,
        )
