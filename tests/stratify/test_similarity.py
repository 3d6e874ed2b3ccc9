import numpy as np
import pytest

from netstrata.stratify.similarity import fit_similarity_measure


def test_similarity_and_threshold_match_worked_example():
    # The maximum delay fractions are 1/2 and 8/9, so R = 1/2 * 1 + 8/9 * 3 = 19/6.
    ranks = np.array([[1, 1], [2, 2], [1, 4]])
    measure = fit_similarity_measure(ranks, 2.0**ranks, theta=1, epsilon=3)
    assert measure.compute_similarity(ranks[0], ranks) == pytest.approx([1, 32 / 57, 3 / 19])
    assert measure.threshold == pytest.approx(1 - 2 / (19 / 6))


def test_equal_ranks_have_similarity_one():
    ranks = np.ones((3, 4), int)
    measure = fit_similarity_measure(ranks, np.ones((3, 4)), theta=0.05, epsilon=0.1)
    assert measure.compute_similarity(ranks[0], ranks).tolist() == [1, 1, 1]
    assert measure.threshold < 1


@pytest.mark.parametrize(("theta", "epsilon"), [(0.05, 0.1), (0.01, 0.03), (0.2, 0.7)])
@pytest.mark.parametrize("hop_count", [1, 4, 30])
def test_threshold_is_equivalent_to_relative_difference_epsilon(theta, epsilon, hop_count):
    rng = np.random.default_rng(hop_count)
    ranks = rng.integers(1, 9, (60, 1)) + rng.integers(0, 2, (60, hop_count))
    delays = (1 + theta) ** ranks
    path_delays = delays.sum(axis=1, keepdims=True)
    implied_difference = (1 + theta) ** (
        np.abs(ranks[:, None] - ranks) @ (delays / path_delays).max(axis=0)
    ) - 1

    measure = fit_similarity_measure(ranks, delays, theta, epsilon)
    is_similar = measure.compute_similarity(ranks[:, None], ranks) >= measure.threshold

    assert 0.05 < is_similar.mean() < 0.95
    assert np.array_equal(is_similar, implied_difference <= epsilon)
    assert np.all(path_delays / path_delays.T - 1 <= implied_difference + 1e-12)
