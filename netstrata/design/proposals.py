"""The cheapest design that is predicted to meet an objective, by mixed-integer programming.

Routes do not depend on capacities, so in the analytic model a path's mean delay, and its loss, is
a sum of one term per link that depends only on that link's option. The estimate of one design
calibrates these sums: it corrects each element's waiting time, and gives each metric's intercept
and slope. Path constraints are generated lazily, once a solution violates them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.numerics import divide_safely
from netstrata.design.catalogue import Catalogue
from netstrata.design.objectives import ServiceLevelObjective
from netstrata.network.routed_network import RoutedNetwork, route_study
from netstrata.results.result import Result

_MAX_CORRECTION = 5  # The largest factor on an analytic value, in either direction.
_MARGIN = 0.5  # In upper half-widths of the interval, so that a design passes its confirmation.
# The optimizer exploits the model's errors, so proposals could keep failing narrowly. Each
# consecutive failure beyond this count multiplies the bounds by _TIGHTENING_FACTOR.
_MAX_UNPENALIZED_FAILURES = 3
_TIGHTENING_FACTOR = 0.96
_MAX_PATHS_PER_ITERATION = 50
_MAX_ITERATIONS = 12
_MILP_OPTIONS = {"mip_rel_gap": 1e-3, "node_limit": 2000}
_NON_TAIL_WEIGHT = 0.1  # The weight in an aggregate p99 of the paths that are far below it.


@dataclass(frozen=True, eq=False)
class _Constraint:
    """Upper bounds on sums of per-ingress terms.

    Attributes:
        terms: Delay or loss, by option and ingress.
        bounds: One bound for the aggregate, or one per demand.
        visits: Weight of each ingress in the aggregate, or None for bounds per demand.
    """

    terms: FloatArray
    bounds: FloatArray
    visits: FloatArray | None


class DesignProposer:
    """Proposes designs, and accumulates the constraints of those that failed."""

    def __init__(
        self, network: RoutedNetwork, catalogue: Catalogue, objective: ServiceLevelObjective
    ) -> None:
        self._network = network
        self._catalogue = catalogue
        self._objective = objective
        # All nodes share one extra duplex index, which has no decision variable.
        duplex_count = len(catalogue.flow)
        node_index = np.full(len(network.study.nodes.name), duplex_count)
        element_index = np.concatenate([catalogue.duplex_index, node_index])
        self._duplex_index = element_index[network.ingresses.element]
        identity = sparse.csr_array(sparse.eye_array(duplex_count + 1, duplex_count))
        self._duplex_incidence = identity[self._duplex_index]
        terms = np.stack(list(self._iter_analytic_terms()), axis=1)
        self._service_times, self._waits, self._blocking = terms
        self._cuts: list[_Constraint] = []
        self._failure_count = 0

    def propose_design(self, design: IntArray, result: Result, is_met: bool) -> IntArray | None:
        """Return the next design to estimate, or None if the program is infeasible.

        Args:
            design: The latest design.
            result: Its estimate.
            is_met: Whether it met the objective. If not, its constraints stay in force.
        """
        constraints = [*self._cuts, *self._iter_constraints(design, result)]
        if not is_met:
            self._cuts = constraints
        self._failure_count = 0 if is_met else self._failure_count + 1
        factor = _TIGHTENING_FACTOR ** max(self._failure_count - _MAX_UNPENALIZED_FAILURES, 0)
        constraints = [replace(each, bounds=factor * each.bounds) for each in constraints]
        proposal = self._catalogue.select_cheapest_design(self._catalogue.flow)
        rows: list[LinearConstraint] = []
        for _ in range(_MAX_ITERATIONS):
            violated = [
                row for each in constraints if (row := self._find_violation(each, proposal))
            ]
            if not violated:
                break
            rows += violated
            if (solution := self._solve_program(rows)) is None:
                return None
            proposal = solution
        return proposal

    def build_predictor(self, design: IntArray, result: Result) -> Callable[[IntArray], bool]:
        """Return a test of whether a design meets the objective, given `result` of `design`."""
        constraints = list(self._iter_constraints(design, result, margin=0))
        return lambda other: all(
            self._compute_ratios(each, other).max() <= 1 for each in constraints
        )

    def _iter_analytic_terms(self) -> Iterator[FloatArray]:
        """Yield, per option, each ingress's service time, waiting time and blocking probability."""
        catalogue = self._catalogue
        largest = catalogue.largest_design
        for option, is_feasible in enumerate(catalogue.is_feasible):
            offered = route_study(catalogue.build_study(np.where(is_feasible, option, largest)))
            network, model = solve_reduced_load_fixed_point(offered)
            terms = (network.mean_service_times, model.mean_waits, model.blocking_probability)
            yield np.array([term[self._network.ingresses.element_class_index] for term in terms])

    def _select_terms(self, terms: FloatArray, design: IntArray) -> FloatArray:
        return terms[np.append(design, 0)[self._duplex_index], np.arange(terms.shape[1])]

    def _calibrate_delays(self, design: IntArray, result: Result) -> FloatArray:
        """Return the delay by option and ingress, with waiting times scaled to match `result`."""
        network = self._network
        waits = self._select_terms(self._waits, design)
        analytic = network.sum_by_element(network.ingresses.rate * waits).sum(axis=1)
        measured = result.elements["wait"].fillna(0).to_numpy() * network.arrival_rates.sum(axis=1)
        correction = np.nan_to_num(_clip_correction(divide_safely(measured, analytic)), nan=1)
        return self._service_times + self._waits * correction[network.ingresses.element]

    def _iter_constraints(
        self, design: IntArray, result: Result, margin: float = _MARGIN
    ) -> Iterator[_Constraint]:
        """Yield a constraint for each limit, linearized at `design` and its `result`."""
        network = self._network
        delays = self._calibrate_delays(design, result)
        rows = self._objective.select_rows(result)
        for metric, limit in self._objective.limits.items():
            terms = self._blocking if metric == "loss" else delays
            value = rows[metric].fillna(limit).to_numpy()
            high = rows[f"{metric}_high"].fillna(limit).to_numpy()
            current = self._select_terms(terms, design)
            path_totals = network.sum_along_paths(current)
            if self._objective.every_path:
                visits = None
                propagation = network.propagation[rows.index]
                total = path_totals[rows.index]
            else:
                visits, propagation = self._weight_ingresses(metric, value[0], path_totals)
                total = np.array([visits @ current])
            if metric == "loss":
                slope = _clip_correction(value / (total + 1e-30))
            else:
                slope = np.maximum((value - propagation) / total, 1 / _MAX_CORRECTION)
            slack = limit - high - margin * np.minimum(high - value, np.abs(limit - high))
            # The linearization is local, so a bound stays above a fraction of the current total.
            bounds = np.maximum(total + slack / slope, total / _MAX_CORRECTION**2)
            if self._objective.every_path:
                demand_bounds = np.full(len(path_totals), np.inf)
                demand_bounds[rows.index] = np.where(np.isnan(bounds), np.inf, bounds)
                bounds = demand_bounds
            yield _Constraint(terms, np.maximum(bounds, 1e-30), visits)

    def _weight_ingresses(
        self, metric: str, value: float, path_totals: FloatArray
    ) -> tuple[FloatArray, float]:
        """Return each ingress's weight in an aggregate metric, and the metric's propagation."""
        network = self._network
        study = network.study
        is_selected = np.array([self._objective.traffic in (None, t.name) for t in study.traffic])
        weights = network.demand_rate * is_selected[study.demands.traffic]
        propagation = np.average(network.propagation, weights=weights)
        if metric == "p99":
            propagation = np.quantile(
                network.propagation, 0.99, weights=weights, method="inverted_cdf"
            )
            exponent = np.maximum(value - network.propagation, 0) / path_totals
            tail = weights * np.exp(-np.minimum(exponent, 50))
            weights = tail / tail.sum() + _NON_TAIL_WEIGHT * weights / weights.sum()
        admission = network.ingresses.admission_probability
        visits = network.propagate_to_ingresses(weights / weights.sum(), admission)
        return visits, float(propagation)

    def _compute_ratios(self, constraint: _Constraint, design: IntArray) -> FloatArray:
        """Compute the ratio of each sum of `constraint` to its bound, in `design`."""
        current = self._select_terms(constraint.terms, design)
        if constraint.visits is None:
            return self._network.sum_along_paths(current) / constraint.bounds
        return constraint.visits @ current / constraint.bounds

    def _find_violation(self, constraint: _Constraint, design: IntArray) -> LinearConstraint | None:
        """Return the program's rows for the bounds that `design` exceeds most, if any."""
        current = self._select_terms(constraint.terms, design)
        ratios = self._compute_ratios(constraint, design)
        row_count = min(_MAX_PATHS_PER_ITERATION, (ratios > 1 + 1e-5).sum())
        if not row_count:
            return None
        worst = np.argsort(-ratios, kind="stable")[:row_count]
        if constraint.visits is None:
            routes = self._network.expand_routes(worst)
            route_weights = sparse.csr_array((routes.demand == worst[:, None]) * routes.probability)
            visits = route_weights @ routes.incidence
        else:
            visits = sparse.csr_array(constraint.visits[None])
        visits = sparse.diags_array(1 / constraint.bounds[worst]) @ visits
        node_total = visits @ (current * (self._duplex_index == len(design)))
        blocks = [(visits * terms) @ self._duplex_incidence for terms in constraint.terms]
        # Any coefficient above 1 excludes its option, so clipping only improves the conditioning.
        matrix = sparse.csr_array(sparse.hstack(blocks)).minimum(2)
        return LinearConstraint(matrix, ub=1 - node_total)

    def _solve_program(self, rows: list[LinearConstraint]) -> IntArray | None:
        price = self._catalogue.price
        one_option_per_link = sparse.hstack([sparse.eye_array(price.shape[1])] * len(price))
        solution = milp(
            price.ravel() / (price.max() or 1),
            integrality=1,
            bounds=Bounds(0, self._catalogue.is_feasible.ravel()),
            constraints=[LinearConstraint(one_option_per_link, 1, 1), *rows],
            options=dict(_MILP_OPTIONS),
        )
        return None if solution.x is None else solution.x.reshape(price.shape).argmax(axis=0)


def _clip_correction(factor: FloatArray) -> FloatArray:
    return np.clip(factor, 1 / _MAX_CORRECTION, _MAX_CORRECTION)
