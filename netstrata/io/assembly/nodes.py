"""The nodes of a study, and their masses in a generated traffic matrix."""

from unicodedata import normalize

import numpy as np
import pandas as pd

from netstrata.common.arrays import FloatArray
from netstrata.common.text import format_count, quote_value
from netstrata.io import schema
from netstrata.io.assembly import columns
from netstrata.io.assembly.queues import read_buffers
from netstrata.io.limits import check_limit
from netstrata.io.raw_study import RawStudy, RawTable
from netstrata.network.study import Links, Nodes


def build_nodes(raw_study: RawStudy) -> Nodes:
    """Build the nodes that `raw_study` lists, or else those that its links name, in order."""
    table = raw_study.nodes if len(raw_study.nodes) else _infer_nodes(raw_study.links)
    check_limit(len(table), "nodes", table.origin)
    columns.check_keys(table, schema.NODE)
    names = columns.parse_names(table, "name", required=True)
    if (is_duplicate := pd.Index(names).duplicated()).any():
        raise table.make_error(
            columns.find_first_index(is_duplicate), "an earlier node has this name. Rename one."
        )
    service_rate = np.nan_to_num(columns.parse_numbers(table, "service_rate"), nan=np.inf)
    # The mass is validated even if no traffic matrix is generated.
    lon, lat, _ = (columns.parse_numbers(table, key) for key in ("lon", "lat", "mass"))
    buffers, seconds = read_buffers(table, np.arange(len(table)))
    if (is_time := ~np.isnan(seconds)).any():
        raise table.make_error(
            columns.find_first_index(is_time),
            "a node's 'buffer' cannot be a time. Give a number of packets, or a size.",
        )
    if (has_unused_buffer := columns.has_value(table, "buffer") & np.isinf(service_rate)).any():
        raise table.make_error(
            columns.find_first_index(has_unused_buffer),
            "a node with no 'service_rate' has no queue, so its 'buffer' has no effect. "
            "Add the rate, or put the buffer on its links.",
        )
    return Nodes(tuple(names), service_rate, lon, lat, buffers)


def _infer_nodes(links: RawTable) -> RawTable:
    name_columns = [columns.parse_names(links, key, required=True) for key in ("source", "target")]
    endpoints = np.column_stack(name_columns).ravel()
    names = pd.unique(endpoints)
    # With no node list to validate against, a typo would silently split a node in two.
    spellings: dict[str, str] = {}
    for name in names:
        earlier_name = spellings.setdefault(normalize("NFKC", name).casefold().rstrip("."), name)
        if earlier_name != name:
            raise links.make_error(
                columns.find_first_index(endpoints == name) // 2,
                f"{quote_value(name)} is nearly the same name as {quote_value(earlier_name)}. "
                "Use one spelling, or list the nodes to keep both.",
            )
    return RawTable(pd.DataFrame({"name": names}), links.origin, "node")


def compute_gravity_masses(
    table: RawTable, node_count: int, links: Links, notes: list[str]
) -> FloatArray:
    """Return each node's `mass`, or its degree if no node has a mass.

    Args:
        table: The node records, which may be empty.
        node_count: The number of nodes in the study.
        links: The study's links.
        notes: Receives the assumptions.
    """
    mass = columns.parse_numbers(table, "mass")
    is_missing = np.isnan(mass)
    if is_missing.all():
        notes.append("The gravity model weights each node by its number of links.")
        endpoints = np.concatenate([links.source, links.target])
        return np.bincount(endpoints, minlength=node_count).astype(np.float64)
    if is_missing.any():
        raise table.make_error(
            columns.find_first_index(is_missing),
            "'mass' is missing, though other nodes have one. Add it; 0 means no demands.",
        )
    notes.append("The gravity model weights each node by its mass.")
    return mass


def compute_uniform_masses(table: RawTable, node_count: int, notes: list[str]) -> FloatArray:
    """Return 0 for each node whose `mass` is 0, and 1 for the others.

    Args:
        table: The node records, which may be empty.
        node_count: The number of nodes in the study.
        notes: Receives the assumptions.
    """
    mass = np.ones(node_count)
    zero_rows = np.flatnonzero(columns.parse_numbers(table, "mass") == 0)
    mass[zero_rows] = 0
    if count := len(zero_rows):
        notes.append(f"There are no demands at {format_count(count, 'node')} with a mass of 0.")
    return mass
