"""Within-stratum variance of the paths' mean delays, against stratification by hop count alone.

The delays come from a whole-network simulation without propagation, not from the analytic model
that defines the strata. The baseline is optimal: the hop-count intervals that minimize the variance
of those same delays. Exits with 1 unless the strata have the lower variance when the baseline has
one stratum per hop count.
"""

import itertools
import math
import sys
from functools import cache

import numpy as np

import netstrata
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.common.arrays import FloatArray, IntArray, group_by_key
from netstrata.network.routed_network import route_study
from netstrata.network.study import Study
from netstrata.stratify.strata import DEFAULT_MAX_CLASSES, stratify_paths

NETWORKS = {
    "sndlib/germany50": {},
    "topozoo/Geant2012": {"demands": "gravity"},
    "gabriel/100/0": {"demands": "gravity"},
}
SMALL_STRATUM_COUNTS = (2, 3, 5)


def sum_squared_deviations(delays: FloatArray) -> float:
    """Sum the squared deviations of `delays` from their mean."""
    return float(np.square(delays - delays.mean()).sum())


def compute_baseline_squares(hop_counts: IntArray, delays: FloatArray, max_count: int) -> float:
    """Minimize the within-stratum sum of squares over partitions into hop-count intervals.

    Args:
        hop_counts: Hop count of each path.
        delays: Mean delay of each path, in seconds.
        max_count: Maximum number of intervals.
    """
    bounds = [*np.unique(hop_counts).tolist(), math.inf]
    squares = {
        (start, stop): sum_squared_deviations(delays[(hop_counts >= start) & (hop_counts < stop)])
        for start, stop in itertools.combinations(bounds, 2)
    }

    @cache
    def minimize_squares(start: float, interval_count: int) -> float:
        if start == math.inf:
            return 0.0
        if interval_count == 0:
            return math.inf
        stops = (stop for stop in bounds if stop > start)
        return min(
            squares[start, stop] + minimize_squares(stop, interval_count - 1) for stop in stops
        )

    return minimize_squares(bounds[0], max_count)


def compare_stratifications(study: Study) -> bool:
    """Print one row per stratum count for `study`, and return whether it passes the benchmark."""
    network, queue_model = solve_reduced_load_fixed_point(route_study(study))
    element_delays = network.mean_service_times + queue_model.mean_waits
    delays = netstrata.simulate(study).paths["mean"].to_numpy()
    is_measured = np.isfinite(delays)  # a low-rate demand may have delivered no message
    delays = delays[is_measured]
    hop_counts = network.hop_counts[is_measured]
    distinct_hop_counts = len(np.unique(hop_counts))
    total = sum_squared_deviations(delays)

    ratios = {}
    for max_classes in sorted({*SMALL_STRATUM_COUNTS, distinct_hop_counts, DEFAULT_MAX_CLASSES}):
        strata = stratify_paths(network, element_delays, max_classes=max_classes)
        groups = group_by_key(strata.stratum_index[is_measured]).values()
        within = sum(sum_squared_deviations(delays[members]) for members in groups) / total
        baseline = compute_baseline_squares(hop_counts, delays, strata.stratum_count) / total
        ratios[max_classes] = within / baseline
        print(
            f"{study.name:20}{strata.stratum_count:8}{within:10.1%}"
            f"{min(strata.stratum_count, distinct_hop_counts):13}{baseline:10.1%}"
            f"{ratios[max_classes]:8.3f}"
        )
    return ratios[distinct_hop_counts] < 1


def main() -> int:
    print("Fraction of the variance of path mean delay that is within path classes\n")
    print(
        f"{'network':20}{'classes':>8}{'variance':>10}{'hop classes':>13}{'variance':>10}   ratio"
    )
    has_passed = [
        compare_stratifications(netstrata.load(name, load=0.8, delay=0, **options))
        for name, options in NETWORKS.items()
    ]
    return 0 if all(has_passed) else 1


if __name__ == "__main__":
    sys.exit(main())
