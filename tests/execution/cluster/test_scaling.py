"""Runs on clusters whose workers are replaced, retired or started on demand."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial

import dask
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker

import netstrata
from netstrata.execution.partitioned.actors import ActorProcessGroup
from netstrata.execution.runner import TaskRunner
from tests.clusters import FunctionTask, LoopbackCluster, wait_until
from tests.studies import RING, build_mesh

TIMEOUT = 90  # seconds
STUDY = build_mesh("mixed", load=0.6, delay=1e-3)
FAST_SCALING = {"minimum": 0, "interval": "50ms", "wait_count": 2}
estimate = partial(netstrata.estimate, STUDY, precision=0.004, max_work=1e7)
simulate = partial(netstrata.simulate, STUDY, precision=0.002, max_work=2e7)


@cache
def run_locally(run):
    return run()


def call_with_timeout(function, *arguments, **options):
    executor = ThreadPoolExecutor(1)
    future = executor.submit(function, *arguments, **options)
    executor.shutdown(wait=False)
    return future.result(TIMEOUT)


def assert_same_paths(result, expected):
    pd.testing.assert_frame_equal(result.paths, expected.paths, check_exact=True)


@contextmanager
def start_cluster(worker_count=0):
    """Yield a client. The workers are threads, which reuse this process's compiled kernels."""
    with (
        LocalCluster(
            n_workers=worker_count,
            threads_per_worker=1,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=50,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def shorten_poll_interval(monkeypatch):
    monkeypatch.setattr("netstrata.execution.cluster.worker_registry.POLL_INTERVAL", 0.05)


@pytest.mark.parametrize(("run", "pause"), [(estimate, 0), (simulate, 1)], ids=["at once", "pause"])
def test_run_finishes_when_its_only_worker_is_killed_and_replaced(run, pause, tmp_path):
    expected = run_locally(run)
    with LoopbackCluster(tmp_path) as cluster:
        original = cluster.connect_client().start_worker("original")
        cluster.wait_for_workers("original")

        def replace_worker(round_number, done, planned):
            if done and original.poll() is None:
                original.kill()
                original.wait()
                if pause:
                    threading.Timer(pause, cluster.start_worker, ["replacement"]).start()
                else:
                    cluster.start_worker("replacement")
                    cluster.wait_for_workers("replacement")

        result = call_with_timeout(run, client=cluster.client, progress=replace_worker)
        assert list(cluster.get_worker_addresses()) == ["replacement"]
    assert_same_paths(result, expected)


def test_adaptive_cluster_scales_from_zero_and_back():
    with start_cluster() as client:
        client.cluster.adapt(maximum=2, **FAST_SCALING)
        results = []
        for run in (estimate, simulate, partial(netstrata.simulate, STUDY, messages=2e4, blocks=2)):
            results.append(call_with_timeout(run, client=client))
            assert_same_paths(results[-1], run_locally(run))
            wait_until(lambda: not client.cluster.workers, 20)


def test_design_study_runs_on_an_adaptive_cluster_given_by_address(cli, monkeypatch):
    monkeypatch.setattr("netstrata.execution.cluster.worker_registry.WORKER_WAIT_TIMEOUT", 0)
    command = ["failures", RING, "--precision", 0.05, "--detail", 1, "--format", "csv"]
    expected = cli(*command).stdout
    with start_cluster() as client:
        client.cluster.adapt(maximum=2, **FAST_SCALING)
        assert cli(*command, "--scheduler", client.scheduler.address).stdout == expected


def test_load_scales_an_adaptive_cluster_beyond_one_worker():
    with start_cluster() as client:
        client.cluster.adapt(maximum=2, target_duration="100ms", **FAST_SCALING)
        runner = TaskRunner(client)
        tasks = [FunctionTask(sleep_and_get_address, (0.1,), 1e7) for _ in range(20)]
        assert len(set(call_with_timeout(runner.run_round, tasks))) > 1


def sleep_and_get_address(seconds):
    time.sleep(seconds)
    return get_worker().address


def test_run_finishes_when_all_workers_are_retired():
    retired = []
    with start_cluster(2) as client:

        def retire_workers(round_number, done, planned):
            if done and not retired:
                retired.extend(client.nthreads())
                client.cluster.scale(0)
                wait_until(lambda: not client.nthreads() and not client.cluster.workers)
                client.cluster.adapt(maximum=2, **FAST_SCALING)

        result = call_with_timeout(estimate, client=client, progress=retire_workers)
    assert len(retired) == 2
    assert_same_paths(result, run_locally(estimate))


def test_blocks_move_from_a_retired_worker_and_reserve_the_others(monkeypatch):
    run = partial(netstrata.simulate, STUDY, messages=2e4, blocks=3)
    enter_group = ActorProcessGroup.__enter__
    with start_cluster(3) as client:

        def retire_worker(round_number, done, planned):
            if not done:
                client.cluster.scale(2)
                wait_until(lambda: len(client.nthreads()) == 2)

        def enter_and_adapt(group):
            enter_group(group)
            adaptive = client.cluster.adapt(**FAST_SCALING)
            for _ in range(5):
                client.sync(adaptive.adapt)
                time.sleep(0.05)
            assert set(group._addresses) <= set(client.nthreads())
            return group

        monkeypatch.setattr(ActorProcessGroup, "__enter__", enter_and_adapt)
        assert_same_paths(call_with_timeout(run, client=client, progress=retire_worker), run())


def test_timeout_depends_on_whether_a_worker_can_be_provisioned(monkeypatch, caplog):
    monkeypatch.setattr("netstrata.execution.cluster.connection.CONNECT_TIMEOUT", 0.1)
    monkeypatch.setattr("netstrata.execution.cluster.worker_registry.PROVISIONING_TIMEOUT", 0.4)

    def assert_rejected(client, message):
        with pytest.raises(netstrata.InputError, match=message):
            call_with_timeout(estimate, client=client)

    with start_cluster() as client:
        assert_rejected(client, r"no workers.* 0\.1 seconds")
        client.cluster.adapt(maximum=0, **FAST_SCALING)
        assert_rejected(client, r"no workers.* 0\.4 seconds")
        assert "Waiting up to 0.4 seconds" in caplog.text
        with Client(client.scheduler.address, set_as_default=False) as remote_client:
            assert_rejected(remote_client, r"no workers.* 0\.4 seconds")
        with dask.config.set({"netstrata.worker-timeout": "200ms"}):
            assert_rejected(client, r"no workers.* 0\.2 seconds")
        with dask.config.set({"netstrata.worker-timeout": "soon"}):
            assert_rejected(client, "worker-timeout.*'soon'")
