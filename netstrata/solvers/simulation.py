"""`simulate`: the whole network, packet by packet."""

from typing import Unpack

from threadpoolctl import threadpool_limits

from netstrata.execution.runner import TaskRunner
from netstrata.network.routed_network import route_study
from netstrata.network.study import Study
from netstrata.network.topology import require_study
from netstrata.results.result import Result
from netstrata.solvers.interruption import attach_partial_result
from netstrata.solvers.options import SolverKeywords, parse_keywords
from netstrata.solvers.problem import stratify_network
from netstrata.solvers.replication_sampler import ReplicationSampler
from netstrata.solvers.sequential_sampling import StoppingRule, iter_round_plans


def simulate(
    study: Study,
    *,
    messages: float | None = None,
    blocks: int | str = 1,
    sync: str = "auto",
    **keywords: Unpack[SolverKeywords],
) -> Result:
    """Simulate every packet of the whole network, in rounds until `precision` is met.

    Args:
        study: The network and its traffic, from `load`.
        messages: Make one run that sends about this many packets after its warm-up, whatever
            the precision and the budgets. Default none.
        blocks: Split each run over this many workers, or "auto". The numbers stay the same.
            Default 1.
        sync: How the blocks synchronize: "auto" (default), "conservative" or "optimistic".
        **keywords: Those of `estimate`, except `background` and `pilot`.
    """
    options, execution = parse_keywords(keywords, SolverKeywords)
    runner = TaskRunner(**execution)
    stopping_rule = StoppingRule.from_options(options, runner)
    with threadpool_limits(1):
        problem = stratify_network(route_study(require_study(study)), options)
        sampler = ReplicationSampler(problem, runner, messages, blocks, sync)
        sampler.calibrate_path_weights(stopping_rule.get_remaining_work(0))
        with attach_partial_result(sampler):
            for replications in iter_round_plans(sampler, stopping_rule):
                sampler.simulate_round(replications)
        return sampler.build_result()
