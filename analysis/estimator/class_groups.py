"""Groups of similar traffic classes, which share their slopes in the regression.

Slopes per class would make the regression's cost cubic in the number of classes. Each class keeps
its own strata, and so its own random effects.
"""

import numpy as np

from netstrata.analysis.calibration_constants import MAX_CLASS_GROUP_COUNT
from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.common.arrays import IntArray
from netstrata.common.numerics import MIN_DENOMINATOR
from netstrata.network.routed_network import RoutedNetwork

# The distance between classes of different arrival models, in units of the logarithmic features.
_ARRIVAL_MODEL_DISTANCE = 10.0


def group_traffic_classes(network: RoutedNetwork, queue_model: QueueModel) -> IntArray:
    """Return each class's group, from 0: at most MAX_CLASS_GROUP_COUNT, by Ward's criterion.

    Args:
        network: The routed network.
        queue_model: Its analytic queues, whose waits represent the priorities and the weights.
    """
    traffic = network.study.traffic
    if len(traffic) <= MAX_CLASS_GROUP_COUNT:
        return np.arange(len(traffic))
    from scipy.cluster import hierarchy  # slow to import, and rarely needed

    mean, second_moment = np.array(
        [[each.size.compute_moment(n) for each in traffic] for n in (1, 2)]
    )
    burst_length = [each.arrivals.mean_length for each in traffic]
    workload = network.loads @ queue_model.mean_workload + MIN_DENOMINATOR
    features = np.log([mean, second_moment / mean**2, burst_length, workload]).T
    kinds = np.array([each.arrivals.kind for each in traffic])
    is_kind = kinds[:, None] == np.unique(kinds)
    linkage = hierarchy.ward(np.hstack([features, _ARRIVAL_MODEL_DISTANCE * is_kind]))
    return hierarchy.fcluster(linkage, MAX_CLASS_GROUP_COUNT, "maxclust") - 1
