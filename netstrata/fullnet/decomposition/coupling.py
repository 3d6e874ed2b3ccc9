"""The weighted graph to partition: simulation work by node, and traffic by link."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.fullnet.parallel.subnetworks import get_element_nodes
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.matrices import build_adjacency_matrix
from netstrata.network.routed_network import RoutedNetwork


@dataclass(frozen=True, eq=False)
class CouplingGraph:
    """The nodes and links that carry traffic. Node indices refer to `nodes`.

    Attributes:
        network: The whole network.
        nodes: Index in the study, by node.
        work: Message-hops/s, by node. A message's creation and completion count as one each.
        tail: Source node, by link.
        head: Target node, by link.
        rate: Messages/s, by link.
        traffic: Bit/s, by link.
        delay: Propagation delay in seconds, by link.
        is_uncuttable: Whether the link retries, and so reads the next element's buffer state.
    """

    network: RoutedNetwork
    nodes: IntArray
    work: FloatArray
    tail: IntArray
    head: IntArray
    rate: FloatArray
    traffic: FloatArray
    delay: FloatArray
    is_uncuttable: BoolArray

    @classmethod
    def from_network(cls, network: RoutedNetwork) -> "CouplingGraph":
        """Build the coupling graph of `network`."""
        element = network.ingresses.element
        previous = network.ingresses.previous_element
        rate = network.ingresses.rate
        tail, head = get_element_nodes(network)
        used = np.unique(element)
        links = used[used < network.link_count]
        nodes = np.union1d(tail[used], head[used])
        is_origin = previous == NO_PREVIOUS_ELEMENT
        arrival_rate = network.arrival_rates.sum(axis=1)
        forwarding_rate = np.bincount(previous[~is_origin], rate[~is_origin], len(tail))
        creation_rate = np.bincount(element[is_origin], rate[is_origin], len(tail))
        work = arrival_rate + creation_rate + np.maximum(arrival_rate - forwarding_rate, 0)
        return cls(
            network=network,
            nodes=nodes,
            work=np.bincount(tail, work, len(network.study.nodes.name))[nodes],
            tail=np.searchsorted(nodes, tail[links]),
            head=np.searchsorted(nodes, head[links]),
            rate=arrival_rate[links],
            traffic=network.loads[links] * network.study.links.capacity[links],
            delay=network.elements.propagation[links],
            is_uncuttable=np.isin(links, previous[network.has_repetitive_service_blocking]),
        )

    @cached_property
    def max_block_count(self) -> int:
        return int(self.find_components(self.is_uncuttable).max()) + 1

    def find_components(self, link_mask: BoolArray) -> IntArray:
        """Return each node's connected component in the subgraph of the links in `link_mask`."""
        entries = (np.ones(link_mask.sum()), (self.tail[link_mask], self.head[link_mask]))
        graph = sparse.csr_array(entries, (len(self.nodes),) * 2)
        return connected_components(graph, directed=False)[1]

    def sum_between_groups(self, group: IntArray, values: FloatArray) -> sparse.csr_array:
        """Sum the per-link `values` from each `group` of nodes (rows) to each other (columns)."""
        is_cut = self.find_cut_links(group)
        indices = (group[self.tail[is_cut]], group[self.head[is_cut]])
        return sparse.csr_array((values[is_cut], indices), (group.max() + 1,) * 2)

    def find_cut_links(self, block: IntArray) -> BoolArray:
        """Return a mask of the links whose endpoints differ in the per-node index `block`."""
        return block[self.tail] != block[self.head]

    def extend_to_all_nodes(self, block: IntArray) -> IntArray:
        """Extend `block` to the study's nodes without traffic, from the nearest node with some."""
        study = self.network.study
        graph = build_adjacency_matrix(study.links, len(study.nodes.name)).astype(float)
        _, _, nearest = dijkstra(
            graph, False, self.nodes, return_predecessors=True, unweighted=True, min_only=True
        )
        return block[np.searchsorted(self.nodes, nearest)]
