import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, ward

from netstrata.stratify.merging import merge_clusters


@pytest.mark.parametrize("max_count", [1, 2, 7, 29, 30, 99])
def test_weighted_merges_match_scipy_ward_on_repeated_points(max_count):
    rng = np.random.default_rng(max_count)
    points = rng.normal(size=(30, 2))
    weights = rng.integers(1, 6, 30)
    linkage = ward(np.repeat(points, weights, axis=0))
    expected = fcluster(linkage, min(max_count, 30), "maxclust")[np.cumsum(weights) - 1]
    cluster_index = merge_clusters(points, weights.astype(float), np.zeros(30, int), max_count)
    assert np.array_equal(cluster_index[:, None] == cluster_index, expected[:, None] == expected)


def test_identical_points_merge_to_exactly_max_count():
    cluster_index = merge_clusters(np.zeros((10, 2)), np.ones(10), np.zeros(10, int), max_count=4)
    assert set(cluster_index) == {0, 1, 2, 3}
