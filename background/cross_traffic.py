"""The traffic that crosses one path, aggregated into flows by where it enters and exits.

The path's elements are its stations, with hop indices from 0. A flow arrives from an upstream
queue (its previous element), enters at one station, and exits after the same or a later one.
Traffic that exits the path and re-enters it counts as two flows.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from netstrata.analysis.estimator.upstream_covariates import compute_upstream_covariates
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.jit import jit_kernel
from netstrata.network.forwarding import EdgesByIngress, ForwardingGraph
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.routed_network import RoutedNetwork


class CrossTrafficKey(NamedTuple):
    """The identity of an aggregate flow.

    Attributes:
        entry_hop: Its first station.
        upstream_queue: The element before that, or NO_PREVIOUS_ELEMENT if it originates there.
        exit_hop: Its last station.
        traffic: Its traffic class.
    """

    entry_hop: int
    upstream_queue: int
    exit_hop: int
    traffic: int


# The rate of each flow at its entry hop, in messages per second.
type CrossTraffic = defaultdict[CrossTrafficKey, float]


def find_cross_traffic(network: RoutedNetwork, path: IntArray) -> CrossTraffic:
    """Find all flows of `network` through the elements in `path`, including the path's own."""
    table = network.ingresses
    starts, stops = np.searchsorted(table.element, [path, path + 1])
    hops = np.repeat(np.arange(len(path)), stops - starts)
    ingresses = np.concatenate(list(map(np.arange, starts, stops)))
    is_entry = (hops == 0) | (table.previous_element[ingresses] != path[hops - 1])
    hops = hops[is_entry]
    ingresses = ingresses[is_entry]
    rates = _compute_exit_rates(
        hops, ingresses, path, network.edges_by_ingress, network.forwarding_graph, table.element
    )
    rows, exit_hops = np.nonzero(rates)
    ingresses = ingresses[rows]
    columns = hops[rows], table.previous_element[ingresses], exit_hops, table.traffic[ingresses]
    keys = map(CrossTrafficKey, *(column.tolist() for column in columns))
    return defaultdict(float, zip(keys, rates[rows, exit_hops].tolist(), strict=True))


def build_poisson_cross_traffic(network: RoutedNetwork, path: IntArray) -> CrossTraffic:
    """Build one-hop flows that give each element in `path` its arrival rates in `network`."""
    rates = network.arrival_rates[path]
    flows: CrossTraffic = defaultdict(float)
    for hop, traffic in np.argwhere(rates).tolist():
        flows[CrossTrafficKey(hop, NO_PREVIOUS_ELEMENT, hop, traffic)] = float(rates[hop, traffic])
    return flows


def compute_station_rates(flows: CrossTraffic, admission_probability: FloatArray) -> FloatArray:
    """Compute the arrival rates of `flows`, in messages per second, after upstream losses.

    The result and `admission_probability` have the shape (station_count, traffic_class_count).
    """
    entry_hop, _, exit_hop, traffic = _tabulate_keys(flows)
    survival = np.cumprod(admission_probability, axis=0) / admission_probability
    hop = np.arange(len(survival))[:, None]
    hops, columns = np.nonzero((entry_hop <= hop) & (hop <= exit_hop))
    flow_rates = list(flows.values()) / survival[entry_hop, traffic]
    cells = np.ravel_multi_index((hops, traffic[columns]), survival.shape)
    return np.bincount(cells, flow_rates[columns], survival.size).reshape(survival.shape) * survival


def _tabulate_keys(flows: CrossTraffic) -> IntArray:
    """Return a row for each field of the keys of `flows`."""
    return np.fromiter(chain.from_iterable(flows), int).reshape(len(flows), -1).T


