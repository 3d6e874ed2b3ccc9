"""Agglomerative merging of clusters by Ward's criterion, with weighted points.

A cluster is a point x with a weight m. Each step merges the two clusters of one traffic class that
minimize the increase in the weighted within-cluster sum of squares,

    m_1 m_2 / (m_1 + m_2) * |x_1 - x_2| ** 2.

The merged cluster has the weight m_1 + m_2, at the weighted centroid.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from netstrata.common.arrays import FloatArray, IntArray, group_by_key


def merge_clusters(
    points: FloatArray, weights: FloatArray, traffic_class: IntArray, max_count: int
) -> IntArray:
    """Merge clusters, and return the new index of each.

    Args:
        points: Coordinates, shape (cluster_count, dimension_count).
        weights: Positive weight of each cluster.
        traffic_class: Traffic class of each cluster.
        max_count: Maximum number of merged clusters. Each traffic class keeps at least one.
    """
    count = len(weights)
    if count <= max_count:
        return np.arange(count)
    merges = sorted(
        (cost, members[left], members[right])
        for members in group_by_key(traffic_class).values()
        for cost, left, right in _compute_ward_linkage(points[members], weights[members])
    )
    # Ward linkage is monotone, so sorting by cost gives a valid merge order.
    pairs = np.array([pair for _, *pair in merges[: count - max_count]], np.int32).reshape(-1, 2)
    graph = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _compute_ward_linkage(points: FloatArray, weights: FloatArray) -> list[tuple[float, int, int]]:
    """Return all merges, unordered, each as its cost and one member of either cluster.

    The nearest-neighbor chain algorithm gives the greedy merges without a distance matrix.
    """
    centroids = points.T.copy()
    weights = weights.copy()
    merges: list[tuple[float, int, int]] = []
    chain = [0]
    while len(merges) < len(weights) - 1:
        last = chain[-1]
        costs = np.square(centroids - centroids[:, last, None]).sum(axis=0)
        costs *= weights * weights[last] / (weights + weights[last])
        costs[last] = np.inf
        nearest = int(costs.argmin())
        if len(chain) == 1 or costs[nearest] < costs[chain[-2]]:
            chain.append(nearest)
            continue
        previous = chain[-2]
        merges.append((costs[previous], previous, last))
        weights[previous] += weights[last]
        displacement = centroids[:, last] - centroids[:, previous]
        centroids[:, previous] += displacement * weights[last] / weights[previous]
        centroids[:, last] = np.inf
        chain = chain[:-2] or [previous]
    return merges
