"""The error and the interval coverage of low and far percentiles, against whole-network runs.

    python -m benchmarks.tails                 # the held-out studies, 20 seeds each
    python -m benchmarks.tails --studies 'bursts|onoff' --seeds 1

Errors and half-widths are relative to the reference value net of propagation. A path counts only
where the reference's half-width is below half of the estimate's. Its sampling error remains in the
errors and in the coverage. Missing references are computed once, and cached in truth/.
"""

import argparse
import re

import numpy as np
import pandas as pd

import netstrata
from benchmarks.studies import build_study
from benchmarks.truth import REFERENCE_SEED, get_cache_path
from netstrata.network.routed_network import route_study
from netstrata.results.metrics import get_interval_columns

PERCENTILES = [1, 25, 50, 99.9, 99.99, 99.999]
METRICS = [f"p{percent}" for percent in PERCENTILES]
COLUMNS = [column for metric in METRICS for column in get_interval_columns(metric)]
REFERENCE_WORK = 4e8
MIN_PRECISION_RATIO = 2

# The networks are small, so that each path has millions of packets in the reference run.
TUNING = """
gabriel/10/7:equal:bursts:0.7:fibre gabriel/10/7:modules:exp:0.7:fibre
gabriel/10/8:equal:imix:0.1:fibre gabriel/10/8:equal:onoff:0.7:fibre
gabriel/10/7:equal:imix:0.8:priority:fibre gabriel/10/8:equal:imix:0.9:buffer=30:fibre
gabriel/10/0:equal:onoff:0.6:fibre gabriel/10/4:equal:imix:1.1:bytes=20000:fibre
""".split()  # noqa: SIM905
HELD_OUT = """
gabriel/10/0:equal:imix:0.8:fibre gabriel/10/1:tiers:imix:0.3:fibre gabriel/10/2:equal:exp:0.5:fibre
gabriel/10/3:modules:fixed:0.9:fibre gabriel/10/4:equal:bursts:0.5:fibre
gabriel/10/5:modules:bursts:0.8:fibre gabriel/10/2:equal:onoff:0.65:fibre
gabriel/10/1:modules:imix:0.7:priority:fibre gabriel/10/2:equal:imix:0.8:wfq:fibre
gabriel/10/3:equal:exp:0.8:buffer=40:fibre gabriel/10/1:equal:imix:1.1:bytes=20000:fibre
gabriel/10/5:equal:imix:0.6:nodes:fibre
""".split()  # noqa: SIM905


def load_reference(name):
    """Return the value and limits of METRICS for each path of the study `name`, in seconds."""
    file = get_cache_path(f"tails:{name}")
    if not file.exists():
        keywords = {"precision": 1e-6, "max_work": REFERENCE_WORK, "seed": REFERENCE_SEED}
        result = netstrata.simulate(
            build_study(name), percentiles=PERCENTILES, workers=1, **keywords
        )
        net_delays = result.paths[COLUMNS].sub(route_study(result.study).propagation, axis=0)
        np.savez_compressed(file, paths=net_delays.to_numpy(np.float32))
    return np.load(file)["paths"]


def compare_paths(name, result):
    """Return a row per metric and path of `result`, an estimate of the study `name`."""
    estimated = result.paths[COLUMNS].sub(route_study(result.study).propagation, axis=0)
    (value, low, high), (expected, expected_low, expected_high) = (
        np.reshape(table, (-1, 3)).T for table in (estimated.to_numpy(), load_reference(name))
    )
    columns = {
        "study": name,
        "metric": np.tile(METRICS, len(estimated)),
        "error": value / expected - 1,
        "half_width": (high - low) / 2 / expected,
        "is_eligible": MIN_PRECISION_RATIO * (expected_high - expected_low) <= high - low,
        "is_covered": (low <= expected) & (expected <= high),
    }
    return pd.DataFrame(columns)


def summarize_rows(rows):
    """Summarize the eligible `rows` from `compare_paths`."""
    eligible = rows[rows["is_eligible"]]
    return pd.Series(
        {
            "eligible": len(eligible) / len(rows),
            "coverage": eligible["is_covered"].mean(),
            "half-width": eligible["half_width"].median(),
            "median error": eligible["error"].abs().median(),
            "95% error": eligible["error"].abs().quantile(0.95),
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tuning", action="store_true", help="use the tuning studies")
    parser.add_argument("--studies", default="", metavar="REGEX", help="select studies by name")
    parser.add_argument("--seeds", type=int, default=20, help="estimates per study (default: 20)")
    arguments = parser.parse_args()
    candidates = TUNING if arguments.tuning else HELD_OUT
    names = [name for name in candidates if re.search(arguments.studies, name)]
    if not names:
        parser.error(f"--studies {arguments.studies!r} matches no study")
    rows = pd.concat(
        compare_paths(
            name, netstrata.estimate(study, percentiles=PERCENTILES, seed=seed, workers=1)
        )
        for name, study in zip(names, map(build_study, names), strict=True)
        for seed in range(arguments.seeds)
    )
    for keys in (["study", "metric"], ["metric"]):
        table = rows.groupby(keys, sort=False).apply(summarize_rows, include_groups=False)
        print(table.to_string(float_format="{:.1%}".format), end="\n\n")


if __name__ == "__main__":
    main()
