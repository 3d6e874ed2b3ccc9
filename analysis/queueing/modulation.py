"""The effect of rate-modulated (on-off) sources, whose peaks may overload a queue temporarily."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import FloatArray
from netstrata.network.study import ArrivalProcess, TrafficClass

_MIN_IDLE_FRACTION = 0.01  # keeps the results finite at a load of 1


class Modulation(NamedTuple):
    """Corrections to a queue, all 0 where no traffic is modulated.

    Attributes:
        batch_position: By element and class, the mean position in an on-period taken as a burst.
        relaxation_time: By element, the addition to its queues' relaxation time, in seconds.
    """

    batch_position: FloatArray
    relaxation_time: FloatArray


def approximate_modulation(
    traffic: Sequence[TrafficClass],
    load: FloatArray,
    source_rate: FloatArray,
    service_time: FloatArray,
) -> Modulation:
    """Approximate the corrections. Arrays are by element and traffic class.

    Args:
        traffic: The traffic classes.
        load: Offered load.
        source_rate: Mean rate of a typical source, in messages/s.
        service_time: Mean service time, in seconds.
    """
    off_on_ratio, time_scale = np.array([get_modulation(each.arrivals) for each in traffic]).T
    load_variance = (load * source_rate * service_time * off_on_ratio).sum(axis=1)
    idle_fraction = np.maximum(np.abs(1 - load.sum(axis=1)), _MIN_IDLE_FRACTION)

    # An on-period counts as a burst to the extent that the sources' peaks overload the element.
    can_overload = load @ (1 + off_on_ratio) > 1
    # The floor prevents overflow, and applies only where the exponential underflows to 0.
    gaussian_scale = np.maximum(2 * load_variance, idle_fraction**2 / 1000)
    weight = can_overload * np.exp(-(idle_fraction**2) / gaussian_scale)
    max_time_scale = ((load > 0) * time_scale).max(axis=1)
    return Modulation(
        batch_position=weight[:, None] * source_rate * off_on_ratio * time_scale,
        relaxation_time=np.minimum(load_variance / idle_fraction**2, 1) * max_time_scale,
    )


def get_modulation(arrivals: ArrivalProcess) -> tuple[float, float]:
    """Return the off-to-on ratio of `arrivals` and its time scale in seconds; 0 if unmodulated."""
    approximate = arrivals.model.approximate_modulation
    return approximate(**arrivals.parameters) if approximate else (0.0, 0.0)
