"""Splitting of a compiled network into the subnetworks of its blocks.

A node's block owns its queue, its sources and its outgoing links, so a message changes blocks
during propagation. On the event engine, a demand is measured by the block that owns the last
element of its first route.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import BoolArray, IntArray, RecordArray
from netstrata.common.jit import jit_kernel
from netstrata.fullnet.compiled_network import CompiledNetwork, StreamIndices, compile_event_routes
from netstrata.fullnet.windowed.layout import NO_ELEMENT, WindowedLayout, select_block
from netstrata.kernels.sources import Sources
from netstrata.kernels.station import Stations
from netstrata.network.routed_network import RoutedNetwork


class Subnetwork(NamedTuple):
    """The part of the network that one block simulates.

    Attributes:
        block: Block index.
        compiled_network: The part, with local indices. Edges from `local_edge_count` on are ghost
            edges: each represents the edge `next_edge` of the block whose index is in `ingress`.
        demand_offsets: Demands are renumbered by block; block b's start at `demand_offsets[b]`.
        demands: Global indices of the demands that it measures.
        ingresses: Global indices of the ingresses that it tallies.
        ingress_block: Owner, by ingress. Only for the windowed engine, whose indices are global.
        new_demand: Renumbered index, by global demand. Likewise.
    """

    block: int
    compiled_network: CompiledNetwork
    demand_offsets: IntArray
    demands: IntArray
    ingresses: IntArray
    ingress_block: IntArray | None = None
    new_demand: IntArray | None = None


def get_element_nodes(network: RoutedNetwork) -> tuple[IntArray, IntArray]:
    """Return the tail and head node of each element of `network`. A node is both for itself."""
    links = network.study.links
    nodes = np.arange(len(network.study.nodes.name))
    return np.concatenate([links.source, nodes]), np.concatenate([links.target, nodes])


def split_network(
    compiled: CompiledNetwork, network: RoutedNetwork, block_of_node: IntArray, is_optimistic: bool
) -> list[Subnetwork]:
    """Split a network into one subnetwork per block.

    Args:
        compiled: The whole network, compiled.
        network: The routed network that it was compiled from.
        block_of_node: Block index, by node of the study.
        is_optimistic: Whether blocks may be rolled back, which only the event engine supports.
    """
    if compiled.windowed_layout and not is_optimistic:
        return _split_layout(compiled, compiled.windowed_layout, network, block_of_node)
    if compiled.windowed_layout:
        compiled = compile_event_routes(compiled, network)
    block_count = block_of_node.max() + 1
    ingresses = network.ingresses
    owner, receiver = (block_of_node[nodes] for nodes in get_element_nodes(network))
    owner = owner[network.elements.list_station_elements()]  # each element is also a station
    edge_owner = owner[compiled.edges["element"]]
    ingress_owner = owner[ingresses.element]
    local_edge = _compute_local_indices(edge_owner)
    local_ingress = _compute_local_indices(ingress_owner)

    last_element = _find_last_elements(compiled.edges)[compiled.flow_routes["next_edge"]]
    demand_owner = np.empty(len(last_element), owner.dtype)
    demand_owner[compiled.flow_routes["demand"]] = owner[last_element]
    demand_offsets, new_demand = _renumber_demands(demand_owner, block_count)

    hop_rates = np.bincount(ingress_owner, ingresses.rate, block_count)
    rate_delay_products = ingresses.rate * network.ingress_propagation
    propagating = np.bincount(receiver[ingresses.element], rate_delay_products, block_count)
    # Queued messages are stored by the block downstream of their queue, so any block may hold all.
    queued = max(compiled.mean_in_flight_count - propagating.sum(), 0)

    subnetworks = []
    for block in range(block_count):
        owned = np.flatnonzero(edge_owner == block)
        ghosts = _find_ghost_edges(compiled.edges, owned, edge_owner != block)
        selected = np.concatenate([owned, ghosts])
        new_edge = np.zeros(len(compiled.edges), np.int64)
        new_edge[selected] = np.arange(len(selected))
        edges = compiled.edges.take(selected)
        elements, edges["element"] = np.unique(edges["element"], return_inverse=True)
        owned_edges, ghost_edges = np.split(edges, [len(owned)])
        owned_edges["ingress"] = local_ingress[owned_edges["ingress"]]
        # On a route's last edge, next_edge is unused and may be out of range.
        owned_edges["next_edge"] = new_edge.take(owned_edges["next_edge"], mode="clip")
        ghost_edges["ingress"] = edge_owner[ghosts]
        ghost_edges["next_edge"] = local_edge[ghosts]

        mask = block_of_node[compiled.sources.group] == block
        sources, flows = _select_sources(compiled.sources, mask)
        flow_routes = compiled.flow_routes.take(flows)
        flow_routes["demand"] = new_demand[flow_routes["demand"]]
        flow_routes["next_edge"] = new_edge[flow_routes["next_edge"]]
        owned_ingresses = np.flatnonzero(ingress_owner == block)
        source_streams, station_streams, stream_count = compiled.streams
        local = replace(
            compiled,
            element_names=[compiled.element_names[element] for element in elements],
            sources=sources,
            flow_routes=flow_routes,
            edges=edges,
            local_edge_count=len(owned),
            stations=_select_stations(compiled.stations, elements, owner[elements] == block),
            streams=StreamIndices(source_streams[mask], station_streams[elements], stream_count),
            ingress_count=len(owned_ingresses),
            hop_rate=float(hop_rates[block]),
            mean_in_flight_count=float(propagating[block] + queued),
        )
        demands = np.flatnonzero(demand_owner == block)
        subnetworks.append(Subnetwork(block, local, demand_offsets, demands, owned_ingresses))
    return subnetworks


def _split_layout(
    compiled: CompiledNetwork,
    layout: WindowedLayout,
    network: RoutedNetwork,
    block_of_node: IntArray,
) -> list[Subnetwork]:
    """Give each block its processes, with all routes. A demand's target measures it."""
    block_count = block_of_node.max() + 1
    owner = block_of_node[get_element_nodes(network)[0]]
    element = layout.processes["element"]
    generator_owner = block_of_node[layout.processes["node"]]
    process_owner = np.where(element == NO_ELEMENT, generator_owner, owner[element])
    demand_owner = block_of_node[network.study.demands.target]
    demand_offsets, new_demand = _renumber_demands(demand_owner, block_count)
    return [
        Subnetwork(
            block,
            replace(compiled, windowed_layout=select_block(layout, process_owner == block)),
            demand_offsets,
            np.flatnonzero(demand_owner == block),
            np.arange(compiled.ingress_count),
            owner[network.ingresses.element],
            new_demand,
        )
        for block in range(block_count)
    ]


