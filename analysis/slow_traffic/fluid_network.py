"""A network of fluid queues, solved one element at a time. Propagation is omitted.

Its cost depends on the number of slow and rare events, and not on the number of messages. Where
routes form a cycle of elements, the elements are solved repeatedly.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from netstrata.analysis.slow_traffic.fluid_queue import (
    ADMITTED_FRACTION,
    BACKLOG,
    HEAD_SEGMENT,
    SERVICE_RATE,
    solve_fluid_queues,
)
from netstrata.analysis.slow_traffic.fluid_sources import Flow, MessageSequence, RateFunction
from netstrata.common.arrays import BoolArray, FloatArray, IntArray
from netstrata.common.numerics import divide_safely
from netstrata.network.routed_network import RoutedNetwork
from netstrata.network.study import PRIORITY

_RATE_TOLERANCE = 1e-9
_EXTRA_SWEEPS = 2  # beyond one for each hop of the longest route

type _Arrivals = RateFunction | MessageSequence


@dataclass(frozen=True, eq=False)
class QueueTrajectory:
    """The history of one queue. Rates and fractions hold from each event until the next.

    Attributes:
        times: The event times and then the end time, in seconds.
        service_rate: The fraction of the element's speed that the queue receives.
        admitted_fraction: The fraction of the arriving fluid that fits in the buffer.
        backlog: The queued work at each event, in seconds.
        backlog_slope: Its rate of change.
    """

    times: FloatArray
    service_rate: FloatArray
    admitted_fraction: FloatArray
    backlog: FloatArray
    backlog_slope: FloatArray

    @cached_property
    def is_busy(self) -> BoolArray:
        """Whether the queue has a backlog or loss after each event."""
        return (self.backlog > 0) | (self.backlog_slope > 0) | (self.admitted_fraction < 1)

    def find_events(self, times: FloatArray) -> IntArray:
        """Return the index of the last event at or before each of `times`, in seconds."""
        return np.searchsorted(self.times[:-1], times, side="right") - 1

    def observe_arrivals(self, times: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the wait in seconds and the admitted fraction of fluid that arrives at `times`."""
        event = self.find_events(times)
        elapsed = times - self.times[event]
        backlog = self.backlog[event] + self.backlog_slope[event] * elapsed
        served = self._served_work[event] + self.service_rate[event] * elapsed
        departures = np.interp(served + backlog, self._served_work, self.times)
        waits = np.where(backlog > 0, np.maximum(departures - times, backlog), 0)
        return waits, self.admitted_fraction[event]

    @cached_property
    def _served_work(self) -> FloatArray:
        return np.append(0, np.cumsum(self.service_rate * np.diff(self.times)))


