"""Distributions of times on a lattice, and their transforms, in which convolution is a product.

A time is split between its two adjacent lattice points so that its mean is kept. The lattice's
P(L > n) is then the average of the survival function over cell n. A transform is the generating
function E[z^L] on a circle of radius below 1 (exponential windowing), so the mass beyond the last
cell does not alias: a lattice of any step is exact over its own range.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from netstrata.common.arrays import FloatArray
from netstrata.common.jit import jit_kernel

type Transforms = NDArray[np.complex128]

CELL_COUNT = 128
CELL_EDGES = np.arange(CELL_COUNT + 1.0)
# The aliasing error. The rounding error of the last cell is about 1e-16 divided by it.
_WINDOW_END = 3e-6
WINDOW = _WINDOW_END ** (CELL_EDGES[:-1] / CELL_COUNT)
_ONE_MINUS_Z = 1 - WINDOW[1] * np.exp(-2j * np.pi * fft.rfftfreq(CELL_COUNT))
FREQUENCY_COUNT = len(_ONE_MINUS_Z)


def transform_survival(survival: FloatArray) -> Transforms:
    """Transform the cell averages of `survival` functions, shape (row, cell)."""
    return 1 - _ONE_MINUS_Z * fft.rfft(survival * WINDOW)


def invert_transforms(transforms: Transforms) -> FloatArray:
    """Return the cell averages of the survival functions of `transforms`, shape (row, cell)."""
    spectrum = np.subtract(1, transforms)
    spectrum *= 1 / _ONE_MINUS_Z
    survival = fft.irfft(spectrum)
    survival *= 1 / WINDOW
    return survival


def average_exponential_survival(mean: FloatArray) -> FloatArray:
    """Compute the cell averages of exponential survival functions, for `mean` in lattice steps."""
    first_cell = -mean * np.expm1(-1 / mean)
    return first_cell[:, None] * np.exp(np.outer(-1 / mean, CELL_EDGES[:-1]))


def transform_exponential(mean: FloatArray) -> Transforms:
    """Transform exponential distributions, for `mean` in lattice steps, shape (row,)."""
    ratio_complement = -np.expm1(-1 / mean)[:, None]
    denominator = ratio_complement + (1 - ratio_complement) * _ONE_MINUS_Z
    return 1 - mean[:, None] * ratio_complement * _ONE_MINUS_Z / denominator


@jit_kernel
def average_linear_survival(knots: FloatArray, levels: FloatArray) -> FloatArray:
    """Compute the cell averages of piecewise linear survival functions, shape (row, cell).

    Args:
        knots: Ascending times in lattice steps, shape (row, knot).
        levels: The CDF at the knots, from 0 to 1, shape (knot,).
    """
    survival = np.zeros((len(knots), CELL_COUNT))
    for row in range(len(knots)):
        start = start_level = 0.0
        for index in range(len(levels)):
            end = knots[row, index]
            slope = (levels[index] - start_level) / (end - start)
            while start < min(end, CELL_COUNT):
                cell = int(start)
                width = min(end, cell + 1.0) - start
                survival[row, cell] += width * (1 - start_level - slope * width / 2)
                start = min(end, cell + 1.0)
                start_level += slope * width
            start_level = levels[index]
    return survival
