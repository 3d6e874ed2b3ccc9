"""The waiting time moments at each ingress: the pilot's estimate, shrunk toward the analytic one.

The pilot's estimate is a ratio of batch sums, adjusted by a control variate.
"""

from dataclasses import dataclass

import numpy as np

from netstrata.analysis.calibration_constants import ANALYTIC_RELATIVE_ERROR
from netstrata.analysis.output.run_statistics import PilotStatistics
from netstrata.analysis.queueing.queue_model import (
    WAIT_MEAN,
    WAIT_PROBABILITY,
    WAIT_SECOND_MOMENT,
    QueueModel,
)
from netstrata.common.arrays import FloatArray
from netstrata.network.routed_network import RoutedNetwork

# Columns of a tally. The four wait sums are in the order of WAIT_MEAN to WAIT_PROBABILITY.
TALLY_ADMITTED = 0
TALLY_WAIT_SUMS = 1
TALLY_LOST = 5
TALLY_LOST_BYTES = 6
TALLY_COLUMN_COUNT = 7


@dataclass(frozen=True, eq=False)
class IngressWaits:
    """Estimates of three raw moments of the wait and of P(wait > 0).

    Attributes:
        analytic: The queueing approximation, shape (ingress, 4).
        measured: The pilot's control variate estimate, shape (ingress, 4).
        batch_residuals: The error terms of `measured`, shape (batch, ingress, 4).
        shrinkage_weight: The weight of `measured` against `analytic`, shape (ingress,).
        relative_variance: The predicted Var(mean wait) / (mean wait)^2 of the pilot, (ingress,).
    """

    analytic: FloatArray
    measured: FloatArray
    batch_residuals: FloatArray
    shrinkage_weight: FloatArray
    relative_variance: FloatArray

    @property
    def value(self) -> FloatArray:
        """The shrinkage estimate, shape (ingress, 4)."""
        return shrink_waits(self.measured, self.analytic, self.shrinkage_weight)


def shrink_waits(measured: FloatArray, analytic: FloatArray, weight: FloatArray) -> FloatArray:
    """Return analytic + weight * (measured - analytic), clipped to feasible moments.

    Feasibility requires E[W^2] >= E[W]^2 / P(W > 0), by the Cauchy-Schwarz inequality.

    Args:
        measured: Sample moments, shape (ingress, 4).
        analytic: Analytic moments, shape (ingress, 4).
        weight: Shrinkage weights in [0, 1], shape (ingress,).
    """
    waits = analytic + weight[:, None] * (measured - analytic)
    waits[:, WAIT_MEAN] = np.maximum(waits[:, WAIT_MEAN], 1e-9 * analytic[:, WAIT_MEAN])
    waits[:, WAIT_PROBABILITY] = np.clip(waits[:, WAIT_PROBABILITY], 1e-12, 1 - 1e-9)
    min_second_moment = 1.000001 * waits[:, WAIT_MEAN] ** 2 / waits[:, WAIT_PROBABILITY]
    waits[:, WAIT_SECOND_MOMENT] = np.maximum(waits[:, WAIT_SECOND_MOMENT], min_second_moment)
    return waits


def estimate_batch_ratio(counts: FloatArray, sums: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the ratio estimate R = sum y_b / sum n_b and its errors (y_b - R n_b) / sum n_b.

    Args:
        counts: n_b, shape (batch, ...).
        sums: y_b, shape (batch, ...).
    """
    total = np.maximum(counts.sum(axis=0), 1)
    ratio = sums.sum(axis=0) / total
    return ratio, (sums - ratio * counts) / total


def compute_tallied_waits(tallies: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the wait moments (ingress, 4) and their errors, from `tallies` (batch, ingress, 7)."""
    admitted = tallies[..., TALLY_ADMITTED, None]
    return estimate_batch_ratio(admitted, tallies[..., TALLY_WAIT_SUMS:TALLY_LOST])


def estimate_ingress_waits(
    network: RoutedNetwork, queue_model: QueueModel, pilot: PilotStatistics | None
) -> IngressWaits:
    """Estimate the wait moments at every ingress.

    Args:
        network: The routed network.
        queue_model: Its analytic queues.
        pilot: The pilot's statistics, or None to use only the analytic waits.
    """
    ingresses = network.ingresses
    element = ingresses.element
    analytic = queue_model.compute_wait_moments(
        element, ingresses.previous_element, ingresses.traffic
    )
    if pilot is None:
        zeros = np.zeros(len(analytic))
        return IngressWaits(
            analytic, analytic, np.zeros((1, *analytic.shape)), zeros, zeros + np.inf
        )

    tallies = pilot.ingress_tallies
    control = pilot.control_variate[:, element, None]
    measured, errors = apply_control_variate(*compute_tallied_waits(tallies), control)

    # The sample variance is correlated with the sample mean, so weights from it would bias the
    # waits downward. The predicted variance has a term for sampling and one for autocorrelation.
    queue = ingresses.element_class_index
    moment_ratio = analytic[:, WAIT_SECOND_MOMENT] / analytic[:, WAIT_MEAN] ** 2
    admitted_rate = ingresses.rate * ingresses.admission_probability
    sampling_term = moment_ratio * (1 + queue_model.mean_batch_position[queue]) / admitted_rate
    variance = (sampling_term + 2 * queue_model.relaxation_time[queue]) / pilot.duration
    weight = compute_shrinkage_weight(variance) * tallies[..., TALLY_ADMITTED].any(axis=0)
    return IngressWaits(analytic, measured, errors, weight, variance)


def compute_shrinkage_weight(relative_variance: FloatArray) -> FloatArray:
    """Compute the weight 1 / (1 + (v / a^2)^2) of a measured wait with `relative_variance` v.

    Here a is ANALYTIC_RELATIVE_ERROR. The square makes the transition at v = a^2 steeper than that
    of the normal-theory weight 1 / (1 + v / a^2).
    """
    return 1 / (1 + (np.minimum(relative_variance, 1e9) / ANALYTIC_RELATIVE_ERROR**2) ** 2)


def apply_control_variate(
    estimate: FloatArray, errors: FloatArray, control: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the control variate estimate, estimate - slope * sum(control), and its errors.

    The slope is that of the least squares regression of `errors` on `control` over the batches.
    The returned errors are jackknife (HC3) terms, which include the variance of the slope.

    Args:
        estimate: The unadjusted estimates.
        errors: Their error terms, shape (batch, *estimate.shape).
        control: A variable with expectation 0, broadcastable to `errors`.
    """
    batch_count = len(errors)
    total = control.sum(axis=0)
    centered = control - control.mean(axis=0)
    sum_squares = (centered**2).sum(axis=0)
    # A nearly constant control, as in a run without messages, gets a slope of 0.
    sum_squares = np.where(sum_squares > total**2 / 100, sum_squares, np.inf)
    slope = (errors * centered).sum(axis=0) / sum_squares
    leverage = np.minimum(1 / batch_count + centered**2 / sum_squares, 0.9)
    influence = 1 - total * centered / sum_squares
    jackknife_errors = influence * (errors - slope * centered) / (1 - leverage)
    return estimate - slope * total, jackknife_errors * np.sqrt(1 - 1 / batch_count)
