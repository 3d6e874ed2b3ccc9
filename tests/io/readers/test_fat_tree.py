import numpy as np
import pytest

import netstrata
from netstrata.network.routed_network import route_study


@pytest.mark.parametrize("port_count", [2, 4, 6])
def test_counts_and_loads_follow_from_the_number_of_ports(port_count):
    study = netstrata.load(f"fattree/{port_count}", demands="uniform", load=0.6)
    host_count = port_count**3 // 4
    subtree_sizes = (port_count**2 // 4, port_count // 2, 1)  # hosts per pod, edge switch, leaf
    assert len(study.nodes.name) == host_count + 5 * port_count**2 // 4
    assert len(study.demands.rate) == host_count * (host_count - 1)
    # Each layer has a link per host, and carries the traffic that leaves its subtree.
    expected = [0.6 * (host_count - size) / (host_count - 1) for size in subtree_sizes]
    loads = route_study(study).loads[: 6 * host_count]
    assert np.sort(loads) == pytest.approx(np.repeat(expected, 2 * host_count))


@pytest.mark.parametrize("name", ["fattree/5", "fattree/0", "fattree/k", "fattree/1000"])
def test_invalid_port_counts_are_rejected(name):
    with pytest.raises(netstrata.InputError, match="even and from 2 to"):
        netstrata.load(name, demands="uniform")
