"""The base of the design results: their run record, JSON form and text form."""

from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd
from rich.console import Group, RenderableType

from netstrata.formatting.tables import Renderable, build_bullet_list
from netstrata.results.metrics import RunRecord, nest_intervals, replace_nan_with_none
from netstrata.results.rendering import build_run_footer


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DesignResult(Renderable):
    """The result of a design study.

    Attributes:
        assumptions: The defaults and edits that the result depends on.
        run: The combined record of all its runs.
    """

    assumptions: list[str]
    run: RunRecord

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form, with None for a missing value."""
        common = {"assumptions": self.assumptions, "run": asdict(self.run)}
        return replace_nan_with_none(self._serialize_fields() | common)

    def build_view(self) -> RenderableType:
        """Render the assumptions, the tables and the run record."""
        assumptions = build_bullet_list("Assumptions", self.assumptions)
        return Group(*assumptions, *self._render_body(), build_run_footer(self.run))

    def _serialize_fields(self) -> dict[str, Any]:
        raise NotImplementedError

    def _render_body(self) -> list[RenderableType]:
        raise NotImplementedError


def convert_to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Convert `table` to JSON records, with each interval's columns nested in one object."""
    return [nest_intervals(row) for row in table.to_dict("records")]
