"""The loss probability at each ingress, from the tallies of the pilot or of the channels.

The estimate is the beta-binomial posterior mean (lost + k p) / (offered + k), for the pseudo-count
k = LOSS_PRIOR_COUNT. The prior mean p is the same estimate for the ingress's element and traffic
class, whose own prior mean is the analytic loss. Where a queue's tallies have too few losses, its
estimate in `rare_losses` replaces them. Results are cumulative hazards, -log(1 - loss), which are
additive along a route.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import LOSS_PRIOR_COUNT
from netstrata.analysis.estimator.ingress_waits import (
    TALLY_ADMITTED,
    TALLY_LOST,
    TALLY_LOST_BYTES,
    estimate_batch_ratio,
)
from netstrata.analysis.estimator.rare_losses import RareLosses
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.numerics import divide_safely
from netstrata.network.routed_network import RoutedNetwork

# The floor on the admitted fraction, relative to the analytic floor. It keeps the hazard finite.
_MIN_ADMISSION_RATIO = 1e-3
# The upper 97.5% limit of a Poisson mean, if no event is observed.
_ZERO_COUNT_LIMIT = 3.7
# A count contradicts a mean if their square roots differ by this much: about 5 standard errors.
MAX_ROOT_DEVIATION = 2.5
_MIN_PLAUSIBLE_COUNT = 2e-3
_BYTE_RATE_ITERATIONS = 8
_NEGLIGIBLE_THINNING = 1e-4


@dataclass(frozen=True, eq=False)
class IngressLosses:
    """Estimates of the lost fraction of the messages, or of the bytes, at every ingress.

    Attributes:
        hazard: -log(1 - lost fraction), shape (ingress,).
        batch_residuals: The error terms of `hazard`, shape (ingress, batch).
        unobserved_burst_loss: The lost fraction that one more loss burst would add, (ingress,).
        unresolved_loss: An analytic limit on loss that the other fields omit, (ingress,).
        byte_losses: The same for bytes; None if they are equal, or if these are for bytes.
    """

    hazard: FloatArray
    batch_residuals: FloatArray
    unobserved_burst_loss: FloatArray
    unresolved_loss: FloatArray
    byte_losses: "IngressLosses | None" = None

    @property
    def admission_probability(self) -> FloatArray:
        return np.exp(-self.hazard)


class _Fractions(NamedTuple):
    """The fields of `IngressLosses` as fractions of the arrivals, not as hazards."""

    value: FloatArray
    errors: FloatArray
    burst: FloatArray
    unresolved: FloatArray

    def scale_fractions(self, factor: FloatArray) -> "_Fractions":
        return _Fractions(*((each.T * factor).T for each in self))

    def replace_rows(self, rows: BoolArray, other: "_Fractions") -> "_Fractions":
        pairs = zip(self, other, strict=True)
        return _Fractions(*(np.where(rows, new.T, old.T).T for old, new in pairs))

    def convert_to_hazards(
        self, max_loss: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        loss = np.minimum(self.value, max_loss)
        errors = np.ascontiguousarray(self.errors / (1 - loss[:, None]))  # delta method
        return -np.log1p(-loss), errors, np.minimum(self.burst, 1), self.unresolved


def estimate_ingress_losses(
    network: RoutedNetwork,
    queue_model: QueueModel,
    tallies: FloatArray,
    rare_losses: RareLosses | None = None,
) -> IngressLosses:
    """Estimate the loss at every ingress.

    Args:
        network: The routed network.
        queue_model: Its analytic queues.
        tallies: Message counts and wait sums, shape (batch, ingress, 7).
        rare_losses: Estimates for the queues with few losses in `tallies`. Default: none.
    """
    can_drop = network.can_drop
    if not can_drop.any():
        zeros = np.zeros(len(can_drop))
        return IngressLosses(zeros, np.zeros((len(can_drop), len(tallies))), zeros, zeros)

    ingresses = network.ingresses
    sizes = np.array([each.size.compute_moment(1) for each in network.study.traffic])
    messages, size_ratio, byte_errors = _count_losses(
        network, queue_model, tallies, sizes[ingresses.traffic]
    )
    lost_bytes = messages.scale_fractions(size_ratio)._replace(errors=byte_errors)

    # Random loss is known exactly, so only overflow needs an estimate.
    is_replaced = ~network.elements.has_finite_buffer[ingresses.element]
    overflow = byte_overflow = messages.scale_fractions(np.zeros(len(can_drop)))
    if rare_losses:
        is_rare, overflow = _select_rare_losses(network, queue_model, tallies, rare_losses)
        byte_overflow = overflow.scale_fractions(rare_losses.size_ratio)
        is_replaced |= is_rare
    random_loss = network.ingress_random_loss

    def add_random_loss(fractions: _Fractions) -> _Fractions:
        return fractions._replace(value=fractions.value + random_loss * (1 - fractions.value))

    messages = messages.replace_rows(is_replaced, add_random_loss(overflow))
    lost_bytes = lost_bytes.replace_rows(is_replaced, add_random_loss(byte_overflow))
    max_loss = 1 - _MIN_ADMISSION_RATIO * queue_model.min_admission_probability[ingresses.element]
    byte_losses = None
    if any(each.size.kind != "fixed" for each in network.study.traffic):
        factor = _compute_byte_factor(network, messages.value, lost_bytes.value, max_loss)
        byte_losses = IngressLosses(
            *lost_bytes.scale_fractions(factor).convert_to_hazards(max_loss)
        )
    hazard, errors, burst, unresolved = messages.convert_to_hazards(max_loss)
    return IngressLosses(hazard, errors, burst, unresolved, byte_losses)


def count_loss_bursts(
    network: RoutedNetwork, queue_model: QueueModel, tallies: FloatArray, queue: IntArray
) -> FloatArray:
    """Approximate the independent overflow bursts in `tallies` at each ingress's `queue`."""
    counts = tallies.sum(axis=0)
    offered = counts[:, TALLY_ADMITTED] + counts[:, TALLY_LOST]
    random_count = np.bincount(queue, offered * network.ingress_random_loss)
    lost = np.bincount(queue, counts[:, TALLY_LOST])
    overflow = np.maximum(lost - random_count - 5 * np.sqrt(random_count), 0)
    # Random losses add to the variance of the count.
    return (overflow * divide_safely(overflow, lost))[queue] / _get_burst_size(network, queue_model)