def _renumber_demands(owner: IntArray, block_count: int) -> tuple[IntArray, IntArray]:
    """Return `demand_offsets`, and each demand's new index, given its measuring block `owner`."""
    offsets = np.append(0, np.cumsum(np.bincount(owner, minlength=block_count)))
    return offsets, offsets[owner] + _compute_local_indices(owner)


def _compute_local_indices(owner: IntArray) -> IntArray:
    """Return each item's index among the items with the same `owner`."""
    counts = np.bincount(owner)
    offsets = np.repeat(np.cumsum(counts) - counts, counts)
    indices = np.empty(len(owner), np.int64)
    indices[np.argsort(owner, kind="stable")] = np.arange(len(owner)) - offsets
    return indices


@jit_kernel
def _find_last_elements(edges: RecordArray) -> IntArray:
    """Return the last element of the first route from each of the topologically sorted `edges`."""
    last = np.empty(len(edges), np.int64)
    for index in range(len(edges) - 1, -1, -1):
        edge = edges[index]
        last[index] = last[edge["next_edge"]] if edge["next_hop_count"] else edge["element"]
    return last


def _find_ghost_edges(edges: RecordArray, owned: IntArray, is_remote: BoolArray) -> IntArray:
    """Return the remote edges that are successors of the edges `owned`."""
    is_successor = np.zeros(len(edges), bool)
    next_edge = edges["next_edge"][owned]
    next_hop_count = edges["next_hop_count"][owned]
    for hop in range(next_hop_count.max(initial=0)):
        is_successor[next_edge[next_hop_count > hop] + hop] = True
    return np.flatnonzero(is_successor & is_remote)


def _select_sources(sources: Sources, mask: BoolArray) -> tuple[Sources, IntArray]:
    """Return the sources in `mask`, and the original indices of their flows."""
    flow_mask = np.repeat(mask, sources.states["count"])
    rows = np.flatnonzero(flow_mask)
    new_flow = np.cumsum(flow_mask) - 1
    states = sources.states[mask]
    states["first"] = new_flow[states["first"]]
    states["flow"] = new_flow[states["flow"]]
    flows = sources.flows.take(rows)
    flows["alias"] = new_flow[flows["alias"]]
    return Sources(states, flows, sources.group[mask], sources.order[rows]), rows


def _select_stations(stations: Stations, elements: IntArray, is_owned: BoolArray) -> Stations:
    """Return the stations of `elements`. A remote one only supplies the stream for ECMP choices."""
    states = stations.states[elements]
    states["ring_capacity"] = capacities = np.where(is_owned, states["ring_capacity"], 0)
    states["ring_offset"] = np.cumsum(capacities) - capacities
    return Stations(states, stations.queues, stations.departures[: capacities.sum()])
