"""Incremental rerouting against routing the degraded study in full."""

from dataclasses import replace

import numpy as np
import pytest

from netstrata.network.rerouting import reroute_traffic
from netstrata.network.routed_network import route_study
from netstrata.network.topology import remove_elements
from tests.studies import TRAFFIC, build_mesh


@pytest.mark.parametrize("routing", ["shortest", "ecmp"])
@pytest.mark.parametrize("own_paths", [False, True])
def test_rates_equal_those_of_full_routing(routing, own_paths):
    traffic = max(TRAFFIC, key=lambda name: len(TRAFFIC[name]))
    study = build_mesh(traffic, node_queues=True, own_paths=own_paths, weight=1)  # with ties
    study = replace(study, routing=routing)
    network = route_study(study)
    rng = np.random.default_rng(0)
    disconnected_count = 0
    for _ in range(30):
        links = rng.choice(network.link_count, rng.integers(7), replace=False).tolist()
        nodes = rng.choice(9, rng.integers(2), replace=False).tolist()
        actual = reroute_traffic(network, links, nodes)
        degraded = remove_elements(study, links, nodes)
        expected = route_study(degraded.study).arrival_rates
        np.testing.assert_allclose(
            actual.arrival_rates[actual.arrival_rates > 0], expected[expected > 0]
        )
        np.testing.assert_array_equal(
            np.flatnonzero(~actual.is_cut_off), degraded.surviving_demands
        )
        assert actual.is_disconnected == degraded.is_unreachable.any()
        disconnected_count += actual.is_disconnected
    assert 0 < disconnected_count < 30
