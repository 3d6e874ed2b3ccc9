"""Validation of the demands' explicit paths."""

from itertools import chain, pairwise

import numpy as np
import pandas as pd

from netstrata.common.arrays import IntArray, RecordArray
from netstrata.common.errors import InputError
from netstrata.common.text import quote_value
from netstrata.io.assembly import columns
from netstrata.io.assembly.columns import ErrorFactory
from netstrata.network.study import Links


def parse_explicit_paths(
    cells: RecordArray,
    source: IntArray,
    target: IntArray,
    names: pd.Index,
    links: Links,
    make_error: ErrorFactory,
) -> dict[int, tuple[int, ...]]:
    """Convert each explicit path to link indices, keyed by demand index.

    Args:
        cells: Each demand's list of node names, or null.
        source: Each demand's source node index.
        target: Each demand's target node index.
        names: The node names.
        links: The study's links.
        make_error: Builds the error for a demand index.
    """
    demands = np.flatnonzero(~pd.isna(cells))
    if not len(demands):
        return {}
    for demand in demands:
        if not isinstance(path := cells[demand], list | tuple) or len(path) < 2:
            message = f"path {quote_value(path)} must list its nodes, from source to target."
            raise make_error(demand, message)
    # The paths are concatenated. A visit is one node of one path.
    lengths = np.fromiter(map(len, cells[demands]), np.int64)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    visit_demands = np.repeat(demands, lengths)

    def make_visit_error(visit: int, message: str) -> InputError:
        return make_error(visit_demands[visit], message)

    visit_cells = np.fromiter(chain.from_iterable(cells[demands]), object)
    visit_names = columns.normalize_names(visit_cells, "path node", make_visit_error)
    nodes = columns.find_indices(visit_names, names, "path node", make_visit_error).astype(np.int64)

    start = nodes[offsets[:-1]]
    end = nodes[offsets[1:] - 1]
    if (is_mismatched := (start != source[demands]) | (end != target[demands])).any():
        index = columns.find_first_index(is_mismatched)
        raise make_error(
            demands[index],
            f"the path runs from {names[start[index]]!r} to {names[end[index]]!r}. "
            "Start it at the source and end it at the target.",
        )
    if (is_duplicate := pd.Index(visit_demands * len(names) + nodes).duplicated()).any():
        visit = columns.find_first_index(is_duplicate)
        message = f"the path visits {visit_names[visit]!r} twice. Remove the loop."
        raise make_visit_error(visit, message)

    hop_starts = np.flatnonzero(visit_demands[:-1] == visit_demands[1:])
    hop_links = _find_min_weight_links(links, nodes[hop_starts], nodes[hop_starts + 1], len(names))
    if (hop_links < 0).any():
        visit = hop_starts[columns.find_first_index(hop_links < 0)]
        raise make_visit_error(
            visit,
            f"the path needs a link from {visit_names[visit]!r} to {visit_names[visit + 1]!r}, "
            "and there is none. Add the link, or change the path.",
        )
    hops = hop_links.tolist()
    hop_offsets = (offsets - np.arange(len(offsets))).tolist()
    paths = (tuple(hops[low:high]) for low, high in pairwise(hop_offsets))
    return dict(zip(demands.tolist(), paths, strict=True))


def _find_min_weight_links(
    links: Links, tail: IntArray, head: IntArray, node_count: int
) -> IntArray:
    """Find the first link of minimum weight from each tail to its head, or -1 if there is none."""
    order = np.argsort(links.weight, kind="stable")
    pairs = links.source.astype(np.int64) * node_count + links.target
    unique_pairs, first_indices = np.unique(pairs[order], return_index=True)
    indices = pd.Index(unique_pairs).get_indexer(tail * node_count + head)
    return np.where(indices < 0, -1, order[first_indices][indices])
