"""Correlation clustering of paths: the partition that maximizes the objective

    F = sum of (S_ij - a) over the pairs i < j in one cluster.

The number of clusters is a result. The problem is NP-hard, so a local search is used: it moves
one path to another cluster or a new one, or merges two clusters, while that increases F. Small
inputs get random restarts.

No pairwise matrix is built. A *feature* is one rank r at one position k (a one-hot encoding). If
cluster c has n_c paths, of which n_ckq have rank q at position k, its distance sum at a feature is

    G_ckr = (w_k / R) sum_q n_ckq |r - q|,

and the *affinity* of a path z to the cluster, the sum of S - a over the members, is
n_c (1 - a) - sum_k G_ck(z_k).
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.jit import jit_kernel
from netstrata.stratify.similarity import SimilarityMeasure

# An input of n paths gets _RESTART_PATH_BUDGET / n restarts.
_RESTART_PATH_BUDGET = 300
_MAX_RESTARTS = 30
# A smaller gain is rounding error, and accepting it could make the search cycle.
_MIN_GAIN = 1e-9
_NO_CLUSTER = -1


@dataclass(frozen=True, eq=False)
class RankEncoder:
    """Maps (position, rank) pairs to consecutive feature indices.

    Attributes:
        min_rank: Minimum rank at each position.
        max_rank: Maximum rank at each position.
    """

    min_rank: IntArray
    max_rank: IntArray

    @property
    def offsets(self) -> IntArray:
        """The first feature index of each position, followed by the feature count."""
        return np.concatenate([[0], np.cumsum(self.max_rank - self.min_rank + 1)]).astype(np.int32)

    def encode_ranks(self, ranks: IntArray) -> IntArray:
        """Return the feature index of each of `ranks`, clipped to its position's range."""
        return np.clip(ranks, self.min_rank, self.max_rank) + (self.offsets[:-1] - self.min_rank)


@dataclass(frozen=True, eq=False)
class PathClustering:
    """A partition of paths.

    Attributes:
        cluster_index: Cluster of each path, from 0.
        encoder: Feature encoding of the clustered rank vectors.
        mean_distances: G / n_c, shape (feature_count, cluster_count).
    """

    cluster_index: IntArray
    encoder: RankEncoder
    mean_distances: FloatArray

    def find_nearest_clusters(self, ranks: IntArray) -> IntArray:
        """Find the cluster with the highest mean similarity to each row of `ranks`."""
        # Clipping a rank changes its distance to every cluster equally, so the argmin is the same.
        features = self.encoder.encode_ranks(ranks)
        indptr = np.arange(0, features.size + 1, features.shape[1], dtype=np.int32)
        shape = (len(features), len(self.mean_distances))
        one_hot = sparse.csr_array((np.ones(features.size), features.ravel(), indptr), shape=shape)
        return (one_hot @ self.mean_distances).argmin(axis=1)


def cluster_paths(ranks: IntArray, measure: SimilarityMeasure) -> PathClustering:
    """Cluster the rank vectors in the rows of `ranks` under `measure`, deterministically."""
    path_count = len(ranks)
    encoder = RankEncoder(ranks.min(axis=0), ranks.max(axis=0))
    features = encoder.encode_ranks(ranks).astype(np.int32)
    offsets = encoder.offsets

    def run_restart(order: IntArray) -> tuple[float, IntArray, FloatArray]:
        assignment = np.full(path_count, _NO_CLUSTER)
        distances = np.zeros((path_count, offsets[-1]))
        objective = _run_local_search(
            features, offsets, measure.weights, measure.threshold, order, assignment, distances
        )
        return objective, assignment, distances

    restart_count = np.clip(_RESTART_PATH_BUDGET // path_count, 1, _MAX_RESTARTS)
    rng = np.random.Generator(np.random.PCG64(0))
    optima = (run_restart(rng.permutation(path_count)) for _ in range(restart_count))
    _, assignment, distances = max(optima, key=lambda optimum: optimum[0])
    used, assignment, sizes = np.unique(assignment, return_inverse=True, return_counts=True)
    return PathClustering(assignment, encoder, np.ascontiguousarray(distances[used].T / sizes))


@jit_kernel
def _run_local_search(
    features: IntArray,
    offsets: IntArray,
    weights: FloatArray,
    threshold: float,
    order: IntArray,
    assignment: IntArray,
    distances: FloatArray,
) -> float:
    """Write a local maximum to `assignment` and `distances` (G), and return its F.

    The paths are initially unassigned, and are visited in `order`.
    """
    path_count = len(assignment)
    sizes = np.zeros(path_count)
    cluster_count = 1
    while True:
        has_moved = False
        # Affinities between clusters, doubled on the diagonal; valid only if no path moves.
        affinities = np.zeros((cluster_count, cluster_count))
        for path in order:
            current = assignment[path]
            best = 0
            best_affinity = current_affinity = -np.inf
            # The range includes one empty cluster.
            for cluster in range(min(cluster_count + 1, path_count)):
                affinity = 0.0
                if sizes[cluster] > 0:
                    affinity = (1 - threshold) * (sizes[cluster] - (cluster == current))
                    for position in range(features.shape[1]):
                        affinity -= distances[cluster, features[path, position]]
                    if not has_moved and current != _NO_CLUSTER:
                        affinities[current, cluster] += affinity
                if cluster == current:
                    current_affinity = affinity
                if affinity > best_affinity:
                    best = cluster
                    best_affinity = affinity
            if best_affinity > current_affinity + _MIN_GAIN:
                _move_path(path, best, features, offsets, weights, assignment, sizes, distances)
                cluster_count = max(cluster_count, best + 1)
                has_moved = True
        if has_moved:
            continue

        objective = 0.0
        best_gain = _MIN_GAIN
        source = target = 0
        for cluster in range(cluster_count):
            objective += affinities[cluster, cluster] / 2
            for other in range(cluster):
                if affinities[cluster, other] > best_gain:
                    best_gain = affinities[cluster, other]
                    source = cluster
                    target = other
        if source == target:
            return objective
        for path in order:
            if assignment[path] == source:
                _move_path(path, target, features, offsets, weights, assignment, sizes, distances)


@jit_kernel
def _move_path(
    path: int,
    target: int,
    features: IntArray,
    offsets: IntArray,
    weights: FloatArray,
    assignment: IntArray,
    sizes: FloatArray,
    distances: FloatArray,
) -> None:
    """Remove `path` from its cluster, if it has one, and add it to the cluster `target`."""
    for cluster, sign in ((assignment[path], -1.0), (target, 1.0)):
        if cluster != _NO_CLUSTER:
            sizes[cluster] += sign
            for position in range(len(weights)):
                weight = sign * weights[position]
                path_feature = features[path, position]
                for feature in range(offsets[position], offsets[position + 1]):
                    distances[cluster, feature] += weight * abs(feature - path_feature)
    assignment[path] = target
