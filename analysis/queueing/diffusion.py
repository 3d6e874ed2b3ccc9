"""The backlog of a queue with a large buffer, as Brownian motion reflected at empty and at full.

The backlog, as a fraction of the buffer, has the density exp(tilt x) on [0, 1], up to a factor.
The tilt is K ln(rho) / v, for a buffer of K messages, a traffic intensity rho and a variability v.
This is exact for the loss of M/M/1/K. Arrays are by element and traffic class.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from netstrata.analysis.calibration_constants import CRITICAL_LOAD_MARGIN
from netstrata.analysis.queueing.modulation import get_modulation
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.analysis.queueing.service_sharing import sum_by_queue
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.numerics import divide_safely

_MIN_TILT = 1e-4  # the formulas are 0 / 0 at a tilt of 0
_MAX_EXPONENT = 300
_MIN_VARIABILITY = 1e-3  # periodic sources of one size have none
_MIN_SPEED = 1e-3  # keeps the wait of a starved queue finite


@dataclass(frozen=True, eq=False)
class QueueDiffusion:
    """The queue that each traffic class joins. Work is in seconds at one member's full speed.

    Attributes:
        load: The work that arrives per second.
        speed: The work that it sends per second while it is backlogged.
        mean_work: The mean work of a message.
        capacity: Its buffer, in messages of the mean size.
        variability: The long-run variance of its net input, relative to that of M/M/1.
        burst_length: The messages of backlog that one long service or one off period changes.
        size_dispersion: Variance over mean, in seconds, of the time to send a number of messages.
        speed_dispersion: Variance over mean, in seconds, that the other queues add to that time.
        modulation_dispersion: The part of `speed_dispersion` that is due to on-off sources.
        modulation_time: The longest time scale of the element's on-off sources, in seconds.
        is_served_first: Whether the class's queue needs less than its speed.
    """

    load: FloatArray
    speed: FloatArray
    mean_work: FloatArray
    capacity: FloatArray
    variability: FloatArray
    burst_length: FloatArray
    size_dispersion: FloatArray
    speed_dispersion: FloatArray
    modulation_dispersion: FloatArray
    modulation_time: FloatArray
    is_served_first: BoolArray

    @property
    def intensity(self) -> FloatArray:
        """The traffic intensity rho."""
        return self.load / self.speed

    @property
    def log_intensity(self) -> FloatArray:
        """ln(rho), which is finite for an unused queue too."""
        return np.log(np.maximum(self.intensity, 1e-30))

    @property
    def drain_time(self) -> FloatArray:
        """The seconds that a full buffer takes to drain, without the message in service."""
        return (self.capacity - 1) * self.mean_work / self.speed


def approximate_diffusion(model: QueueModel) -> QueueDiffusion:
    """Compute the diffusion parameters of every queue of `model`."""
    elements = model.elements
    sum_queue = partial(sum_by_queue, elements, model.traffic)
    members = elements.member_count[:, None]
    rates = model.arrival_rates / members
    s1, s2, _ = model.service_moments
    class_load = rates * s1
    load = sum_queue(class_load)
    mean_work = np.where(load > 0, divide_safely(load, sum_queue(rates)), s1)

    # An evenly spaced source has only the variance of its sizes and of its on-off periods.
    arrivals = [traffic_class.arrivals for traffic_class in model.traffic]
    is_spaced = np.array([process.requires_dedicated_source for process in arrivals]) / members
    off_on_ratio, time_scale = np.array([get_modulation(process) for process in arrivals]).T
    source_load = model.source_rate * s1 / members
    modulation_variance = 2 * class_load * source_load * off_on_ratio * time_scale
    count_excess = 2 * model.mean_batch_position / members - is_spaced
    variance = rates * (s2 + count_excess * s1**2) + modulation_variance

    # The backlogged queues share what the others leave, and so share its fluctuation.
    queue = model.finite_buffer
    speed = np.where(load > 0, divide_safely(load, queue.traffic_intensity), 1)
    is_served_first = queue.traffic_intensity < 1

    def sum_other_queues(values: FloatArray, mask: BoolArray) -> FloatArray:
        masked = values * mask
        return np.maximum(masked.sum(axis=1, keepdims=True) - sum_queue(masked), 0)

    residual_speed = np.maximum(1 - sum_other_queues(class_load, is_served_first), _MIN_SPEED)
    speed = np.where(is_served_first, speed, np.minimum(speed, residual_speed))
    coupling = np.minimum(speed / residual_speed, 1) ** 2
    is_short = queue.traffic_intensity < 1 - CRITICAL_LOAD_MARGIN
    other_variance = coupling * sum_other_queues(variance, is_short)
    variability = divide_safely(sum_queue(variance) + other_variance, 2 * load * mean_work)

    residual_work = divide_safely((rates * s2).sum(axis=1), class_load.sum(axis=1))[:, None]
    off_time = time_scale * (1 + off_on_ratio)
    off_work = sum_queue(off_time * np.minimum(source_load * (1 + off_on_ratio), speed))
    size_variance = np.maximum(sum_queue(rates * s2) - load * mean_work, 0)
    return QueueDiffusion(
        load=load,
        speed=speed,
        mean_work=mean_work,
        capacity=queue.waiting_capacity + 1,
        variability=np.maximum(variability, _MIN_VARIABILITY),
        burst_length=(load > 0) * (residual_work + off_work) / np.maximum(mean_work, 1e-100),
        size_dispersion=divide_safely(size_variance, load * speed),
        speed_dispersion=other_variance / speed**2,
        modulation_dispersion=coupling * sum_other_queues(modulation_variance, is_short) / speed**2,
        modulation_time=((rates > 0) * time_scale).max(axis=1, keepdims=True) * np.ones_like(load),
        is_served_first=is_served_first,
    )


def compute_fill_moments(tilt: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute the mean and the variance of the filled fraction of the buffer at `tilt`."""
    magnitude = np.maximum(np.abs(tilt), _MIN_TILT)
    boundary_term = 1 / np.expm1(np.minimum(magnitude, _MAX_EXPONENT))
    mean = 1 / magnitude - boundary_term
    variance = 1 / magnitude**2 - boundary_term * (1 + boundary_term)
    mean = np.where(np.abs(tilt) < _MIN_TILT, 0.5 - np.abs(tilt) / 12, mean)
    return np.where(tilt > 0, 1 - mean, mean), variance


