"""The runs of one design study: their shared options, and their combined record."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.common.errors import InputError
from netstrata.execution.runner import TaskRunner
from netstrata.network.routed_network import RoutedNetwork, route_study
from netstrata.network.study import Study
from netstrata.network.topology import require_study
from netstrata.results.metrics import RunRecord
from netstrata.results.result import Result
from netstrata.solvers.options import EstimateKeywords, SolverOptions, parse_keywords
from netstrata.solvers.problem import Problem, stratify_network
from netstrata.solvers.run_length_check import find_missed_traffic, flag_missed_traffic
from netstrata.solvers.sequential_sampling import StoppingRule, iter_further_plans
from netstrata.solvers.slow_traffic_estimation import estimate_slow_traffic
from netstrata.solvers.stratified_estimator import StratifiedEstimator

# A preliminary estimate: its budget in message-hops, its strata and its first channel runs.
_PRELIMINARY_WORK = 2e7
_PRELIMINARY_MAX_CLASSES = 8
_PRELIMINARY_RUN_COUNT = 32


class RunSeries:
    """Runs estimates, each with the whole budget and the same seed, and sums their cost.

    Args:
        keywords: The keywords of the design call.
        keyword_type: The TypedDict of the keywords that the call takes.

    Attributes:
        options: The solver options of a run that is given no others.
        message_hops: The work of all runs so far.
    """

    def __init__(self, keywords: Mapping[str, Any], keyword_type: type = EstimateKeywords) -> None:
        self.options, self._execution = parse_keywords(keywords, keyword_type)
        self.message_hops = 0
        self._runner = TaskRunner(**self._execution)
        self._cpu_seconds = 0.0
        # The first and the latest problem whose run misses slow or rare traffic.
        self._undersampled_problems: list[Problem] = []
        self._slow_traffic_note = ""

    def create_runner(self) -> TaskRunner:
        """Create the runner of the next run, whose clock starts now."""
        self._cpu_seconds += self._runner.cpu_seconds
        self._runner = TaskRunner(**self._execution)
        return self._runner

    def stratify_study(self, study: Study, options: SolverOptions | None = None) -> Problem:
        """Route and stratify `study`, with `options` in place of the shared ones if given."""
        problem = stratify_network(route_study(require_study(study)), options or self.options)
        if not find_missed_traffic(problem).is_empty:
            self._undersampled_problems[1:] = [replace(problem, options=self.options)]
        return problem

    def estimate_study(self, study: Study, *, seed_offset: int = 0) -> Result:
        """Estimate a study as the next run.

        Args:
            study: The network and its demands.
            seed_offset: Added to the seed, for an independent estimate. Default: 0.
        """
        options = replace(self.options, seed=self.options.seed + seed_offset)
        runner = self.create_runner()
        with threadpool_limits(1):
            problem = self.stratify_study(study, options)
            result = self._estimate_slow_traffic(problem, runner)
            return result or self.run_estimator(StratifiedEstimator(problem, runner))

    def _estimate_slow_traffic(self, problem: Problem, runner: TaskRunner) -> Result | None:
        """Call `estimate_slow_traffic`, and record its work and any unmet precision."""
        if result := estimate_slow_traffic(problem, runner):
            self._undersampled_problems.pop()
            self.message_hops += result.run.message_hops
            if not result.run.precision_met:
                self._slow_traffic_note = result.run.note
        return result

    def estimate_preliminarily(
        self, study: Study, precision: float, metric_names: tuple[str, ...]
    ) -> Result | None:
        """Estimate `metric_names` on a small budget, or return None if that misses `precision`."""
        if self.options.max_work <= _PRELIMINARY_WORK:
            return None
        max_classes = min(self.options.max_classes or np.inf, _PRELIMINARY_MAX_CLASSES)
        options = replace(
            self.options,
            precision=precision,
            max_work=_PRELIMINARY_WORK,
            max_classes=int(max_classes),
        )
        runner = self.create_runner()
        try:
            with threadpool_limits(1):
                problem = stratify_network(route_study(require_study(study)), options)
                if not find_missed_traffic(problem).is_empty:
                    return None
                estimator = StratifiedEstimator(replace(problem, metric_names=metric_names), runner)
                estimator.planner.initial_run_count = _PRELIMINARY_RUN_COUNT
                result = self.run_estimator(estimator)
        except InputError:  # The budget is too small, or a full estimate raises it again.
            return None
        return result if result.run.precision_met else None

    def estimate_in_stages(
        self,
        study: Study,
        coarse_precision: float,
        is_sufficient: Callable[[Result], bool],
        metric_names: tuple[str, ...] | None,
    ) -> Result:
        """Estimate a study coarsely, and continue to the shared precision if needed.

        Args:
            study: The network and its demands.
            coarse_precision: The target relative half-width of the first stage.
            is_sufficient: Tests whether the first stage's result is final.
            metric_names: The only metrics to compute, or None for all.
        """
        options = replace(self.options, precision=max(coarse_precision, self.options.precision))
        runner = self.create_runner()
        with threadpool_limits(1):
            problem = self.stratify_study(study, options)
            if mixed := self._estimate_slow_traffic(replace(problem, options=self.options), runner):
                return mixed
            estimator = StratifiedEstimator(replace(problem, metric_names=metric_names), runner)
            result = self.run_estimator(estimator)
            if options.precision == self.options.precision or is_sufficient(result):
                return result
            coarse_work = estimator.spent_work
            estimator.problem = replace(estimator.problem, options=self.options)
            estimator.combine_samples()
            stopping_rule = StoppingRule.from_options(self.options, runner)
            for plan in iter_further_plans(estimator, stopping_rule):
                estimator.simulate_round(plan)
                estimator.combine_samples()
            self.message_hops += estimator.spent_work - coarse_work
            return estimator.build_result()

    def run_estimator(self, estimator: StratifiedEstimator) -> Result:
        """Sample with `estimator` until its stopping rule applies, and count its work."""
        estimator.sample_until_stopped()
        self.message_hops += estimator.spent_work
        return estimator.build_result()

    def build_run_record(self, precisions: list[float]) -> RunRecord:
        """Build the record, given the `precisions` reached by the runs that the result rests on."""
        target = self.options.precision
        unmet_count = sum(not precision <= target for precision in precisions)
        note = (
            f"The precision of {100 * target:g}% was not met in {unmet_count} of "
            f"{len(precisions)} runs, so their intervals are wider."
        )
        run = RunRecord(
            seed=int(self.options.seed),
            message_hops=int(self.message_hops),
            cpu_seconds=self._cpu_seconds + self._runner.cpu_seconds,
            precision_met=not unmet_count,
            precision_reached=float(np.max(precisions, initial=0)),
            confidence=self.options.confidence,
            note=note if unmet_count else "",
        )
        if self._undersampled_problems:
            return flag_missed_traffic(run, self._undersampled_problems[0])
        if self._slow_traffic_note:
            return replace(run, precision_met=False, note=self._slow_traffic_note)
        return run


def is_stable(network: RoutedNetwork) -> bool:
    """Return whether `network` has a steady state."""
    return not solve_reduced_load_fixed_point(network)[1].is_unstable.any()


def classify_stability(peak_load: float, has_steady_state: bool) -> str:
    """Return "ok" if `has_steady_state` and `peak_load` is below 1, or else "overloaded"."""
    return "ok" if has_steady_state and round(peak_load, 9) < 1 else "overloaded"
