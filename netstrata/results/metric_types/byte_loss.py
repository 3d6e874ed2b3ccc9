"""The fraction of the sent bytes that are lost."""

import numpy as np

from netstrata.analysis.estimator.estimated_metrics import EstimationContext, estimate_byte_loss
from netstrata.analysis.output.intervals import IntervalArray, compute_gamma_interval
from netstrata.analysis.output.network_statistics import COMPLETED_COUNT, LOST_BYTES
from netstrata.analysis.output.simulated_metrics import MeasurementContext
from netstrata.results.metric_types.base import Metric
from netstrata.results.metric_types.loss import add_unresolved_loss, build_measured_interval


class ByteLoss(Metric):
    """It exceeds the loss where a buffer in bytes drops large messages more often."""

    name = "byte_loss"
    unit = "fraction"
    is_hidden_if_zero = True
    is_zero_without_drops = True

    def estimate_interval(self, context: EstimationContext) -> IntervalArray:
        losses = context.model.losses
        if not (losses.hazard.any() or losses.unresolved_loss.any()):
            return IntervalArray.from_exact(np.zeros(len(context.mixtures.delivered_fraction)))
        estimates = estimate_byte_loss(context.model, context.mixtures)
        interval = compute_gamma_interval(*estimates, context.confidence)
        unresolved_loss = (losses.byte_losses or losses).unresolved_loss
        return add_unresolved_loss(interval, context, unresolved_loss)

    def measure_interval(self, context: MeasurementContext) -> IntervalArray:
        lost_bytes, variance = context.batch_means.estimate_ratio([LOST_BYTES], [COMPLETED_COUNT])
        mean_size, max_size = context.message_sizes
        return build_measured_interval(
            context, lost_bytes / mean_size, variance / mean_size**2, max_size / mean_size
        )
