"""Each demand's mean as a composite of the stratified estimate and the pilot's prefix estimate.

The percentiles do not follow the resulting shift of the mean. It is mostly that of small messages,
which catch up with large ones, whereas the upper percentiles are those of large messages.
"""

import numpy as np

from netstrata.analysis.estimator.means import MeanEstimates
from netstrata.analysis.estimator.prefix_sharing import PathDeviations
from netstrata.analysis.estimator.route_mixtures import RouteMixtures


def combine_means(
    prior: MeanEstimates, mixtures: RouteMixtures, deviations: PathDeviations
) -> MeanEstimates:
    """Average the two estimates with inverse-variance weights.

    Args:
        prior: The stratified estimates of `mixtures`.
        mixtures: Demands that have one route each.
        deviations: The prefix estimates of all demands.
    """
    demands = mixtures.paths.routes.demand
    variance = deviations.variance[demands]
    # Both estimates contain the pilot's errors at the ingresses, so the weights omit them.
    prior_weight = variance / (variance + prior.channel_variance + prior.model_error_variance)
    value = mixtures.baseline_mean + deviations.value[demands]
    value += prior_weight * (prior.value - value)
    service_time = mixtures.baseline_mean - mixtures.paths.baseline.mean_wait
    return MeanEstimates(
        value=np.maximum(value, service_time),
        channel_variance=prior_weight**2 * prior.channel_variance,
        pilot_variance=prior.pilot_variance + (1 - prior_weight) ** 2 * variance,
        model_error_variance=prior_weight**2 * prior.model_error_variance,
    )
