"""The losses of single demands that differ from those of their ingresses.

The demands at an ingress share one loss estimate. But a periodic or on-off source is correlated
with its own backlog: a slow periodic source meets a fast one's messages, which never meet each
other. A demand therefore gets its own count from the pilot where that contradicts the pooled one.
"""

import numpy as np

from netstrata.analysis.estimator.ingress_losses import MAX_ROOT_DEVIATION
from netstrata.analysis.output.run_statistics import PilotStatistics
from netstrata.common.arrays import FloatArray
from netstrata.common.numerics import MIN_DENOMINATOR
from netstrata.network.routed_network import RoutedNetwork


def compute_hazard_offsets(
    network: RoutedNetwork, pilot: PilotStatistics | None, delivered_fraction: FloatArray
) -> FloatArray | None:
    """Compute the term to add to each demand's loss hazard, or None if all are 0.

    Args:
        network: The routed network.
        pilot: The pilot's statistics, or None.
        delivered_fraction: The estimate from the ingresses, shape (demand,).
    """
    if pilot is None or not len(pilot.demand_sums):
        return None
    study = network.study
    is_dedicated = network.is_dedicated_class
    delivered_count, _, lost_count = pilot.demand_sums.T
    count = delivered_count + lost_count
    expected_count = count * np.maximum(1 - delivered_fraction, 0)
    is_replaced = np.abs(np.sqrt(lost_count) - np.sqrt(expected_count)) > MAX_ROOT_DEVIATION
    is_replaced &= is_dedicated[study.demands.traffic] & (delivered_count > 0)
    if not is_replaced.any():
        return None
    ratio = np.maximum(delivered_fraction, MIN_DENOMINATOR) * count / np.maximum(delivered_count, 1)
    return np.log(np.where(is_replaced, ratio, 1))
