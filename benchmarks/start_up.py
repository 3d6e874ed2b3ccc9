"""The start-up time of the command, and the speed-up from a second core.

python -m benchmarks.start_up    # on an idle machine; about two minutes
"""

import os
import tempfile
from functools import partial
from statistics import median
from unittest import mock

import netstrata
from benchmarks.headline import GRAVITY_OPTIONS, NETWORK
from benchmarks.round_timing import time_rounds
from benchmarks.timing import MACHINE, run_command

SMALL_RUN = ("estimate", "sndlib/abilene", "--load", 0.8)
REPEATS = 5


def measure_speed_up(study):
    """Return the time in tasks on one thread, over that on two."""
    one, two = (time_rounds(partial(netstrata.estimate, study, workers=n))[1] for n in (1, 2))
    return one / two


def measure_median_seconds(*arguments):
    return median(run_command(*arguments).wall_seconds for _ in range(REPEATS))


if __name__ == "__main__":
    print(MACHINE)
    print(f"--help: {measure_median_seconds('--help'):.2f} s")
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
        print(f"The first run: {run_command(*SMALL_RUN).wall_seconds:.1f} s")
        print(f"Later runs: {measure_median_seconds(*SMALL_RUN):.2f} s")
    for study in (
        netstrata.load(NETWORK, **GRAVITY_OPTIONS),
        netstrata.load("sndlib/germany50", load=0.8),
    ):
        speed_up = median(measure_speed_up(study) for _ in range(REPEATS))
        print(f"{study.name}: 2 workers simulate {speed_up:.2f} times as fast as 1")
