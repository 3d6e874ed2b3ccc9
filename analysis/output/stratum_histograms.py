"""Histograms of the delays that the pilot measures in each stratum, net of propagation."""

from dataclasses import dataclass

import numpy as np

from netstrata.analysis.output import histograms
from netstrata.common.arrays import FloatArray, IntArray, RecordArray
from netstrata.common.jit import jit_without_refcount

_BITS = 5
_BIN_COUNT = 20 << _BITS
_FLOOR_RATIO = 2.0**-8  # to the mean service time, which puts the last bin at 4,096 times that


@dataclass(frozen=True, eq=False)
class StratumHistograms:
    """A histogram per stratum. Adding two merges their counts.

    Attributes:
        floors: The lower edge in seconds, shape (stratum,).
        counts: The delivered messages, shape (stratum, bin).
    """

    floors: FloatArray
    counts: IntArray

    @classmethod
    def create_empty(cls, service_times: FloatArray) -> "StratumHistograms":
        """Create histograms for strata with the mean total `service_times`, in seconds."""
        return cls(_FLOOR_RATIO * service_times, np.zeros((len(service_times), _BIN_COUNT), int))

    def __add__(self, other: "StratumHistograms") -> "StratumHistograms":
        return StratumHistograms(self.floors, self.counts + other.counts)

    def record_delays(self, completions: RecordArray, stratum_index: IntArray) -> None:
        """Count the `completions` of delivered messages, by their demands' `stratum_index`."""
        if len(self.floors):
            _count_delays(completions, stratum_index, self.floors, self.counts)

    def compute_quantiles(self, level: float) -> FloatArray:
        """Compute each stratum's quantile at probability `level`, in seconds."""
        position = histograms.find_quantile_position(self.counts.cumsum(axis=1), level)
        return self.floors * histograms.convert_position_to_value(position, _BITS)

    def compute_central_moment(self, order: int) -> FloatArray:
        """Compute each stratum's central moment of `order`, from the centers of the bins."""
        centers = histograms.convert_position_to_value(np.arange(_BIN_COUNT) + 0.5, _BITS)
        weights = self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1)
        deviations = centers - (weights @ centers)[:, None]
        return (weights * deviations**order).sum(axis=1) * self.floors**order


@jit_without_refcount
def _count_delays(
    completions: RecordArray, stratum_index: IntArray, floors: FloatArray, counts: IntArray
) -> None:
    for completion in completions:
        stratum = stratum_index[completion["demand"]]
        value = completion["delay"] / floors[stratum]
        counts[stratum, histograms.get_bin_index(value, _BITS, _BIN_COUNT)] += 1
