"""Differences between the estimates of two studies: the second's metric less the first's.

A path's mean is a baseline, the sum of its ingresses' delays, plus a residual. The pilots measure
the baseline, and with paired batches most of its sampling error cancels. The channels measure the
residual. Its change is shrunk toward zero, with a prior standard deviation in proportion to the
change in the waiting times along the path.
"""

import math
from functools import cached_property

import numpy as np
import pandas as pd

from netstrata.analysis.calibration_constants import RESIDUAL_CHANGE_SD
from netstrata.analysis.output.intervals import IntervalArray, compute_t_critical_value
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.numerics import divide_safely
from netstrata.design.correspondence import (
    NO_MATCH,
    compute_route_fingerprints,
    map_ingress_values,
    match_demand_indices,
)
from netstrata.design.pilot_estimator import BatchEstimate, PilotEstimator
from netstrata.network.routed_network import RoutedNetwork
from netstrata.results.metrics import get_interval_columns
from netstrata.solvers.options import SolverOptions


class Differences:
    """Unpaired differences between estimates of the networks `first` and `second`.

    They treat the runs as independent, which is conservative under common random numbers.
    """

    def __init__(self, first: RoutedNetwork, second: RoutedNetwork) -> None:
        self._networks = (first, second)

    @cached_property
    def demand_indices(self) -> tuple[IntArray, IntArray]:
        """The demands that both studies have: their indices in the first and in the second."""
        indices = match_demand_indices(*(network.study for network in self._networks))
        return np.flatnonzero(indices != NO_MATCH), indices[indices != NO_MATCH]

    @cached_property
    def is_rerouted(self) -> BoolArray:
        """Whether the routes differ, for each demand in `demand_indices`."""
        first, second = (
            compute_route_fingerprints(network)[indices]
            for network, indices in zip(self._networks, self.demand_indices, strict=True)
        )
        return ~np.isclose(first, second, rtol=1e-12, atol=0)

    def compute_network_change(
        self, metric: str, first: pd.DataFrame, second: pd.DataFrame
    ) -> IntervalArray:
        """Compute the change in `metric` between the network's rows `first` and `second`."""
        return _subtract_unpaired(metric, first, second)

    def compute_path_changes(
        self, metric: str, first: pd.DataFrame, second: pd.DataFrame
    ) -> IntervalArray:
        """Compute the changes in `metric` from `first` to `second`, the rows `demand_indices`."""
        return _subtract_unpaired(metric, first, second)


