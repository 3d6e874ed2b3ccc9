import pytest

import netstrata
from benchmarks.peers import SimPyNetwork
from tests.studies import build_mesh


@pytest.mark.parametrize("size", ["imix", "exponential"])
def test_simpy_model_matches_simulate(size):
    study = build_mesh(size, load=0.5, delay=5e-4)
    hops, mean = SimPyNetwork(study).simulate(100_000)
    expected = netstrata.simulate(study, messages=1e6)
    assert mean == pytest.approx(expected.network.mean.value, rel=0.02)
    assert hops == pytest.approx(expected.run.message_hops / 10, rel=0.02)
