"""Cached reference values for the accuracy benchmark, from long whole-network runs.

    python -m benchmarks.truth [STUDY ...]    # computes the missing files; about a minute each

They come from `simulate`. An estimate's network mean is often more precise than such a run's,
so in a lossless study it is also measured by a long pilot run, with its control variates.
"""

import sys
from pathlib import Path

import numpy as np

import netstrata
from benchmarks.studies import HELD_OUT, HELD_OUT_QUEUES, TUNING, build_study
from netstrata.analysis.estimator.ingress_waits import estimate_ingress_waits
from netstrata.analysis.output.intervals import compute_t_critical_value
from netstrata.analysis.output.run_statistics import PilotStatistics
from netstrata.analysis.queueing.queue_model import WAIT_MEAN
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.fullnet.pilot import plan_pilot, run_pilot
from netstrata.network.routed_network import route_study

CACHE_DIRECTORY = Path(__file__).parent / "truth"
REFERENCE_SEED = 1000
PATH_SAMPLE_SIZE = 400


def list_columns(study):
    """List the value and the interval's bounds of each metric that is evaluated on `study`."""
    metrics = ["mean", "p99", *(["loss", "jitter", "in_time"] if study.traffic[0].deadline else [])]
    return [metric + suffix for metric in metrics for suffix in ("", "_low", "_high")]


def get_cache_path(name):
    """Return the file of the reference values called `name`."""
    return CACHE_DIRECTORY / (name.replace("/", "-").replace(":", "_").replace("=", "") + ".npz")


def load_reference(name):
    """Load the reference arrays of the study `name`, after computing them if they are not cached.

    Returns:
        `groups` (the path classes, then the network) and `paths`, with the study's `list_columns`;
        `demands`, the indices of the rows of `paths`; `class_sizes`, the path count of each class;
        and `network`, the more precise network mean and its bounds.
    """
    file = get_cache_path(name)
    if not file.exists():
        np.savez_compressed(file, **_simulate_reference(build_study(name)))
    return dict(np.load(file))


def sample_demands(study, sample_size):
    """Return the sorted indices of a fixed random sample of `sample_size` demands of `study`."""
    return np.sort(np.random.default_rng(0).permutation(len(study.demands.rate))[:sample_size])


def simulate_pilot(network, queue_model, hops, seed):
    """Run the pilot alone, and return its statistics.

    Args:
        network: The routed network.
        queue_model: Its analytic model.
        hops: The work, in message-hops.
        seed: The random seed.
    """
    pilot = plan_pilot(network, queue_model, np.zeros(len(network.demand_rate), np.int32), False)
    replications = pilot.compiled_network.plan_replications(hops / pilot.compiled_network.hop_rate)
    return PilotStatistics.concatenate_batches(
        [run_pilot(pilot, run, seed, (0, index)) for index, run in enumerate(replications)]
    )


def _simulate_reference(study):
    columns = list_columns(study)
    has_deadline = bool(study.traffic[0].deadline)
    is_noisy = len(study.demands.rate) > 3000 or "bursts" in study.name or "0.95" in study.name
    work = 6e8 if has_deadline else 2e9 if is_noisy else 1e9
    result = netstrata.simulate(
        study, precision=1e-4, max_work=work, seed=REFERENCE_SEED, workers=1
    )
    demands = sample_demands(study, PATH_SAMPLE_SIZE)
    groups = result.with_network()[columns].to_numpy()
    return {
        "groups": groups,
        "class_sizes": result.classes["paths"].to_numpy(),
        "demands": demands,
        "paths": result.paths.loc[demands, columns].to_numpy(np.float32),
        "network": groups[-1, :3] if has_deadline else _measure_network_mean(study),
    }


def _measure_network_mean(study, hops=3e8):
    network, queue_model = solve_reduced_load_fixed_point(route_study(study))
    statistics = simulate_pilot(network, queue_model, hops, REFERENCE_SEED)
    waits = estimate_ingress_waits(network, queue_model, statistics)
    ingresses = network.ingresses
    visit_ratios = ingresses.rate / network.demand_rate.sum()
    service = network.mean_service_times[ingresses.element, ingresses.traffic]
    fixed_delays = service + network.elements.propagation[ingresses.element]
    mean = visit_ratios @ (waits.measured[:, WAIT_MEAN] + fixed_delays)
    standard_error = np.linalg.norm(waits.batch_residuals[..., WAIT_MEAN] @ visit_ratios)
    return mean + compute_t_critical_value(0.95) * standard_error * np.array([0, -1, 1])


if __name__ == "__main__":
    for name in sys.argv[1:] or TUNING + HELD_OUT + HELD_OUT_QUEUES:
        load_reference(name)
        print(name, flush=True)
