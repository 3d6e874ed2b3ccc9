"""Routes expanded into sequences of ingresses, for a subset of the demands at a time."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.network.forwarding import ForwardingGraph, enumerate_routes

# A demand with at least this many routes is represented by a sample of this size.
MAX_ROUTES_PER_DEMAND = 24
_INITIAL_ROUTE_LENGTH = 32  # ingresses allocated per route


class Routes(NamedTuple):
    """One row per route.

    Attributes:
        key: demand * MAX_ROUTES_PER_DEMAND + the route's index within its demand.
        probability: Probability that a message of the demand takes the route.
        incidence: Route-ingress incidence matrix; each row is stored in traversal order.
    """

    key: IntArray
    probability: FloatArray
    incidence: sparse.csr_array

    @property
    def demand(self) -> IntArray:
        return self.key // MAX_ROUTES_PER_DEMAND

    def select_rows(self, rows: IntArray) -> "Routes":
        """Return the routes at the indices `rows`."""
        return Routes(self.key[rows], self.probability[rows], self.incidence[rows])


def build_routes(
    graph: ForwardingGraph, demands: IntArray, route_counts: IntArray, ingress_count: int
) -> Routes:
    """Expand the routes of `demands`, in that order.

    Args:
        graph: Forwarding graph of the network.
        demands: Demand indices.
        route_counts: Number of routes to expand for each of `demands`.
        ingress_count: Number of columns of the incidence matrix.
    """
    counts = route_counts.astype(np.int64)
    offsets, probability, ingresses = list_route_ingresses(graph, demands, counts)
    key_offsets = demands.astype(np.int64) * MAX_ROUTES_PER_DEMAND - (np.cumsum(counts) - counts)
    key = np.repeat(key_offsets, counts) + np.arange(len(probability))
    entries = (np.ones(len(ingresses)), ingresses, offsets)
    return Routes(key, probability, sparse.csr_array(entries, (len(key), ingress_count)))


def list_route_ingresses(
    graph: ForwardingGraph, demands: IntArray, route_counts: IntArray
) -> tuple[IntArray, FloatArray, IntArray]:
    """Return the CSR offsets, probabilities and concatenated ingresses of the routes.

    Args:
        graph: Forwarding graph of the network.
        demands: Demand indices.
        route_counts: Number of routes to expand for each of `demands`.
    """
    counts = route_counts.astype(np.int64)
    arguments = (graph, demands.astype(np.int64), counts, MAX_ROUTES_PER_DEMAND - 1)
    ingresses = np.empty(_INITIAL_ROUTE_LENGTH * int(counts.sum()), np.int32)
    offsets, probability = enumerate_routes(*arguments, ingresses)
    if offsets[-1] > len(ingresses):  # the output was truncated, but the offsets are complete
        ingresses = np.empty(offsets[-1], np.int32)
        enumerate_routes(*arguments, ingresses)
    return offsets, probability, ingresses[: offsets[-1]]
