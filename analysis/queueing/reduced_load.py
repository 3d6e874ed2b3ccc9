"""The reduced-load (Erlang) fixed point: each element's arrival rate after upstream losses.

An element's rate is that of its own demands plus each neighbor's flow, thinned by the blocking
probabilities on the way. Where a blocked message is retried, nothing is thinned. A service is then
repeated with probability sum_j r_j p_j, where r_j is the fraction routed to neighbor j and p_j is
that neighbor's blocking probability.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from netstrata.analysis.queueing.queue_model import QueueModel
from netstrata.analysis.queueing.rate_limits import compute_load_factors, find_rate_limited_links
from netstrata.common.arrays import FloatArray
from netstrata.common.numerics import divide_safely
from netstrata.network.routed_network import RoutedNetwork

_MAX_ITERATIONS = 300
_BLOCKING_TOLERANCE = 1e-5
_DAMPING = 0.5  # undamped steps can oscillate: more loss upstream means less downstream
_MAX_RETRANSMISSION_PROBABILITY = 0.99  # keeps the number of repeated services finite
_MAX_SAMPLED_DEMANDS = 4000


def solve_reduced_load_fixed_point(
    network: RoutedNetwork, resample_sizes: bool = False
) -> tuple[RoutedNetwork, QueueModel]:
    """Return `network` with its rates thinned by loss, and its queue model under those rates.

    Args:
        network: The routed study, with no loss.
        resample_sizes: Whether each link draws new sizes, so that no link bounds another's input.
            Default False.
    """
    survival = 1 - network.ingress_random_loss
    if (survival < 1).any():
        network = network.thin_rates(survival)
    rates = network.arrival_rates
    offered_loads = network.loads
    is_rate_limited = find_rate_limited_links(network) & (not resample_sizes)
    queue_model = QueueModel(
        network.elements,
        network.study.traffic,
        rates,
        burst_retention_fraction=_estimate_burst_retention(network),
        source_rate=_compute_source_rate(network),
        mean_attempts=np.ones_like(rates)
        * compute_load_factors(network, offered_loads, is_rate_limited),
        retransmission_probability=np.zeros(len(rates)),
    )
    blocking = np.zeros_like(rates)
    for _ in range(_MAX_ITERATIONS):
        change = queue_model.blocking_probability - blocking
        if np.abs(change).max() < _BLOCKING_TOLERANCE:
            break
        blocking += _DAMPING * change
        ingress_blocking = blocking[network.ingresses.element_class_index]
        admission = np.where(network.has_repetitive_service_blocking, 1, 1 - ingress_blocking)
        network = network.thin_rates(admission * survival)
        mean_attempts = _compute_mean_attempts(network, ingress_blocking)
        mean_attempts *= compute_load_factors(network, offered_loads, is_rate_limited)
        queue_model = replace(
            queue_model,
            arrival_rates=network.arrival_rates,
            mean_attempts=np.where(rates > 0, mean_attempts, 1),
            retransmission_probability=_compute_retransmission(network, ingress_blocking),
        )
    return network, queue_model


def _compute_mean_attempts(network: RoutedNetwork, blocking: FloatArray) -> FloatArray:
    """Compute the admission attempts per message, from each ingress's `blocking` probability."""
    success = np.where(network.has_repetitive_service_blocking, 1 - blocking, 1)
    attempt_rates = network.sum_by_element(network.ingresses.rate / success)
    return divide_safely(attempt_rates, network.arrival_rates)


def _compute_retransmission(network: RoutedNetwork, blocking: FloatArray) -> FloatArray:
    """Compute, by element, the probability that the next element rejects a served message."""
    ingresses = network.ingresses
    retries = network.has_repetitive_service_blocking
    served = network.sum_by_element(ingresses.rate * ingresses.admission_probability).sum(axis=1)
    rejected = np.bincount(
        ingresses.previous_element[retries], (ingresses.rate * blocking)[retries], len(served)
    )
    return np.minimum(divide_safely(rejected, served), _MAX_RETRANSMISSION_PROBABILITY)


def _compute_source_rate(network: RoutedNetwork) -> FloatArray:
    """Compute the size-biased mean rate of the demands at each element."""
    if not network.is_dedicated_class.any():
        return np.zeros_like(network.arrival_rates)
    squared_rates = network.propagate_to_ingresses(
        network.demand_rate**2, network.ingresses.admission_probability, power=2
    )
    return divide_safely(network.sum_by_element(squared_rates), network.arrival_rates)


def _estimate_burst_retention(network: RoutedNetwork) -> FloatArray:
    """Estimate the probability that another message of a burst visits the same element."""
    rates = network.arrival_rates
    has_bursts = any(each.arrivals.mean_length != 1 for each in network.study.traffic)
    if not (network.is_multipath and has_bursts):
        return np.ones_like(rates)
    demand_count = len(network.demand_rate)
    demands = np.unique(np.linspace(0, demand_count - 1, _MAX_SAMPLED_DEMANDS, dtype=int))
    routes = network.expand_routes(demands)
    visits = routes.incidence.tocoo()
    ingresses = network.ingresses
    flat_index = ingresses.element[visits.col] * rates.shape[1] + ingresses.traffic[visits.col]
    entries = routes.probability[visits.row], (routes.demand[visits.row], flat_index)
    visit_probability = sparse.csr_array(entries, (demand_count, rates.size))
    visit_rate = network.demand_rate @ visit_probability
    pair_rate = network.demand_rate @ visit_probability.power(2)
    return np.where(visit_rate > 0, divide_safely(pair_rate, visit_rate), 1).reshape(rates.shape)
