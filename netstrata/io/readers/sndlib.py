"""Conversion of SNDlib records, shared by the native and XML formats."""

from dataclasses import replace

import pandas as pd

from netstrata.common.errors import InputError
from netstrata.common.text import format_count, quote_value
from netstrata.common.units import RATE
from netstrata.io.raw_study import RawDemands, RawStudy, RawTable
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.coordinates import drop_pixel_coordinates


def build_sndlib_study(
    nodes: RawTable,
    links: RawTable,
    demands: RawTable,
    unit: str | None,
    context: ReadContext,
    *,
    is_pixels: bool = False,
) -> RawStudy:
    """Build a study from the records of an SNDlib file.

    Args:
        nodes: The node records.
        links: The link records, with the pre-installed capacity as `capacity`.
        demands: The demand records.
        unit: The unit in the META section. If it is absent, rates are in Mb/s.
        context: The reading options.
        is_pixels: Whether the file declares the coordinates as pixels. Default: False.
    """
    # SNDlib writes units in capitals, so a capital B does not mean bytes.
    default_unit = unit.lower() if unit and not RATE.has_unit(unit) else unit or ""
    is_declared = bool(default_unit) and RATE.has_unit(default_unit)
    if not is_declared:
        default_unit = context.get_unit("rate", "" if unit else "Mb/s")
    if not default_unit:
        raise InputError(
            f"{links.origin}: unknown unit {quote_value(unit)}. Write one such as MBITPERSEC, or "
            'give it as in `rate_unit="Mb/s"`.'
        )

    def apply_unit(table: RawTable, key: str, record_type: str) -> RawTable:
        count = 0 if is_declared or key not in table.cells else int(table.cells[key].count())
        records = format_count(count, record_type)
        note = f"The file names no unit, so the {key} of {records} is taken as {default_unit}."
        return replace(table, default_units={key: default_unit}, notes=(note,) if count else ())

    return RawStudy(
        links.origin,
        drop_pixel_coordinates(nodes, is_pixels=is_pixels),
        apply_unit(_mask_zero_capacities(links), "capacity", "link"),
        RawDemands(apply_unit(demands, "rate", "demand")),
        directed=None,
        notes=(
            "SNDlib's planning data are not used: additional modules, costs, routing units, "
            "hop limits and admissible paths.",
        ),
        allows_missing_capacities=True,
        has_parallel_links=True,
    )


def _mask_zero_capacities(links: RawTable) -> RawTable:
    """Treat a pre-installed capacity of 0 as missing: it is a decision variable in SNDlib."""
    if "capacity" not in links.cells:
        return links
    capacity = links.cells["capacity"]
    masked = capacity.mask(pd.to_numeric(capacity, errors="coerce") == 0)
    return replace(links, cells=links.cells.assign(capacity=masked))
