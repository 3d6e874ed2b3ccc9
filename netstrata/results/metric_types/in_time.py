"""The fraction of the sent messages with a deadline that are delivered by that deadline."""

import numpy as np

from netstrata.analysis.calibration_constants import MIN_MESSAGE_COUNT
from netstrata.analysis.estimator.estimated_metrics import (
    EstimationContext,
    compute_loss_event_weight,
    compute_loss_variance,
)
from netstrata.analysis.estimator.sparse_weights import normalize_rows, scale_columns
from netstrata.analysis.output.intervals import IntervalArray, compute_gamma_interval
from netstrata.analysis.output.network_statistics import IN_TIME_COUNT, LATE_COUNT
from netstrata.analysis.output.simulated_metrics import MeasurementContext
from netstrata.common.arrays import FloatArray
from netstrata.common.numerics import divide_safely
from netstrata.results.metric_types.base import Metric


class InTime(Metric):
    """A lost message counts as late."""

    name = "in_time"
    unit = "fraction"
    is_higher_better = True

    def is_applicable(self, deadlines: FloatArray) -> bool:
        return not np.isnan(deadlines).all()

    def estimate_interval(self, context: EstimationContext) -> IntervalArray:
        mixtures = context.mixtures
        deadlines = context.deadlines[mixtures.paths.baseline.traffic_class]
        sent = normalize_rows(scale_columns(mixtures.sent_weights, ~np.isnan(deadlines)))
        delivered = scale_columns(sent, mixtures.paths.delivery_probability)
        in_time = context.distributions.estimate_cdf_interval(delivered, np.nan_to_num(deadlines))

        # `in_time` is conditional on the estimated loss. Scale each limit by that of the delivery.
        delivery = compute_gamma_interval(
            1 - delivered.sum(axis=1),
            compute_loss_variance(context.model, mixtures, delivered),
            compute_loss_event_weight(context.model, mixtures, sent),
            context.confidence,
        ).compute_complement()
        scaled = (
            np.clip(divide_safely(fraction * limit, delivery.value), 0, 1)
            for fraction, limit in zip(in_time, delivery, strict=True)
        )
        return IntervalArray(*scaled).mask_unknown(sent.sum(axis=1) > 0)

    def measure_interval(self, context: MeasurementContext) -> IntervalArray:
        means = context.batch_means
        columns = [IN_TIME_COUNT, LATE_COUNT]
        value, variance = means.estimate_ratio([IN_TIME_COUNT], columns)
        in_time = compute_gamma_interval(value, variance, means.event_weight, context.confidence)
        has_enough_messages = means.effective_sent_count >= MIN_MESSAGE_COUNT
        return in_time.mask_unknown(has_enough_messages & means.sums[:, columns].any(axis=1))
