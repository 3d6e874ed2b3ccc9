"""Confidence intervals against Student's t and the exact Poisson interval."""

import numpy as np
import pytest
from scipy import stats

from netstrata.analysis.output.intervals import (
    IntervalArray,
    compute_gamma_interval,
    compute_log_interval,
    compute_t_critical_value,
)


def test_critical_value_matches_t_table_at_30_degrees_of_freedom():
    assert compute_t_critical_value(0.95) == pytest.approx(2.042, abs=1e-3)
    assert compute_t_critical_value(0.99) == pytest.approx(2.750, abs=1e-3)


def test_interval_is_symmetric_on_logarithmic_scale():
    interval = compute_log_interval(np.array([2.0, 2.0]), np.array([1e-4, 10.0]))
    np.testing.assert_allclose(interval.low * interval.high, 4)
    assert interval.high[0] - 2 == pytest.approx(1e-4, rel=1e-3)


def test_independent_half_widths_add_in_quadrature():
    interval = IntervalArray(np.array([10.0]), np.array([7.0]), np.array([13.0]))
    np.testing.assert_allclose(np.ravel(interval.add_offset(np.array([1.0]), 4.0)), [11, 6, 16])


def test_proportion_interval_reduces_to_exact_poisson_interval():
    counts = np.array([0.0, 1, 5, 100])
    event_weight = np.full(4, 1e-6)
    # This cancels the widening for an estimated variance, which a Poisson count does not have.
    variances = counts * event_weight**2 * (stats.norm.ppf(0.975) / stats.t.ppf(0.975, 30)) ** 2
    interval = compute_gamma_interval(counts * event_weight, variances, event_weight, 0.95)
    expected_low = np.append(0, stats.chi2.ppf(0.025, 2 * counts[1:]) / 2)
    np.testing.assert_allclose(interval.low / event_weight, expected_low)
    np.testing.assert_allclose(
        interval.high / event_weight, stats.chi2.ppf(0.975, 2 * counts + 2) / 2
    )
    complement = compute_gamma_interval(1 - counts * event_weight, variances, event_weight, 0.95)
    np.testing.assert_allclose(complement, interval.compute_complement())
