"""`sweep`: an estimate for each value of one setting."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Unpack

import pandas as pd
from rich.console import RenderableType

from netstrata.common.errors import InputError
from netstrata.common.text import quote_value
from netstrata.design.design_result import DesignResult, convert_to_records
from netstrata.design.rendering.growth import build_sweep_table, format_setting_value
from netstrata.design.run_series import RunSeries, classify_stability, is_stable
from netstrata.design.settings import SETTINGS, Setting
from netstrata.io.schema import read_choice
from netstrata.network.routed_network import route_study
from netstrata.network.study import Study
from netstrata.network.topology import require_study
from netstrata.results.metrics import (
    METRIC_NAMES,
    get_interval_columns,
    list_metric_columns,
    order_columns,
    select_metrics,
)
from netstrata.results.rendering import build_percentile_tables
from netstrata.solvers.options import EstimateKeywords

MAX_SWEEP_VALUES = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(DesignResult):
    """The result of `sweep`.

    Attributes:
        study: The study before the setting is applied.
        setting: Name of the setting, or "value" for a function.
        points: One row per value. Its metrics are NaN if it has no steady state.
    """

    study: Study
    setting: str
    points: pd.DataFrame

    def _serialize_fields(self) -> dict[str, Any]:
        return {"setting": self.setting, "points": convert_to_records(self.points)}

    def _render_body(self) -> list[RenderableType]:
        names = [name for name in list_metric_columns(self.points) if name not in METRIC_NAMES]
        rows = self.points.assign(label=self.points["value"].map(format_setting_value))
        return [
            build_sweep_table(self.points, self.setting, self.study.name),
            *build_percentile_tables(rows, self.setting, names),
        ]


def sweep(
    study: Study,
    setting: str | Setting,
    values: Iterable[Any],
    **keywords: Unpack[EstimateKeywords],
) -> Sweep:
    """Estimate a study at each value of a setting. An overloaded point is reported, not refused.

    Args:
        study: The network and its demands.
        setting: "load", "growth", "capacity", "delay", "buffer", "discipline", "routing", "size"
            or "burst", or a function of the study and a value that returns a study.
        values: From 1 to 1,000 values, in the setting's base unit or as strings with a unit.
        **keywords: Those of `estimate`.
    """
    return run_sweep(study, setting, values, RunSeries(keywords))


def run_sweep(
    study: Study,
    setting: str | Setting,
    values: Iterable[Any],
    runs: RunSeries,
    *,
    preliminary_metrics: tuple[str, ...] = (),
) -> Sweep:
    """Run `sweep` within `runs`. Given `preliminary_metrics`, try only those on a small budget."""
    values = _parse_values(values)
    name = "value" if callable(setting) else read_choice(setting, SETTINGS, "The setting")
    apply_setting = setting if callable(setting) else SETTINGS[name]
    # Every value is validated before the first run.
    variants = [require_study(apply_setting(require_study(study), value)) for value in values]
    rows = []
    precisions = []
    for value, variant in zip(values, variants, strict=True):
        network = route_study(variant)
        peak_load = float(network.loads.max())
        has_steady_state = is_stable(network)
        status = classify_stability(peak_load, has_steady_state)
        row = {"value": value, "status": status, "peak_load": peak_load}
        if has_steady_state:
            result = None
            if preliminary_metrics:
                result = runs.estimate_preliminarily(
                    variant, runs.options.precision, preliminary_metrics
                )
            result = result or runs.estimate_study(variant)
            row |= result.with_network().iloc[-1].to_dict()
            precisions.append(result.run.precision_reached)
        rows.append(row)
    metrics = select_metrics(runs.options.percentiles)
    metric_columns = (column for metric in metrics for column in get_interval_columns(metric.name))
    columns = ["value", "status", "peak_load", *metric_columns, "propagation", "kleinrock"]
    points = pd.DataFrame(rows, columns=order_columns(columns))
    if points["in_time"].isna().all():
        points = points.drop(columns=get_interval_columns("in_time"))
    run = runs.build_run_record(precisions)
    return Sweep(study, name, points, assumptions=list(study.assumptions), run=run)


def _parse_values(values: Iterable[Any]) -> list[Any]:
    """Return `values` as a list, converted to numbers if all are numeric strings."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"The values must be a list, as in [0.5, 0.7], not {quote_value(values)}.")
    values = list(values)
    if not 0 < len(values) <= MAX_SWEEP_VALUES:
        raise InputError(
            f"A sweep takes from 1 to {MAX_SWEEP_VALUES:,} values, not {len(values):,}."
        )
    with suppress(ValueError):
        if all(isinstance(value, str) for value in values):
            return pd.to_numeric(values).tolist()
    return values
