"""The forwarding graph, and the forward and backward passes over it.

The vertices are the demands, followed by the vertices of the routing DAG. A message starts at its
demand's vertex, takes each out-edge with equal probability, and ends at a vertex without one.
Each edge passes through one ingress. Vertices are in topological order.
"""

from typing import NamedTuple

import numpy as np

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.jit import jit_kernel

# Its multiples modulo 1 are a low-discrepancy sequence.
GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2
_TILE_WIDTH = 64  # demands
_MIN_TILED_DEMANDS = 200_000


class ForwardingGraph(NamedTuple):
    """The forwarding DAG in CSR form.

    Attributes:
        edge_offsets: The out-edges of vertex v are `edge_offsets[v]` to `edge_offsets[v + 1] - 1`.
        edge_target: Target vertex, by edge.
        edge_ingress: Ingress index, by edge.
    """

    edge_offsets: IntArray
    edge_target: IntArray
    edge_ingress: IntArray


class RouteStatistics(NamedTuple):
    """Sums of a per-ingress value along the routes of each demand.

    Attributes:
        route_count: Number of routes.
        first_sum: Sum along the first route.
        min_sum: Minimum sum over the routes.
        max_sum: Maximum sum over the routes.
    """

    route_count: FloatArray
    first_sum: FloatArray
    min_sum: FloatArray
    max_sum: FloatArray


class EdgesByIngress(NamedTuple):
    """The edges of the forwarding graph, grouped by ingress in CSR form.

    Attributes:
        edge_offsets: The edges of ingress i are `edge_offsets[i]` to `edge_offsets[i + 1] - 1`.
        edge_target: Target vertex, by edge.
        rate: Arrival rate in messages/s, by edge.
    """

    edge_offsets: IntArray
    edge_target: IntArray
    rate: FloatArray


