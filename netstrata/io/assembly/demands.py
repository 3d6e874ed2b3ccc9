"""The demands of a study, listed or generated."""

from dataclasses import replace

import numpy as np
import pandas as pd

from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.errors import InputError
from netstrata.common.text import format_count
from netstrata.common.units import format_rate
from netstrata.io import schema
from netstrata.io.assembly import columns
from netstrata.io.assembly.nodes import compute_gravity_masses, compute_uniform_masses
from netstrata.io.assembly.paths import parse_explicit_paths
from netstrata.io.assembly.traffic import DEFAULT_CLASS_NAME
from netstrata.io.limits import check_limit
from netstrata.io.raw_study import RawDemands, RawStudy, RawTable, RawValue
from netstrata.io.readers.context import format_column_option
from netstrata.network import matrices
from netstrata.network.study import Demands, Links, Nodes, ObjectArray
from netstrata.network.topology import find_unreachable_pairs, select_demands

GENERATED_DEMAND_MODELS = ("gravity", "uniform")


def check_demands(table: RawTable, *, both_ways: bool) -> None:
    """Validate the size and the keys of the demand `table`, which `both_ways` doubles."""
    if not len(table):
        raise InputError(
            f'{table.origin}: there are no demands. List some, or give `demands="gravity"`, '
            '`demands="uniform"` or `demands=FILE`.'
        )
    check_limit(len(table) * (1 + both_ways), "demands", table.origin)
    columns.check_keys(table, schema.DEMAND)


def define_table_classes(raw_demands: RawDemands, notes: list[str]) -> RawDemands:
    """Define a table's traffic classes as copies of the default one, if no other is defined.

    Args:
        raw_demands: The unvalidated demands.
        notes: Receives the assumptions.
    """
    table = raw_demands.table
    defined = raw_demands.traffic_classes
    for title, values in table.class_candidates.items():
        if (values & defined.keys()) - {DEFAULT_CLASS_NAME}:
            raise InputError(
                f"{table.origin}: no column gives 'traffic', and the unused {title!r} has names of "
                f"traffic classes. Read it with {format_column_option('traffic', title)}, or "
                f"declare that there is none with {format_column_option('traffic')}."
            )
    if "traffic" not in table.titles or defined.keys() - {DEFAULT_CLASS_NAME}:
        return raw_demands
    names = columns.parse_names(table, "traffic")
    added = [name for name in names.categories if name not in ("", DEFAULT_CLASS_NAME)]
    if not added:
        return raw_demands
    check_limit(len(added), "traffic classes", f"{table.origin}: {table.titles['traffic']!r}")
    notes.append(
        f"The traffic classes in {table.titles['traffic']!r} have equal sizes, arrivals and "
        "priorities. A study file can define each."
    )
    default = defined.get(DEFAULT_CLASS_NAME, RawValue({}, DEFAULT_CLASS_NAME))
    classes = dict.fromkeys(added, default)
    if (names.isin(["", DEFAULT_CLASS_NAME])).any():
        classes = defined | classes
    return replace(raw_demands, traffic_classes=classes)


def build_demands(
    raw_demands: RawDemands,
    rate: FloatArray,
    node_keys: tuple[pd.Index, pd.Index],
    links: Links,
    notes: list[str],
    *,
    both_ways: bool,
) -> tuple[Demands, list[str]]:
    """Build the listed demands in input order, and the names of the traffic classes they index.

    Args:
        raw_demands: The unvalidated demands.
        rate: Each record's rate, in bit/s.
        node_keys: The nodes' names, and their ids, which may be empty.
        links: The study's links.
        notes: Receives the assumptions.
        both_ways: Append the reverse of each demand.
    """
    table = raw_demands.table
    node_names, node_ids = node_keys
    if raw_demands.uses_node_indices:
        indices = pd.Index(np.arange(len(node_names)).astype(str), object)
        source, target = columns.parse_endpoints(table, indices)
    else:
        source, target = columns.parse_endpoints(table, node_names, node_ids)
    class_names = pd.Index(dict.fromkeys([*raw_demands.traffic_classes, DEFAULT_CLASS_NAME]).keys())
    class_indices = _parse_traffic_classes(table, class_names)

    rows = _select_active_rows(table, source == target, rate == 0, notes)
    listed_count = len(rows)
    path_cells = columns.get_cells(table, "path")[rows]
    is_two_way = both_ways | (
        columns.parse_choices(table, "direction", schema.DIRECTIONS)[rows] == 1
    )
    reverse_rows = rows[is_two_way]
    source, target = (
        np.concatenate([first[rows], second[reverse_rows]])
        for first, second in ((source, target), (target, source))
    )
    if len(reverse_rows):
        count = format_count(len(reverse_rows), "demand")
        notes.append(f"Added the reverse of {count}, at the same rate.")
        rows = np.concatenate([rows, reverse_rows])
        reverses = (
            path[::-1] if isinstance(path, list | tuple) else path
            for path in path_cells[is_two_way]
        )
        path_cells = np.concatenate([path_cells, np.fromiter(reverses, object)])
    else:
        notes.append("Demands go one way, as listed; the both-ways option adds their reverses.")

    def make_error(demand: int, message: str) -> InputError:
        cause = "`both_ways=True`" if both_ways else "its direction"
        prefix = f"reversed by {cause}, " if demand >= listed_count else ""
        return table.make_error(rows[demand], prefix + message)

    paths = parse_explicit_paths(path_cells, source, target, node_names, links, make_error)
    demands = Demands(
        source, target, rate[rows], class_indices[rows], paths, _parse_labels(table, rows)
    )
    is_unrouted = find_unreachable_pairs(links, len(node_names), demands)
    if is_unrouted.any():
        first = columns.find_first_index(is_unrouted)
        if is_unrouted.all() or not raw_demands.allows_unrouted:
            raise make_error(
                first,
                f"no route leads from {node_names[source[first]]!r} to "
                f"{node_names[target[first]]!r}. "
                "Add the links that join them, or remove the demand.",
            )
        notes.append(
            _describe_unrouted(select_demands(demands, np.flatnonzero(is_unrouted)), node_names)
        )
        demands = select_demands(demands, np.flatnonzero(~is_unrouted))
    traffic, used_classes = pd.factorize(demands.traffic, sort=True)
    return replace(demands, traffic=traffic.astype(np.int32)), list(class_names[used_classes])


