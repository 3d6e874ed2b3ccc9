"""Errors and interval coverage of `estimate` with slow sources and rare sizes, over seeds.

python -m benchmarks.slow_traffic --quick    # one seed, and only the cases with a formula
python -m benchmarks.slow_traffic [--seeds 10] [--only REGEX]

A reference is a formula, or else a plain simulation. The simulated cases have time scales short
enough for that, so the estimator is told that its run is short, to make it separate them.
"""

import argparse
import re
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binom

import netstrata
from netstrata.execution.runner import TaskRunner
from netstrata.network.routed_network import route_study
from netstrata.solvers.options import SolverOptions
from netstrata.solvers.problem import stratify_network
from netstrata.solvers.slow_traffic_estimation import estimate_slow_traffic

CAPACITY = 8e9
SERVICE_TIME = 1e-6  # of 1000 bytes
SHORT_RUN_SECONDS = 0.005
METRICS = ("mean", "p99", "p99.9", "jitter", "loss")
CACHE_DIRECTORY = Path(tempfile.gettempdir()) / "netstrata-slow-traffic"
FIXED = {"size": "fixed:1000"}


def build_study(demands, traffic, nodes="AB", **fields):
    """Build a chain of equal links, with `demands` as (source, target, class, load) tuples."""
    links = [{"source": a, "target": b, "capacity": CAPACITY, **fields} for a, b in pairwise(nodes)]
    rows = [
        {"source": a, "target": b, "traffic": name, "rate": load * CAPACITY}
        for a, b, name, load in demands
    ]
    return netstrata.load({"links": links, "demands": rows, "traffic": traffic})


def build_onoff(mean_on, mean_off, **fields):
    """Build an on-off class of 1000-byte packets, with its mean periods in seconds."""
    return (
        FIXED | fields | {"arrivals": {"kind": "onoff", "mean_on": mean_on, "mean_off": mean_off}}
    )


def build_table(sizes, weights):
    return {"size": {"kind": "table", "bytes": sizes, "weights": weights}}


def compute_residual_work(study):
    """Compute each demand's load, mean service time and batch Pollaczek-Khinchine numerator."""
    classes = [study.traffic[index] for index in study.demands.traffic]
    first, second = (
        np.array([each.size.compute_moment(k) for each in classes]) * (8 / CAPACITY) ** k
        for k in (1, 2)
    )
    position = np.array([each.arrivals.mean_length - 1 for each in classes])
    load = study.demands.rate / CAPACITY
    return load, first * (1 + position), load * (second / (2 * first) + position * first)


def compute_fifo_means(study):
    load, own_time, residual = compute_residual_work(study)
    return {"mean": own_time + residual.sum() / (1 - load.sum())}


def compute_priority_means(study):
    """Cobham's formula, for demands in order of priority."""
    load, own_time, residual = compute_residual_work(study)
    idle = 1 - np.cumsum(load)
    return {"mean": own_time + residual.sum() / (idle * (idle + load))}


def compute_fluid_metrics(base_load, peak_load, mean_on, mean_off, buffer_time=np.inf):
    """Solve the two-state fluid queue (Anick, Mitra and Sondhi), for the constant class first."""
    up = base_load + peak_load - 1
    down = 1 - base_load
    on = mean_on / (mean_on + mean_off)
    decay = 1 / (mean_on * up) - 1 / (mean_off * down)
    # The density is scale * exp(-decay * x) while on, and up / down times that while off.
    x = np.linspace(0, min(buffer_time, 40 / decay), 100_001)
    shape = np.exp(-decay * x)
    full = up * mean_on * shape[-1]
    scale = on / (np.trapezoid(shape, x) + full)
    drop = up / (base_load + peak_load)
    loss = scale * full * drop * np.array([1, 1 / on])
    work = scale * np.trapezoid(x * shape, x) * np.array([1 + up / down, 1 / on])
    work += scale * full * (1 - drop) * x[-1] * np.array([1, 1 / on])
    fast = SERVICE_TIME * (1 + base_load / (2 * down))
    metrics = {"mean": work / (1 - loss) + fast}
    return metrics | ({"loss": loss} if np.isfinite(buffer_time) else {})


def compute_protected_mean(high_load, peak_load, source_count, on_probability):
    """The mean of a Poisson class with priority over on-off sources, whose backlogs are short."""
    counts = np.arange(source_count + 1)
    load = binom.pmf(counts, source_count, on_probability) @ (high_load + peak_load * counts)
    return {"mean": SERVICE_TIME * np.array([1 + load / (2 * (1 - high_load))])}


