"""Array arithmetic that the queueing formulas and the estimators share."""

import numpy as np

from netstrata.common.arrays import FloatArray

# Keeps a denominator positive, and is negligible beside any nonzero one.
MIN_DENOMINATOR = 1e-300


def divide_safely(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    """Divide `numerator` by a non-negative `denominator`, with 0 / 0 defined as 0."""
    return numerator / np.maximum(denominator, MIN_DENOMINATOR)


def compute_batch_variance(residuals: FloatArray, axis: int) -> FloatArray:
    """Compute an estimate's variance from its per-batch error terms, `residuals`, along `axis`."""
    batch_count = residuals.shape[axis]
    return (residuals**2).sum(axis=axis) * batch_count / (batch_count - 1)


def sum_squares_by_row(matrix: FloatArray) -> FloatArray:
    """Sum the squares in each row of `matrix`: the variance, if they are a covariance factor."""
    return np.einsum("ij,ij->i", matrix, matrix)