def _get_burst_size(network: RoutedNetwork, queue_model: QueueModel) -> FloatArray:
    index = network.ingresses.element_class_index
    return queue_model.finite_buffer.compute_loss_burst_size()[index]


def _count_losses(
    network: RoutedNetwork, queue_model: QueueModel, tallies: FloatArray, mean_size: FloatArray
) -> tuple[_Fractions, FloatArray, FloatArray]:
    """Return the counted loss, a lost message's size over `mean_size`, and the bytes' errors."""
    can_drop = network.can_drop
    ingresses = network.ingresses
    queue = ingresses.element_class_index
    offered_by_batch = tallies[..., TALLY_ADMITTED] + tallies[..., TALLY_LOST]
    offered = offered_by_batch.sum(axis=0)
    lost = tallies[..., TALLY_LOST].sum(axis=0)
    analytic_loss = 1 - ingresses.admission_probability
    prior_mean = network.sum_by_element(lost)[queue] + LOSS_PRIOR_COUNT * analytic_loss
    prior_mean /= network.sum_by_element(offered * can_drop)[queue] + LOSS_PRIOR_COUNT
    loss = can_drop * (lost + LOSS_PRIOR_COUNT * prior_mean) / (offered + LOSS_PRIOR_COUNT)

    rate_fraction = ingresses.rate / network.arrival_rates.sum(axis=1)[ingresses.element]
    queue_burst = _get_burst_size(network, queue_model)
    burst_size = 1 + 2 * queue_model.mean_batch_position[queue] + rate_fraction * (queue_burst - 1)
    burst_loss = can_drop * np.minimum(burst_size / (offered + 1), 1)

    scaled_bytes = tallies[..., TALLY_LOST_BYTES] / mean_size
    byte_count = scaled_bytes.sum(axis=0)
    prior_ratio = (network.sum_by_element(byte_count) + 1) / (network.sum_by_element(lost) + 1)
    size_ratio = (byte_count + prior_ratio[queue]) / (lost + 1)
    correction = np.sqrt(len(tallies) / (len(tallies) - 1))
    errors, byte_errors = (
        correction * estimate_batch_ratio(offered_by_batch, sums)[1].T
        for sums in (tallies[..., TALLY_LOST], scaled_bytes)
    )
    return _Fractions(loss, errors, burst_loss, np.zeros(len(loss))), size_ratio, byte_errors


