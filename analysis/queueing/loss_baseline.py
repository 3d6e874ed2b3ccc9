"""The analytic baseline of rare overflow, and an upper limit that decides which queues to sample.

The baseline is the M/M/1/K formula, with the queue's own overflow exponent in place of -K ln(rho).
It is asymptotically exact in heavy traffic. The limit is the Chernoff bound for direct arrivals,
with its exponent reduced wherever an upstream queue could hold a large backlog for the queue.
"""

from dataclasses import dataclass

import numpy as np

from netstrata.analysis.queueing.effective_bandwidth import SizeTables, tabulate_on_off_periods
from netstrata.analysis.queueing.loss_bounds import MIN_LOSS_BOUND, bound_overflow_losses
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.analysis.queueing.queue_tails import QueueTails
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.numerics import divide_safely
from netstrata.network.components import ADMISSION_POLICIES
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.routed_network import RoutedNetwork

_MAX_INTENSITY = 1 - 1e-9


@dataclass(frozen=True, eq=False)
class LossBaseline:
    """Arrays by ingress.

    Attributes:
        queue: An index that is equal for the ingresses of one queue.
        loss: The baseline probability of overflow; 0 where `has_value` is false.
        has_value: Whether the formula applies: compound Poisson input, tail drop, no overload.
        limit: An upper limit on the loss; 1 if none is known.
        bound: The bound of `bound_overflow_losses`.
        size_ratio: The mean size of a lost message, relative to its class's mean.
        idle_fraction: 1 minus the queue's traffic intensity.
        smoothing: A covariate of the reduction of log(loss) by the upstream queues.
        is_direct: Whether all the element's traffic comes directly from its sources.
        phase_loss: An approximate limit on the loss by the aligned phases of evenly spaced sources.
    """

    queue: IntArray
    loss: FloatArray
    has_value: BoolArray
    limit: FloatArray
    bound: FloatArray
    size_ratio: FloatArray
    idle_fraction: FloatArray
    smoothing: FloatArray
    is_direct: BoolArray
    phase_loss: FloatArray


def compute_loss_baseline(
    network: RoutedNetwork, queue_model: QueueModel, resample_sizes: bool
) -> LossBaseline:
    """Compute the baseline of every ingress.

    Args:
        network: The routed network, with its rates thinned by loss.
        queue_model: Its analytic queues.
        resample_sizes: Whether each link draws a new size for a message.
    """
    traffic = network.study.traffic
    elements = network.elements
    ingresses = network.ingresses
    index = element, class_index = ingresses.element_class_index
    levels, class_queue = np.unique([each.priority for each in traffic], return_inverse=True)
    queue = element * len(levels) + elements.has_multiple_queues[element] * class_queue[class_index]

    def sum_by_queue(values: FloatArray) -> FloatArray:
        return np.bincount(queue, values)[queue]

    def sum_by_element(values: FloatArray | BoolArray) -> FloatArray:
        return np.bincount(element, values)[element]

    tails = QueueTails(network, network.arrival_rates, resample_sizes)
    exponent = tails.overflow_exponent[index]
    intensity = queue_model.finite_buffer.traffic_intensity[index]
    rho = np.minimum(intensity, _MAX_INTENSITY)
    loss = (1 - rho) * np.exp(-exponent) / (1 - rho * np.exp(-exponent))
    # With a buffer in bytes that is the lost fraction of the bytes, in proportion to size.
    sizes = SizeTables.from_traffic(traffic, class_index)
    byte_rate = ingresses.rate * sizes.mean
    is_byte_buffer = np.isfinite(elements.max_bytes)[element]
    lost_size = divide_safely(
        sum_by_queue(byte_rate * sizes.size_biased_mean), sum_by_queue(byte_rate)
    )
    loss *= np.where(is_byte_buffer, sizes.mean / np.maximum(lost_size, 1e-9), 1)

    arrivals = [traffic_class.arrivals for traffic_class in traffic]
    is_dedicated = network.is_dedicated_class
    is_unknown = is_dedicated & [not each.model.get_on_off_periods for each in arrivals]
    is_tail_drop = ADMISSION_POLICIES.get_flags("is_tail_drop", elements.overflow_policy)[element]
    has_value = is_tail_drop & (sum_by_element(is_dedicated[class_index]) == 0)
    has_value &= (intensity < 1) & (exponent > 0)

    # An ingress's cumulant rate may not exceed the decay rate of the delay upstream.
    is_transit = ingresses.previous_element != NO_PREVIOUS_ELEMENT
    decay_rate = tails.delay_decay_rate[ingresses.previous_element, class_index]
    decay_rate += _compute_mixing_rates(network, is_dedicated) / 2
    rate_fraction = divide_safely(ingresses.rate, network.arrival_rates[index])
    max_rates = np.full(network.arrival_rates.shape, np.inf)
    allowed = np.where(is_transit, decay_rate / np.maximum(rate_fraction, 1e-30), np.inf)
    np.minimum.at(max_rates, index, allowed)
    limit = tails.bound_direct_loss(max_rates)[index]
    limit *= np.where(has_value & (limit < 1), np.minimum(2 * (1 - rho), 1), 1)
    limit[~is_tail_drop | (sum_by_element(is_unknown[class_index]) > 0)] = 1
    bound = bound_overflow_losses(network, resample_sizes)
    limit = np.minimum(np.maximum(limit, MIN_LOSS_BOUND), bound)

    # A previous element limits the queue's input if it supplies most of it and has as little slack.
    work = ingresses.rate * network.ingress_service_times
    link_pair = _index_element_pairs(network)
    pair_fraction = divide_safely(np.bincount(link_pair, work)[link_pair], sum_by_element(work))
    speed_ratio = network.ingress_service_times / np.maximum(
        network.mean_service_times[ingresses.previous_element, class_index], 1e-300
    )
    slack = np.maximum(1 - queue_model.loads[ingresses.previous_element], 1e-9) * speed_ratio
    terms = is_transit * work * pair_fraction * np.minimum((1 - rho) / slack, 1)
    return LossBaseline(
        queue=queue,
        loss=has_value * np.minimum(loss, limit),
        has_value=has_value,
        limit=limit,
        bound=bound,
        size_ratio=np.where(is_byte_buffer, sizes.size_biased_mean / sizes.mean, 1),
        idle_fraction=1 - rho,
        smoothing=np.minimum(exponent, 50) * divide_safely(sum_by_queue(terms), sum_by_queue(work)),
        is_direct=sum_by_element(is_transit) == 0,
        phase_loss=_approximate_phase_loss(network, queue_model, is_dedicated)[index],
    )


