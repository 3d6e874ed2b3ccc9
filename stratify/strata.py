"""Strata (path classes, in the output): sets of paths with similar analytic delays.

Paths are grouped by traffic class and hop count, each group is clustered by its rank vectors,
and the clusters are merged until at most `max_classes` remain.

For merging, a cluster is the point (ln T, HOP_COUNT_WEIGHT * ln d), where T is its mean analytic
delay and d its hop count. Its weight is sqrt(fraction of the paths + fraction of the messages).
The second term gives high-rate paths narrower strata, and the root preserves rare outliers.
"""

import math
from dataclasses import dataclass

import numpy as np

from netstrata.analysis.calibration_constants import HOP_COUNT_WEIGHT
from netstrata.common.arrays import FloatArray, IntArray, group_by_key
from netstrata.common.errors import InputError
from netstrata.network.routed_network import RoutedNetwork
from netstrata.stratify.clustering import cluster_paths
from netstrata.stratify.merging import merge_clusters
from netstrata.stratify.ranks import MIN_THETA, build_path_vectors, compute_ingress_ranks
from netstrata.stratify.similarity import fit_similarity_measure

DEFAULT_THETA = 0.05
DEFAULT_EPSILON = 0.1
DEFAULT_MAX_CLASSES = 40
_MAX_CLUSTERED_PATHS = 200
_MAX_COMPARED_RANKS = 100_000  # per group; a larger group is assigned by path delay alone
_MAX_SORTED_PATHS = 20_000


@dataclass(frozen=True, eq=False)
class Strata:
    """A partition of the demands, ordered by traffic class and then by analytic delay.

    Attributes:
        stratum_index: Stratum of each demand, from 0.
        stratum_count: Number of strata.
    """

    stratum_index: IntArray
    stratum_count: int


def stratify_paths(
    network: RoutedNetwork,
    element_delays: FloatArray,
    *,
    theta: float = DEFAULT_THETA,
    epsilon: float = DEFAULT_EPSILON,
    max_classes: int = DEFAULT_MAX_CLASSES,
) -> Strata:
    """Partition the demands into strata, each of one traffic class.

    Args:
        network: The routed network.
        element_delays: Analytic mean waiting plus service time, in seconds, shape
            (element_count, traffic_class_count).
        theta: Relative width of a rank. Default 0.05.
        epsilon: Relative difference in delay up to which two paths are similar. Default 0.1.
        max_classes: Maximum number of strata; each traffic class has at least one. Default 40.
    """
    _validate_options(theta, epsilon, max_classes)
    ingress_delays = element_delays[network.ingresses.element, network.ingresses.traffic]
    ingress_ranks = compute_ingress_ranks(network, ingress_delays, theta)
    path_delays = network.sum_along_paths(ingress_delays)

    def cluster_group(demands: IntArray) -> IntArray:
        """Cluster a sample of `demands`, and assign the others to the nearest cluster."""
        delays = path_delays[demands]
        sample = _select_systematic_sample(delays)
        ranks = build_path_vectors(network, demands[sample], ingress_ranks)
        delay_vectors = build_path_vectors(network, demands[sample], ingress_delays)
        measure = fit_similarity_measure(ranks, delay_vectors, theta, epsilon)
        clustering = cluster_paths(ranks, measure)
        if len(sample) == len(demands):
            clusters: IntArray = np.empty(len(demands), int)
        elif len(demands) * ranks.shape[1] <= _MAX_COMPARED_RANKS:
            all_ranks = build_path_vectors(network, demands, ingress_ranks)
            clusters = clustering.find_nearest_clusters(all_ranks)
        else:
            means = _average_by_index(clustering.cluster_index, delays[sample], np.ones(len(ranks)))
            order = np.argsort(means, kind="stable")
            clusters = order[np.searchsorted(means[order][:-1] + np.diff(means[order]) / 2, delays)]
        clusters[sample] = clustering.cluster_index
        return clusters

    hop_counts = network.first_route_hop_counts
    group_keys = network.study.demands.traffic * (hop_counts.max() + 1) + hop_counts
    cluster_index = np.empty(len(path_delays), np.int32)
    cluster_count = 0
    for demands in group_by_key(group_keys).values():
        clusters = cluster_group(demands)
        cluster_index[demands] = cluster_count + clusters
        cluster_count += clusters.max() + 1
    return _merge_into_strata(network, cluster_index, path_delays, max_classes)


def _validate_options(theta: float, epsilon: float, max_classes: int) -> None:
    if not MIN_THETA <= theta <= 1:
        raise InputError(f"`theta` is {theta}, but must be from {MIN_THETA} to 1.")
    if not 0 < epsilon < math.inf:
        raise InputError(
            f"`epsilon` is {epsilon}, but must be finite and above 0, such as {DEFAULT_EPSILON}."
        )
    if max_classes < 1:
        raise InputError(f"`max_classes` is {max_classes}, but must be at least 1.")


def _select_systematic_sample(delays: FloatArray) -> IntArray:
    """Select indices evenly spaced in the order of `delays`, including both extremes."""
    indices: IntArray = np.arange(len(delays))
    if len(delays) > _MAX_SORTED_PATHS:
        indices = np.linspace(0, len(delays) - 1, _MAX_SORTED_PATHS, dtype=int)
        indices = np.union1d(indices, [delays.argmin(), delays.argmax()])
    indices = indices[np.argsort(delays[indices], kind="stable")]
    sample_size = min(len(indices), _MAX_CLUSTERED_PATHS)
    return indices[np.linspace(0, len(indices) - 1, sample_size, dtype=int)]


def _merge_into_strata(
    network: RoutedNetwork, cluster_index: IntArray, path_delays: FloatArray, max_count: int
) -> Strata:
    traffic_class = network.study.demands.traffic
    rate = network.demand_rate
    path_weights = 1 / len(rate) + rate / rate.sum()
    delays = _average_by_index(cluster_index, path_delays, path_weights)
    hop_counts = _get_common_values(cluster_index, network.first_route_hop_counts)
    stratum_index = merge_clusters(
        points=np.column_stack([np.log(delays), HOP_COUNT_WEIGHT * np.log(hop_counts)]),
        weights=np.sqrt(np.bincount(cluster_index, path_weights)),
        traffic_class=_get_common_values(cluster_index, traffic_class),
        max_count=max_count,
    )[cluster_index]
    delays = _average_by_index(stratum_index, path_delays, rate)
    order = np.lexsort((delays, _get_common_values(stratum_index, traffic_class)))
    return Strata(np.argsort(order).astype(np.int32)[stratum_index], len(order))


def _average_by_index(index: IntArray, values: FloatArray, weights: FloatArray) -> FloatArray:
    # Unlike `bincount`, `add.at` does not copy the 32-bit `index`.
    sums, totals = np.zeros((2, index.max() + 1))
    np.add.at(sums, index, weights * values)
    np.add.at(totals, index, weights)
    return sums / totals


def _get_common_values(cluster_index: IntArray, values: IntArray) -> IntArray:
    """Return one value per cluster, for `values` that are constant within each cluster."""
    common_values = np.empty(cluster_index.max() + 1, values.dtype)
    common_values[cluster_index] = values
    return common_values
