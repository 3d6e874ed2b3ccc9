"""Predicted placement on local threads."""

import json
from unittest import mock

import pytest

from netstrata.execution import planning
from netstrata.execution.runner import TaskRunner
from tests.studies import RING


def test_local_plan_does_not_run_the_job(cli):
    command = ["simulate", RING, "--messages", 1e12, "--workers", 1, "--plan"]
    plan = json.loads(cli(*command, "--format", "json").stdout)
    (worker,) = plan["workers"]
    assert (worker["tasks"], plan["budget_seconds"]) == (1, None)
    assert plan["predicted_seconds"] == pytest.approx(worker["message_hops"] / worker["speed"])


def test_threads_beyond_the_core_count_add_no_benchmark_and_no_throughput(monkeypatch):
    measure_throughput = mock.Mock(return_value=(100, 1))
    monkeypatch.setattr(planning, "measure_throughput", measure_throughput)
    monkeypatch.setattr(planning, "CPU_COUNT", 2)
    tasks = [mock.Mock(task_type="channel", cost=100)] * 6
    (row,) = planning.predict_placement(TaskRunner(workers=4096), tasks).itertuples()
    assert measure_throughput.call_count == 2
    assert (row.threads, row.threads * row.speed, row.seconds) == pytest.approx((4096, 200, 3))
