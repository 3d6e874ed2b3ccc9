"""The cross traffic of a path, against a traversal of all paths."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest

from netstrata.background.cross_traffic import (
    CrossTrafficKey,
    build_poisson_cross_traffic,
    compute_station_rates,
    find_cross_traffic,
    subtract_probe_rate,
)
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.routed_network import route_study
from tests.network.helpers import list_path_elements
from tests.studies import build_mesh


@pytest.fixture(scope="module")
def network():
    return route_study(build_mesh("mixed", node_queues=True, own_paths=True))


@pytest.fixture(scope="module")
def paths(network):
    return [list_path_elements(network, demand) for demand in range(len(network.demand_rate))]


def compute_reference_flows(network, paths, path):
    flows = defaultdict(float)
    class_indices = network.study.demands.traffic
    for other_path, rate, traffic in zip(paths, network.demand_rate, class_indices, strict=True):
        keys = []
        for previous, element in pairwise([NO_PREVIOUS_ELEMENT, *other_path]):
            if element in path:
                hop = path.index(element)
                if hop and previous == path[hop - 1]:
                    keys[-1] = keys[-1]._replace(exit_hop=hop)
                else:
                    keys.append(CrossTrafficKey(hop, previous, hop, traffic))
        for key in keys:
            flows[key] += rate
    return dict(flows)


def test_cross_traffic_matches_traversal_of_all_paths(network, paths):
    for path in paths:
        actual = dict(find_cross_traffic(network, np.array(path)))
        assert actual == pytest.approx(compute_reference_flows(network, paths, path))


@pytest.mark.parametrize("build_flows", [find_cross_traffic, build_poisson_cross_traffic])
@pytest.mark.parametrize("probe_rate", [0, 30, 300, 1e9])
def test_probe_rate_is_subtracted_from_every_station(network, paths, build_flows, probe_rate):
    for path in paths:
        flows = build_flows(network, np.array(path))
        expected = network.arrival_rates[path].copy()
        subtract_probe_rate(flows, len(path), 1, probe_rate)
        expected[:, 1] = np.maximum(expected[:, 1] - probe_rate, 0)
        actual = compute_station_rates(flows, np.ones((len(path), 3)))
        np.testing.assert_allclose(actual, expected, atol=1e-6)
        assert min(flows.values()) >= 0
