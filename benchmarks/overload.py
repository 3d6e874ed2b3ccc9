"""Cost and coverage with large overloaded buffers: `python -m benchmarks.overload --help`.

`cost` times `estimate` against the buffer's size. `exact` checks M/M/1/K against its closed form.
`plain` checks other studies against a long simulation with the buffers at their full size.
"""

import argparse
import re
from itertools import pairwise, product
from unittest import mock

import numpy as np
import pandas as pd
from scipy import optimize, special

import netstrata
from benchmarks.timing import MACHINE, print_header, print_row, time_call
from netstrata.analysis.queueing import buffer_reduction

METRICS = ("mean", "p50", "p99", "jitter", "loss")
VOICE_AND_DATA = {"voice": {"size": "fixed:200"}, "data": {"size": "imix", "priority": 1}}
BURSTS = {"kind": "bursts", "mean_length": 3}
ONOFF = {"kind": "onoff", "mean_on": 2e-6, "mean_off": 2e-6}


def build_chain(demands, traffic, link_count=1, **fields):
    """Load a chain of 100 Gb/s links. A demand is (source, target, load, traffic class)."""
    links = [
        {"source": a, "target": b, "capacity": 1e11, **fields}
        for a, b in pairwise("ABCD"[: link_count + 1])
    ]
    rows = [
        {"source": a, "target": b, "rate": 1e11 * load, "traffic": name}
        for a, b, load, name in demands
    ]
    return netstrata.load({"links": links, "demands": rows, "traffic": traffic})


def build_link(load, buffer, **traffic):
    """Load one FIFO link with one traffic class."""
    return build_chain([("A", "B", load, "data")], {"data": traffic}, buffer=buffer)


def build_two_classes(voice_load, data_load, **fields):
    """Load one link with a voice class and a data class."""
    demands = [("A", "B", voice_load, "voice"), ("A", "B", data_load, "data")]
    return build_chain(demands, VOICE_AND_DATA, **fields)


def build_tandem(through_load, first_load, second_load, buffer):
    """Load two links with a demand through both, and one on each."""
    loads = {"AC": through_load, "AB": first_load, "BC": second_load}
    demands = [(*pair, load, "data") for pair, load in loads.items() if load]
    return build_chain(demands, {"data": {"size": "imix"}}, 2, buffer=buffer)


def build_backbone(**options):
    """Load a 12-node backbone of 100 Gb/s links, several of which are overloaded."""
    return netstrata.load("sndlib/polska", capacity="100 Gb/s", load=1.5, **options)


PLAIN_STUDIES = {
    "fifo bytes 1.05": lambda: build_link(1.05, "1500 kB"),
    "fifo packets 2": lambda: build_link(2, 3000),
    "fifo bytes 1": lambda: build_link(1, "250 kB"),
    "bursts 1.2": lambda: build_link(1.2, 4000, arrivals=BURSTS),
    "on-off 1.2": lambda: build_link(1.2, 20_000, arrivals=ONOFF),
    "priority bytes": lambda: build_two_classes(0.4, 0.7, discipline="priority", buffer="1 MB"),
    "priority 1": lambda: build_two_classes(0.2, 0.8, discipline="priority", buffer=800),
    "wfq packets": lambda: build_two_classes(0.3, 0.9, discipline="wfq", buffer=3000),
    "drr both": lambda: build_two_classes(0.6, 0.9, discipline="drr", buffer="1 MB"),
    "tandem packets": lambda: build_tandem(0.8, 0.6, 0.7, 3000),
    "tandem uncertain": lambda: build_tandem(0.8, 0.6, 0.48, "1 MB"),
    "tandem critical": lambda: build_tandem(0.5, 0.5, 0.5, 600),
    "wfq critical": lambda: build_two_classes(0.5, 0.5, discipline="wfq", buffer=600),
    "tandem equal": lambda: build_tandem(1.2, 0, 0, "1 MB"),
    "backbone": lambda: build_backbone(delay=0, buffer="1 MB"),
    "backbone ecmp": lambda: build_backbone(delay="5 us", buffer=2500, routing="ecmp"),
}


def compute_mm1k_metrics(load, capacity, service_time):
    """Return the exact METRICS of M/M/1/K. A packet that finds n others has an Erlang delay."""
    logs = np.arange(capacity + 1) * np.log(load)
    probability = special.softmax(logs)
    weights = special.softmax(logs[:-1])
    phases = np.flatnonzero(weights > 1e-18) + 1
    weights = weights[phases - 1]
    mean = weights @ phases

    def find_quantile(level):
        def compute_excess(time):
            return weights @ special.gammainc(phases, time) - level

        return optimize.brentq(compute_excess, 0, 2 * capacity, rtol=1e-8)

    jitter = np.sqrt(weights @ (phases - mean) ** 2 + mean)
    times = service_time * np.array([mean, find_quantile(0.5), find_quantile(0.99), jitter])
    return dict(zip(METRICS, [*times, probability[-1]], strict=True))


