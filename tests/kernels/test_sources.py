"""Sources against the distributions that they should follow."""

import numpy as np
import pytest
from scipy import stats

from netstrata.network.study import IMIX, ArrivalProcess, SizeDistribution, TrafficClass
from netstrata.vchannel.general_sources import build_generators
from netstrata.vchannel.poisson_sources import build_poisson_generators
from tests.kernels.helpers import draw_messages

MIN_P_VALUE = 1e-4
POISSON = TrafficClass("poisson", SizeDistribution("exponential", (1000.0,)))
BURSTY = TrafficClass("bursty", IMIX, ArrivalProcess("bursts", 5.0))
ONOFF = TrafficClass("onoff", IMIX, ArrivalProcess("onoff", mean_on=0.01, mean_off=0.03))
PERIODIC = TrafficClass("periodic", IMIX, ArrivalProcess("periodic"))
for_each_builder = pytest.mark.parametrize("build", [build_generators, build_poisson_generators])


def assert_frequencies(indexes, weights):
    counts = np.bincount(indexes, minlength=len(weights))
    weights = np.array(weights, float)
    is_possible = weights > 0
    assert not counts[~is_possible].any()
    expected = len(indexes) * weights[is_possible] / weights.sum()
    assert stats.chisquare(counts[is_possible], expected).pvalue > MIN_P_VALUE


@for_each_builder
def test_intervals_and_sizes_are_exponential_and_independent(build):
    time, size, _ = draw_messages((POISSON,), [500], [0], [100], build=build)
    interval = np.diff(time, prepend=0)
    assert stats.kstest(interval * 500, "expon").pvalue > MIN_P_VALUE
    assert stats.kstest(size / 1000, "expon").pvalue > MIN_P_VALUE
    for first, second in [
        (interval, size),
        (interval[1:], interval[:-1]),
        (interval[1:], size[:-1]),
    ]:
        assert stats.spearmanr(first, second).pvalue > MIN_P_VALUE


@pytest.mark.parametrize(
    "rates",
    [
        [1, 1, 1],
        [1, 999],
        [5, 1, 1, 9, 2, 2, 30, 1],
        np.random.default_rng(0).lognormal(0, 1, 200).tolist(),
    ],
    ids=["equal", "skewed", "uneven", "many"],
)
def test_flow_frequencies_match_rates(rates):
    *_, flow = draw_messages((POISSON,), rates, [0] * len(rates), [2e5 / sum(rates)])
    assert_frequencies(flow, rates)


@pytest.mark.parametrize("weights", [(7, 4, 1), (0, 3, 0, 1), (1, 8, 1, 8, 2)])
def test_size_frequencies_match_weights(weights):
    sizes = tuple(float(size) for size in range(1, len(weights) + 1))
    table = TrafficClass(
        "table", SizeDistribution("table", sizes, tuple(np.divide(weights, sum(weights))))
    )
    _, size, _ = draw_messages((BURSTY, table), [1], [1], [1e5])
    assert_frequencies(size.astype(int) - 1, weights)


@for_each_builder
def test_flow_and_size_frequencies_are_products_of_rates_and_weights(build):
    traffic = (TrafficClass("fixed", SizeDistribution("fixed", (576.0,))), TrafficClass("imix"))
    _, size, flow = draw_messages(traffic, [5, 2, 1], [1, 0, 1], [1, 2e4], build=build)
    expected = np.array([IMIX.weights, (0, 1, 0), IMIX.weights]) * [[5], [2], [1]]
    assert_frequencies(3 * flow + np.searchsorted(IMIX.bytes, size), expected.ravel())


@for_each_builder
def test_poisson_messages_do_not_depend_on_the_windows(build):
    whole = draw_messages((POISSON,), [300, 200], [0, 0], [10], build=build)
    windowed = draw_messages((POISSON,), [300, 200], [0, 0], [1e-9, 3, 10], build=build)
    np.testing.assert_array_equal(whole, windowed)


def test_bursts_are_geometric_and_keep_the_mean_rate():
    time, _, flow = draw_messages((POISSON, BURSTY), [100, 300], [0, 1], [1000])
    np.testing.assert_allclose(np.bincount(flow) / 1000, [100, 300], rtol=0.02)
    assert len(np.unique(time[flow == 0])) == np.sum(flow == 0)
    _, lengths = np.unique(time[flow == 1], return_counts=True)
    probabilities = [*stats.geom.pmf(np.arange(1, 20), 1 / 5), stats.geom.sf(19, 1 / 5)]
    assert_frequencies(np.minimum(lengths, 20) - 1, probabilities)


def test_windows_do_not_change_the_messages():
    # Bursts this long overflow the array that a sender allocates for a window.
    traffic = (POISSON, TrafficClass("long", IMIX, ArrivalProcess("bursts", 300.0)))
    unsplit = draw_messages(traffic, [100, 300], [0, 1], [20])
    windowed = draw_messages(traffic, [100, 300], [0, 1], np.linspace(0.01, 20, 500))
    np.testing.assert_array_equal(unsplit, windowed)


def test_consecutive_seeds_are_independent():
    first, second = (
        draw_messages((POISSON,), [1], [0], [2e4], seed)[1][:19_000] for seed in (0, 1)
    )
    assert stats.spearmanr(first, second).pvalue > MIN_P_VALUE


def test_a_periodic_source_is_evenly_spaced_from_a_uniform_phase():
    time, _, flow = draw_messages((PERIODIC,), [10] * 2000, [0] * 2000, [0.33, 0.5])
    assert (np.diff(time) >= 0).all()
    times = time[np.argsort(flow, kind="stable")].reshape(2000, 5)
    np.testing.assert_allclose(np.diff(times), 0.1)
    assert stats.kstest(times[:, 0] * 10, "uniform").pvalue > MIN_P_VALUE


def test_an_onoff_source_is_evenly_spaced_while_on():
    time, *_ = draw_messages((ONOFF,), [1000], [0], [300])
    interval = np.diff(time)
    spacing = 1 / 4000
    assert len(time) / 300 == pytest.approx(1000, rel=0.05)
    assert interval.min() == pytest.approx(spacing)
    # On-periods end as a Poisson process in on-time, and each end brings an off-period.
    has_off_period = interval > spacing * (1 + 1e-6)
    assert (
        stats.binomtest(has_off_period.sum(), len(interval), -np.expm1(-spacing / 0.01)).pvalue
        > MIN_P_VALUE
    )
    assert stats.kstest((interval[has_off_period] - spacing) / 0.03, "expon").pvalue > MIN_P_VALUE


@pytest.mark.parametrize("rate", [0.1, 2, 30, 1000])
def test_onoff_sources_have_their_mean_rate_from_the_start(rate):
    # The slowest have hundreds of periods between two messages.
    time, *_ = draw_messages((ONOFF,), [rate] * 10_000, [0] * 10_000, [10 / rate])
    counts, _ = np.histogram(time, 5, (0, 10 / rate))
    np.testing.assert_allclose(counts, 20_000, rtol=0.06)


def test_dedicated_and_poisson_flows_share_an_entry_point():
    arguments = (POISSON, ONOFF, PERIODIC, BURSTY), [50, 100, 20, 70, 200], [2, 1, 0, 2, 3]
    unsplit = draw_messages(*arguments, [1000])
    np.testing.assert_allclose(np.bincount(unsplit[2]) / 1000, arguments[1], rtol=0.03)
    np.testing.assert_array_equal(unsplit, draw_messages(*arguments, np.linspace(1, 1000, 300)))
