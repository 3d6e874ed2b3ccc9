"""The model runner's cost per call of a local method, with every step saved to a file.

python benchmarks/models.py [INSTANCE_COUNT ...]

The time is all of `Model.run`: binding the processes to their slots, writing the model, running
and saving, but not loading. Each cell has the elapsed time, and in brackets the CPU time.
"""

import sys
import tempfile
import time
from pathlib import Path

import modelsynth

INSTANCE_COUNTS = (1, 100, 1_000, 10_000)
DURATION = 40  # in standard steps; small models run longer, to be measurable
MIN_STEP_COUNT = 50_000  # over all instances
REPEATS = 2

# Each makes one or two calls per instance and standard step.
PROCESSES = {
    "slow elements": "slow moving { x = advance_position(x, dt) }",
    "slow elements and events": """
        slow moving { x = advance_position(x, dt) }
        moving -> stop in get_timeout(x)""",
    "fast elements, all at once": """
        slow resting
        fast jumping { x = advance_position(x, 1.0) }
        resting -> jumping at get_position(x)
        jumping -> resting""",
}
PROCESSES["fast elements, one at a time"] = PROCESSES["fast elements, all at once"]

call_count = 0


def advance_position(x: float, dt: float) -> float:
    global call_count
    call_count += 1
    return x + dt


def get_timeout(x: float) -> float:
    global call_count
    call_count += 1
    return 1e9 - x


def get_position(x: float) -> float:
    global call_count
    call_count += 1
    return x


def measure_call_time(case: str, instance_count: int, directory: Path) -> tuple[float, float]:
    """Return the elapsed and CPU microseconds per call.

    Args:
        case: A key of `PROCESSES`.
        instance_count: The number of components.
        directory: For the model file and its database.
    """
    global call_count
    initial_x = f"index / {instance_count}" if case.endswith("one at a time") else "1.0"
    file = directory / "model.lccd"
    database = directory / "model.db"
    file.write_text(f"""
        component Mover {{ state x = 0.0  process p {{ {PROCESSES[case]} }} }}
        complex Crowd {{ part movers: Mover[{instance_count}](x = {initial_x}) }}
        model Crowd step 1""")
    database.unlink(missing_ok=True)
    model = modelsynth.load(file, methods=[advance_position, get_timeout, get_position])
    call_count = 0
    start = time.perf_counter()
    cpu_start = time.process_time()
    model.run(max(DURATION, MIN_STEP_COUNT / instance_count), database=database)
    elapsed = time.perf_counter() - start
    cpu = time.process_time() - cpu_start
    return 1e6 * elapsed / call_count, 1e6 * cpu / call_count


def main() -> None:
    counts = [int(argument) for argument in sys.argv[1:]] or INSTANCE_COUNTS
    print(f"{'microseconds per call, by instances':36}", *(f"{n:>12,}" for n in counts))
    with tempfile.TemporaryDirectory() as directory:
        for case in PROCESSES:
            best = [
                min(measure_call_time(case, n, Path(directory)) for _ in range(REPEATS))
                for n in counts
            ]
            cells = (f"{elapsed:.1f} ({cpu:.1f})" for elapsed, cpu in best)
            print(f"{case:36}", *(f"{cell:>12}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
