"""The adjacency matrix, its strongly connected components, and gravity traffic matrices."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.network.study import Demands, Links


def build_adjacency_matrix(links: Links, node_count: int) -> sparse.csr_array:
    """Count the `links` from each of `node_count` nodes (rows) to each other (columns)."""
    ones = np.ones(len(links.source))
    return sparse.csr_array((ones, (links.source, links.target)), shape=(node_count, node_count))


def find_strong_components(graph: sparse.csr_array) -> IntArray:
    """Return the index of each node's strongly connected component in `graph`."""
    return connected_components(graph, connection="strong")[1]


def generate_gravity_demands(mass: FloatArray, component: IntArray) -> Demands:
    """Generate a demand for each ordered node pair in a component, sorted by source and target.

    Args:
        mass: By node. A rate is the product of two masses, normalized to at most 1. Nodes of
            zero mass have no demands.
        component: Component index, by node.
    """
    nodes = np.flatnonzero(mass > 0).astype(np.int32)
    rows_by_component = pd.Series(nodes).groupby(component[nodes]).indices
    members = {key: nodes[rows] for key, rows in rows_by_component.items()}
    peers = [members[component[node]][members[component[node]] != node] for node in nodes]
    source = np.repeat(nodes, [len(targets) for targets in peers])
    target = np.concatenate([nodes[:0], *peers])
    mass = mass / (mass.max() or 1.0)
    return Demands(source, target, mass[source] * mass[target], np.zeros(len(source), np.int32))
