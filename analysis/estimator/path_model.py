"""The model of any route's delay: its baseline, and regressions of the channels' residuals."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from netstrata.analysis.estimator import regression
from netstrata.analysis.estimator.baseline import (
    SECOND_CUMULANT,
    Baseline,
    compute_ingress_terms,
    compute_retry_variance,
)
from netstrata.analysis.estimator.covariate_builder import CovariateBuilder
from netstrata.analysis.estimator.covariates import Covariates
from netstrata.analysis.estimator.demand_losses import compute_hazard_offsets
from netstrata.analysis.estimator.ingress_losses import estimate_ingress_losses
from netstrata.analysis.estimator.ingress_waits import TALLY_COLUMN_COUNT, estimate_ingress_waits
from netstrata.analysis.estimator.observations import (
    ChannelSample,
    Observations,
    compute_moment_errors,
)
from netstrata.analysis.estimator.rare_losses import RareLosses
from netstrata.analysis.estimator.regression import ObservedResiduals, Prediction, RegressionFit
from netstrata.analysis.estimator.route_convolution import RouteConvolution, build_route_convolution
from netstrata.analysis.output.domains import Domains
from netstrata.analysis.output.run_statistics import PilotStatistics
from netstrata.analysis.queueing.queue_model import WAIT_MEAN, QueueModel
from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.numerics import sum_squares_by_row
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.routes import Routes

_MIN_DELIVERY_PROBABILITY = 1e-40  # keeps the weight of a demand with total loss positive


@dataclass(frozen=True, eq=False)
class PathProperties:
    """The auxiliary variables of some routes, which need no channel run.

    Attributes:
        routes: The routes.
        baseline: Their baseline delay distributions.
        covariates: Their regressors.
        propagation: The propagation delay, shape (route,).
        hazard: -log(delivery probability), shape (route,).
        retry_variance_error: The systematic error of the baseline variance, (route,).
        wait_errors: The pilot's errors in the baseline mean, shape (route, batch).
        variance_errors: The pilot's errors in the baseline variance, shape (route, batch).
        hazard_errors: The errors in `hazard`, shape (route, batch).
    """

    routes: Routes
    baseline: Baseline
    covariates: Covariates
    propagation: FloatArray
    hazard: FloatArray
    retry_variance_error: FloatArray
    wait_errors: FloatArray
    variance_errors: FloatArray
    hazard_errors: FloatArray

    @cached_property
    def delivery_probability(self) -> FloatArray:
        return np.exp(-np.minimum(self.hazard, 100))


class PathModel:
    """Fits the regressions, and predicts the relative residuals of any routes.

    Args:
        network: The routed network.
        queue_model: Its analytic queues.
        domains: The strata and the demands' weights.
        pilot: The pilot's statistics, or None to use analytic waits and the channels' losses.
        samples: The channel samples, by route key.
        resample_sizes: Whether message sizes are redrawn at each element.
        rare_losses: The estimates of losses that are too rare to count. Default: none.

    Attributes:
        waits: The estimated waits at each ingress.
        losses: The estimated losses at each ingress.
        domains: The given domains, with the estimated delivered fractions.
        baseline_means: The baseline mean delay of delivered messages, shape (demand,).
        propagation: Their mean propagation delay, shape (demand,).
        wait_error_variances: The pilot's error variance in each mean wait, shape (ingress,).
        simulated_route_keys: The keys of `samples`, in ascending order.
    """

    def __init__(
        self,
        network: RoutedNetwork,
        queue_model: QueueModel,
        domains: Domains,
        pilot: PilotStatistics | None,
        samples: Mapping[int, ChannelSample],
        resample_sizes: bool,
        rare_losses: RareLosses | None = None,
    ) -> None:
        self.network = network
        self.pilot = pilot
        self.simulated_route_keys = keys = np.array(sorted(samples))
        sorted_samples = [samples[key] for key in keys]
        ingresses = network.ingresses
        tallies = pilot.ingress_tallies if pilot else _pool_tallies(sorted_samples, network)
        self.waits = waits = estimate_ingress_waits(network, queue_model, pilot)
        self.losses = losses = estimate_ingress_losses(network, queue_model, tallies, rare_losses)

        # Population values, for every demand.
        admission = losses.admission_probability
        sojourn = waits.value[:, WAIT_MEAN] + network.ingress_service_times
        delivered, self.baseline_means = network.compute_delivery_statistics(sojourn, admission)
        self._hazard_offsets = compute_hazard_offsets(network, pilot, delivered)
        if self._hazard_offsets is not None:
            delivered = delivered * np.exp(-self._hazard_offsets)
        self.domains = domains
        self.propagation = network.propagation
        propagation = network.ingress_propagation
        if network.elements.can_drop.any():
            _, self.propagation = network.compute_delivery_statistics(propagation, admission)
            delivered = np.maximum(delivered, _MIN_DELIVERY_PROBABILITY)
            self.domains = domains.with_delivered_fraction(delivered)

        # Ingress terms that are additive along a route.
        self._terms = compute_ingress_terms(
            queue_model, ingresses.element, ingresses.traffic, waits.value, resample_sizes
        )
        retry = waits.shrinkage_weight * compute_retry_variance(network, queue_model, waits.value)
        self._terms[:, SECOND_CUMULANT] += retry
        self._convolution_inputs = (network, queue_model, waits, retry, resample_sizes)
        errors = compute_moment_errors(
            waits.batch_residuals, waits.measured, waits.shrinkage_weight
        )
        self.wait_error_variances = sum_squares_by_row(errors[0])
        # In the order of the last six fields of PathProperties.
        self._property_terms = (propagation, losses.hazard, retry, *errors, losses.batch_residuals)
        self._builder = CovariateBuilder(network, queue_model, domains, waits, losses.hazard)

        # The simulated routes have one set of covariates in their channels and one in the network.
        self._observations = Observations(sorted_samples, waits.shrinkage_weight, resample_sizes)
        paths = self.compute_path_properties(network.expand_routes_by_key(keys))
        channel_means = np.concatenate([sample.upstream_covariates for sample in sorted_samples])
        in_channels = self._builder.build_covariates(paths.routes, paths.baseline, channel_means)
        self._covariates = (in_channels, paths.covariates)
        observed = self._observations.compute_mean_residuals()
        self._mean_fit = regression.fit_regression(
            in_channels.mean_design, paths.covariates.mean_design, observed
        )

    def compute_path_properties(self, routes: Routes) -> PathProperties:
        """Sum the ingress estimates along `routes`, and build their baselines and covariates."""
        propagation, hazard, *sums = (routes.incidence @ terms for terms in self._property_terms)
        if self._hazard_offsets is not None:
            hazard = np.maximum(hazard + self._hazard_offsets[routes.demand], 0)
        return PathProperties(routes, *self.compute_covariates(routes), propagation, hazard, *sums)

    def compute_covariates(self, routes: Routes) -> tuple[Baseline, Covariates]:
        """Build the baselines and the covariates of `routes`."""
        study = self.network.study
        traffic_class = study.demands.traffic[routes.demand]
        baseline = Baseline(routes.incidence @ self._terms, traffic_class, study.traffic)
        return baseline, self._builder.build_covariates(routes, baseline)

    def predict_mean_residuals(self, paths: PathProperties) -> Prediction:
        """Predict the relative residual of the mean delay of `paths`."""
        index = self._find_observations(paths)
        return self._mean_fit.predict_residuals(paths.covariates.mean_design, index)

    def predict_quantile_residuals(self, paths: PathProperties) -> list[Prediction]:
        """Predict the relative residuals of `paths` at each of QUANTILE_REGRESSION_LEVELS."""
        index = self._find_observations(paths)
        design = paths.covariates.tail_design
        return [fit.predict_residuals(design, index) for fit in self._quantile_fits]

    def predict_jitter_residuals(self, paths: PathProperties) -> Prediction:
        """Predict the residual of the delay SD of `paths`, in units of the jitter scale."""
        index = self._find_observations(paths)
        return self._jitter_fit.predict_residuals(paths.covariates.tail_design, index)

    def condition_tail_fits(
        self,
        paths: PathProperties,
        weights: sparse.csr_array,
        quantile_innovations: list[ObservedResiduals],
        jitter_innovations: ObservedResiduals,
    ) -> None:
        """Update the quantile and jitter regressions, as in `RegressionFit.condition_on_means`."""
        design = paths.covariates.tail_design
        self._quantile_fits = [
            fit.condition_on_means(design, weights, innovations)
            for fit, innovations in zip(self._quantile_fits, quantile_innovations, strict=True)
        ]
        self._jitter_fit = self._jitter_fit.condition_on_means(design, weights, jitter_innovations)

    def compute_hazard_sd(self, routes: Routes) -> FloatArray:
        """Compute the SD of the hazard of each of `routes` around the sum of its ingresses'.

        An ingress contributes in proportion to its traffic from other routes, and not at all at the
        first hop of Poisson traffic, where all routes have the same loss (PASTA).
        """
        ingresses = self.network.ingresses
        is_dedicated = self.network.is_dedicated_class
        has_previous = ingresses.previous_element != NO_PREVIOUS_ELEMENT
        hazard = self.losses.hazard * (has_previous | is_dedicated[ingresses.traffic])
        rate = self.network.demand_rate[routes.demand] * routes.probability
        shared = routes.incidence @ hazard - rate * (routes.incidence @ (hazard / ingresses.rate))
        sd = self._hazard_relative_sd * np.clip(shared, 0, 1)
        if self._hazard_offsets is None:
            return sd
        # A demand's own count is overdispersed, so its interval also reaches the pooled value.
        return np.hypot(sd, self._hazard_offsets[routes.demand] / 2)

    @cached_property
    def convolution(self) -> RouteConvolution:
        """The source of the baseline quantiles of any routes."""
        return build_route_convolution(*self._convolution_inputs)

    @cached_property
    def _hazard_relative_sd(self) -> float:
        return regression.estimate_between_path_sd(self._observations.compute_hazard_residuals())

    @cached_property
    def _quantile_fits(self) -> list[RegressionFit]:
        observed = self._observations.compute_quantile_residuals(self.convolution.waits)
        return list(map(self._fit_tail, observed))

    @cached_property
    def _jitter_fit(self) -> RegressionFit:
        return self._fit_tail(self._observations.compute_jitter_residuals())

    def _fit_tail(self, observed: ObservedResiduals) -> RegressionFit:
        in_channels, in_network = self._covariates
        return regression.fit_regression(in_channels.tail_design, in_network.tail_design, observed)

    def _find_observations(self, paths: PathProperties) -> IntArray:
        """Return each route's index in `simulated_route_keys`, or -1 if it was not simulated."""
        keys = self.simulated_route_keys
        index = np.minimum(np.searchsorted(keys, paths.routes.key), len(keys) - 1)
        return np.where(keys[index] == paths.routes.key, index, -1)


def _pool_tallies(samples: list[ChannelSample], network: RoutedNetwork) -> FloatArray:
    """Sum the channels' station tallies by ingress, shape (batch, ingress, 7)."""
    batch_count = len(samples[0].statistics.station_tallies)
    tallies = np.zeros((batch_count, len(network.ingresses.rate), TALLY_COLUMN_COUNT))
    for sample in samples:
        tallies[:, sample.ingresses] += sample.statistics.station_tallies
    return tallies
