"""The coverage, half-width and error of the estimate's intervals, against whole-network runs.

    python -m benchmarks.accuracy              # the held-out studies, 10 seeds each
    python -m benchmarks.accuracy --rivals     # the errors of other methods, one seed each
    python -m benchmarks.accuracy --studies 'ecmp|retry' --seeds 2 --processes 1

Errors and half-widths are relative to the reference value net of propagation; those of `in_time`,
to the late fraction. The reference values have sampling error too, so "coverage" is over the
"eligible" ones, at least MIN_PRECISION_RATIO times as precise, and "coverage, all" is over all.
"""

import argparse
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

import netstrata
from benchmarks.studies import HELD_OUT, HELD_OUT_QUEUES, TUNING, build_study
from benchmarks.truth import list_columns, load_reference
from netstrata.analysis.queueing.path_delays import compute_mg1_delay
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.network.routed_network import route_study

MIN_PRECISION_RATIO = 3


def evaluate_study(name, seed_count, **keywords):
    """Return a row for each metric of each path class, the network and each sampled path.

    Args:
        name: The study, as `build_study` takes it.
        seed_count: The number of estimates.
        **keywords: Those of `estimate`.
    """
    study = build_study(name)
    reference = load_reference(name)
    columns = list_columns(study)
    demands = reference["demands"]
    reference_rows = np.vstack([reference["groups"], reference["paths"]])
    reference_rows[len(reference["groups"]) - 1, :3] = reference["network"]
    path_propagation = route_study(study).propagation[demands]
    tables = []
    for seed in range(seed_count):
        result = netstrata.estimate(study, seed=seed, workers=1, **keywords)
        if result.classes["paths"].tolist() != reference["class_sizes"].tolist():
            raise SystemExit(f"The path classes of {name} have changed: delete its file in truth/.")
        groups = result.with_network()
        estimated_rows = np.vstack([groups[columns], result.paths.loc[demands, columns]])
        propagation = np.concatenate([groups["propagation"], path_propagation])
        for index in range(0, len(columns), 3):
            value, low, high = estimated_rows[:, index : index + 3].T
            expected, expected_low, expected_high = reference_rows[:, index : index + 3].T
            scales = {"loss": expected, "jitter": expected, "in_time": 1 - expected}
            scale = scales.get(columns[index], expected - propagation)
            scale = np.where(scale > 0, scale, np.nan)
            table = {
                "study": name,
                "seed": seed,
                "precision_met": result.run.precision_met,
                "cpu_seconds": result.run.cpu_seconds,
                "level": ["class"] * len(result.classes) + ["network"] + ["path"] * len(demands),
                "metric": columns[index],
                "error": (value - expected) / scale,
                "half_width": (high - low) / 2 / scale,
                "reference_half_width": (expected_high - expected_low) / 2 / scale,
                "covered": (low <= expected) & (expected <= high),
            }
            tables.append(pd.DataFrame(table))
    return pd.concat(tables)


def summarize_rows(rows):
    """Summarize the coverage, half-widths and errors of `rows` from `evaluate_study`."""
    valid = rows.dropna()
    eligible = valid[valid["reference_half_width"] * MIN_PRECISION_RATIO <= valid["half_width"]]
    return pd.Series(
        {
            "eligible": len(eligible) / len(rows),
            "coverage": eligible["covered"].mean(),
            "coverage, all": valid["covered"].mean(),
            "half-width": valid["half_width"].median(),
            "median error": valid["error"].abs().median(),
            "95% error": valid["error"].abs().quantile(0.95),
        }
    )


def print_summaries(rows):
    """Print a summary of `rows` for each family of studies."""
    has_features = rows["study"].isin(rows.loc[rows["metric"] == "loss", "study"].unique())
    has_bursts = rows["study"].str.contains("bursts")
    for title, mask in (
        ("FIFO, unlimited", ~has_features),
        ("of which Poisson", ~has_features & ~has_bursts),
        ("of which bursts", ~has_features & has_bursts),
        ("Buffers, schedulers, ECMP, on-off and periodic traffic", has_features),
        ("of which retry", rows["study"].str.contains("retry")),
    ):
        if not mask.any():
            continue
        runs = rows[mask].groupby(["study", "seed"]).first()
        seconds = runs["cpu_seconds"]
        print(
            f"{title}: {len(runs)} runs, precision met in {runs['precision_met'].mean():.1%}, "
            f"CPU seconds {seconds.median():.1f} (median) and {seconds.max():.0f} (maximum)"
        )
        groups = rows[mask].groupby(["metric", "level"], sort=False)
        table = groups.apply(summarize_rows, include_groups=False)
        print(table.to_string(float_format="{:.1%}".format), end="\n\n")


def compare_methods(name):
    """Return the relative error of each sampled path's mean in the study `name`, by method."""
    study = build_study(name)
    reference = load_reference(name)
    network, queue_model = solve_reduced_load_fixed_point(route_study(study))
    means = {"M/G/1": compute_mg1_delay(network, queue_model) + network.propagation}
    for pilot in (False, True):
        for background in ("poisson", "feeders"):
            paths = netstrata.estimate(
                study, background=background, pilot=pilot, max_work=2e8, workers=1
            ).paths
            means[background + (" and pilot" if pilot else "")] = paths["mean"].to_numpy()
    demands = reference["demands"]
    expected = reference["paths"][:, 0]
    sampled = pd.DataFrame({"Kleinrock": paths["kleinrock"], **means}).loc[demands]
    errors = sampled.sub(expected, axis=0).div(expected - network.propagation[demands], axis=0)
    return errors.abs().assign(traffic=name.split(":")[2])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tuning", action="store_true", help="use the tuning studies")
    parser.add_argument("--rivals", action="store_true", help="compare other methods' errors")
    parser.add_argument("--studies", default="", metavar="REGEX", help="select studies by name")
    parser.add_argument("--seeds", type=int, default=10, help="estimates per study (default: 10)")
    parser.add_argument("--processes", type=int, help="worker processes (default: one per core)")
    parser.add_argument("--save", metavar="FILE.csv", help="write all rows")
    arguments = parser.parse_args()
    held_out = HELD_OUT if arguments.rivals else HELD_OUT + HELD_OUT_QUEUES
    candidates = TUNING if arguments.tuning else held_out
    names = [name for name in candidates if re.search(arguments.studies, name)]
    if not names:
        parser.error(f"--studies {arguments.studies!r} matches no study")
    evaluate = partial(evaluate_study, seed_count=arguments.seeds)
    with ProcessPoolExecutor(arguments.processes) as pool:
        tables = pool.map(compare_methods if arguments.rivals else evaluate, names)
        rows = pd.concat(tables, ignore_index=True)
    if arguments.save:
        rows.to_csv(arguments.save, index=False)
    if arguments.rivals:
        quantiles = rows.groupby("traffic").quantile([0.5, 0.95])
        print(quantiles.T.to_string(float_format="{:.1%}".format))
    else:
        print_summaries(rows)


if __name__ == "__main__":
    main()
