"""Slow sources and rare sizes, against queueing and fluid theory."""

import math

import pytest

import netstrata
from tests.studies import (
    assert_interval_contains,
    build_link_chain,
    build_shared_link,
    build_single_link,
    get_interval,
)

RARE_SIZE = {"kind": "table", "bytes": [1000, 2e7], "weights": [1e8, 1]}
OPTIONS = {"precision": 0.03, "max_work": 4e6}


def build_backup_study(peak_rate, mean_on, mean_off, **fields):
    """Poisson traffic at load 0.5, and an on-off source of `peak_rate` messages/s."""
    arrivals = {"kind": "onoff", "mean_on": mean_on, "mean_off": mean_off}
    traffic = {
        "web": {"size": "fixed:1000"},
        "backup": {"size": "fixed:1000", "arrivals": arrivals, "priority": 1},
    }
    rates = [500, peak_rate * mean_on / (mean_on + mean_off)]
    return netstrata.load(build_shared_link(rates, traffic, **fields))


@pytest.mark.parametrize(
    ("study", "source"),
    [
        (build_backup_study(400, 1e4, 1e7), "on-off periods of traffic class 'backup'"),
        (netstrata.load(build_single_link(300, size=RARE_SIZE)), "rare 20,000,000-byte packets"),
    ],
)
def test_a_simulation_names_the_traffic_that_it_misses(study, source):
    run = netstrata.simulate(study, messages=1e5, precision=0.1).run
    assert not run.precision_met
    assert source in run.note


def test_a_comparison_names_the_traffic_that_it_misses():
    study = build_backup_study(400, 1e4, 1e7)
    run = netstrata.compare(study, study, max_work=1e6).run
    assert not run.precision_met
    assert "traffic class 'backup'" in run.note


def test_a_rare_size_gives_the_pollaczek_khinchine_mean_and_its_tail():
    study = netstrata.load(build_single_link(300, size=RARE_SIZE))
    result = netstrata.estimate(study, percentiles=[99.999], **OPTIONS)
    first, second = (study.traffic[0].size.compute_moment(k) / 1e6**k for k in (1, 2))
    assert result.run.precision_met
    assert_interval_contains(result.network.mean, first + 0.3 * second / first / 1.4, 0.02)
    # Each transmission of 20 s starts a busy period of 20 / 0.7 s, with uniform waits.
    busy_fraction = 300 * 1e-8 * 20 / 0.7
    assert_interval_contains(result.network["p99.999"], 20 * (1 - 1e-5 / busy_fraction), 0.03)


def test_a_rare_packet_delays_a_chain_by_the_square_of_its_length():
    rows = [("web", 4e6), ("rare", 100)]
    study = {
        "links": build_link_chain("ABCD"),
        "demands": [{"source": "A", "target": "D", "traffic": n, "rate": r} for n, r in rows],
        "traffic": {"web": {"size": "fixed:1000"}, "rare": {"size": "fixed:1e8"}},
    }
    paths = netstrata.estimate(netstrata.load(study), **OPTIONS).paths
    # The packet takes 300 s, and the delay behind it decreases at the idle fraction of 0.5.
    backlog_delay = 100 / 8e8 * 300**2 / (2 * 0.5)
    assert_interval_contains(get_interval(paths.loc[0], "mean"), 3.5e-3 + backlog_delay, 0.03)
    assert_interval_contains(get_interval(paths.loc[1], "mean"), 300, 0.01)


def test_an_overloading_source_builds_the_fluid_backlog_beside_a_protected_class():
    study = build_backup_study(800, 1e3, 1e6, discipline="priority")
    web, backup = netstrata.estimate(study, **OPTIONS).paths.to_dict("records")
    # Cobham's formula for the highest priority, at the link's mean utilization.
    assert_interval_contains(get_interval(web, "mean"), 1e-3 * (1 + 0.5008), 0.03)
    # Anick, Mitra and Sondhi: the backlog is exponential while on. It gets half of the link.
    decay = 1 / (1e3 * 0.3) - 1 / (1e6 * 0.5)
    assert_interval_contains(get_interval(backup, "mean"), 1 / decay / 0.5, 0.05)


def test_a_buffer_that_fills_slowly_loses_only_in_long_on_periods():
    arrivals = {"kind": "onoff", "mean_on": 1e3, "mean_off": 1e6}
    traffic = {"backup": {"size": "fixed:1000", "arrivals": arrivals}}
    study = netstrata.load(build_shared_link([1250 / 1001], traffic, buffer=250_000))
    # The buffer fills in one mean on-period, and then drops a fifth of the packets.
    assert_interval_contains(netstrata.estimate(study, **OPTIONS).network.loss, 0.2 / math.e, 0.05)


def test_an_approximated_scheduler_is_named_and_imprecise():
    traffic = {"web": {"size": "fixed:1000"}, "rare": {"size": "fixed:1e8", "priority": 1}}
    study = netstrata.load(build_shared_link([500, 0.01], traffic, discipline="drr"))
    run = netstrata.estimate(study, **OPTIONS).run
    assert not run.precision_met
    assert "traffic class 'rare'" in run.note
    assert "link A -> B" in run.note
