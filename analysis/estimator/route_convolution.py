"""The baseline quantiles of routes: the convolution of their waits, with one size for all hops.

Net of propagation, the delay is a transmission time plus W, the sum of the waits and of any
independently drawn service times. W is convolved on lattices whose steps differ by a constant
ratio, from one that spans its upper tail to one that resolves its lower tail. The waits that are
not geometric enter as one shifted gamma term, matched to the sum of their cumulants.

If the size has few distinct values, the delay is a finite mixture over them. A long message leaves
a gap behind its predecessor on a link, so it waits less at the next one: each size has its own
probability of no wait, and its own mean. Any other size is one more term of the convolution.
"""

import numpy as np
from scipy import sparse

from netstrata.analysis.estimator import lattice
from netstrata.analysis.estimator.baseline import (
    compute_log_zero_mass,
    compute_wait_cumulants,
    has_discrete_sizes,
)
from netstrata.analysis.estimator.ingress_waits import IngressWaits
from netstrata.analysis.estimator.lattice import Transforms
from netstrata.analysis.estimator.quantile_tables import QuantileTable
from netstrata.analysis.estimator.route_factors import RouteFactors
from netstrata.analysis.estimator.size_mixtures import (
    KNOT_LEVELS,
    SizeComponents,
    invert_size_mixtures,
)
from netstrata.analysis.estimator.wait_distributions import (
    MAX_DECAY_LENGTHS,
    GeometricWaits,
    fit_geometric_waits,
)
from netstrata.analysis.queueing.queue_model import WAIT_MEAN, WAIT_PROBABILITY, QueueModel
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.jit import jit_kernel
from netstrata.common.numerics import divide_safely
from netstrata.network.routed_network import RoutedNetwork

# Columns of the terms that are additive along a route. The cumulants are those of the gamma term.
_FIXED_TIME, _SECONDS_PER_BYTE, _MEAN, _VARIANCE, _LOG_ZERO, _GAMMA_LOG_ZERO = range(6)
_GAMMA_CUMULANTS = slice(6, 9)
_STEP_RATIO = 4.0
_MAX_LATTICE_COUNT = 12  # per route
# A lattice is the last if its step is below this fraction of the delay at _RESOLVED_KNOT.
_MAX_RELATIVE_STEP = 0.08
_RESOLVED_KNOT = int(np.searchsorted(KNOT_LEVELS, 0.01))
_BLOCK_ROUTE_COUNT = 1024  # keeps the transforms in the CPU cache
_MAX_SIZE_SCALE = 5.0
_SCALED_RANGE = 1.5  # in means of a positive wait; it about keeps each size's mean


