"""Queueing formulas that treat each element as if its input came directly from the sources.

`workload` has the formulas for a wait. `service_sharing` extends them to an element with several
queues, `finite_buffer` to finite buffers, and `modulation` to on-off sources. A bundle is
modeled as one member that receives its fraction of the messages.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from math import comb, factorial

import numpy as np

from netstrata.analysis.queueing.class_properties import (
    MIN_EXPONENTIAL_FRACTION,
    ClassProperties,
    tabulate_class_properties,
)
from netstrata.analysis.queueing.finite_buffer import (
    MIN_ADMISSION_PROBABILITY,
    FiniteBufferApproximation,
)
from netstrata.analysis.queueing.modulation import Modulation, approximate_modulation
from netstrata.analysis.queueing.service_sharing import (
    ServiceSharing,
    approximate_service_sharing,
    sum_by_queue,
)
from netstrata.analysis.queueing.workload import (
    MIN_IDLE_FRACTION,
    compute_finite_workload,
    compute_unlimited_workload,
    estimate_third_moment,
)
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.numerics import MIN_DENOMINATOR
from netstrata.network.components import ADMISSION_POLICIES
from netstrata.network.elements import Elements
from netstrata.network.ingresses import NO_PREVIOUS_ELEMENT
from netstrata.network.study import TrafficClass

# The last axis of an array of waits: three moments, and the probability of waiting.
WAIT_MEAN, WAIT_SECOND_MOMENT, WAIT_THIRD_MOMENT, WAIT_PROBABILITY = range(4)
_MAX_WAITING_CAPACITY = 1e15  # represents an unlimited buffer
_RANGE_FACTOR = 2.0**7
_WIDE_RANGE_FACTOR = 2.0**14


@dataclass(frozen=True, eq=False)
class QueueModel:
    """Some elements and their input. Arrays are by element and traffic class, times in seconds.

    Attributes:
        elements: The links and nodes.
        traffic: The traffic classes.
        arrival_rates: In messages/s.
        burst_retention_fraction: The fraction of a burst that ECMP keeps together.
        source_rate: Rate of a typical demand with a dedicated source, in messages/s.
        mean_attempts: Admission attempts per message; below 1 at a link of `rate_limits`.
        retransmission_probability: By element, the probability that the next one is full.
    """

    elements: Elements
    traffic: tuple[TrafficClass, ...]
    arrival_rates: FloatArray
    burst_retention_fraction: FloatArray
    source_rate: FloatArray
    mean_attempts: FloatArray
    retransmission_probability: FloatArray

    def select_elements(self, rows: IntArray, rates: FloatArray) -> "QueueModel":
        """Return the model of the elements `rows` under the arrival `rates`, in messages/s."""
        columns = {name: getattr(self, name)[rows] for name in _ARRAY_FIELDS}
        columns["arrival_rates"] = rates
        return QueueModel(self.elements.select_rows(rows), self.traffic, **columns)

    @classmethod
    def concatenate_models(cls, models: Sequence["QueueModel"]) -> "QueueModel":
        """Concatenate the elements of `models`, which have the same traffic classes."""
        elements = Elements.concatenate_tables([model.elements for model in models])
        columns = ([getattr(model, name) for model in models] for name in _ARRAY_FIELDS)
        return cls(elements, models[0].traffic, *map(np.concatenate, columns))

    @cached_property
    def service_moments(self) -> FloatArray:
        """The first three moments of one service time, on a leading axis."""
        moments = [
            np.outer(self.elements.seconds_per_byte**order, self._classes.size_moments[order - 1])
            + factorial(order) * self.elements.processing_time[:, None] ** order
            for order in (1, 2, 3)
        ]
        if self.elements.overhead_time.any():
            return _shift_moments(moments, self.elements.overhead_time[:, None])
        return np.array(moments)

    @cached_property
    def min_service_times(self) -> FloatArray:
        """A lower bound on almost all service times."""
        min_processing_time = MIN_EXPONENTIAL_FRACTION * self.elements.processing_time[:, None]
        fixed_time = min_processing_time + self.elements.overhead_time[:, None]
        return np.outer(self.elements.seconds_per_byte, self._classes.min_size) + fixed_time

    @cached_property
    def loads(self) -> FloatArray:
        """The offered load, by element."""
        return self._class_loads.sum(axis=1)

    @property
    def is_unstable(self) -> BoolArray:
        """Whether each element has no steady state."""
        return ~self.elements.has_finite_buffer & (self.loads >= 1 - MIN_IDLE_FRACTION)

    @cached_property
    def mean_batch_position(self) -> FloatArray:
        """The mean number of messages before a given one in its burst."""
        return self.burst_retention_fraction * self._classes.batch_position

    @cached_property
    def effective_batch_position(self) -> FloatArray:
        """`mean_batch_position` per member, plus on-periods that act as bursts: n in `workload`."""
        return self.mean_batch_position * self._member_fraction + self._modulation.batch_position

    @cached_property
    def finite_buffer(self) -> FiniteBufferApproximation:
        """The finite-buffer approximation of each queue."""
        elements = self.elements
        sum_queue = partial(sum_by_queue, elements, self.traffic)
        s1, s2, _ = self._holding_moments
        rates = self._attempt_rates + MIN_DENOMINATOR**0.5  # defines the means of an unused queue
        rate = sum_queue(rates)
        mean = sum_queue(rates * s1) / rate + MIN_DENOMINATOR
        second_moment = sum_queue(rates * (s2 + 2 * self.effective_batch_position * s1**2)) / rate
        byte_rate = sum_queue(rates * self._classes.size_moments[0])
        capacity = np.minimum(
            elements.max_messages[:, None], elements.max_bytes[:, None] * rate / byte_rate
        )
        waiting_capacity = np.clip(capacity - 1, 0, _MAX_WAITING_CAPACITY)
        service_time = mean / self._sharing.speed
        for policy in ADMISSION_POLICIES.list_used(elements.overflow_policy):
            if approximate := policy.approximate_capacity:
                rows = (elements.overflow_policy == policy.code) & elements.has_finite_buffer
                waiting_capacity[rows] = approximate(waiting_capacity[rows], service_time[rows])
        return FiniteBufferApproximation(
            traffic_intensity=self._sharing.load / self._sharing.speed,
            service_time=service_time,
            variability=np.maximum(second_moment / (2 * mean**2 + MIN_DENOMINATOR), 0.5),
            waiting_capacity=waiting_capacity,
        )

    @cached_property
    def blocking_probability(self) -> FloatArray:
        """The probability that a message finds its queue full."""
        blocking = self.finite_buffer.compute_blocking_probability(
            self.min_admission_probability[:, None]
        )
        return self.elements.has_finite_buffer[:, None] * blocking

    @cached_property
    def min_admission_probability(self) -> FloatArray:
        """By element, the floor on the admitted fraction. It never implies a utilization over 1."""
        load = np.where(self.elements.retry, 0, self.loads)
        return np.minimum(MIN_ADMISSION_PROBABILITY, 1 / (1 + load))

    @property
    def mean_workload(self) -> FloatArray:
        """The mean wait of a burst's first message: V in `workload`."""
        return self._workload_moments[..., WAIT_MEAN]

    @cached_property
    def mean_waits(self) -> FloatArray:
        """The mean wait when bursts arrive intact. Repeated services count as waiting."""
        burst_wait = self._admitted_batch_position * self._effective_service_times
        retransmission_time = self._holding_moments[0] - self.service_moments[0]
        return self.mean_workload + burst_wait + retransmission_time

    @cached_property
    def relaxation_time(self) -> FloatArray:
        """The relaxation time of each queue, by the diffusion approximation."""
        queue = self.finite_buffer
        denominator = 2 * self._sharing.speed**2 * self.loads[:, None] + MIN_DENOMINATOR
        residual_time = self._sharing.residual_work_numerator / denominator
        step = np.maximum(queue.variability * queue.service_time, residual_time)
        time = np.maximum(queue.compute_relaxation_time(step), queue.service_time)
        return (self.arrival_rates > 0) * (time + self._modulation.relaxation_time[:, None])

    @cached_property
    def buffer_fill_time(self) -> FloatArray:
        """By element, twice the time that an overloaded queue takes to fill."""
        is_overloaded = (
            (self.finite_buffer.traffic_intensity > 1)
            & (self.arrival_rates > 0)
            & self.elements.has_finite_buffer[:, None]
        )
        return (is_overloaded * self.finite_buffer.compute_fill_time()).max(axis=1)

    @property
    def histogram_range_factor(self) -> float:
        """The largest delay to expect over the analytic mean: more if the formula is heuristic."""
        is_heuristic = (
            self.elements.has_multiple_queues.any()
            or not ADMISSION_POLICIES.get_flags("is_tail_drop", self.elements.overflow_policy).all()
            or self._classes.is_modulated
        )
        return _WIDE_RANGE_FACTOR if is_heuristic else _RANGE_FACTOR

    def compute_wait_moments(
        self, element: IntArray, previous: IntArray, traffic: IntArray
    ) -> FloatArray:
        """Compute a row of the `WAIT_*` columns for each ingress.

        The previous element has spaced out a message's burst, so the message waits for only a part
        of it: a larger part after a faster element, and at a high load.

        Args:
            element: Element index of each ingress.
            previous: Index of its previous element, or NO_PREVIOUS_ELEMENT.
            traffic: Index of its traffic class.
        """
        s1, s2, _ = self.service_moments
        work, work2, work3, probability = self._workload_moments[element, traffic].T
        effective_time = self._effective_service_times[element, traffic]
        service_time = s1[element, traffic]
        spacing = np.where(
            previous == NO_PREVIOUS_ELEMENT, 0, np.minimum(s1[previous, traffic] / service_time, 1)
        )
        count = self._admitted_batch_position[element, traffic] * (1 - spacing * (1 - probability))
        count += self.retransmission_probability[element]

        # The moments of the time to serve `count` messages, then of its sum with the workload.
        burst = count * effective_time
        burst2 = count * (effective_time**2 * s2[element, traffic] / service_time**2) + 2 * burst**2
        mean = np.maximum(work + burst, 1e-9 * service_time)
        second = np.maximum(work2 + 2 * work * burst + burst2, mean * (mean + 1e-3 * service_time))
        third = work3 + 3 * (work2 * burst + work * burst2) + estimate_third_moment(burst, burst2)
        return np.column_stack([mean, second, third, 1 - (1 - probability) / (1 + count)])

    @cached_property
    def _classes(self) -> ClassProperties:
        return tabulate_class_properties(self.traffic)

    @cached_property
    def _holding_moments(self) -> FloatArray:
        """The moments of the time that a message holds the server: a geometric service count."""
        q = self.retransmission_probability[:, None]
        count_moments = [1 / (1 - q), (1 + q) / (1 - q) ** 2, (1 + 4 * q + q**2) / (1 - q) ** 3]
        return self.service_moments * count_moments

    @cached_property
    def _member_fraction(self) -> FloatArray:
        return 1 / self.elements.member_count[:, None]

    @cached_property
    def _attempt_rates(self) -> FloatArray:
        return self.arrival_rates * self.mean_attempts * self._member_fraction

    @cached_property
    def _class_loads(self) -> FloatArray:
        return self._attempt_rates * self._holding_moments[0]

    @cached_property
    def _modulation(self) -> Modulation:
        source_rate = self.source_rate * self._member_fraction
        return approximate_modulation(
            self.traffic, self._class_loads, source_rate, self._holding_moments[0]
        )

    @cached_property
    def _sharing(self) -> ServiceSharing:
        inputs = self._attempt_rates, self._holding_moments, self.effective_batch_position
        return approximate_service_sharing(self.elements, self.traffic, *inputs)

    @cached_property
    def _admitted_batch_position(self) -> FloatArray:
        return np.minimum(self.effective_batch_position, self.finite_buffer.waiting_capacity / 2)

    @cached_property
    def _effective_service_times(self) -> FloatArray:
        """The mean holding time at the speed available to the queue."""
        return self._holding_moments[0] / self._sharing.speed

    @cached_property
    def _workload_moments(self) -> FloatArray:
        """The wait of a burst's first message, with the `WAIT_*` columns on a last axis."""
        inputs = self._sharing, self._attempt_rates, self._holding_moments
        moments = compute_unlimited_workload(self.elements, *inputs, self.effective_batch_position)
        is_finite = self.elements.has_finite_buffer
        if is_finite.any():
            moments[:, is_finite] = compute_finite_workload(self.finite_buffer, *inputs, is_finite)
        return np.moveaxis(moments, 0, -1)


def _shift_moments(moments: list[FloatArray], shift: FloatArray) -> FloatArray:
    """Compute the first three moments of X + `shift` from those of X, by the binomial theorem."""
    powers = [np.ones_like(moments[0]), *moments]
    return np.array(
        [sum(comb(n, k) * powers[k] * shift ** (n - k) for k in range(n + 1)) for n in (1, 2, 3)]
    )


_ARRAY_FIELDS = [field.name for field in fields(QueueModel)[2:]]
