"""The similarity of two paths with equal hop counts, and its threshold for a given epsilon.

Let z_ik be path i's rank at position k, and w_k the maximum, over the paths, of position k's
fraction of the path delay. The distance of two paths, and the relative difference it implies, are

    D_ij = sum_k w_k |z_ik - z_jk|,    delta_ij = (1 + theta) ** D_ij - 1.

The logarithm of a path's delay is convex in the logarithms of its elements' delays, with their
fractions as its gradient. So, apart from the quantization to ranks, the ratio of the two delays is
at most 1 + delta_ij. With R = max(1, sum_k w_k (max_i z_ik - min_i z_ik)), which bounds the
distance, the similarity and the threshold are

    S_ij = 1 - D_ij / R,    a = 1 - ln(1 + epsilon) / (R ln(1 + theta)),

and S_ij >= a if and only if delta_ij <= epsilon. If all ranks are equal, S = 1.
"""

from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import FloatArray, IntArray


class SimilarityMeasure(NamedTuple):
    """The parameters of S and its threshold.

    Attributes:
        weights: w_k / R for each position.
        threshold: The similarity a above which two paths gain from sharing a cluster.
    """

    weights: FloatArray
    threshold: float

    def compute_similarity(self, first: IntArray, second: IntArray) -> FloatArray:
        """Compute S of the rank vectors on the last axes of `first` and `second`, broadcasting."""
        return 1 - np.abs(first - second) @ self.weights


def fit_similarity_measure(
    ranks: IntArray, delays: FloatArray, theta: float, epsilon: float
) -> SimilarityMeasure:
    """Compute the weights and the threshold for a set of paths.

    Args:
        ranks: Rank vectors, shape (path_count, position_count).
        delays: The corresponding element delays, in seconds.
        theta: Relative width of a rank.
        epsilon: Relative difference in path delay at the threshold.
    """
    weights = (delays / delays.sum(axis=1, keepdims=True)).max(axis=0)
    max_distance = max(weights @ np.ptp(ranks, axis=0), 1.0)
    threshold_distance = np.log1p(epsilon) / np.log1p(theta)
    return SimilarityMeasure(weights / max_distance, float(1 - threshold_distance / max_distance))
