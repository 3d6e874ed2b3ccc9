"""Parsed but unvalidated input, with the source locations that error messages need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from netstrata.common.errors import InputError
from netstrata.common.text import quote_value


@dataclass(frozen=True, eq=False)
class RawTable:
    """The unvalidated records of nodes, links or demands.

    Attributes:
        cells: One column per field of the study file, indexed by the record numbers that error
            messages show. A null or blank cell is a missing value.
        origin: The input's name, such as `net.json`.
        record_type: What the record numbers count, such as `link`, `row` or `line`.
        default_units: By column, the unit of a number that names none, if not the base unit.
        notes: The reader's assumptions.
        titles: For a table or a graph's attributes, the title that each column had in the input.
            Such an input defines no default units, so its unitless numbers are checked.
        class_candidates: Where no column gives the traffic class, some values of each unused one.
    """

    cells: pd.DataFrame
    origin: str
    record_type: str
    default_units: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    titles: dict[str, str] = field(default_factory=dict)
    class_candidates: dict[str, set[str]] = field(default_factory=dict)

    @classmethod
    def from_records(
        cls, records: object, origin: str, record_type: str, numbers: list[int] | None = None
    ) -> Self:
        """Build a table from a list of dicts.

        Args:
            records: The user's value, which must be a list or tuple of mappings.
            origin: The input's name.
            record_type: What the record numbers count.
            numbers: The record numbers. Default: consecutive, from 1.
        """
        if not isinstance(records, list | tuple):
            raise InputError(
                f"{origin}: {record_type}s must be a list of records, not {quote_value(records)}."
            )
        for number, record in enumerate(records, 1):
            if not isinstance(record, dict | Mapping):
                raise InputError(
                    f"{origin}: {record_type} {number} must be a record with named fields, "
                    f"not {quote_value(record)}."
                )
        columns = {}
        for key in dict.fromkeys(chain.from_iterable(records)):
            cells = np.fromiter((record.get(key) for record in records), object, len(records))
            for row in np.flatnonzero(pd.isna(cells)):
                if isinstance(cells[row], float | np.floating):
                    cells[row] = "NaN"  # an explicit NaN is invalid, not missing
            columns[key] = cells
        index = numbers or pd.RangeIndex(1, len(records) + 1)
        return cls(pd.DataFrame(columns, index, dtype=object), origin, record_type)

    def __len__(self) -> int:
        return len(self.cells)

    def format_location(self, row: int) -> str:
        """Format the location of the record at index `row`, as `net.json: link 3 (A -> B)`."""
        return f"{self.origin}: {self.format_record(row)}"

    def format_record(self, row: int) -> str:
        """Format the record at index `row`, as `link 3 (A -> B)`."""
        record = self.cells.iloc[row].dropna()
        keys = [key for key in ("source", "target") if key in record] or ["name"]
        names = [str(record[key]).strip() for key in keys if key in record]
        suffix = f" ({' -> '.join(names)})" if names else ""
        return f"{self.record_type} {self.cells.index[row]}{suffix}"

    def make_error(self, row: int, message: str) -> InputError:
        """Build an error that prefixes `message` with the location of the record at `row`."""
        return InputError(f"{self.format_location(row)}: {message}")


class RawValue(NamedTuple):
    """One unvalidated value.

    Attributes:
        value: The value as the user gave it.
        location: Its location, for error messages.
    """

    value: object
    location: str


@dataclass(frozen=True, eq=False)
class RawDemands:
    """Unvalidated demands.

    Attributes:
        table: The demand records.
        traffic_classes: The traffic classes that the same input defines, by name.
        uses_node_indices: Whether the records identify nodes by index, from 0, and not by name.
        allows_unrouted: Whether a demand with no route is listed and omitted, and not an error.
    """

    table: RawTable
    traffic_classes: dict[str, RawValue] = field(default_factory=dict)
    uses_node_indices: bool = False
    allows_unrouted: bool = False


@dataclass(frozen=True, eq=False)
class RawStudy:
    """An unvalidated study.

    Attributes:
        name: The study's name.
        nodes: The node records. If there are none, the links' endpoints are the nodes.
        links: The link records.
        demands: The demands and traffic classes.
        directed: Whether each link is one direction, or None to infer it from the records.
        notes: The reader's assumptions.
        routing: The input's routing mode, or None.
        allows_missing_capacities: Whether files of this format commonly omit some capacities.
        deferred_error: An error message to raise once the records are validated, or "".
        has_parallel_links: Whether the format lists parallel links in either orientation, so that
            a few records with a reverse do not imply that those are directions.
        link_defaults: The value of each link field, for the links that have none.
        node_ids: Each node's id, by which demands may refer to it, if it can differ from its name.
    """

    name: str
    nodes: RawTable
    links: RawTable
    demands: RawDemands
    directed: bool | None = False
    notes: tuple[str, ...] = ()
    routing: object = None
    allows_missing_capacities: bool = False
    deferred_error: str = ""
    has_parallel_links: bool = False
    link_defaults: RawValue | None = None
    node_ids: tuple[str, ...] = ()
