"""Matching of the demands and ingresses of two studies, by fingerprints of their names."""

import numpy as np
import pandas as pd

from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.study import Study
from netstrata.network.topology import rank_parallel_links

NO_MATCH = -1
_RATE_TOLERANCE = 1e-6  # Relative. With loss, rates come from a fixed-point iteration.


def match_demand_indices(study: Study, other: Study) -> IntArray:
    """Return the index in `other` of each demand of `study`, or NO_MATCH."""
    return pd.Index(_hash_demands(other)).get_indexer(_hash_demands(study))


def has_same_demands(study: Study, other: Study) -> bool:
    """Return whether `study` and `other` list the same demands in the same order, at any rates."""
    is_same_traffic = np.array_equal(study.demands.traffic, other.demands.traffic)
    return is_same_traffic and np.array_equal(_hash_demands(study), _hash_demands(other))


def map_ingress_values(
    network: RoutedNetwork, other: RoutedNetwork, values: FloatArray
) -> FloatArray:
    """Reindex per-ingress values to another network, with 0 for an unmatched ingress.

    Args:
        network: The network whose ingresses index the result.
        other: The network whose ingresses index `values`.
        values: One value per ingress of `other`.
    """
    other_fingerprints = pd.Index(compute_ingress_fingerprints(other))
    indices = other_fingerprints.get_indexer(compute_ingress_fingerprints(network))
    return np.where(indices == NO_MATCH, 0, values[indices])


def compute_route_fingerprints(network: RoutedNetwork) -> FloatArray:
    """Compute a number for each demand of `network` that changes if its routes do."""
    return network.sum_along_paths(compute_ingress_fingerprints(network) / 2.0**64)


def find_affected_ingresses(network: RoutedNetwork, other: RoutedNetwork) -> BoolArray:
    """Mark each ingress of `network` whose element, or one just upstream, differs in `other`.

    An element differs if one of its ingress rates does, or its total arrival rate.
    """
    ingresses = network.ingresses
    total_rate = network.arrival_rates.sum(axis=1)[ingresses.element]
    other_total_rate = other.arrival_rates.sum(axis=1)[other.ingresses.element]

    def is_changed(rate: FloatArray, other_rate: FloatArray) -> BoolArray:
        mapped_rate = map_ingress_values(network, other, other_rate)
        return ~np.isclose(rate, mapped_rate, rtol=_RATE_TOLERANCE, atol=0)

    def mark_elements(is_marked: BoolArray) -> BoolArray:
        return np.bincount(ingresses.element, is_marked, len(network.loads)) > 0

    has_changed = mark_elements(
        is_changed(ingresses.rate, other.ingresses.rate) | is_changed(total_rate, other_total_rate)
    )
    upstream = ingresses.previous_element
    is_downstream = mark_elements(has_changed[upstream] & (upstream != NO_PREVIOUS_ELEMENT))
    return (has_changed | is_downstream)[ingresses.element]


def compute_ingress_fingerprints(network: RoutedNetwork) -> IntArray:
    """Hash the element, previous element and traffic class of each ingress of `network`."""
    study = network.study
    ingresses = network.ingresses
    nodes = _hash_names(study.nodes.name)
    links = _combine_hashes(
        nodes[study.links.source], nodes[study.links.target], rank_parallel_links(study.links)
    )
    # NO_PREVIOUS_ELEMENT indexes the last entry.
    elements = np.concatenate([links, nodes, np.zeros(1, np.uint64)])
    classes = _hash_traffic_classes(study)[ingresses.traffic]
    return _combine_hashes(
        elements[ingresses.element], elements[ingresses.previous_element], classes
    )


def _hash_demands(study: Study) -> IntArray:
    """Hash each demand's endpoints, its traffic class, and its rank among its duplicates."""
    demands = study.demands
    nodes = _hash_names(study.nodes.name)
    classes = _hash_traffic_classes(study)[demands.traffic]
    hashes = _combine_hashes(nodes[demands.source], nodes[demands.target], classes)
    return _combine_hashes(hashes, pd.Series(hashes).groupby(hashes).cumcount().to_numpy())


def _hash_traffic_classes(study: Study) -> IntArray:
    return _hash_names(tuple(traffic.name for traffic in study.traffic))


def _hash_names(names: tuple[str, ...]) -> IntArray:
    return pd.util.hash_array(np.array(names, object))


def _combine_hashes(*columns: IntArray) -> IntArray:
    table = pd.DataFrame(dict(enumerate(columns)))
    return pd.util.hash_pandas_object(table, index=False).to_numpy()
