"""Ranks (logarithmic delay bins) of elements, and paths as rank vectors.

An element with the mean delay T > 0 has the rank

    z = max(1, 1 + floor(ln(T / T_0) / ln(1 + theta))),

so the delays within one rank differ by less than a factor 1 + theta. An element with no delay
has rank 0. Each traffic class has one scale for links, whose T_0 is its minimum link delay, and
one for nodes, whose T_0 is theta times that. The node scale starts at a negligible delay so that
the step from rank 0 to rank 1 also represents a small difference.
"""

import numpy as np

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.network.routed_network import RoutedNetwork

# At MIN_THETA, MAX_RANK bins cover delays that span a factor of 20,000.
MIN_THETA = 0.01
MAX_RANK = 1000


def compute_ranks(delays: FloatArray, origin: float, theta: float) -> IntArray:
    """Compute the rank of each delay. If there are over MAX_RANK bins, the lowest share rank 1.

    Args:
        delays: Mean delays, in seconds.
        origin: T_0, the lower edge of rank 1, in seconds.
        theta: Relative width of a rank.
    """
    bins = np.floor(np.log(np.maximum(delays / origin, 1)) / np.log1p(theta))
    shift = max(bins.max(initial=0) + 1 - MAX_RANK, 0)
    return np.where(delays > 0, 1 + np.maximum(bins - shift, 0), 0).astype(np.int32)


def compute_ingress_ranks(network: RoutedNetwork, delays: FloatArray, theta: float) -> IntArray:
    """Compute the rank of each ingress, on the scale of its traffic class.

    Args:
        network: The routed network.
        delays: Mean waiting plus service time of each ingress, in seconds.
        theta: Relative width of a rank.
    """
    is_link = network.ingresses.element < network.link_count
    ranks = np.zeros(len(delays), np.int32)
    for traffic_class in np.unique(network.ingresses.traffic):
        is_in_class = network.ingresses.traffic == traffic_class
        links = is_in_class & is_link
        nodes = is_in_class & ~is_link
        min_delay = delays[links].min()
        ranks[links] = compute_ranks(delays[links], min_delay, theta)
        ranks[nodes] = compute_ranks(delays[nodes], theta * min_delay, theta)
    return ranks


def build_path_vectors(
    network: RoutedNetwork, demands: IntArray, ingress_values: np.ndarray
) -> np.ndarray:
    """Build one row per demand: its d link values, sorted, then its d + 1 node values, sorted.

    A node without a queue has the value 0. If no node has a queue, the node columns are omitted.
    Sorting is valid because a path's delay is nearly independent of the order of its elements.

    Args:
        network: The routed network.
        demands: Indices of demands whose first routes all have d hops.
        ingress_values: The rank or delay of each ingress.
    """
    hop_count = network.first_route_hop_counts[demands[0]]
    incidence = network.build_first_route_incidence(demands)
    values = ingress_values[incidence.indices]
    if not network.elements.processing_time.any():
        return np.sort(values.reshape(-1, hop_count))
    is_link = (network.ingresses.element < network.link_count)[incidence.indices]
    node_queue_counts = np.diff(incidence.indptr) - hop_count
    node_values = np.zeros((len(demands), hop_count + 1), ingress_values.dtype)
    node_values[np.arange(hop_count + 1) < node_queue_counts[:, None]] = values[~is_link]
    return np.hstack([np.sort(values[is_link].reshape(-1, hop_count)), np.sort(node_values)])
