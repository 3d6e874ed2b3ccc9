"""Service time distributions, each a mixture of deterministic and exponential components."""

import numpy as np
from scipy import sparse

from netstrata.analysis.estimator import lattice
from netstrata.analysis.estimator.lattice import Transforms
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.network.study import SizeDistribution

# A longer table of sizes is merged into logarithmic bins.
_MAX_EXACT_SIZE_COUNT = 16
_BINS_PER_OCTAVE = 4
_MAX_EXPONENT = 100.0  # keeps the moment generating function and its products finite


class ServiceTimes:
    """The service times of some streams. A stream is one traffic class at one element.

    Args:
        queue_model: The elements and the traffic classes.
        element: Element index of each stream.
        traffic_class: Traffic class index of each stream.

    Attributes:
        time: The mean of each distinct component, in seconds.
        is_exponential: Whether each component is exponential, and not deterministic.
        weights: The probability of each component, shape (stream, component).
    """

    def __init__(self, queue_model: QueueModel, element: IntArray, traffic_class: IntArray) -> None:
        elements = queue_model.elements
        sizes = [each.size for each in queue_model.traffic]
        tables = [_merge_sizes(size) for size in sizes]
        lengths = np.array([table.shape[1] for table in tables])
        counts = lengths[traffic_class]
        stream = np.repeat(np.arange(len(element)), counts)
        offsets = np.cumsum(lengths)[traffic_class] - np.cumsum(counts)
        size, weight = np.hstack(tables)[:, offsets[stream] + np.arange(len(stream))]

        row = element[stream]
        has_exponential_size = np.array([size.kind == "exponential" for size in sizes])
        is_node = elements.processing_time[row] > 0
        time = size * elements.seconds_per_byte[row] + elements.overhead_time[row]
        time += elements.processing_time[row]
        # The sign encodes the family, so that one sort finds the distinct components.
        is_exponential = is_node | has_exponential_size[traffic_class[stream]]
        keys, component = np.unique(np.where(is_exponential, -time, time), return_inverse=True)
        self.time = np.abs(keys)
        self.is_exponential = keys < 0
        self.weights = sparse.csr_array((weight, (stream, component)))
        self._stream = np.repeat(np.arange(len(element)), np.diff(self.weights.indptr))

    def compute_mgf(self, rate: FloatArray, order: int = 0) -> FloatArray:
        """Compute E[exp(rate S)] - 1 or its derivative of `order` (default 0, at most 2).

        Args:
            rate: The arguments in 1/s, shape (stream, point). The result has this shape.
            order: The order of the derivative.
        """
        component = self.weights.indices
        time = self.time[component, None]
        exponent = np.minimum(rate[self._stream] * time, _MAX_EXPONENT)
        values = np.exp(exponent) * time**order if order else np.expm1(exponent)
        rows = self.is_exponential[component]
        inverse = 1 / np.maximum(1 - exponent[rows], 1e-12)
        derivative = order * inverse * (time[rows] * inverse) ** order
        values[rows] = derivative if order else exponent[rows] * inverse
        return np.add.reduceat(self.weights.data[:, None] * values, self.weights.indptr[:-1])

    def transform_components(self, step: float, *, is_residual: bool) -> Transforms:
        """Transform each component on a lattice, shape (component, frequency).

        Args:
            step: The lattice step, in seconds.
            is_residual: Whether to transform the remaining time of a service in progress.
        """
        time = self.time[:, None] / step
        remaining = np.maximum(time - lattice.CELL_EDGES[:-1], 0)
        survival = np.minimum(remaining, 1)
        if is_residual:
            survival *= (remaining - survival / 2) / time
        rows = self.is_exponential
        survival[rows] = lattice.average_exponential_survival(time[rows, 0])
        return lattice.transform_survival(survival)


def _merge_sizes(size: SizeDistribution) -> FloatArray:
    """Return the bytes and the probabilities of `size` as two rows, without zero probabilities."""
    table = np.array([size.bytes, size.weights])
    values, weights = table = table[:, table[1] > 0]
    if len(values) <= _MAX_EXACT_SIZE_COUNT:
        return table
    _, bins = np.unique(np.round(_BINS_PER_OCTAVE * np.log2(values)), return_inverse=True)
    totals = np.bincount(bins, weights)
    return np.array([np.bincount(bins, weights * values) / totals, totals])
