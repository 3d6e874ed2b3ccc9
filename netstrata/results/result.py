"""The result of `estimate` or `simulate`. Times are in seconds and include propagation."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from rich.console import RenderableType

from netstrata.common.arrays import IntArray
from netstrata.common.errors import InputError
from netstrata.formatting.tables import Renderable
from netstrata.network.study import Study
from netstrata.network.topology import find_demands
from netstrata.results.metric_types.base import Metric
from netstrata.results.metrics import (
    Metrics,
    RunRecord,
    get_interval_columns,
    replace_nan_with_none,
)
from netstrata.results.rendering import render_result

_MAX_LISTED_MISSES = 1000


class PathProvider(Protocol):
    """The tables that a result builds on request. `demands` are row indices in `Result.paths`."""

    def build_path_table(self, demands: IntArray | None) -> pd.DataFrame:
        """Build the rows of `Result.paths` for `demands`, or all rows if it is None."""

    def build_tail_table(self, demands: IntArray | None) -> pd.DataFrame:
        """Build `Result.tail` for `demands`, or for the traffic classes if it is None."""

    def build_element_table(self) -> pd.DataFrame:
        """Build `Result.elements`."""

    def build_path_breakdown(self, demands: IntArray) -> pd.DataFrame:
        """Build `Result.breakdown` for `demands`."""

    def build_class_breakdown(self, class_id: int, mean: float) -> pd.DataFrame:
        """Build `Result.breakdown` for the path class `class_id`, of `mean` delay in seconds."""


@dataclass(eq=False, repr=False)
class Result(Renderable):
    """The delay and loss of the `network`, its `traffic` classes, path `classes` and `paths`.

    Attributes:
        study: The study that was solved.
        run: The cost and the precision of the run.
        assumptions: The defaults and caveats that the result depends on.
        metrics: The definitions of the reported metrics, in column order.
        classes: A row per path class.
        traffic: A row per traffic class.
        network_table: One row, for the whole network.
        named_demands: The row indices in `paths` that the `paths` option selected.
        deadline_share: The `in_time` fraction below which a demand is in `misses`.
        provider: The source of the tables that are built on request.
    """

    study: Study
    run: RunRecord
    assumptions: list[str]
    metrics: tuple[Metric, ...]
    classes: pd.DataFrame
    traffic: pd.DataFrame
    network_table: pd.DataFrame
    named_demands: IntArray
    deadline_share: float
    provider: PathProvider

    @cached_property
    def network(self) -> Metrics:
        """The metrics over all paths."""
        return Metrics.from_row(self.network_table.iloc[0].to_dict(), self.metrics)

    @cached_property
    def paths(self) -> pd.DataFrame:
        """A row per demand, in the study's order."""
        return self.provider.build_path_table(None)

    @cached_property
    def named(self) -> pd.DataFrame:
        """The rows of `paths` that the `paths` option selected."""
        if not len(self.named_demands):
            return pd.DataFrame()
        return self.provider.build_path_table(self.named_demands)

    @cached_property
    def misses(self) -> pd.DataFrame:
        """The rows of `paths` whose `in_time` is below `deadline_share`, in ascending order."""
        if self.network.in_time is None:
            raise InputError(
                "No deadline is set. Pass `deadline='5 ms'`, or give a traffic class a deadline."
            )
        late = self.paths[self.paths["in_time"] < self.deadline_share]
        return late.sort_values("in_time", kind="stable")

    @cached_property
    def elements(self) -> pd.DataFrame:
        """A row per link and then per node, with the mean times that a message spends there."""
        return self.provider.build_element_table()

    def with_network(self) -> pd.DataFrame:
        """Return `classes` with `id` renamed to `class`, and a last row "all" for the network."""
        tables = [self.classes, self.network_table.assign(id="all", example=[[]])]
        return pd.concat(tables, ignore_index=True).rename(columns={"id": "class"})

    def breakdown(
        self, source: str | None = None, target: str | None = None, *, class_id: int | None = None
    ) -> pd.DataFrame:
        """Decompose the mean delay of a path or of a path class by link and node.

        Args:
            source: The name of the path's first node. Default: None, with `class_id`.
            target: The name of the path's last node. Default: None, with `class_id`.
            class_id: An `id` in `classes`. Default: None, with `source` and `target`.
        """
        if source is not None and target is not None and class_id is None:
            return self.breakdown_of(find_demands(self.study, source, target))
        if source is target is None and class_id and 1 <= class_id <= len(self.classes):
            return self.provider.build_class_breakdown(class_id, self.classes["mean"][class_id - 1])
        raise InputError(
            f"Got source={source!r}, target={target!r} and class_id={class_id!r}. Give either a "
            f"source and a target, or a path class from 1 to {len(self.classes)}."
        )

    def breakdown_of(self, demands: IntArray) -> pd.DataFrame:
        """Decompose by link and node the mean delay of `demands`, row indices in `paths`."""
        return self.provider.build_path_breakdown(demands)

    def tail(self, source: str | None = None, target: str | None = None) -> pd.DataFrame:
        """Tabulate the delay percentiles from p1 to p99.9, or to the furthest of `percentiles`.

        The table has a row per traffic class and level.

        Args:
            source: The name of a path's first node. Default: None, for the whole network.
            target: The name of that path's last node. Default: None.
        """
        if source is None and target is None:
            return self.provider.build_tail_table(None)
        return self.provider.build_tail_table(find_demands(self.study, str(source), str(target)))

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document, with None for each value that has too little data."""
        document: dict[str, Any] = {"network": self.network.to_dict()}
        document["traffic"] = [
            self._build_record(row, "traffic", "paths", "traffic_share")
            for row in self.traffic.to_dict("records")
        ]
        document["classes"] = [
            {"id": row["id"], "hops": [row["least_hops"], row["most_hops"]]}
            | self._build_record(row, "paths", "traffic", "traffic_share", "example")
            for row in self.classes.to_dict("records")
        ]
        if len(self.named):
            document["paths"] = [
                {**row, "elements": self.breakdown_of(np.array([demand])).to_dict("records")}
                for demand, row in self.named.to_dict("index").items()
            ]
        if self.network.in_time:
            columns = ["source", "target", "traffic", *get_interval_columns("in_time"), "name"]
            misses = self.misses.filter(columns)
            document["misses"] = {
                "share": self.deadline_share,
                "count": len(misses),
                "worst": misses.head(_MAX_LISTED_MISSES).to_dict("records"),
            }
        document |= {"assumptions": self.assumptions, "run": asdict(self.run)}
        return replace_nan_with_none(document)

    def build_view(self) -> RenderableType:
        return render_result(self)

    def _build_record(self, row: dict[str, Any], *keys: str) -> dict[str, Any]:
        return {key: row[key] for key in keys} | Metrics.from_row(row, self.metrics).to_dict()
