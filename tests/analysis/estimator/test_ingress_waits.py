"""Ratio estimates and control variates over batches, against their textbook forms."""

import numpy as np
import pytest
from scipy import stats

from netstrata.analysis.estimator.ingress_waits import apply_control_variate, estimate_batch_ratio
from netstrata.common.numerics import compute_batch_variance


def test_ratio_estimate_with_equal_batches_has_batch_means_variance():
    batch_means = np.random.default_rng(0).exponential(size=(32, 3))
    means, errors = estimate_batch_ratio(np.full((32, 3), 50.0), 50 * batch_means)
    np.testing.assert_allclose(means, batch_means.mean(axis=0))
    np.testing.assert_allclose(compute_batch_variance(errors, axis=0), stats.sem(batch_means) ** 2)


def test_control_variate_estimate_is_least_squares_intercept():
    rng = np.random.default_rng(1)
    controls = rng.normal(size=32)
    values = 5 + 2 * controls + rng.normal(0, 0.3, 32)
    estimate, _ = apply_control_variate(*estimate_batch_ratio(np.ones(32), values), controls / 32)
    assert estimate == pytest.approx(stats.linregress(controls, values).intercept)


def test_control_variate_variance_matches_variance_over_replications():
    rng = np.random.default_rng(2)
    controls = rng.normal(size=(32, 4000))
    values = 5 + 2 * controls + rng.normal(0, 0.3, controls.shape)
    estimates, errors = apply_control_variate(
        *estimate_batch_ratio(np.ones_like(values), values), controls / 32
    )
    assert estimates.var() == pytest.approx(0.3**2 / 32, rel=0.1)
    assert (errors**2).sum(axis=0).mean() == pytest.approx(estimates.var(), rel=0.1)
