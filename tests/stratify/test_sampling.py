from unittest import mock

import numpy as np
import pytest

from netstrata.analysis.output.domains import Domains
from netstrata.stratify.sampling import PathSampler

RNG = np.random.default_rng(0)
STRATUM_INDEX = RNG.permutation(np.repeat([0, 1, 2], [1, 30, 5000]))
RATE, ANALYTIC_DELAY, PROPAGATION = RNG.lognormal(0, 1.5, (3, len(STRATUM_INDEX)))


def build_sampler(seed):
    """Build a sampler for synthetic single-route demands of one traffic class."""
    ones = np.ones(len(RATE))
    network = mock.Mock(demand_rate=RATE, propagation=PROPAGATION, route_counts=ones)
    domains = Domains(
        stratum_index=STRATUM_INDEX,
        stratum_traffic_class=np.zeros(3, int),
        demand_rate=RATE,
        is_message_weighted=True,
        delivered_fraction=ones,
    )
    return PathSampler(network, domains, ANALYTIC_DELAY, seed)


def test_first_phase_includes_all_of_small_strata_and_part_of_large_strata():
    demands = build_sampler(0).first_phase_sample.demands
    counts = np.bincount(STRATUM_INDEX[demands])
    assert len(set(demands)) == len(demands)
    assert counts[:2].tolist() == [1, 30]
    assert 100 < counts[2] < 5000


def test_horvitz_thompson_totals_are_unbiased():
    samples = [build_sampler(seed).first_phase_sample for seed in range(200)]
    for values in (np.ones(len(RATE)), RATE * ANALYTIC_DELAY):
        totals = [
            (values[sample.demands] / sample.inclusion_probability).sum() for sample in samples
        ]
        assert np.mean(totals) == pytest.approx(values.sum(), abs=4 * np.std(totals) / 200**0.5)


def test_draw_frequencies_are_proportional_to_size_measure():
    members = np.flatnonzero(STRATUM_INDEX == 1)
    counts = np.bincount(build_sampler(0).draw_demands(1, 0, 3000), minlength=len(STRATUM_INDEX))
    expected = 3000 * (RATE[members] / RATE[members].sum() + 1 / 30) / 2
    # Independent draws would have a standard deviation of about 10.
    np.testing.assert_allclose(counts[members], expected, atol=4)
    assert counts[members].sum() == 3000


def test_draws_are_resumable_and_depend_on_seed():
    draws = build_sampler(0).draw_demands(2, 0, 20).tolist()
    assert draws == [
        *build_sampler(0).draw_demands(2, 0, 7),
        *build_sampler(0).draw_demands(2, 7, 20),
    ]
    assert draws != build_sampler(1).draw_demands(2, 0, 20).tolist()
    assert set(draws) <= set(build_sampler(0).first_phase_sample.demands)
