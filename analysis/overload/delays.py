"""The delay at each ingress with the study's buffers, from a run with reduced ones.

A saturated queue's wait is the measured one, plus the time to send the omitted backlog. A critical
queue's is from the diffusion approximation. Another queue's is the measured one, scaled by the
change in its analytic value. Errors are half-widths.
"""

from typing import NamedTuple

import numpy as np

from netstrata.analysis.calibration_constants import (
    ANALYTIC_RELATIVE_ERROR,
    CORRECTION_RELATIVE_ERROR,
    EMPTY_BOUNDARY_ERROR_MESSAGES,
    FULL_BOUNDARY_ERROR_MESSAGES,
    UPSTREAM_LOSS_LOAD_ERROR,
    WAIT_SUM_RELATIVE_ERROR,
)
from netstrata.analysis.estimator.ingress_waits import (
    TALLY_ADMITTED,
)
from netstrata.analysis.overload.reduced_run import ReducedRun
from netstrata.analysis.queueing.diffusion import (
    compute_fill_moments,
)
from netstrata.common.arrays import BoolArray, FloatArray
from netstrata.common.numerics import divide_safely
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT

_MAX_THROUGHPUT_RATIO = 8  # of analytic to measured: a starved queue sends almost nothing


class IngressDelays(NamedTuple):
    """The wait and service at each ingress, in seconds.

    Attributes:
        mean: With the study's buffers.
        reduced_mean: With the reduced buffers.
        mean_error: The error of their difference.
        local_error: The error of the measured part of `mean`.
        local_variance: The part of the variance that the run measures and that is kept.
        reduced_variance: The variance with the reduced buffers.
        backlog_variance: The variance of the time to send a saturated queue's omitted backlog.
        diffusion_variance: The variance of a critical queue's wait.
    """

    mean: FloatArray
    reduced_mean: FloatArray
    mean_error: FloatArray
    local_error: FloatArray
    local_variance: FloatArray
    reduced_variance: FloatArray
    backlog_variance: FloatArray
    diffusion_variance: FloatArray


def restore_delays(run: ReducedRun) -> IngressDelays:
    """Estimate the delay at each ingress of `run`, with the study's buffers."""
    ingresses = run.network.ingresses
    queue = ingresses.element_class_index
    waits = np.where(np.isnan(run.waits), run.queues.mean_waits[queue], run.waits)
    analytic = run.queues.compute_wait_moments(
        ingresses.element, ingresses.previous_element, ingresses.traffic
    )
    wait_variance = np.maximum(analytic[:, 1] - analytic[:, 0] ** 2, 0)
    wait_variance += (run.is_saturated * compute_wait_dispersion(run))[queue] * waits
    s1, s2, _ = run.queues.service_moments
    service_variance = np.maximum(s2 - s1**2, 0)[queue]

    omitted_wait, omitted_error = _estimate_omitted_waits(run)
    diffusion_wait, diffusion_error, diffusion_variance = _estimate_diffusion_waits(run)
    ratio = run.compute_analytic_ratio(
        run.reduction.original_queues.mean_waits, run.queues.mean_waits
    )
    # A critical queue idles more often in the run, and so delays the link's others less.
    is_unreduced = ~(run.reduction.is_critical | run.reduction.is_saturated)
    change = ((ratio * (1 + run.extra_idle * is_unreduced))[queue] - 1) * waits
    is_diffusive = run.is_diffusive[queue]
    wait = np.where(is_diffusive, diffusion_wait[queue], waits + change + omitted_wait[queue])
    error = omitted_error[queue] + CORRECTION_RELATIVE_ERROR * np.abs(change)
    inverse_sample_size = 1 / (run.measured.tallies[:, TALLY_ADMITTED] + 1)
    inverse_sample_size += (
        2 * run.queues.relaxation_time[queue] / max(run.measured.duration, 1e-100)
    )
    local_error = run.critical_value * np.sqrt(wait_variance * np.minimum(inverse_sample_size, 1))
    local_error += WAIT_SUM_RELATIVE_ERROR * np.minimum(waits, np.sqrt(wait_variance))
    return IngressDelays(
        mean=wait + s1[queue],
        reduced_mean=waits + s1[queue],
        mean_error=np.where(is_diffusive, diffusion_error[queue], error),
        local_error=~is_diffusive * local_error,
        local_variance=~is_diffusive * wait_variance * ratio[queue] ** 2 + service_variance,
        reduced_variance=wait_variance + service_variance,
        backlog_variance=(omitted_wait * compute_wait_dispersion(run))[queue],
        diffusion_variance=is_diffusive * diffusion_variance[queue],
    )


