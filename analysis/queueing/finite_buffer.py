"""A diffusion approximation of a finite buffer: a random walk between empty and full.

The buffer truncates the workload's exponential distribution, and blocks as in M/M/1/K with K
scaled for the variability. An unlimited buffer is one of very large capacity.
"""

from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.numerics import MIN_DENOMINATOR

MIN_ADMISSION_PROBABILITY = 1e-3  # with 0, no metric downstream of the queue would be defined
_CRITICAL_LOAD_OFFSET = 1e-6  # the blocking formula is 0 / 0 at a traffic intensity of 1
_MIN_DECAY_RATE = 0.01  # the moment recursion loses its precision on a flatter density


class FiniteBufferApproximation(NamedTuple):
    """By element and traffic class, the queue that the class joins.

    Attributes:
        traffic_intensity: Its load divided by the fraction of the speed available to it.
        service_time: The mean at that speed, in seconds.
        variability: 1 in M/M/1, and 1/2 in M/D/1.
        waiting_capacity: In messages, excluding the one in service.
    """

    traffic_intensity: FloatArray
    service_time: FloatArray
    variability: FloatArray
    waiting_capacity: FloatArray

    def select_rows(self, rows: BoolArray) -> "FiniteBufferApproximation":
        """Copy the elements in the mask `rows`."""
        return FiniteBufferApproximation(*(column[rows] for column in self))

    def compute_blocking_probability(
        self, min_admission_probability: FloatArray | float = MIN_ADMISSION_PROBABILITY
    ) -> FloatArray:
        """Compute the probability of a full queue, at most 1 - `min_admission_probability`."""
        rho = np.maximum(self.traffic_intensity, MIN_DENOMINATOR)
        rho = np.where(np.abs(rho - 1) < _CRITICAL_LOAD_OFFSET, 1 + _CRITICAL_LOAD_OFFSET, rho)
        power = np.exp(np.clip(self.waiting_capacity / self.variability * np.log(rho), -200, 200))
        blocking = (1 - rho) * rho * power / (1 - rho**2 * power)
        return np.clip(blocking, 0, 1 - min_admission_probability)

    def compute_wait_moments(self) -> tuple[FloatArray, FloatArray]:
        """Compute three moments of an admitted message's wait, and its probability of waiting."""
        rho, service_time, variability, capacity = self
        admission = 1 - self.compute_blocking_probability()
        probability = np.clip(1 - (1 - rho * admission) / admission, 1e-9, 1)
        decay_rate = capacity * (1 - rho) / np.maximum(rho, 1) / variability
        scales = (capacity * service_time) ** np.arange(1, 4)[:, None, None]
        return probability * _compute_truncated_moments(decay_rate) * scales, probability

    def compute_relaxation_time(self, step: FloatArray) -> FloatArray:
        """Compute the relaxation time of a walk whose steps are `step` seconds of work."""
        boundary_term = 3 * self.variability / (self.waiting_capacity + 1)
        return 2 * step / ((1 - self.traffic_intensity) ** 2 + boundary_term**2)

    def compute_fill_time(self) -> FloatArray:
        """Compute twice the time that an overloaded queue takes to fill, in seconds."""
        rho, service_time, variability, capacity = self
        drift = np.abs(rho - 1) + 4 * variability / (capacity + 1)
        return 2 * capacity * service_time / drift

    def compute_loss_burst_size(self) -> FloatArray:
        """Approximate the number of consecutive losses: the index of dispersion of the losses."""
        rho, _, variability, capacity = self
        escape_rate = np.abs(1 - rho) + variability / (capacity + 1)
        return 1 + 2 * variability * rho / escape_rate


def _compute_truncated_moments(decay_rate: FloatArray) -> FloatArray:
    """Compute three moments on [0, 1] of the density proportional to exp(-decay_rate x)."""
    decay_rate = np.where(np.abs(decay_rate) < _MIN_DECAY_RATE, _MIN_DECAY_RATE, decay_rate)
    boundary_term = 1 / np.expm1(np.minimum(decay_rate, 500))
    moments = [np.ones_like(decay_rate)]
    for order in (1, 2, 3):
        moments.append(order * moments[-1] / decay_rate - boundary_term)
    return np.array(moments[1:])
