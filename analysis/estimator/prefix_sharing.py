"""The pilot's estimate of every path's mean wait, from the path prefixes that messages traverse.

A message from s that reaches v has travelled the path s -> v, whatever its target. So the pilot's
tally for the cell (s, v) measures the wait on that path's last link, and a path's wait is the sum
of the cells of its prefixes. A cell's deviation from the mean of its ingress is modelled as

    deviation = upstream covariates . coefficients + scale * tree effect,

where cells that share their last k links share the first k - 1 increments of the tree effect.
"""

from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import (
    ANALYTIC_RELATIVE_ERROR,
    INITIAL_INCREMENT_SD,
    MIN_PREFIX_SHARING_DEMANDS,
    PREFIX_ERROR_INFLATION,
)
from netstrata.analysis.estimator.ingress_waits import IngressWaits
from netstrata.analysis.estimator.tree_shrinkage import shrink_means
from netstrata.analysis.estimator.upstream_covariates import compute_upstream_covariates
from netstrata.analysis.output.run_statistics import PilotStatistics
from netstrata.analysis.queueing.path_delays import compute_burst_factor
from netstrata.analysis.queueing.queue_model import WAIT_MEAN, WAIT_SECOND_MOMENT
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.numerics import divide_safely
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.path_forest import PathForest, build_path_forest
from netstrata.network.routed_network import RoutedNetwork

_MAX_FITTED_CELLS = 60_000


class PathDeviations(NamedTuple):
    """Each demand's mean wait minus the sum of its ingresses' mean waits.

    Attributes:
        value: In seconds, shape (demand,).
        variance: Its error variance, without the pilot's errors at the ingresses.
    """

    value: FloatArray
    variance: FloatArray


def supports_prefix_sharing(network: RoutedNetwork, pilot: PilotStatistics) -> bool:
    """Return whether `pilot` has tallies of enough prefixes, all on shortest paths of `network`."""
    return (
        len(pilot.prefix_tallies) > 0
        and len(network.demand_rate) >= MIN_PREFIX_SHARING_DEMANDS
        and not network.study.demands.paths
    )


def estimate_path_deviations(
    network: RoutedNetwork, waits: IngressWaits, prefix_tallies: FloatArray
) -> PathDeviations:
    """Shrink the cells' deviations, and sum them along each demand's path.

    Args:
        network: A network that `supports_prefix_sharing`.
        waits: The estimated waits at its ingresses.
        prefix_tallies: `PilotStatistics.prefix_tallies`.
    """
    forest = build_path_forest(network.study)
    ingress = _find_ingresses(network, forest)
    count, wait_sum = prefix_tallies[forest.source, forest.target].T.astype(float, order="C")
    moments = waits.value
    ingress_count = np.bincount(ingress, count, len(moments))

    def center_values(weighted_values: FloatArray, values: FloatArray) -> FloatArray:
        sums = np.bincount(ingress, weighted_values, len(moments))
        return values - divide_safely(sums, ingress_count)[ingress]

    # Deviations are in units of `scale`. Messages of one burst have nearly the same wait.
    scale = np.sqrt(moments[:, WAIT_MEAN] * network.ingress_service_times)
    burst_factor = compute_burst_factor(network.study)[0]
    wait_variance = moments[:, WAIT_SECOND_MOMENT] - moments[:, WAIT_MEAN] ** 2
    precision = count * (scale**2 / wait_variance / burst_factor)[ingress]
    observed = center_values(wait_sum, divide_safely(wait_sum, count)) / scale[ingress]

    covariates = _compute_covariates(network, forest, ingress, moments[:, WAIT_MEAN], count)
    covariates = [center_values(count * values, values) for values in covariates]
    components = _compute_components(network, moments[:, WAIT_MEAN]) / scale
    fitted = _fit_covariates(observed, precision, covariates, components, ingress)
    # A single link's cell is a whole ingress, so the roots are the paths of two links.
    effect = shrink_means(observed - fitted, precision, forest.suffix, forest.levels[1:])
    deviation = center_values(count * (fitted + effect.mean), fitted + effect.mean)
    deviation *= (scale * (ingress_count > 0))[ingress]

    def sum_cells(values: FloatArray) -> FloatArray:
        return forest.accumulate_values(values, forest.prefix)

    # The errors along a path are taken to be as correlated as the estimated effects are.
    effects = effect.mean * scale[ingress]
    squares = sum_cells(effects**2)
    other_hops = forest.hop_count - 1
    cross_products = (sum_cells(effects) ** 2 - squares).sum()
    correlation = np.clip(divide_safely(cross_products, squares @ other_hops), 0, 1)
    variance = sum_cells(effect.variance * scale[ingress] ** 2) * (1 + correlation * other_hops)
    analytic_wait = (1 - waits.shrinkage_weight) * waits.analytic[:, WAIT_MEAN]
    variance += sum_cells(ANALYTIC_RELATIVE_ERROR * analytic_wait[ingress]) ** 2
    rows = forest.row_index[network.study.demands.source, network.study.demands.target]
    return PathDeviations(sum_cells(deviation)[rows], PREFIX_ERROR_INFLATION**2 * variance[rows])


