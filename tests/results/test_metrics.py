"""The metric registry: a registered metric reaches every output of both solvers."""

import io
import math

import numpy as np
import pandas as pd
import pytest

import netstrata
from netstrata.analysis.output.intervals import IntervalArray
from netstrata.formatting.csv_writer import write_csv
from netstrata.results import metrics
from netstrata.results.metric_types.base import Metric
from netstrata.results.metric_types.mean import Mean
from netstrata.results.metric_types.percentile import Percentile
from netstrata.results.metrics import METRICS, get_interval_columns
from netstrata.results.rendering import describe_interval, format_metric
from tests.studies import build_single_link

MM1_MEAN = 1 / (1000 - 500)


class DoubledMean(Metric):
    name = "doubled_mean"
    unit = "time"

    def estimate_interval(self, context):
        return IntervalArray(*2 * np.array(Mean().estimate_interval(context)))

    def measure_interval(self, context):
        return IntervalArray(*2 * np.array(Mean().measure_interval(context)))


@pytest.mark.parametrize("solver", ["estimate", "simulate"])
@pytest.mark.parametrize(
    ("metric", "expected"),
    [(DoubledMean(), 2 * MM1_MEAN), (Percentile(97.5), MM1_MEAN * math.log(40))],
    ids=["doubled_mean", "p97.5"],
)
def test_registered_metric_reaches_tables_json_csv_and_text(monkeypatch, solver, metric, expected):
    monkeypatch.setattr(metrics, "METRICS", (*METRICS, metric))
    study = netstrata.load(build_single_link(500, size="exponential:1000"))
    result = getattr(netstrata, solver)(study)
    csv = io.StringIO()
    write_csv(result.paths, csv)
    csv.seek(0)
    document = result.to_dict()

    expected = pytest.approx(expected, rel=0.05)
    assert getattr(result.network, metric.name).value == expected
    for table in (result.classes, result.traffic, result.paths, pd.read_csv(csv)):
        value, low, high = table[get_interval_columns(metric.name)].iloc[0]
        assert low < value < high
        assert value == expected
    for record in (document["network"], document["traffic"][0], document["classes"][0]):
        assert record[metric.name]["value"] == expected
    assert metric.name.replace("_", " ") in repr(result)


def test_inapplicable_metric_is_none_and_has_no_columns():
    result = netstrata.simulate(netstrata.load(build_single_link(500)), messages=1e4)
    assert result.network.in_time is None
    assert result.to_dict()["network"]["in_time"] is None
    assert "in_time" not in [*result.classes, *result.paths]


def test_metric_is_formatted_in_its_unit():
    assert format_metric("p99", 0.025) == "25.0 ms"
    assert format_metric("loss", 0.025) == "2.5%"


def test_unknown_metric_is_rejected():
    with pytest.raises(netstrata.InputError, match="'latency'"):
        format_metric("latency", 1.0)
    with pytest.raises(netstrata.InputError, match="'latency'"):
        describe_interval({"latency": 1.0, "latency_low": 0.5, "latency_high": 2.0}, "latency")
