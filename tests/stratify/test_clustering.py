import numpy as np
import pytest

from netstrata.stratify.clustering import cluster_paths
from netstrata.stratify.similarity import fit_similarity_measure


def enumerate_partitions(count):
    """Return every partition of `count` paths, as a row of cluster indices."""
    rows = [[0]]
    for _ in range(count - 1):
        rows = [[*row, last] for row in rows for last in range(max(row) + 2)]
    return np.array(rows)


def build_comembership(cluster_index):
    return cluster_index[..., :, None] == cluster_index[..., None, :]


def generate_case(rng, count):
    """Return rank vectors, their similarity measure, and S - a for each pair of distinct paths."""
    ranks = rng.integers(1, 16, (count, rng.integers(1, 7)))
    measure = fit_similarity_measure(ranks, 1.05**ranks, theta=0.05, epsilon=rng.uniform(0.1, 0.6))
    affinities = measure.compute_similarity(ranks[:, None], ranks) - measure.threshold
    np.fill_diagonal(affinities, 0)
    return ranks, measure, affinities


@pytest.mark.parametrize(("count", "bell_number"), [(1, 1), (2, 2), (5, 52), (8, 4140), (9, 21147)])
def test_local_search_matches_exhaustive_search(count, bell_number):
    comemberships = (
        build_comembership(enumerate_partitions(count)).reshape(bell_number, -1).astype(float)
    )
    rng = np.random.default_rng(count)
    for _ in range(100):
        ranks, measure, affinities = generate_case(rng, count)
        objective = affinities[
            build_comembership(cluster_paths(ranks, measure).cluster_index)
        ].sum()
        assert objective == pytest.approx((comemberships @ affinities.ravel()).max())


@pytest.mark.parametrize("seed", range(10))
def test_no_move_or_merge_improves_a_large_partition(seed):
    ranks, measure, affinities = generate_case(np.random.default_rng(seed), 200)
    cluster_index = cluster_paths(ranks, measure).cluster_index
    membership = np.eye(cluster_index.max() + 1)[cluster_index]
    cluster_affinities = affinities @ membership
    assert np.all(
        cluster_affinities[np.arange(200), cluster_index]
        >= cluster_affinities.max(axis=1, initial=0) - 1e-8
    )
    assert np.all(np.triu(membership.T @ cluster_affinities, 1) <= 1e-8)


def test_nearest_cluster_maximizes_mean_similarity_for_out_of_range_ranks():
    rng = np.random.default_rng(2)
    ranks, measure, _ = generate_case(rng, 50)
    clustering = cluster_paths(ranks, measure)
    new_ranks = rng.integers(0, 25, (300, ranks.shape[1]))
    membership = np.eye(clustering.cluster_index.max() + 1)[clustering.cluster_index]
    similarity = measure.compute_similarity(new_ranks[:, None], ranks) @ (
        membership / membership.sum(axis=0)
    )
    actual = similarity[np.arange(300), clustering.find_nearest_clusters(new_ranks)]
    assert membership.shape[1] > 1
    assert actual == pytest.approx(similarity.max(axis=1))
