"""Tests of the plotted data, read back from the axes."""

import io

import networkx as nx
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist

import netstrata
from netstrata.visualization.plots.positions import compute_node_positions
from tests.design.exact_studies import MM1_OPTIONS, is_between
from tests.studies import CAMPUS, RING, build_single_link


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="png", dpi=30)


@pytest.fixture(scope="module")
def ring_result():
    return netstrata.estimate(netstrata.load(RING), **MM1_OPTIONS)


def test_map_colors_each_direction_by_utilization(ring_result, ax):
    lines = netstrata.plot_map(ring_result.study, ax=ax).collections[0]
    assert sorted(lines.get_array().compressed()) == pytest.approx([0.5, 0.55, 0.55, 0.7, 0.75])
    assert {text.get_text() for text in ax.texts} == set("ABCDE")


def test_delay_map_matches_mm1_sojourn_times(ring_result, ax):
    delays = netstrata.plot_map(ring_result, "delay", ax=ax).collections[0].get_array().compressed()
    assert sorted(delays) == pytest.approx(
        80 / (1 - np.array([0.5, 0.55, 0.55, 0.7, 0.75])), rel=0.05
    )


@pytest.mark.parametrize("graph", [nx.star_graph(8), nx.grid_2d_graph(11, 11), nx.path_graph(2)])
def test_nodes_without_coordinates_do_not_overlap(graph):
    graph = nx.convert_node_labels_to_integers(graph)
    distances = pdist(compute_node_positions(netstrata.load(graph, demands="uniform")))
    assert distances.min() > 0.01 * distances.max()


def test_path_class_means_match_kleinrock(ring_result, ax):
    estimated, *_, kleinrock = netstrata.plot_classes(ring_result, ax=ax).lines
    assert estimated.get_ydata().astype(float) == pytest.approx(kleinrock.get_ydata(), rel=0.05)


@pytest.mark.parametrize("endpoints", [(), ("A", "B")])
@pytest.mark.parametrize("method", [netstrata.estimate, netstrata.simulate])
def test_mm1_tail_is_exponential(method, endpoints, ax):
    result = method(netstrata.load(build_single_link(500, size="exponential:1000")), **MM1_OPTIONS)
    delay, tail_probability = netstrata.plot_tail(result, *endpoints, ax=ax).lines[0].get_data()
    assert delay[1:] == pytest.approx(-2 * np.log(tail_probability[1:]), rel=0.1)


def test_path_bars_sum_to_mean_delay(ring_result, ax):
    bars = netstrata.plot_path(ring_result, "A", "C", ax=ax).patches
    assert sum(bar.get_width() for bar in bars) == pytest.approx(1e6 * ring_result.paths["mean"][1])


def test_sweep_has_confidence_band_and_marks_overload(ring_result, ax):
    sweep = netstrata.sweep(ring_result.study, "load", [0.6, 0.3, 1.1], **MM1_OPTIONS)
    netstrata.plot_sweep(sweep, ax=ax)
    assert list(ax.lines[0].get_xdata()) == [0.3, 0.6, 1.1]
    assert ax.get_xlabel() == "peak utilization"
    assert {"overloaded", "99.99% interval"} <= set(ax.get_legend_handles_labels()[1])


def test_validation_plots_estimate_against_simulation(ax):
    validation = netstrata.validate(netstrata.load(CAMPUS), precision=0.05, max_work=4e6)
    simulated, estimated = netstrata.plot_validation(validation, ax=ax).lines[0].get_data()
    assert is_between(0.85, estimated / simulated, 1.15)


def test_wrong_argument_type_is_rejected(ring_result):
    with pytest.raises(netstrata.InputError, match="requires a Result, but got a Study"):
        netstrata.plot_tail(ring_result.study)
    with pytest.raises(netstrata.InputError, match="by=.delay.. requires a Result"):
        netstrata.plot_map(ring_result.study, "delay")
