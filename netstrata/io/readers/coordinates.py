"""Node coordinates in formats that do not distinguish degrees from pixels."""

from dataclasses import replace

import pandas as pd

from netstrata.common.text import format_count
from netstrata.io.raw_study import RawTable
from netstrata.network.geography import is_geographic

_AXES = ["lon", "lat"]


def drop_pixel_coordinates(nodes: RawTable, *, is_pixels: bool = False) -> RawTable:
    """Drop the nodes' coordinates unless they are plausible as degrees.

    Args:
        nodes: The node records.
        is_pixels: Whether the file declares the coordinates as pixels. Default: False.
    """
    coordinates = nodes.cells.reindex(columns=_AXES).apply(pd.to_numeric, errors="coerce")
    cells = nodes.cells.drop(columns=_AXES, errors="ignore")
    count = int(coordinates.notna().all(axis=1).sum())
    if not count:
        return replace(nodes, cells=cells)
    if is_pixels or not is_geographic(coordinates.to_numpy(float)):
        note = f"The coordinates of {format_count(count, 'node')} are unused: they are not degrees."
        return replace(nodes, cells=cells, notes=(*nodes.notes, note))
    degrees = {axis: coordinates[axis].to_numpy() for axis in _AXES}
    return replace(nodes, cells=cells.assign(**degrees))
