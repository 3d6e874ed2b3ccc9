"""Covariates that predict a route's relative residual without simulating the route.

At an ingress that the pilot measured, the baseline omits only how the route's messages differ from
the ingress's average, and the correlation between successive waits. At an ingress with an analytic
wait, it also omits the smoothing of arrivals by upstream elements. Each covariate is a function of
per-ingress terms summed along the route, that is, of (route-ingress incidence matrix) @ terms.
"""

from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import (
    ANALYTIC_RESIDUAL_FACTOR,
    ELEMENT_EFFECT_COUNT,
    MIN_RESIDUAL_SCALE,
)
from netstrata.analysis.estimator.baseline import WAIT_VARIANCE, Baseline
from netstrata.analysis.estimator.class_groups import group_traffic_classes
from netstrata.analysis.estimator.covariates import Covariates
from netstrata.analysis.estimator.ingress_waits import IngressWaits
from netstrata.analysis.estimator.upstream_covariates import UpstreamCovariates
from netstrata.analysis.output.domains import Domains
from netstrata.analysis.queueing.queue_model import WAIT_MEAN, WAIT_SECOND_MOMENT, QueueModel
from netstrata.common.arrays import FloatArray
from netstrata.common.numerics import MIN_DENOMINATOR, divide_safely
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.routes import Routes


class _UpstreamCoupling(NamedTuple):
    """The relation of each ingress's element to the previous element; 0 where there is none.

    Attributes:
        inflow: Fraction of this element's load that comes from the previous element.
        outflow: Fraction of the previous element's messages that continue to this element.
        speedup: (s_previous - s) / max(s_previous, s) for mean service times s, in (-1, 1).
    """

    inflow: FloatArray
    outflow: FloatArray
    speedup: FloatArray


