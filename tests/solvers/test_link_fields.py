"""Bundles, random loss and framing overhead, against closed forms."""

import math

import numpy as np
import pytest

import netstrata
from netstrata.fullnet.bundles import expand_bundles
from netstrata.network.routed_network import route_study

MEMBER_SPEED = 8e6
MAX_WORK = 1e6
SERVICE_TIME = 1e-3  # of 1,000 bytes at one member


def build_study(traffic, demands, links):
    records = [
        {"source": source, "target": target, "capacity": MEMBER_SPEED} | fields
        for (source, target), fields in links.items()
    ]
    return {"links": records, "traffic": traffic, "demands": demands}


def build_demand(load, route="AB", traffic="default"):
    return {
        "source": route[0],
        "target": route[-1],
        "rate": load * MEMBER_SPEED,
        "traffic": traffic,
    }


def assert_covers(row, metric, expected, tolerance):
    assert row[metric] == pytest.approx(expected, rel=tolerance)
    assert row[f"{metric}_low"] * 0.998 <= expected <= row[f"{metric}_high"] * 1.002


def test_each_member_of_a_bundle_is_an_mm1_queue(solve):
    traffic = {"default": {"size": "exponential:1000"}}
    study = build_study(traffic, [build_demand(1.5)], {"AB": {"capacity": "3x8M"}})
    path = solve(study, max_work=MAX_WORK).paths.iloc[0]
    assert_covers(path, "mean", SERVICE_TIME / (1 - 0.5), 0.05)
    assert path["p99"] == pytest.approx(math.log(100) * SERVICE_TIME / (1 - 0.5), rel=0.08)


def test_each_member_has_its_own_buffer(solve):
    traffic = {"default": {"size": "exponential:1000"}}
    links = {"AB": {"capacity": "2x8M", "buffer": 3, "loss": 0.1}}
    path = solve(build_study(traffic, [build_demand(1.6)], links), max_work=MAX_WORK).paths.iloc[0]
    blocking = 0.8**3 * (1 - 0.8) / (1 - 0.8**4)  # M/M/1/3
    assert_covers(path, "loss", 1 - (1 - blocking) * 0.9, 0.06)


@pytest.mark.parametrize("discipline", ["fifo", "priority", "wfq", "drr"])
def test_all_fields_under_each_discipline(solve, discipline):
    traffic = {name: {"size": "fixed:800", "priority": index} for index, name in enumerate("xy")}
    fields = {"capacity": "2x8M", "overhead": 200, "loss": "5%", "discipline": discipline}
    demands = [build_demand(0.48, traffic=name) for name in traffic]
    paths = solve(build_study(traffic, demands, {"AB": fields}), max_work=MAX_WORK).paths
    # With its overhead, each class loads each member to 0.3. A lost packet is still transmitted.
    residual_time = 0.6 * SERVICE_TIME / 2
    waits = [residual_time / 0.4] * 2  # Pollaczek-Khinchine, and symmetry between the classes
    if discipline == "priority":
        waits = [residual_time / 0.7, residual_time / (0.7 * 0.4)]  # Cobham
    for (_, path), wait in zip(paths.iterrows(), waits, strict=True):
        assert_covers(path, "mean", SERVICE_TIME + wait, 0.05)
        assert_covers(path, "loss", 0.05, 0.2)


def test_random_loss_thins_the_next_link(solve):
    traffic = {"default": {"size": "exponential:1000"}}
    links = {"AB": {"loss": 0.25}, "BC": {"loss": 0.2}}
    study = build_study(traffic, [build_demand(0.6, "ABC")], links)
    path = solve(study, resample_sizes=True, max_work=MAX_WORK).paths.iloc[0]
    assert_covers(path, "mean", SERVICE_TIME * (1 / (1 - 0.6) + 1 / (1 - 0.45)), 0.05)
    assert_covers(path, "loss", 1 - 0.75 * 0.8, 0.05)


def test_ecmp_splits_evenly_among_links_and_then_among_members():
    links = {"AB": {"members": 2}, "AC": {"members": 3}, "BD": {}, "CD": {}}
    study = build_study({}, [build_demand(0.1, "AD")], links) | {"routing": "ecmp"}
    network = route_study(netstrata.load(study))
    graph, stations = expand_bundles(network)
    first_hops = stations[graph.edge_offsets[0] : graph.edge_offsets[1]]
    fractions = np.unique(first_hops, return_counts=True)[1] / len(first_hops)
    assert sorted(fractions) == pytest.approx([1 / 6] * 3 + [1 / 4] * 2)


def test_kleinrock_check_holds_on_a_study_with_every_field():
    fields = {"capacity": "2x8M", "overhead": 100, "loss": 0.1, "buffer": "5 ms"}
    study = build_study({}, [build_demand(0.8, "ABC")], {"AB": fields, "BC": fields})
    validation = netstrata.validate(netstrata.load(study), max_work=MAX_WORK, confidence=0.9999)
    assert validation.kleinrock_check["agrees"].all()
