"""The fraction of messages in time, and the demands that miss their target."""

import json
import math

import pandas as pd
import pytest
from scipy import stats

import netstrata
from tests.studies import (
    assert_interval_contains,
    assert_near,
    build_shared_link,
    build_single_link,
    get_interval,
)

SIZE = {"size": "exponential:1000"}


def build_three_class_study():
    """An M/M/1 queue with a mean of 2 ms."""
    traffic = {
        "strict": SIZE | {"deadline": "3 ms"},
        "lax": SIZE | {"deadline": "16 ms"},
        "any": SIZE,
    }
    return build_shared_link([100, 300, 100], traffic)


@pytest.mark.parametrize("deadline", [1e-3, 4e-3, 10e-3])
def test_mm1(solve, deadline):
    study = build_shared_link([500], {"default": SIZE}, delay=0.02)
    result, late = solve(study, deadline=0.02 + deadline), math.exp(-500 * deadline)
    for in_time in (result.network.in_time, get_interval(result.paths.iloc[0], "in_time")):
        assert_interval_contains(in_time, 1 - late, 0.12)
        assert in_time.high - in_time.low < 2 * late
    assert_interval_contains(get_interval(result.paths.iloc[0], "jitter"), 1 / 500, 0.15)


def test_a_lost_message_is_not_in_time(solve):
    study = build_shared_link([1000], {"default": SIZE}, buffer=3)
    # All four states are alike, and a message that finds n others takes n + 1 services.
    expected = stats.gamma.cdf(2.5, [1, 2, 3]).sum() / 4
    assert_near(solve(study, deadline="2.5 ms").network.in_time, expected)


@pytest.mark.parametrize(("deadline", "fraction"), [(0.019, 0), (10, 1)])
def test_an_extreme_deadline_gives_zero_or_one(solve, deadline, fraction):
    in_time = solve(
        build_shared_link([500], {"default": SIZE}, delay=0.02), deadline=deadline
    ).network.in_time
    assert [in_time.value, in_time.low, in_time.high] == pytest.approx([fraction] * 3, abs=2e-3)


def test_each_traffic_has_its_own_deadline_or_none(solve):
    result, fractions = solve(build_three_class_study()), [1 - math.exp(-1.5), 1 - math.exp(-8)]
    strict, lax, no_deadline = result.traffic.to_dict("records")
    assert_interval_contains(get_interval(strict, "in_time"), fractions[0], 0.1)
    assert_interval_contains(get_interval(lax, "in_time"), fractions[1], 0.01)
    assert math.isnan(no_deadline["in_time"])
    assert_interval_contains(result.network.in_time, (fractions[0] + 3 * fractions[1]) / 4, 0.05)
    assert result.misses["traffic"].tolist() == ["strict"]


@pytest.mark.parametrize("command", ["estimate", "simulate"])
def test_misses_are_listed_worst_first(cli, tmp_path, command):
    (tmp_path / "study.json").write_text(json.dumps(build_three_class_study()))
    arguments = [command, tmp_path / "study.json", "--deadline", "1 ms", "--precision", 0.03]
    document = json.loads(cli(*arguments, "--format", "json", "--paths", tmp_path / "p.csv").stdout)
    misses, paths = document["misses"], pd.read_csv(tmp_path / "p.csv")
    assert (misses["share"], misses["count"]) == (0.99, 2)
    assert [row["traffic"] for row in misses["worst"]] == ["any", "strict"]
    assert [row["in_time"] for row in misses["worst"]] == pytest.approx(
        paths["in_time"][[2, 0]].tolist()
    )
    assert any("strict, lax" in note for note in document["assumptions"])

    table = cli(*arguments, "--deadline-share", 0.5).stdout.split("less than 50% in time: 1\n")[1]
    assert " any " in table
    assert "strict" not in table


def test_without_a_deadline_in_time_is_absent():
    result = netstrata.estimate(netstrata.load(build_single_link(500)), max_work=1e5)
    assert result.network.in_time is None
    assert "in_time" not in result.paths
    with pytest.raises(netstrata.InputError, match="deadline"):
        _ = result.misses
