"""The sequential sampler of `compare`: two estimates, and the difference of their means."""

import numpy as np

from netstrata.analysis.calibration_constants import COMPARISON_PILOT_FACTOR
from netstrata.analysis.output.intervals import compute_t_critical_value
from netstrata.common.arrays import FloatArray
from netstrata.design.differences import Differences, PairedDifferences
from netstrata.design.pairing import PairedEstimator, synchronize_plans
from netstrata.design.pilot_estimator import PilotEstimator
from netstrata.solvers.round_planner import RoundPlan
from netstrata.solvers.sequential_sampling import compute_growth_factor
from netstrata.solvers.stratified_estimator import StratifiedEstimator

# A change below this fraction of the mean, net of propagation, needs only the same absolute
# precision as a change of this size.
_MIN_RESOLVED_CHANGE = 0.1
# Each arm plans with this part of the budget, since synchronization lengthens both plans.
_BUDGET_DIVISOR = 3


class PairedSampler:
    """Samples `first` and `second` until both means and their difference are precise.

    Attributes:
        differences: The differences after the latest round. Without pilots they are unpaired.
        change_precision: The relative half-width of the paired change in the network's mean, or
            0 without pilots.
    """

    def __init__(self, first: StratifiedEstimator, second: PairedEstimator) -> None:
        self._arms = first, second
        first.planner.is_pilot_paired = second.planner.is_pilot_paired = True
        self._options = first.problem.options
        self.differences = Differences(first.problem.network, second.problem.network)
        self.change_precision = 0.0

    @property
    def spent_work(self) -> int:
        """The message-hops of both studies."""
        return sum(arm.spent_work for arm in self._arms)

    def plan_first_round(self, budget: float) -> list[RoundPlan]:
        """Plan the first round of each study, given their joint `budget` in message-hops."""
        arm_budget = budget / _BUDGET_DIVISOR
        return [
            arm.planner.plan_first_round(arm_budget, COMPARISON_PILOT_FACTOR) for arm in self._arms
        ]

    def is_converged(self) -> bool:
        """Return whether more samples would improve nothing that lacks its precision."""
        return bool(np.concatenate(self._compute_growth_factors()).max() <= 1)

    def plan_next_round(self, budget: float) -> list[RoundPlan] | None:
        """Plan a round within the remaining `budget` in message-hops; None if none fits."""
        plans = [
            arm.plan_next_round(budget / _BUDGET_DIVISOR, factors)
            for arm, factors in zip(self._arms, self._compute_growth_factors(), strict=True)
        ]
        return [plan or RoundPlan({}, 0.0) for plan in plans] if any(plans) else None

    def run_round(self, plans: list[RoundPlan]) -> None:
        """Run both `plans` on common random numbers, and update the differences."""
        pilots = []
        for arm, plan in zip(self._arms, synchronize_plans(*self._arms, plans), strict=True):
            arm.simulate_round(plan)
            arm.combine_samples()
            if statistics := arm.samples.pilot_statistics:
                problem = arm.problem
                pilots.append(
                    PilotEstimator(problem.network, problem.queues, statistics, problem.reduction)
                )
        if not pilots:
            return
        self.differences = paired = PairedDifferences(pilots[0], pilots[1], self._options)
        means = [pilot.net_mean.value + pilot.omitted_wait for pilot in pilots]
        scale = max(abs(means[1] - means[0]), _MIN_RESOLVED_CHANGE * max(means))
        critical_value = compute_t_critical_value(self._options.confidence)
        self.change_precision = critical_value * paired.baseline_change.variance**0.5 / scale

    def _compute_growth_factors(self) -> list[FloatArray]:
        factors = [arm.growth_factors.copy() for arm in self._arms]
        if self._arms[1].is_paired:
            factors = [np.maximum(*factors)] * 2
        if self.change_precision > self._options.precision:
            variance_ratio = (self.change_precision / self._options.precision) ** 2
            for arm_factors in factors:  # the pilots measure the change
                arm_factors[-1] = max(arm_factors[-1], compute_growth_factor(variance_ratio))
        return factors
