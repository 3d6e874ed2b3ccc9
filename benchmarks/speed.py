"""Message-hops per CPU second, against a tuned SimPy model timed in the same run.

Run it on an idle machine: python -m benchmarks.speed

Each value is the median of a few runs on one thread, after one that loads the kernels. Ratios
are to the SimPy model on germany50. `simulate` is timed with its routing, stratification and
statistics, and a second time net of that fixed cost.
"""

import argparse
from dataclasses import replace
from functools import partial
from statistics import median

import numpy as np

import netstrata
from benchmarks.peers import SimPyNetwork
from benchmarks.timing import (
    MACHINE,
    measure_throughput,
    print_header,
    print_row,
    run_command,
    time_call,
)
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.background.channel import build_channel_spec
from netstrata.fullnet.pilot import plan_pilot, run_pilot
from netstrata.network.routed_network import route_study
from netstrata.network.study import DRR, FIFO, PRIORITY, WFQ
from netstrata.vchannel.runs import compute_standard_duration, run_channel

COMMAND = ["estimate", "sndlib/germany50", "--load", "0.8"]
QUEUE_CONFIGURATIONS = {
    "FIFO, unlimited": {},
    "FIFO, 32 messages": {"max_messages": 32},
    "FIFO, 16 kB": {"max_bytes": 16e3},
    "priority": {"discipline": PRIORITY},
    "WFQ": {"discipline": WFQ},
    "DRR": {"discipline": DRR},
}


def run_channels(network, count):
    """Run `count` channels of `network`, drawn half by rate and half uniformly; return the hops."""
    rates = network.demand_rate
    probabilities = (rates / rates.sum() + 1 / len(rates)) / 2
    network, queue_model = solve_reduced_load_fixed_point(network)
    hops = 0
    for demand in np.random.default_rng(0).choice(len(rates), count, p=probabilities).tolist():
        route = network.get_first_route_ingresses(demand)
        channel = build_channel_spec(network, queue_model, demand, route, "feeders", False)
        duration = compute_standard_duration(channel)
        hops += run_channel(channel, duration, 0, (0, demand, 0)).message_hops
    return hops


def run_simulation(study, message_count):
    """Simulate `message_count` messages of `study`, and return the message-hops."""
    return netstrata.simulate(study, messages=message_count, workers=1).run.message_hops


def run_network_pilot(network, message_hops):
    """Plan and run a pilot of about `message_hops` on `network`, and return the actual number."""
    strata = np.zeros(len(network.demand_rate), np.int32)
    pilot = plan_pilot(*solve_reduced_load_fixed_point(network), strata, False)
    compiled = pilot.compiled_network
    (replication,) = compiled.plan_replications(message_hops / compiled.hop_rate, 1)
    return run_pilot(pilot, replication, 0, ()).message_hops


def measure_simulation_throughputs(study, message_count, repeats):
    """Return the median overall and marginal throughputs of `repeats` calls of `run_simulation`."""
    throughputs = []
    for _ in range(repeats):
        short_hops, overhead = time_call(partial(run_simulation, study, 1000))
        hops, seconds = time_call(partial(run_simulation, study, message_count))
        throughputs.append((hops / seconds, (hops - short_hops) / (seconds - overhead)))
    return np.median(throughputs, axis=0)


def configure_queues(study, discipline=FIFO, max_messages=np.inf, max_bytes=np.inf):
    """Return `study` with two traffic classes, and the same queues at every link.

    Args:
        study: A study with one traffic class.
        discipline: The scheduler's code. Default: FIFO.
        max_messages: The buffer limit in messages. Default: unlimited.
        max_bytes: The buffer limit in bytes. Default: unlimited.
    """
    ones = np.ones(len(study.links.source))
    limits = {"max_messages": max_messages * ones, "max_bytes": max_bytes * ones}
    return replace(
        study,
        traffic=(study.traffic[0], replace(study.traffic[0], name="other", priority=1)),
        demands=replace(study.demands, traffic=np.arange(len(study.demands.rate)) % 2),
        links=replace(
            study.links,
            buffers=study.links.buffers._replace(**limits),
            discipline=np.full(len(ones), discipline),
            queue_weights=np.outer(ones, [3, 1]),
        ),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--messages", type=float, default=1e7, help="for each run of simulate")
    parser.add_argument("--channels", type=int, default=120, help="for each run of channels")
    parser.add_argument("--nodes", type=int, nargs="+", default=[300, 500], help="of each graph")
    arguments = parser.parse_args()
    measure = partial(measure_throughput, repeats=arguments.repeats)

    germany = netstrata.load("sndlib/germany50", load=0.8)
    load_gabriel = partial(netstrata.load, demands="gravity", capacity="10 Gb/s", load=0.8)
    studies = {"germany50": germany}
    for gabriel in map("gabriel/{}/0".format, arguments.nodes):
        studies[f"{gabriel}, no delays"] = load_gabriel(gabriel, delay=0)
        studies[f"{gabriel}, real delays"] = load_gabriel(gabriel)
    network = route_study(germany)
    peer = SimPyNetwork(germany)
    run_channels(network, 1)
    run_simulation(germany, 1000)
    simpy_throughput = measure(lambda: peer.simulate(round(0.03 * arguments.messages))[0])

    def print_throughput(name, throughput):
        print_row(name, f"{throughput / 1e6:.2f}", f"{throughput / simpy_throughput:.1f}")

    print(MACHINE)
    print_header("what", "million message-hops per CPU second", "times SimPy")
    print_throughput("tuned SimPy, germany50", simpy_throughput)
    channel_throughput = measure(partial(run_channels, network, arguments.channels))
    print_throughput("channels, germany50", channel_throughput)
    for name, study in studies.items():
        run_simulation(study, 1000)
        overall, marginal = measure_simulation_throughputs(
            study, arguments.messages, arguments.repeats
        )
        print_throughput(f"simulate, {name}", overall)
        print_throughput(f"simulate, {name}, less its fixed cost", marginal)
    largest = load_gabriel(f"gabriel/{max(arguments.nodes)}/0", delay=0)
    pilot = partial(run_network_pilot, route_study(largest))
    pilot(1e5)
    print_throughput(f"pilot, {largest.name}", measure(partial(pilot, 10 * arguments.messages)))

    print_header("germany50, two traffic classes", "channels", "simulate")
    throughputs = {}
    for name, configuration in QUEUE_CONFIGURATIONS.items():
        study = configure_queues(germany, **configuration)
        channels = partial(run_channels, route_study(study), arguments.channels // 2)
        simulation = partial(run_simulation, study, arguments.messages / 2)
        throughputs[name] = np.array([measure(channels), measure(simulation)])
        print_row(name, *map("{:.2f}".format, throughputs[name] / throughputs["FIFO, unlimited"]))

    run_command(*COMMAND)
    seconds = median(run_command(*COMMAND).cpu_seconds for _ in range(arguments.repeats))
    print(f"\n`netstrata {' '.join(COMMAND)}`: {seconds:.2f} CPU seconds")


if __name__ == "__main__":
    main()
