"""Detection of reconvergent routes, which decides whether the pilot simulates propagation."""

from itertools import combinations, permutations

import networkx as nx
import pytest

import netstrata
from netstrata.network.reconvergence import has_reconvergent_routes
from netstrata.network.routed_network import route_study
from tests.studies import build_mesh


def detect_reconvergence_naively(network):
    subpaths = {}
    for demand in range(len(network.demand_rate)):
        nodes = network.get_path_node_names(demand)
        for first, last in combinations(range(len(nodes)), 2):
            subpaths.setdefault((nodes[first], nodes[last]), set()).add(tuple(nodes[first:last]))
    return any(len(variants) > 1 for variants in subpaths.values())


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["ABD", "ACD"], True),
        (["SABDT", "ACD"], True),
        (["SABD", "ABDT"], False),
        (["ABD", "DCA"], False),
        (["SAB", "SAC", "BDT", "CDT"], False),
    ],
)
def test_explicit_paths_on_a_diamond(paths, expected):
    pairs = ["SA", "AB", "AC", "BD", "CD", "DT"]
    study = {
        "links": [{"source": a, "target": b, "capacity": 1e6} for a, b in pairs],
        "demands": [{"source": p[0], "target": p[-1], "rate": 1, "path": list(p)} for p in paths],
    }
    assert has_reconvergent_routes(route_study(netstrata.load(study))) == expected


@pytest.mark.parametrize("own_paths", [False, True])
def test_mesh_with_node_queues_matches_naive_detection(own_paths):
    network = route_study(build_mesh(node_queues=True, own_paths=own_paths))
    assert has_reconvergent_routes(network) == detect_reconvergence_naively(network) == own_paths


@pytest.mark.parametrize(
    "graph", [nx.grid_2d_graph(4, 5), nx.hypercube_graph(4), nx.cycle_graph(8)]
)
def test_tied_shortest_paths_do_not_reconverge(graph):
    graph = nx.convert_node_labels_to_integers(graph)
    demands = [{"source": a, "target": b, "rate": 1} for a, b in permutations(graph, 2)]
    network = route_study(netstrata.load(graph, demands=demands, capacity=1e6))
    assert not has_reconvergent_routes(network)
    assert not detect_reconvergence_naively(network)
