"""Ratio estimators for a whole-network simulation, with variances by batch means."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netstrata.analysis.calibration_constants import (
    MAX_CONGESTION_BURST_SIZE,
    MIN_MESSAGE_COUNT,
    MIN_RUN_RELAXATION_TIMES,
)
from netstrata.analysis.output.network_statistics import (
    COMPLETED_COUNT,
    DELAY_SUM,
    DELIVERED_COUNT,
    EXCESS_PROPAGATION_SUM,
    LOST_COUNT,
    SQUARED_DELAY_SUM,
    SUM_COLUMN_COUNT,
    MeasurementConfig,
    NetworkStatistics,
)
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.numerics import MIN_DENOMINATOR, compute_batch_variance

# The two column indices of each cross product.
_FIRST, _SECOND = np.tril_indices(SUM_COLUMN_COUNT)


@dataclass(frozen=True, eq=False)
class BatchMeans:
    """The sums of some demands or domains, with a row for each.

    Attributes:
        sums: The totals over all batches, in the columns of `network_statistics`.
        cross_products: The products of each pair of columns, summed over the batches.
        batch_count: The number of batches.
        effective_sent_count: The number of independent messages; 0 before steady state.
        event_weight: The fraction of the messages that one congestion period affects.
        can_lose: Whether a message can be dropped.
        origin: The propagation that EXCESS_PROPAGATION_SUM is relative to, in seconds.
        lossless_propagation: The exact mean propagation if no message is lost, in seconds.
        batch_sums: `sums` by batch, on a leading axis. Default: None, where they are not stored.
    """

    sums: FloatArray
    cross_products: FloatArray
    batch_count: int
    effective_sent_count: FloatArray
    event_weight: FloatArray
    can_lose: BoolArray
    origin: FloatArray
    lossless_propagation: FloatArray
    batch_sums: FloatArray | None = None

    @cached_property
    def effective_delivered_count(self) -> FloatArray:
        """The number of independent messages that were delivered."""
        loss, _ = self.estimate_loss()
        return self.effective_sent_count * (1 - loss) * (self.sums[:, DELIVERED_COUNT] > 0)

    def estimate_ratio(
        self, numerator: list[int], denominator: list[int]
    ) -> tuple[FloatArray, FloatArray]:
        """Estimate the sum of the `numerator` over the `denominator` columns, and its variance."""
        total = np.maximum(self.sums[:, denominator].sum(axis=1), MIN_DENOMINATOR)
        value = self.sums[:, numerator].sum(axis=1) / total
        weights = np.zeros_like(self.sums)
        weights[:, numerator] = 1
        weights[:, denominator] -= value[:, None]
        return value, self._estimate_variance(weights) / total / total

    def _estimate_variance(self, weights: FloatArray) -> FloatArray:
        """Estimate the variance of a linear combination of the columns that has mean 0."""
        first = _FIRST[: self.cross_products.shape[1]]
        second = _SECOND[: len(first)]
        multiplicity = np.where(first == second, 1, 2)
        terms = weights[:, first] * weights[:, second] * self.cross_products * multiplicity
        return np.maximum(terms.sum(axis=1), 0) * self.batch_count / (self.batch_count - 1)

    def estimate_loss(self) -> tuple[FloatArray, FloatArray]:
        """Estimate the fraction of the messages that are lost, and its variance."""
        return self.estimate_ratio([LOST_COUNT], [COMPLETED_COUNT])

    def estimate_net_means(self) -> tuple[FloatArray, FloatArray]:
        """Estimate the mean delay without propagation (NaN if undersampled), and its variance."""
        value, variance = self.estimate_ratio([DELAY_SUM], [DELIVERED_COUNT])
        is_known = self.effective_delivered_count >= MIN_MESSAGE_COUNT
        return np.where(is_known, value, np.nan), variance

    @cached_property
    def propagation(self) -> tuple[FloatArray, FloatArray]:
        """The mean propagation of the delivered messages, and its variance (0 without loss)."""
        excess, variance = self.estimate_ratio([EXCESS_PROPAGATION_SUM], [DELIVERED_COUNT])
        has_loss = (self.sums[:, LOST_COUNT] > 0) & (self.sums[:, DELIVERED_COUNT] > 0)
        value = np.where(has_loss, self.origin + excess, self.lossless_propagation)
        return value, has_loss * variance

    def estimate_standard_deviation(self) -> tuple[FloatArray, FloatArray]:
        """Estimate the standard deviation of the delay, and its variance by the delta method."""
        mean, _ = self.estimate_ratio([DELAY_SUM, EXCESS_PROPAGATION_SUM], [DELIVERED_COUNT])
        second_moment, _ = self.estimate_ratio([SQUARED_DELAY_SUM], [DELIVERED_COUNT])
        value = np.sqrt(np.maximum(second_moment - mean**2, 0))
        weights = np.zeros_like(self.sums)
        weights[:, SQUARED_DELAY_SUM] = 1
        weights[:, DELAY_SUM] = weights[:, EXCESS_PROPAGATION_SUM] = -2 * mean
        weights[:, DELIVERED_COUNT] = 2 * mean**2 - second_moment
        scale = 2 * np.maximum(value, 1e-6 * mean) * self.sums[:, DELIVERED_COUNT]
        if self.batch_sums is None:
            variance = self._estimate_variance(weights)
        else:  # A domain's sums include the fixed delays, whose fourth powers would cancel.
            variance = compute_batch_variance((self.batch_sums * weights).sum(axis=2), axis=0)
        return value, variance / np.maximum(scale, 1e-150) ** 2


def summarize_domains(statistics: NetworkStatistics, config: MeasurementConfig) -> BatchMeans:
    """Summarize the `statistics` recorded under `config`, with a row per domain."""
    domains = config.domains
    batches = statistics.domain_sums
    # Kish's effective sample size, with each burst as one observation.
    weight = domains.sent_weight
    squared_weight = domains.sum_by_domain(weight**2 * config.burst_factor / domains.demand_rate)
    sent_count = statistics.duration * domains.sum_by_domain(weight) ** 2 / squared_weight
    relaxation_time = domains.average_by_domain(config.relaxation_time)
    sent_count, event_weight = _adjust_for_relaxation(sent_count, relaxation_time, statistics)
    return BatchMeans(
        sums=batches.sum(axis=0),
        cross_products=(batches[..., _FIRST] * batches[..., _SECOND]).sum(axis=0),
        batch_count=len(batches),
        effective_sent_count=sent_count,
        event_weight=event_weight,
        can_lose=domains.sum_by_domain(config.can_lose) > 0,
        origin=np.zeros(len(sent_count)),
        lossless_propagation=domains.average_by_domain(config.propagation),
        batch_sums=batches,
    )


def summarize_demands(
    statistics: NetworkStatistics, config: MeasurementConfig, demands: IntArray
) -> BatchMeans:
    """Summarize a simulation with a row per demand.

    Args:
        statistics: The recorded sums.
        config: The configuration that they were recorded under.
        demands: The demand index of each row.
    """
    rate = config.domains.demand_rate[demands]
    sent_count = statistics.duration * rate / config.burst_factor[demands]
    relaxation_time = config.relaxation_time[demands]
    sent_count, event_weight = _adjust_for_relaxation(sent_count, relaxation_time, statistics)
    return BatchMeans(
        sums=statistics.demand_sums[demands],
        cross_products=statistics.demand_cross_products[demands],
        batch_count=len(statistics.domain_sums),
        effective_sent_count=sent_count,
        event_weight=event_weight,
        can_lose=config.can_lose[demands],
        origin=config.demands["min_propagation"][demands],
        lossless_propagation=config.propagation[demands],
    )


def _adjust_for_relaxation(
    sent_count: FloatArray, relaxation_time: FloatArray, statistics: NetworkStatistics
) -> tuple[FloatArray, FloatArray]:
    """Return `effective_sent_count` and `event_weight` for `sent_count` independent messages."""
    duration = statistics.duration
    congested = np.minimum(relaxation_time / duration, MAX_CONGESTION_BURST_SIZE / sent_count)
    event_weight = np.minimum(1 / sent_count + congested, 1)
    effective_count = sent_count * (duration >= MIN_RUN_RELAXATION_TIMES * relaxation_time)
    return effective_count, np.where(effective_count > 0, event_weight, 1)