def compute_fill_quantiles(tilt: float, levels: FloatArray) -> FloatArray:
    """Compute the quantiles of the filled fraction at `tilt`, for ascending symmetric `levels`."""
    magnitude = max(abs(tilt), _MIN_TILT)
    quantiles = -np.log1p(levels * np.expm1(-magnitude)) / magnitude
    return 1 - quantiles[::-1] if tilt > 0 else quantiles


def infer_tilt(mean_fill: FloatArray) -> FloatArray:
    """Invert `compute_fill_moments` for the mean filled fraction `mean_fill`."""
    magnitudes = np.geomspace(1e-2, 1e4, 400)
    tilts = np.concatenate([-magnitudes[::-1], magnitudes])
    return np.interp(mean_fill, compute_fill_moments(tilts)[0], tilts)


def compute_lost_work(log_intensity: FloatArray, scaled_capacity: FloatArray) -> FloatArray:
    """Compute the lost fraction of the work, at ln(rho) = `log_intensity`.

    Args:
        log_intensity: ln(rho).
        scaled_capacity: K / v.
    """
    tilt = log_intensity * scaled_capacity
    tilt = np.where(np.abs(tilt) < _MIN_TILT, _MIN_TILT, tilt)
    overflow = np.expm1(np.minimum(-tilt / scaled_capacity, _MAX_EXPONENT))
    return overflow / np.expm1(np.minimum(-tilt, _MAX_EXPONENT))
