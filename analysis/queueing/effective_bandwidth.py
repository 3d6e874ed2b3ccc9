"""Cumulant generating functions of message sizes and counts, which determine overflow exponents.

A stream's count N(t) has the cumulant rate lim log E[exp(u N(t))] / t. With u the cumulant of one
message's size, that is the rate of its bytes. A divergent expectation gives infinity.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.network.study import TrafficClass

_MAX_LOG_FACTOR = 300  # prevents overflow


class SizeTables(NamedTuple):
    """The size distribution of each of some streams.

    Attributes:
        sizes: In bytes, padded to equal length; the mean of an exponential distribution.
        probabilities: Of each entry of `sizes`.
        is_exponential: By stream.
    """

    sizes: FloatArray
    probabilities: FloatArray
    is_exponential: BoolArray

    @classmethod
    def from_traffic(cls, traffic: Sequence[TrafficClass], class_index: IntArray) -> Self:
        """Tabulate the sizes of `traffic[i]` for each i in `class_index`."""
        distributions = [traffic_class.size for traffic_class in traffic]
        width = max(len(each.bytes) for each in distributions)
        sizes = np.array([np.resize(each.bytes, width) for each in distributions], float)
        weights = np.array([[*each.weights, *[0] * width][:width] for each in distributions], float)
        is_exponential = np.array([each.kind == "exponential" for each in distributions])
        return cls(sizes[class_index], weights[class_index], is_exponential[class_index])

    @property
    def mean(self) -> FloatArray:
        return (self.sizes * self.probabilities).sum(axis=1)

    @property
    def size_biased_mean(self) -> FloatArray:
        """The mean size of the message that contains a random byte."""
        second_moment = (self.sizes**2 * self.probabilities).sum(axis=1)
        return (1 + self.is_exponential) * second_moment / self.mean

    def bound_size(self, tail_exponent: float) -> FloatArray:
        """Return the size that is exceeded with a probability of at most exp(-`tail_exponent`)."""
        return self.sizes.max(axis=1) * np.where(self.is_exponential, tail_exponent, 1)

    def compute_cumulant(self, exponent: FloatArray) -> FloatArray:
        """Compute log E[exp(exponent * size)]. The last axis of `exponent` is the stream."""
        terms = exponent[..., None] * self.sizes
        shift = terms.max(axis=-1)
        total = (self.probabilities * np.exp(terms - shift[..., None])).sum(axis=-1)
        exponential = compute_exponential_cumulant(terms[..., 0])
        return np.where(self.is_exponential, exponential, shift + np.log(total))

    def tilt_distributions(self, exponent: FloatArray) -> "SizeTables":
        """Multiply each stream's density by exp(`exponent` * size), and normalize it."""
        terms = exponent[:, None] * self.sizes
        weights = self.probabilities * np.exp(terms - terms.max(axis=1, keepdims=True))
        sizes = self.sizes / (1 - self.is_exponential[:, None] * terms)
        return SizeTables(sizes, weights / weights.sum(axis=1, keepdims=True), self.is_exponential)


class MessageStreams(NamedTuple):
    """Compound Poisson streams, and superpositions of equal on-off sources.

    Attributes:
        rate: Mean messages/s.
        batch_position: Mean number of messages before a given one in its burst.
        source_rate: Mean messages/s of each evenly spaced source; 0 for compound Poisson.
        mean_on: Mean of a source's exponential on-periods, in seconds.
        mean_off: Mean of its off-periods, in seconds; 0 if it is always on.
    """

    rate: FloatArray
    batch_position: FloatArray
    source_rate: FloatArray
    mean_on: FloatArray
    mean_off: FloatArray

    @property
    def peak_source_rate(self) -> FloatArray:
        return self.source_rate * (1 + self.mean_off / self.mean_on)

    def compute_cumulant_rate(self, log_factor: FloatArray) -> FloatArray:
        """Compute the cumulant rate in 1/s, at the exponent `log_factor` per message."""
        excess = np.expm1(np.minimum(log_factor, _MAX_LOG_FACTOR))
        rate = self.rate * excess * np.exp(self.compute_burst_cumulant(log_factor))
        is_dedicated = self.source_rate > 0
        if is_dedicated.any():
            source_count = self.rate / np.where(is_dedicated, self.source_rate, 1)
            rate = np.where(is_dedicated, source_count * self.compute_source_rate(log_factor), rate)
        return np.where(log_factor < _MAX_LOG_FACTOR, rate, np.inf)

    def compute_burst_cumulant(self, log_factor: FloatArray) -> FloatArray:
        """Compute the cumulant of the geometric number of messages before one in its burst."""
        excess = np.expm1(np.minimum(log_factor, _MAX_LOG_FACTOR))
        return compute_exponential_cumulant(self.batch_position * excess)

    def compute_source_rate(self, log_factor: FloatArray) -> FloatArray:
        """Compute one on-off source's cumulant rate: the top eigenvalue of its tilted generator."""
        peak = self.peak_source_rate * np.minimum(log_factor, _MAX_LOG_FACTOR)
        linear = 1 + self.mean_off * (1 / self.mean_on - peak)
        root = np.sqrt(linear**2 + 4 * self.mean_off * peak)
        # Each form of the quadratic's root avoids cancellation for one sign of `linear`.
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(
                linear > 0, 2 * peak / (linear + root), (root - linear) / (2 * self.mean_off)
            )


def compute_exponential_cumulant(exponent: FloatArray) -> FloatArray:
    """Compute log E[exp(`exponent` * X)] for X exponential with mean 1."""
    with np.errstate(divide="ignore"):
        return -np.log1p(-np.minimum(exponent, 1))


def tabulate_on_off_periods(traffic: Sequence[TrafficClass]) -> tuple[FloatArray, FloatArray]:
    """Return the mean on- and off-period of each class in seconds; 1 and 0 if it has none."""
    periods = [
        get_periods(**each.arrivals.parameters)
        if (get_periods := each.arrivals.model.get_on_off_periods)
        else (1.0, 0.0)
        for each in traffic
    ]
    mean_on, mean_off = np.array(periods).T
    return mean_on, mean_off
