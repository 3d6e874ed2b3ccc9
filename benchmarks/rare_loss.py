"""The accuracy of rare losses, and their speed-up over plain simulation.

    python -m benchmarks.rare_loss speed                 # about 10 CPU seconds
    python -m benchmarks.rare_loss coverage --seeds 20   # about 10 CPU minutes
    python -m benchmarks.rare_loss coverage --seeds 2 --studies "M/D|tandem"
    python -m benchmarks.rare_loss paths --seeds 20      # about 5 CPU minutes

A study's reference is exact, or else a plain simulation whose loss is large enough to count.
"""

import argparse
import json
import re
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

import netstrata
from benchmarks import exact_losses as exact
from benchmarks.timing import MACHINE, print_header, print_row, time_call

CACHE_DIRECTORY = Path(__file__).parent / "truth"
REFERENCE_SEED = 1000
REFERENCE_MESSAGES = 6e7
LOSS_COLUMNS = ["loss", "loss_low", "loss_high"]
EXPONENTIAL = {"size": "exponential:1000"}
FIXED = {"size": "fixed:1000"}
IMIX = {"size": "imix"}
BURSTS = {"arrivals": {"kind": "bursts", "mean_length": 4}}
ON_OFF = {"arrivals": {"kind": "onoff", "mean_on": 0.02, "mean_off": 0.06}}
IMIX_TABLE = {"sizes": (40, 576, 1500), "weights": (7, 4, 1)}


def build_study(links, demands, **traffic):
    """Build a study on links of 8 Mb/s.

    Args:
        links: The fields of each link, by a string of its two one-letter nodes.
        demands: (nodes, load on a link of 8 Mb/s, traffic class) for each.
        **traffic: The traffic classes.
    """
    return {
        "directed": True,
        "links": [{"source": a, "target": b, "capacity": 8e6} | links[a + b] for a, b in links],
        "demands": [
            {"source": a, "target": b, "rate": 8e6 * load, "traffic": name}
            for (a, b), load, name in demands
        ],
        "traffic": traffic,
    }


def build_link(load, buffer, traffic, source_count=1):
    """Build one link that `source_count` equal demands of `traffic` load to `load`."""
    demands = [("AB", load / source_count, "a")] * source_count
    return build_study({"AB": {"buffer": buffer}}, demands, a=traffic)


def build_chain(buffers, traffic):
    """Build links in series, each at load 0.7, of which 0.4 passes all and the rest only one."""
    pairs = list(map("".join, pairwise("ABCDE"[: len(buffers) + 1])))
    links = {
        pair: {"buffer": size} if size else {} for pair, size in zip(pairs, buffers, strict=True)
    }
    demands = [("A" + pairs[-1][1], 0.4, "a"), *((pair, 0.3, "b") for pair in pairs)]
    return build_study(links, demands, a=traffic, b=traffic)


def build_two_queues(loads, first, second, **fields):
    """Build one link with `fields`, and two traffic classes at `loads` in separate queues."""
    demands = [("AB", loads[0], "a"), ("AB", loads[1], "b")]
    return build_study({"AB": fields}, demands, a=first, b=second | {"priority": 1})


