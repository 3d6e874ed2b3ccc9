"""Entrywise operations on CSR weight matrices. Each result shares its input's index arrays."""

import numpy as np
from scipy import sparse

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.numerics import divide_safely


def get_row_indices(matrix: sparse.csr_array) -> IntArray:
    """Return the row index of each stored entry of `matrix`."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def replace_entries(matrix: sparse.csr_array, entries: FloatArray) -> sparse.csr_array:
    """Return a matrix with the sparsity pattern of `matrix` and the stored values `entries`."""
    return sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)


def multiply_entries(matrix: sparse.csr_array, factors: FloatArray) -> sparse.csr_array:
    """Multiply the stored entries of `matrix` by `factors`, shape (entry,)."""
    return replace_entries(matrix, matrix.data * factors)


def scale_columns(matrix: sparse.csr_array, factors: FloatArray) -> sparse.csr_array:
    """Return `matrix` @ diag(`factors`)."""
    return multiply_entries(matrix, factors[matrix.indices])


def normalize_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """Scale each nonzero row of `matrix` to sum to 1."""
    row_sums = matrix.sum(axis=1)[get_row_indices(matrix)]
    return replace_entries(matrix, divide_safely(matrix.data, row_sums))


def weight_deviations(matrix: sparse.csr_array, values: FloatArray) -> sparse.csr_array:
    """Return w_ij (x_j - sum_k w_ik x_k), for the weights w in `matrix` and x = `values`."""
    deviations = values[matrix.indices] - (matrix @ values)[get_row_indices(matrix)]
    return multiply_entries(matrix, deviations)
