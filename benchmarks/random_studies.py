"""Check the invariants of `estimate` and `simulate` on seeded random studies.

    python benchmarks/random_studies.py --count 1000 --start 0

Prints each violation with its seed, and exits with code 1 if there is any.
"""

import argparse
import warnings
from collections import Counter
from itertools import pairwise, permutations
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from numpy.random import Generator

import netstrata

SOLVERS = {"estimate": netstrata.estimate, "simulate": netstrata.simulate}
MAX_WORK = 200_000
# The budget bounds the expected work, so the count of one short run may exceed it.
MAX_MESSAGE_HOPS = 1.25 * MAX_WORK
# Delay metrics are documented to be empty from this loss on.
STARVATION_LOSS = 0.999
METRICS = ("mean", "p50", "p90", "p99", "jitter", "loss", "byte_loss", "in_time")


def draw_choice(rng: Generator, *choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_traffic_class(rng: Generator, time_scale: float) -> dict[str, Any]:
    """Draw a traffic class whose durations are multiples of `time_scale`, in seconds."""
    entry_count = draw_choice(rng, 2, 3, 12)
    size_table = {
        "kind": "table",
        "bytes": rng.integers(40, 9000, entry_count).tolist(),
        "weights": rng.uniform(0.05, 1, entry_count).tolist(),
    }
    mean_bytes = rng.integers(40, 1500)
    bursts = {"kind": "bursts", "mean_length": draw_log_uniform(rng, 1, 30)}
    on_off = {
        "kind": "onoff",
        "mean_on": time_scale * draw_log_uniform(rng, 1, 100),
        "mean_off": time_scale * draw_log_uniform(rng, 1, 100),
    }
    sizes = ("imix", f"fixed:{mean_bytes}", f"exponential:{mean_bytes}", size_table)
    traffic_class = {
        "size": draw_choice(rng, *sizes),
        "arrivals": draw_choice(rng, "poisson", "poisson", bursts, bursts, on_off, "periodic"),
        "priority": int(rng.integers(3)),
    }
    if rng.random() < 0.3:
        traffic_class["deadline"] = time_scale * draw_log_uniform(rng, 0.1, 100)
    return traffic_class


def draw_buffer(rng: Generator, retry_probability: float) -> dict[str, Any]:
    packet_count = round(draw_log_uniform(rng, 1, 100))
    byte_count = round(draw_log_uniform(rng, 1000, 100_000))
    return {
        "buffer": draw_choice(rng, packet_count, f"{byte_count} B"),
        "overflow": "retry" if rng.random() < retry_probability else "drop",
    }


def draw_graph(rng: Generator) -> nx.Graph:
    """Draw a connected graph: a random tree with up to three more edges."""
    node_count = int(rng.integers(2, 7))
    graph = nx.Graph((node, int(rng.integers(node))) for node in range(1, node_count))
    for _ in range(rng.integers(4)):
        graph.add_edges_from(pairwise(rng.choice(node_count, 2, replace=False).tolist()))
    return graph


def draw_demands(rng: Generator, graph: nx.Graph, class_names: list[str]) -> list[dict[str, Any]]:
    pairs = list(permutations(graph, 2))
    demands = []
    for _ in range(rng.integers(1, 9)):
        source, target = draw_choice(rng, *pairs)
        demand = {
            "source": source,
            "target": target,
            "rate": draw_log_uniform(rng, 1e5, 1e7),
            "traffic": draw_choice(rng, *class_names),
        }
        if rng.random() < 0.15:
            demand["path"] = draw_choice(rng, *nx.all_simple_paths(graph, source, target))
        demands.append(demand)
    return demands


def draw_case(seed: int) -> tuple[netstrata.Study, dict[str, Any]]:
    """Return the study and the solver options of `seed`."""
    rng = np.random.default_rng(seed)
    load = draw_choice(rng, draw_log_uniform(rng, 0.001, 3), rng.uniform(0.3, 1.3))
    capacity = draw_log_uniform(rng, 1e5, 1e11)
    time_scale = 8000 / capacity
    buffer_probability = 1 if load >= 1 else draw_choice(rng, 0, 0.5, 1)
    retry_probability = draw_choice(rng, 0, 0, 0.4)
    node_queue_probability = draw_choice(rng, 0, 0, 0.5)
    max_delay = time_scale * draw_choice(rng, 0, 1, 100)
    disciplines = draw_choice(rng, ["fifo"], ["fifo", "priority", "wfq", "drr"])

    graph = draw_graph(rng)
    for _, _, link in graph.edges(data=True):
        link["capacity"] = capacity * draw_choice(rng, 1, 1, 2.5, 10)
        link["delay"] = f"{max_delay * rng.random()} s"
        link["weight"] = draw_choice(rng, 1, 1, 1, 2)
        link["discipline"] = draw_choice(rng, *disciplines)
        if link["discipline"] in ("wfq", "drr"):
            link["weights"] = rng.uniform(1, 10, 3).tolist()
        if rng.random() < buffer_probability:
            link.update(draw_buffer(rng, retry_probability))
    for _, node in graph.nodes(data=True):
        if rng.random() < node_queue_probability:
            node["service_rate"] = draw_log_uniform(rng, 0.5, 20) / time_scale
            if rng.random() < buffer_probability:
                node.update(draw_buffer(rng, retry_probability))
    class_names = [f"class{index}" for index in range(rng.integers(1, 4))]
    graph.graph["traffic"] = {name: draw_traffic_class(rng, time_scale) for name in class_names}
    graph.graph["demands"] = draw_demands(rng, graph, class_names)

    study = netstrata.load(graph, load=load, routing=draw_choice(rng, "shortest", "ecmp"))
    options = {
        "seed": seed,
        "precision": draw_choice(rng, 0.01, 0.2),
        "weight": draw_choice(rng, "messages", "messages", "paths"),
        "resample_sizes": bool(rng.random() < 0.2),
    }
    return study, options


def check_metric(table: pd.DataFrame, metric: str) -> None:
    """Assert that each row's `metric` is empty, or finite and inside its interval."""
    columns = [name for name in (f"{metric}_low", metric, f"{metric}_high") if name in table]
    rows = table[columns].dropna(how="all").to_numpy(float)
    upper_bound = 1 if metric in ("loss", "byte_loss", "in_time") else np.inf
    valid = (np.isfinite(rows) & (rows >= 0) & (rows <= upper_bound)).all(axis=1)
    valid &= (np.diff(rows, axis=1) >= 0).all(axis=1)
    assert valid.all(), f"{columns} are {rows[~valid][0].tolist()}"


def check_result(result: netstrata.Result, solver_name: str) -> None:
    """Assert the budget, the intervals, and that only documented metrics are empty."""
    hop_count = result.run.message_hops
    assert hop_count <= MAX_MESSAGE_HOPS, f"{hop_count} message-hops for max_work={MAX_WORK}"
    groups = pd.concat([result.with_network(), result.traffic])
    for table in (groups, result.paths):
        for metric in METRICS:
            check_metric(table, metric)
        if solver_name == "estimate":
            required = table.loc[~(table["loss"] >= STARVATION_LOSS), list(METRICS[:-1])]
            assert required.notna().all(axis=None), f"empty metrics in {required.to_dict('list')}"
    if result.run.precision_met:
        means = groups.loc[~(groups["loss"] >= STARVATION_LOSS), "mean"]
        assert means.notna().all(), "precision_met is true with an empty group mean"
        assert np.isfinite(result.network.mean.value), "precision_met is true with no network mean"


def check_seed(seed: int, solver_name: str) -> str:
    """Solve and check the case of `seed`. Return "solved", "empty" or "rejected"."""
    study, options = draw_case(seed)
    try:
        result = SOLVERS[solver_name](study, max_work=MAX_WORK, workers=1, **options)
    except netstrata.InputError:
        return "rejected"
    check_result(result, solver_name)
    return "solved" if np.isfinite(result.network.mean.value) else "empty"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="number of seeds")
    parser.add_argument("--start", type=int, default=0, help="first seed")
    arguments = parser.parse_args()
    warnings.simplefilter("error", RuntimeWarning)
    outcomes: Counter[str] = Counter()
    for seed in range(arguments.start, arguments.start + arguments.count):
        for solver_name in SOLVERS:
            try:
                outcomes[f"{solver_name} {check_seed(seed, solver_name)}"] += 1
            except Exception as error:
                outcomes["failed"] += 1
                print(f"seed {seed}, {solver_name}: {error!r}", flush=True)
    print(dict(sorted(outcomes.items())))
    raise SystemExit(int(outcomes["failed"] > 0))


if __name__ == "__main__":
    main()