class PairedDifferences(Differences):
    """Differences that take the means and the network's loss from pilots with paired batches.

    Args:
        first: The pilot of the first study.
        second: The pilot of the second.
        options: Gives the weighting and the confidence level.
    """

    def __init__(
        self, first: PilotEstimator, second: PilotEstimator, options: SolverOptions
    ) -> None:
        super().__init__(first.network, second.network)
        self._pilots = (first, second)
        self._is_message_weighted = options.weight == "messages"
        self._confidence = options.confidence
        self._critical_value = compute_t_critical_value(options.confidence)

    @cached_property
    def baseline_change(self) -> BatchEstimate:
        """The change in the network's mean, from the pilots alone."""
        if self._is_message_weighted:
            first, second = (each.net_mean.add_estimate(each.propagation) for each in self._pilots)
        else:
            first, second = map(_average_path_delays, self._pilots)
        return second.subtract_estimate(first)

    def compute_network_change(
        self, metric: str, first: pd.DataFrame, second: pd.DataFrame
    ) -> IntervalArray:
        unpaired = super().compute_network_change(metric, first, second)
        if metric == "loss" and self._is_message_weighted:
            # The pilots do not resolve a rare loss.
            candidates = self._compute_loss_change(), unpaired
            return min(candidates, key=lambda change: (change.high - change.low).item())
        if metric != "mean":
            return unpaired
        baseline = self.baseline_change
        if self._is_message_weighted:
            errors = self._compute_ingress_changes([each.systematic_error for each in self._pilots])
            bias = (errors[0].sum() + errors[1].sum()) / 2
            bias = math.hypot(bias, *(each.omitted_wait_error for each in self._pilots))
            return self._build_interval(np.array([baseline.value]), baseline.variance + bias**2)
        changes = self._compute_ingress_changes([each.ingress_waits for each in self._pilots])
        wait_change = sum(
            network.sum_along_paths(change).mean()
            for network, change in zip(self._networks, changes, strict=True)
        )
        return self._add_residual_change(baseline.value, baseline.variance, wait_change, unpaired)

    def compute_path_changes(
        self, metric: str, first: pd.DataFrame, second: pd.DataFrame
    ) -> IntervalArray:
        unpaired = super().compute_path_changes(metric, first, second)
        if metric != "mean":
            return unpaired

        def subtract_delays(before: FloatArray, after: FloatArray) -> FloatArray:
            return after[self.demand_indices[1]] - before[self.demand_indices[0]]

        baseline = subtract_delays(*(pilot.compute_path_delays() for pilot in self._pilots))
        batches = zip(*(pilot.iter_perturbed_path_delays() for pilot in self._pilots), strict=True)
        variance = sum((subtract_delays(*pair) - baseline) ** 2 for pair in batches)
        variance += np.square(
            self._sum_along_paths([each.omitted_wait_errors for each in self._pilots])
        ).sum(axis=0)
        waits = [pilot.ingress_waits for pilot in self._pilots]
        path_waits = self._sum_along_paths(waits)
        path_changes = self._sum_along_paths(self._compute_ingress_changes(waits))
        wait_change = np.where(self.is_rerouted, path_waits[0] + path_waits[1], path_changes[0])
        return self._add_residual_change(baseline, variance, wait_change, unpaired)

    def _compute_loss_change(self) -> IntervalArray:
        """Each side of the interval allows for loss bursts that one pilot did not observe."""
        loss = self._pilots[1].loss.subtract_estimate(self._pilots[0].loss)
        value, _, high = self._build_interval(np.array([loss.value]), loss.variance)
        burst_count = -np.log((1 - self._confidence) / 2)  # The Poisson bound for no events.
        below, above = (
            np.hypot(high - value, burst_count * pilot.unobserved_burst_loss)
            for pilot in self._pilots
        )
        return IntervalArray(value, value - below, value + above)

    def _compute_ingress_changes(self, values: list[FloatArray]) -> list[FloatArray]:
        """Return each study's absolute per-ingress differences from the other's `values`."""
        first, second = self._networks
        return [
            np.abs(values[0] - map_ingress_values(first, second, values[1])),
            np.abs(values[1] - map_ingress_values(second, first, values[0])),
        ]

    def _sum_along_paths(self, values: list[FloatArray]) -> list[FloatArray]:
        arms = zip(self._networks, values, self.demand_indices, strict=True)
        return [network.sum_along_paths(terms)[indices] for network, terms, indices in arms]

    def _add_residual_change(
        self,
        baseline: FloatArray | float,
        baseline_variance: FloatArray | float,
        wait_change: FloatArray | float,
        unpaired: IntervalArray,
    ) -> IntervalArray:
        """Shrink the `unpaired` change toward the change in the `baseline`."""
        variance = ((unpaired.high - unpaired.low) / (2 * self._critical_value)) ** 2
        prior_variance = np.square(RESIDUAL_CHANGE_SD * wait_change)
        weight = divide_safely(prior_variance, prior_variance + variance)
        value = baseline + weight * (unpaired.value - baseline)
        return self._build_interval(value, (1 - weight) * baseline_variance + weight * variance)

    def _build_interval(self, value: FloatArray, variance: FloatArray | float) -> IntervalArray:
        half_width = self._critical_value * np.sqrt(variance)
        return IntervalArray(value, value - half_width, value + half_width)


def _subtract_unpaired(metric: str, first: pd.DataFrame, second: pd.DataFrame) -> IntervalArray:
    before, after = (
        IntervalArray(*table[get_interval_columns(metric)].to_numpy(float).T)
        for table in (first, second)
    )
    value = after.value - before.value
    below = np.hypot(after.value - after.low, before.high - before.value)
    above = np.hypot(after.high - after.value, before.value - before.low)
    return IntervalArray(value, value - below, value + above)


def _average_path_delays(pilot: PilotEstimator) -> BatchEstimate:
    mean = pilot.compute_path_delays().mean()
    perturbed = np.array([delays.mean() for delays in pilot.iter_perturbed_path_delays()])
    return BatchEstimate(mean, perturbed - mean)
