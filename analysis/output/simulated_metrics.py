"""The inputs and intermediate results that the measurements of the metrics share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netstrata.analysis.output.batch_means import BatchMeans, summarize_demands, summarize_domains
from netstrata.analysis.output.histograms import convert_position_to_value
from netstrata.analysis.output.intervals import compute_t_critical_value
from netstrata.analysis.output.network_statistics import (
    DELAY_SUM,
    DELIVERED_COUNT,
    DOMAIN_HISTOGRAM_BITS,
    EXCESS_PROPAGATION_SUM,
    MeasurementConfig,
    NetworkStatistics,
)
from netstrata.common.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class MeasurementContext:
    """The statistics of a whole-network simulation, and the rows to measure metrics for.

    Attributes:
        statistics: The recorded sums and histograms.
        config: Their binning and weights.
        demands: The demand index of each row, or None for a row per domain.
        confidence: The confidence level of the intervals.
    """

    statistics: NetworkStatistics
    config: MeasurementConfig
    demands: IntArray | None
    confidence: float

    @property
    def is_per_demand(self) -> bool:
        return self.demands is not None

    @property
    def critical_value(self) -> float:
        """The ratio of a half-width to its standard error."""
        return compute_t_critical_value(self.confidence)

    @cached_property
    def batch_means(self) -> BatchMeans:
        if self.demands is None:
            return summarize_domains(self.statistics, self.config)
        return summarize_demands(self.statistics, self.config, self.demands)

    @property
    def loss_bound(self) -> FloatArray:
        """The analytic upper bound on each row's loss."""
        return self._average_by_row(self.config.loss_bound)

    @property
    def message_sizes(self) -> list[FloatArray]:
        """Each row's mean size, and a limit on the mean size of its lost messages, in bytes."""
        return list(map(self._average_by_row, self.config.message_sizes))

    def _average_by_row(self, per_demand: FloatArray) -> FloatArray:
        if self.demands is not None:
            return per_demand[self.demands]
        domains = self.config.domains
        return domains.average_by_domain(per_demand, domains.sent_weight)

    @cached_property
    def batch_cumulative_counts(self) -> FloatArray:
        """The cumulative delay histograms by batch and domain. Demands have none by batch."""
        return np.cumsum(self.statistics.domain_histograms, axis=-1)

    @cached_property
    def cumulative_counts(self) -> FloatArray:
        """The cumulative delay histogram of each row."""
        if self.demands is None:
            return self.batch_cumulative_counts.sum(axis=0)
        return np.cumsum(self.statistics.demand_histograms[self.demands], axis=-1, dtype=np.int64)

    @cached_property
    def inverse_effective_sample_size(self) -> FloatArray:
        """The variance of each row's mean delay, divided by the variance of its delays."""
        means = self.batch_means
        delay_columns = [DELAY_SUM, EXCESS_PROPAGATION_SUM]
        mean, variance = means.estimate_ratio(delay_columns, [DELIVERED_COUNT])
        deviation, _ = means.estimate_standard_deviation()
        ratio = variance / np.maximum(deviation, 1e-3 * mean + 1e-100) ** 2
        return np.maximum(ratio, 1 / np.maximum(means.sums[:, DELIVERED_COUNT], 1))

    def convert_to_delay(self, position: FloatArray) -> FloatArray:
        """Convert a fractional bin `position` in each row's histogram to a delay in seconds."""
        if self.demands is None:
            bounds = self.config.domain_bounds
            value = convert_position_to_value(position, DOMAIN_HISTOGRAM_BITS)
            return bounds["floor"] * value + bounds["origin"]
        value = convert_position_to_value(position, self.config.histogram_bits)
        return self.config.demands["floor"][self.demands] * value + self.batch_means.origin
