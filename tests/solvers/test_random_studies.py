"""The quick set of the property test. benchmarks/random_studies.py runs the long one."""

from collections import Counter

import pytest

from benchmarks.random_studies import SOLVERS, check_seed

SEEDS = range(40)


@pytest.mark.parametrize("solver_name", SOLVERS)
def test_random_studies_give_ordered_intervals_within_budget(solver_name):
    outcomes = Counter()
    for seed in SEEDS:
        try:
            outcomes[check_seed(seed, solver_name)] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    # Input errors and empty metrics are valid outcomes, but must not hide the others.
    assert outcomes["solved"] >= 0.8 * len(SEEDS)
