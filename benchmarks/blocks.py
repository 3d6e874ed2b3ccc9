"""The measured and predicted speed-up of blocks, and the traffic across their cuts.

Run it on an idle machine: python -m benchmarks.blocks

The speed-up is given for the whole call of `simulate`, with routing, partitioning and statistics,
and for its rounds alone, which `partition` predicts. Each time is the minimum over the repeats.
"""

import argparse
import os
import platform
import time
from contextlib import ExitStack
from functools import partial

import numpy as np
from distributed import Client, LocalCluster

import netstrata
from benchmarks.round_timing import time_rounds

RANDOM_SPLIT_COUNT = 100
# The network, its links' capacity, the messages to send, and the synchronization.
RUNS = {
    "gabriel-100G": ("gabriel/500/0", "100 Gb/s", 1e7, "auto"),
    "gabriel-10G": ("gabriel/500/0", "10 Gb/s", 1e7, "auto"),
    "europe": ("backbone/europe", "10 Gb/s", 1e7, "auto"),
    "germany": ("sndlib/germany50", "100 Gb/s", 3e7, "auto"),
    "cost266": ("sndlib/cost266", "10 Gb/s", 3e7, "auto"),
    "nobel-slow": ("sndlib/nobel-eu", "1 Gb/s", 2e7, "auto"),
    "gabriel-300": ("gabriel/300/1", "40 Gb/s", 1e7, "auto"),
    "janos": ("sndlib/janos-us", "40 Gb/s", 3e7, "auto"),
    "optimistic": ("sndlib/germany50", "10 Gb/s", 1e7, "optimistic"),
}


def load_study(name, capacity):
    return netstrata.load(name, demands="gravity", capacity=capacity, load=0.8)


def time_simulation(simulate):
    """Return the metrics by path class, and the seconds of the whole call and of its rounds."""
    start_time = time.perf_counter()
    result, round_seconds = time_rounds(simulate)
    return result.to_dict()["classes"], (time.perf_counter() - start_time, round_seconds)


def report_speed_up(name, capacity, messages, sync, repeats, execution):
    study = load_study(name, capacity)
    cut = netstrata.partition(study, blocks=2, sync=sync, **execution).cuts[-1]
    simulate = partial(netstrata.simulate, study, messages=messages, sync=sync, **execution)
    runs = [[time_simulation(partial(simulate, blocks=n)) for n in (1, 2)] for _ in range(repeats)]
    assert all(one[0] == two[0] for one, two in runs), "blocks changed a metric"
    one, two = np.min([[seconds for _, seconds in pair] for pair in runs], axis=0)
    call_speed_up, run_speed_up = one / two
    print(
        f"| `{name}`, {capacity} | {cut.sync} | {one[0]:.1f} | {two[0]:.1f} | {call_speed_up:.2f} "
        f"| {run_speed_up:.2f} | {cut.speed_up:.2f} | {cut.speed_up / run_speed_up - 1:+.0%} |",
        flush=True,
    )


def report_cut_traffic(name):
    study = load_study(name, "100 Gb/s")
    cut = netstrata.partition(study, blocks=2, workers=2).cuts[-1]
    links = netstrata.describe(study).links
    names = study.nodes.name
    rng = np.random.default_rng(0)

    def sum_cut_traffic(nodes):
        return links["rate"][links["source"].isin(nodes) != links["target"].isin(nodes)].sum()

    halves = (rng.choice(names, len(names) // 2, replace=False) for _ in range(RANDOM_SPLIT_COUNT))
    ratio = sum_cut_traffic(cut.blocks["nodes"][1]) / np.mean(list(map(sum_cut_traffic, halves)))
    print(f"| `{name}` | {cut.blocks['work'].max():.1%} | {ratio:.3f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", choices=["cuts", *RUNS], help="by default, all")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--cluster", action="store_true", help="two worker processes, not threads")
    options = parser.parse_args()
    selected = options.only or ["cuts", *RUNS]

    print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores\n")
    if "cuts" in selected:
        print(
            "| network | work in the larger block | traffic, of a random split's |\n|---|---|---|"
        )
        for name in ("gabriel/500/0", "backbone/europe"):
            report_cut_traffic(name)
    with ExitStack() as stack:
        execution = {"workers": 2}
        if options.cluster:
            local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            cluster = stack.enter_context(LocalCluster(n_workers=2, threads_per_worker=1, **local))
            execution = {"client": stack.enter_context(Client(cluster))}
        netstrata.simulate(
            load_study("sndlib/cost266", "1 Gb/s"), messages=1e4, blocks=2, **execution
        )
        print(
            "\n| network | sync | 1 block, s | 2 blocks, s | whole call | run | predicted | error |"
        )
        print("|---" * 8 + "|")
        for name in filter(RUNS.get, selected):
            report_speed_up(*RUNS[name], options.repeats, execution)


if __name__ == "__main__":
    main()
