"""The queueing columns of a table: buffers, admission policies, schedulers and their weights."""

from typing import Any

import numpy as np

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.errors import InputError
from netstrata.common.text import format_count, quote_value
from netstrata.io import schema
from netstrata.io.assembly import columns
from netstrata.io.raw_study import RawTable
from netstrata.io.schema import BufferLimit
from netstrata.network.components import ADMISSION_POLICIES, SCHEDULERS, Registry
from netstrata.network.study import Buffers, TrafficClass


def read_buffers(
    table: RawTable, rows: IntArray, default: BufferLimit | None = None
) -> tuple[Buffers, FloatArray]:
    """Read the buffers of `rows` of `table`, with `default` (or unlimited) where none is given.

    Returns:
        The buffers, and the seconds of those given as a time (else NaN), which have no limit yet.
    """
    cells = columns.get_cells(table, "buffer")
    default_unit = table.default_units.get("buffer", "")
    limits = np.tile(np.array(default or BufferLimit()), (len(table), 1))
    for row in np.flatnonzero(columns.has_value(table, "buffer")):
        try:
            limits[row] = schema.read_buffer_limit(cells[row], "buffer", default_unit)
        except InputError as error:
            raise table.make_error(row, str(error)) from None
    policies = _read_codes(table, "overflow", ADMISSION_POLICIES).astype(np.int8)
    is_invalid = np.isinf(limits).all(axis=1) & ~ADMISSION_POLICIES.get_flags(
        "is_tail_drop", policies
    )
    if is_invalid.any():
        row = int(is_invalid.argmax())
        name = ADMISSION_POLICIES.get_component(int(policies[row])).name
        message = f"overflow {name!r} needs a finite buffer. Add 'buffer', or remove 'overflow'."
        raise table.make_error(row, message)
    max_messages, max_bytes, seconds = limits[rows].T
    buffers = Buffers(max_messages, max_bytes, policies[rows])
    return buffers, np.where(np.isinf(seconds), np.nan, seconds)


def read_disciplines(table: RawTable) -> IntArray:
    """Read the scheduler code of each record of `table`."""
    return _read_codes(table, "discipline", SCHEDULERS)


def _read_codes(table: RawTable, key: str, registry: Registry[Any]) -> IntArray:
    codes = np.array([component.code for component in registry.components], np.int32)
    return codes[columns.parse_choices(table, key, registry.names)]


def read_queue_weights(
    table: RawTable, traffic: tuple[TrafficClass, ...], notes: list[str]
) -> FloatArray:
    """Read the weight of each traffic class's queue, by record and class.

    Args:
        table: The links.
        traffic: The study's traffic classes.
        notes: Assumptions are appended here.
    """
    has_weights = columns.has_value(table, "weights")
    uses_weights = SCHEDULERS.get_flags("uses_weights", read_disciplines(table))
    cells = columns.get_cells(table, "weights")
    queue_weights = np.ones((len(table), len(traffic)))
    for row in np.flatnonzero(has_weights):
        try:
            weights = schema.read_list(cells[row], "weights", "weights")
            if uses_weights[row]:
                queue_weights[row] = [_get_class_weight(weights, each) for each in traffic]
        except InputError as error:
            raise table.make_error(row, str(error)) from None
    if count := int((uses_weights & ~has_weights).sum()):
        links = format_count(count, "link")
        notes.append(f"Queues have equal weights on {links} with no 'weights'.")
    if count := int((has_weights & ~uses_weights).sum()):
        names = " or ".join(each.name for each in SCHEDULERS.components if each.uses_weights)
        notes.append(f"'weights' is not used on {format_count(count, 'link')} without {names}.")
    return queue_weights


def _get_class_weight(weights: tuple[float, ...], traffic_class: TrafficClass) -> float:
    label = f"traffic {traffic_class.name!r}, of priority {traffic_class.priority}"
    if traffic_class.priority >= len(weights):
        raise InputError(
            f"weights {quote_value(list(weights))} has no entry for {label}. "
            "Give one weight per priority, from 0 up."
        )
    if not weights[traffic_class.priority]:
        raise InputError(f"weights gives 0 to {label}. Make it more than 0.")
    return weights[traffic_class.priority]
