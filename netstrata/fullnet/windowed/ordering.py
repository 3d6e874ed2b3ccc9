"""The order in which a sweep visits the processes: a weighted feedback arc set heuristic."""

import heapq

import numpy as np

from netstrata.common.arrays import FloatArray, IntArray

_WEIGHT_RESOLUTION = 2.0**50  # weights become integers, whose subtraction is exact


def rank_vertices(
    tail: IntArray, head: IntArray, weight: FloatArray, vertex_scale: FloatArray
) -> IntArray:
    """Rank the vertices of a digraph so that the arcs that point backward have a low weight.

    The next vertex is the one with the least weight on arcs from unranked vertices, relative to its
    scale. An acyclic graph gets a topological order. Ties are broken depth-first, so that a message
    is usually still in the CPU cache at its next element.

    Args:
        tail: Start vertex, by arc.
        head: End vertex, by arc.
        weight: Positive cost of pointing backward, by arc.
        vertex_scale: Positive divisor of the incoming weight, by vertex.
    """
    scales = vertex_scale.tolist()
    remaining = [0] * len(scales)
    out_arcs: list[list[tuple[int, int]]] = [[] for _ in scales]
    costs = np.ceil(weight / weight.max() * _WEIGHT_RESOLUTION).astype(np.int64)
    for start, end, cost in zip(tail.tolist(), head.tolist(), costs.tolist(), strict=True):
        out_arcs[start].append((end, cost))
        remaining[end] += cost
    heap = [(total / scales[vertex], 0, vertex) for vertex, total in enumerate(remaining)]
    heapq.heapify(heap)
    ranks: dict[int, int] = {}
    while heap:
        _, _, vertex = heapq.heappop(heap)
        if vertex in ranks:
            continue
        ranks[vertex] = len(ranks)
        for end, cost in out_arcs[vertex]:
            if end not in ranks:
                remaining[end] -= cost
                heapq.heappush(heap, (remaining[end] / scales[end], -len(ranks), end))
    return np.array([ranks[vertex] for vertex in range(len(scales))])
