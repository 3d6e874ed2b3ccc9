"""The design studies against simpler methods and against whole-network simulation.

    python -m benchmarks.design compare | coverage | failures | size

Costs are CPU seconds on one thread, after a run that loads the kernels.
"""

import argparse
from bisect import bisect_left
from dataclasses import replace
from functools import partial

import networkx as nx
import numpy as np
from scipy import stats

import netstrata
from netstrata.design.edits import with_capacities
from netstrata.network.study import ArrivalProcess

MODULES = {1e8: 1, 4e8: 2.5, 1e9: 4, 2.5e9: 8, 1e10: 20}  # the price of each rate in bit/s
PAIR_COUNT = 12  # of whole-network runs, for a difference


def find_busiest_link(study, rank=0):
    """Return the end nodes of the link of `study` with this `rank` by load; 0 is the highest."""
    link = netstrata.describe(study).links.sort_values("load", ascending=False).iloc[rank]
    return link["source"], link["target"]


def upgrade_busiest_link(study):
    """Return `study` with 10% more capacity on its busiest link."""
    return netstrata.set_capacity(study, *find_busiest_link(study), factor=1.1)


def compute_half_width(interval):
    return (interval.high - interval.low) / 2


def simulate_change(before, after, message_count):
    """Return the change in each path's mean and last the network's, and their 95% half-widths.

    Args:
        before: The original study.
        after: The edited study.
        message_count: The length of each whole-network run.
    """
    changes = []
    for seed in range(1000, 1000 + PAIR_COUNT):
        runs = [netstrata.simulate(s, messages=message_count, seed=seed) for s in (before, after)]
        first, second = (np.append(run.paths["mean"], run.network.mean.value) for run in runs)
        changes.append(second - first)
    return np.mean(changes, axis=0), stats.t.ppf(0.975, PAIR_COUNT - 1) * stats.sem(changes)


def benchmark_compare(arguments):
    """Compare a paired interval with that of independent estimates that cost at least as much."""
    print("network | change, us | whole network, us | width / independent | CPU s, independent")
    for name in ("sndlib/germany50", "sndlib/abilene", "sndlib/polska")[: arguments.cases]:
        before = netstrata.load(name, capacity="1 Gb/s", load=0.8)
        after = upgrade_busiest_link(before)
        paired = netstrata.compare(before, after, workers=1)
        precision = 0.01
        while True:
            runs = [
                netstrata.estimate(study, precision=precision, seed=seed, workers=1)
                for seed, study in enumerate((before, after), 1)
            ]
            cost = sum(run.run.cpu_seconds for run in runs)
            if cost >= paired.run.cpu_seconds:
                break
            precision = 0.9 * min(precision, max(run.run.precision_reached for run in runs))
        half_width = compute_half_width(paired.change)
        ratio = half_width / np.hypot(*(compute_half_width(run.network.mean) for run in runs))
        expected, error = simulate_change(before, after, arguments.messages)
        print(
            f"{name} | {1e6 * paired.change.value:.4f} +- {1e6 * half_width:.4f} | "
            f"{1e6 * expected[-1]:.4f} +- {1e6 * error[-1]:.4f} | {ratio:.2f} | "
            f"{paired.run.cpu_seconds:.1f}, {cost:.1f}"
        )


def build_coverage_cases():
    """List each case's name and its studies before and after the edit."""
    load_study = partial(netstrata.load, "sndlib/nobel-us", capacity="1 Gb/s", delay=0)
    lossless = load_study(load=0.8)
    lossy = load_study(load=0.9, buffer=12)
    bursty = load_study(load=0.5)
    traffic_class = replace(bursty.traffic[0], arrivals=ArrivalProcess("bursts", 3))
    bursty = replace(bursty, traffic=(traffic_class,))
    return [
        ("upgrade", lossless, upgrade_busiest_link(lossless)),
        ("failure, bursts", bursty, netstrata.remove_link(bursty, *find_busiest_link(bursty, 8))),
        ("growth, small buffers", lossy, netstrata.scale_demands(lossy, 1.1)),
    ]


def benchmark_coverage(arguments):
    """Measure the coverage of `compare`. A simulated reference's error is added in quadrature."""

    def print_coverage(name, before, after, expected, error, **keywords):
        changes = []
        half_widths = []
        for seed in range(arguments.seeds):
            paired = netstrata.compare(before, after, seed=seed, **keywords)
            changes.append(np.append(paired.paths["mean_change"], paired.change.value))
            path_half_widths = paired.paths["mean_change_high"] - paired.paths["mean_change"]
            half_widths.append(np.append(path_half_widths, compute_half_width(paired.change)))
        covered = np.abs(np.array(changes) - expected) <= np.hypot(half_widths, error) + 1e-15
        half_width = np.mean(half_widths, axis=0)[-1]
        width_ratio = 1.96 * np.std(changes, axis=0, ddof=1)[-1] / half_width
        print(
            f"{name} | {covered[:, -1].sum()} of {len(covered)} | {width_ratio:.2f} | "
            f"{covered[:, :-1].mean():.1%} | {error[-1] / half_width:.1f}"
        )

    print("case | network covered | empirical / stated width | paths covered | reference's width")
    before = netstrata.load("sndlib/nobel-us", capacity="1 Gb/s", load=0.8, size="exponential:1000")
    after = upgrade_busiest_link(before)
    runs = [netstrata.estimate(study, max_work=1e5) for study in (before, after)]
    first, second = (np.append(run.paths["kleinrock"], run.network.kleinrock) for run in runs)
    print_coverage("upgrade, exact", before, after, second - first, 0 * first, resample_sizes=True)
    for name, *studies in build_coverage_cases()[: arguments.cases]:
        print_coverage(name, *studies, *simulate_change(*studies, arguments.messages))


