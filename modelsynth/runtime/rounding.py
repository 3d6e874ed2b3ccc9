"""Detection of `in` events whose predicted delay is within the rounding error of their inputs.

With large state values, a time step can be too short to change them. The prediction then stops
decreasing while it is still above the relative tolerance, and the run would never reach the event.
"""

import math
from contextlib import suppress
from typing import Any

from modelsynth.errors import Fault
from modelsynth.runtime.processes import TIME_SLOT, Process
from modelsynth.runtime.programs import EventFunction

_MAX_ERROR_ULPS = 1000  # units in the last place of each input


def snap_event_times(process: Process, values: list[Any], window: float) -> float:
    """Move each `in` event that only rounding error separates from now to the next float time.

    Args:
        process: A process whose `event_times` are current, and all in the future.
        values: The state vector.
        window: Only events within this duration are examined. A switch that was executed within
            it is part of a Zeno sequence, and keeps its exact time.

    Returns:
        The time of the earliest event of `process`.
    """
    now = values[TIME_SLOT]
    program = process.element.program
    for index, switch in enumerate(program.switches):
        delay = process.event_times[index] - now
        age = now - process.switch_times.get((switch.source, switch.target), -math.inf)
        if switch.kind == "in" and delay <= window <= age:
            frame = process.element.get_event_frame(values)[: len(program.event_frame_names)]
            if delay <= _estimate_rounding_error(program.event_functions[index], frame):
                process.event_times[index] = math.nextafter(now, math.inf)
    return min(process.event_times)


def _estimate_rounding_error(event_function: EventFunction, frame: tuple[Any, ...]) -> float:
    """Sum the changes of the predicted delay when each float of `frame` is perturbed."""
    delay = event_function(frame, 0.0, 0.0)
    total_error = 0.0
    for index, value in enumerate(frame):
        if type(value) is not float:
            continue
        with suppress(Fault):
            frames = [
                (*frame[:index], math.nextafter(value, limit), *frame[index + 1 :])
                for limit in (-math.inf, math.inf)
            ]
            # The smaller side excludes the jump of a condition such as `speed > 0`.
            error = min(abs(event_function(other, 0.0, 0.0) - delay) for other in frames)
            if math.isfinite(error):
                total_error += error
    return _MAX_ERROR_ULPS * total_error
