"""Small studies that several test modules share."""

from functools import partial
from itertools import pairwise, permutations
from pathlib import Path

import networkx as nx
import numpy as np

import netstrata

ROOT = Path(__file__).parents[1]
RING, CAMPUS = ROOT / "examples/ring.json", ROOT / "examples/campus.toml"
BURSTS = {"kind": "bursts", "mean_length": 4}
ONOFF = {"kind": "onoff", "mean_on": 0.01, "mean_off": 0.03}
METHODS = {
    "estimate": netstrata.estimate,
    "no pilot": partial(netstrata.estimate, pilot=False),
    "simulate": netstrata.simulate,
}

TRAFFIC = {
    "fixed": {"default": {"size": "fixed:1000"}},
    "exponential": {"default": {"size": "exponential:1000"}},
    "imix": {"default": {"size": "imix"}},
    "bursts": {"default": {"size": "imix", "arrivals": BURSTS}},
    "onoff": {"default": {"size": "imix", "arrivals": ONOFF}},
    "periodic": {"default": {"size": "imix", "arrivals": "periodic"}},
    "mixed": {
        "voice": {"size": "fixed:200"},
        "web": {"size": "exponential:700", "priority": 1},
        "backup": {"size": "imix", "arrivals": BURSTS, "priority": 2},
    },
}
# The fields of a link, for the mixed traffic.
QUEUES = {
    "one place": {"buffer": 1},
    "few places": {"buffer": 5},
    "bytes": {"buffer": "3 kB"},
    "priority": {"discipline": "priority"},
    "wfq": {"discipline": "wfq", "weights": [1.1, 4.3, 2.3]},
    "drr": {"discipline": "drr", "weights": [1.1, 4.3, 2.3]},
    "priority, places": {"discipline": "priority", "buffer": 3},
    "wfq, places": {"discipline": "wfq", "weights": [5.3, 1.1, 2.3], "buffer": 3},
    "drr, bytes": {"discipline": "drr", "weights": [5.3, 1.1, 2.3], "buffer": "3 kB"},
}


def build_mesh(
    traffic="imix", *, load=0.7, delay=0.0, node_queues=False, own_paths=False, **fields
):
    """A 3 by 3 grid with uneven links of up to `delay`, and uneven demands between all nodes."""
    rng = np.random.default_rng(0)
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 3))
    for _, _, link in graph.edges(data=True):
        link.update(
            capacity=rng.uniform(1e7, 2e7), delay=delay * rng.random(), weight=rng.uniform(1, 2)
        )
        link.update(fields)
    if node_queues:
        for node in (1, 4, 8):
            graph.nodes[node]["service_rate"] = 12_000
    class_names = list(TRAFFIC[traffic])
    demands = [
        {
            "source": a,
            "target": b,
            "rate": rng.uniform(1e5, 1e6),
            "traffic": class_names[i % len(class_names)],
        }
        for i, (a, b) in enumerate(permutations(graph, 2))
    ]
    if own_paths:
        for demand in demands[::5]:
            detours = nx.all_simple_paths(graph, demand["source"], demand["target"])
            demand["path"] = max(detours, key=len)
    graph.graph.update(demands=demands, traffic=TRAFFIC[traffic])
    return netstrata.load(graph, load=load)


def build_single_link(rate, **traffic):
    """A link that sends 1000 bytes in a millisecond, with `rate` such messages a second."""
    return {
        "links": [{"source": "A", "target": "B", "capacity": 8e6}],
        "demands": [{"source": "A", "target": "B", "rate": 8000 * rate}],
        "traffic": {"default": traffic},
    }


def build_shared_link(rates, traffic, **fields):
    """The same link with these fields, and for each traffic a rate in 1000 bytes a second."""
    return {
        "links": [{"source": "A", "target": "B", "capacity": 8e6, **fields}],
        "demands": [
            {"source": "A", "target": "B", "rate": 8000 * rate, "traffic": name}
            for rate, name in zip(rates, traffic, strict=True)
        ],
        "traffic": traffic,
    }


def build_link_chain(names, **fields):
    return [{"source": a, "target": b, "capacity": 8e6, **fields} for a, b in pairwise(names)]


def compute_mm1k(rate, capacity):
    """Return the M/M/1/K mean delay and loss of that link, with K = `capacity`."""
    logs = np.arange(capacity + 1) * np.log(rate / 1000)
    probability = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    return probability @ np.arange(capacity + 1) / (rate * (1 - probability[-1])), probability[-1]


def get_interval(row, metric):
    return netstrata.Interval(*(row[metric + end] for end in ("", "_low", "_high")))


def assert_interval_contains(interval, expected, width):
    assert interval.low <= expected <= interval.high, f"{interval} misses {expected}"
    assert interval.high - interval.low < 2 * width * expected, f"{interval} is wide"


def assert_near(interval, expected):
    assert interval.low <= expected <= interval.high, f"{interval} misses {expected}"
    assert abs(interval.value / expected - 1) < 0.05, f"{interval} is far from {expected}"


def check_coverage(table, metric, expected):
    """For each row, whether the interval of `metric` contains `expected`."""
    return np.asarray((table[f"{metric}_low"] <= expected) & (expected <= table[f"{metric}_high"]))
