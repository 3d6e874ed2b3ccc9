"""Covariates for the effect of the elements that a message has already traversed.

Short messages catch up with long ones along a route, and a slow element smooths the arrivals
downstream. At an element with mean service time s, after n elements whose longest mean service
time is m, the four upstream covariates are

    d^n for each of two decay factors d,    s / max(s, m),    max(1 - m / s, 0).

The regression uses sums along the route of (covariate - its mean at the ingress) * wait component.
"""

from weakref import WeakKeyDictionary

import numpy as np
from numba.extending import register_jitable
from scipy import sparse

from netstrata.analysis.calibration_constants import UPSTREAM_DECAY_FACTORS
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.jit import jit_kernel, jit_without_refcount
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.routes import Routes

_MAX_SAMPLED_ROUTES = 20_000
# The ingress means take several passes over the network, and are the same in every round.
_means_cache: WeakKeyDictionary[RoutedNetwork, tuple[FloatArray, FloatArray]] = WeakKeyDictionary()


def compute_upstream_covariates(
    hop_index: IntArray, service: FloatArray, max_upstream_service: FloatArray
) -> FloatArray:
    """Compute the four upstream covariates, stacked on a new first axis.

    Args:
        hop_index: n, the number of elements already traversed.
        service: s, the mean service time at this element, in seconds.
        max_upstream_service: m, the longest mean service time upstream, in seconds.
    """
    exponents = np.arange(hop_index.max(initial=0) + 1)
    decayed = [(factor**exponents)[hop_index] for factor in UPSTREAM_DECAY_FACTORS]
    return np.array([*decayed, *_compute_smoothing(service, max_upstream_service)])


@register_jitable
def _compute_smoothing(service: FloatArray, upstream: FloatArray) -> tuple[FloatArray, FloatArray]:
    return service / np.maximum(service, upstream), np.maximum(1 - upstream / service, 0)


class UpstreamCovariates:
    """Builds regression terms from the upstream covariates, centered at each ingress.

    Args:
        network: The routed network.
        wait_components: The times, in seconds, that multiply them, shape (ingress, component).
        shrinkage_weight: The weight of the pilot's wait, shape (ingress,).
    """

    def __init__(
        self, network: RoutedNetwork, wait_components: FloatArray, shrinkage_weight: FloatArray
    ) -> None:
        self._components = wait_components
        self._shrinkage_weight = shrinkage_weight
        self._service = network.ingress_service_times
        if network not in _means_cache:
            _means_cache[network] = _compute_ingress_means(network)
        self._means, self._mean_probability = _means_cache[network]

    def compute_terms(
        self, incidence: sparse.csr_array, channel_means: FloatArray | None
    ) -> FloatArray:
        """Compute the regression terms, shape (route, 4 * component).

        Args:
            incidence: The route-ingress incidence matrix, with each row in hop order.
            channel_means: The mean covariates in the routes' channels, shape (station, 4), or None
                for the network's. They differ, as cross traffic starts at an upstream queue.
        """
        rows = incidence.indices.astype(np.int32, copy=False)
        service = self._service
        means = self._means
        components = self._components
        if channel_means is not None:  # the tables get a row per station
            service = service[rows]
            components = components[rows]
            means = means[rows] + self._shrinkage_weight[rows, None] * (channel_means - means[rows])
            rows = np.arange(len(rows), dtype=np.int32)
        offsets = incidence.indptr.astype(np.int64)
        terms = np.zeros((incidence.shape[0], self._means.shape[1] * self._components.shape[1]))
        _sum_centered_terms(offsets, rows, service, means, components, terms)
        return terms

    def compute_multipath_terms(self, routes: Routes) -> FloatArray:
        """Compute the same terms for the probabilities of `routes`, shape (route, component)."""
        terms = routes.probability[:, None] * (routes.incidence @ self._components)
        return terms - routes.incidence @ (self._mean_probability[:, None] * self._components)


def _compute_ingress_means(network: RoutedNetwork) -> tuple[FloatArray, FloatArray]:
    """Return rate-weighted means of the covariates, shape (ingress, 4), and route probabilities."""
    ingresses = network.ingresses
    rate = network.demand_rate
    service = network.ingress_service_times
    decayed = [
        network.propagate_to_ingresses(rate, factor * ingresses.admission_probability)
        / ingresses.rate
        for factor in UPSTREAM_DECAY_FACTORS
    ]

    # A maximum cannot be propagated linearly, so its mean comes from a systematic sample.
    stride = int(network.route_counts.sum(dtype=int)) // _MAX_SAMPLED_ROUTES + 1
    routes = network.expand_routes(np.arange(0, len(rate), stride))
    ingress = routes.incidence.indices
    lengths = np.diff(routes.incidence.indptr)
    weight = np.repeat(rate[routes.demand] * routes.probability, lengths)
    default_weight = 1e-9 * weight.min()  # matters only at an ingress outside the sample
    total = np.bincount(ingress, weight, len(service)) + default_weight

    def average_by_ingress(values: FloatArray, default: FloatArray | float) -> FloatArray:
        sums = np.bincount(ingress, weight * values, len(service))
        return (sums + default_weight * default) / total

    previous = ingresses.previous_element
    previous_service = network.mean_service_times[previous, ingresses.traffic]
    defaults = _compute_smoothing(service, (previous != NO_PREVIOUS_ELEMENT) * previous_service)
    smoothing = _compute_route_covariates(routes.incidence, service)[len(decayed) :]
    means = np.column_stack([*decayed, *map(average_by_ingress, smoothing, defaults)])
    return means, average_by_ingress(np.repeat(routes.probability, lengths), 1)


def _compute_route_covariates(
    incidence: sparse.csr_array, ingress_service: FloatArray
) -> FloatArray:
    """Compute the covariates at each stored entry of `incidence`, shape (4, entry)."""
    service = ingress_service[incidence.indices]
    route_start = np.repeat(incidence.indptr[:-1], np.diff(incidence.indptr))
    hop_index = np.arange(incidence.nnz) - route_start
    return compute_upstream_covariates(hop_index, service, _compute_prefix_max(hop_index, service))


@jit_kernel
def _compute_prefix_max(hop_index: IntArray, service: FloatArray) -> FloatArray:
    """Compute the exclusive running maximum of `service`, restarting where `hop_index` is 0."""
    maximum = np.zeros(len(service))
    for index in range(1, len(service)):
        if hop_index[index]:
            maximum[index] = max(maximum[index - 1], service[index - 1])
    return maximum


@jit_without_refcount
def _sum_centered_terms(
    offsets: IntArray,
    rows: IntArray,
    service: FloatArray,
    means: FloatArray,
    components: FloatArray,
    terms: FloatArray,
) -> None:
    """Add (covariate - mean) * component to `terms`, for the CSR routes `offsets`, `rows`."""
    fast_factor, slow_factor = UPSTREAM_DECAY_FACTORS
    count = components.shape[1]
    for route in range(len(terms)):
        fast = slow = 1.0
        max_service = 0.0
        for entry in range(offsets[route], offsets[route + 1]):
            row = np.uint64(rows[entry])
            ratio, excess = _compute_smoothing(service[row], max_service)
            centered = (
                fast - means[row, 0],
                slow - means[row, 1],
                ratio - means[row, 2],
                excess - means[row, 3],
            )
            for component in range(count):
                time = components[row, component]
                for index in range(4):
                    terms[route, np.uint64(index * count + component)] += centered[index] * time
            fast *= fast_factor
            slow *= slow_factor
            max_service = max(max_service, service[row])