def simulate_plainly(study, message_count):
    """Simulate `message_count` packets of `study`, with no buffer reduced."""
    with mock.patch.object(buffer_reduction, "MIN_CRITICAL_BUFFER_MESSAGES", np.inf):
        return netstrata.simulate(study, messages=message_count, seed=10_000, workers=1)


def tabulate_rows(result):
    """Return the rows of `result` for the traffic classes and for the paths, if there are more."""
    has_more_paths = len(result.paths) > len(result.traffic)
    return pd.concat([result.traffic, result.paths] if has_more_paths else [result.traffic])


def print_comparison(name, solver, study, seeds, expected, tolerance):
    """Print each metric's largest relative error and its coverage, over seeds and rows.

    Args:
        name: The label of the row.
        solver: `estimate` or `simulate`.
        study: The study to solve.
        seeds: The number of seeds.
        expected: By metric, the true value of each row.
        tolerance: By metric, the uncertainty of `expected`, which adds in quadrature.
    """
    runs = [time_call(lambda s=s: solver(study, seed=s, workers=1)) for s in range(seeds)]
    cells = []
    for metric in METRICS:
        value, low, high = (
            np.array([tabulate_rows(result)[metric + end] for result, _ in runs])
            for end in ("", "_low", "_high")
        )
        truth = np.broadcast_to(expected[metric], value.shape)
        width = np.hypot(np.where(truth > value, high - value, value - low), tolerance[metric])
        is_known = (truth > 1e-12) & np.isfinite(width)
        error = np.abs(value - truth)[is_known]
        worst = (error / truth[is_known]).max(initial=0)
        cells.append(f"{worst:.2%}, {(error <= width[is_known]).sum()}/{len(error)}")
    met_count = sum(result.run.precision_met for result, _ in runs)
    seconds = np.median([seconds for _, seconds in runs])
    print_row(name, *cells, f"{met_count}/{seeds}", f"{seconds:.1f}")


def run_cost(arguments, solver):
    """Time one link and the backbone against the buffer's size."""
    buffers = ["1 MB", "125 MB", "10 GB"]
    print_header("study", *(f"{buffer}: CPU s, million packet-hops" for buffer in buffers))
    builders = {f"link at {x}": lambda b, x=x: build_link(x, b) for x in (1, 1.02, 2)}
    builders["backbone"] = lambda buffer: build_backbone(buffer=buffer)
    for name in filter(re.compile(arguments.studies).search, builders):
        studies = map(builders[name], buffers)
        runs = [time_call(lambda study=study: solver(study, workers=1)) for study in studies]
        print_row(name, *(f"{s:.1f}, {result.run.message_hops / 1e6:.0f}" for result, s in runs))


def run_exact(arguments, solver):
    """Compare with M/M/1/K."""
    print_header("load, K", *(f"{m}: error, covered" for m in METRICS), "precision met", "CPU s")
    for load, capacity in product((0.992, 0.999, 1, 1.001, 1.01, 1.02, 1.2, 3), (2000, 10**6)):
        name = f"{load}, {capacity}"
        if re.search(arguments.studies, name):
            study = build_link(load, capacity, size="exponential:1000")
            expected = compute_mm1k_metrics(load, capacity, 8e-8)
            tolerance = dict.fromkeys(METRICS, 0)
            print_comparison(name, solver, study, arguments.seeds, expected, tolerance)


def run_plain(arguments, solver):
    """Compare every path with plain simulation."""
    print_header("study", *(f"{m}: error, covered" for m in METRICS), "precision met", "CPU s")
    for name in filter(re.compile(arguments.studies).search, PLAIN_STUDIES):
        study = PLAIN_STUDIES[name]()
        reference = tabulate_rows(simulate_plainly(study, arguments.messages))
        expected = {metric: reference[metric].to_numpy() for metric in METRICS}
        tolerance = {
            m: (reference[f"{m}_high"] - reference[f"{m}_low"]).values / 2 for m in METRICS
        }
        print_comparison(name, solver, study, arguments.seeds, expected, tolerance)


def main():
    """Run the benchmark that the command line names."""
    benchmarks = {"cost": run_cost, "exact": run_exact, "plain": run_plain}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--solver", choices=["estimate", "simulate"], default="estimate")
    parser.add_argument("--studies", default="", help="a regular expression for the row names")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--messages", type=float, default=1e8, help="of a plain simulation")
    arguments = parser.parse_args()
    solver = getattr(netstrata, arguments.solver)
    solver(build_link(2, 5), max_work=1e5, workers=1)  # compiles the kernels
    print(MACHINE)
    benchmarks[arguments.benchmark](arguments, solver)


if __name__ == "__main__":
    main()
