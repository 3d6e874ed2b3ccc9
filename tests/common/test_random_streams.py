"""The random variates against Python integer arithmetic and NumPy's logarithm."""

import numba
import numpy as np

from netstrata.common.random_streams import (
    COUNTER_INCREMENT,
    draw_bits,
    draw_exponential,
    draw_uniform,
)


@numba.njit
def draw_variates(counters):
    return [
        (draw_bits(counter), draw_uniform(counter), draw_exponential(counter))
        for counter in counters
    ]


def make_counters(seed, count):
    return np.uint64(seed) + np.arange(1, count + 1, dtype=np.uint64) * COUNTER_INCREMENT


def compute_splitmix64(state):
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return state ^ state >> 31


def test_bits_equal_reference_splitmix64():
    counters = make_counters(1234567, 100)
    assert [bits for bits, *_ in draw_variates(counters)] == [
        compute_splitmix64(counter) for counter in counters.tolist()
    ]


def test_exponential_is_minus_the_logarithm_of_uniform():
    _, uniforms, exponentials = zip(*draw_variates(make_counters(7, 200_000)), strict=True)
    np.testing.assert_allclose(exponentials, -np.log(uniforms), rtol=0, atol=1e-8)