def _find_ingresses(network: RoutedNetwork, forest: PathForest) -> IntArray:
    """Return the ingress of each path's last link; an arbitrary one if no route has that turn."""
    ingresses = network.ingresses
    stride = len(network.loads) + 1
    count = forest.levels[:2][-1].stop  # the paths of up to two links
    is_transit = forest.hop_count[:count] > 1
    previous = np.where(is_transit, forest.first_link[:count], NO_PREVIOUS_ELEMENT)
    keys = forest.last_link[:count].astype(int) * stride + previous
    index = np.searchsorted(ingresses.element * stride + ingresses.previous_element, keys)
    ingress = np.empty(len(forest.source), int)
    ingress[:count] = np.minimum(index, len(ingresses.rate) - 1)
    for rows in forest.levels[2:]:
        ingress[rows] = ingress[forest.suffix[rows]]
    return ingress


def _compute_covariates(
    network: RoutedNetwork,
    forest: PathForest,
    ingress: IntArray,
    wait: FloatArray,
    count: FloatArray,
) -> list[FloatArray]:
    """Compute dimensionless predictors of each cell's deviation, from its upstream links.

    A message that queued upstream arrives directly behind those that it queued with. So each
    upstream link's wait and load count by the fraction of its traffic that continues to the cell.
    """
    service = network.mean_service_times[:, network.ingresses.traffic[0]]
    link = forest.first_link
    subtree_count = count.copy()
    for rows in forest.levels[:1:-1]:
        np.add.at(subtree_count, forest.suffix[rows], subtree_count[rows])
    link_count = np.bincount(forest.last_link, count, len(service))
    fraction = (forest.hop_count > 2) * subtree_count / np.maximum(link_count, 1)[link]
    link_wait = divide_safely(
        np.bincount(forest.last_link, count * wait[ingress], len(service)), link_count
    )
    covariates = [
        forest.accumulate_values(values[link] * np.minimum(fraction, 1), forest.suffix)
        for values in (divide_safely(link_wait, service), network.loads)
    ]
    upstream_service = (forest.hop_count > 1) * service[link]
    max_service = forest.accumulate_values(upstream_service, forest.suffix, np.maximum)
    upstream = compute_upstream_covariates(
        forest.hop_count - 1, service[forest.last_link], max_service
    )
    has_equal_links = np.ptp(service[: network.link_count]) == 0
    return [*covariates, *upstream[: -2 if has_equal_links else None]]


def _compute_components(network: RoutedNetwork, wait: FloatArray) -> FloatArray:
    """Compute the times in seconds that multiply each covariate, shape (4, ingress)."""
    ingresses = network.ingresses
    load = np.minimum(network.loads[ingresses.element], 1)
    inflow = ingresses.rate / network.arrival_rates[ingresses.element_class_index]
    work = network.ingress_service_times * load
    return np.array([work, work * inflow, wait * (1 - load), wait])


def _fit_covariates(
    observed: FloatArray,
    precision: FloatArray,
    covariates: list[FloatArray],
    components: FloatArray,
    ingress: IntArray,
) -> FloatArray:
    """Regress `observed` on the products of `covariates` and `components`; predict every cell."""
    sample = slice(None, None, len(observed) // _MAX_FITTED_CELLS + 1)
    weight = precision[sample] / (1 + precision[sample] * INITIAL_INCREMENT_SD**2)
    sampled_components = components[:, ingress[sample]]
    design = np.vstack([values[sample] * sampled_components for values in covariates])
    weighted = design * weight
    # The ridge term is a standard normal prior on each coefficient.
    normal_matrix = weighted @ design.T + np.eye(len(design))
    coefficients = np.linalg.solve(normal_matrix, weighted @ observed[sample])
    slopes = coefficients.reshape(len(covariates), -1) @ components
    terms = (slope[ingress] * values for slope, values in zip(slopes, covariates, strict=True))
    return sum(terms, np.zeros(len(observed)))
