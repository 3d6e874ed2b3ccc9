"""The shortest paths of all node pairs, each linked to its two subpaths of one link fewer.

With deterministic tie-breaking, every subpath of a route is itself the route between its ends.
Removing first links therefore forms a tree per target, and removing last links a tree per source.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.network.routing import NO_SUCCESSOR, compute_next_hop_table
from netstrata.network.study import Study


@dataclass(frozen=True, eq=False)
class PathForest:
    """One row per connected node pair, sorted by hop count.

    Attributes:
        row_index: The row of each pair, shape (source, target). Undefined where there is no path.
        source: Node index.
        target: Node index.
        hop_count: Number of links.
        levels: `levels[k]` has the rows of k + 1 links.
        first_link: Link index.
        last_link: Link index.
        suffix: The row of the path without its first link. Undefined for a single link.
        prefix: The row of the path without its last link. Undefined for a single link.
    """

    row_index: IntArray
    source: IntArray
    target: IntArray
    hop_count: IntArray
    levels: list[slice]
    first_link: IntArray
    last_link: IntArray
    suffix: IntArray
    prefix: IntArray

    def accumulate_values(
        self, values: FloatArray, parent: IntArray, ufunc: np.ufunc = np.add
    ) -> FloatArray:
        """Reduce each row's `values` with those of its ancestors, by `ufunc` (default: the sum).

        Args:
            values: By row.
            parent: `suffix` or `prefix`.
            ufunc: A binary function.
        """
        totals = values.copy()
        for rows in self.levels[1:]:
            ufunc(totals[rows], totals[parent[rows]], out=totals[rows])
        return totals


def build_path_forest(study: Study) -> PathForest:
    """Route all node pairs of `study`, ignoring ECMP and explicit paths."""
    links = study.links
    next_hop = compute_next_hop_table(study)
    node_count = len(next_hop)
    target, source = np.divmod(np.arange(next_hop.size), node_count)
    first_link: IntArray = next_hop.ravel()
    has_path = first_link != NO_SUCCESSOR
    next_node = np.where(has_path, links.target[first_link], target)

    # Pointer jumping: each step doubles the number of links that are counted.
    hop_count: IntArray = has_path.astype(np.int16)
    ancestor = target * node_count + next_node
    while (increment := hop_count[ancestor]).any():
        hop_count += increment
        ancestor = ancestor[ancestor]

    order = np.argsort(hop_count, kind="stable")[np.count_nonzero(~has_path) :]
    source, target, hop_count, first_link = (
        column[order] for column in (source, target, hop_count, first_link)
    )
    row_index = np.zeros((node_count, node_count), int)
    row_index[source, target] = np.arange(len(order))
    bounds = np.cumsum(np.bincount(hop_count)).tolist()
    levels = [slice(start, stop) for start, stop in pairwise(bounds)]
    suffix = row_index[next_node[order], target]
    last_link = first_link.copy()
    for rows in levels[1:]:
        last_link[rows] = last_link[suffix[rows]]
    prefix = row_index[source, links.source[last_link]]
    return PathForest(
        row_index, source, target, hop_count, levels, first_link, last_link, suffix, prefix
    )
