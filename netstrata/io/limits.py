"""Input size limits, checked before the input can exhaust the memory."""

from netstrata.common.errors import InputError

LIMITS = {
    "bytes": 500_000_000,  # of one file, and of a workbook once unpacked
    "cells": 100_000_000,
    "nodes": 100_000,
    "links": 1_000_000,
    "demands": 25_000_000,
    "traffic classes": 10_000,  # that a table's column defines
    "demands to write": 3_000_000,  # so that the file is small enough to read again
}


def check_limit(count: int, limit_name: str, origin: object) -> None:
    """Raise `InputError` if a count exceeds its limit.

    Args:
        count: The number of items in the input.
        limit_name: A key of `LIMITS`.
        origin: The input's name in the error message.
    """
    if count > LIMITS[limit_name]:
        raise InputError(
            f"{origin}: {count:,} {limit_name} are over the limit of {LIMITS[limit_name]:,}. "
            "Check that this is the right input, or study a part of the network."
        )
