"""Adapters from studies and arrays to the analytic models."""

import numba
import numpy as np

from netstrata.analysis.estimator.baseline import Baseline, compute_ingress_terms
from netstrata.analysis.output.histograms import get_bin_index
from netstrata.analysis.queueing.queue_model import WAIT_MEAN, WAIT_PROBABILITY, WAIT_SECOND_MOMENT
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.network.routed_network import route_study
from tests.network.helpers import list_path_elements


def solve_rates_and_blocking(study):
    """Return each element's arrival rate and blocking probability, for a single-class `study`."""
    network, queue_model = solve_reduced_load_fixed_point(route_study(study))
    return network.arrival_rates[:, 0], queue_model.blocking_probability[:, 0]


@numba.njit
def compute_bin_indices(values, bits, bin_count):
    """Apply `get_bin_index`, with `bits` and `bin_count`, to each of `values`."""
    indices = np.empty(len(values), np.int64)
    for index in range(len(values)):
        indices[index] = get_bin_index(values[index], bits, bin_count)
    return indices


def build_path_baseline(study, mean_wait, second_moment, wait_probability):
    """Build the baseline of the first demand's path from the waiting time at each hop.

    Args:
        study: A study with one traffic class.
        mean_wait: Mean waiting times, in seconds.
        second_moment: Their second moments, in seconds squared.
        wait_probability: Probabilities of a positive waiting time.
    """
    network, queue_model = solve_reduced_load_fixed_point(route_study(study))
    elements = np.array(list_path_elements(network, 0))
    waits = np.zeros((len(mean_wait), 4))
    waits[:, WAIT_MEAN] = mean_wait
    waits[:, WAIT_SECOND_MOMENT] = second_moment
    waits[:, WAIT_PROBABILITY] = wait_probability
    sums = compute_ingress_terms(queue_model, elements, 0 * elements, waits, False).sum(axis=0)
    return Baseline(sums[None], np.array([0]), study.traffic)
