"""The sequential-sampling loop: run a round, test the stopping rule, and size the next round."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, Self

from netstrata.execution.runner import TaskRunner
from netstrata.solvers.options import SolverOptions

# A round that adds less than this fraction to the work done would be mostly warm-up.
MIN_ROUND_FRACTION = 0.05
# A round overshoots the sample size that seems necessary, so that it is likely to be the last.
_OVERSHOOT_FACTOR = 1.25
# A short run estimates its own variance poorly.
_MAX_GROWTH_FACTOR = 8


class SequentialSampler[Plan](Protocol):
    """A sampling procedure that plans each round from the results of the earlier ones."""

    @property
    def spent_work(self) -> int:
        """The message-hops simulated so far."""

    def plan_first_round(self, budget: float) -> Plan:
        """Plan the first round, given the `budget` of the whole run in message-hops."""

    def is_converged(self) -> bool:
        """Return whether the precision is met, or more samples would not improve it."""

    def plan_next_round(self, budget: float) -> Plan | None:
        """Plan a round within the remaining `budget` in message-hops; None if none fits."""


@dataclass(frozen=True)
class StoppingRule:
    """Stops a sampler at convergence, or when too little of its budget remains.

    Attributes:
        max_work: The budget in message-hops.
        max_time: The budget in seconds of the clock of `runner`, or None.
        runner: Converts `max_time` to message-hops at its measured throughput.
    """

    max_work: float
    max_time: float | None = None
    runner: TaskRunner | None = None

    @classmethod
    def from_options(cls, options: SolverOptions, runner: TaskRunner) -> Self:
        """Build the rule for the budgets in `options`, on the clock of `runner`."""
        return cls(options.max_work, options.max_time, runner)

    def get_remaining_work(self, spent_work: float) -> float:
        """Return the message-hops that both budgets allow after `spent_work` of them."""
        remaining_work = self.max_work - spent_work
        if self.max_time is None or self.runner is None:
            return remaining_work
        return min(remaining_work, self.runner.estimate_work_within(self.max_time))

    def should_stop(self, sampler: SequentialSampler[Any]) -> bool:
        """Return whether `sampler` is to run no further round."""
        min_work = MIN_ROUND_FRACTION * sampler.spent_work
        return sampler.is_converged() or self.get_remaining_work(sampler.spent_work) < min_work


def iter_round_plans[Plan](
    sampler: SequentialSampler[Plan], stopping_rule: StoppingRule
) -> Iterator[Plan]:
    """Yield the plans of `sampler` until `stopping_rule` applies. The caller runs each in turn."""
    yield sampler.plan_first_round(stopping_rule.get_remaining_work(sampler.spent_work))
    yield from iter_further_plans(sampler, stopping_rule)


def iter_further_plans[Plan](
    sampler: SequentialSampler[Plan], stopping_rule: StoppingRule
) -> Iterator[Plan]:
    """Yield the plans of `iter_round_plans` for a `sampler` that has run its first round."""
    while not stopping_rule.should_stop(sampler):
        plan = sampler.plan_next_round(stopping_rule.get_remaining_work(sampler.spent_work))
        if plan is None:
            return
        yield plan


def compute_growth_factor(variance_ratio: float) -> float:
    """Return the factor by which to lengthen a run with `variance_ratio` = variance / limit."""
    return min(_OVERSHOOT_FACTOR * variance_ratio, _MAX_GROWTH_FACTOR)
