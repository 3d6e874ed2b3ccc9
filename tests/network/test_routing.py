"""Routes against networkx, and loads against a sum over paths."""

from itertools import islice, pairwise, permutations

import networkx as nx
import numpy as np
import pytest

from netstrata.network.routed_network import route_study
from netstrata.study_files import load

SIZES = {"small": 100, "large": 1500}


def generate_random_study(seed):
    """Generate a multigraph with tied and zero weights, node queues and some explicit paths."""
    rng = np.random.default_rng(seed)
    node_count = 12
    graph = nx.MultiDiGraph() if seed % 2 else nx.MultiGraph()
    for source, target in [
        *pairwise([*range(node_count), 0]),
        *rng.integers(node_count, size=(25, 2)).tolist(),
    ]:
        weight = rng.integers(5)
        capacity = rng.uniform(1e6, 1e7)
        delay = rng.uniform(0, 1e-3)
        graph.add_edge(source, target, weight=weight, capacity=capacity, delay=delay)
    for node in rng.choice(node_count, 5, replace=False):
        graph.nodes[node]["service_rate"] = rng.uniform(1e3, 1e4)
    demands = [
        {"source": source, "target": target, "rate": rng.uniform(1e3, 1e5), "traffic": traffic}
        for source, target in permutations(range(node_count), 2)
        for traffic in SIZES
        if rng.random() < 0.5
    ]
    for demand in demands[::7]:
        demand["path"] = next(nx.all_simple_paths(graph, demand["source"], demand["target"]))
    traffic = {name: {"size": f"fixed:{size}"} for name, size in SIZES.items()}
    graph.graph.update(demands=demands, traffic=traffic)
    return load(graph)


def get_path_links(network, demand):
    elements = network.ingresses.element[network.get_first_route_ingresses(demand)]
    return elements[elements < network.link_count]


def assert_shortest_paths(study):
    network = route_study(study)
    links = study.links
    demands = study.demands
    graph = nx.MultiDiGraph()
    graph.add_weighted_edges_from(zip(links.source, links.target, links.weight, strict=True))
    shortest = dict(nx.all_pairs_dijkstra(graph))
    for demand, (source, target) in enumerate(zip(demands.source, demands.target, strict=True)):
        path = get_path_links(network, demand)
        nodes = [source, *links.target[path]]
        assert links.source[path].tolist() == nodes[:-1]
        assert nodes[-1] == target
        assert len(set(nodes)) == len(nodes)
        if demand in demands.paths:
            assert tuple(path) == demands.paths[demand]
            continue
        lengths, paths = shortest[source]
        assert links.weight[path].sum() == pytest.approx(lengths[target], rel=1e-9)
        if nodes != paths[target]:
            ties = nx.all_shortest_paths(graph, source, target, weight="weight")
            assert len(list(islice(ties, 2))) == 2


@pytest.mark.parametrize("name", ["germany50", "nobel-eu", "abilene", "atlanta"])
def test_sndlib_routes_equal_networkx(name):
    assert_shortest_paths(load(f"sndlib/{name}", load=0.8))


@pytest.mark.parametrize("name", ["Aarnet", "Uninett2010"])
def test_zoo_routes_with_zero_weights_equal_networkx(name):
    study = load(f"topozoo/{name}", demands="uniform")
    assert (study.links.weight == 0).any()
    assert_shortest_paths(study)


@pytest.mark.parametrize("seed", range(6))
def test_multigraph_routes_equal_networkx(seed):
    assert_shortest_paths(generate_random_study(seed))


def test_lowest_link_index_breaks_ties():
    links = [{"source": a, "target": b} for a, b in ("AC", "AB", "BD", "CD")]
    demands = [{"source": "A", "target": "D", "rate": 1}]
    network = route_study(load({"links": links, "demands": demands}, capacity=9))
    assert network.get_path_node_names(0) == [*"ACD"]


@pytest.mark.parametrize("seed", range(6))
def test_loads_hops_and_propagation_equal_sums_over_paths(seed):
    study = generate_random_study(seed)
    network = route_study(study)
    links = study.links
    demands = study.demands
    link_loads = np.zeros(len(links.source))
    node_loads = np.zeros(len(study.nodes.name))
    for demand, rate in enumerate(demands.rate):
        path = get_path_links(network, demand)
        link_loads[path] += rate / links.capacity[path]
        nodes = [demands.source[demand], *links.target[path]]
        message_rate = rate / (8 * SIZES[study.traffic[demands.traffic[demand]].name])
        node_loads[nodes] += message_rate / study.nodes.service_rate[nodes]
        assert network.hop_counts[demand] == len(path)
        assert network.propagation[demand] == pytest.approx(links.delay[path].sum())
    assert network.loads == pytest.approx(np.concatenate([link_loads, node_loads]))
