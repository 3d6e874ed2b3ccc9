"""The forest of all shortest paths, tiled passes, and the cache of routes."""

from dataclasses import replace

import numpy as np
import pytest

import netstrata
from netstrata.network import forwarding
from netstrata.network.path_forest import build_path_forest
from netstrata.network.routed_network import route_study
from tests.network.helpers import list_path_elements


@pytest.fixture(scope="module")
def study():
    return netstrata.load("gabriel/20/0", demands="gravity")


def test_sums_over_prefixes_and_suffixes_are_path_sums_despite_ties(study):
    study = replace(study, links=replace(study.links, weight=np.ones(len(study.links.weight))))
    network = route_study(study)
    values = np.random.default_rng(0).random(network.link_count)
    demands = range(len(network.demand_rate))
    expected = [values[list_path_elements(network, demand)].sum() for demand in demands]
    forest = build_path_forest(study)
    rows = forest.row_index[study.demands.source, study.demands.target]
    for link, parent in [(forest.last_link, forest.prefix), (forest.first_link, forest.suffix)]:
        assert forest.accumulate_values(values[link], parent)[rows] == pytest.approx(expected)


@pytest.mark.parametrize("routing", ["shortest", "ecmp"])
def test_tiled_passes_match_incidence_matrix(routing, monkeypatch):
    monkeypatch.setattr(forwarding, "_MIN_TILED_DEMANDS", 0)
    monkeypatch.setattr(forwarding, "_TILE_WIDTH", 4)
    network = route_study(netstrata.load("fattree/4", demands="uniform", routing=routing))
    routes = network.expand_routes(np.arange(len(network.demand_rate)))
    rates = network.demand_rate[routes.demand] * routes.probability
    assert network.ingresses.rate == pytest.approx(rates @ routes.incidence)
    values = np.random.default_rng(0).random(len(network.ingresses.rate))
    expected = np.bincount(routes.demand, routes.probability * (routes.incidence @ values))
    assert network.sum_along_paths(values) == pytest.approx(expected)


def test_routes_follow_a_weight_that_is_changed_in_place(study):
    study = replace(study, links=replace(study.links, weight=study.links.weight.copy()))
    busiest = route_study(study).loads.argmax()
    study.links.weight[busiest] = 1e9
    assert route_study(study).loads[busiest] == 0
