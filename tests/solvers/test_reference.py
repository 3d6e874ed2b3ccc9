"""Both solvers against another simulator's results."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest

import netstrata

# Of the network mean, net of propagation.
TOLERANCES = {
    "germany50-exp": 0.02,
    "germany50-fixed": 0.02,
    "polska-nodes": 0.02,
    "abilene-bursts": 0.04,
    "gabriel100-imix": 0.02,
}


@cache
def solve_reference(directory, name, command):
    expected = json.loads((directory / f"reference/{name}.expected.json").read_text())
    # With bursts, the whole network takes too long over the default precision.
    options = {"precision": 0.02} if (name, command) == ("abilene-bursts", "simulate") else {}
    options |= {"max_work": 4e7} if name in QUEUEING else {}
    study = netstrata.load(directory / f"reference/{name}.json")
    result = getattr(netstrata, command)(study, **options)
    paths = result.paths.merge(
        pd.DataFrame(expected["demands"]),
        on=["source", "target", "traffic"],
        suffixes=("", "_true"),
        validate="1:1",
    )
    assert len(paths) == len(result.paths)
    return result, expected["network"], paths


@pytest.mark.parametrize("command", ["estimate", "simulate"])
@pytest.mark.parametrize("name", TOLERANCES)
def test_the_network_mean(shared, name, command):
    result, reference, _ = solve_reference(shared, name, command)
    mean, propagation = result.network.mean, result.network.propagation
    assert result.run.precision_met
    assert mean.value - propagation == pytest.approx(
        reference["mean"] - propagation, rel=TOLERANCES[name]
    )
    # Wider than the two 95% intervals, so that ten such checks pass with any seed.
    assert abs(mean.value - reference["mean"]) <= 1.5 * (
        mean.high - mean.value + reference["mean_pm"]
    )


@pytest.mark.parametrize("name", TOLERANCES)
@pytest.mark.parametrize(
    ("metric", "min_message_count", "limits"),
    [("mean", 5000, [0.02, 0.06]), ("p99", 8000, [0.03, 0.1])],
)
def test_the_estimates_error_per_path(shared, name, metric, min_message_count, limits):
    *_, paths = solve_reference(shared, name, "estimate")
    paths = paths[paths["delivered"] >= min_message_count]
    errors = np.quantile(abs(paths[metric] / paths[f"{metric}_true"] - 1), [0.5, 0.95])
    assert (errors <= np.multiply(limits, 2 if "bursts" in name else 1)).all()


@pytest.mark.parametrize("command", ["estimate", "simulate"])
@pytest.mark.parametrize("name", TOLERANCES)
def test_path_means_agree_within_the_two_intervals(shared, name, command):
    *_, paths = solve_reference(shared, name, command)
    paths = paths[paths["delivered"] >= 5000].dropna(subset="mean")
    low, high = paths["mean_low"] - paths["mean_pm"], paths["mean_high"] + paths["mean_pm"]
    assert paths["mean_true"].between(low, high).mean() >= 0.9


# Of the network's loss, where enough is lost to tell, and of the median path's mean.
QUEUEING = {
    "nobel-us-loss": (0.1, 0.03),
    "atlanta-priority": (None, 0.03),
    "omnet-fifo-critical": (0.25, 0.03),
    "omnet-fifo-long": (0.25, 0.03),
    "omnet-mixed": (None, 0.035),
    "omnet-wfq": (None, 0.035),
}


@pytest.mark.parametrize("command", ["estimate", "simulate"])
@pytest.mark.parametrize("name", QUEUEING)
def test_buffers_and_schedulers(shared, name, command):
    (result, reference, paths), (loss, path_tolerance) = (
        solve_reference(shared, name, command),
        QUEUEING[name],
    )
    assert result.network.mean.value == pytest.approx(reference["mean"], rel=0.03)
    assert result.network.loss.value == pytest.approx(
        reference["loss"], rel=loss, abs=0 if loss else 5e-5
    )
    paths = paths[paths["delivered"] >= 5000]
    assert abs(paths["mean"] / paths["mean_true"] - 1).median(skipna=False) <= path_tolerance
    assert max(map(len, repr(result).splitlines())) <= 80
