"""Periodic and on-off demands, whose phases one run cannot average over."""

from functools import cache

import numpy as np
import pytest

import netstrata
from tests.background.helpers import list_source_rates
from tests.studies import METHODS, ONOFF, assert_interval_contains, assert_near, build_single_link


def build_identical_demands(count, rate, arrivals):
    """Return `count` equal demands on one link, with a total of `rate` messages per second."""
    study = build_single_link(rate / count, size="fixed:1000", arrivals=arrivals)
    return study | {"demands": study["demands"] * count}


def compute_lindley_delays(times):
    """The delays in a queue with services of 1 ms, for each row of arrival times."""
    served = 1e-3 * np.arange(times.shape[-1])
    return np.maximum.accumulate(times - served, axis=-1) + served + 1e-3 - times


@cache
def sample_ndd1_delays(count, rate):
    """The delays of N*D/D/1 over many phases. From the second period on, they repeat."""
    period = count / rate
    phases = np.sort(np.random.default_rng(0).uniform(0, period, (2_000_000 // count, count)))
    return compute_lindley_delays(np.hstack([phases, phases + period]))[:, count:]


@pytest.mark.parametrize("solve", METHODS, indirect=True)
def test_one_periodic_source_never_waits(solve):
    network = solve(build_identical_demands(1, 900, "periodic")).network
    for metric in (network.mean, network.p50, network.p99):
        assert metric.value == pytest.approx(1e-3, rel=0.01)
    assert network.jitter.value < 1e-5


@pytest.mark.parametrize("count", [3, 12, 60])
def test_ndd1(solve, count):
    network, delays = (
        solve(build_identical_demands(count, 800, "periodic"), precision=0.06).network,
        sample_ndd1_delays(count, 800),
    )
    assert_interval_contains(network.mean, delays.mean(), 0.07)
    assert_near(network.p90, np.quantile(delays, 0.9))


@pytest.mark.parametrize("method", METHODS)
def test_intervals_allow_for_the_phases(method):
    study, expected = (
        netstrata.load(build_identical_demands(6, 800, "periodic")),
        sample_ndd1_delays(6, 800).mean(),
    )
    options = {"max_work": 1e6, "confidence": 0.9}
    means = [METHODS[method](study, seed=seed, **options).network.mean for seed in range(20)]
    # At a true rate of 90%, fewer than 14 of 20 has a probability of 0.2%.
    assert sum(mean.low <= expected <= mean.high for mean in means) >= 14
    assert np.median([mean.high / mean.low for mean in means]) < 1.3


def test_an_onoff_source_slower_than_its_link_never_waits(solve):
    assert solve(build_identical_demands(1, 240, ONOFF)).network.p99.value == pytest.approx(
        1e-3, rel=0.01
    )


@pytest.mark.parametrize("count", [1, 5])
def test_onoff_sources_against_a_naive_queue(solve, count):
    rng, periods, times = np.random.default_rng(0), 150_000, []
    for _ in range(count):
        on, off = (
            rng.exponential(ONOFF[mean], periods).cumsum() for mean in ("mean_on", "mean_off")
        )
        on_time = np.arange(rng.random(), on[-1] * 2000 / count - 1) * count / 2000
        times.append(on_time + off[np.searchsorted(on, on_time)])
    delays = compute_lindley_delays(np.sort(np.concatenate(times)))
    network = solve(build_identical_demands(count, 500, ONOFF), precision=0.05).network
    assert network.mean.value == pytest.approx(delays.mean(), rel=0.05)
    assert network.p90.value == pytest.approx(np.quantile(delays, 0.9), rel=0.08)


@pytest.mark.parametrize("arrivals", ["periodic", ONOFF], ids=["periodic", "onoff"])
def test_a_channels_sources_do_not_grow_with_the_demands(arrivals):
    fewer_sources, more_sources = (
        list_source_rates(netstrata.load(build_identical_demands(count, 700, arrivals)))
        for count in (5000, 20_000)
    )
    assert len(fewer_sources) == len(more_sources) < 100
    assert [fewer_sources.sum(), more_sources.sum()] == pytest.approx([700, 700])


def test_periodic_sources_of_unequal_rates_have_their_own_losses():
    # With room for one packet, a packet is lost if it meets one of the other source in service.
    study = build_single_link(300, size="fixed:1000", arrivals="periodic")
    study["links"][0]["buffer"] = 1
    fast = study["demands"][0]
    study["demands"] = [fast, fast | {"rate": fast["rate"] / np.pi**3}]
    expected = [0.3 / np.pi**3, 0.3]  # the other source's offered utilization
    paths = netstrata.estimate(netstrata.load(study), precision=0.05).paths
    assert paths["loss"].tolist() == pytest.approx(expected, rel=0.1)
    assert ((paths["loss_low"] < expected) & (expected < paths["loss_high"])).all()
