"""`size`: the cheapest link capacities, from a list of modules, that meet an objective."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
from rich.console import RenderableType

from netstrata.common.arguments import require_integer
from netstrata.common.arrays import IntArray
from netstrata.common.errors import InputError
from netstrata.design.catalogue import Catalogue, Modules, build_catalogue
from netstrata.design.design_result import DesignResult, convert_to_records
from netstrata.design.growth import compute_max_loads
from netstrata.design.objectives import (
    ObjectiveCheck,
    ServiceLevelObjective,
    TargetKeywords,
    parse_objective,
)
from netstrata.design.proposals import DesignProposer
from netstrata.design.rendering.growth import build_trial_table, format_checks
from netstrata.design.rendering.sizing import build_link_tables, format_price, summarize_sizing
from netstrata.design.run_series import RunSeries
from netstrata.formatting.tables import escape_text
from netstrata.network.routed_network import route_study
from netstrata.network.study import Study
from netstrata.network.topology import require_study
from netstrata.results.result import Result

# The values of the column `design` in `Sizing.trials`.
_SQUARE_ROOT = "square root"
_UNIFORM = "all alike"
_IMPROVED = "improved"
_CONFIRMATION = "confirmation"
_MAX_PROPOSALS = 10
_MAX_IGNORED_SAVING = 0.01  # A design must save this fraction, or the precision, to be estimated.


@dataclass(frozen=True, eq=False, repr=False)
class Sizing(DesignResult):
    """The result of `size`.

    Attributes:
        study: The study with the chosen capacities.
        objective: The target.
        links: One row per duplex link, with its modules and their price.
        result: The estimate of `study` with an independent seed.
        checks: The metrics of `result` beside their limits.
        trials: One row per estimated design, in order.
    """

    study: Study
    objective: ServiceLevelObjective
    links: pd.DataFrame
    result: Result
    checks: pd.DataFrame
    trials: pd.DataFrame

    @property
    def cost(self) -> float:
        """The total price of the design."""
        return float(self.links["price"].sum())

    @property
    def baselines(self) -> dict[str, float]:
        """The lowest cost at which each baseline rule meets the target, or NaN."""
        min_costs = self.trials[self.trials["met"]].groupby("design")["cost"].min()
        return {rule: float(min_costs.get(rule, np.nan)) for rule in (_SQUARE_ROOT, _UNIFORM)}

    def _serialize_fields(self) -> dict[str, Any]:
        return {
            "target": self.objective.to_dict(),
            "cost": self.cost,
            "baselines": {rule.replace(" ", "_"): cost for rule, cost in self.baselines.items()},
            "links": self.links.to_dict("records"),
            "network": self.result.network.to_dict(),
            "checks": convert_to_records(self.checks),
            "trials": convert_to_records(self.trials),
        }

    def _render_body(self) -> list[RenderableType]:
        trials = self.trials
        key_columns = {"<design": trials["design"], "cost": trials["cost"].map(format_price)}
        summary = summarize_sizing(self.cost, self.baselines, str(self.objective))
        return [
            build_trial_table(trials, self.objective.limits, key_columns),
            *build_link_tables(self.links),
            *map(escape_text, [summary, *format_checks(self.checks), ""]),
        ]


def size(
    study: Study,
    modules: Modules,
    *,
    per_link: int = 1,
    keep: bool = False,
    **keywords: Unpack[TargetKeywords],
) -> Sizing:
    """Choose the cheapest modules for every link, equal in both directions, that meet a target.

    Args:
        study: The network and its demands.
        modules: Price by capacity in bit/s, as in `{"10 Gb/s": 4, "40 Gb/s": "9 + 0.01/km"}`.
        per_link: Maximum number of modules on one link. Default: 1.
        keep: Let a link keep its capacity at no cost. Default: False.
        **keywords: Those of `headroom`: a target such as `p99="5 ms"`, `max_load`, and those of
            `estimate`.
    """
    require_integer("per_link", per_link, 1)
    runs = RunSeries(keywords, TargetKeywords)
    objective = parse_objective(require_study(study), keywords)
    network = route_study(study)
    max_loads = compute_max_loads(network, keywords.get("max_load"))
    catalogue = build_catalogue(network, modules, per_link, keep, max_loads)

    search = _DesignSearch(
        catalogue, objective, runs, DesignProposer(network, catalogue, objective)
    )
    search.evaluate_baselines()
    search.refine_design()
    design, check, result = search.confirm_design()
    return Sizing(
        study=result.study,
        objective=objective,
        links=_tabulate_links(catalogue, design),
        result=result,
        checks=check.table,
        trials=pd.DataFrame(search.rows),
        assumptions=list(result.study.assumptions),
        run=runs.build_run_record([result.run.precision_reached]),
    )


class _Trial(NamedTuple):
    design: IntArray
    cost: float
    check: ObjectiveCheck


class _DesignSearch:
    """Estimates designs, and keeps the incumbent: the cheapest that meets the objective."""

    def __init__(
        self,
        catalogue: Catalogue,
        objective: ServiceLevelObjective,
        runs: RunSeries,
        proposer: DesignProposer,
    ) -> None:
        self._proposer = proposer
        self._catalogue = catalogue
        self._objective = objective
        self._runs = runs
        self._resolution = 1 + min(runs.options.precision, _MAX_IGNORED_SAVING)
        self._trials: dict[bytes, _Trial] = {}
        self._incumbent: tuple[_Trial, Result] | None = None
        self._predict_is_met: Callable[[IntArray], bool] = lambda design: True
        self.rows: list[dict[str, Any]] = []

    def evaluate_baselines(self) -> None:
        """Find the smallest square-root design and uniform design that meet the objective."""
        catalogue = self._catalogue
        check = self._check_design(_SQUARE_ROOT, catalogue.largest_design, is_exploratory=True)
        if not check.is_met:
            raise self._build_infeasibility_error(check)
        multipliers, spare = catalogue.compute_square_root_assignment()

        def build_square_root_design(index: int) -> IntArray:
            return catalogue.select_cheapest_design(catalogue.flow + multipliers[index] * spare)

        self._search_designs(_SQUARE_ROOT, len(multipliers), build_square_root_design)
        uniform_designs = catalogue.list_uniform_designs()
        self._search_designs(_UNIFORM, len(uniform_designs), uniform_designs.__getitem__)

    def refine_design(self) -> None:
        """Estimate the proposed designs until one repeats or is no cheaper."""
        assert self._incumbent
        trial, result = self._incumbent
        proposed = set()
        for _ in range(_MAX_PROPOSALS):
            design = self._proposer.propose_design(trial.design, result, trial.check.is_met)
            if design is None or design.tobytes() in proposed:
                return
            if (
                self._catalogue.get_prices(design).sum() * self._resolution
                >= self._incumbent[0].cost
            ):
                return
            proposed.add(design.tobytes())
            trial, result = self._estimate_design(design)
            self._record_trial(_IMPROVED, trial)

    def confirm_design(self) -> tuple[IntArray, ObjectiveCheck, Result]:
        """Find the cheapest design that passes again on a new seed, against selection bias."""
        feasible = (trial for trial in self._trials.values() if trial.check.is_met)
        for offset, trial in enumerate(sorted(feasible, key=lambda trial: trial.cost), 1):
            study = self._catalogue.build_study(trial.design)
            result = self._runs.estimate_study(study, seed_offset=offset)
            check = self._objective.check_result(result)
            self._record_trial(_CONFIRMATION, trial._replace(check=check))
            if check.is_met:
                return trial.design, check, result
        raise self._build_infeasibility_error(check)

    def _search_designs(self, rule: str, count: int, get_design: Callable[[int], IntArray]) -> None:
        """Search `count` designs of ascending capacity for the first that meets the objective.

        Each trial is at the boundary that the last estimate predicts, but at least a step in cost
        from both ends of the bracket. The step is the resolution, and doubles with each repeated
        outcome. The search ends when the untried designs would save less than the resolution.
        """

        def get_cost(index: int) -> float:
            return float(self._catalogue.get_prices(get_design(index)).sum())

        def find_index(predicate: Callable[[int], bool]) -> int:
            return first + bisect_left(range(first, stop), True, key=predicate)

        def find_cost(cost: float) -> int:
            return find_index(lambda index: get_cost(index) >= cost)

        first = 0  # The undecided designs are from `first` to `stop` - 1.
        stop = count
        outcomes: list[bool] = []
        step = self._resolution
        while first < stop:
            low = get_cost(first - 1) if first else 0
            high = get_cost(stop) if stop < count else np.inf
            if find_cost(high / self._resolution) == first or high < low * self._resolution**2:
                return
            step = min(step, (high / low) ** 0.5) if low else step
            index = find_index(lambda index: self._predict_is_met(get_design(index)))
            index = max(min(max(index, find_cost(low * step)), find_cost(high / step) - 1), first)
            is_exploratory = not outcomes or rule == _UNIFORM
            is_met = self._check_design(rule, get_design(index), is_exploratory).is_met
            is_repeated = len(outcomes) > 1 and outcomes[-1] == is_met
            step = min(step**2, 2) if is_repeated else self._resolution
            outcomes.append(is_met)
            if is_met:
                stop = index
            else:
                first = index + 1

    def _check_design(self, rule: str, design: IntArray, is_exploratory: bool) -> ObjectiveCheck:
        trial = self._trials.get(design.tobytes())
        if not trial:
            trial, result = self._estimate_design(design, is_exploratory)
            self._predict_is_met = self._proposer.build_predictor(design, result)
        self._record_trial(rule, trial)
        return trial.check

    def _estimate_design(
        self, design: IntArray, is_exploratory: bool = False
    ) -> tuple[_Trial, Result]:
        study = self._catalogue.build_study(design)
        screened = self._objective.screen_study(study, self._runs) if is_exploratory else None
        if screened and not screened[0].is_conclusive:
            screened = None
        check, result = screened or self._objective.evaluate_study(
            study, self._runs, is_candidate=True
        )
        trial = _Trial(design, float(self._catalogue.get_prices(design).sum()), check)
        self._trials[design.tobytes()] = trial
        if check.is_met and not (self._incumbent and self._incumbent[0].cost <= trial.cost):
            self._incumbent = (trial, result)
        return trial, result

    def _record_trial(self, rule: str, trial: _Trial) -> None:
        row = {"design": rule, "cost": trial.cost, **trial.check.to_row()}
        if row not in self.rows:
            self.rows.append(row)

    def _build_infeasibility_error(self, check: ObjectiveCheck) -> InputError:
        return InputError(
            f"Even the highest capacity on every link does not show {self._objective}:\n  "
            + "\n  ".join(format_checks(check.table))
            + "\nAdd a larger module, raise `per_link`, or relax the target."
        )


def _tabulate_links(catalogue: Catalogue, design: IntArray) -> pd.DataFrame:
    links = catalogue.study.links
    node_names = np.array(catalogue.study.nodes.name, object)
    forward_links = np.unique(catalogue.duplex_index, return_index=True)[1]
    capacity = catalogue.get_capacities(design)[forward_links]
    return pd.DataFrame(
        {
            "source": node_names[links.source[forward_links]],
            "target": node_names[links.target[forward_links]],
            "rate": catalogue.flow,
            "old_capacity": links.capacity[forward_links],
            "capacity": capacity,
            "modules": np.array(catalogue.names, object)[design],
            "price": catalogue.get_prices(design),
            "load": catalogue.flow / capacity,
        }
    )