class FluidNetwork:
    """The trajectories of `network` under `flows`, for `duration` seconds.

    Attributes:
        trajectories: By ingress, that of its queue; absent where no backlog can form.
        draining_fraction: By element, the fraction of time with a backlog but no overload.
        deliveries: By flow of whole messages, those that leave the last element.
        cost: The number of rates computed.
    """

    def __init__(self, network: RoutedNetwork, flows: list[Flow], duration: float) -> None:
        self._network = network
        self._flows = flows
        self._duration = duration
        self._arrivals = [[flow.emission] * (len(flow.ingresses) + 1) for flow in flows]
        self._mean_sizes = [each.size.compute_moment(1) for each in network.study.traffic]
        self._priorities = np.array([each.priority for each in network.study.traffic])
        members = network.elements.member_count[network.ingresses.element]
        self._message_work = network.ingress_service_times / members
        self.trajectories: dict[int, QueueTrajectory] = {}
        self.draining_fraction = np.zeros(len(network.loads))
        self.cost = 0
        self._solve_elements()
        self.deliveries = {
            index: arrivals[-1]
            for index, arrivals in enumerate(self._arrivals)
            if isinstance(arrivals[-1], MessageSequence)
        }

    def _solve_elements(self) -> None:
        routes = [self._network.ingresses.element[flow.ingresses].tolist() for flow in self._flows]
        visits = defaultdict(list)
        for flow_index, route in enumerate(routes):
            for hop, element in enumerate(route):
                visits[element].append((flow_index, hop))
        order = sorted(visits, key=lambda element: fmean(hop for _, hop in visits[element]))
        pending = set(order)
        for _ in range(max(map(len, routes)) + _EXTRA_SWEEPS):
            for element in order:
                if element not in pending:
                    continue
                pending.remove(element)
                outputs = self._solve_element(element, visits[element])
                for (flow_index, hop), output in zip(visits[element], outputs, strict=True):
                    if not _is_equal(output, self._arrivals[flow_index][hop + 1]):
                        self._arrivals[flow_index][hop + 1] = output
                        pending.update(routes[flow_index][hop + 1 : hop + 2])

    def _solve_element(self, element: int, visits: list[tuple[int, int]]) -> list[_Arrivals]:
        """Solve `element`, and return the output of each of its (flow index, hop) `visits`."""
        inputs = [self._arrivals[flow_index][hop] for flow_index, hop in visits]
        ingresses = np.array([self._flows[index].ingresses[hop] for index, hop in visits])
        work = self._message_work[ingresses]
        peak_rates = [x.rates.max() if isinstance(x, RateFunction) else np.inf for x in inputs]
        if work @ peak_rates <= 1 + _RATE_TOLERANCE:
            for ingress in ingresses.tolist():
                self.trajectories.pop(ingress, None)
            self.draining_fraction[element] = 0
            return inputs

        elements = self._network.elements
        classes = self._network.ingresses.traffic[ingresses]
        priorities = self._priorities[classes] * elements.has_multiple_queues[element]
        _, first_visits, queues = np.unique(priorities, return_index=True, return_inverse=True)
        counts_bytes = np.isfinite(elements.max_bytes[element])
        times, message_rows = _merge_arrival_times(inputs)
        work_rate, occupancy_rate = np.zeros((2, len(first_visits), len(times)))
        message_queue = np.full(len(times), -1)
        message_work, message_occupancy = np.zeros((2, len(times)))
        rates = {}
        for visit, arrivals in enumerate(inputs):
            mean_size = self._mean_sizes[classes[visit]]
            if isinstance(arrivals, RateFunction):
                rates[visit] = arrivals.evaluate_at(times)
                work_rate[queues[visit]] += rates[visit] * work[visit]
                occupancy_rate[queues[visit]] += rates[visit] * (mean_size if counts_bytes else 1)
            else:
                rows = message_rows[visit]
                excess_time = (arrivals.sizes - mean_size) * elements.seconds_per_byte[element]
                message_queue[rows] = queues[visit]
                message_work[rows] = work[visit] + excess_time
                message_occupancy[rows] = arrivals.sizes if counts_bytes else 1
        work_rate *= message_queue < 0
        occupancy_rate *= (message_queue < 0) / elements.member_count[element]
        # The queues keep serving after the sources' last change, so every sampled wait ends.
        end_time = 2 * max(self._duration, times[-1])
        event_times, trajectory, departures = solve_fluid_queues(
            np.append(times, end_time),
            work_rate.T.copy(),
            divide_safely(occupancy_rate, work_rate).T.copy(),
            message_queue,
            message_work,
            message_occupancy,
            float(min(elements.max_bytes[element], elements.max_messages[element])),
            elements.queue_weights[element, classes[first_visits]].astype(float),
            bool(elements.discipline[element] == PRIORITY),
        )
        self.cost += len(event_times) * (len(inputs) + len(first_visits))

        trajectory = trajectory.T.copy()  # by column, queue and event
        offered = work_rate[:, np.searchsorted(times, event_times, side="right") - 1]
        service, admitted, backlog = trajectory[[SERVICE_RATE, ADMITTED_FRACTION, BACKLOG]]
        boundaries = np.append(event_times, end_time)
        histories = [
            QueueTrajectory(boundaries, *columns)
            for columns in zip(
                service, admitted, backlog, offered * admitted - service, strict=True
            )
        ]
        self.trajectories |= {
            ingress: histories[queue]
            for ingress, queue in zip(ingresses.tolist(), queues, strict=True)
        }
        is_draining = backlog.any(axis=0) & (offered.sum(axis=0) < 1)
        durations = np.diff(np.minimum(boundaries, self._duration))
        self.draining_fraction[element] = durations @ is_draining / self._duration

        heads = trajectory[HEAD_SEGMENT].astype(int)
        head_rate = np.take_along_axis(work_rate, heads, axis=1)
        speedup = divide_safely(service * (head_rate > 0), head_rate)
        outputs: list[_Arrivals] = []
        for visit, (arrivals, queue) in enumerate(zip(inputs, queues, strict=True)):
            if isinstance(arrivals, MessageSequence):
                departed = arrivals._replace(times=departures[message_rows[visit]])
                is_admitted = ~np.isnan(departed.times)
                outputs.append(MessageSequence(*(column[is_admitted] for column in departed)))
            elif visits[visit][1] + 1 == len(self._flows[visits[visit][0]].ingresses):
                outputs.append(arrivals)  # No element reads the output of the last hop.
            else:
                output_rates = rates[visit][heads[queue]] * speedup[queue]
                outputs.append(_compress_rates(event_times, output_rates))
        return outputs


def _merge_arrival_times(inputs: list[_Arrivals]) -> tuple[FloatArray, dict[int, IntArray]]:
    """Return the starts of the input intervals, and by input the intervals of its messages."""
    messages = {i: x.times for i, x in enumerate(inputs) if isinstance(x, MessageSequence)}
    changes = np.unique(np.concatenate([[0.0], *(arrivals.times for arrivals in inputs)]))
    # The stable sort puts a message before the change at its time, so its interval is empty.
    times = np.concatenate([*messages.values(), changes])
    order = np.argsort(times, kind="stable")
    rows = np.empty(len(order), int)
    rows[order] = np.arange(len(order))
    offsets = np.cumsum([len(each) for each in messages.values()], dtype=int)
    return times[order], dict(zip(messages, np.split(rows, offsets), strict=False))


def _compress_rates(times: FloatArray, rates: FloatArray) -> RateFunction:
    is_change = np.abs(np.diff(rates, prepend=-1)) > _RATE_TOLERANCE * rates
    is_change[0] = True
    return RateFunction(times[is_change], rates[is_change])


def _is_equal(first: _Arrivals, second: _Arrivals) -> bool:
    return first is second or all(map(np.array_equal, first, second))