class CovariateBuilder:
    """Precomputes the per-ingress terms, and builds the covariates of any routes from them.

    Args:
        network: The routed network.
        queue_model: Its analytic queues.
        domains: The stratum of each demand.
        waits: The estimated waits.
        hazard: -log(1 - loss probability), shape (ingress,).
    """

    def __init__(
        self,
        network: RoutedNetwork,
        queue_model: QueueModel,
        domains: Domains,
        waits: IngressWaits,
        hazard: FloatArray,
    ) -> None:
        self._network = network
        self._domains = domains
        ingresses = network.ingresses
        coupling = _compute_coupling(network)
        wait = waits.value[:, WAIT_MEAN]
        wait_sd = np.sqrt(waits.value[:, WAIT_SECOND_MOMENT] - wait**2)
        self._correlation_terms = _compute_correlation_terms(network, coupling, wait, wait_sd)
        self._analytic_terms = _compute_analytic_terms(network, queue_model, coupling, waits)
        self._buffer_terms = _compute_buffer_terms(network, wait_sd, hazard)
        self._element_loadings = _compute_element_loadings(network, wait)
        wait_components = _compute_wait_components(network, queue_model, coupling, wait)
        self._upstream = UpstreamCovariates(network, wait_components, waits.shrinkage_weight)
        class_group = group_traffic_classes(network, queue_model)
        self._is_in_group = class_group[:, None] == np.arange(class_group.max() + 1)
        self._is_link = (ingresses.element < network.link_count).astype(float)
        # The wait per message/s of traffic, and the part due to an average dedicated source.
        service = network.ingress_service_times
        self._wait_per_rate = divide_safely(wait * service, network.loads[ingresses.element])
        source_rate = queue_model.source_rate[ingresses.element_class_index]
        self._mean_self_wait = self._wait_per_rate * source_rate

    def build_covariates(
        self, routes: Routes, baseline: Baseline, channel_means: FloatArray | None = None
    ) -> Covariates:
        """Build the covariates of `routes`.

        Args:
            routes: The routes.
            baseline: Their baseline distributions.
            channel_means: The mean upstream covariates in the routes' channels, shape
                (station, 4), to describe those channels. The default, None, describes the network.
        """
        incidence = routes.incidence
        mean = baseline.mean[:, None]
        wait_fraction = baseline.mean_wait / baseline.mean
        shape_terms, concentration = self._compute_shape_terms(routes, baseline, wait_fraction)
        analytic = incidence @ self._analytic_terms / mean
        terms = [analytic, self._upstream.compute_terms(incidence, channel_means) / mean]
        scale = MIN_RESIDUAL_SCALE + wait_fraction + (ANALYTIC_RESIDUAL_FACTOR - 1) * analytic[:, 0]

        if self._buffer_terms.any():
            truncated, hazard, size_biased_hazard = (incidence @ self._buffer_terms).T
            truncated = truncated / baseline.variance
            size_biased_loss = -np.expm1(-size_biased_hazard)
            columns = [truncated, truncated**2, truncated * concentration, -np.expm1(-hazard)]
            terms += [np.column_stack(columns) * wait_fraction[:, None], size_biased_loss[:, None]]
            scale += ANALYTIC_RESIDUAL_FACTOR * size_biased_loss
        if self._mean_self_wait.any():
            self_wait = self._compute_self_wait_deviation(routes, baseline) * wait_fraction
            terms.append(self_wait[:, None] * self._is_in_group[baseline.traffic_class])
            scale += ANALYTIC_RESIDUAL_FACTOR * np.abs(self_wait)

        effects = 2 * (incidence @ self._element_loadings) / mean
        multipath = mean[:, :0]
        if self._network.is_multipath:
            multipath = self._upstream.compute_multipath_terms(routes) / mean
        strata = self._domains.stratum_index[routes.demand], self._domains.stratum_count
        return Covariates(
            shape_terms, wait_fraction, np.hstack(terms), multipath, effects, scale, *strata
        )

    def _compute_shape_terms(
        self, routes: Routes, baseline: Baseline, wait_fraction: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the shape polynomial, and the concentration sqrt(sum w^2) / sum w of the waits."""
        inflow, transit, sum_squares, covariance = (routes.incidence @ self._correlation_terms).T
        inflow = inflow / baseline.mean_wait
        concentration = np.sqrt(sum_squares) / baseline.mean_wait
        correlation = covariance / (covariance + baseline.variance)
        inverse_hops = 1 / (routes.incidence @ self._is_link)
        size_fraction = 1 - baseline.terms[:, WAIT_VARIANCE] / baseline.variance
        indicators = self._is_in_group[baseline.traffic_class, 1:].T

        columns = [np.ones(len(inflow)), inflow, transit / baseline.mean_wait, concentration]
        columns += [inverse_hops, size_fraction, correlation, wait_fraction]
        columns += [inflow * concentration, inflow * inverse_hops, inflow * size_fraction]
        columns += [correlation * size_fraction, correlation * concentration]
        columns += [concentration**2, size_fraction**2]
        columns += [term * dummy for dummy in indicators for term in (1, inflow, correlation)]
        return np.column_stack(columns), concentration

    def _compute_self_wait_deviation(self, routes: Routes, baseline: Baseline) -> FloatArray:
        """Compute the fraction of the wait due to the route's own traffic, minus the average one.

        An on-off or periodic source delays its own messages differently from other sources'.
        """
        rate = self._network.demand_rate[routes.demand] * routes.probability
        self_wait = rate * (routes.incidence @ self._wait_per_rate)
        expected = routes.incidence @ self._mean_self_wait
        return np.clip((expected > 0) * (self_wait - expected) / baseline.mean_wait, -1, 1)


def _compute_coupling(network: RoutedNetwork) -> _UpstreamCoupling:
    ingresses = network.ingresses
    previous = ingresses.previous_element
    service = network.ingress_service_times
    has_previous = previous != NO_PREVIOUS_ELEMENT
    rate = _compute_element_rates(network)
    _, pair = np.unique(ingresses.element * (len(rate) + 1) + previous, return_inverse=True)
    pair_load = np.bincount(pair, ingresses.rate * service)[pair]
    upstream = np.where(
        has_previous, network.mean_service_times[previous, ingresses.traffic], service
    )
    return _UpstreamCoupling(
        inflow=has_previous * pair_load / network.loads[ingresses.element],
        outflow=has_previous * np.bincount(pair, ingresses.rate)[pair] / rate[previous],
        speedup=(upstream - service) / np.maximum(upstream, service),
    )


def _compute_correlation_terms(
    network: RoutedNetwork, coupling: _UpstreamCoupling, wait: FloatArray, wait_sd: FloatArray
) -> FloatArray:
    """Compute proxies for the correlation of a wait with the previous one, shape (ingress, 4)."""
    inflow, outflow, _ = coupling
    previous_sd = _average_by_element(network, wait_sd)[network.ingresses.previous_element]
    covariance = wait_sd * previous_sd * np.sqrt(inflow * outflow)
    return np.column_stack([wait * inflow, wait * inflow * outflow, wait**2, covariance])


def _compute_analytic_terms(
    network: RoutedNetwork,
    queue_model: QueueModel,
    coupling: _UpstreamCoupling,
    waits: IngressWaits,
) -> FloatArray:
    """Multiply each wait's analytic part by 1 and by predictors of its bias: (ingress, 10)."""
    ingresses = network.ingresses
    wait = waits.analytic[:, WAIT_MEAN]
    inflow, outflow, speedup = coupling
    idle_fraction = 1 - network.loads[ingresses.element]
    smoothing = _average_by_element(network, inflow * (1 + speedup))[ingresses.element]
    burst_fraction = 1 - queue_model.mean_workload[ingresses.element_class_index] / wait
    burst_fraction *= ingresses.previous_element != NO_PREVIOUS_ELEMENT
    columns = [np.ones(len(wait)), smoothing, smoothing * idle_fraction]
    columns += [inflow, inflow * speedup, inflow * idle_fraction, inflow * outflow]
    columns += [burst_fraction, burst_fraction * speedup, burst_fraction * np.abs(speedup)]
    return np.column_stack(columns) * ((1 - waits.shrinkage_weight) * wait)[:, None]


def _compute_wait_components(
    network: RoutedNetwork, queue_model: QueueModel, coupling: _UpstreamCoupling, wait: FloatArray
) -> FloatArray:
    """Compute the times that interact with the upstream covariates, shape (ingress, 4 or 5)."""
    service = network.ingress_service_times
    load = network.loads[network.ingresses.element]
    inflow_service = service * coupling.inflow
    columns = [service * load, inflow_service, inflow_service * coupling.speedup, wait * (1 - load)]
    if queue_model.effective_batch_position.any():
        capacity = queue_model.finite_buffer.waiting_capacity
        batch_position = np.minimum(queue_model.mean_batch_position, capacity)
        columns.append(batch_position[network.ingresses.element_class_index] * service)
    return np.column_stack(columns)


def _compute_buffer_terms(
    network: RoutedNetwork, wait_sd: FloatArray, hazard: FloatArray
) -> FloatArray:
    """Stack the variance of truncated waits, the hazard, and the hazard of byte-limited buffers."""
    element = network.ingresses.element
    has_finite_buffer = network.elements.has_finite_buffer[element]
    truncated_variance = has_finite_buffer * wait_sd**2 * np.minimum(100 * hazard, 1)
    size_biased_hazard = hazard * np.isfinite(network.elements.max_bytes[element])
    return np.column_stack([truncated_variance, hazard, size_biased_hazard])


def _compute_element_loadings(network: RoutedNetwork, wait: FloatArray) -> FloatArray:
    """Return the waits at the most congested elements, shape (ingress, congested element)."""
    congestion = _average_by_element(network, wait) * np.sqrt(_compute_element_rates(network))
    count = min(ELEMENT_EFFECT_COUNT, np.count_nonzero(congestion))
    congested_elements = np.argsort(-congestion, kind="stable")[:count]
    return wait[:, None] * (network.ingresses.element[:, None] == congested_elements)


def _compute_element_rates(network: RoutedNetwork) -> FloatArray:
    return np.maximum(network.arrival_rates.sum(axis=1), MIN_DENOMINATOR)


def _average_by_element(network: RoutedNetwork, values: FloatArray) -> FloatArray:
    """Compute rate-weighted means of per-ingress `values`, shape (element,)."""
    rate = _compute_element_rates(network)
    return np.bincount(network.ingresses.element, network.ingresses.rate * values, len(rate)) / rate