def list_vertex_tiles(graph: ForwardingGraph, demand_count: int, node_count: int) -> IntArray:
    """Return ranges (start, stop) that cover the vertices in a cache-friendly topological order.

    In a full traffic matrix that is sorted by source, consecutive demands enter different trees.
    A pass by blocks of columns instead stays within a few trees at a time.
    """
    vertex_count = len(graph.edge_offsets) - 1
    if demand_count < _MIN_TILED_DEMANDS:
        return np.array([[0, vertex_count]])
    row_length = max(demand_count // node_count, 1)
    row_starts = np.arange(0, demand_count, row_length)
    starts = np.arange(0, row_length, _TILE_WIDTH)[:, None] + row_starts
    stops = np.minimum(starts + _TILE_WIDTH, np.minimum(row_starts + row_length, demand_count))
    tiles = np.column_stack([starts.ravel(), stops.ravel()])
    return np.vstack([tiles, [demand_count, vertex_count]])


@jit_kernel
def propagate_rates(
    graph: ForwardingGraph,
    tiles: IntArray,
    demand_rate: FloatArray,
    transit_rate: FloatArray,
    admission_probability: FloatArray,
    power: int,
) -> FloatArray:
    """Propagate the demands' rates forward, and return the arrival rate of each ingress.

    Args:
        graph: Forwarding graph.
        tiles: From `list_vertex_tiles`.
        demand_rate: Rate by demand.
        transit_rate: Rate by vertex after the demands. Zero on entry; filled in place.
        admission_probability: Fraction of its arrivals that each ingress forwards.
        power: Each of n out-edges receives the fraction 1 / n ** power.
    """
    offsets, target, ingress = graph
    ingress_rate = np.zeros(len(admission_probability))
    count = len(demand_rate)
    for tile in range(len(tiles)):
        for vertex in range(tiles[tile, 0], tiles[tile, 1]):
            rate = demand_rate[vertex] if vertex < count else transit_rate[vertex - count]
            out_degree = offsets[vertex + 1] - offsets[vertex]
            edge_rate = rate / out_degree**power if out_degree > 1 else rate
            for edge in range(offsets[vertex], offsets[vertex + 1]):
                index = np.uint64(ingress[edge])
                ingress_rate[index] += edge_rate
                transit_rate[np.uint64(target[edge] - count)] += (
                    edge_rate * admission_probability[index]
                )
    return ingress_rate


@jit_kernel
def sort_edges_by_ingress(
    graph: ForwardingGraph,
    demand_rate: FloatArray,
    transit_rate: FloatArray,
    output: EdgesByIngress,
) -> None:
    """Group the edges by ingress with a counting sort.

    Args:
        graph: Forwarding graph.
        demand_rate: Messages/s by demand.
        transit_rate: Messages/s by later vertex, as filled in by `propagate_rates`.
        output: Filled in place. Its `edge_offsets` must be zero on entry.
    """
    offsets, target, ingress = graph
    for index in ingress:
        output.edge_offsets[index] += 1
    for index in range(1, len(output.edge_offsets)):
        output.edge_offsets[index] += output.edge_offsets[index - 1]
    count = len(demand_rate)
    for vertex in range(len(offsets) - 2, -1, -1):
        rate = demand_rate[vertex] if vertex < count else transit_rate[vertex - count]
        for edge in range(offsets[vertex], offsets[vertex + 1]):
            output.edge_offsets[ingress[edge]] -= 1
            row = output.edge_offsets[ingress[edge]]
            output.edge_target[row] = target[edge]
            output.rate[row] = rate / (offsets[vertex + 1] - offsets[vertex])


@jit_kernel
def sum_downstream(
    graph: ForwardingGraph,
    tiles: IntArray,
    values: FloatArray,
    admission_probability: FloatArray,
    output: FloatArray,
) -> None:
    """Compute the expected sum of `values` downstream of each vertex, conditional on delivery.

    Args:
        graph: Forwarding graph.
        tiles: From `list_vertex_tiles`.
        values: Value by ingress.
        admission_probability: By ingress. Ignored if `output` has one column.
        output: One row per vertex. Column 0 receives the sum, and the optional column 1 the
            delivery probability.
    """
    offsets, target, ingress = graph
    has_loss = output.shape[1] > 1
    for tile in range(len(tiles) - 1, -1, -1):
        for vertex in range(tiles[tile, 1] - 1, tiles[tile, 0] - 1, -1):
            out_degree = offsets[vertex + 1] - offsets[vertex]
            if out_degree == 1 and not has_loss:  # the usual case
                edge = offsets[vertex]
                output[vertex, 0] = values[ingress[edge]] + output[target[edge], 0]
                continue
            weight_sum = total = 0.0
            for edge in range(offsets[vertex], offsets[vertex + 1]):
                head = target[edge]
                weight = admission_probability[ingress[edge]] * output[head, 1] if has_loss else 1.0
                weight_sum += weight
                total += weight * (values[ingress[edge]] + output[head, 0])
            output[vertex, 0] = total if weight_sum == 1 or not out_degree else total / weight_sum
            if has_loss:
                output[vertex, 1] = weight_sum / out_degree if out_degree else 1.0


@jit_kernel
def compute_route_statistics(graph: ForwardingGraph, values: FloatArray) -> FloatArray:
    """Compute the `RouteStatistics` columns of the per-ingress `values`, by vertex of `graph`."""
    offsets, target, ingress = graph
    table = np.zeros((len(offsets) - 1, 4))
    for vertex in range(len(table) - 1, -1, -1):
        table[vertex, 0] = offsets[vertex + 1] == offsets[vertex]
        for edge in range(offsets[vertex], offsets[vertex + 1]):
            downstream = table[target[edge]]
            value = values[ingress[edge]]
            if edge == offsets[vertex]:
                table[vertex, 1] = value + downstream[1]
                table[vertex, 2] = np.inf
            table[vertex, 0] += downstream[0]
            table[vertex, 2] = min(table[vertex, 2], value + downstream[2])
            table[vertex, 3] = max(table[vertex, 3], value + downstream[3])
    return table


@jit_kernel
def enumerate_routes(
    graph: ForwardingGraph,
    demands: IntArray,
    route_counts: IntArray,
    max_exact_count: int,
    output: IntArray,
) -> tuple[IntArray, FloatArray]:
    """Enumerate or sample routes, and return their CSR offsets and probabilities.

    A demand's routes partition [0, 1) into intervals whose widths are their probabilities.

    Args:
        graph: Forwarding graph.
        demands: Demand indices.
        route_counts: Number of routes for each of `demands`.
        max_exact_count: Larger route counts are sampled at low-discrepancy points of [0, 1).
        output: Receives the concatenated ingresses, truncated to its length.
    """
    offsets, target, ingress = graph
    route_offsets = np.zeros(route_counts.sum() + 1, np.int64)
    probabilities = np.empty(route_counts.sum())
    row = length = 0
    for index, demand in enumerate(demands):
        is_sampled = route_counts[index] > max_exact_count
        point = 1e-12
        for route in range(route_counts[index]):
            if is_sampled:
                point = (demand * 2**-0.5 + route * GOLDEN_RATIO_CONJUGATE) % 1
            vertex = demand
            low = 0.0
            width = 1.0
            while offsets[vertex + 1] > offsets[vertex]:
                out_degree = offsets[vertex + 1] - offsets[vertex]
                branch = 0
                if out_degree > 1:
                    width /= out_degree
                    branch = min(max(int((point - low) / width), 0), out_degree - 1)
                    low += branch * width
                if length < len(output):
                    output[length] = ingress[offsets[vertex] + branch]
                vertex = target[offsets[vertex] + branch]
                length += 1
            probabilities[row] = 1 / route_counts[index] if is_sampled else width
            row += 1
            route_offsets[row] = length
            point = low + width + 1e-12  # just inside the next route's interval
    return route_offsets, probabilities