def average_upstream_covariates(
    flows: CrossTraffic, path: IntArray, service_times: FloatArray, traffic: int
) -> FloatArray:
    """Average, for each station, the upstream covariates of messages that arrive along the path.

    Args:
        flows: All flows of the channel, including the probes.
        path: Element index of each station.
        service_times: Mean service time of `traffic` at each element of the network, in seconds.
        traffic: The traffic class to average over.
    """
    entry_hop, upstream_queue, exit_hop, flow_traffic = _tabulate_keys(flows)
    hop = np.arange(len(path))[:, None]
    has_upstream = upstream_queue != NO_PREVIOUS_ELEMENT
    is_transit = (entry_hop < hop) & (hop <= exit_hop)
    is_on_path = is_transit | (hop == 0) & (entry_hop == 0) & ~has_upstream
    weights = is_on_path * (flow_traffic == traffic) * list(flows.values())
    previous_service_times = np.where(
        entry_hop < hop, service_times[path[hop - 1]], has_upstream * service_times[upstream_queue]
    )
    covariates = compute_upstream_covariates(
        np.maximum(hop - entry_hop + has_upstream, 0),
        service_times[path[hop]],
        np.maximum.accumulate(previous_service_times, axis=0),
    )
    return (weights * covariates).sum(axis=2).T / weights.sum(axis=1)[:, None]


def subtract_probe_rate(flows: CrossTraffic, hop_count: int, traffic: int, rate: float) -> None:
    """Reduce the cross traffic at each station to offset added probes.

    The flows with the latest exit hop are reduced first, because they most resemble the probes.

    Args:
        flows: The cross traffic; modified in place.
        hop_count: Number of stations.
        traffic: Traffic class of the probes.
        rate: Messages per second to subtract. A station with a lower rate is reduced to 0.
    """
    subtracted = np.zeros(hop_count)
    keys_by_entry_hop: list[list[CrossTrafficKey]] = [[] for _ in range(hop_count)]
    for key in flows:
        if key.traffic == traffic:
            keys_by_entry_hop[key.entry_hop].append(key)

    def iterate_candidates(hop: int) -> Iterator[CrossTrafficKey]:
        yield from sorted(keys_by_entry_hop[hop], key=_get_subtraction_order)
        transit = (k for k in flows if k.entry_hop < hop <= k.exit_hop and k.traffic == traffic)
        yield from sorted(transit, key=_get_subtraction_order)

    for hop in range(hop_count):
        if subtracted[hop] >= rate:
            continue
        for key in iterate_candidates(hop):
            reduction = min(flows[key], rate - subtracted[hop])
            flows[key] -= reduction
            subtracted[hop : key.exit_hop + 1] += reduction
            if key.entry_hop < hop:  # the earlier stations are already reduced by `rate`
                flows[key._replace(exit_hop=hop - 1)] += reduction
            if subtracted[hop] >= rate:
                break


def _get_subtraction_order(key: CrossTrafficKey) -> tuple[int, int]:
    return -key.exit_hop, key.upstream_queue


@jit_kernel
def _compute_exit_rates(
    entry_hops: IntArray,
    ingresses: IntArray,
    path: IntArray,
    edges: EdgesByIngress,
    graph: ForwardingGraph,
    ingress_element: IntArray,
) -> FloatArray:
    """Split the rate of each of `ingresses` (rows) by exit hop (columns)."""
    offsets, edge_target, edge_ingress = graph
    rates = np.zeros((len(ingresses), len(path)))
    for row, ingress in enumerate(ingresses):
        for entry_edge in range(edges.edge_offsets[ingress], edges.edge_offsets[ingress + 1]):
            vertex = edges.edge_target[entry_edge]
            rate = float(edges.rate[entry_edge])
            for hop in range(entry_hops[row], len(path)):
                next_rate = 0.0
                for edge in range(offsets[vertex], offsets[vertex + 1]):
                    if hop + 1 < len(path) and ingress_element[edge_ingress[edge]] == path[hop + 1]:
                        next_rate = rate / (offsets[vertex + 1] - offsets[vertex])
                        vertex = edge_target[edge]
                        break
                rates[row, hop] += rate - next_rate
                rate = next_rate
                if rate == 0:
                    break
    return rates