def compute_wait_dispersion(run: ReducedRun) -> FloatArray:
    """Compute variance over mean, in seconds, of the time that a queue takes to send a backlog."""
    original = run.reduction.original
    # On-off sources add less than their long-run variance to a short interval.
    time_ratio = np.maximum(original.drain_time / (original.modulation_time + 1e-100), 1e-6)
    unrealized_fraction = -np.expm1(-time_ratio) / time_ratio
    dispersion = original.speed_dispersion - original.modulation_dispersion * unrealized_fraction
    return np.maximum(dispersion, 0) + run.counts_messages * original.size_dispersion


def _estimate_omitted_waits(run: ReducedRun) -> tuple[FloatArray, FloatArray]:
    """Estimate the time to send each saturated queue's omitted backlog, and its error."""
    original = run.reduction.original
    reduced = run.reduction.reduced
    elements = run.network.elements
    analytic_rate = original.speed / np.maximum(original.mean_work, 1e-100)
    is_measured = (run.measured.duration > 0) & (run.sibling_loss == 0)
    sent_time = run.measured.duration * elements.member_count * (1 - elements.loss_probability)
    measured_rate = divide_safely(run.admitted_counts, sent_time[:, None])
    rate = np.where(
        is_measured,
        np.maximum(measured_rate, analytic_rate / _MAX_THROUGHPUT_RATIO),
        analytic_rate,
    )
    dispersion = original.size_dispersion + original.speed_dispersion
    rate_variance = (dispersion + 1 / rate) / np.maximum(sent_time[:, None], 1e-100)
    # Admission is independent of size only for one class that comes from its sources.
    is_mixed = (run.network.arrival_rates > 0).sum(axis=1, keepdims=True) > 1
    analytic_error = ANALYTIC_RELATIVE_ERROR * (is_mixed | _find_transit_queues(run))
    rate_error = np.where(is_measured, run.critical_value * np.sqrt(rate_variance), analytic_error)

    # A buffer in messages drains at the measured throughput, by Little's law. One in bytes
    # drains at the speed that the other queues and the framing leave.
    omitted_count = original.capacity - reduced.capacity
    omitted_bytes = np.nan_to_num(run.reduction.original_queues.elements.max_bytes, posinf=0)
    omitted_bytes -= np.nan_to_num(elements.max_bytes, posinf=0)
    framing_speed = np.minimum(rate * elements.overhead_time[:, None], 0.99 * original.speed)
    byte_speed = original.speed - framing_speed
    class_loads = run.network.arrival_rates * run.network.mean_service_times
    load_errors = class_loads * original.is_served_first * run.reduction.upstream_loss
    speed_error = UPSTREAM_LOSS_LOAD_ERROR * load_errors.sum(axis=1) / elements.member_count
    speed_error = elements.has_multiple_queues * speed_error
    byte_error = speed_error[:, None] + run.sibling_loss + framing_speed * rate_error
    wait = np.where(
        run.counts_messages,
        omitted_count / rate,
        (omitted_bytes * elements.seconds_per_byte)[:, None] / byte_speed,
    )
    wait = np.where(run.is_saturated, wait, 0)
    error = np.where(run.counts_messages, rate_error, byte_error / byte_speed)
    # The two buffers leave different remainders when filled with whole messages.
    rounding_error = (run.is_saturated & ~run.counts_messages) / analytic_rate
    return wait, wait * error + rounding_error


def _estimate_diffusion_waits(run: ReducedRun) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Estimate each critical queue's mean wait, its error and the variance of the wait."""
    original = run.reduction.original
    fills, variances = compute_fill_moments(run.tilts)
    scaled_fill, _ = compute_fill_moments(run.tilts[0] / (1 + run.variability_error))
    fill_error = np.abs(fills - fills[0]).max(axis=0) + np.abs(scaled_fill - fills[0])
    fill_error += fills[0] * run.coupling_error
    boundary_error = FULL_BOUNDARY_ERROR_MESSAGES * (fills[0] + _find_transit_queues(run))
    boundary_error += EMPTY_BOUNDARY_ERROR_MESSAGES
    boundary_error *= np.maximum(original.variability, 1)
    error = (fill_error + boundary_error / original.capacity) * original.drain_time
    wait = fills[0] * original.drain_time
    return wait, error, variances[0] * original.drain_time**2 + wait * compute_wait_dispersion(run)


def _find_transit_queues(run: ReducedRun) -> BoolArray:
    is_transit = run.network.ingresses.previous_element != NO_PREVIOUS_ELEMENT
    return run.sum_by_queue(is_transit) > 0