def _parse_labels(table: RawTable, rows: IntArray) -> ObjectArray | None:
    if "name" not in table.cells:
        return None
    names = np.asarray(columns.parse_names(table, "name"), object)[rows]
    return names if names.any() else None


def _describe_unrouted(demands: Demands, node_names: pd.Index) -> str:
    labels = [""] * len(demands.rate) if demands.name is None else demands.name
    records = zip(labels, demands.source, demands.target, demands.rate, strict=True)
    entries = (
        f"{label} ({node_names[source]} -> {node_names[target]}, {format_rate(rate)})".strip()
        for label, source, target, rate in records
    )
    count = format_count(len(demands.rate), "unrouted demand")
    return f"Omitted {count}, with no route to the target: {', '.join(entries)}."


def build_empty_demands() -> Demands:
    """Build a table of no demands."""
    indices = np.empty(0, np.int32)
    return Demands(indices, indices, np.empty(0), indices)


def _parse_traffic_classes(table: RawTable, class_names: pd.Index) -> IntArray:
    names = columns.parse_names(table, "traffic")
    names = names.set_categories(names.categories.union([DEFAULT_CLASS_NAME]))
    names[names == ""] = DEFAULT_CLASS_NAME
    return columns.find_indices(names, class_names, "traffic class", table.make_error)


def _select_active_rows(
    table: RawTable, is_self_loop: BoolArray, is_zero: BoolArray, notes: list[str]
) -> IntArray:
    """Select the demands that load at least one link."""
    rows = np.flatnonzero(~(is_self_loop | is_zero))
    if not len(rows):
        raise InputError(
            f"{table.origin}: there are no demands with a rate above 0 between different nodes. "
            "Add at least one."
        )
    if count := int(is_self_loop.sum()):
        notes.append(f"Ignored {format_count(count, 'demand')} from a node to itself.")
    if count := int((is_zero & ~is_self_loop).sum()):
        notes.append(f"Ignored {format_count(count, 'demand')} with a rate of 0.")
    return rows


def generate_demands(
    model: str, raw_study: RawStudy, nodes: Nodes, links: Links, notes: list[str]
) -> tuple[Demands, list[str]]:
    """Generate unscaled demands of the default traffic class, and return that class's name too.

    Args:
        model: One of `GENERATED_DEMAND_MODELS`.
        raw_study: The input, for the node masses.
        nodes: The study's nodes.
        links: The study's links.
        notes: Receives the assumptions.
    """
    node_count = len(nodes.name)
    if model == "gravity":
        mass = compute_gravity_masses(raw_study.nodes, node_count, links, notes)
    else:
        mass = compute_uniform_masses(raw_study.nodes, node_count, notes)
    component = matrices.find_strong_components(matrices.build_adjacency_matrix(links, node_count))
    component_sizes = np.bincount(component[mass > 0])
    origin = f'{raw_study.links.origin}: `demands="{model}"`'
    check_limit(int(component_sizes @ (component_sizes - 1)), "demands", origin)
    demands = matrices.generate_gravity_demands(mass, component)
    if not len(demands.rate):
        raise InputError(
            f"{origin} gives no demands. It needs two nodes that can reach each other, "
            "and do not have a mass of 0."
        )
    note = f"Generated {format_count(len(demands.rate), f'{model} demand')}"
    if component.any():
        note += f", within each of {component.max() + 1:,} connected components"
    notes.append(f"{note}.")
    return demands, [DEFAULT_CLASS_NAME]
