"""A record copy by block moves. Numba's own assignment copies a record byte by byte."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def copy_record(_: Any, source: Any, target: Any) -> tuple[Any, Any] | None:
    """Copy the record `source` to `target`, another record of the same type."""
    if source != target:
        return None

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        cgutils.raw_memcpy(builder, arguments[1], arguments[0], cgutils.intp_t(source.size), 1)

    return types.void(source, target), generate_code
