"""Each demand's metrics, from the conditional runs and the fluid model.

A delay is the sum of two parts. The *fast* part is the delay in a conditional study, less its wait
in the buffers that are full there. The *fluid* part is the wait behind the backlogs of the fluid
model, in which those buffers have their real sizes and take time to fill and to drain.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from netstrata.analysis.calibration_constants import (
    MIN_OBSERVED_EVENTS,
    MIN_SLOW_MODEL_ERROR,
    OVERFLOW_SHARING_ERROR,
    TRANSIENT_ERROR_FACTOR,
)
from netstrata.analysis.output.intervals import IntervalArray, compute_t_critical_value
from netstrata.analysis.slow_traffic import fluid_statistics as columns
from netstrata.analysis.slow_traffic.decomposition import TrafficDecomposition
from netstrata.analysis.slow_traffic.fluid_statistics import FluidStatistics
from netstrata.analysis.slow_traffic.joint_states import StateDesign
from netstrata.analysis.slow_traffic.model_errors import (
    bound_draining_errors,
    compute_buffer_messages,
)
from netstrata.analysis.slow_traffic.quantile_tables import tabulate_sample
from netstrata.common.arrays import FloatArray
from netstrata.common.numerics import compute_batch_variance, divide_safely
from netstrata.results.metric_types.base import Metric
from netstrata.results.metric_types.jitter import Jitter
from netstrata.results.metric_types.loss import Loss
from netstrata.results.metric_types.mean import Mean
from netstrata.results.metrics import select_metrics
from netstrata.results.tails import select_tail_levels
from netstrata.solvers.conditional_runs import ConditionalRun
from netstrata.solvers.options import SolverOptions

_TABLE_LEVELS = ndtr(np.linspace(-3.4, 5.6, 31))
_ZERO_COUNT_LIMIT = 3  # the upper 95% limit of a Poisson mean, after no event
_ROUNDING_LOSS = 1e-12
_MIN_FULL_FRACTION = 0.01  # a backlog left by earlier states can fill any finite buffer


class MeanComponents(NamedTuple):
    """The mean delay of each demand and the parts of its error, in seconds.

    Attributes:
        value: The mean, with propagation.
        sampling_error: The half-width from the conditional runs.
        fluid_residuals: The error terms of the fluid run, by demand and batch.
        model_error: A bound on the systematic error.
    """

    value: FloatArray
    sampling_error: FloatArray
    fluid_residuals: FloatArray
    model_error: FloatArray


class DistributionComponents(NamedTuple):
    """Each demand's delay distribution as a mixture: a component per state, then the affected.

    Attributes:
        levels: The probability levels of the tables.
        tables: The quantiles in seconds, by component, demand and level.
        weights: By component and demand. Those of a limit go with that limit's tables.
    """

    levels: FloatArray
    tables: IntervalArray
    weights: IntervalArray


def stack_offsets(half_width: FloatArray, upper_margin: FloatArray | float = 0.0) -> FloatArray:
    """Stack the offsets of a value and its limits. `upper_margin` (default 0) raises the upper."""
    return np.array([np.zeros_like(half_width), -half_width, half_width + upper_margin])


class MixedDemands:
    """Combines the `runs` of the states of `design` with the `fluid` run of `traffic`.

    Private arrays are by state and demand. `rng` pairs the fluid delays with fast ones.
    """

    def __init__(
        self,
        traffic: TrafficDecomposition,
        design: StateDesign,
        runs: list[ConditionalRun],
        fluid: FluidStatistics,
        options: SolverOptions,
        rng: np.random.Generator,
    ) -> None:
        self._traffic = traffic
        self._design = design
        self._runs = runs
        self._options = options
        self._rng = rng
        self._network = network = traffic.common
        self._critical_value = compute_t_critical_value(options.confidence)
        self._service_time = network.sum_along_paths(network.ingress_service_times)
        self._is_saturated = np.array([run.is_saturated for run in runs])
        self._steady_loss = np.array([run.steady_loss for run in runs])
        self._has_fluid_loss = (self._steady_loss > 0) | [run.is_capped for run in runs]
        self._delay_error = np.array([run.delay_error for run in runs])
        self._full_fraction = self._compute_full_fraction(fluid)
        excess_losses = np.array(self._stack_states(Loss())) - self._steady_loss
        excess_losses *= design.weights * (self._steady_loss > 0) * self._full_fraction
        self._fluid, *self._fluid_limits = map(fluid.add_overflow_loss, excess_losses.sum(axis=1))
        self._affected, self._affected_residuals = self._fluid.estimate_ratio(
            columns.AFFECTED, columns.DELIVERED
        )
        # An overload that the fluid run has seen too few times adds to the upper limits.
        self._max_on_period = traffic.mean_on[traffic.is_slow].max(initial=0)
        overloaded_time = design.overloaded_fraction * fluid.duration
        is_unobserved = overloaded_time < MIN_OBSERVED_EVENTS * self._max_on_period
        self._unobserved_fraction = is_unobserved * np.minimum(
            design.overloaded_fraction, _ZERO_COUNT_LIMIT * self._max_on_period / fluid.duration
        )

    @cached_property
    def loss(self) -> IntervalArray:
        return self.estimate_loss(Loss())

    def estimate_loss(self, metric: Metric, *, counts_bytes: bool = False) -> IntervalArray:
        """Estimate a `metric` that is a lost fraction of the messages, or else of the bytes."""
        design = self._design
        ratio = (
            (columns.LOST_BYTES, columns.SENT_BYTES)
            if counts_bytes
            else (columns.LOST, columns.SENT)
        )
        fluid_loss, residuals = self._fluid.estimate_ratio(*ratio)
        conditional = self._stack_states(metric)
        losses = np.array([self._remove_fluid_loss(each) for each in conditional])
        value, low, high = (design.weights * losses).sum(axis=1)
        full = self._full_fraction
        relative_errors = np.array([run.loss_error for run in self._runs]) + full * (1 - full) / 2
        relative_errors += full * OVERFLOW_SHARING_ERROR
        state_errors = np.abs(conditional.value - self._steady_loss) * relative_errors
        error = (design.weights * state_errors).sum(axis=0)
        error += design.estimate_interpolation_error(losses[0])
        error += self._compute_half_width(residuals)
        # The loss at the message scale is at most about 1 / buffer size, at a load of 1.
        network = self._network
        max_loss = np.minimum(network.sum_along_paths(1 / compute_buffer_messages(network)), 1)
        if design.sampling_error.any():
            error += self._critical_value * losses[0].std(axis=0) / np.sqrt(design.state_count)
        error += MIN_SLOW_MODEL_ERROR * (value + fluid_loss)
        episode_weight = self._affected / np.maximum(self._fluid.episode_counts, 1)
        unobserved = self._unobserved_fraction + _ZERO_COUNT_LIMIT * episode_weight
        high += (max_loss > 0) * unobserved + max_loss * design.extrapolated_fraction
        limits = fluid_loss + np.array([value, low - error, high + error])
        return IntervalArray(*np.clip(limits, 0, 1))

    @cached_property
    def delay_weights(self) -> FloatArray:
        """The fraction of each demand's delivered messages that each state represents."""
        loss = self._stack_states(Loss()).value
        loss = np.where(self._has_fluid_loss, loss * self._full_fraction, loss)
        weights = self._design.weights * np.maximum(1 - loss, _ROUNDING_LOSS)
        return weights / weights.sum(axis=0)

    @cached_property
    def fast_ingress_waits(self) -> FloatArray:
        """The mean wait of each ingress in seconds, without that behind fluid backlogs."""
        network = self._network
        admission = np.ones(len(network.ingresses.rate))
        waits = np.zeros(len(admission))
        for run, weights in zip(self._runs, self.delay_weights, strict=True):
            rates = network.propagate_to_ingresses(weights * network.demand_rate, admission)
            waits += rates * np.nan_to_num(run.fit.get_ingress_waits() - run.ingress_offsets)
        return waits / network.ingresses.rate

    @cached_property
    def mean(self) -> MeanComponents:
        weights = self.delay_weights
        fluid_delay, residuals = self._fluid.estimate_ratio(columns.DELAY, columns.DELIVERED)
        means = self._fast_means
        model_error = (weights * self._delay_error).sum(axis=0) + self._shared_error
        value = (weights * means.value).sum(axis=0) + fluid_delay
        model_error += MIN_SLOW_MODEL_ERROR * (value - self._network.propagation)
        model_error += self._estimate_overflow_error(columns.DELAY)
        return MeanComponents(
            value=value,
            sampling_error=np.linalg.norm(weights * (means.high - means.low) / 2, axis=0),
            fluid_residuals=residuals,
            model_error=model_error + self._unobserved_fraction * self._max_backlog_time,
        )

    @cached_property
    def variance(self) -> IntervalArray:
        """The variance of each demand's delay, in squared seconds."""
        weights = self.delay_weights
        means = self._fast_means
        deviations = means.value - (weights * means.value).sum(axis=0)
        jitters = np.nan_to_num(self._stack_states(Jitter()))
        variance = (weights * (jitters**2 + deviations**2)).sum(axis=1)
        delay, _ = self._fluid.estimate_ratio(columns.DELAY, columns.DELIVERED)
        square, residuals = self._fluid.estimate_ratio(columns.SQUARED_DELAY, columns.DELIVERED)
        covariance = delay * (self._affected_state_weights * deviations).sum(axis=0)
        variance += square - delay**2 + 2 * covariance

        # A state's error in its mean changes both its spread and its distance from the others.
        mean_errors = (means.high - means.low) / 2 + self._delay_error
        affected_delay = divide_safely(delay, self._affected)
        distances = np.abs(deviations) + self._is_saturated * affected_delay
        error = 2 * (weights * distances * mean_errors).sum(axis=0)
        model_errors = self._delay_error + self._shared_error
        error += 2 * (weights * (jitters[0] + model_errors) * model_errors).sum(axis=0)
        error += self._design.estimate_interpolation_error(jitters[0] ** 2 + deviations**2)
        error += self._compute_half_width(
            residuals - 2 * delay[:, None] * self.mean.fluid_residuals
        )
        error += 2 * delay * self._affected_error + 2 * MIN_SLOW_MODEL_ERROR * variance[0]
        error += self._estimate_overflow_error(columns.SQUARED_DELAY)
        unobserved = self._unobserved_fraction * self._max_backlog_time**2
        return IntervalArray(*np.maximum(variance + stack_offsets(error, unobserved), 0))

    @cached_property
    def distribution(self) -> DistributionComponents:
        reported_levels = select_tail_levels(select_metrics(self._options.percentiles))
        levels = np.union1d(_TABLE_LEVELS, reported_levels)
        fast = self._tabulate_fast_delays(levels)
        tables = np.concatenate([fast, self._tabulate_affected_delays(fast, levels)[:, None]], 1)
        tables = np.maximum.accumulate(tables, axis=-1)
        tables = np.maximum(tables, self._network.compute_propagation_range()[0][:, None])

        error = self._compute_half_width(self._affected_residuals)
        error += self._estimate_overflow_error(columns.AFFECTED)
        affected = self._affected + stack_offsets(error, self._unobserved_fraction)
        affected = np.clip(affected, 0, 1)[:, None]
        weights = np.concatenate([(1 - affected) * self._unsaturated_weights, affected], axis=1)
        return DistributionComponents(levels, IntervalArray(*tables), IntervalArray(*weights))

    def _stack_states(self, metric: Metric) -> IntervalArray:
        return IntervalArray(*np.stack([run.metrics[metric.name] for run in self._runs], axis=1))

    def _compute_half_width(self, residuals: FloatArray) -> FloatArray:
        return self._critical_value * np.sqrt(compute_batch_variance(residuals, axis=1))

    def _compute_full_fraction(self, fluid: FluidStatistics) -> FloatArray:
        """Compute the fraction of each state in which buffers are full, to match the fluid loss."""
        fluid_loss, _ = fluid.estimate_ratio(columns.LOST, columns.SENT)
        fractions = np.maximum([run.full_fraction for run in self._runs], _MIN_FULL_FRACTION)
        fractions *= self._steady_loss > 0
        predicted_loss = (self._design.weights * fractions * self._steady_loss).sum(axis=0)
        return np.minimum(divide_safely(fluid_loss * fractions, predicted_loss), 1)

    def _estimate_overflow_error(self, column: int) -> FloatArray:
        """Return the half-width of the mean of a fluid `column` due to the conditional losses."""
        low, high = (
            fluid.estimate_ratio(column, columns.DELIVERED)[0] for fluid in self._fluid_limits
        )
        return np.abs(high - low) / 2

    def _remove_fluid_loss(self, losses: FloatArray) -> FloatArray:
        """Return the part of the conditional `losses` that the fluid model does not have."""
        network = self._network
        admission = 1 - network.ingress_random_loss
        random_loss = 1 - network.compute_delivery_statistics(admission, admission)[0]
        full = self._full_fraction
        excess = full * (losses - self._steady_loss) + (1 - full) * random_loss
        return np.where(self._has_fluid_loss, excess, losses)

    def _subtract_offsets(self, delays: FloatArray) -> FloatArray:
        """Convert conditional `delays` to fast ones. A starved demand gets the path's minimum."""
        minimum = self._network.propagation + self._service_time
        return np.where(np.isnan(delays), minimum, delays - [run.offset for run in self._runs])

    @cached_property
    def _fast_means(self) -> IntervalArray:
        return IntervalArray(*self._subtract_offsets(np.array(self._stack_states(Mean()))))

    @cached_property
    def _unsaturated_weights(self) -> FloatArray:
        """The weights of the states among the messages that meet no backlog."""
        weights = self.delay_weights * ~self._is_saturated
        weights = np.where(weights.any(axis=0), weights, self.delay_weights)
        return weights / weights.sum(axis=0)

    @cached_property
    def _affected_state_weights(self) -> FloatArray:
        """The weights of the states among the messages that meet a backlog."""
        weights = self.delay_weights * self._is_saturated
        draining = np.maximum(self._affected - weights.sum(axis=0), _ROUNDING_LOSS)
        weights += draining * self._unsaturated_weights
        return weights / weights.sum(axis=0)

    @cached_property
    def _affected_error(self) -> FloatArray:
        """A bound on the error of an affected message's delay, in seconds."""
        waits = self._network.sum_along_paths(np.abs(self.fast_ingress_waits))
        return TRANSIENT_ERROR_FACTOR * (waits + self._service_time / 2)

    @cached_property
    def _shared_error(self) -> FloatArray:
        """The part of the mean's model error that belongs to no single state, in seconds."""
        design = self._design
        traffic = self._traffic
        net_means = self._fast_means.value - self._network.propagation
        scale = np.maximum((self.delay_weights * net_means).sum(axis=0), self._service_time)
        waits = np.abs(self.fast_ingress_waits)
        element = self._network.ingresses.element
        for run in self._runs:
            # A protected queue waits as long beside a draining queue as beside a full one.
            has_full_queue = np.bincount(element, run.is_ingress_saturated)[element] > 0
            is_protected = has_full_queue & ~run.is_ingress_saturated
            waits = np.fmax(
                waits, is_protected * (run.fit.get_ingress_waits() - run.ingress_offsets)
            )
        error = bound_draining_errors(traffic, self._fluid.draining_fraction, waits)
        error += design.estimate_interpolation_error(net_means)
        error += scale * TRANSIENT_ERROR_FACTOR * design.extrapolation_error
        error += scale * self._critical_value * design.sampling_error
        batch_fraction = 1 - traffic.on_rate * traffic.on_probability / traffic.original.demand_rate
        return error + np.maximum(batch_fraction, 0) * self._affected_error

    @cached_property
    def _max_backlog_time(self) -> FloatArray:
        """A bound on the mean wait during an overload, in seconds."""
        network = self._network
        buffer_times = compute_buffer_messages(network) * network.ingress_service_times
        backlog_time = self._design.excess_load * self._max_on_period
        return np.minimum(network.sum_along_paths(buffer_times), backlog_time)

    def _tabulate_fast_delays(self, levels: FloatArray) -> FloatArray:
        """Return the quantiles by limit, state, demand and level, widened by the model errors."""
        rows = self._design.representative
        demands = np.arange(len(rows))
        tails = [
            list(run.fit.compute_tail(demands, levels.tolist()).values()) for run in self._runs
        ]
        tables = self._subtract_offsets(np.array(tails).transpose(1, 2, 0, 3)[..., rows])
        propagation = self._network.propagation
        net_means = np.maximum(self._fast_means.value - propagation, self._service_time)
        # The error scales a stable queue's distribution, and shifts that of a full buffer.
        scale = np.maximum((tables[:, 0] - propagation) / net_means * ~self._is_saturated, 1)
        error = (self._delay_error + self._shared_error) * scale
        tables[:, 1] -= error
        tables[:, 2] += error
        return tables.transpose(1, 2, 3, 0)

    def _tabulate_affected_delays(self, fast: FloatArray, levels: FloatArray) -> FloatArray:
        """Return by limit, demand and level the quantiles of fluid plus fast delays."""
        scores = ndtri(levels)
        state_weights = self._affected_state_weights
        tables = np.einsum("sd,lsdq->ldq", state_weights, fast)
        margins = tables - tables[0]
        # The spread of the wait in a full buffer can grow as the square root of its size.
        offsets = (state_weights * self._is_saturated * [run.offset for run in self._runs]).sum(0)
        fluid_delay, _ = self._fluid.estimate_ratio(columns.DELAY, columns.AFFECTED)
        size_ratio = np.maximum(fluid_delay / np.maximum(offsets, self._service_time), 1)
        spreads = np.einsum("sd,sdq->dq", state_weights * self._is_saturated, fast[0])
        spreads = np.abs(spreads - spreads[:, [np.searchsorted(levels, 0.5)]])
        margins += stack_offsets(spreads * (np.sqrt(size_ratio) - 1)[:, None])
        margins += stack_offsets(self._affected_error)[..., None]
        for demand, (delays, weights, _) in enumerate(self._fluid.samples):
            if not weights.any():
                continue
            states = self._rng.choice(len(state_weights), len(delays), p=state_weights[:, demand])
            totals = self._rng.standard_normal(len(delays))
            for state in np.unique(states):
                rows = states == state
                totals[rows] = np.interp(totals[rows], scores, fast[0, state, demand])
            episode_count = self._fluid.episode_counts[demand]
            tables[:, demand] = margins[:, demand] + tabulate_sample(
                totals + delays, weights, levels, episode_count, self._critical_value
            )
        backlog_time = (self._unobserved_fraction > 0) * self._max_backlog_time
        tables[2] += np.outer(backlog_time, 1 - np.log1p(-levels))
        return tables
