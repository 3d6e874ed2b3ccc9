"""Domains and demands, each represented as a weighted mixture of routes.

A demand is the mixture of its own routes. A domain is the mixture of the routes in the first-phase
sample, with Horvitz-Thompson weights that are ratio-adjusted to the known stratum totals. Means of
quantities that are additive along a route are computed over all demands, without sampling.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from netstrata.analysis.estimator.path_model import PathModel, PathProperties
from netstrata.analysis.estimator.sparse_weights import (
    get_row_indices,
    multiply_entries,
    normalize_rows,
    scale_columns,
    weight_deviations,
)
from netstrata.analysis.output.domains import Domains
from netstrata.common.arrays import FloatArray, IntArray


class FirstPhaseSample(NamedTuple):
    """The first phase of the two-phase sample. The simulated routes are a subsample of it.

    Attributes:
        demands: Indices of the sampled demands.
        inclusion_probability: The first-order inclusion probability of each.
    """

    demands: IntArray
    inclusion_probability: FloatArray


@dataclass(frozen=True, eq=False)
class RouteMixtures:
    """Mixtures over a common set of routes. Each row of a weight matrix sums to 1.

    Attributes:
        paths: The routes.
        sent_weights: Weights for fractions of sent messages, shape (mixture, route).
        delay_weights: Weights for delay metrics, of delivered messages, shape (mixture, route).
        finite_population_correction: 1 - inclusion probability, shape (route,).
        baseline_mean: The population mean of the baseline delay, shape (mixture,).
        propagation: The population mean of the propagation delay, shape (mixture,).
        delivered_fraction: The population fraction of messages delivered, shape (mixture,).
        stratum_weights: Each stratum's delay weight, shape (domain, stratum); empty for demands.
    """

    paths: PathProperties
    sent_weights: sparse.csr_array
    delay_weights: sparse.csr_array
    finite_population_correction: FloatArray
    baseline_mean: FloatArray
    propagation: FloatArray
    delivered_fraction: FloatArray
    stratum_weights: FloatArray

    @cached_property
    def contributions(self) -> sparse.csr_array:
        """Each route's part of the baseline mean, shape (mixture, route). Rows sum to that mean."""
        fractions = normalize_rows(scale_columns(self.delay_weights, self.paths.baseline.mean))
        return multiply_entries(fractions, self.baseline_mean[get_row_indices(fractions)])

    @cached_property
    def pilot_errors(self) -> FloatArray:
        """Errors of the baseline means, from the pilot's waits and losses: (mixture, batch)."""
        errors = self.delay_weights @ self.paths.wait_errors
        if not self.paths.hazard.any():
            return errors
        deviations = weight_deviations(self.delay_weights, self.paths.baseline.mean)
        return errors - deviations @ self.paths.hazard_errors


def build_domain_mixtures(
    model: PathModel, domains: Domains, sample: FirstPhaseSample, paths: PathProperties
) -> RouteMixtures:
    """Build a mixture for each domain: the strata, the traffic classes, and last the network.

    Args:
        model: The fitted path model.
        domains: The strata and the demands' weights.
        sample: The first-phase sample.
        paths: The routes of the demands in `sample`, in the same order.
    """
    routes = paths.routes
    stratum_index = domains.stratum_index[routes.demand]
    inclusion = np.repeat(sample.inclusion_probability, model.network.route_counts[sample.demands])

    def build_weights(demand_weight: FloatArray, route_fraction: FloatArray) -> sparse.csr_array:
        weight = demand_weight[routes.demand] * route_fraction / inclusion
        adjustment = domains.sum_by_stratum(demand_weight) / np.bincount(stratum_index, weight)
        weight *= adjustment[stratum_index]
        by_stratum = sparse.csr_array((weight, (stratum_index, np.arange(len(weight)))))
        by_domain = sparse.csr_array(domains.stratum_membership) @ by_stratum
        # Otherwise SciPy would later sort, in place, the indices that `replace_entries` shares.
        return normalize_rows(by_domain.sorted_indices())

    totals = domains.sum_by_domain(domains.delay_weight)
    delivered = domains.delivered_fraction
    route_fraction = routes.probability * paths.delivery_probability / delivered[routes.demand]
    return RouteMixtures(
        paths,
        sent_weights=build_weights(domains.sent_weight, routes.probability),
        delay_weights=build_weights(domains.delay_weight, route_fraction),
        finite_population_correction=1 - inclusion,
        baseline_mean=domains.average_by_domain(model.baseline_means),
        propagation=domains.average_by_domain(model.propagation),
        delivered_fraction=domains.average_by_domain(delivered, domains.sent_weight),
        stratum_weights=domains.stratum_membership
        * totals[: domains.stratum_count]
        / totals[:, None],
    )


def build_demand_mixtures(model: PathModel, demands: IntArray) -> RouteMixtures:
    """Build a mixture for each index in `demands`, from the fitted `model`."""
    paths = model.compute_path_properties(model.network.expand_routes(demands))
    count = len(paths.hazard)
    starts = np.concatenate([[0], np.cumsum(model.network.route_counts[demands], dtype=int)])
    shape = (len(demands), count)
    sent_weights = sparse.csr_array((paths.routes.probability, np.arange(count), starts), shape)
    return RouteMixtures(
        paths,
        sent_weights=sent_weights,
        delay_weights=normalize_rows(scale_columns(sent_weights, paths.delivery_probability)),
        finite_population_correction=np.zeros(count),
        baseline_mean=model.baseline_means[demands],
        propagation=model.propagation[demands],
        delivered_fraction=model.domains.delivered_fraction[demands],
        stratum_weights=np.zeros(0),
    )
