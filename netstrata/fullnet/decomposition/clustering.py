"""Agglomerative clustering of the nodes by the traffic between them.

The similarity of two nodes is the message rate between them, divided by the geometric mean of
their total rates. Clusters merge by average linkage, at the distance 1 / mean similarity.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.fullnet.decomposition.coupling import CouplingGraph

MAX_CLUSTERED_NODES = 10_000  # linkage needs all pairwise distances
_MAX_JUMP_CLUSTERS = 16
_DISCONNECTED_DISTANCE_FACTOR = 10  # times the largest distance between connected clusters


class Dendrogram(NamedTuple):
    """The merge tree of the nodes.

    Attributes:
        linkage: SciPy linkage matrix.
        leaf: Leaf index, by node. Nodes joined by uncuttable links share a leaf.
    """

    linkage: FloatArray
    leaf: IntArray

    def cut_into_clusters(self, count: int) -> IntArray:
        """Return each node's cluster index when the tree is cut into `count` clusters."""
        ranked = self.linkage.copy()
        ranked[:, 2] = np.arange(len(ranked))  # tied distances would give fewer clusters
        return hierarchy.fcluster(ranked, count, "maxclust")[self.leaf].astype(int) - 1

    def count_clusters_at_jump(self) -> int:
        """Count the clusters that remain before the largest relative jump in merge distance."""
        distances = self.linkage[-_MAX_JUMP_CLUSTERS:, 2][::-1]
        return 2 + int(np.argmax(distances[:-1] / distances[1:])) if len(distances) > 1 else 2

    def get_leaf_positions(self) -> IntArray:
        """Return each node's position in the leaf order, in which every cluster is contiguous."""
        return np.argsort(hierarchy.leaves_list(self.linkage))[self.leaf]


def cluster_nodes(coupling: CouplingGraph) -> Dendrogram:
    """Cluster the nodes of `coupling`, whose `max_block_count` must be at least 2."""
    leaf = coupling.find_components(coupling.is_uncuttable)
    leaf_count = int(leaf.max()) + 1
    directed_rates = coupling.sum_between_groups(leaf, coupling.rate)
    rates = directed_rates + directed_rates.T
    degree = rates.sum(axis=1)
    pairs = sparse.triu(rates).tocoo()
    row, column = (index.astype(np.int64) for index in pairs.coords)
    similarity = pairs.data / np.sqrt(degree[row] * degree[column])

    condensed = np.zeros(leaf_count * (leaf_count - 1) // 2)
    condensed[row * (2 * leaf_count - row - 3) // 2 + column - 1] = -similarity
    linkage = hierarchy.linkage(condensed, "average")
    mean_similarity = -linkage[:, 2]
    floor = mean_similarity[mean_similarity > 0].min(initial=1) / _DISCONNECTED_DISTANCE_FACTOR
    linkage[:, 2] = 1 / np.maximum(mean_similarity, floor)
    return Dendrogram(linkage, leaf)