def _compute_mixing_rates(network: RoutedNetwork, is_dedicated: BoolArray) -> FloatArray:
    """Return by ingress the rate of bursts that pass a FIFO previous element and turn elsewhere.

    They are mixed into any backlog there, so it is released in a bunch only if they also pause.
    """
    ingresses = network.ingresses
    previous = ingresses.previous_element
    lengths = np.array([each.arrivals.mean_length for each in network.study.traffic])
    burst_fraction = ~is_dedicated / lengths
    pair = _index_element_pairs(network)
    continuing = np.bincount(pair, ingresses.rate * burst_fraction[ingresses.traffic])[pair]
    rate = np.maximum((network.arrival_rates @ burst_fraction)[previous] - continuing, 0)
    return rate * ~network.elements.has_multiple_queues[previous]


def _index_element_pairs(network: RoutedNetwork) -> IntArray:
    """Number the distinct pairs of element and previous element, by ingress."""
    ingresses = network.ingresses
    keys = ingresses.element * (len(network.loads) + 1) + ingresses.previous_element
    return np.unique(keys, return_inverse=True)[1]


def _approximate_phase_loss(
    network: RoutedNetwork, queue_model: QueueModel, is_dedicated: BoolArray
) -> FloatArray:
    """Treat evenly spaced sources as Poisson, where enough are on to fill half of the buffer."""
    queues = queue_model.finite_buffer
    mean_on, mean_off = tabulate_on_off_periods(network.study.traffic)
    source_counts = divide_safely(network.arrival_rates, queue_model.source_rate) * is_dedicated
    on_counts = np.where(is_dedicated, source_counts, 0) @ (mean_on / (mean_on + mean_off))
    first, second, _ = (network.arrival_rates * queue_model.service_moments).sum(axis=2)
    variability = divide_safely(second * network.arrival_rates.sum(axis=1), 2 * first**2)
    exponent = queues.waiting_capacity / np.maximum(variability, 0.5)[:, None]
    loss = np.minimum(queues.traffic_intensity, 1) ** exponent
    return loss * (on_counts[:, None] > queues.waiting_capacity / 2)
