"""The mean delay after a small failure, extrapolated from the intact network's pilot.

Service and propagation times follow exactly from the new rates. Each queue's waiting changes as in
the analytic model, times its measured ratio to that model in the intact network. The interval adds
a fixed fraction of the absolute changes in waiting, summed over the queues, as model error.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import (
    EXTRAPOLATION_ERROR_FRACTION,
    MAX_EXTRAPOLATED_BLOCKING,
)
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.common.arrays import FloatArray
from netstrata.common.numerics import divide_safely
from netstrata.network.components import ADMISSION_POLICIES
from netstrata.network.routed_network import RoutedNetwork


class MeanDelay(NamedTuple):
    """An estimate of a network's mean delay, in seconds.

    Attributes:
        net_mean: The mean, net of propagation.
        half_width: That of the interval of `net_mean`.
        propagation: The mean propagation delay.
        propagation_half_width: That of its interval, which is 0 without loss.
    """

    net_mean: float
    half_width: float
    propagation: float
    propagation_half_width: float = 0.0

    @property
    def precision(self) -> float:
        return float(self.half_width / self.net_mean)


@dataclass(frozen=True, eq=False)
class IntactMeasurement:
    """The result of the intact network's pilot, in which no message was lost.

    Attributes:
        delay: The network's mean delay.
        queue_lengths: The mean number of waiting messages, by element and traffic class.
        loss_interval: The loss, and its lower and upper bounds.
    """

    delay: MeanDelay
    queue_lengths: FloatArray
    loss_interval: list[float]

    def extrapolate_delay(
        self,
        network: RoutedNetwork,
        queue_model: QueueModel,
        rates: FloatArray,
        offered_rate: float,
    ) -> MeanDelay | None:
        """Estimate the mean delay under other rates, or return None if they overload a buffer.

        Args:
            network: The intact network.
            queue_model: Its analytic model.
            rates: The arrival rates after the failure in messages/s, by element and traffic class.
            offered_rate: The messages/s that the remaining demands send.
        """
        degraded = replace(queue_model, arrival_rates=rates)
        if not _is_lossless(degraded):
            return None
        # By Little's law, all terms are numbers of messages in the network.
        analytic = network.arrival_rates * queue_model.mean_waits
        ratio = np.where(analytic > 0, divide_safely(self.queue_lengths, analytic), 1)
        waiting_change = rates * degraded.mean_waits - analytic
        service_change = (rates - network.arrival_rates) * network.mean_service_times
        intact_rate = network.demand_rate.sum()
        count = intact_rate * self.delay.net_mean + (ratio * waiting_change + service_change).sum()
        total_variation = (np.maximum(ratio, 1) * np.abs(waiting_change)).sum()
        model_error = EXTRAPOLATION_ERROR_FRACTION * total_variation
        error = np.hypot(intact_rate * self.delay.half_width, model_error)
        in_flight = rates.sum(axis=1) @ network.elements.propagation
        if count <= error:
            return None
        return MeanDelay(count / offered_rate, error / offered_rate, in_flight / offered_rate)


def can_extrapolate(network: RoutedNetwork, queue_model: QueueModel) -> bool:
    """Test whether `network` is of the kind for which the model error was measured."""
    elements = network.elements
    return bool(
        ADMISSION_POLICIES.get_flags("is_tail_drop", elements.overflow_policy).all()
        and not elements.loss_probability.any()
        and not network.is_dedicated_class.any()
        and _is_lossless(queue_model)
    )


def _is_lossless(queue_model: QueueModel) -> bool:
    if queue_model.loads.max() >= 1 or queue_model.is_unstable.any():
        return False
    return bool(queue_model.blocking_probability.max() < MAX_EXTRAPOLATED_BLOCKING)
