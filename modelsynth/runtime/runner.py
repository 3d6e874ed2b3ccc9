"""The simulation loop.

1. Evaluate the events of the current elements. If some are due, execute the fast elements that
   they lead to, or else switch to the slow ones, and repeat.
2. Otherwise execute all slow elements up to the next standard step or the next event.

Events are pure, so one is reevaluated only when a variable that it reads has changed.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

from modelsynth.errors import EventLoop, Fault
from modelsynth.language.syntax import STOP
from modelsynth.runtime.event_queue import EventQueue
from modelsynth.runtime.processes import DT_SLOT, TIME_SLOT, Element, Process
from modelsynth.runtime.recorder import Recorder
from modelsynth.runtime.rounding import snap_event_times
from modelsynth.runtime.state import State
from modelsynth.tolerance import Tolerance

# More switches than the sum of these, at one instant, are reported as an infinite loop.
_MAX_SWITCHES = 10_000
_MAX_SWITCHES_PER_PROCESS = 100
# For that count, an instant lasts one absolute tolerance or this many relative ones.
_LOOP_WINDOW_TOLERANCES = 20
# A switch that recurs within this many tolerances is part of a Zeno sequence.
_ZENO_WINDOW_TOLERANCES = 1000


class Runner:
    """Advances a state, and records each step.

    Args:
        processes: All processes, in their current elements.
        state: The state at the start of the run.
        step: Standard time step, in model time units.
        tolerance: An event within this tolerance of the current time is due.
        recorder: Receives each step.
        executor: Runs remote calls concurrently, or None if the model has none.
    """

    def __init__(
        self,
        processes: list[Process],
        state: State,
        step: float,
        tolerance: Tolerance,
        recorder: Recorder,
        executor: Executor | None,
    ) -> None:
        now = state.values[TIME_SLOT]
        self._processes = processes
        self._state = state
        self._step = step
        self._recorder = recorder
        self._executor = executor
        self._absolute_tolerance, self._relative_tolerance = tolerance
        self._tolerance = tolerance.absolute + tolerance.relative * now
        self._queue = EventQueue(processes, now + self._tolerance)
        self._loop_window_factor = 1 + _LOOP_WINDOW_TOLERANCES * tolerance.relative
        self._loop_window_end = now * self._loop_window_factor + tolerance.absolute
        self._switch_count = 0
        self._max_switches = _MAX_SWITCHES + _MAX_SWITCHES_PER_PROCESS * len(processes)
        self._deferred_targets: dict[Process, Element] = {}  # slow targets of due switches
        self._is_stopped = False
        # Indexes of the processes by their current element.
        self._slow_writers: dict[Process, Element] = {}
        self._time_dependent_processes: dict[Process, None] = {}
        self._fast_processes: dict[Process, None] = {}
        for process in processes:
            self._register_process(process)

    def run(self, until: float) -> None:
        """Simulate to the time `until`, including its events, or to a switch to `stop`."""
        values = self._state.values
        if self._recorder.last_step == 0:
            changes = self._execute_elements([process.element for process in self._fast_processes])
            first_elements = [process.element for process in self._processes]
            self._recorder.record_step(0.0, "start", changes, first_elements)
        while not self._is_stopped:
            now = values[TIME_SLOT]
            if self._state.stale_processes:
                self._reschedule_events(now)
            if (self._queue.due_events or self._deferred_targets) and (
                targets := self._select_targets(now)
            ):
                if now > self._loop_window_end:
                    self._loop_window_end = (
                        now * self._loop_window_factor + self._absolute_tolerance
                    )
                    self._switch_count = 0
                elif self._switch_count > self._max_switches:
                    raise self._make_loop_error(now, targets[0])
                self._execute_switches(targets, now)
            elif self._fast_processes:
                raise Fault(
                    f"at time {now:.12g}, no switch is due from the fast element "
                    f"{next(iter(self._fast_processes)).element}. Make its events exhaustive."
                )
            elif now < until:
                self._advance_time(now, until)
            else:
                break

    def _reschedule_events(self, now: float) -> None:
        stale_processes = self._state.stale_processes
        values = self._state.values
        window = _ZENO_WINDOW_TOLERANCES * self._relative_tolerance * now
        concurrent_times = None
        if self._executor:
            is_remote = {p: p.element.program.has_remote_events for p in stale_processes}
            concurrent_times = iter(self._map_concurrently(Process.evaluate_events, is_remote))
        for process in stale_processes:
            time = next(concurrent_times) if concurrent_times else process.evaluate_events(values)
            if now < time <= now + window:
                time = snap_event_times(process, values, window)
            self._queue.schedule_event(process, time)
        if self._deferred_targets:
            for process in stale_processes:
                self._deferred_targets.pop(process, None)
        stale_processes.clear()

    def _select_targets(self, now: float) -> list[Element]:
        """Return the fast targets of the due switches or, if there are none, the slow ones."""
        queue = self._queue
        zeno_window = _ZENO_WINDOW_TOLERANCES * self._tolerance
        fast_targets = []
        due_events = queue.due_events
        queue.due_events = {}
        for process, event_time in due_events.items():
            # Executed early, the next switch of a Zeno sequence would prevent its convergence.
            if process.entry_time == now < event_time and process not in self._fast_processes:
                queue.due_events[process] = event_time
                continue
            target = process.select_target(now, queue.horizon, zeno_window)
            if target.program.is_fast:
                fast_targets.append(target)
            else:
                self._deferred_targets[process] = target
        if fast_targets:
            return fast_targets
        slow_targets = list(self._deferred_targets.values())
        self._deferred_targets = {}
        return slow_targets

    def _execute_switches(self, targets: list[Element], now: float) -> None:
        is_fast = targets[0].program.is_fast
        changes = self._execute_elements(targets) if is_fast else {}
        for target in targets:
            process = target.process
            self._unregister_process(process)
            process.enter_element(target, now)
            self._register_process(process)
        self._switch_count += len(targets)
        self._recorder.record_step(now, "fast" if is_fast else "switch", changes, targets)

    def _advance_time(self, now: float, until: float) -> None:
        # Standard steps end on multiples of the step, so that rounding errors do not accumulate.
        grid_time = ((now + self._tolerance) // self._step + 1) * self._step
        if grid_time <= now:
            grid_time += self._step
        end_time = min(grid_time, self._queue.get_next_time())
        if end_time >= until - self._absolute_tolerance - self._relative_tolerance * until:
            end_time = until
        self._tolerance = self._absolute_tolerance + self._relative_tolerance * end_time
        values = self._state.values
        values[DT_SLOT] = end_time - now
        writers = self._slow_writers
        changes = self._execute_elements(list(writers.values())) if writers else {}
        values[TIME_SLOT] = end_time
        if self._time_dependent_processes:
            self._state.stale_processes.update(self._time_dependent_processes)
        self._queue.advance_horizon(end_time + self._tolerance)
        self._recorder.record_step(end_time, "slow", changes)

    def _execute_elements(self, elements: list[Element]) -> dict[int, Any]:
        if self._executor:
            is_remote = {element: element.program.has_remote_statements for element in elements}
            frames = self._map_concurrently(Element.execute_statements, is_remote)
        else:
            values = self._state.values
            frames = [element.execute_statements(values) for element in elements]
        return self._state.commit_outputs(elements, frames)

    def _map_concurrently[T, R](
        self, function: Callable[[T, Any], R], is_remote: dict[T, bool]
    ) -> list[R]:
        """Apply `function` to each key of `is_remote` and the state vector; remote ones overlap."""
        assert self._executor
        values = self._state.values
        submit = self._executor.submit
        futures = {key: submit(function, key, values) for key in is_remote if is_remote[key]}
        return [
            futures[key].result() if key in futures else function(key, values) for key in is_remote
        ]

    def _register_process(self, process: Process) -> None:
        program = process.element.program
        self._state.stale_processes[process] = None
        if program.is_fast:
            self._fast_processes[process] = None
        elif program.output_count:
            self._slow_writers[process] = process.element
        elif program.name == STOP:
            self._is_stopped = True
        if program.is_time_dependent:
            self._time_dependent_processes[process] = None

    def _unregister_process(self, process: Process) -> None:
        program = process.element.program
        if program.is_fast:
            del self._fast_processes[process]
        elif program.output_count:
            del self._slow_writers[process]
        if program.is_time_dependent:
            del self._time_dependent_processes[process]

    def _make_loop_error(self, now: float, target: Element) -> EventLoop:
        return EventLoop(
            f"infinite event loop: time is still {now:.12g} after {self._switch_count:,} switches, "
            f"and {target.process.element} -> {target.program.name} is due again. Make the loop "
            "change a variable of its event, or add a switch that exits it."
        )
