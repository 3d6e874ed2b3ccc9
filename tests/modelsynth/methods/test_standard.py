"""The standard random variate generators."""

import math

import numpy as np
import pytest
from scipy import stats

from modelsynth.methods import standard


@pytest.mark.parametrize(
    ("generator", "arguments", "distribution"),
    [
        (standard.uniform, (), stats.uniform()),
        (standard.exponential, (3,), stats.expon(scale=3)),
        (standard.normal, (1, 2), stats.norm(1, 2)),
    ],
)
def test_variates_match_distribution_within_and_across_streams(generator, arguments, distribution):
    within_stream = []
    seed = 0
    for _ in range(2000):
        value, seed = generator(seed, *arguments)
        within_stream.append(value)
    across_streams = [generator((0, index), *arguments)[0] for index in range(2000)]
    for sample in within_stream, across_streams:
        assert stats.kstest(sample, distribution.cdf).pvalue > 0.001
        assert abs(np.corrcoef(sample[1:], sample[:-1])[0, 1]) < 4 / math.sqrt(2000)
