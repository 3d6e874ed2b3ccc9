"""`headroom`: the largest growth of all demands that still meets an objective."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
from rich.console import RenderableType

from netstrata.common.arrays import FloatArray
from netstrata.design.design_result import DesignResult, convert_to_records
from netstrata.design.edits import scale_demands
from netstrata.design.objectives import (
    IntervalSuffix,
    ObjectiveCheck,
    ServiceLevelObjective,
    TargetKeywords,
    parse_objective,
)
from netstrata.design.rendering.growth import build_trial_table, format_checks, summarize_headroom
from netstrata.design.run_series import RunSeries
from netstrata.formatting.tables import escape_text
from netstrata.io.schema import NUMERIC_FIELDS
from netstrata.network.routed_network import RoutedNetwork, route_study
from netstrata.network.study import Study
from netstrata.network.topology import require_study
from netstrata.results.metrics import Interval
from netstrata.results.result import Result

_MIN_LOAD = 0.01
_MAX_LOSSLESS_LOAD = 0.99
_MAX_LOSSY_LOAD = 2.0  # The default for a finite buffer, which drops the excess.
_MAX_INITIAL_LOAD = 0.8  # Higher loads are slow to simulate.
_EXPANSION_FACTOR = 4  # On the load odds, per trial, until the limit is bracketed.
_MAX_TRIALS = 20
_MIN_UPPER_BRACKET_RATIO = 0.95  # Of a metric to its limit, in an inconclusive preliminary trial.
_FULL_TO_PRELIMINARY_WIDTH = 0.5  # The typical ratio of their intervals; it only guides trials.
_MAX_INTERPOLATED_WIDTH = 6  # The widest bracket that ends the search, in units of the precision.


@dataclass(frozen=True, eq=False, repr=False)
class Headroom(DesignResult):
    """The result of `headroom`.

    Attributes:
        objective: The target.
        growth: The factor on all demands at which the target is just met. `low` is shown to meet
            it and `high` to miss it. All are NaN if no factor meets it, and `high` is NaN if no
            factor up to `max_load` is shown to miss it.
        result: The estimate at `growth.low`, or else at the smallest factor tried.
        checks: The metrics of `result` beside their limits.
        trials: One row per estimated factor.
    """

    objective: ServiceLevelObjective
    growth: Interval
    result: Result
    checks: pd.DataFrame
    trials: pd.DataFrame

    @property
    def bottleneck(self) -> str:
        """The element with the most waiting in `result`."""
        elements = self.result.elements
        return str(elements["element"][elements["blame"].idxmax()])

    @property
    def summary(self) -> str:
        """The outcome, as a few sentences."""
        return summarize_headroom(self.growth, self.trials, str(self.objective), self.bottleneck)

    def _serialize_fields(self) -> dict[str, Any]:
        return {
            "target": self.objective.to_dict(),
            "growth": None if math.isnan(self.growth.value) else asdict(self.growth),
            "bottleneck": self.bottleneck,
            "checks": convert_to_records(self.checks),
            "trials": convert_to_records(self.trials),
        }

    def _render_body(self) -> list[RenderableType]:
        key_columns = {"growth": self.trials["growth"].map("{:.4g}".format)}
        table = build_trial_table(self.trials, self.objective.limits, key_columns)
        return [table, *map(escape_text, [self.summary, *format_checks(self.checks), ""])]


def headroom(study: Study, **keywords: Unpack[TargetKeywords]) -> Headroom:
    """Find the factor by which all demands can grow before a target is missed.

    Args:
        study: The network and its demands.
        mean: Limit on the mean delay, in seconds or as text such as "5 ms".
        p99: Limit on the 99th percentile of delay, in the same form.
        loss: Limit on the fraction of packets lost. At least one of the three is required.
        every_path: Apply the limits to each demand, not to their aggregate. Default: False.
        traffic: Apply the limits only to this traffic class. Default: all traffic.
        max_load: Highest load to try. Default: 0.99, or 2 at a buffer that drops.
        **keywords: Those of `estimate`. The factor is found to within `precision`.
    """
    runs = RunSeries(keywords, TargetKeywords)
    objective = parse_objective(require_study(study), keywords)
    search = _GrowthSearch(route_study(study), keywords.get("max_load"), runs.options.precision)
    checks = search.checks
    factor: float | None = search.initial_factor
    results: dict[float, Result] = {}  # Estimates are large, so only the best factor's is kept.
    while factor is not None:
        scaled = scale_demands(study, factor)
        screened = objective.screen_study(scaled, runs) if search.is_exploratory(factor) else None
        if screened and not search.is_informative(screened[0]):
            screened = None
        check, result = screened or objective.evaluate_study(scaled, runs)
        search.add_check(factor, check, is_preliminary=bool(screened))
        if factor == search.best_factor and not screened:
            results = {factor: result}
        factor = search.choose_next_factor() if len(checks) < _MAX_TRIALS else None
        if factor is None and search.best_factor not in results:
            factor = search.best_factor  # The result must be a full estimate.
    return Headroom(
        objective=objective,
        growth=search.compute_growth_interval(),
        result=results[search.best_factor],
        checks=checks[search.best_factor].table,
        trials=pd.DataFrame({"growth": key, **checks[key].to_row()} for key in sorted(checks)),
        assumptions=list(study.assumptions),
        run=runs.build_run_record(search.list_undecided_precisions()),
    )


def compute_max_loads(network: RoutedNetwork, max_load: float | str | None) -> FloatArray:
    """Compute the highest load to try at each element of `network`, given the option `max_load`."""
    limit = _MAX_LOSSY_LOAD
    if max_load is not None:
        limit = NUMERIC_FIELDS["load"].parse_value(max_load, "`max_load`")
    is_lossy = network.elements.has_finite_buffer & ~network.elements.retry.any()
    return np.where(is_lossy, limit, min(limit, _MAX_LOSSLESS_LOAD))


class _GrowthSearch:
    """A bracketing root search for the growth factor: regula falsi, safeguarded by bisection.

    It interpolates in the load odds, load / (1 - load), in which a queue's delay is linear.
    """

    def __init__(
        self, network: RoutedNetwork, max_load: float | str | None, precision: float
    ) -> None:
        self.checks: dict[float, ObjectiveCheck] = {}
        self._is_preliminary: dict[float, bool] = {}
        self._resolution = 1 + precision
        peak_load = network.loads.max()
        self._max_factor = float(1 / (network.loads / compute_max_loads(network, max_load)).max())
        self._min_factor = min(float(_MIN_LOAD / peak_load), self._max_factor)
        self._saturation_factor = max(1 / peak_load, self._max_factor / _MAX_LOSSLESS_LOAD)
        self.initial_factor = self._clip_factor(min(1, _MAX_INITIAL_LOAD / peak_load))

    @property
    def best_factor(self) -> float:
        """The largest factor that meets the objective, or else the smallest tried."""
        factors = (factor for factor, check in self.checks.items() if check.is_met)
        return max(factors, default=min(self.checks))

    def add_check(self, factor: float, check: ObjectiveCheck, is_preliminary: bool) -> None:
        """Record the trial of `factor`."""
        self.checks[factor] = check
        self._is_preliminary[factor] = is_preliminary

    def is_exploratory(self, factor: float) -> bool:
        """Return whether `factor` is a guess, which is unlikely to be near the limit."""
        low, unmet, _ = self._find_bracket()
        return factor not in self.checks and (math.isnan(low) or math.isnan(unmet))

    def is_informative(self, check: ObjectiveCheck) -> bool:
        """Return whether a preliminary `check` is conclusive, or can serve as an upper bracket."""
        has_lower_bracket = any(each.is_met for each in self.checks.values())
        is_near_limit = check.compute_limit_ratio() > _MIN_UPPER_BRACKET_RATIO
        return check.is_conclusive or (has_lower_bracket and is_near_limit)

    def list_undecided_precisions(self) -> list[float]:
        """List the `undecided_precision` of the full estimates."""
        factors = (factor for factor in self.checks if not self._is_preliminary[factor])
        return [self.checks[factor].undecided_precision for factor in factors]

    def choose_next_factor(self) -> float | None:
        """Return the factor to estimate next, or None if the search is complete."""
        low, unmet, high = self._find_bracket()
        if math.isnan(low):
            can_fall = unmet > self._min_factor
            return self._scale_odds(unmet, 1 / _EXPANSION_FACTOR) if can_fall else None
        if math.isnan(unmet):
            return self._scale_odds(low, _EXPANSION_FACTOR) if low < self._max_factor else None
        if unmet > low * self._resolution:
            root = self._interpolate_root(low, unmet, "_high", is_logarithmic=True)
            if root > low * self._resolution:
                return self._shrink_bracket(low, unmet)
            # The root is interpolated to be near `low`, which only a narrow bracket makes reliable.
            max_unmet = low * self._resolution**_MAX_INTERPOLATED_WIDTH
            if unmet > max_unmet:
                predicted = max(self._predict_violation(low, unmet), low * self._resolution)
                return min(predicted, max_unmet / self._resolution)
        elif self._is_preliminary[unmet] and not self.checks[unmet].is_violated:
            return unmet  # A full estimate may show that it is met.
        # Only a conclusive violation is missing. Look for it past the inconclusive factors.
        inconclusive = max(factor for factor in self.checks if not factor >= high)
        ends = (min(self.checks), inconclusive) if math.isnan(high) else (inconclusive, high)
        predicted = self._predict_violation(*ends)
        min_step = max((inconclusive / low) ** 0.25, self._resolution)
        candidate = min(max(predicted, inconclusive * min_step), self._max_factor)
        is_useful = inconclusive < candidate and not candidate * self._resolution >= high
        return candidate if is_useful else None

    def compute_growth_interval(self) -> Interval:
        """Compute the factor at which the estimate crosses its limit, within its bracket."""
        low, _, high = self._find_bracket()
        if math.isnan(low):
            return Interval(math.nan, math.nan, math.nan)
        exceeding = [
            factor
            for factor, check in self.checks.items()
            if factor > low and check.compute_limit_ratio() > 1
        ]
        if not exceeding:
            return Interval(max(self.checks), low, high)
        upper = min(exceeding)
        lower = max(factor for factor in self.checks if factor < upper)
        return Interval(self._interpolate_root(lower, upper, ""), low, high)

    def _find_bracket(self) -> tuple[float, float, float]:
        """Find the largest factor that is met, the next tried and the next violated; or NaN."""
        low = max((key for key, check in self.checks.items() if check.is_met), default=math.nan)
        larger = [factor for factor in self.checks if not factor <= low]
        violated = [factor for factor in larger if self.checks[factor].is_violated]
        return low, min(larger, default=math.nan), min(violated, default=math.nan)

    def _shrink_bracket(self, lower: float, upper: float) -> float:
        """Step just below the interpolated root, or bisect after three outcomes on one side."""
        outcomes = [check.is_met for check in self.checks.values()][-3:]
        midpoint = math.sqrt(lower * upper)
        if len(outcomes) == 3 and len(set(outcomes)) == 1:
            return midpoint
        offset = self._resolution**0.45
        root = self._interpolate_root(lower, upper, "_high")
        candidate = root / offset
        return float(np.clip(candidate, lower * offset, upper / offset))

    def _interpolate_root(
        self, lower: float, upper: float, suffix: IntervalSuffix, is_logarithmic: bool = False
    ) -> float:
        """Interpolate the limit ratio at `suffix`, or its logarithm, which gives a larger root."""
        ratios = self._predict_ratios(lower, upper, suffix)
        excess = np.log(ratios) if is_logarithmic else ratios - 1
        return self._to_factor(np.interp(0, excess, [self._to_odds(lower), self._to_odds(upper)]))

    def _predict_violation(self, lower: float, upper: float) -> float:
        """Predict a factor just past the first conclusive violation, on the trials' secant."""
        first, second = self._predict_ratios(lower, upper, "_low")
        odds = self._to_odds(upper)
        root = _EXPANSION_FACTOR * odds
        if second > first:
            root = min(odds + (1 - second) / (second - first) * (odds - self._to_odds(lower)), root)
        return self._to_factor(max(root, 0)) * self._resolution**0.45

    def _predict_ratios(self, lower: float, upper: float, suffix: IntervalSuffix) -> FloatArray:
        """Predict the limit ratios at `suffix` that full estimates of two tried factors give."""
        ratios = []
        for factor in (lower, upper):
            value, end = (
                min(self.checks[factor].compute_limit_ratio(each), 1e9) for each in ("", suffix)
            )
            width_factor = _FULL_TO_PRELIMINARY_WIDTH if self._is_preliminary[factor] else 1
            ratios.append(value + width_factor * (end - value))
        return np.maximum(ratios, 1e-9)

    def _scale_odds(self, factor: float, multiplier: float) -> float:
        return self._clip_factor(self._to_factor(self._to_odds(factor) * multiplier))

    def _clip_factor(self, factor: float) -> float:
        return float(np.clip(factor, self._min_factor, self._max_factor))

    def _to_odds(self, factor: float) -> float:
        return factor / (self._saturation_factor - factor)

    def _to_factor(self, odds: float) -> float:
        return float(self._saturation_factor * odds / (1 + odds))
