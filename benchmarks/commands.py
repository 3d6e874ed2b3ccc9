"""CPU seconds of every command and its Python call, on a small network and a large one.

    python -m benchmarks.commands [COMMAND ...]    # on an idle machine; about ten minutes
    python -m benchmarks.commands size report --baseline PATH    # beside another `netstrata` script

A command's time includes starting Python and loading the study. A call's includes neither.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import netstrata
from benchmarks.timing import MACHINE, print_header, print_row, run_command, time_call

NETWORKS = ("gabriel/25/3", "gabriel/300/3")
OPTIONS = {"demands": "gravity", "capacity": "10 Gb/s", "delay": 0, "load": 0.7}
MODULES = {"2.5 Gb/s": 2, "10 Gb/s": 4, "40 Gb/s": 9}


def build_cases(study, directory):
    """Map each command to its arguments and its call on `study`, with output in `directory`."""
    limit = 1.2 * netstrata.estimate(study).network.p99.value
    stem = Path(directory, "output")
    modules = [argument for module in MODULES.items() for argument in ("--module", *module)]
    scaled = netstrata.scale_demands(study, 1.1)
    loads = [0.4, 0.6, 0.8]
    return {
        "describe": ([], partial(netstrata.describe, study)),
        "convert": ([f"{stem}.json"], partial(netstrata.save, study, f"{stem}.json")),
        "estimate": ([], partial(netstrata.estimate, study)),
        "estimate --paths": ([f"{stem}.csv"], lambda: netstrata.estimate(study).paths),
        "simulate": ([], partial(netstrata.simulate, study)),
        "validate": ([], partial(netstrata.validate, study)),
        "partition": ([], partial(netstrata.partition, study)),
        "compare --scale 1.1": ([], partial(netstrata.compare, study, scaled)),
        "sweep load": (loads, partial(netstrata.sweep, study, "load", loads)),
        "headroom --p99": ([limit], partial(netstrata.headroom, study, p99=limit)),
        "failures": ([], partial(netstrata.failures, study)),
        "size --p99": ([limit, *modules], partial(netstrata.size, study, MODULES, p99=limit)),
        "report -o": ([f"{stem}.html"], partial(netstrata.report, study, f"{stem}.html")),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commands", nargs="*", help="default: all")
    parser.add_argument("--networks", nargs="+", default=NETWORKS, help="TopoHub names")
    parser.add_argument("--baseline", type=Path, help="the netstrata script of another version")
    parser.add_argument("--no-calls", action="store_true", help="time only the command line")
    arguments = parser.parse_args()
    networks = arguments.networks
    print(MACHINE)
    titles = ["command"] + ["call"] * (not arguments.no_calls)
    titles += ["baseline's command", "speed-up"] * bool(arguments.baseline)
    print_header("job", *(f"{name}, {title}" for name in networks for title in titles))
    if arguments.baseline:  # compiles its kernels
        for command in ("estimate", "simulate"):
            run_command(command, NETWORKS[0], executable=arguments.baseline, **OPTIONS)
    with tempfile.TemporaryDirectory() as directory:
        cases = {name: build_cases(netstrata.load(name, **OPTIONS), directory) for name in networks}
        for label, (_, warm_up) in build_cases(
            netstrata.load(NETWORKS[0], **OPTIONS), directory
        ).items():
            command, *prefix = label.split()
            if arguments.commands and command not in arguments.commands:
                continue
            warm_up()
            seconds = []
            for network in networks:
                suffix, call = cases[network][label]
                run = partial(run_command, command, network, *prefix, *suffix, **OPTIONS)
                command_seconds = run().cpu_seconds
                seconds.append(command_seconds)
                if not arguments.no_calls:
                    seconds.append(time_call(call)[1])
                if arguments.baseline:
                    baseline_seconds = run(executable=arguments.baseline).cpu_seconds
                    seconds += [baseline_seconds, baseline_seconds / command_seconds]
            print_row(f"`{label}`", *map("{:.1f}".format, seconds))


if __name__ == "__main__":
    main()
