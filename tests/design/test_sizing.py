"""`size`, against an exhaustive search and exact queueing formulas."""

from itertools import product

import numpy as np
import pytest

import netstrata
from tests.design.exact_studies import MM1_OPTIONS, compute_exact_mean
from tests.studies import RING, build_shared_link, build_single_link, compute_mm1k

MODULES = {6e7: 2, 1e8: 3, 1.5e8: 5, 4e8: 7}
OPTIONS = MM1_OPTIONS | {"confidence": 0.95}
# The links that each of the ring's demands passes.
ROUTES = np.vstack([np.eye(5)[0], np.eye(5) + np.roll(np.eye(5), 1, axis=1)])


def find_min_cost(study, limit, every_path):
    """Search all designs, with Kleinrock's formula."""
    rate = study.demands.rate
    flow = rate @ ROUTES
    costs = []
    for design in map(np.array, product(MODULES, repeat=5)):
        if (design > flow).all():
            means = ROUTES @ (8000 / (design - flow) + study.links.delay[::2])
            if (means.max() if every_path else means @ rate / rate.sum()) <= limit:
                costs.append(sum(map(MODULES.get, design)))
    return min(costs)


@pytest.mark.parametrize(("limit", "every_path"), [(470e-6, False), (560e-6, True)])
def test_cost_matches_exhaustive_search(limit, every_path):
    study = netstrata.load(RING)
    sizing = netstrata.size(study, MODULES, mean=limit, every_path=every_path, **OPTIONS)
    assert compute_exact_mean(sizing.study) <= limit
    min_cost, cost_with_margin = (
        find_min_cost(study, limit * fraction, every_path) for fraction in (1, 0.97)
    )
    assert min_cost <= sizing.cost <= cost_with_margin
    assert sizing.cost <= min(sizing.baselines.values())
    assert sizing.result.run.seed != sizing.run.seed


def test_bundles_and_prices_per_km():
    study = netstrata.load(build_single_link(1500, size="exponential:1000"), delay="50 us")
    modules = {"8 Mb/s": "1 + 0.1/km", "32 Mb/s": 7}
    sizing = netstrata.size(study, modules, per_link=3, mean="1 ms", **OPTIONS)
    assert (sizing.links["modules"][0], sizing.cost) == ("3 x 8.00 Mb/s", pytest.approx(6))


def test_kept_capacity_costs_nothing():
    sizing = netstrata.size(netstrata.load(RING), {4e8: 7}, keep=True, mean="600 us", **OPTIONS)
    assert list(sizing.links["modules"]) == ["kept", "kept", "kept", "400 Mb/s", "kept"]
    assert sizing.cost == 7


def test_loss_target_matches_mm1k():
    study = netstrata.load(
        build_shared_link([900], {"default": {"size": "exponential:1000"}}, buffer=4)
    )
    sizing = netstrata.size(study, {8e6: 1, 16e6: 2, 32e6: 3, 64e6: 4}, loss="1%", **OPTIONS)
    assert compute_mm1k(900 / 4, 4)[1] < 0.01 < compute_mm1k(900 / 2, 4)[1]
    assert sizing.cost == 3


@pytest.mark.parametrize(
    ("modules", "options", "message"),
    [
        (MODULES, {"mean": "100 us"}, "Even the highest capacity"),
        ({5e7: 1}, {"mean": 1}, "D - E carries 75.0 Mb/s"),
        ([1e8], {"mean": 1}, "a capacity and a price"),
        ({1e8: "expensive"}, {"mean": 1}, "price of module"),
        (MODULES, {"mean": 1, "per_link": 40}, "combinations"),
        (MODULES, {}, "No target"),
        (MODULES, {"loss": 5}, "fraction below 1"),
        (MODULES, {"mean": 1, "traffic": "voice"}, "no traffic class 'voice'"),
    ],
)
def test_invalid_input_is_refused(modules, options, message):
    with pytest.raises(netstrata.InputError, match=message):
        netstrata.size(netstrata.load(RING), modules, **options, **OPTIONS)
