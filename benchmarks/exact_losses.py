"""Exact losses of single queues, from their Markov chains. Time is in units of a mean service.

The recursions have no subtractions, so they keep their relative precision at any small loss.
"""

import numpy as np
from scipy import stats


def compute_mm1k_loss(load, capacity):
    """Return the loss of M/M/1/K with K = `capacity`."""
    return (1 - load) * load**capacity / (1 - load ** (capacity + 1))


def compute_mg1k_loss(load, capacity, sizes=(1,), weights=(1,)):
    """Return the loss of M/G/1/K whose service times are proportional to `sizes`."""
    weights = np.divide(weights, np.sum(weights))
    means = load * np.divide(sizes, np.dot(sizes, weights))
    # The probability of more than n arrivals in one service, for each n.
    tail = stats.poisson.sf(np.arange(capacity + 500)[:, None], means) @ weights
    probability = np.ones(capacity)  # of the count that a departure leaves
    for count in range(1, capacity):
        upcrossings = tail[count - 1] + probability[1:count] @ tail[count - 1 : 0 : -1]
        probability[count] = upcrossings / (np.exp(-means) @ weights)
    excess = np.cumsum(tail[::-1])[::-1]
    free_space = capacity - np.maximum(np.arange(capacity), 1)
    losses_per_service = probability @ excess[free_space] / probability.sum()
    return losses_per_service / (1 + losses_per_service)


def compute_batch_loss(load, capacity, mean_length):
    """Return the loss of M/M/1/K with geometric batches of `mean_length`, admitted in part."""
    ratio = 1 - 1 / mean_length
    probability = np.ones(capacity + 1)
    for count in range(1, capacity + 1):
        upcrossings = probability[:count] @ ratio ** np.arange(count)[::-1]
        probability[count] = load / mean_length * upcrossings
    return probability @ ratio ** np.arange(capacity + 1)[::-1] / probability.sum()


def compute_priority_losses(rates, service_times, capacity):
    """Return both losses of two exponential classes under non-preemptive priority.

    Args:
        rates: Arrivals per unit of time, of the higher priority first.
        service_times: The mean of each class.
        capacity: The messages that each queue holds.
    """
    counts = range(capacity + 1)
    states = [(0, 0, 0)] + [(a, b, s) for a in counts for b in counts for s in (0, 1) if (a, b)[s]]
    index = {state: position for position, state in enumerate(states)}
    generator = np.zeros((len(states), len(states)))
    for (high, low, served), row in index.items():
        for arrival, target in enumerate([(high + 1, low), (high, low + 1)]):
            if target[arrival] <= capacity:
                generator[row, index[*target, served if row else arrival]] = rates[arrival]
        if row:
            target = high - 1 + served, low - served
            next_served = int(target[0] == 0 < target[1])
            generator[row, index[*target, next_served]] = 1 / service_times[served]
    probability = _solve_stationary(generator)
    return probability @ (np.array(states)[:, :2] == capacity)


def _solve_stationary(rates):
    """Solve a chain with the transition `rates` by Grassmann, Taksar and Heyman's elimination."""
    for last in range(len(rates) - 1, 0, -1):
        rates[:last, last] /= rates[last, :last].sum()
        rows = np.flatnonzero(rates[:last, last])
        rates[rows, :last] += np.outer(rates[rows, last], rates[last, :last])
    probability = np.ones(len(rates))
    for state in range(1, len(rates)):
        probability[state] = probability[:state] @ rates[:state, state]
    return probability / probability.sum()
