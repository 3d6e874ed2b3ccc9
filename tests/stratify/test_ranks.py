import numpy as np

from netstrata.stratify.ranks import MAX_RANK, compute_ranks


def test_ranks_are_logarithmic_bins():
    # The bins start at 2, 3, 4.5 and 6.75.
    delays = np.array([0, 1, 2, 2.9, 3.1, 4.4, 4.6, 7])
    assert compute_ranks(delays, origin=2, theta=0.5).tolist() == [0, 1, 1, 1, 2, 2, 3, 4]


def test_largest_delays_keep_distinct_ranks_at_max_rank():
    delays = np.array([1, 10, 1e30, 1.01e30])
    assert compute_ranks(delays, origin=1, theta=0.01).tolist() == [1, 1, MAX_RANK - 1, MAX_RANK]
