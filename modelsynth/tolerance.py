"""The time tolerance: an event that is this close to the current time is due."""

from typing import NamedTuple


class Tolerance(NamedTuple):
    """At time t, the tolerance is `absolute + relative * t`, in model time units."""

    absolute: float = 0.0
    relative: float = 0.0


# Rounding errors in event times are proportional to the time, whatever its unit or the step.
# This covers about 4,500 units in the last place.
DEFAULT_TOLERANCE = Tolerance(relative=1e-12)
