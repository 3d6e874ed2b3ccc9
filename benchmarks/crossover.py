"""The size at which `estimate` becomes faster than `simulate`, in CPU seconds of the Python calls.

    python -m benchmarks.crossover [NODE_COUNT ...]    # on an idle machine; about two minutes

For classes, both run to the default precision. For paths, `simulate` sends 1,000 messages a path,
and its time is scaled to where its median interval for p99 is as narrow as that of `estimate`.
"""

import sys

import numpy as np

import netstrata
from benchmarks.headline import GRAVITY_OPTIONS
from benchmarks.timing import MACHINE, print_header, print_row, time_call

NODE_COUNTS = (10, 25, 50, 100, 200)
MESSAGES_PER_PATH = 1000


def compute_median_width(paths):
    """Compute the median relative width of the p99 intervals of `paths`."""
    return np.median(((paths["p99_high"] - paths["p99_low"]) / paths["p99"]).fillna(np.inf))


def time_solvers(node_count):
    """Return the CPU seconds of both solvers on `node_count` nodes, for classes and for paths."""
    study = netstrata.load(f"gabriel/{node_count}/2", **GRAVITY_OPTIONS)
    result, estimate_seconds = time_call(lambda: netstrata.estimate(study, workers=1))
    estimated, table_seconds = time_call(lambda: result.paths)
    _, simulate_seconds = time_call(lambda: netstrata.simulate(study, workers=1))
    messages = max(MESSAGES_PER_PATH * len(estimated), 1e7)
    simulated, seconds = time_call(lambda: netstrata.simulate(study, messages=messages).paths)
    work_ratio = (compute_median_width(simulated) / compute_median_width(estimated)) ** 2
    return (
        estimate_seconds,
        simulate_seconds,
        estimate_seconds + table_seconds,
        seconds * work_ratio,
    )


if __name__ == "__main__":
    time_solvers(NODE_COUNTS[0])  # compiles the kernels
    print(MACHINE)
    print_header("nodes", "classes: estimate", "simulate", "paths: estimate", "simulate")
    for node_count in sys.argv[1:] or NODE_COUNTS:
        print_row(node_count, *map("{:.1f}".format, time_solvers(node_count)))
