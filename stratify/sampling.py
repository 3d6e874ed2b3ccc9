"""Two-phase sampling of paths within strata, with probability proportional to size (PPS).

The first phase is a systematic sample, on which the analytic model is evaluated; in most networks
it contains every path. The second phase draws the paths to simulate from it, by a low-discrepancy
sequence. A path's size measure is the mean of its fractions of the stratum's rate and path count.
"""

import copy

import numpy as np

from netstrata.analysis.calibration_constants import (
    FIRST_PHASE_ROUTES_PER_STRATUM,
    HOMOGENEOUS_FIRST_PHASE_ROUTES,
    MIN_FIRST_PHASE_DEMANDS,
    MIN_LARGE_STUDY_DEMANDS,
)
from netstrata.analysis.estimator.route_mixtures import FirstPhaseSample
from netstrata.analysis.output.domains import Domains
from netstrata.common.arrays import FloatArray, IntArray, group_by_key
from netstrata.common.numerics import divide_safely
from netstrata.common.random_streams import StreamPurpose
from netstrata.network.forwarding import GOLDEN_RATIO_CONJUGATE
from netstrata.network.routed_network import RoutedNetwork

_MAX_EXACTLY_SORTED_KEYS = 2**16


class PathSampler:
    """Draws the first-phase sample, and from it an unbounded sequence of demands per stratum.

    Args:
        network: The routed network.
        domains: The strata.
        analytic_delay: M/G/1 delay of each demand, excluding propagation, in seconds.
        seed: Seed of the random number generator.
    """

    def __init__(
        self, network: RoutedNetwork, domains: Domains, analytic_delay: FloatArray, seed: int
    ) -> None:
        seeds = np.random.SeedSequence(seed, spawn_key=(StreamPurpose.PATH_SAMPLING, 0, 0))
        rng = np.random.Generator(np.random.PCG64(seeds))
        rate = network.demand_rate
        sample_size = int(FIRST_PHASE_ROUTES_PER_STRATUM / network.route_counts.mean())
        sample_size = max(sample_size, MIN_FIRST_PHASE_DEMANDS)
        is_large = len(rate) >= MIN_LARGE_STUDY_DEMANDS
        self._network = network
        self._offsets = rng.random(domains.stratum_count)
        self._distributions: list[tuple[IntArray, FloatArray]] = []
        demands = []
        probabilities = []
        for members in group_by_key(domains.stratum_index).values():
            # Sorting by delay makes the systematic sample reproduce the stratum's quantiles.
            sort_key = network.propagation[members] + 2 * analytic_delay[members]
            members = members[_sort_approximately(sort_key)]
            sizes = rate[members]
            sizes = (sizes / sizes.sum() + 1 / len(members)) / 2
            size = sample_size
            if is_large and np.ptp(network.propagation[members]) < analytic_delay[members].mean():
                size = min(size, HOMOGENEOUS_FIRST_PHASE_ROUTES)
            probability = _compute_inclusion_probabilities(sizes, size)
            cumulative_count = np.floor(np.cumsum(probability) + rng.random())
            sample = np.flatnonzero((np.diff(cumulative_count, prepend=0) > 0) | (probability == 1))
            demands.append(members[sample])
            probabilities.append(probability[sample])
            order = sample[np.argsort(analytic_delay[members[sample]], kind="stable")]
            cumulative_size = np.cumsum((sizes / probability)[order])
            self._distributions.append((members[order], cumulative_size / cumulative_size[-1]))
        self.first_phase_sample = FirstPhaseSample(
            np.concatenate(demands), np.concatenate(probabilities)
        )

    def with_network(self, network: RoutedNetwork) -> "PathSampler":
        """Return a sampler with the same draws, for a `network` with the same demands."""
        sampler = copy.copy(self)
        sampler._network = network
        return sampler

    def draw_demands(self, stratum_index: int, start: int, stop: int) -> IntArray:
        """Draw second-phase demands, with replacement.

        Args:
            stratum_index: The stratum to draw from.
            start: Index of the first draw in the stratum's sequence.
            stop: Index after the last draw.
        """
        members, cdf = self._distributions[stratum_index]
        points = self._offsets[stratum_index] + GOLDEN_RATIO_CONJUGATE * np.arange(start, stop)
        return members[np.searchsorted(cdf, points % 1)]

    def draw_route_keys(self, demands: IntArray, start: int) -> IntArray:
        """Draw a route, by its probability, for each of `demands`: the draws from index `start`."""
        routes = self._network.expand_routes(demands)
        points = (self._offsets[0] + 2**-0.5 * np.arange(start, start + len(demands))) % 1
        indices = np.searchsorted(np.cumsum(routes.probability), np.arange(len(demands)) + points)
        return routes.key[np.minimum(indices, len(routes.key) - 1)]


def _sort_approximately(keys: FloatArray) -> IntArray:
    """Return a stable order of `keys`. Many keys are rounded to 16 bits, for a radix sort."""
    if len(keys) > _MAX_EXACTLY_SORTED_KEYS:
        keys = np.log(keys / keys.min())
        keys = (divide_safely(keys, keys.max()) * np.iinfo(np.uint16).max).astype(np.uint16)
    return np.argsort(keys, kind="stable")


def _compute_inclusion_probabilities(sizes: FloatArray, sample_size: int) -> FloatArray:
    """Compute probabilities proportional to `sizes`, capped at 1, that sum to `sample_size`."""
    if len(sizes) <= sample_size:
        return np.ones(len(sizes))
    is_certain = np.zeros(len(sizes), bool)
    while True:
        probability = sizes * (sample_size - is_certain.sum()) / sizes[~is_certain].sum()
        if not (probability[~is_certain] > 1).any():
            return np.where(is_certain, 1.0, probability)
        is_certain |= probability > 1
