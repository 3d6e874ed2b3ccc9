"""The traffic after a failure, from rerouting only the demands that used a failed element.

A failure lengthens no other shortest path and breaks ties in the same way, so all other demands
keep their routes. Elements and traffic classes keep their indices in the intact network.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.network.routed_network import RoutedNetwork, route_study
from netstrata.network.topology import remove_elements, select_demands


class ReroutedTraffic(NamedTuple):
    """The offered traffic of a network with some elements removed.

    Attributes:
        arrival_rates: In messages/s, by element and traffic class.
        is_cut_off: Whether each demand has lost an endpoint or has no route.
        is_disconnected: Whether a demand between two remaining nodes has no route.
    """

    arrival_rates: FloatArray
    is_cut_off: BoolArray
    is_disconnected: bool


def reroute_traffic(
    network: RoutedNetwork, links: Sequence[int], nodes: Sequence[int]
) -> ReroutedTraffic:
    """Compute the traffic that `route_study` would give after `remove_elements`.

    Args:
        network: The intact network, with its offered rates.
        links: Indices of the failed links.
        nodes: Indices of the failed nodes, whose links also fail.
    """
    study = network.study
    is_removed = np.zeros(len(network.loads), bool)
    is_removed[[*links, *(network.link_count + node for node in nodes)]] = True
    is_removed[: network.link_count] |= np.isin(
        [study.links.source, study.links.target], nodes
    ).any(axis=0)
    is_affected = network.sum_along_paths(is_removed[network.ingresses.element]) > 0
    admission = np.ones(len(network.ingresses.rate))
    unaffected_rates = network.propagate_to_ingresses(network.demand_rate * ~is_affected, admission)
    rates = network.sum_by_element(unaffected_rates)
    is_cut_off = np.zeros_like(is_affected)
    if not is_affected.any():
        return ReroutedTraffic(rates, is_cut_off, False)

    affected = replace(study, demands=select_demands(study.demands, np.flatnonzero(is_affected)))
    degraded = remove_elements(affected, links, nodes)
    is_cut_off[is_affected] = degraded.is_endpoint_removed | degraded.is_unreachable
    classes = np.unique(study.demands.traffic[is_affected & ~is_cut_off])
    if len(classes):
        rates[np.ix_(~is_removed, classes)] += route_study(degraded.study).arrival_rates
    return ReroutedTraffic(rates, is_cut_off, bool(degraded.is_unreachable.any()))
