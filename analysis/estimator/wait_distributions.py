"""The distribution of the wait at each ingress, from its analytic shape and its measured moments.

The wait has the form of M/G/1's. With probability p it includes one residual service time of the
element. With weight q it adds a geometric number, of mean u, of residual service times of its own
queue. M/G/1 at load rho has p = q = rho and u = rho / (1 - rho).

The decay rate determines u, and the measured mean then determines p and q. This is exact for the
sum along a tandem in heavy traffic where each link carries all the traffic of the previous one,
although the waits are correlated. Where no formula gives the decay rate, the second moment does.

A wait that is less variable than this form allows, as at a buffer that is often full, is not
geometric. Such waits are represented by their cumulants.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr

from netstrata.analysis.calibration_constants import (
    FULL_COUPLING_LOAD,
    MAX_GEOMETRIC_PROBABILITY_RATIO,
    MAX_SHORT_WAIT_FRACTION,
    MIN_BUFFER_DECAY_LENGTHS,
    UPSTREAM_COUPLING_FACTOR,
)
from netstrata.analysis.estimator import lattice
from netstrata.analysis.estimator.lattice import Transforms
from netstrata.analysis.estimator.wait_shapes import IngressShapes, WaitShapes, interpolate_rows
from netstrata.analysis.queueing.queue_model import (
    WAIT_MEAN,
    WAIT_PROBABILITY,
    WAIT_SECOND_MOMENT,
    QueueModel,
)
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.numerics import divide_safely
from netstrata.network.routed_network import RoutedNetwork

# -log of the probability beyond which a distribution is not represented.
MAX_DECAY_LENGTHS = 21.0
_MIN_RESIDUAL_COUNT = 1e-12
_MAX_DECAY_RATE_RATIO = 2.0  # between a channel's station and its ingress


class GeometricWaits(NamedTuple):
    """The waits at some ingresses, or at the stations of channels that represent them.

    Attributes:
        network_shapes: The shapes of the whole network.
        shapes: Their rows for these waits.
        waits: Three raw moments of the wait and P(wait > 0), shape (row, 4).
        is_geometric: Whether the wait has the geometric form. Otherwise p and q are 0.
        paced_fraction: The fraction of the mean that the previous link's messages cause.
        probability: p.
        tail_weight: q.
        residual_count: u.
        decay_rate: The decay rate that u gives, in 1/s.
    """

    network_shapes: WaitShapes
    shapes: IngressShapes
    waits: FloatArray
    is_geometric: BoolArray
    paced_fraction: FloatArray
    probability: FloatArray
    tail_weight: FloatArray
    residual_count: FloatArray
    decay_rate: FloatArray

    def refit_rows(self, rows: IntArray, waits: FloatArray) -> "GeometricWaits":
        """Fit the ingresses `rows` to a channel's own `waits`, shape (row, 4).

        The decay rates follow the second moments, so a channel's sampling error in them cancels.
        """
        ratio = _compute_moment_ratio(self.waits[rows]) / _compute_moment_ratio(waits)
        ratio = np.clip(ratio, 1 / _MAX_DECAY_RATE_RATIO, _MAX_DECAY_RATE_RATIO)
        shapes = self.shapes.select_rows(rows)
        decay_rate = self.decay_rate[rows] * ratio
        form = (self.is_geometric[rows], self.paced_fraction[rows])
        return _fit_waits(self.network_shapes, shapes, waits, decay_rate, *form)

    def transform_waits(self, rows: IntArray, step: float) -> Transforms:
        """Transform the waits `rows` on a lattice of `step` seconds, shape (row, frequency)."""
        network_shapes = self.network_shapes
        components = network_shapes.service_times.transform_components(step, is_residual=True)
        residuals = network_shapes.residual_weights @ components
        queue_row = self.shapes.queue_row[rows]
        queue_mean = _compute_residual_moments(network_shapes)[0, queue_row]

        # The lattice adds variance to each term, so a smaller count keeps the decay rate.
        ratio = step / queue_mean
        added_variance = np.where(ratio < 1e-3, 1 / 6, (1 / np.tanh(ratio / 2) - 2 / ratio) / ratio)
        exponent = np.minimum(self.decay_rate[rows] * step, 3)
        inflation = added_variance * (np.expm1(exponent) - exponent)
        count = self.residual_count[rows]
        lattice_count = count / (1 + (1 + count) * inflation)
        weight = self.tail_weight[rows] * count / lattice_count

        transforms = 1 - residuals[queue_row]
        transforms *= lattice_count[:, None]
        transforms += 1
        np.divide(weight[:, None], transforms, out=transforms)
        transforms += (self.probability[rows] - weight)[:, None]
        transforms *= residuals[self.shapes.element_row[rows]]
        transforms += (1 - self.probability[rows])[:, None]
        self._truncate_waits(transforms, rows, step)
        return transforms

    def _truncate_waits(self, transforms: Transforms, rows: IntArray, step: float) -> None:
        """Multiply each survival function by E[1 - exp(-theta (C - t))]+ for a normal limit C."""
        is_truncated = self.shapes.has_decay_rate & self.is_geometric
        is_truncated &= self.shapes.max_wait * self.decay_rate < 2 * MAX_DECAY_LENGTHS
        selected = np.flatnonzero(is_truncated[rows])
        rows = rows[selected]
        sd = np.maximum(self.shapes.max_wait_sd[rows, None], step / 4)
        score = (self.shapes.max_wait[rows, None] - step * (lattice.CELL_EDGES[1:] - 0.5)) / sd
        shift = self.decay_rate[rows, None] * sd
        factor = ndtr(score) - np.exp(shift * (shift / 2 - score) + log_ndtr(score - shift))
        survival = lattice.invert_transforms(transforms[selected])
        transforms[selected] = lattice.transform_survival(survival * factor)


def fit_geometric_waits(
    network: RoutedNetwork,
    queue_model: QueueModel,
    waits: FloatArray,
    analytic_waits: FloatArray,
    resample_sizes: bool,
) -> GeometricWaits:
    """Fit the wait at every ingress.

    Args:
        network: The routed network.
        queue_model: Its analytic queues.
        waits: Three raw moments of the wait and P(wait > 0), shape (ingress, 4).
        analytic_waits: Their analytic values, which replace them where they are exact.
        resample_sizes: Whether message sizes are redrawn at each element.
    """
    network_shapes = WaitShapes(network, queue_model, resample_sizes)
    shapes = network_shapes.ingresses
    waits = np.where(shapes.is_exact[:, None], analytic_waits, waits)

    # A long wait upstream saturates that link, which lengthens the next wait.
    ingresses = network.ingresses
    variance = waits[:, WAIT_MEAN] / shapes.decay_rate
    element_variance = divide_safely(
        network.sum_by_element(ingresses.rate * variance).sum(axis=1),
        network.arrival_rates.sum(axis=1),
    )
    ratio = np.minimum(element_variance[ingresses.previous_element], variance) / variance
    coupling = UPSTREAM_COUPLING_FACTOR * np.sqrt(shapes.inflow * shapes.outflow * ratio)
    coupling *= np.minimum(network.loads[ingresses.previous_element] / FULL_COUPLING_LOAD, 1)
    decay_rate = shapes.decay_rate / (1 + coupling)

    # At a low load, short messages catch up with long ones, which adds to the analytic wait.
    analytic_fraction = np.minimum(analytic_waits[:, WAIT_MEAN] / waits[:, WAIT_MEAN], 1)
    paced_fraction = (shapes.inflow > 0) * (1 - (1 - shapes.inflow) * analytic_fraction)
    fit = partial(_fit_waits, network_shapes, shapes, waits, decay_rate)
    fitted = fit(np.ones(len(waits), bool), paced_fraction)
    max_probability = np.minimum(MAX_GEOMETRIC_PROBABILITY_RATIO * waits[:, WAIT_PROBABILITY], 1)
    first, repeated = _select_residual_moments(network_shapes, shapes)
    excess = _solve_geometric_mean(waits, first, repeated)
    is_variable = (excess > 0) & (waits[:, WAIT_MEAN] < max_probability * (first[0] + excess))
    is_geometric = shapes.has_decay_rate | is_variable
    is_geometric &= shapes.max_wait * fitted.decay_rate > MIN_BUFFER_DECAY_LENGTHS
    return fit(is_geometric, paced_fraction)


def _fit_waits(
    network_shapes: WaitShapes,
    shapes: IngressShapes,
    waits: FloatArray,
    decay_rate: FloatArray,
    is_geometric: BoolArray,
    paced_fraction: FloatArray,
) -> GeometricWaits:
    """Find p, q and u. The mean is matched exactly, and P(wait > 0) within limits."""
    first, repeated = _select_residual_moments(network_shapes, shapes)
    mean = waits[:, WAIT_MEAN]
    measured_probability = waits[:, WAIT_PROBABILITY]
    max_probability = np.minimum(MAX_GEOMETRIC_PROBABILITY_RATIO * measured_probability, 1)
    min_excess = np.maximum(mean / max_probability - first[0], _MIN_RESIDUAL_COUNT * repeated[0])

    # `excess` is the mean of the geometric sum.
    curve = (shapes.log_decay_rates, shapes.log_residual_counts)
    analytic_excess = repeated[0] * np.exp(interpolate_rows(np.log(decay_rate), *curve))
    excess = _solve_geometric_mean(waits, first, repeated)
    excess = np.maximum(np.where(shapes.has_decay_rate, analytic_excess, excess), min_excess)
    common_weight = mean / (first[0] + excess)
    limit = MAX_SHORT_WAIT_FRACTION * common_weight * np.minimum(excess / first[0], 1e6)
    lower_limit = np.minimum(limit, MAX_SHORT_WAIT_FRACTION * common_weight * first[0] / excess)
    probability = common_weight + np.clip(measured_probability - common_weight, -lower_limit, limit)
    excess_mean = np.maximum(mean - probability * first[0], common_weight * excess / 2)

    # With p fixed, the second moment gives the geometric sum's mean again.
    ratio = (waits[:, WAIT_SECOND_MOMENT] - probability * first[1]) / excess_mean
    refined = np.clip((ratio - 2 * first[0] - repeated[1] / repeated[0]) / 2, excess, 2 * excess)
    excess = np.where(shapes.has_decay_rate, excess, refined)
    count = excess / repeated[0]
    log_rate = interpolate_rows(-np.log(count), -curve[1], curve[0])
    return GeometricWaits(
        network_shapes,
        shapes,
        waits,
        is_geometric,
        paced_fraction,
        probability=is_geometric * probability,
        tail_weight=is_geometric * excess_mean / excess,
        residual_count=count,
        decay_rate=np.exp(log_rate),
    )


def _solve_geometric_mean(waits: FloatArray, first: FloatArray, repeated: FloatArray) -> FloatArray:
    """Solve for the geometric sum's mean that matches two moments if p = q; it may be negative."""
    ratio = _compute_moment_ratio(waits)
    linear = 2 * first[0] + repeated[1] / repeated[0] - ratio
    constant = first[1] - ratio * first[0]
    return (np.sqrt(np.maximum(linear**2 - 8 * constant, 0)) - linear) / 4


def _compute_moment_ratio(waits: FloatArray) -> FloatArray:
    return waits[:, WAIT_SECOND_MOMENT] / waits[:, WAIT_MEAN]


def _compute_residual_moments(shapes: WaitShapes) -> FloatArray:
    """Compute two moments of the residual service time, shape (2, element or queue)."""
    time = shapes.service_times.time
    is_exponential = shapes.service_times.is_exponential
    moments = np.where(is_exponential, [time, 2 * time**2], [time / 2, time**2 / 3])
    return (shapes.residual_weights @ moments.T).T


def _select_residual_moments(
    network_shapes: WaitShapes, shapes: IngressShapes
) -> tuple[FloatArray, FloatArray]:
    """Return the moments of each row's first residual and of its repeated one, each (2, row)."""
    moments = _compute_residual_moments(network_shapes)
    return moments[:, shapes.element_row], moments[:, shapes.queue_row]
