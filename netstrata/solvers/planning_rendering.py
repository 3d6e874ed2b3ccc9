"""Render an execution plan: each worker's part of the first round, and the predicted time."""

from typing import Protocol

import pandas as pd
from rich.console import Group, RenderableType

from netstrata.formatting.tables import build_table, escape_text


class ExecutionPlanData(Protocol):
    """The members of an `ExecutionPlan` that rendering reads."""

    @property
    def workers(self) -> pd.DataFrame: ...
    @property
    def predicted_seconds(self) -> float: ...
    @property
    def budget_seconds(self) -> float | None: ...


def render_execution_plan(plan: ExecutionPlanData) -> RenderableType:
    """Render the task placement and the predicted times of `plan`."""
    rows = [
        [
            row["name"],
            row["threads"],
            f"{row['speed'] / 1e6:.1f}",
            row["tasks"],
            f"{row['message_hops'] / 1e6:.1f}",
            f"{row['seconds']:.2f}",
        ]
        for row in plan.workers.to_dict("records")
    ]
    title = "Placement: work in millions of packet-hops; speed is work per thread and second"
    table = build_table(title, ["<worker", "threads", "speed", "tasks", "work", "seconds"], rows)
    prediction = f"Predicted time: {plan.predicted_seconds:.2f} s"
    if plan.budget_seconds is None:
        return Group(table, escape_text(f"{prediction}."))
    budget = f"The whole budget would take {plan.budget_seconds:.1f} s."
    later_rounds = escape_text(f"Later rounds depend on its results. {budget}")
    return Group(table, escape_text(f"{prediction} for the first round."), later_rounds)
