"""The sequential sampler of one study's estimate."""

from netstrata.analysis.estimator.rare_losses import RareLosses
from netstrata.analysis.queueing.path_delays import compute_mg1_delay
from netstrata.common.arrays import FloatArray
from netstrata.execution.runner import TaskRunner
from netstrata.results.result import Result
from netstrata.solvers.fitted_estimator import FittedEstimator
from netstrata.solvers.overload import restore_buffers
from netstrata.solvers.precision import BUDGET_EXHAUSTED
from netstrata.solvers.problem import Problem
from netstrata.solvers.rare_loss_sampler import sample_rare_losses
from netstrata.solvers.result_builder import build_result
from netstrata.solvers.round_planner import RoundPlan, RoundPlanner
from netstrata.solvers.run_length_check import flag_missed_traffic
from netstrata.solvers.sample_store import SampleStore
from netstrata.solvers.sequential_sampling import StoppingRule, iter_round_plans
from netstrata.stratify.sampling import PathSampler

_MODEL_ERROR_DOMINATES = "the model error measured on this study is larger"
_RARE_LOSS_BUDGET_FRACTION = 0.2


class StratifiedEstimator:
    """Plans rounds by Neyman allocation, simulates them, and refits the estimator after each.

    Args:
        problem: The stratified study.
        runner: Runs the tasks.
        path_sampler: Draws the paths. By default a new one, from the seed of `problem`.
    """

    def __init__(
        self, problem: Problem, runner: TaskRunner, path_sampler: PathSampler | None = None
    ) -> None:
        seed = problem.options.seed
        self.problem = problem
        self.runner = runner
        self.path_sampler = path_sampler or PathSampler(
            problem.network,
            problem.domains,
            compute_mg1_delay(problem.network, problem.queues),
            seed,
        )
        self.planner = RoundPlanner(problem, self.path_sampler)
        self.samples = SampleStore(self.planner, seed)
        self._fit: tuple[FittedEstimator, FloatArray, int] | None = None
        self._rare_losses: RareLosses | None = None
        self._rare_loss_work = 0
        self._rare_loss_budget = problem.options.max_work * _RARE_LOSS_BUDGET_FRACTION

    @property
    def spent_work(self) -> int:
        """The message-hops simulated for this study, without those reused from another."""
        return int(self.samples.costs.sum()) - self.samples.reused_work + self._rare_loss_work

    @property
    def fit(self) -> FittedEstimator:
        """The last fit."""
        assert self._fit
        return self._fit[0]

    @property
    def growth_factors(self) -> FloatArray:
        """The Neyman factors of the last fit by allocation unit; all 1 at convergence."""
        assert self._fit
        return self._fit[1]

    def plan_first_round(self, budget: float) -> RoundPlan:
        """Plan the first round, given the `budget` of the whole run in message-hops."""
        self._rare_loss_budget = budget * _RARE_LOSS_BUDGET_FRACTION
        return self.planner.plan_first_round(budget)

    def is_converged(self) -> bool:
        """Return whether the precision is met, or only model error prevents that."""
        return bool(self.growth_factors.max() == 1)

    def plan_next_round(
        self, budget: float, growth_factors: FloatArray | None = None
    ) -> RoundPlan | None:
        """Plan a further round, or return None if even its shortest form exceeds `max_work`.

        Args:
            budget: The remaining message-hops.
            growth_factors: By allocation unit. By default those of the last fit.
        """
        pilot = self.samples.pilot_statistics
        plan = self.planner.plan_next_round(
            self.growth_factors if growth_factors is None else growth_factors,
            self.samples.costs,
            pilot.duration if pilot else 0.0,
            budget,
        )
        total_work = self.spent_work + self.planner.estimate_cost(plan)
        return plan if not plan.is_empty and self.problem.is_within_budget(total_work) else None

    def simulate_round(self, plan: RoundPlan) -> None:
        """Run the channels and the pilot of `plan`, and accumulate their statistics."""
        tasks = self.samples.build_tasks(plan)
        results = self.runner.run_round([task for _, task in tasks])
        self.samples.add_results([allocation for allocation, _ in tasks], results)
        if not self.has_result:  # The first pilot run shows which losses are too rare for it.
            self._rare_losses, self._rare_loss_work = sample_rare_losses(
                self.problem, self.samples.pilot_statistics, self.runner, self._rare_loss_budget
            )

    def combine_samples(self) -> None:
        """Fit the stratified regression estimator to all samples so far."""
        fit = FittedEstimator(
            self.problem,
            self.path_sampler.first_phase_sample,
            self.samples.pilot_statistics,
            self.samples.list_channel_samples(),
            self._rare_losses,
        )
        # One assignment, so that Ctrl-C cannot leave parts of two fits.
        self._fit = fit, fit.compute_growth_factors(self.samples.costs), self.spent_work

    def sample_until_stopped(self) -> None:
        """Run rounds under the precision and the budgets of the problem's options."""
        for plan in iter_round_plans(
            self, StoppingRule.from_options(self.problem.options, self.runner)
        ):
            self.simulate_round(plan)
            self.combine_samples()

    @property
    def has_result(self) -> bool:
        """Whether a round has been combined."""
        return self._fit is not None

    def build_result(self, cause: str = "") -> Result:
        """Build the result of the last fit. `cause` overrides the reason that sampling stopped."""
        assert self._fit
        fit, _, work = self._fit
        cause = cause or (_MODEL_ERROR_DOMINATES if self.is_converged() else BUDGET_EXHAUSTED)
        run = fit.precision_criterion.build_run_record(work, self.runner.cpu_seconds, cause)
        source, run = restore_buffers(self.problem, fit, run)
        return build_result(self.problem, source, flag_missed_traffic(run, self.problem))
