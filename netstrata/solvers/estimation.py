"""`estimate`: delay and loss on every path, from a few simulated paths of each stratum."""

from typing import Unpack

from threadpoolctl import threadpool_limits

from netstrata.execution.runner import TaskRunner
from netstrata.network.routed_network import route_study
from netstrata.network.study import Study
from netstrata.network.topology import require_study
from netstrata.results.result import Result
from netstrata.solvers.interruption import attach_partial_result
from netstrata.solvers.options import EstimateKeywords, parse_keywords
from netstrata.solvers.problem import stratify_network
from netstrata.solvers.sequential_sampling import StoppingRule, iter_round_plans
from netstrata.solvers.slow_traffic_estimation import estimate_slow_traffic
from netstrata.solvers.stratified_estimator import StratifiedEstimator


def estimate(study: Study, **keywords: Unpack[EstimateKeywords]) -> Result:
    """Estimate delay and loss on every path, in rounds until `precision` is met.

    Args:
        study: The network and its traffic, from `load`.
        precision: The target relative half-width of the network's mean delay, net of
            propagation. A path class's may be 3 times as large. Default 0.01.
        confidence: The confidence level of all intervals. Default 0.95.
        max_work: The budget in packet-hops. Default 2e9.
        max_time: The budget in seconds. Default none.
        weight: What counts equally in an average: "messages" (default) or "paths".
        theta: The relative width of a rank. Default 0.05.
        epsilon: The relative width of a path class. Default 0.1.
        max_classes: The maximum number of path classes. Default 40.
        resample_sizes: Draw a packet's size anew at each link, as Kleinrock assumes. Default False.
        paths: (source, target) pairs of node names to estimate to full precision. Default none.
        deadline: For `in_time`, in seconds or as text such as "5 ms". Default none.
        deadline_share: `misses` lists the demands with a smaller `in_time`. Default 0.99.
        percentiles: Delay percentiles to add, in percent from 0.1 to 99.99999. `[99.9]` adds the
            metric "p99.9". Default none.
        seed: The numbers depend on it, and not on the workers. Default 0.
        background: The model of a channel's cross traffic: "feeders" (default) or "poisson".
        pilot: Use a short whole-network run as an auxiliary variable. Default True.
        client: A `dask.distributed.Client` to run the tasks. Default none.
        workers: The number of local threads, without a `client`. Default all cores.
        progress: Called with the round number, and the packet-hops done and planned. Default none.
        checkpoint: A directory that keeps finished tasks, so that a run can resume. Default none.
    """
    options, execution = parse_keywords(keywords)
    runner = TaskRunner(**execution)
    stopping_rule = StoppingRule.from_options(options, runner)
    with threadpool_limits(1):  # the matrices are small, and their sums must not vary by machine
        network = route_study(require_study(study))  # 1. Route.
        problem = stratify_network(network, options)  # 2. Stratify.
        if result := estimate_slow_traffic(problem, runner):  # Steps 3 to 6 for each slow state.
            return result
        estimator = StratifiedEstimator(problem, runner)
        with attach_partial_result(estimator):
            for plan in iter_round_plans(estimator, stopping_rule):  # 3. Sample paths.
                estimator.simulate_round(plan)  # 4. Simulate their channels, and the pilot.
                estimator.combine_samples()  # 5. Combine.
        return estimator.build_result()  # 6. Check: Kleinrock's formula is beside each mean.