def build_formula_cases():
    """Map each case to its study, and its exact metrics for the first demands."""
    pair = [("A", "B", "web", 0.4), ("A", "B", "rare", 1e-3)]
    fifo_studies = {
        "size table": build_study(
            [("A", "B", "web", 0.6)], {"web": build_table([64, 1500, 9e6, 5e7], [6e8, 4e8, 8, 1])}
        ),
        "size class": build_study(pair, {"web": {}, "rare": {"size": "exponential:2e7"}}),
        "heavy size": build_study(
            [("A", "B", "web", 0.7)], {"web": build_table([100, 1e8], [2e6, 1])}
        ),
        "long bursts": build_study(
            pair, {"web": {}, "rare": FIXED | {"arrivals": {"kind": "bursts", "mean_length": 5e4}}}
        ),
    }
    cases = {name: (study, compute_fifo_means(study)) for name, study in fifo_studies.items()}
    traffic = {"web": FIXED, "rare": {"size": "fixed:1e7", "priority": 1}}
    study = build_study(pair, traffic, discipline="priority")
    cases["size priority"] = study, compute_priority_means(study)
    for name, mean_off in [("rare backlog", 999), ("frequent backlog", 6)]:
        demands = [("A", "B", "web", 0.5), ("A", "B", "backup", 0.8 / (1 + mean_off))]
        study = build_study(demands, {"web": FIXED, "backup": build_onoff(1, mean_off)})
        cases[name] = study, compute_fluid_metrics(0.5, 0.8, 1, mean_off)
    traffic = {"backup": build_onoff(1, 99)}
    study = build_study([("A", "B", "backup", 0.013)], traffic, buffer=200_000)
    metrics = compute_fluid_metrics(0, 1.3, 1, 99, buffer_time=0.2)
    cases["slow fill"] = study, {name: values[1:] for name, values in metrics.items()}
    demands = [("A", "B", "voice", 0.2)] + [("A", "B", "backup", 0.03 * 0.25)] * 20
    traffic = {"voice": FIXED, "backup": build_onoff(20, 60, priority=1)}
    study = build_study(demands, traffic, discipline="priority")
    cases["20 sources"] = study, compute_protected_mean(0.2, 0.03, 20, 0.25)
    return cases


def build_simulated_cases():
    """Map each case to a study whose slow events last some thousands of packets."""
    web = [("A", "D", "web", 0.3), ("B", "C", "web", 0.2), ("C", "D", "web", 0.1)]
    backups = [("A", "C", "backup", 0.085), ("B", "D", "backup", 0.06)]
    critical = [("A", "C", "backup", 0.07), backups[1]]  # the first link's load is 1 while on
    onoff = {"web": {"size": "exponential:1000"}, "backup": build_onoff(0.005, 0.045, priority=1)}
    sizes = {"web": build_table([1000, 5e5], [5e3, 1])}
    many = [(a, b, "backup", 0.004 + 0.001 * i) for i, (a, b) in enumerate(["AD", "BD", "AC"] * 5)]
    light = [(a, b, name, load / 3.5) for a, b, name, load in critical]
    return {
        "chain": build_study(web + backups, onoff, "ABCD"),
        "chain, critical": build_study(web + critical, onoff, "ABCD", buffer="1 MB"),
        "chain, no overload": build_study(web + light, onoff, "ABCD"),
        "chain, short buffers": build_study(web + critical, onoff, "ABCD", buffer=30),
        "chain, long buffers": build_study(web + backups, onoff, "ABCD", buffer="1 MB"),
        "chain, priority": build_study(web + backups, onoff, "ABCD", discipline="priority"),
        "chain, wfq": build_study(
            web + backups, onoff, "ABCD", discipline="wfq", weights=[3, 2], buffer=1000
        ),
        "chain, 15 sources": build_study(web + many, onoff, "ABCD", buffer=2000),
        "chain, sizes": build_study(web, sizes, "ABCD"),
        "chain, sizes, buffers": build_study(web, sizes, "ABCD", buffer=300),
    }


def simulate_reference(name, study, message_count):
    """Return the path table of a cached plain simulation of `message_count` messages."""
    file = CACHE_DIRECTORY / f"{name}-{message_count:g}.csv"
    if not file.exists():
        result = netstrata.simulate(
            study, messages=message_count, percentiles=[99.9], seed=1000, workers=1
        )
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        result.paths.to_csv(file)
    return pd.read_csv(file)


def compare_estimates(name, study, reference, seed_count, duration=None):
    """Print by metric the largest error, the median half-width and the coverage over the seeds."""
    start = time.process_time()
    results = []
    for seed in range(seed_count):
        problem = stratify_network(route_study(study), SolverOptions(seed=seed, percentiles=[99.9]))
        results.append(estimate_slow_traffic(problem, TaskRunner(workers=1), duration))
    tables = [result.paths[: len(reference)] for result in results]
    seconds = (time.process_time() - start) / seed_count
    met_count = sum(result.run.precision_met for result in results)
    print(f"{name}: {seconds:.1f} CPU s, precision met in {met_count} of {seed_count}")
    for metric in METRICS:
        if metric not in reference or not (reference[metric] > 0).any():
            continue
        rows = (reference[metric] > 0).to_numpy()
        ends = ("", "_low", "_high")
        value, low, high = (np.array([t[metric + end][rows] for t in tables]) for end in ends)
        expected, expected_low, expected_high = (
            reference.get(metric + end, reference[metric])[rows].to_numpy() for end in ends
        )
        # The interval is widened by the reference's own, in quadrature.
        margin = np.where(
            value > expected,
            np.hypot(value - low, expected_high - expected),
            np.hypot(high - value, expected - expected_low),
        )
        print(
            f"  {metric:7} largest error {np.abs(value / expected - 1).max():7.2%}"
            f"  half-width {np.median((high - low) / expected) / 2:7.2%}"
            f"  reference's {np.median((expected_high - expected_low) / expected) / 2:6.2%}"
            f"  coverage {np.mean(np.abs(value - expected) <= margin):4.0%}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="one seed, and only formulas")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run")
    parser.add_argument("--messages", type=float, default=1e8, help="of a simulated reference")
    arguments = parser.parse_args()
    seed_count = 1 if arguments.quick else arguments.seeds
    for name, (study, metrics) in build_formula_cases().items():
        if re.search(arguments.only, name):
            compare_estimates(name, study, pd.DataFrame(metrics), seed_count)
    for name, study in ({} if arguments.quick else build_simulated_cases()).items():
        if re.search(arguments.only, name):
            reference = simulate_reference(name, study, arguments.messages)
            compare_estimates(name, study, reference, seed_count, SHORT_RUN_SECONDS)


if __name__ == "__main__":
    main()
