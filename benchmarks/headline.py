"""Mean and p99 of every path of a large network: the cost of `estimate` and its alternatives.

    python -m benchmarks.headline --baseline OTHER/bin/netstrata    # on an idle machine; 3 minutes
    python -m benchmarks.headline --quick

Errors are medians over a random sample of paths, against a reference that is cached in truth/ (six
minutes to compute). They include its sampling error. Its p99 is from `simulate`. Its means are
sums of a long pilot's prefix tallies, with no shrinkage.

The squared error of `simulate` falls as 1 / work, which gives the work that it needs for the errors
of `estimate`; but it must at least give a p99. Its time and the peers' are that work over their
throughputs, the peers' on germany50.
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from scipy.special import ndtri

import netstrata
from benchmarks.peers import SimPyNetwork
from benchmarks.simulators import CiwNetwork, Ns3Network, NsPyNetwork
from benchmarks.timing import EXECUTABLE, MACHINE, print_header, print_row, run_command, time_call
from benchmarks.truth import CACHE_DIRECTORY, REFERENCE_SEED, sample_demands, simulate_pilot
from netstrata.analysis.output import network_statistics
from netstrata.analysis.output.intervals import compute_t_critical_value
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.network.path_forest import build_path_forest
from netstrata.network.routed_network import route_study

NETWORK = "gabriel/500/0"
DEMAND_COUNT = 249_500
OPTIONS = {"demands": "uniform", "capacity": "10 Gb/s", "delay": 0, "load": 0.8}
GRAVITY_OPTIONS = OPTIONS | {"demands": "gravity"}  # for other benchmarks
METRICS = ["mean", "p99"]
PATH_SAMPLE_SIZE = 4000
REFERENCE_HOPS = 1.5e10
PREFIX_REFERENCE_HOPS = 3e9
TIMED_HOPS = 2e8
MIN_MESSAGES_FOR_P99 = 800  # with fewer, `simulate` leaves it empty
# A delay per link, in seconds. It changes no wait, and gives `simulate` lookahead.
LOOKAHEAD = 1e-4
# Each simulator, and the number of messages that it is timed on.
PEERS = {
    "tuned SimPy": (SimPyNetwork, 500_000),
    "ns-3": (Ns3Network, 300_000),
    "ns.py": (NsPyNetwork, 150_000),
    "Ciw": (CiwNetwork, 10_000),
}


class Measurement(NamedTuple):
    """The CPU seconds of a method, and its median errors and coverages of `METRICS`."""

    seconds: float
    errors: np.ndarray
    coverage: np.ndarray


class Benchmark:
    """The study of the TopoHub network `name`, and its reference values.

    Attributes:
        work_scale: The factor on each run's work, which keeps the messages per path similar.
        demands: The indices of the sampled paths.
        expected: Their reference `METRICS`.
        unit_variance: The squared median errors of `simulate`, times its message-hops.
    """

    def __init__(self, name):
        self.name = name
        self.study = netstrata.load(name, **OPTIONS)
        self.network = route_study(self.study)
        self.work_scale = len(self.network.demand_rate) / DEMAND_COUNT
        self.demands = sample_demands(self.study, PATH_SAMPLE_SIZE)
        file = CACHE_DIRECTORY / f"headline_{name.replace('/', '-')}.npz"
        if not file.exists():
            np.savez_compressed(file, **self._simulate_reference())
        reference = np.load(file)
        self.expected = reference["figures"]
        self.unit_variance = reference["unit_variance"]

    def _simulate_reference(self):
        with mock.patch.object(network_statistics, "_MAX_TOTAL_BIN_COUNT", 2e8):  # finer histograms
            result = self._simulate_hops(REFERENCE_HOPS * self.work_scale, LOOKAHEAD)
        paths = result.paths.loc[self.demands]
        values, low, high = (_get_columns(paths, suffix) for suffix in ("", "_low", "_high"))
        values = values - LOOKAHEAD * paths[["hops"]].to_numpy()
        standard_errors = (high - low) / 2 / values / compute_t_critical_value(0.95)
        median_errors = ndtri(0.75) * np.nanmedian(standard_errors, axis=0)
        values[:, 0] = self._measure_prefix_means()
        return {
            "figures": values.astype(np.float32),
            "unit_variance": median_errors**2 * result.run.message_hops,
        }

    def _measure_prefix_means(self):
        network, queue_model = solve_reduced_load_fixed_point(self.network)
        hops = PREFIX_REFERENCE_HOPS * self.work_scale
        tallies = simulate_pilot(network, queue_model, hops, REFERENCE_SEED).prefix_tallies
        forest = build_path_forest(self.study)
        count, wait_sum = tallies[forest.source, forest.target].T
        sojourn_times = wait_sum / count + network.mean_service_times[forest.last_link, 0]
        demands = self.study.demands
        rows = forest.row_index[demands.source[self.demands], demands.target[self.demands]]
        return forest.accumulate_values(sojourn_times, forest.prefix)[rows]

    def _simulate_hops(self, hops, delay):
        links = replace(self.study.links, delay=np.full(len(self.study.links.delay), float(delay)))
        messages = hops * self.network.demand_rate.sum() / self.network.ingresses.rate.sum()
        study = replace(self.study, links=links)
        return netstrata.simulate(study, messages=messages, seed=REFERENCE_SEED, workers=1)

    def _run_estimate(self, executable, seed):
        with tempfile.TemporaryDirectory() as directory:
            file = Path(directory) / "paths.csv"
            flags = OPTIONS | {"seed": seed, "paths": file}
            run = run_command("estimate", self.name, executable=executable, **flags)
            paths = pd.read_csv(file).loc[self.demands]
        values, low, high = (_get_columns(paths, suffix) for suffix in ("", "_low", "_high"))
        errors = np.median(np.nan_to_num(np.abs(values / self.expected - 1), nan=np.inf), axis=0)
        coverage = ((low <= self.expected) & (self.expected <= high)).mean(axis=0)
        return Measurement(run.cpu_seconds, errors, coverage)

    def measure_commands(self, executables, seed_count):
        """Return the mean `Measurement` of each of `executables`.

        They alternate over `seed_count` seeds, so that drift in the machine's speed affects all.
        """
        for executable in executables:
            self._run_estimate(executable, 0)  # compiles the kernels
        rounds = [[self._run_estimate(e, seed) for e in executables] for seed in range(seed_count)]
        samples = (zip(*runs, strict=True) for runs in zip(*rounds, strict=True))
        return [Measurement(*(np.mean(field, axis=0) for field in fields)) for fields in samples]

    def compute_required_hops(self, errors):
        """Compute the message-hops with which `simulate` has the median `errors`."""
        rates = self.network.demand_rate
        min_hops = MIN_MESSAGES_FOR_P99 / np.median(rates) * self.network.ingresses.rate.sum()
        return max(*self.unit_variance / errors**2, min_hops)

    def measure_throughputs(self):
        """Return the message-hops per CPU second of `simulate` and of the peers, by name."""
        throughputs = {}
        for name, delay in {"simulate": 0, "simulate, with lookahead": LOOKAHEAD}.items():
            self._simulate_hops(1e6, delay)  # loads the kernels
            short, short_seconds = time_call(partial(self._simulate_hops, 1e6, delay))
            hops = TIMED_HOPS * self.work_scale
            long, long_seconds = time_call(partial(self._simulate_hops, hops, delay))
            added_hops = long.run.message_hops - short.run.message_hops
            throughputs[name] = added_hops / (long_seconds - short_seconds)
        return throughputs | measure_peer_throughputs(self.work_scale)


def _get_columns(paths, suffix):
    return paths[[metric + suffix for metric in METRICS]].to_numpy()


def measure_peer_throughputs(work_scale):
    """Return each installed peer's message-hops per CPU second, at `work_scale` times its work."""
    study = netstrata.load("sndlib/germany50", load=0.8, delay=0)
    expected = netstrata.estimate(study).network.mean.value  # checks that the models are the same
    throughputs = {}
    with tempfile.TemporaryDirectory() as directory:
        for name, (simulator, message_count) in PEERS.items():
            if not simulator.is_installed:
                continue
            peer = simulator(study, directory) if simulator is Ns3Network else simulator(study)
            simulate = partial(peer.simulate, round(message_count * work_scale))
            (hops, mean), seconds = time_call(simulate)
            throughputs[name] = hops / seconds
            print(f"{name}: {hops / seconds:,.0f} a second; mean delay {mean / expected - 1:+.1%}")
    return throughputs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="measure only the command")
    parser.add_argument(
        "--baseline", type=Path, metavar="PATH", help="another installation's netstrata executable"
    )
    parser.add_argument("--seeds", type=int, default=3, help="runs of each command (default: 3)")
    parser.add_argument(
        "--network", default=NETWORK, help=f"of 100 nodes or more (default: {NETWORK})"
    )
    arguments = parser.parse_args()
    print(MACHINE)
    benchmark = Benchmark(arguments.network)
    executables = {"estimate": EXECUTABLE}
    if arguments.baseline:
        executables["estimate, baseline"] = arguments.baseline.absolute()
    results = benchmark.measure_commands(executables.values(), arguments.seeds)
    own = results[0]
    titles = ["error of mean", "of p99", "coverage of mean", "of p99"]
    print_header("command", "CPU seconds", "times estimate's", *titles)
    for name, (seconds, errors, coverage) in zip(executables, results, strict=True):
        percentages = map("{:.2%}".format, [*errors, *coverage])
        print_row(name, f"{seconds:.2f}", f"{seconds / own.seconds:.2f}", *percentages)
    if not arguments.quick:
        throughputs = benchmark.measure_throughputs()
        hops = benchmark.compute_required_hops(own.errors)
        print_header(f"to the same errors ({hops:.2g} hops)", "CPU seconds", "times estimate's")
        for name, throughput in throughputs.items():
            seconds = hops / throughput
            print_row(name, f"{seconds:,.0f}", f"{seconds / own.seconds:,.0f}")


if __name__ == "__main__":
    main()
