"""One replication of `simulate`: run the network and collect its output statistics."""

import math
from typing import NamedTuple

import numpy as np

from netstrata.analysis.estimator.ingress_waits import TALLY_COLUMN_COUNT
from netstrata.analysis.output.network_statistics import (
    SUM_COLUMN_COUNT,
    MeasurementConfig,
    NetworkStatistics,
)
from netstrata.common.arrays import FloatArray, IntArray, RecordArray
from netstrata.common.random_streams import StreamKey
from netstrata.fullnet import recording
from netstrata.fullnet.compiled_network import CompiledNetwork, Replication
from netstrata.fullnet.engine import EventEngine
from netstrata.fullnet.parallel.subnetworks import Subnetwork
from netstrata.fullnet.windowed.engine import WindowedEngine


class HistogramConfig(NamedTuple):
    """The part of a `MeasurementConfig` that a replication needs.

    Attributes:
        demands: Histogram floor, propagation, deadline, weights and domains, by measured demand.
        domain_bounds: Histogram origin and floor in seconds, by domain.
        histogram_bits: Base-2 logarithm of the bins per octave in a demand's histogram.
        bin_count: Number of bins per demand.
        domain_bin_count: Number of bins per domain.
        pair_count: Number of cross products per demand.
    """

    demands: RecordArray
    domain_bounds: RecordArray
    histogram_bits: int
    bin_count: int
    domain_bin_count: int
    pair_count: int

    @classmethod
    def from_measurement_config(cls, config: MeasurementConfig) -> "HistogramConfig":
        """Copy the fields of the same names from `config`."""
        return cls(*(getattr(config, name) for name in cls._fields))

    def select_demands(self, demands: IntArray) -> "HistogramConfig":
        """Return the configuration of the demand indices `demands`."""
        return self._replace(demands=self.demands.take(demands))


class PartialStatistics(NamedTuple):
    """The statistics of one block.

    Attributes:
        statistics: Accumulators of the block's demands and ingresses.
        rounding_errors: Compensation terms of `statistics.domain_sums`, which make the merged
            sums independent of the partition.
    """

    statistics: NetworkStatistics
    rounding_errors: FloatArray


class StatisticsRecorder:
    """Accumulates the completions of one replication by batch. Batch 0, the warm-up, is discarded.

    Args:
        config: Histogram configuration of the measured demands.
        ingress_count: Number of ingresses to tally.
        replication: Batch count and duration.
    """

    def __init__(
        self, config: HistogramConfig, ingress_count: int, replication: Replication
    ) -> None:
        self._config = config
        self._current_batch = 1
        domains = config.demands["domains"]
        self._strata = domains[np.unique(domains[:, 0], return_index=True)[1]]
        self._statistics = _allocate_statistics(config, ingress_count, replication)
        self._rounding_errors = np.zeros(self._statistics.domain_sums.shape)
        self._batch_sums = np.zeros(self._statistics.demand_sums.shape)
        self._warm_up_tallies = np.zeros(self._statistics.ingress_tallies.shape)

    def get_ingress_tallies(self, batch: int) -> FloatArray:
        """Return the array that accumulates the waiting times and losses of `batch`."""
        return self._statistics.ingress_tallies if batch else self._warm_up_tallies

    def record_completions(self, completions: RecordArray, batch: int) -> None:
        """Add `completions` to `batch`. A higher batch number first flushes the current one."""
        if batch > self._current_batch:
            self._flush_batch()
            self._current_batch = batch
        if batch and len(completions):
            recording.accumulate_completions(
                recording.group_by_demand_range(completions, len(self._config.demands)),
                self._config.demands,
                self._batch_sums,
                self._config.histogram_bits,
                self._statistics.demand_histograms,
                self._config.domain_bounds,
                self._statistics.domain_histograms[batch - 1],
            )

    def finalize_statistics(self, message_hops: int) -> PartialStatistics:
        """Flush the last batch, and return the statistics with the work done, `message_hops`."""
        self._flush_batch()
        self._statistics.message_hops = message_hops
        return PartialStatistics(self._statistics, self._rounding_errors)

    def _flush_batch(self) -> None:
        recording.flush_batch(
            self._batch_sums,
            self._config.demands,
            self._strata,
            self._statistics.demand_sums,
            self._statistics.demand_cross_products,
            self._statistics.domain_sums[self._current_batch - 1],
            self._rounding_errors[self._current_batch - 1],
        )


def run_replication(
    network: CompiledNetwork,
    config: HistogramConfig,
    replication: Replication,
    seed: int,
    key: StreamKey,
) -> NetworkStatistics:
    """Run one replication sequentially, as a single block.

    Args:
        network: Network to simulate.
        config: Histogram configuration of all demands.
        replication: Warm-up and batches.
        seed: Root seed of the random streams.
        key: Stream key of the replication.
    """
    recorder = StatisticsRecorder(config, network.ingress_count, replication)
    message_hops = 0
    engine_type = WindowedEngine if network.windowed_layout else EventEngine
    for run_key, batch_ends in replication.iter_runs(key):
        engine = engine_type(network, seed, run_key)
        for batch, end_time in batch_ends:
            for _, completions in engine.run_until(end_time, recorder.get_ingress_tallies(batch)):
                recorder.record_completions(completions, batch)
        message_hops += engine.message_hops
    statistics, rounding_errors = recorder.finalize_statistics(message_hops)
    statistics.domain_sums += rounding_errors
    return statistics


def merge_partial_statistics(
    partials: list[PartialStatistics],
    subnetworks: list[Subnetwork],
    config: HistogramConfig,
    replication: Replication,
) -> NetworkStatistics:
    """Merge the statistics of all blocks into those of the whole network.

    Args:
        partials: Statistics, by block.
        subnetworks: Global demand and ingress indices, by block.
        config: Histogram configuration of all demands.
        replication: The replication that the blocks ran.
    """
    ingress_count = 1 + max(subnetwork.ingresses.max(initial=0) for subnetwork in subnetworks)
    merged = _allocate_statistics(config, ingress_count, replication)
    terms = []
    for (statistics, rounding_errors), subnetwork in zip(partials, subnetworks, strict=True):
        merged.demand_sums[subnetwork.demands] = statistics.demand_sums
        merged.demand_cross_products[subnetwork.demands] = statistics.demand_cross_products
        merged.demand_histograms[subnetwork.demands] = statistics.demand_histograms
        merged.ingress_tallies[subnetwork.ingresses] += statistics.ingress_tallies
        merged.domain_histograms += statistics.domain_histograms
        merged.message_hops += statistics.message_hops
        terms += [statistics.domain_sums.ravel(), rounding_errors.ravel()]
    merged.domain_sums.flat[:] = list(map(math.fsum, np.column_stack(terms).tolist()))
    return merged


def _allocate_statistics(
    config: HistogramConfig, ingress_count: int, replication: Replication
) -> NetworkStatistics:
    demand_count = len(config.demands)
    domain_shape = (replication.batch_count, len(config.domain_bounds))
    return NetworkStatistics(
        domain_sums=np.zeros((*domain_shape, SUM_COLUMN_COUNT)),
        domain_histograms=np.zeros((*domain_shape, config.domain_bin_count)),
        demand_sums=np.zeros((demand_count, SUM_COLUMN_COUNT)),
        demand_cross_products=np.zeros((demand_count, config.pair_count)),
        demand_histograms=np.zeros((demand_count, config.bin_count), np.uint32),
        ingress_tallies=np.zeros((ingress_count, TALLY_COLUMN_COUNT)),
        duration=replication.duration,
        message_hops=0,
    )
