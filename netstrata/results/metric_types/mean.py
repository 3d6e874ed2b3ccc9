"""The mean delay of the delivered messages, including propagation."""

import numpy as np

from netstrata.analysis.estimator.estimated_metrics import EstimationContext, compute_loss_variance
from netstrata.analysis.estimator.sparse_weights import weight_deviations
from netstrata.analysis.output.intervals import IntervalArray, compute_log_interval
from netstrata.analysis.output.simulated_metrics import MeasurementContext
from netstrata.results.metric_types.base import Metric


class Mean(Metric):
    """Loss changes which messages are delivered, so the mean propagation has an error too."""

    name = "mean"
    unit = "time"
    includes_propagation = True

    def estimate_interval(self, context: EstimationContext) -> IntervalArray:
        mixtures = context.mixtures
        deviations = weight_deviations(mixtures.delay_weights, mixtures.paths.propagation)
        variance = compute_loss_variance(context.model, mixtures, deviations)
        half_width = context.critical_value * np.sqrt(variance)
        return context.mask_starved(context.net_mean.add_offset(mixtures.propagation, half_width))

    def measure_interval(self, context: MeasurementContext) -> IntervalArray:
        value, variance = context.batch_means.estimate_net_means()
        propagation, propagation_variance = context.batch_means.propagation
        net_mean = compute_log_interval(value, context.critical_value * np.sqrt(variance))
        half_width = context.critical_value * np.sqrt(propagation_variance)
        return net_mean.add_offset(propagation, half_width)
