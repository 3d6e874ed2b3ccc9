"""Demands that split evenly at each node."""

from collections import Counter
from itertools import pairwise, permutations

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import brentq

import netstrata
from netstrata.network.routed_network import route_study
from tests.network.helpers import list_routes
from tests.studies import (
    assert_interval_contains,
    assert_near,
    build_link_chain,
    build_single_link,
    check_coverage,
    get_interval,
)


def build_ecmp_study(rate, links, size="exponential:1000"):
    return build_single_link(rate, size=size) | {"links": links, "routing": "ecmp"}


def enumerate_naive_routes(graph, source, target):
    """Each shortest path, and its probability if every node picks one of its next nodes."""
    paths = list(nx.all_shortest_paths(graph, source, target, weight="weight"))
    next_hop_counts = Counter(a for a, _ in {link for path in paths for link in pairwise(path)})
    return {
        tuple(path): 1 / np.prod([next_hop_counts[node] for node in path[:-1]]) for path in paths
    }


@pytest.mark.parametrize("seed", range(3))
def test_loads_routes_and_hops_equal_a_split_of_networkxs_paths(seed):
    rng, graph = (
        np.random.default_rng(seed),
        nx.connected_watts_strogatz_graph(12, 4, 0.3, seed=seed),
    )
    graph = nx.relabel_nodes(graph, str)
    for *_, link in graph.edges(data=True):
        link["weight"] = int(rng.integers(1, 3))
    demands = [{"source": a, "target": b, "rate": rng.random()} for a, b in permutations(graph, 2)]
    study = netstrata.load(graph, demands=demands, capacity=100, routing="ecmp")
    network, names, loads = route_study(study), np.array(study.nodes.name), Counter()
    for demand_index, demand in enumerate(demands):
        expected = enumerate_naive_routes(graph, demand["source"], demand["target"])
        actual = {
            (demand["source"], *names[study.links.target[links]]): probability
            for probability, links in list_routes(network, demand_index)
        }
        assert actual == pytest.approx(expected)
        hops = sum(probability * (len(path) - 1) for path, probability in expected.items())
        assert network.hop_counts[demand_index] == pytest.approx(hops)
        for path, probability in expected.items():
            loads.update(dict.fromkeys(pairwise(path), probability * demand["rate"] / 100))
    assert (network.hop_counts % 1).any()
    for link in netstrata.describe(study).links.itertuples():
        assert link.load == pytest.approx(loads[link.source, link.target])


def test_parallel_links_are_separate_queues(solve):
    links = build_link_chain("AB", weight=1) + build_link_chain("AB", weight=1, capacity=16e6)
    assert_interval_contains(
        solve(build_ecmp_study(1400, links)).network.mean, (1 / 300 + 1 / 1300) / 2, 0.035
    )


def test_a_row_mixes_routes_of_different_propagation(solve):
    # Half takes a short M/M/1 link, and half a long one behind a link that adds no delay.
    links = [
        *build_link_chain("AB", weight=2, delay=1e-3),
        *build_link_chain("AX", weight=1, delay=4e-3, capacity=8e15),
        *build_link_chain("XB", weight=1, delay=6e-3),
    ]
    result, shifts = solve(build_ecmp_study(1000, links), deadline=8e-3), np.array([1e-3, 10e-3])

    def compute_cdf(time):
        return -np.expm1(-500 * np.maximum(time - shifts, 0)).mean()

    assert result.network.propagation == pytest.approx(shifts.mean())
    assert result.paths["hops"].tolist() == [1.5]
    assert result.to_dict()["classes"][0]["hops"] == [1, 2]
    for row in (result.paths.iloc[0], result.classes.iloc[0]):
        assert_interval_contains(get_interval(row, "mean"), shifts.mean() + 1 / 500, 0.02)
        assert_interval_contains(
            get_interval(row, "p99"), brentq(lambda time: compute_cdf(time) - 0.99, 0, 1), 0.15
        )
        assert row["p90"] == pytest.approx(
            brentq(lambda time: compute_cdf(time) - 0.9, 0, 1), rel=0.03
        )
        assert_interval_contains(get_interval(row, "jitter"), np.hypot(shifts.std(), 1 / 500), 0.1)
        assert_interval_contains(get_interval(row, "in_time"), compute_cdf(8e-3), 0.1)
    fractions = result.breakdown("A", "B").set_index("element")["share"]
    assert fractions.to_dict() == {f"link {a} -> {b}": 0.5 for a, b in ("AB", "AX", "XB")}


def test_the_route_that_loses_more_counts_less(solve):
    links = build_link_chain("AB", weight=1, delay=0.01, buffer=1) + build_link_chain(
        "AB", weight=1
    )
    row = solve(build_ecmp_study(1000, links)).paths.iloc[0]
    assert_near(get_interval(row, "loss"), 1 / 6)
    assert_near(get_interval(row, "mean"), np.average([0.011, 0.002], weights=[2 / 3, 1]))


def test_a_demand_with_hundreds_of_routes(solve):
    # Under Kleinrock's assumptions his formula is exact, however the routes are sampled.
    rng = np.random.default_rng(0)
    links = [
        link | {"capacity": rng.uniform(5e6, 12e6), "delay": rng.uniform(0, 2e-3)}
        for link in build_link_chain("APQRSB", weight=1) * 3
    ]
    study = build_ecmp_study(1200, links)
    study["demands"].append({"source": "Q", "target": "S", "rate": 1e6})
    result = solve(study, resample_sizes=True)
    loads = netstrata.describe(result.study).links.query("load > 0")
    exact = (1 / (loads["capacity"] / 8000 * (1 - loads["load"])) + loads["delay"]).sum() / 3
    assert result.paths["kleinrock"][0] == pytest.approx(exact)
    assert result.paths["hops"].tolist() == [5, 2]
    assert check_coverage(result.paths, "mean", result.paths["kleinrock"]).all()
    assert_interval_contains(result.network.mean, result.network.kleinrock, 0.035)
