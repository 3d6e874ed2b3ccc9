"""The joint states of the slow on-off sources, and the few that are simulated.

Identical sources form a group, and a state is the number that are on in each group. Few states are
enumerated, and many are sampled. For each demand, a state that is not simulated is interpolated
between the two simulated states that are nearest in the analytic wait of the demand's path.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import gammaln, xlog1py, xlogy

from netstrata.analysis.calibration_constants import (
    MAX_JOINT_STATES,
    MAX_SIMULATED_STATES,
    NEGLIGIBLE_INTERPOLATION_DISTANCE,
)
from netstrata.analysis.slow_traffic.decomposition import TrafficDecomposition
from netstrata.analysis.slow_traffic.queue_loads import QueueLoads
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.numerics import divide_safely

_MAX_CELLS = 4e6  # states times demands or ingresses, which bounds the memory
_MIN_JOINT_STATES = 200
_CANDIDATE_COUNT = 6  # the states that are compared for each selection
_WAIT_DECIMALS = 9  # relative waits that agree to this many decimals are equal


@dataclass(frozen=True, eq=False)
class StateDesign:
    """The states to simulate. Arrays are by simulated state and demand, unless stated.

    Attributes:
        is_on: Whether the demand's source is on.
        representative: By demand, the identical demand that is on whenever any of them is.
        weights: The fraction of the demand's messages that the state represents.
        interpolated_weights: The part of `weights` that comes from states of another wait.
        relative_waits: The analytic wait of the demand's path, relative to its mean delay.
        is_usable: Whether the state takes part in the demand's interpolation.
        extrapolated_fraction: By demand, its messages in states beyond the simulated waits.
        extrapolation_error: By demand, their analytic distance, relative to the mean delay.
        sampling_error: By demand, the relative standard error from sampling the states.
        overloaded_fraction: By demand, its messages in states that overload its path.
        excess_load: By demand, the mean sum of the loads above 1 on its path in those states.
        state_count: The number of states that were enumerated or sampled.
    """

    is_on: BoolArray
    representative: IntArray
    weights: FloatArray
    interpolated_weights: FloatArray
    relative_waits: FloatArray
    is_usable: BoolArray
    extrapolated_fraction: FloatArray
    extrapolation_error: FloatArray
    sampling_error: FloatArray
    overloaded_fraction: FloatArray
    excess_load: FloatArray
    state_count: int

    def estimate_interpolation_error(self, values: FloatArray) -> FloatArray:
        """Bound by demand the error in the weighted sum of `values`, by leave-one-out residuals."""
        errors = np.zeros(values.shape[1])
        for demand in np.flatnonzero(self.interpolated_weights.any(axis=0)):
            states = _sort_distinct(self.relative_waits[:, demand], self.is_usable[:, demand])
            x = self.relative_waits[states, demand]
            y = values[states, demand]
            residuals: FloatArray = np.full(len(states), np.ptp(y))
            if len(states) > 2:
                predicted = y[:-2] + (y[2:] - y[:-2]) * (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
                residuals = np.pad(np.abs(y[1:-1] - predicted), 1, mode="edge")
            errors[demand] = self.interpolated_weights[states, demand] @ residuals
        return errors


def design_states(traffic: TrafficDecomposition, rng: np.random.Generator) -> StateDesign:
    """Choose the states of `traffic` to simulate, and their weights. `rng` samples the states."""
    network = traffic.common
    demand_count = len(network.demand_rate)
    representative, rank = _group_identical_sources(traffic)
    leaders, group = np.unique(representative[traffic.is_slow], return_inverse=True)
    cell_count = max(demand_count, len(network.ingresses.rate))
    max_count = int(np.clip(_MAX_CELLS / cell_count, _MIN_JOINT_STATES, MAX_JOINT_STATES))
    sizes = np.bincount(group)
    is_sampled = np.log(sizes + 1).sum() > np.log(max_count)
    if is_sampled:
        counts, probability = _sample_states(sizes, traffic.on_probability[leaders], max_count, rng)
    else:
        counts, probability = _enumerate_states(sizes, traffic.on_probability[leaders])
    on_counts = np.ones((len(counts), demand_count))
    on_counts[:, traffic.is_slow] = counts[:, group]
    is_on = rank < on_counts
    weights = probability[:, None] * on_counts
    weights = divide_safely(weights, weights.sum(axis=0))

    routes = network.expand_routes(np.arange(demand_count))
    route_indices = np.arange(len(routes.key))
    visits = sparse.csr_array((routes.probability, (routes.demand, route_indices)))
    visits = visits @ routes.incidence
    queue_loads = QueueLoads(network)
    loads = queue_loads.compute_loads((is_on * traffic.on_rate) @ visits)
    waits = queue_loads.approximate_waits(*loads) @ visits.T
    waits /= (weights * waits).sum(axis=0) + visits @ network.ingress_service_times
    waits = waits.round(_WAIT_DECIMALS)
    excess_load = np.maximum(loads[1] - 1, 0) @ visits.T
    overloaded_fraction = (weights * (excess_load > 0)).sum(axis=0)
    deviations = weights * (waits - (weights * waits).sum(axis=0))

    selected = _select_states(weights, waits, network.demand_rate, rng)
    is_usable = on_counts[selected] > 0
    is_usable |= ~is_usable.any(axis=0)
    return StateDesign(
        is_on[selected],
        representative,
        *_distribute_weights(weights, waits, selected, is_usable),
        sampling_error=is_sampled * np.sqrt((deviations**2).sum(axis=0)),
        overloaded_fraction=overloaded_fraction,
        excess_load=divide_safely((weights * excess_load).sum(axis=0), overloaded_fraction),
        state_count=len(counts),
    )


def _group_identical_sources(traffic: TrafficDecomposition) -> tuple[IntArray, IntArray]:
    """Return by demand the first demand of its group, and its index within the group."""
    demands = traffic.original.study.demands
    indices = np.arange(len(demands.rate))
    is_distinct = ~traffic.is_slow | np.isin(indices, list(demands.paths))
    keys = [demands.source, demands.target, demands.traffic, demands.rate]
    groups = pd.Series(indices).groupby([*keys, np.where(is_distinct, indices, -1)])
    return groups.transform("first").to_numpy(), groups.cumcount().to_numpy()


def _enumerate_states(sizes: IntArray, on_probability: FloatArray) -> tuple[IntArray, FloatArray]:
    counts = np.array(list(np.ndindex(*sizes + 1)), int)
    log_binomial = gammaln(sizes + 1) - gammaln(counts + 1) - gammaln(sizes - counts + 1)
    log_binomial += xlogy(counts, on_probability) + xlog1py(sizes - counts, -on_probability)
    return counts, np.exp(log_binomial.sum(axis=1))


def _sample_states(
    sizes: IntArray, on_probability: FloatArray, count: int, rng: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    """Sample states with their importance weights. Half have one source forced on, in turn."""
    forced_groups = np.resize(rng.permutation(len(sizes)), count // 2)
    forced = np.zeros((count, len(sizes)), int)
    forced[np.arange(len(forced_groups)), forced_groups] = 1
    counts = forced + rng.binomial(sizes - forced, on_probability)
    likelihood_ratio = counts @ (forced.sum(axis=0) / (sizes * on_probability))
    return counts, 1 / (count - len(forced_groups) + likelihood_ratio)


def _select_states(
    weights: FloatArray, waits: FloatArray, demand_rate: FloatArray, rng: np.random.Generator
) -> IntArray:
    """Select states greedily, to reduce the weighted distance to the nearest selected wait."""
    if len(weights) <= MAX_SIMULATED_STATES:
        by_weight = np.argsort(-weights @ demand_rate)
        return by_weight[weights[by_weight].any(axis=1)]
    importance = weights * (demand_rate / demand_rate.sum() + 1 / len(demand_rate))

    def compute_distances(state: int) -> FloatArray:
        # A state in which a demand is off says little about its messages.
        return np.abs(waits - waits[state]) + (weights[state] == 0)

    selected = [int(importance.sum(axis=1).argmax())]
    distances = compute_distances(selected[0])
    while len(selected) < MAX_SIMULATED_STATES:
        if (weights * distances).sum(axis=0).max() < NEGLIGIBLE_INTERPOLATION_DISTANCE:
            break
        scores = (importance * distances).sum(axis=1)
        scores[selected] = 0
        if not scores.any():
            break
        draws = rng.choice(len(scores), _CANDIDATE_COUNT - 1, p=scores / scores.sum())
        candidates = [int(scores.argmax()), *draws.tolist()]
        remaining = [np.minimum(distances, compute_distances(state)) for state in candidates]
        best = int(np.argmin([(importance * each).sum() for each in remaining]))
        selected.append(candidates[best])
        distances = remaining[best]
    return np.array(selected)


def _distribute_weights(
    weights: FloatArray, waits: FloatArray, selected: IntArray, is_usable: BoolArray
) -> tuple[FloatArray, FloatArray, FloatArray, BoolArray, FloatArray, FloatArray]:
    """Return the fields of `StateDesign` from `weights` to `extrapolation_error`."""
    totals = weights[selected]
    others = weights.copy()
    others[selected] = 0
    interpolated = np.zeros_like(totals)
    extrapolated_fraction, extrapolation_error = np.zeros((2, weights.shape[1]))
    for demand in np.flatnonzero(others.any(axis=0)):
        states = _sort_distinct(waits[selected, demand], is_usable[:, demand])
        nodes = waits[selected[states], demand]
        x = waits[:, demand]
        mass = others[:, demand]
        shares = np.array([np.interp(x, nodes, unit) for unit in np.eye(len(nodes))])
        totals[states, demand] += shares @ mass
        interpolated[states, demand] = shares @ (mass * ~np.isin(x, nodes))
        excess = np.abs(x - np.clip(x, nodes[0], nodes[-1]))
        extrapolated_fraction[demand] = mass @ (x > nodes[-1])
        extrapolation_error[demand] = mass @ excess
    # A demand that is on in no state of the sample has no estimate.
    is_missing = ~totals.any(axis=0)
    totals[0, is_missing] = extrapolated_fraction[is_missing] = extrapolation_error[is_missing] = 1
    nodes = waits[selected]
    return totals, interpolated, nodes, is_usable, extrapolated_fraction, extrapolation_error


def _sort_distinct(waits: FloatArray, is_usable: BoolArray) -> IntArray:
    """Return the first usable state of each distinct wait, in ascending order of wait."""
    states = np.flatnonzero(is_usable)
    return states[np.unique(waits[states], return_index=True)[1]]
