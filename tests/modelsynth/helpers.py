"""Inline test models, and the methods that they call."""

import math
import os
import time
from pathlib import Path

import modelsynth

REPOSITORY_ROOT = Path(__file__).parents[2]
FLY_PATH = REPOSITORY_ROOT / "examples/fly.lccd"
MARKET_PATH = REPOSITORY_ROOT / "examples/market.lccd"

# Random jumps, drift, a list and a string: every kind of state that a resume must restore.
JUMP_PROCESS_MODEL = """
component Jumper {
    input all
    state seed = 0, x = 0.0, wait = 0.0, jumps = 0, last = ["none", false]
    process drifting { slow on { x = apply_drift(x, sum(all), dt) } }
    process jumping {
        fast drawing {
            wait, seed = exponential(seed, 0.7)
            jumps = jumps + 1
            last = ["jump", x > 1, [time]]
        }
        slow resting
        drawing -> resting
        resting -> drawing after wait
    }
}
complex Jumpers {
    state seed = 1
    part jumpers: Jumper[4](seed = [seed, index])
    wire jumpers[*].jumps -> jumpers[*].all
}
model Jumpers step 0.5
"""


def write_file(directory, text, name="model.lccd"):
    (directory / name).write_text(text, encoding="utf-8")
    return directory / name


def load_text(directory, text, **options):
    return modelsynth.load(write_file(directory, text), **options)


def load_component(directory, body, step=1, **options):
    """Load a model whose only component has this `body`."""
    return load_text(directory, f"component C {{ {body} }}\nmodel C step {step}", **options)


@modelsynth.method
def apply_drift(x, forcing, dt):
    """Advance x by a sine of the forcing."""
    time.sleep(float(os.environ.get("DRIFT_SECONDS", 0)))
    return x + dt * (1 + math.sin(forcing + x))


@modelsynth.method
def wait_at_barrier(directory, number):
    """Return the process id once a second call has started."""
    (Path(directory) / f"call-{number}").touch()
    wait_until(lambda: len(list(Path(directory).glob("call-*"))) == 2)
    return os.getpid()


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def count_saved_steps(database):
    try:
        return modelsynth.read(database).steps
    except modelsynth.ModelError:
        return 0
