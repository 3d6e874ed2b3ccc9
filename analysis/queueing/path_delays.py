"""Analytic metrics of each demand. Delays are in seconds and exclude propagation."""

import numpy as np

from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.study import Study


def compute_mg1_delay(network: RoutedNetwork, queue_model: QueueModel) -> FloatArray:
    """Sum the mean sojourn times of `queue_model` along each path of `network`."""
    sojourn_times = network.mean_service_times + queue_model.mean_waits
    return network.sum_along_paths(sojourn_times[network.ingresses.element_class_index])


def compute_kleinrock_delay(network: RoutedNetwork) -> FloatArray:
    """Sum the M/M/1 sojourn times along each path of `network`; NaN through a load of 1 or more.

    Kleinrock's network has one mean size. With several traffic classes, a message waits as in
    the M/M/1 queue of the element's rate and load, and is then served at its own mean size.
    """
    element = network.ingresses.element
    loads = network.loads[element]
    idle_fraction = np.where(loads < 1, 1 - loads, np.nan)
    member_rates = network.arrival_rates.sum(axis=1) / network.elements.member_count
    wait = loads**2 / idle_fraction / member_rates[element]
    return network.sum_along_paths(wait + network.ingress_service_times)


def compute_burst_factor(study: Study, demands: IntArray | None = None) -> FloatArray:
    """Compute the index of dispersion of `demands` (default: all): 2m - 1 for bursts of mean m."""
    factors = np.array([2 * each.arrivals.mean_length - 1 for each in study.traffic])
    traffic = study.demands.traffic
    return factors[traffic if demands is None else traffic[demands]]
