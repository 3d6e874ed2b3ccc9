import numpy as np
import pytest
from scipy.optimize import minimize

from netstrata.stratify.allocation import compute_neyman_factors


def test_factors_are_one_when_limits_are_met():
    factors = compute_neyman_factors(np.array([[1.0, 2.0]]), np.array([3.0]), np.ones(2))
    assert factors.tolist() == [1, 1]


@pytest.mark.parametrize("seed", range(8))
def test_cost_equals_numerical_optimum(seed):
    rng = np.random.default_rng(seed)
    variances, costs = rng.uniform(0.5, 3, (2, 6))  # keeps the factors below the maximum
    limit = 0.85 * variances.sum()
    factors = compute_neyman_factors(variances[None], np.array([limit]), costs)
    total_variance = (variances / factors).sum()
    assert factors.min() >= 1
    assert total_variance <= limit
    optimum = minimize(
        lambda x: costs @ x,
        np.full(6, 2.0),
        bounds=[(1, None)] * 6,
        constraints={"type": "ineq", "fun": lambda x: total_variance - (variances / x).sum()},
    )
    assert costs @ factors == pytest.approx(optimum.fun, rel=1e-4)


def test_all_limits_are_met_and_zero_variance_unit_is_unchanged():
    variances = np.array([[2.0, 0, 0], [1, 3, 0]])
    limits = np.array([1.0, 3.0])
    factors = compute_neyman_factors(variances, limits, np.ones(3))
    assert (variances @ (1 / factors) <= limits).all()
    assert factors[2] == 1


def test_growth_factor_is_bounded():
    assert 1 < compute_neyman_factors(np.array([[1e6]]), np.ones(1), np.ones(1))[0] <= 10
