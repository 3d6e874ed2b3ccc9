"""The `percentiles` option: its validation, and its metrics in every result."""

import math

import pytest

import netstrata
from tests.studies import build_single_link

MM1_MEAN = 1 / (1000 - 500)


@pytest.fixture(scope="module")
def study():
    return netstrata.load(build_single_link(500, size="exponential:1000"))


@pytest.mark.parametrize(
    "percentiles", [[0.09], [99.999991], [math.nan], ["99"], [True], 99.9, "99.9", [10**400]]
)
def test_invalid_percentiles_are_rejected(study, percentiles):
    with pytest.raises(netstrata.InputError, match="`percentiles`"):
        netstrata.estimate(study, percentiles=percentiles)


def test_percentiles_are_sorted_and_have_path_intervals(study):
    result = netstrata.estimate(study, percentiles=[99.99, 50, 99, 99.99])
    columns = [name for name in result.paths if name.startswith("p") and "_high" not in name]
    assert columns == ["p50", "p50_low", "p90", "p99", "p99_low", "p99.99", "p99.99_low"]
    tail = result.tail().set_index("level")["delay"]
    assert tail[0.9999] == result.network["p99.99"].value
    assert "p99.99" in repr(result)


def test_simulate_leaves_unobserved_percentiles_empty(study):
    result = netstrata.simulate(study, messages=2e4, percentiles=[0.1, 95, 99.9999])
    assert result.network["p95"].value == pytest.approx(MM1_MEAN * math.log(20), rel=0.15)
    assert result.to_dict()["network"]["p99.9999"]["value"] is None
    assert result.paths["p99.9999"].isna().all()
    assert "p99.9999" in repr(result)


def test_studies_report_added_percentiles(study):
    keywords = {"percentiles": [95], "precision": 0.05}
    expected = pytest.approx(MM1_MEAN * math.log(20), rel=0.05)
    validation = netstrata.validate(study, **keywords)
    sweep = netstrata.sweep(study, "load", [0.5, 1.5], **keywords)
    comparison = netstrata.compare(study, study, **keywords)

    assert validation.classes["estimate_p95"][0] == expected
    assert validation.classes["simulate_p95"][0] == expected
    assert sweep.points["p95"][0] == expected
    assert comparison.network.loc["p95", "after"] == expected
    assert comparison.paths["p95_before"][0] == expected
    assert all("p95" in repr(result) for result in (validation, sweep, comparison))
    assert "p95" in netstrata.plot_sweep(sweep, "p95").get_ylabel()
    assert "p95" in netstrata.plot_validation(validation, "p95").get_title("left")
