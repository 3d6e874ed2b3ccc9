"""The future event list: the time of each process's next event."""

import heapq
import math

from modelsynth.runtime.processes import Process


class EventQueue:
    """A binary heap with lazy deletion. Events up to `horizon` are in `due_events` instead."""

    def __init__(self, processes: list[Process], horizon: float) -> None:
        self._processes = processes
        self.horizon = horizon
        self.due_events: dict[Process, float] = {}
        self._event_times = [math.inf] * len(processes)
        self._heap: list[tuple[float, int]] = []  # An entry is stale unless `_event_times` has it.

    def schedule_event(self, process: Process, event_time: float) -> None:
        """Replace the next event of `process` by one at `event_time`, or none if infinite."""
        if event_time <= self.horizon:
            self.due_events[process] = event_time
            self._event_times[process.index] = math.inf
            return
        self.due_events.pop(process, None)
        if event_time != self._event_times[process.index]:
            self._event_times[process.index] = event_time
            if event_time < math.inf:
                heapq.heappush(self._heap, (event_time, process.index))

    def get_next_time(self) -> float:
        """Return the time of the earliest event, or infinity."""
        if self.due_events:
            return min(self.due_events.values())
        heap = self._heap
        times = self._event_times
        if len(heap) > 4 * len(times):
            heap[:] = sorted((time, index) for index, time in enumerate(times) if time < math.inf)
        while heap and heap[0][0] != times[heap[0][1]]:
            heapq.heappop(heap)
        return heap[0][0] if heap else math.inf

    def advance_horizon(self, horizon: float) -> None:
        """Move the events up to the time `horizon` into `due_events`."""
        self.horizon = horizon
        heap = self._heap
        while heap and heap[0][0] <= horizon:
            event_time, index = heapq.heappop(heap)
            if event_time == self._event_times[index]:
                self.schedule_event(self._processes[index], event_time)