# Each study with the options of its runs, and the exact loss of each traffic class or None.
STUDIES = {
    "M/M/1/9 at 0.1": (build_link(0.1, 9, EXPONENTIAL), {}, [exact.compute_mm1k_loss(0.1, 9)]),
    "M/M/1/29 at 0.5": (build_link(0.5, 29, EXPONENTIAL), {}, [exact.compute_mm1k_loss(0.5, 29)]),
    "M/M/1/86 at 0.8": (build_link(0.8, 86, EXPONENTIAL), {}, [exact.compute_mm1k_loss(0.8, 86)]),
    "M/M/1/110 at 0.9": (
        build_link(0.9, 110, EXPONENTIAL),
        {},
        [exact.compute_mm1k_loss(0.9, 110)],
    ),
    "M/D/1/45": (build_link(0.8, "45 kB", FIXED), {}, [exact.compute_mg1k_loss(0.8, 45)]),
    "imix, 45 packets": (
        build_link(0.6, 45, IMIX),
        {},
        [exact.compute_mg1k_loss(0.6, 45, **IMIX_TABLE)],
    ),
    "bursts": (
        build_link(0.6, 170, EXPONENTIAL | BURSTS),
        {},
        [exact.compute_batch_loss(0.6, 170, 4)],
    ),
    "Jackson tandem": (
        build_chain([None, 50], EXPONENTIAL),
        {"resample_sizes": True},
        exact.compute_mm1k_loss(0.7, 50) * np.array([1, 0.5]),
    ),
    "priority": (
        build_two_queues([0.2, 0.2], EXPONENTIAL, EXPONENTIAL, discipline="priority", buffer=14),
        {},
        exact.compute_priority_losses([0.2, 0.2], [1, 1], 14),
    ),
    "priority, small packets first": (
        build_two_queues(
            [0.1, 0.4], {"size": "exponential:200"}, EXPONENTIAL, discipline="priority", buffer=18
        ),
        {},
        exact.compute_priority_losses([0.5, 0.4], [0.2, 1], 18),
    ),
    "imix, bytes": (build_link(0.8, "16 kB", IMIX), {}, None),
    "exponential, bytes": (build_link(0.2, "15 kB", EXPONENTIAL), {}, None),
    "on-off": (build_link(0.55, 24, FIXED | ON_OFF, 10), {}, None),
    "tandem, imix": (build_chain([None, None, 27], IMIX), {}, None),
    "tandem, fixed": (build_chain([15, 9, 9], FIXED), {}, None),
    "tandem, bursts": (build_chain([None, "27 kB"], IMIX | BURSTS), {}, None),
    "tandem, exponential": (
        build_study({"AB": {}, "BC": {"buffer": 16}}, [("AC", 0.7, "a")], a=EXPONENTIAL),
        {},
        None,
    ),
    "tandem, bunching": (
        build_study(
            {"AB": {"capacity": 32e6, "discipline": "priority"}, "BC": {"buffer": 40}},
            [("AC", 0.3, "a"), ("AB", 1.6, "b")],
            a=FIXED | {"priority": 1},
            b=FIXED | {"arrivals": {"kind": "bursts", "mean_length": 15}},
        ),
        {},
        None,
    ),
    "wfq": (
        build_two_queues([0.3, 0.45], FIXED, IMIX, discipline="wfq", weights=[1, 3], buffer=20),
        {},
        None,
    ),
}


# Networks with their options of `load`. The losses of their paths are compared with a simulation.
NETWORKS = {
    "sndlib/nobel-us": {"load": 0.8, "buffer": 42},
    "gabriel/30/1": {"demands": "uniform", "load": 0.8, "buffer": "13 kB"},
    "gabriel/25/2": {"demands": "uniform", "load": 0.8, "buffer": 16, "size": "fixed:1000"},
}
MIN_REFERENCE_LOSSES = 10  # expected on a path in the simulation, for it to be compared


def report_paths(seed_count):
    """Print the errors and the coverage of the paths whose loss a long simulation resolves."""
    print_header("network", "paths", "losses", "mean ratio", "covered", "high / low", "CPU s")
    for name, options in NETWORKS.items():
        study = netstrata.load(name, capacity="1 Gb/s", delay=0, **options)
        reference = load_simulation(name, study, "paths", {})
        runs = [
            time_call(partial(netstrata.estimate, study, seed=seed, workers=1))
            for seed in range(seed_count)
        ]
        estimates = np.array([result.paths[LOSS_COLUMNS] for result, _ in runs])
        message_counts = REFERENCE_MESSAGES * study.demands.rate / study.demands.rate.sum()
        # Selection by the reference's own count would favor those that are too high.
        rows = estimates[..., 0].mean(axis=0) * message_counts >= MIN_REFERENCE_LOSSES
        expected, *limits = (reference[column][rows] for column in LOSS_COLUMNS)
        value, low, high = np.moveaxis(estimates[:, rows], -1, 0)
        print_row(
            name,
            rows.sum(),
            f"{value.min():.0e} to {value.max():.0e}",
            f"{value.mean() / expected.mean():.2f}",
            f"{check_coverage(value, low, high, expected, limits).mean():.1%}",
            f"{np.median(high / low):.1f}",
            f"{max(seconds for _, seconds in runs):.1f}",
        )


def check_coverage(value, low, high, expected, limits):
    """Return whether each interval, widened in quadrature by the reference's `limits`, covers."""
    half_width = np.where(expected < value, value - low, high - value)
    return np.abs(value - expected) <= np.hypot(half_width, (limits[1] - limits[0]) / 2)


def load_reference(name):
    """Return the reference columns of the study `name`, with a value for each traffic class."""
    study, options, losses = STUDIES[name]
    if losses is not None:
        return {"loss" + suffix: np.array(losses) for suffix in ("", "_low", "_high")}
    return load_simulation(name, netstrata.load(study), "traffic", options)


