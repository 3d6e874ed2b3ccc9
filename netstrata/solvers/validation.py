"""`validate`: the estimate against the whole-network simulation, and against Kleinrock's model."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd
from rich.console import RenderableType

from netstrata.analysis.output.intervals import compute_t_critical_value
from netstrata.common.arrays import FloatArray
from netstrata.common.errors import InputError
from netstrata.common.numerics import divide_safely
from netstrata.formatting.tables import Renderable
from netstrata.network.routed_network import route_study
from netstrata.network.study import FIFO, Buffers, SizeDistribution, Study, TrafficClass
from netstrata.results.metrics import (
    get_interval_columns,
    list_added_percentiles,
    replace_nan_with_none,
)
from netstrata.results.result import Result
from netstrata.solvers.estimation import estimate
from netstrata.solvers.interruption import Interrupted
from netstrata.solvers.options import EstimateKeywords, SolverKeywords
from netstrata.solvers.simulation import simulate
from netstrata.solvers.validation_rendering import render_validation

# The probability that a correct estimate fails any comparison (Bonferroni correction).
FAMILY_WISE_ERROR_RATE = 0.01
# Kleinrock's model has no buffers, so an overloaded study is scaled down to this load.
_MAX_KLEINROCK_LOAD = 0.95
_COMPARED_METRICS = ("mean", "p99", "loss")


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Renderable):
    """The result of `validate`.

    Both tables have a row per path class, and then one for the network, whose `class` is "all".
    A `..._gap` column is a difference divided by its critical value; NaN if it is unknown.

    Attributes:
        estimate: The result of `estimate`.
        simulation: The result of `simulate`.
        classes: The mean, p99, loss and `percentiles` of both, and Kleinrock's formula.
        kleinrock_check: The estimated mean under Kleinrock's assumptions, and its exact value.
    """

    estimate: Result
    simulation: Result
    classes: pd.DataFrame
    kleinrock_check: pd.DataFrame

    @property
    def agrees(self) -> bool:
        """Whether no difference is significant."""
        return bool(self.classes["agrees"].all() and self.kleinrock_check["agrees"].all())

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form."""
        runs = {"estimate": asdict(self.estimate.run), "simulate": asdict(self.simulation.run)}
        return replace_nan_with_none(
            {
                "agrees": self.agrees,
                "classes": self.classes.to_dict("records"),
                "kleinrock_check": self.kleinrock_check.to_dict("records"),
                "assumptions": self.estimate.assumptions,
                "runs": runs,
            }
        )

    def build_view(self) -> RenderableType:
        return render_validation(self)


def validate(study: Study, **keywords: Unpack[EstimateKeywords]) -> Validation:
    """Test `estimate` against `simulate` and against Kleinrock's formula, by path class.

    Args:
        study: The network and its traffic, from `load`.
        **keywords: Those of `estimate`. Each of the three runs has the whole budget.
    """
    estimated = estimate(study, **keywords)
    shared = {
        key: value for key, value in keywords.items() if key in SolverKeywords.__annotations__
    }
    overrides: EstimateKeywords = {
        "resample_sizes": True,
        "paths": (),
        "deadline": None,
        "percentiles": (),
    }
    try:
        simulated = simulate(study, **cast(SolverKeywords, shared))
        kleinrock_estimate = estimate(_build_kleinrock_study(study), **keywords | overrides)
    except KeyboardInterrupt:
        raise Interrupted(estimated) from None
    return compare_results(estimated, simulated, kleinrock_estimate)


def compare_results(estimated: Result, simulated: Result, kleinrock_estimate: Result) -> Validation:
    """Test the differences between three results for significance.

    Args:
        estimated: The result of `estimate`.
        simulated: The result of `simulate` on the same study.
        kleinrock_estimate: The result of `estimate` under Kleinrock's assumptions.
    """
    estimates = estimated.with_network()
    measurements = simulated.with_network()
    mean_columns = get_interval_columns("mean")
    check = kleinrock_estimate.with_network()[["class", *mean_columns, "kleinrock"]].copy()
    percentiles = list_added_percentiles(estimated.metrics)
    comparison_count = (2 + len(percentiles) + estimates["loss"].any()) * len(estimates) + len(
        check
    )
    critical_value = compute_t_critical_value(1 - FAMILY_WISE_ERROR_RATE / comparison_count)
    bonferroni_factor = critical_value / compute_t_critical_value(estimated.run.confidence)

    classes = estimates[["class", "paths", "traffic_share"]].copy()
    for metric in (*_COMPARED_METRICS, *percentiles):
        columns = get_interval_columns(metric)
        for solver, table in (("estimate", estimates), ("simulate", measurements)):
            classes[[f"{solver}_{column}" for column in columns]] = table[columns]
        differences = _standardize_differences(estimates[columns], measurements[columns])
        classes[f"{metric}_gap"] = differences / bonferroni_factor
    if classes[["mean_gap", "p99_gap"]].isna().all(axis=None):
        raise InputError(
            f"{estimated.study.name}: nothing could be compared, as the whole-network run was too "
            "short to measure any delay. Raise `max_work` or `max_time`."
        )
    classes["kleinrock"] = estimates["kleinrock"]
    classes["agrees"] = ~(classes.filter(like="_gap").abs() > 1).any(axis=1)

    differences = _standardize_differences(check[mean_columns], check[["kleinrock"] * 3])
    check["mean_gap"] = differences / bonferroni_factor
    check["agrees"] = check["mean_gap"].abs() <= 1
    return Validation(estimated, simulated, classes, check)


def _standardize_differences(first: pd.DataFrame, second: pd.DataFrame) -> FloatArray:
    """Divide the differences of two tables of (value, low, high) by their half-widths."""
    first_value, first_low, first_high = first.to_numpy().T
    second_value, second_low, second_high = second.to_numpy().T
    difference = first_value - second_value
    above = np.hypot(first_value - first_low, second_high - second_value)
    below = np.hypot(first_high - first_value, second_value - second_low)
    return divide_safely(difference, np.where(difference > 0, above, below))


def _build_kleinrock_study(study: Study) -> Study:
    """Impose Poisson arrivals, exponential sizes of one mean, and stable unlimited FIFO queues."""
    network = route_study(study)
    link_count = len(study.links.source)
    ideal = replace(
        study,
        links=replace(
            study.links,
            buffers=Buffers.create_unlimited(link_count),
            discipline=np.full_like(study.links.discipline, FIFO),
            queue_weights=np.ones((link_count, 1)),
            # Bundles remain: a random split among M/M/1 members keeps the formula exact.
            loss=np.zeros(link_count),
            overhead=np.zeros(link_count),
            buffer_time=np.full(link_count, np.nan),
        ),
        nodes=replace(study.nodes, buffers=Buffers.create_unlimited(len(study.nodes.name))),
        demands=replace(study.demands, traffic=np.zeros_like(study.demands.traffic)),
        traffic=(TrafficClass("default", SizeDistribution("exponential", (network.mean_size,))),),
    )
    scale = min(1, min(network.loads.max(), _MAX_KLEINROCK_LOAD) / route_study(ideal).loads.max())
    return replace(ideal, demands=replace(ideal.demands, rate=ideal.demands.rate * scale))
