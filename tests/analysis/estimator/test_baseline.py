"""The baseline against Monte Carlo sums of independent M/M/1 waits and a transmission time."""

import numpy as np
import pytest

import netstrata
from netstrata.network.study import IMIX, SizeDistribution
from tests.analysis.helpers import build_path_baseline
from tests.studies import build_link_chain

SAMPLE_SIZE = 400_000
SECONDS_PER_BYTE = 1e-6


@pytest.mark.parametrize(
    "size",
    [SizeDistribution("fixed", (500.0,)), SizeDistribution("exponential", (500.0,)), IMIX],
    ids=lambda size: size.kind,
)
@pytest.mark.parametrize("utilizations", [[0.7], [0.3, 0.8, 0.5], [0.6] * 8], ids=len)
def test_moments_equal_monte_carlo(size, utilizations):
    rng = np.random.default_rng(0)
    hop_count = len(utilizations)
    wait_probability = np.array(utilizations)
    conditional_mean = 5e-4 / (1 - wait_probability)
    mean_wait = wait_probability * conditional_mean
    study = netstrata.load(
        {
            "links": build_link_chain(list(map(str, range(hop_count + 1)))),
            "demands": [{"source": "0", "target": str(hop_count), "rate": 1}],
        },
        size="imix" if size is IMIX else f"{size.kind}:500",
    )
    model = build_path_baseline(
        study, mean_wait, 2 * mean_wait * conditional_mean, wait_probability
    )

    sizes = rng.choice(size.bytes, SAMPLE_SIZE, p=size.weights)
    if size.kind == "exponential":
        sizes *= rng.exponential(size=SAMPLE_SIZE)
    shape = (SAMPLE_SIZE, hop_count)
    waits = rng.exponential(conditional_mean, shape) * (rng.random(shape) < wait_probability)
    delays = sizes * hop_count * SECONDS_PER_BYTE + waits.sum(axis=1)
    assert model.mean[0] == pytest.approx(delays.mean(), rel=0.01)
    assert model.variance[0] == pytest.approx(delays.var(), rel=0.02)