def classify_failure(study, failed_ends):
    """Classify the failure of the link of `study` between `failed_ends`, using only networkx."""
    description = netstrata.describe(study)
    graph = nx.DiGraph()
    for link in description.links.itertuples():
        if {link.source, link.target} != set(failed_ends):
            graph.add_edge(link.source, link.target, weight=link.weight, residual=link.capacity)
    paths = dict(nx.all_pairs_dijkstra_path(graph))
    for demand in description.demands.itertuples():
        if demand.target not in paths.get(demand.source, ()):
            return "disconnected"
        for hop in nx.utils.pairwise(paths[demand.source][demand.target]):
            graph.edges[hop]["residual"] -= demand.rate
    return "ok" if min(nx.get_edge_attributes(graph, "residual").values()) > 0 else "overloaded"


def benchmark_failures(arguments):
    """Check the statuses of `failures` against networkx, and its means against `simulate`."""
    print("load | statuses | match networkx | estimates' CPU, hops | cover simulate | max error")
    for load in (0.5, 0.8)[: arguments.cases]:
        study = netstrata.load(arguments.network, load=load)
        single = netstrata.estimate(study, workers=1).run
        result = netstrata.failures(study, workers=1)
        table = result.scenarios.assign(ends=result.scenarios["failed"].str.split(" - "))
        matches = [classify_failure(study, row.ends) == row.status for row in table.itertuples()]
        covered = []
        errors = []
        for row in table[table["status"] == "ok"][:: arguments.every].itertuples():
            expected = netstrata.simulate(netstrata.remove_link(study, *row.ends), seed=1).network
            error = abs(row.mean - expected.mean.value)
            half_width = (row.mean_high - row.mean_low) / 2
            covered.append(error <= np.hypot(half_width, compute_half_width(expected.mean)))
            errors.append(error / (expected.mean.value - expected.propagation))
        statuses = table["status"].value_counts().to_dict()
        print(
            f"{load} | {statuses} | {sum(matches)} of {len(matches)} | "
            f"{result.run.cpu_seconds / single.cpu_seconds:.1f}, "
            f"{result.run.message_hops / single.message_hops:.1f} | "
            f"{sum(covered)} of {len(covered)} | {max(errors, default=0):.1%} of the net mean"
        )


def _print_sizing_case(name, metric, limit, every_path):
    rates = np.array(list(MODULES))
    prices = np.array(list(MODULES.values()))
    study = netstrata.load(name, capacity="1 Gb/s", load=0.8, delay=0)
    flows = netstrata.describe(study).links["rate"].to_numpy().reshape(-1, 2).max(axis=1)

    def simulate_metric(sized_study):
        run = netstrata.simulate(sized_study, seed=7, precision=0.02, max_work=2e8)
        return run.paths[metric].max() if every_path else getattr(run.network, metric).value

    def is_feasible(design):
        return simulate_metric(with_capacities(study, rates[design].repeat(2))) <= limit

    def find_min_cost(designs):
        stable = [design for design in designs if (rates[design] > flows / 0.99).all()]
        return prices[stable[bisect_left(stable, True, hi=len(stable) - 1, key=is_feasible)]].sum()

    multipliers = np.geomspace(1e2, 1e7, 3000)[:, None]
    capacities = flows + multipliers * np.sqrt(flows)
    square_root = np.unique(np.searchsorted(rates, capacities).clip(max=len(rates) - 1), axis=0)
    uniform = np.arange(len(rates))[:, None].repeat(len(flows), axis=1)
    result = netstrata.size(study, MODULES, every_path=every_path, workers=1, **{metric: limit})
    print(
        f"{name}, {result.objective} | {result.cost:g} | "
        f"{1e6 * simulate_metric(result.study):.2f} us | {find_min_cost(square_root):g} | "
        f"{find_min_cost(uniform):g} | {result.run.cpu_seconds:.0f}"
    )


def benchmark_size(arguments):
    """Compare `size` with baselines that need only a simulated point value within the limit."""
    print("network, target | cost | by simulate | square root | uniform | CPU s")
    for case in (
        ("sndlib/abilene", "p99", 200e-6, True),
        ("sndlib/geant", "p99", 120e-6, False),
        ("sndlib/germany50", "mean", 25e-6, False),
    )[: arguments.cases]:
        _print_sizing_case(*case)


def main():
    functions = (benchmark_compare, benchmark_coverage, benchmark_failures, benchmark_size)
    parts = {function.__name__.removeprefix("benchmark_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--cases", type=int, help="run only this many cases (default: all)")
    parser.add_argument("--messages", type=float, default=5e6, help="in each whole-network run")
    parser.add_argument("--seeds", type=int, default=20, help="for coverage")
    parser.add_argument("--network", default="sndlib/germany50", help="for failures")
    parser.add_argument("--every", type=int, default=9, metavar="N", help="simulate 1 failure in N")
    arguments = parser.parse_args()
    netstrata.estimate(netstrata.load("sndlib/polska", load=0.5), max_work=1e6)
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