class RouteConvolution:
    """Computes the quantiles of any routes over some ingresses, or over channels' stations.

    Args:
        geometric_waits: The fitted waits, with a row per ingress.
        wait_cumulants: Their first three cumulants, shape (3, ingress).
        queue_model: The elements and the traffic classes.
        streams: The element index and the traffic class index of each ingress.
        resample_sizes: Whether message sizes are redrawn at each element.

    Attributes:
        waits: The given `geometric_waits`.
    """

    def __init__(
        self,
        geometric_waits: GeometricWaits,
        wait_cumulants: FloatArray,
        queue_model: QueueModel,
        streams: tuple[IntArray, IntArray],
        resample_sizes: bool,
    ) -> None:
        self.waits = waits = geometric_waits
        element, traffic_class = streams
        elements = queue_model.elements
        self._sizes = sizes = [each.size for each in queue_model.traffic]
        self._is_discrete = np.array(list(map(has_discrete_sizes, sizes)))
        self._size_counts = np.where(self._is_discrete, [len(size.bytes) for size in sizes], 1)
        self._size_bytes, self._size_weights = np.zeros((2, len(sizes), self._size_counts.max()))
        self._size_weights[:, 0] = 1
        for index in np.flatnonzero(self._is_discrete):
            self._size_bytes[index, : self._size_counts[index]] = sizes[index].bytes
            self._size_weights[index, : self._size_counts[index]] = sizes[index].weights

        is_random = np.array([size.kind == "exponential" or len(size.bytes) > 1 for size in sizes])
        is_node = elements.processing_time[element] > 0
        self._is_redrawn = is_redrawn = is_node | (resample_sizes & is_random[traffic_class])
        service_mean, service_square, _ = is_redrawn * queue_model.service_moments[:, *streams]
        is_gamma = ~waits.is_geometric
        gamma_log_zero = is_gamma * compute_log_zero_mass(waits.waits[:, WAIT_PROBABILITY], False)
        log_zero = gamma_log_zero + compute_log_zero_mass(waits.probability, is_redrawn)
        self._terms = np.column_stack(
            [
                ~is_redrawn * elements.overhead_time[element],
                ~is_redrawn * elements.seconds_per_byte[element],
                waits.waits[:, WAIT_MEAN] + service_mean,
                wait_cumulants[1] + np.maximum(service_square - service_mean**2, 0),
                log_zero,
                gamma_log_zero,
                *is_gamma * wait_cumulants,
            ]
        )
        self._size_terms = self._compute_size_terms(traffic_class, service_mean)
        self._tail_extent, self._squared_extent = self._compute_extents()

    def _compute_size_terms(
        self, traffic_class: IntArray, service_mean: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each size's mean of W and log P(W = 0), each of shape (ingress, size).

        During the gap, the upstream link adds no work, so its part of the wait decays.
        """
        waits = self.waits
        paced = (waits.is_geometric * waits.paced_fraction)[:, None]
        gap_rate = waits.decay_rate * waits.shapes.previous_seconds_per_byte
        size = self._size_bytes[traffic_class]
        decay = np.exp(-np.minimum(gap_rate[:, None] * size, 30))
        decay /= (decay * self._size_weights[traffic_class]).sum(axis=1, keepdims=True)
        factor = 1 - paced + paced * decay
        probability = waits.waits[:, [WAIT_PROBABILITY]]
        probability = np.minimum(probability * np.maximum(factor, 1), (3 + probability) / 4)
        rows = np.flatnonzero(waits.shapes.previous_seconds_per_byte)
        first_wait = waits.network_shapes.compute_first_wait_probability(
            waits.shapes.select_rows(rows), size[rows]
        )
        probability[rows] = np.minimum(probability[rows], first_wait)
        log_zero = compute_log_zero_mass(probability, self._is_redrawn[:, None])
        return waits.waits[:, [WAIT_MEAN]] * factor + service_mean[:, None], log_zero

    def _compute_extents(self) -> tuple[FloatArray, FloatArray]:
        """Return the reach of each ingress's exponential tails, and its bounded terms' squares."""
        waits = self.waits
        shapes = waits.shapes
        service = waits.network_shapes.service_times
        weights = waits.network_shapes.residual_weights
        exponential, bounded = (
            np.maximum.reduceat((service.time * mask)[weights.indices], weights.indptr[:-1])
            for mask in (service.is_exponential, ~service.is_exponential)
        )
        lengths = np.maximum(MAX_DECAY_LENGTHS + np.log(waits.tail_weight + 1e-30), 0)
        extent = np.minimum(lengths / waits.decay_rate, 2 * shapes.max_wait + 1 / waits.decay_rate)
        is_used = self._is_redrawn | (lengths > 0) | (waits.probability > 1e-9)
        residual_extent = is_used * MAX_DECAY_LENGTHS * exponential[shapes.element_row]
        return np.maximum(extent, residual_extent), is_used * bounded[shapes.element_row] ** 2

    def sum_size_terms(self, incidence: sparse.csr_array) -> tuple[FloatArray, FloatArray]:
        """Return the mean of W and log P(W = 0) on the routes of `incidence`: (route, size)."""
        mean, log_zero = self._size_terms
        return incidence @ mean, incidence @ log_zero

    def compute_inexact_fraction(self, incidence: sparse.csr_array) -> FloatArray:
        """Compute the fraction of the mean wait of the routes of `incidence` that is not exact."""
        return self._compute_wait_fraction(incidence, ~self.waits.shapes.is_exact)

    def compute_heuristic_fraction(self, incidence: sparse.csr_array) -> FloatArray:
        """Compute the fraction of the mean wait of `incidence` whose tail is not M/G/1's."""
        shapes = self.waits.shapes
        is_analytic = shapes.has_decay_rate & shapes.is_only_queue & self.waits.is_geometric
        return self._compute_wait_fraction(incidence, ~is_analytic)

    def _compute_wait_fraction(self, incidence: sparse.csr_array, mask: BoolArray) -> FloatArray:
        mean = self.waits.waits[:, WAIT_MEAN]
        return divide_safely(incidence @ (mask * mean), incidence @ mean)

    def compute_quantiles(
        self, incidence: sparse.csr_array, traffic_class: IntArray, levels: FloatArray
    ) -> FloatArray:
        """Compute quantiles of the delay net of propagation, in seconds, shape (route, level).

        Args:
            incidence: The route-ingress incidence matrix.
            traffic_class: Traffic class index of each route.
            levels: Ascending probabilities.
        """
        return self.tabulate_distributions(incidence, traffic_class, levels)[0]

    def tabulate_distributions(
        self, incidence: sparse.csr_array, traffic_class: IntArray, levels: FloatArray
    ) -> tuple[FloatArray, QuantileTable]:
        """Return `compute_quantiles(incidence, traffic_class, levels)`, and the CDFs' jumps."""
        terms = incidence @ self._terms
        is_discrete = self._is_discrete[traffic_class]
        shift = terms[:, [_SECONDS_PER_BYTE]] * self._size_bytes[traffic_class]
        shift += terms[:, [_FIXED_TIME]]
        nonzero_mass = np.where(is_discrete, -np.expm1(terms[:, _LOG_ZERO]), 1)
        knots = self._convolve_routes(incidence, traffic_class, terms, nonzero_mass, shift[:, 0])

        mean, log_zero = self.sum_size_terms(incidence)
        size_nonzero_mass = -np.expm1(log_zero)
        conditional_mean = divide_safely(terms[:, _MEAN], nonzero_mass)
        scale = divide_safely(mean, size_nonzero_mass * conditional_mean[:, None])
        scale = np.clip(scale, 1 / _MAX_SIZE_SCALE, _MAX_SIZE_SCALE)
        scale[~is_discrete] = size_nonzero_mass[~is_discrete] = 1
        # At a low load, a long wait is a series of waits, each less likely for a long message.
        range_divisor = np.where(scale < 1, np.maximum(size_nonzero_mass, 1e-3), 1)
        components = SizeComponents(
            size_count=self._size_counts[traffic_class],
            weight=self._size_weights[traffic_class],
            shift=shift,
            zero_mass=1 - size_nonzero_mass,
            scale=scale,
            scaled_range=_SCALED_RANGE * conditional_mean[:, None] / range_divisor,
        )
        return invert_size_mixtures(knots, components, levels)

    def _convolve_routes(
        self,
        incidence: sparse.csr_array,
        traffic_class: IntArray,
        terms: FloatArray,
        nonzero_mass: FloatArray,
        min_time: FloatArray,
    ) -> FloatArray:
        """Compute the quantiles of W given W > 0 at KNOT_LEVELS, shape (route, knot)."""
        factors = RouteFactors(
            -np.expm1(terms[:, _GAMMA_LOG_ZERO]),
            terms[:, _GAMMA_CUMULANTS],
            terms[:, _SECONDS_PER_BYTE],
            traffic_class,
            self._sizes,
        )
        tail_extent = np.maximum.reduceat(
            self._tail_extent[incidence.indices], incidence.indptr[:-1]
        )
        extent = np.maximum(tail_extent, factors.extent) + 3 * np.sqrt(terms[:, _VARIANCE])
        extent += terms[:, _MEAN] - factors.offset + 3 * np.sqrt(incidence @ self._squared_extent)
        extent = np.maximum(extent, 1e-6 * min_time)
        first_exponent = np.ceil(np.log(extent / lattice.CELL_COUNT) / np.log(_STEP_RATIO))
        knots = np.repeat(extent[:, None], len(KNOT_LEVELS), axis=1)
        knots[:, :2] = 0

        indptr = incidence.indptr.astype(np.int64)
        is_pending = np.ones(len(terms), bool)
        exponent = np.inf
        while is_pending.any():
            exponent = min(exponent - 1, first_exponent[is_pending].max())
            step = _STEP_RATIO**exponent
            is_active = is_pending & (first_exponent >= exponent)
            is_used = is_active @ incidence > 0
            transforms = self._transform_ingresses(np.flatnonzero(is_used), step)
            rows = (np.cumsum(is_used) - 1)[incidence.indices]
            active = np.flatnonzero(is_active)
            for routes in np.array_split(active, len(active) // _BLOCK_ROUTE_COUNT + 1):
                product = factors.transform_routes(routes, step)
                _multiply_transforms(product, routes, indptr, rows, transforms)
                survival = lattice.invert_transforms(product)
                _update_knots(knots, routes, survival, nonzero_mass, step)
            resolved_time = min_time + factors.offset + knots[:, _RESOLVED_KNOT]
            is_resolved = (step < _MAX_RELATIVE_STEP * resolved_time) & (exponent < first_exponent)
            is_pending &= ~is_resolved & (first_exponent - exponent < _MAX_LATTICE_COUNT)
        knots[:, 2:] += factors.offset[:, None]
        return knots

    def _transform_ingresses(self, rows: IntArray, step: float) -> Transforms:
        transforms = self.waits.transform_waits(rows, step)
        is_redrawn = self._is_redrawn[rows]
        if is_redrawn.any():
            service = self.waits.network_shapes.service_times
            weights = service.weights[self.waits.shapes.stream[rows[is_redrawn]]]
            transforms[is_redrawn] *= weights @ service.transform_components(
                step, is_residual=False
            )
        return transforms


def build_route_convolution(
    network: RoutedNetwork,
    queue_model: QueueModel,
    waits: IngressWaits,
    retry_variance: FloatArray | float,
    resample_sizes: bool,
) -> RouteConvolution:
    """Fit the waits at the ingresses of a network.

    Args:
        network: The routed network.
        queue_model: Its analytic queues.
        waits: The estimated moments of the waits.
        retry_variance: The delay variance that retries add at each ingress, in seconds squared.
        resample_sizes: Whether message sizes are redrawn at each element.
    """
    fitted = fit_geometric_waits(network, queue_model, waits.value, waits.analytic, resample_sizes)
    streams = network.ingresses.element_class_index
    cumulants = compute_wait_cumulants(fitted.waits, network.elements.has_finite_buffer[streams[0]])
    cumulants[1] += retry_variance
    return RouteConvolution(fitted, cumulants, queue_model, streams, resample_sizes)


@jit_kernel
def _multiply_transforms(
    product: Transforms, routes: IntArray, indptr: IntArray, rows: IntArray, transforms: Transforms
) -> None:
    """Multiply each row of `product` by the `transforms` at the `rows` of its route's hops."""
    for index, route in enumerate(routes):
        for hop in range(indptr[route], indptr[route + 1]):
            row = rows[hop]
            for frequency in range(product.shape[1]):
                product[index, frequency] *= transforms[row, frequency]


@jit_kernel
def _update_knots(
    knots: FloatArray, routes: IntArray, survival: FloatArray, nonzero_mass: FloatArray, step: float
) -> None:
    """Overwrite those `knots` of `routes` that lie within the lattice of `survival`."""
    for index, route in enumerate(routes):
        start = 0.0
        start_value = nonzero_mass[route]
        cell = 0
        for knot in range(2, len(KNOT_LEVELS)):
            target = nonzero_mass[route] * (1 - KNOT_LEVELS[knot])
            while cell < survival.shape[1] and survival[index, cell] > target:
                start = cell + 0.5
                start_value = survival[index, cell]
                cell += 1
            if cell == survival.shape[1]:
                break
            end_value = survival[index, cell]
            fraction = (start_value - target) / (start_value - end_value + 1e-300)
            knots[route, knot] = step * (start + fraction * (cell + 0.5 - start))
