"""Shrinkage on a forest, against simulated tree effects and a dense Gaussian posterior."""

import numpy as np
import pytest

from netstrata.analysis.calibration_constants import INITIAL_INCREMENT_SD
from netstrata.analysis.estimator import tree_shrinkage
from netstrata.analysis.estimator.tree_shrinkage import shrink_means


def build_binary_forest(root_count, depth):
    bounds = root_count * (2 ** np.arange(depth + 1) - 1)
    levels = list(map(slice, bounds[:-1], bounds[1:]))
    return np.maximum(np.arange(bounds[-1]) - root_count, 0) // 2, levels


def test_posterior_mean_is_generalized_least_squares_prediction(monkeypatch):
    monkeypatch.setattr(tree_shrinkage, "_ITERATION_COUNT", 0)
    parent, levels = build_binary_forest(1, 4)
    rng = np.random.default_rng(0)
    observed = rng.normal(0, 0.1, len(parent))
    precision = rng.uniform(100, 3000, len(parent))
    is_ancestor = np.eye(len(parent))
    for node in range(1, len(parent)):
        is_ancestor[node] += is_ancestor[parent[node]]
    increment_variance = np.append(1e4, np.full(len(parent) - 1, INITIAL_INCREMENT_SD**2))
    prior = is_ancestor * increment_variance @ is_ancestor.T
    prior += INITIAL_INCREMENT_SD**2 * np.eye(len(parent))
    expected = prior @ np.linalg.solve(prior + np.diag(1 / precision), observed)
    assert shrink_means(observed, precision, parent, levels).mean == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize("increment_sd", [0.01, 0.2])
def test_variances_match_errors_for_unknown_increment_variance(increment_sd):
    parent, levels = build_binary_forest(300, 6)
    rng = np.random.default_rng(1)
    state = np.zeros(len(parent))
    for rows in levels[1:]:
        state[rows] = rng.normal(state[parent[rows]], increment_sd)
    true_means = rng.normal(state, increment_sd)
    precision = rng.exponential(1, len(parent)) / increment_sd**2
    observed = rng.normal(true_means, precision**-0.5)
    posterior = shrink_means(observed, precision, parent, levels)
    errors = (posterior.mean - true_means)[levels[-1]]
    assert np.mean(errors**2 / posterior.variance[levels[-1]]) == pytest.approx(1, abs=0.2)
