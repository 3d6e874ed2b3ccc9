import numpy as np
import pytest

from netstrata.analysis.output.histograms import (
    choose_histogram_range,
    convert_position_to_value,
    count_below,
    find_quantile_position,
    find_tail_quantile_position,
)
from tests.analysis.helpers import compute_bin_indices

OCTAVES = 12


@pytest.mark.parametrize("bits", [3, 6, 7])
def test_value_lies_between_edges_of_its_bin(bits):
    values = np.append(2 ** np.random.default_rng(0).uniform(0, OCTAVES, 2000), [1, 2, 3, 4])
    bins = compute_bin_indices(values, bits, OCTAVES << bits)
    assert (convert_position_to_value(bins, bits) <= values).all()
    assert (values < convert_position_to_value(bins + 1, bits)).all()
    assert (
        convert_position_to_value(bins + 1, bits) / convert_position_to_value(bins, bits)
    ).max() <= 1 + 2.0**-bits


def test_outer_bins_count_out_of_range_values():
    values = [-1e-9, 0.0, 0.5, 1e30, np.inf]
    assert compute_bin_indices(np.array(values), 3, 96).tolist() == [0, 0, 0, 95, 95]


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9, 0.99])
def test_quantiles_match_numpy(level):
    delays = np.random.default_rng(0).gamma(2, 1e-3, 50_000)
    floor, octaves = choose_histogram_range(delays.min(), delays.max())
    bins = compute_bin_indices(delays / floor, 6, octaves << 6)
    cumulative = np.cumsum(np.bincount(bins, minlength=octaves << 6))[None]
    position = find_quantile_position(cumulative, level)
    assert floor * convert_position_to_value(position, 6) == pytest.approx(
        np.quantile(delays, level), rel=0.003
    )
    assert count_below(cumulative, position) == pytest.approx(level * len(delays))


def test_log_odds_interpolation_is_unbiased_for_wide_bins():
    shifts = np.linspace(10, 20, 25)
    edges = convert_position_to_value(np.arange(1, 8 * 8 + 1), 3)
    cumulative = 1e9 * -np.expm1(-np.maximum(edges - shifts[:, None], 0))
    quantiles = convert_position_to_value(find_tail_quantile_position(cumulative, 0.99), 3)
    assert quantiles == pytest.approx(shifts + np.log(100), rel=0.002)
