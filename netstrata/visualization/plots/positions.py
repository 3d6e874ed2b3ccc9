"""Node positions for maps: geographic coordinates, or a graph layout."""

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from threadpoolctl import threadpool_limits

from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.network.geography import has_valid_coordinates
from netstrata.network.matrices import build_adjacency_matrix
from netstrata.network.study import Study

_PIVOT_COUNT = 50
_MAX_KAMADA_KAWAI_NODES = 100  # the algorithm is too slow for more
_SMOOTHING_ITERATIONS = 50


def compute_node_positions(study: Study) -> FloatArray:
    """Compute x and y for each node of `study`, to be drawn with an equal aspect ratio.

    Positions come from `lon` and `lat` if most nodes have them, and otherwise from graph distances.
    """
    positions = np.column_stack([study.nodes.lon, study.nodes.lat])
    is_known = ~np.isnan(positions).any(axis=1)
    graph = build_adjacency_matrix(study.links, len(positions))
    graph = (graph + graph.T).sign()
    if is_known.mean() <= 0.5 or not np.ptp(positions[is_known], axis=0).any():
        with threadpool_limits(1):  # BLAS threads only slow these small matrices down
            return _compute_graph_layout(study, graph)
    if has_valid_coordinates(positions):
        positions[:, 0] *= np.cos(np.radians(positions[is_known, 1].mean()))
    return _interpolate_positions(positions, is_known, graph)


def _interpolate_positions(
    positions: FloatArray, is_known: BoolArray, graph: sparse.csr_array
) -> FloatArray:
    """Put each node without coordinates near its neighbors' centroid, by Laplacian smoothing."""
    offsets = _generate_unit_offsets(len(positions)) * np.ptp(positions[is_known], axis=0).max()
    positions[~is_known] = positions[is_known].mean(axis=0)
    degree = graph.sum(axis=1)[:, None]
    for _ in range(_SMOOTHING_ITERATIONS):
        positions[~is_known] = ((graph @ positions + positions) / (degree + 1))[~is_known]
    return positions + offsets / 50 * ~is_known[:, None]


def _compute_graph_layout(study: Study, graph: sparse.csr_array) -> FloatArray:
    """Apply pivot MDS (Brandes and Pich), then Kamada-Kawai on hop counts if the graph is small."""
    node_count = graph.shape[0]
    links = study.links
    lengths = graph
    if node_count > _MAX_KAMADA_KAWAI_NODES and links.delay.all():
        lengths = sparse.csr_array((links.delay, (links.source, links.target)), graph.shape)
    pivots = np.unique(np.linspace(0, node_count - 1, _PIVOT_COUNT, dtype=int))
    distances = dijkstra(lengths.astype(float), directed=False, indices=pivots).T
    max_distance = distances[np.isfinite(distances)].max() or 1.0
    squares = np.minimum(distances / max_distance, 1.2) ** 2
    squares -= squares.mean(axis=0)
    vectors, singular_values, _ = np.linalg.svd(squares - squares.mean(axis=1)[:, None], False)
    positions = vectors[:, :2] * singular_values[:2]
    # Leaves with the same neighbor would otherwise coincide.
    positions += _generate_unit_offsets(node_count) * np.ptp(positions) / 200
    if node_count > _MAX_KAMADA_KAWAI_NODES:
        return positions
    hop_counts = dijkstra(graph.astype(float))
    hop_counts = np.minimum(hop_counts, hop_counts[np.isfinite(hop_counts)].max() + 1)
    targets = {node: dict(enumerate(row)) for node, row in enumerate(hop_counts)}
    layout = nx.kamada_kawai_layout(nx.empty_graph(node_count), targets, dict(enumerate(positions)))
    return np.array(list(layout.values()))


def _generate_unit_offsets(count: int) -> FloatArray:
    """Generate `count` points on the unit circle, spaced by the golden angle."""
    angle = np.arange(count) * np.pi * (3 - 5**0.5)
    return np.column_stack([np.cos(angle), np.sin(angle)])
