"""The exact trajectory of one element under piecewise-constant fluid input and whole messages.

Work is in seconds of service. Each queue is a FIFO of segments, one for each input interval, so the
composition of its output is that of the segment at its head. A whole message is a segment of an
interval of zero length, and its service is not preempted.
"""

import numpy as np

from netstrata.common.arrays import FloatArray, IntArray
from netstrata.common.jit import jit_kernel

# The columns of a trajectory, by event and queue. Each but the backlog holds until the next event.
SERVICE_RATE, HEAD_SEGMENT, ADMITTED_FRACTION, BACKLOG = range(4)
_TOLERANCE = 1e-9


@jit_kernel
def _allocate_service(
    demand: FloatArray, weights: FloatArray, is_priority: bool, service: FloatArray
) -> None:
    """Set each queue's `service` rate by strict priority, or else by weighted max-min fairness."""
    service[:] = -1.0
    capacity = 1.0
    for _ in range(len(demand)):
        selected = -1
        total_weight = 0.0
        for queue in range(len(demand)):
            if service[queue] < 0:
                total_weight += weights[queue]
                if selected < 0 or (
                    not is_priority
                    and demand[queue] / weights[queue] < demand[selected] / weights[selected]
                ):
                    selected = queue
        limit = capacity if is_priority else capacity * weights[selected] / total_weight
        service[selected] = demand[selected] if demand[selected] <= limit + _TOLERANCE else limit
        capacity = max(capacity - service[selected], 0.0)


@jit_kernel
def solve_fluid_queues(
    times: FloatArray,
    work_rate: FloatArray,
    density: FloatArray,
    message_queue: IntArray,
    message_work: FloatArray,
    message_occupancy: FloatArray,
    buffer_size: float,
    weights: FloatArray,
    is_priority: bool,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Compute the trajectory of an element that starts empty.

    Args:
        times: The boundaries of the input intervals, in seconds.
        work_rate: The offered load, by interval and queue.
        density: The buffer occupancy per second of that work, by interval and queue.
        message_queue: By interval, the queue of the whole message that arrives, or -1.
        message_work: Its service time, in seconds.
        message_occupancy: Its size, in the unit of `buffer_size`.
        buffer_size: The capacity of each queue, in messages or bytes.
        weights: The weight of each queue.
        is_priority: Whether queues of lower index have strict priority.

    Returns:
        The event times, the trajectory, and by interval the message's departure time or NaN.
    """
    interval_count, queue_count = work_rate.shape
    max_events = interval_count * (2 + 4 * queue_count) + 1
    event_times = np.empty(max_events)
    trajectory = np.empty((max_events, queue_count, 4))
    departures = np.full(interval_count, np.nan)
    remaining = np.zeros((interval_count, queue_count))
    head = np.zeros(queue_count, np.int64)
    backlog = np.zeros(queue_count)
    occupancy = np.zeros(queue_count)
    growth = np.zeros(queue_count)
    demand = np.zeros(queue_count)
    service = np.zeros(queue_count)
    admitted = np.zeros(queue_count)
    exclusive_queue = -1
    count = 0
    for interval in range(interval_count):
        queue = message_queue[interval]
        if queue >= 0 and occupancy[queue] + message_occupancy[interval] <= buffer_size:
            remaining[interval, queue] = message_work[interval]
            backlog[queue] += message_work[interval]
            occupancy[queue] += message_occupancy[interval]
        time_left = times[interval + 1] - times[interval]
        now = times[interval]
        while time_left > 0:
            assert count < max_events, "The fluid queue has more events than `max_events`."
            for queue in range(queue_count):
                while head[queue] < interval and remaining[head[queue], queue] <= 0:
                    head[queue] += 1
                demand[queue] = np.inf
                if remaining[head[queue], queue] <= 0:
                    demand[queue] = work_rate[interval, queue]
                    backlog[queue] = occupancy[queue] = 0.0
            _allocate_service(demand, weights, is_priority, service)
            for queue in range(queue_count):
                has_message = message_queue[head[queue]] == queue
                if exclusive_queue < 0 and has_message and service[queue] > _TOLERANCE:
                    exclusive_queue = queue
            if exclusive_queue >= 0:
                service[:] = 0.0
                service[exclusive_queue] = 1.0

            # The next event ends the interval, exhausts a segment or fills a buffer.
            step = time_left
            for queue in range(queue_count):
                inflow = work_rate[interval, queue] * density[interval, queue]
                outflow = service[queue] * density[head[queue], queue]
                admitted[queue] = 1.0
                growth[queue] = inflow - outflow
                if growth[queue] > 0 and occupancy[queue] >= buffer_size * (1 - _TOLERANCE):
                    admitted[queue] = outflow / inflow
                    growth[queue] = 0.0
                elif growth[queue] > 0:
                    step = min(step, (buffer_size - occupancy[queue]) / growth[queue])
                drain_rate = service[queue]
                if head[queue] == interval:
                    drain_rate -= admitted[queue] * work_rate[interval, queue]
                if drain_rate > _TOLERANCE and remaining[head[queue], queue] > 0:
                    step = min(step, remaining[head[queue], queue] / drain_rate)
                trajectory[count, queue, SERVICE_RATE] = service[queue]
                trajectory[count, queue, HEAD_SEGMENT] = head[queue]
                trajectory[count, queue, ADMITTED_FRACTION] = admitted[queue]
                trajectory[count, queue, BACKLOG] = backlog[queue]
            event_times[count] = now
            count += 1
            time_left -= step
            now = min(now + step, times[interval + 1])
            for queue in range(queue_count):
                segment = head[queue]
                inflow = admitted[queue] * work_rate[interval, queue]
                backlog[queue] += (inflow - service[queue]) * step
                occupancy[queue] += growth[queue] * step
                previous = remaining[segment, queue]
                if segment == interval:
                    remaining[segment, queue] += (inflow - service[queue]) * step
                else:
                    remaining[interval, queue] += inflow * step
                    remaining[segment, queue] -= service[queue] * step
                if remaining[segment, queue] <= _TOLERANCE * previous:
                    remaining[segment, queue] = 0.0
                    if queue == exclusive_queue:
                        departures[segment] = now
                        occupancy[queue] -= message_occupancy[segment]
                        exclusive_queue = -1
    return event_times[:count], trajectory[:count], departures