def load_simulation(name, study, table, options):
    """Return the loss columns of `table` from a long simulation, which is cached under `name`."""
    file = CACHE_DIRECTORY / f"rare-loss-{re.sub(r'\W+', '-', name)}.json"
    if not file.exists():
        result = netstrata.simulate(
            study, messages=REFERENCE_MESSAGES, seed=REFERENCE_SEED, **options
        )
        losses = getattr(result, table).filter(like="loss").map(lambda loss: float(f"{loss:.4g}"))
        file.write_text(json.dumps(losses.to_dict("list")))
    return {column: np.array(values) for column, values in json.loads(file.read_text()).items()}


def report_coverage(pattern, seed_count):
    """Print the errors and the coverage of the studies whose names match `pattern`."""
    print_header("study", "metric", "reference", "mean ratio", "worst ratio", "covered", "CPU s")
    outcomes = []
    for name in filter(re.compile(pattern).search, STUDIES):
        reference = load_reference(name)
        study, options, _ = STUDIES[name]
        runs = [
            time_call(
                partial(netstrata.estimate, netstrata.load(study), seed=seed, workers=1, **options)
            )
            for seed in range(seed_count)
        ]
        for metric in filter(reference.__contains__, ["loss", "byte_loss"]):
            columns = [metric, f"{metric}_low", f"{metric}_high"]
            estimates = np.array([result.traffic[columns] for result, _ in runs])
            for row in np.flatnonzero(reference[metric]):
                value, low, high = estimates[:, row].T
                expected, *limits = (reference[column][row] for column in columns)
                outcomes.append(check_coverage(value, low, high, expected, limits))
                ratios = value / expected
                print_row(
                    name,
                    f"{metric} of {list(study['traffic'])[row]}",
                    f"{expected:.2e} +-{(limits[1] - limits[0]) / 2 / expected:.0%}",
                    f"{ratios.mean():.3f}",
                    f"{max(ratios, key=lambda ratio: abs(ratio - 1)):.2f}",
                    f"{outcomes[-1].sum()} of {seed_count}",
                    f"{max(seconds for _, seconds in runs):.1f}",
                )
    print(f"\nCovered: {np.mean(outcomes):.1%} of {np.size(outcomes)}")


def report_speed_up():
    """Print the time of `estimate` at a loss near 1e-9, and that of an equally precise `simulate`.

    The latter is extrapolated. Plain simulation is timed with a smaller buffer, where its squared
    relative half-width is inversely proportional to the number of losses. That number is then
    scaled to the precision of `estimate`, and the time to the rarer loss.
    """
    print_header(
        "study",
        "loss",
        "estimate: CPU s",
        "half-width",
        "simulate: loss",
        "CPU s",
        "half-width",
        "extrapolated CPU s",
        "speed-up",
    )
    cases = {
        "M/M/1/K": (EXPONENTIAL, 86, 34),
        "M/D/1/K": (FIXED, 45, 18),
        "imix, bytes": (IMIX, "40 kB", "15 kB"),
    }
    for name, (traffic, rare_buffer, frequent_buffer) in cases.items():
        rare, frequent = (
            netstrata.load(build_link(0.8, buffer, traffic))
            for buffer in (rare_buffer, frequent_buffer)
        )
        netstrata.estimate(rare)  # compiles the kernels
        netstrata.simulate(frequent, messages=1e4)
        estimated, seconds = time_call(partial(netstrata.estimate, rare, workers=1))
        simulated, plain_seconds = time_call(
            partial(netstrata.simulate, frequent, messages=5e7, workers=1)
        )
        losses = estimated.network.loss, simulated.network.loss
        widths = [(loss.high - loss.low) / 2 / loss.value for loss in losses]
        scale = losses[1].value / losses[0].value * (widths[1] / widths[0]) ** 2
        print_row(
            name,
            *(f"{losses[0].value:.1e}", f"{seconds:.2f}", f"{widths[0]:.1%}"),
            *(f"{losses[1].value:.1e}", f"{plain_seconds:.2f}", f"{widths[1]:.1%}"),
            f"{scale * plain_seconds:,.0f}",
            f"{scale * plain_seconds / seconds:,.0f}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("report", choices=["speed", "coverage", "paths"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--studies", default="", help="a regular expression")
    arguments = parser.parse_args()
    print(MACHINE)
    if arguments.report == "speed":
        report_speed_up()
    elif arguments.report == "paths":
        report_paths(arguments.seeds)
    else:
        report_coverage(arguments.studies, arguments.seeds)
