"""The inputs and intermediate results that the estimators of the metrics share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from netstrata.analysis.estimator.composite_means import combine_means
from netstrata.analysis.estimator.delay_distributions import DelayDistributions
from netstrata.analysis.estimator.means import StratifiedMeanEstimator
from netstrata.analysis.estimator.path_model import PathModel
from netstrata.analysis.estimator.prefix_sharing import PathDeviations
from netstrata.analysis.estimator.route_mixtures import RouteMixtures
from netstrata.analysis.estimator.sparse_weights import normalize_rows, scale_columns
from netstrata.analysis.output.domains import MIN_DELIVERED_FRACTION
from netstrata.analysis.output.intervals import (
    IntervalArray,
    compute_log_interval,
    compute_t_critical_value,
)
from netstrata.common.arrays import FloatArray
from netstrata.common.numerics import divide_safely, sum_squares_by_row

_MIN_LOSS = 1e-13  # A smaller loss is rounding error.


@dataclass(frozen=True, eq=False)
class EstimationContext:
    """A fitted model, and the route mixtures to estimate metrics for.

    Attributes:
        model: The fitted model of the routes.
        estimator: The estimator of mean delays.
        mixtures: A route mixture per domain, or per demand.
        is_per_demand: Whether `mixtures` are demands.
        deadlines: The deadline of each traffic class, in seconds; NaN for none.
        confidence: The confidence level of the intervals.
        deviations: The prefix estimates, if the mixtures are demands and the pilot has them.
    """

    model: PathModel
    estimator: StratifiedMeanEstimator
    mixtures: RouteMixtures
    is_per_demand: bool
    deadlines: FloatArray
    confidence: float
    deviations: PathDeviations | None = None

    @property
    def critical_value(self) -> float:
        """The ratio of a half-width to its standard error."""
        return compute_t_critical_value(self.confidence)

    @cached_property
    def net_mean(self) -> IntervalArray:
        """The mean delay without propagation, in seconds."""
        means = self.estimator.estimate_means(self.mixtures)
        if self.deviations is not None:
            means = combine_means(means, self.mixtures, self.deviations)
        return compute_log_interval(means.value, self.critical_value * np.sqrt(means.variance))

    @cached_property
    def distributions(self) -> DelayDistributions:
        """The delay distribution of each mixture."""
        return DelayDistributions(self.model, self.estimator, self.mixtures, self.critical_value)

    def mask_starved(self, delays: IntervalArray) -> IntervalArray:
        """Replace `delays` with NaN for the mixtures that deliver almost no messages."""
        return delays.mask_unknown(self.mixtures.delivered_fraction > MIN_DELIVERED_FRACTION)


def estimate_loss(
    model: PathModel, mixtures: RouteMixtures
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Estimate from `model` the loss of each of `mixtures`, its variance and its event weight."""
    sent = mixtures.sent_weights
    delivered = scale_columns(sent, mixtures.paths.delivery_probability)
    variance = compute_loss_variance(model, mixtures, delivered)
    loss = 1 - mixtures.delivered_fraction
    event_weight = compute_loss_event_weight(model, mixtures, sent)
    return np.where(loss > _MIN_LOSS, loss, 0), variance, event_weight


def estimate_byte_loss(
    model: PathModel, mixtures: RouteMixtures
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Estimate the lost fraction of the bytes of `mixtures`, as `estimate_loss` does for messages.

    It is the loss times the ratio of the two fractions over the mixture's routes.
    """
    paths = mixtures.paths
    incidence = paths.routes.incidence
    losses = model.losses.byte_losses or model.losses
    sizes = np.array([each.size.compute_moment(1) for each in model.network.study.traffic])
    sent = normalize_rows(scale_columns(mixtures.sent_weights, sizes[paths.baseline.traffic_class]))
    hazard = incidence @ losses.hazard
    message_loss = mixtures.sent_weights @ -np.expm1(-paths.hazard)
    loss = 1 - mixtures.delivered_fraction
    adjustment = np.where(message_loss > _MIN_LOSS, divide_safely(loss, message_loss), 0)
    delivered = scale_columns(sent, np.exp(-hazard))
    path_effect = model.compute_hazard_sd(paths.routes) * divide_safely(hazard, paths.hazard)
    variance = sum_squares_by_row(delivered @ (incidence @ losses.batch_residuals))
    variance += delivered.power(2) @ path_effect**2
    event_weight = _find_largest_event(sent @ incidence, losses.unobserved_burst_loss)
    return adjustment * (sent @ -np.expm1(-hazard)), variance, event_weight


def compute_loss_variance(
    model: PathModel, mixtures: RouteMixtures, weights: sparse.csr_array
) -> FloatArray:
    """Compute the variances of weighted sums of the routes' cumulative loss hazards.

    Routes deviate from a shared ingress in both directions, so their path effects are independent.

    Args:
        model: The fitted model of the routes.
        mixtures: The mixtures that hold the routes.
        weights: A row per sum, and a column per route.
    """
    paths = mixtures.paths
    if not paths.hazard.any():
        return np.zeros(weights.shape[0])
    path_effect = model.compute_hazard_sd(paths.routes)
    return sum_squares_by_row(weights @ paths.hazard_errors) + weights.power(2) @ path_effect**2


def compute_loss_event_weight(
    model: PathModel, mixtures: RouteMixtures, weights: sparse.csr_array
) -> FloatArray:
    """Compute the largest loss fraction that one more loss burst would add to each mixture.

    Args:
        model: The fitted model of the routes.
        mixtures: The mixtures that hold the routes.
        weights: Each route's fraction of the sent messages, with a row per mixture.
    """
    burst_loss = model.losses.unobserved_burst_loss
    if not burst_loss.any():
        return np.zeros(weights.shape[0])
    return _find_largest_event(weights @ mixtures.paths.routes.incidence, burst_loss)


def _find_largest_event(visits: sparse.csr_array, burst_loss: FloatArray) -> FloatArray:
    if not visits.shape[0]:
        return np.zeros(0)
    return scale_columns(visits, burst_loss).max(axis=1).toarray()
