"""The routed network as arrays: elements, ingresses, and the arrival rates of both.

A route is a sequence of ingresses, so an additive path metric is `routes.incidence @ values`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.network import forwarding
from netstrata.network.elements import Elements
from netstrata.network.forwarding import EdgesByIngress, ForwardingGraph, RouteStatistics
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT, IngressTable, build_ingress_table
from netstrata.network.routes import (
    MAX_ROUTES_PER_DEMAND,
    Routes,
    build_routes,
    list_route_ingresses,
)
from netstrata.network.study import Study

_ROUTES_PER_CHUNK = 20_000  # bounds the memory of expanded routes


@dataclass(frozen=True, eq=False, repr=False)
class RoutedNetwork:
    """A study with its routes.

    Attributes:
        study: The network and its traffic.
        elements: The links, then the nodes.
        forwarding_graph: The routes of all demands.
        ingresses: The ingresses on those routes, with their arrival rates.
        demand_rate: Offered messages/s, by demand.
        ingress_fixed_waits: Seconds of waiting that no run simulates, by ingress. The statistics
            treat them as propagation. Default 0.
    """

    study: Study
    elements: Elements
    forwarding_graph: ForwardingGraph
    ingresses: IngressTable
    demand_rate: FloatArray
    ingress_fixed_waits: FloatArray | float = 0.0

    @property
    def link_count(self) -> int:
        return len(self.study.links.source)

    @property
    def is_dedicated_class(self) -> BoolArray:
        """Whether each demand needs its own source, by traffic class."""
        return np.array([each.arrivals.requires_dedicated_source for each in self.study.traffic])

    @cached_property
    def is_multipath(self) -> bool:
        """Whether some demand has several routes."""
        return bool((np.diff(self.forwarding_graph.edge_offsets) > 1).any())

    @cached_property
    def mean_size(self) -> float:
        """Mean size of the offered messages, in bytes."""
        return float(self.study.demands.rate.sum() / self.demand_rate.sum() / 8)

    @cached_property
    def has_repetitive_service_blocking(self) -> BoolArray:
        """Whether a blocked message is served again by the previous element, by ingress."""
        is_transit = self.ingresses.previous_element != NO_PREVIOUS_ELEMENT
        return self.elements.retry[self.ingresses.element] & is_transit

    @cached_property
    def can_drop(self) -> BoolArray:
        """Whether a message can be dropped, by ingress."""
        is_finite = self.elements.has_finite_buffer[self.ingresses.element]
        return (is_finite & ~self.has_repetitive_service_blocking) | (self.ingress_random_loss > 0)

    @property
    def ingress_random_loss(self) -> FloatArray:
        """Probability that a transmitted message is lost, by ingress."""
        return self.elements.loss_probability[self.ingresses.element]

    def thin_rates(self, admission_probability: FloatArray) -> "RoutedNetwork":
        """Return the network with its rates thinned by each ingress's `admission_probability`."""
        table = self.ingresses
        if table.rate.any() and np.array_equal(admission_probability, table.admission_probability):
            return self
        rate = self.propagate_to_ingresses(self.demand_rate, admission_probability)
        table = table._replace(admission_probability=admission_probability, rate=rate)
        return replace(self, ingresses=table)

    def propagate_to_ingresses(
        self, demand_values: FloatArray, admission_probability: FloatArray, power: int = 1
    ) -> FloatArray:
        """Propagate a quantity along the routes, and return the amount that reaches each ingress.

        Args:
            demand_values: Amount that each demand emits, such as messages/s.
            admission_probability: Fraction of its arrivals that each ingress forwards.
            power: Each of n ECMP next hops receives the fraction 1 / n ** power. Default 1.
        """
        rates = (np.ascontiguousarray(demand_values, float), self._allocate_transit_rates())
        return forwarding.propagate_rates(
            self.forwarding_graph, self._tiles, *rates, admission_probability, power
        )

    def sum_by_element(self, values: FloatArray) -> FloatArray:
        """Sum the per-ingress `values` by element and traffic class."""
        shape = (len(self.elements.seconds_per_byte), len(self.study.traffic))
        flat_index = np.ravel_multi_index(self.ingresses.element_class_index, shape)
        return np.bincount(flat_index, values, shape[0] * shape[1]).reshape(shape)

    @cached_property
    def arrival_rates(self) -> FloatArray:
        """Arrival rate in messages/s, by element and traffic class."""
        return self.sum_by_element(self.ingresses.rate)

    @cached_property
    def mean_service_times(self) -> FloatArray:
        """Mean service time in seconds, by element and traffic class."""
        sizes = [traffic.size.compute_moment(1) for traffic in self.study.traffic]
        transmission_times = np.outer(self.elements.seconds_per_byte, sizes)
        fixed_times = self.elements.processing_time + self.elements.overhead_time
        return transmission_times + fixed_times[:, None]

    @property
    def ingress_service_times(self) -> FloatArray:
        """Mean service time in seconds, by ingress."""
        return self.mean_service_times[self.ingresses.element_class_index]

    @property
    def ingress_propagation(self) -> FloatArray:
        """Propagation delay plus `ingress_fixed_waits` in seconds, by ingress."""
        return self.elements.propagation[self.ingresses.element] + self.ingress_fixed_waits

    @cached_property
    def loads(self) -> FloatArray:
        """Traffic intensity (arrival rate times mean service time) per member, by element."""
        total_loads = (self.arrival_rates * self.mean_service_times).sum(axis=1)
        return total_loads / self.elements.member_count

    @cached_property
    def edges_by_ingress(self) -> EdgesByIngress:
        """The forwarding edges and their rates, grouped by ingress."""
        graph = self.forwarding_graph
        rates = (self.demand_rate, self._allocate_transit_rates())
        forwarding.propagate_rates(
            graph, self._tiles, *rates, self.ingresses.admission_probability, 1
        )
        edges = EdgesByIngress(
            edge_offsets=np.zeros(len(self.ingresses.rate) + 1, int),
            edge_target=np.empty_like(graph.edge_target),
            rate=np.empty(len(graph.edge_target), np.float32),
        )
        forwarding.sort_edges_by_ingress(graph, *rates, edges)
        return edges

    def release_edge_index(self) -> None:
        """Free `edges_by_ingress`, which takes 8 bytes per edge. Its next use rebuilds it."""
        vars(self).pop("edges_by_ingress", None)

    def compute_delivery_statistics(
        self, values: FloatArray, admission_probability: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Compute each demand's delivery probability, and its mean path sum given delivery.

        Args:
            values: Value to sum, by ingress.
            admission_probability: 1 minus the loss probability, by ingress.
        """
        if (admission_probability == 1).all():
            return np.broadcast_to(1.0, self.demand_rate.shape), self.sum_along_paths(values)
        mean, probability = self._sum_downstream(values, admission_probability, column_count=2)
        return probability, mean

    def sum_along_paths(self, values: FloatArray) -> FloatArray:
        """Sum the per-ingress `values` along each demand's path, averaging over its routes."""
        return self._sum_downstream(values, np.ones(len(values)), column_count=1)[0]

    @cached_property
    def hop_counts(self) -> FloatArray:
        """Number of links on each demand's path, averaged over its routes."""
        hops = self.sum_along_paths(self.ingresses.element < self.link_count)
        return hops.round(9) if self.is_multipath else hops.astype(np.int32)

    @cached_property
    def first_route_hop_counts(self) -> IntArray:
        """Number of links on each demand's first route."""
        if not self.is_multipath:
            return self.hop_counts
        return self._hop_statistics.first_sum.astype(np.int32)

    @cached_property
    def propagation(self) -> FloatArray:
        """Mean propagation delay in seconds, by demand."""
        return self.sum_along_paths(self.ingress_propagation)

    def compute_propagation_range(self) -> tuple[FloatArray, FloatArray]:
        """Compute each demand's minimum and maximum propagation delay, in seconds."""
        if not self.is_multipath:
            return self.propagation, self.propagation
        statistics = self._compute_route_statistics(self.ingress_propagation)
        return statistics.min_sum, statistics.max_sum

    @cached_property
    def route_counts(self) -> IntArray:
        """Number of routes that represent each demand, at most MAX_ROUTES_PER_DEMAND."""
        if not self.is_multipath:
            return np.ones(len(self.demand_rate), np.int8)
        return np.minimum(self._hop_statistics.route_count, MAX_ROUTES_PER_DEMAND).astype(np.int8)

    def expand_routes(self, demands: IntArray) -> Routes:
        """Return the routes of the demand indices `demands`, in that order."""
        counts = self.route_counts[demands]
        return build_routes(self.forwarding_graph, demands, counts, len(self.ingresses.rate))

    def expand_routes_by_key(self, keys: IntArray) -> Routes:
        """Return the routes with the route keys `keys`, in that order."""
        routes = self.expand_routes(np.unique(keys // MAX_ROUTES_PER_DEMAND))
        return routes.select_rows(np.searchsorted(routes.key, keys))

    def build_first_route_incidence(self, demands: IntArray) -> sparse.csr_array:
        """Build the route-ingress incidence matrix of the first route of each of `demands`."""
        ones = np.ones(len(demands))
        routes = build_routes(self.forwarding_graph, demands, ones, len(self.ingresses.rate))
        return routes.incidence

    def iter_demand_chunks(self, demands: IntArray | None = None) -> Iterator[IntArray]:
        """Yield `demands` (default: all) in chunks small enough for `expand_routes`."""
        demands = np.arange(len(self.demand_rate)) if demands is None else demands
        chunk_size = int(_ROUTES_PER_CHUNK / self.route_counts.mean())
        for start in range(0, max(len(demands), 1), chunk_size):
            yield demands[start : start + chunk_size]

    def get_route_ingresses(self, key: int) -> IntArray:
        """Return the ingresses of the route `key`, in traversal order."""
        demand, row = divmod(key, MAX_ROUTES_PER_DEMAND)
        offsets, _, ingresses = list_route_ingresses(
            self.forwarding_graph, np.array([demand]), self.route_counts[[demand]]
        )
        return ingresses[offsets[row] : offsets[row + 1]]

    def get_first_route_ingresses(self, demand: int) -> IntArray:
        """Return the ingresses of the first route of `demand`, in traversal order."""
        return self.get_route_ingresses(demand * MAX_ROUTES_PER_DEMAND)

    def get_path_node_names(self, demand: int) -> list[str]:
        """Return the names of the nodes on the first route of `demand`."""
        elements = self.ingresses.element[self.get_first_route_ingresses(demand)]
        heads = self.study.links.target[elements[elements < self.link_count]]
        return [self.study.nodes.name[node] for node in (self.study.demands.source[demand], *heads)]

    def get_element_name(self, element: int) -> str:
        """Return `link A -> B` or `node A` for the index `element`."""
        names = self.study.nodes.name
        if element >= self.link_count:
            return f"node {names[element - self.link_count]}"
        links = self.study.links
        return f"link {names[links.source[element]]} -> {names[links.target[element]]}"

    @property
    def _tiles(self) -> IntArray:
        node_count = len(self.study.nodes.name)
        return forwarding.list_vertex_tiles(
            self.forwarding_graph, len(self.demand_rate), node_count
        )

    def _allocate_transit_rates(self) -> FloatArray:
        return np.zeros(len(self.forwarding_graph.edge_offsets) - 1 - len(self.demand_rate))

    def _sum_downstream(
        self, values: FloatArray, admission_probability: FloatArray, column_count: int
    ) -> FloatArray:
        graph = self.forwarding_graph
        sums = np.empty((len(graph.edge_offsets) - 1, column_count))
        forwarding.sum_downstream(
            graph, self._tiles, values.astype(np.float64), admission_probability, sums
        )
        sums.resize((len(self.demand_rate), column_count), refcheck=False)  # shrinks in place
        return np.ascontiguousarray(sums.T)

    @cached_property
    def _hop_statistics(self) -> RouteStatistics:
        return self._compute_route_statistics(self.ingresses.element < self.link_count)

    def _compute_route_statistics(self, values: FloatArray) -> RouteStatistics:
        table = forwarding.compute_route_statistics(self.forwarding_graph, values.astype(float))
        return RouteStatistics(*table[: len(self.demand_rate)].T.copy())


def route_study(study: Study) -> RoutedNetwork:
    """Route the demands of `study` and compute the offered arrival rates, ignoring loss."""
    elements = Elements.from_study(study)
    graph, ingresses = build_ingress_table(study, len(elements.seconds_per_byte))
    mean_bits = np.array([8 * traffic.size.compute_moment(1) for traffic in study.traffic])
    demand_rate = study.demands.rate / mean_bits[study.demands.traffic]
    network = RoutedNetwork(study, elements, graph, ingresses, demand_rate)
    return network.thin_rates(ingresses.admission_probability)
