"""The time and memory of `netstrata estimate`, from 50 nodes to 3,815, with uniform demands.

python -m benchmarks.scale    # on an idle machine; about three minutes. Draws docs/scale.svg
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from benchmarks.timing import MACHINE, print_header, print_row, run_command

PLOT_PATH = Path(__file__).parents[1] / "docs" / "scale.svg"
OPTIONS = {"demands": "uniform", "capacity": "10 Gb/s", "load": 0.8, "format": "json"}
NODE_COUNTS = {
    "gabriel/50/0": 50,
    "gabriel/100/0": 100,
    "gabriel/200/0": 200,
    "gabriel/500/0": 500,
    "backbone/europe": 852,
    "backbone/emea": 1560,
    "backbone/eastern": 2559,
    "backbone/world": 3815,
}


def plot_scaling(runs):
    """Plot the time and memory of `runs`, one for each of `NODE_COUNTS`, to `PLOT_PATH`."""
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = {"CPU seconds": "cpu_seconds", "peak memory (GB)": "peak_gigabytes"}
    for ax, (label, field) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        ax.plot(list(NODE_COUNTS.values()), [getattr(run, field) for run in runs], "o-")
        ax.set(xscale="log", xlabel="nodes", ylabel=label, xticks=[50, 200, 1000, 3815], ylim=0)
        ax.xaxis.set(major_formatter=StrMethodFormatter("{x:,g}"), minor_formatter=NullFormatter())
        ax.grid(alpha=0.3)
    figure.savefig(PLOT_PATH, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="*", choices=NODE_COUNTS, help="default: all, and plot")
    selected = parser.parse_args().networks
    run_command("estimate", "gabriel/50/0", **OPTIONS)  # compiles the kernels
    print(MACHINE)
    print_header("network", "paths", "CPU seconds", "seconds", "GB", "precision")
    runs = []
    for name in selected or NODE_COUNTS:
        runs.append(run := run_command("estimate", name, **OPTIONS))
        path_count = NODE_COUNTS[name] * (NODE_COUNTS[name] - 1)
        precision = json.loads(run.stdout)["run"]["precision_reached"]
        usage = f"{run.cpu_seconds:.1f}", f"{run.wall_seconds:.1f}", f"{run.peak_gigabytes:.2f}"
        print_row(name, f"{path_count:,}", *usage, f"{precision:.1%}")
    if not selected:
        plot_scaling(runs)


if __name__ == "__main__":
    main()