def _select_rare_losses(
    network: RoutedNetwork, queue_model: QueueModel, tallies: FloatArray, rare: RareLosses
) -> tuple[BoolArray, _Fractions]:
    """Select the ingresses where `rare` is more precise than `tallies`, and agrees with them."""
    queue = rare.queue
    observed = count_loss_bursts(network, queue_model, tallies, queue)
    offered = (tallies[..., TALLY_ADMITTED] + tallies[..., TALLY_LOST]).sum(axis=0)
    has_value = np.isfinite(rare.relative_error)
    relative_error = np.where(has_value, rare.relative_error, 0)
    burst_size = _get_burst_size(network, queue_model)
    count_limit = _ZERO_COUNT_LIMIT * burst_size / (np.bincount(queue, offered)[queue] + 1)
    high = rare.value * (1 + 2 * relative_error) + rare.limit
    expected = np.bincount(queue, offered * high)[queue] / burst_size
    is_contradicted = (observed > 0) & (expected < _MIN_PLAUSIBLE_COUNT)
    is_contradicted |= np.sqrt(observed) - np.sqrt(expected) > MAX_ROOT_DEVIATION
    predicted = np.bincount(queue, offered * rare.value)[queue] / burst_size
    is_contradicted |= np.sqrt(predicted) - np.sqrt(observed) > MAX_ROOT_DEVIATION
    is_more_precise = np.where(
        has_value, relative_error**2 * observed < 1, (observed == 0) & (rare.limit < count_limit)
    )
    # Without any observed loss, the tallies also limit the loss.
    limit = np.where(observed == 0, np.minimum(rare.limit, count_limit), rare.limit)

    # Pseudo-random unit vectors make the errors of different queues almost uncorrelated.
    directions = np.random.default_rng(0).standard_normal((2, len(queue), len(tallies)))
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    _, first_ingress, queue_index = np.unique(queue, return_index=True, return_inverse=True)
    errors = (rare.value * relative_error)[:, None] * directions[0, first_ingress[queue_index]]
    errors += rare.own_error[:, None] * directions[1]
    fractions = _Fractions(rare.value, errors, rare.event_weight, limit)
    return is_more_precise & ~is_contradicted, fractions


def _compute_byte_factor(
    network: RoutedNetwork, loss: FloatArray, byte_loss: FloatArray, max_loss: FloatArray
) -> FloatArray:
    """Compute each class's mean size over its mean size at the ingress, after upstream losses."""
    factor: FloatArray = np.ones(len(loss))
    if np.abs(byte_loss - loss).max() < _NEGLIGIBLE_THINNING:
        return factor
    rate = network.propagate_to_ingresses(network.demand_rate, 1 - np.minimum(loss, max_loss))
    for _ in range(_BYTE_RATE_ITERATIONS):
        admission = 1 - np.minimum(factor * byte_loss, max_loss)
        factor = divide_safely(rate, network.propagate_to_ingresses(network.demand_rate, admission))
    return factor
