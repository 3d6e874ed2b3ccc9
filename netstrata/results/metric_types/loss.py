"""The fraction of the sent messages that are lost."""

import numpy as np

from netstrata.analysis.calibration_constants import MIN_MESSAGE_COUNT
from netstrata.analysis.estimator.estimated_metrics import EstimationContext, estimate_loss
from netstrata.analysis.output.intervals import IntervalArray, compute_gamma_interval
from netstrata.analysis.output.simulated_metrics import MeasurementContext
from netstrata.common.arrays import FloatArray
from netstrata.results.metric_types.base import Metric


class Loss(Metric):
    """The loss is exactly 0 on paths without a finite buffer."""

    name = "loss"
    unit = "fraction"
    is_hidden_if_zero = True
    is_zero_without_drops = True

    def estimate_interval(self, context: EstimationContext) -> IntervalArray:
        loss, variance, event_weight = estimate_loss(context.model, context.mixtures)
        interval = compute_gamma_interval(loss, variance, event_weight, context.confidence)
        return add_unresolved_loss(interval, context, context.model.losses.unresolved_loss)

    def measure_interval(self, context: MeasurementContext) -> IntervalArray:
        return build_measured_interval(context, *context.batch_means.estimate_loss(), 1.0)


def add_unresolved_loss(
    interval: IntervalArray, context: EstimationContext, unresolved_loss: FloatArray
) -> IntervalArray:
    """Raise the upper limits of `interval` by the `unresolved_loss` of the routes' ingresses."""
    if not unresolved_loss.any():
        return interval
    mixtures = context.mixtures
    limit = mixtures.sent_weights @ (mixtures.paths.routes.incidence @ unresolved_loss)
    return interval._replace(high=np.minimum(interval.high + limit, 1))


def build_measured_interval(
    context: MeasurementContext,
    loss: FloatArray,
    variance: FloatArray,
    size_ratio: FloatArray | float,
) -> IntervalArray:
    """Build the interval of a measured loss. Where that is 0, the analytic bound also applies.

    Args:
        context: The statistics, and the rows to measure.
        loss: The lost fraction of each row.
        variance: Its variance.
        size_ratio: A limit on the weight of one lost message, relative to the mean weight.
    """
    means = context.batch_means
    event_weight = np.minimum(means.event_weight * size_ratio, 1) * means.can_lose
    interval = compute_gamma_interval(loss, variance, event_weight, context.confidence)
    bound = context.loss_bound * size_ratio
    is_bounded = (loss == 0) & (bound < interval.high)
    interval = interval._replace(high=np.where(is_bounded, bound, interval.high))
    has_enough_messages = means.effective_sent_count >= MIN_MESSAGE_COUNT
    is_small = is_bounded & (bound < 1 / MIN_MESSAGE_COUNT)
    return interval.mask_unknown(has_enough_messages | is_small | ~means.can_lose)
