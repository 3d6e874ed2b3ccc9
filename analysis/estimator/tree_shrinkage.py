"""Empirical Bayes shrinkage of noisy means that are the nodes of a forest.

Each node has a latent state: its parent's, plus a normal increment whose variance depends on the
depth. A root's state has a flat prior. The mean that is observed at a node is the state of one more
child. One upward and one downward pass give the exact posterior (Gaussian belief propagation).
"""

from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import (
    INITIAL_INCREMENT_SD,
    MIN_INCREMENT_SD,
    SHRINKAGE_DEPTH_GROUPS,
)
from netstrata.common.arrays import FloatArray, IntArray

_ITERATION_COUNT = 4
_ROOT_PRECISION = 1e-9  # keeps the state of a tree without observations finite


class Posterior(NamedTuple):
    """The posterior of the true means.

    Attributes:
        mean: By node.
        variance: By node, given the state of its root.
    """

    mean: FloatArray
    variance: FloatArray


def shrink_means(
    observed: FloatArray, precision: FloatArray, parent: IntArray, levels: list[slice]
) -> Posterior:
    """Fit the increments' variances by MacKay's fixed-point iteration, and return the posterior.

    Args:
        observed: The sample mean at each node, in units in which increments are well below 1.
        precision: 1 / its sampling variance, or 0 if the node has no observation.
        parent: Each node's parent, which is in the previous level.
        levels: The nodes by depth, from the roots. Nodes in no level keep a posterior of 0.
    """
    group = np.searchsorted(SHRINKAGE_DEPTH_GROUPS, np.arange(len(levels) + 1), side="right")
    variances = np.full(len(levels) + 1, INITIAL_INCREMENT_SD**2)
    for _ in range(_ITERATION_COUNT):
        _, moments = _propagate_beliefs(observed, precision, parent, levels, variances)
        squares, parameter_count = (np.bincount(group, column)[group] for column in moments.T)
        # One pseudo-observation of the previous value stabilizes a group with little data.
        variances = (squares + variances) / (parameter_count + 1)
        variances = np.maximum(variances, MIN_INCREMENT_SD**2)
    return _propagate_beliefs(observed, precision, parent, levels, variances)[0]


def _propagate_beliefs(
    observed: FloatArray,
    precision: FloatArray,
    parent: IntArray,
    levels: list[slice],
    variances: FloatArray,
) -> tuple[Posterior, FloatArray]:
    """Return the posterior for the increment `variances` by depth, and the statistics of the fit.

    Those are, by depth, the sum of the squared posterior increments and their effective number.
    """
    # Upward: the likelihood of each state, as a precision and a precision-weighted mean.
    subtree_precision, information = np.zeros((2, len(observed)))
    leaf_weight, parent_weight = np.zeros((2, len(observed)))
    for depth in reversed(range(len(levels))):
        rows = levels[depth]
        leaf_weight[rows] = 1 / (1 + precision[rows] * variances[depth + 1])
        leaf_precision = leaf_weight[rows] * precision[rows]
        subtree_precision[rows] += leaf_precision
        information[rows] += leaf_precision * observed[rows]
        if depth:
            weight = parent_weight[rows] = 1 / (1 + subtree_precision[rows] * variances[depth])
            np.add.at(subtree_precision, parent[rows], weight * subtree_precision[rows])
            np.add.at(information, parent[rows], weight * information[rows])

    # Downward: the posterior of each state.
    state, variance, marginal_variance = np.zeros((3, len(observed)))
    posterior = Posterior(*np.zeros((2, len(observed))))
    moments = np.zeros((len(variances), 2))
    for depth, rows in enumerate(levels):
        if depth:
            weight = parent_weight[rows]
            parent_state = state[parent[rows]]
            parent_variance = marginal_variance[parent[rows]]
            state[rows] = weight * (parent_state + information[rows] * variances[depth])
            variance[rows] = weight * (variances[depth] + weight * variance[parent[rows]])
            marginal_variance[rows] = weight * (variances[depth] + weight * parent_variance)
            moments[depth] += _summarize_increments(
                state[rows] - parent_state, 1 - weight, parent_variance / variances[depth]
            )
        else:
            marginal_variance[rows] = 1 / (subtree_precision[rows] + _ROOT_PRECISION)
            state[rows] = information[rows] * marginal_variance[rows]
        weight = leaf_weight[rows]
        increment = (1 - weight) * (observed[rows] - state[rows])
        posterior.mean[rows] = state[rows] + increment
        posterior.variance[rows] = weight * (variances[depth + 1] + weight * variance[rows])
        moments[depth + 1] += _summarize_increments(
            increment, 1 - weight, marginal_variance[rows] / variances[depth + 1]
        )
    return posterior, moments


def _summarize_increments(
    increments: FloatArray, data_weight: FloatArray, relative_parent_variance: FloatArray
) -> tuple[float, float]:
    """Return the sum of squares, and the sum of 1 - posterior variance / prior variance."""
    effective_count = data_weight @ (1 - data_weight * relative_parent_variance)
    return float(increments @ increments), max(float(effective_count), 0)
