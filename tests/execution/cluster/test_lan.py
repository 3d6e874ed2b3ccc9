"""Runs on real Dask processes, with workers that are killed, join late or are incompatible."""

import json
import signal
import socket
from functools import cache

import dask
import pandas as pd
import pytest

import netstrata
from netstrata.execution.runner import TaskRunner
from tests.clusters import (
    FunctionTask,
    LoopbackCluster,
    drop_cpu_seconds,
    list_executing_keys,
    wait_until,
)
from tests.studies import RING, build_mesh

NO_NETSTRATA = "import sys; sys.modules['netstrata'] = None"
OLD_NUMBA = "import numba; numba.__version__ = '0.59.0'"
MANY_TASKS = ["estimate", "sndlib/polska", "--load", 0.7, "--max-work", 6e7, "--format", "json"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # count_batches counts the entries of the workers' logs, which by default keep only 1,000.
    env = {"DASK_DISTRIBUTED__ADMIN__LOW_LEVEL_LOG_LENGTH": "1000000"}
    with LoopbackCluster(
        tmp_path_factory.mktemp("cluster"), "--preload", NO_NETSTRATA, env=env
    ) as cluster:
        cluster.start_worker("first")
        cluster.start_worker("second")
        yield cluster.connect_client()


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers("first", "second")
    return cluster.client


def run_solver(command, **options):
    study = build_mesh("mixed", load=0.6, delay=1e-3, node_queues=True)
    return getattr(netstrata, command)(study, precision=0.004, max_work=3e7, **options)


run_locally = cache(run_solver)


def assert_same_result(result, expected):
    assert drop_cpu_seconds(result.to_dict()) == drop_cpu_seconds(expected.to_dict())
    pd.testing.assert_frame_equal(result.paths, expected.paths, check_exact=True)


def count_batches(cluster, *names):
    """Count the task batches that the named workers, or all workers, have finished."""

    def count_on_worker(dask_worker):
        keys = [
            entry[0] for entry in dask_worker.state.log if entry[1:3] == ("executing", "memory")
        ]
        return sum(not key.startswith(("benchmark", "shared", "keepalive")) for key in keys)

    addresses = [cluster.get_worker_addresses()[name] for name in names]
    return sum(cluster.client.run(count_on_worker, workers=addresses or None).values())


@pytest.mark.parametrize("command", ["estimate", "simulate"])
def test_results_equal_those_of_a_local_run(command, cluster, client):
    before = count_batches(cluster)
    assert_same_result(run_solver(command, client=client), run_locally(command))
    assert count_batches(cluster) > before
    wait_until(
        lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    )


def test_design_study_accepts_a_scheduler_and_a_checkpoint(cli, cluster, client, tmp_path):
    command = ["failures", RING, "--precision", 0.03, "--detail", 1, "--format", "csv"]
    expected = cli(*command).stdout
    before = count_batches(cluster)
    command += ["--scheduler", cluster.address, "--checkpoint", tmp_path]
    assert cli(*command).stdout == expected
    after = count_batches(cluster)
    assert cli(*command).stdout == expected
    assert before < after == count_batches(cluster)


def test_late_worker_receives_tasks_and_may_be_killed(cluster, client):
    late_workers = []
    lost_keys = []
    reports = []

    def start_late_worker(round_number, done, planned):
        if not late_workers:
            late_workers.append(cluster.start_worker("late"))
            cluster.wait_for_workers("first", "second", "late")

    def kill_busy_worker(round_number, done, planned):
        reports.append((done, planned))
        if done and not lost_keys:
            late_workers[0].send_signal(signal.SIGSTOP)
            lost_keys.extend(client.processing([address])[address])
            late_workers[0].send_signal(signal.SIGKILL if lost_keys else signal.SIGCONT)

    try:
        assert_same_result(
            run_solver("estimate", client=client, progress=start_late_worker),
            run_locally("estimate"),
        )
        assert count_batches(cluster, "late")
        address = cluster.get_worker_addresses()["late"]
        assert_same_result(
            run_solver("estimate", client=client, progress=kill_busy_worker),
            run_locally("estimate"),
        )
    finally:
        late_workers[0].kill()
    assert lost_keys
    done, planned = reports[-1]
    assert done == pytest.approx(planned, rel=1e-9)  # each task was counted once


def test_killed_run_resumes_from_its_checkpoint(cli, cluster, client, tmp_path):
    command = [*MANY_TASKS, "--scheduler", cluster.address, "--checkpoint", tmp_path]
    killed = cluster.start_netstrata(*command)
    wait_until(lambda: len(list(tmp_path.iterdir())) > 1)
    killed.kill()
    assert killed.wait() == -signal.SIGKILL
    files = sorted(tmp_path.iterdir(), key=lambda file: file.stat().st_mtime_ns)[:-1]
    mtimes = [file.stat().st_mtime_ns for file in files]

    resumed, uninterrupted = (json.loads(cli(*argv).stdout) for argv in (command, MANY_TASKS))
    assert drop_cpu_seconds(resumed) == drop_cpu_seconds(uninterrupted)
    assert [file.stat().st_mtime_ns for file in files] == mtimes
    assert len(list(tmp_path.iterdir())) > len(files) + 1


def test_interrupt_stops_the_workers_and_prints_a_partial_result(cluster, client):
    command = ["simulate", RING, "--precision", "1e-5", "--max-work", "1e13", "--format", "json"]
    before = count_batches(cluster)
    process = cluster.start_netstrata(*command, "--scheduler", cluster.address)
    wait_until(lambda: count_batches(cluster) > before + 2)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert json.loads(process.stdout.read())["run"]["partial"] is True
    assert "Traceback" not in process.log_path.read_text()
    wait_until(lambda: not list_executing_keys(client))


def test_running_task_stops_when_its_client_is_killed(cluster, client):
    process = cluster.start_netstrata(
        "simulate", RING, "--messages", "1e12", "--scheduler", cluster.address
    )
    wait_until(lambda: any(key.startswith("replication") for key in list_executing_keys(client)))
    process.kill()
    wait_until(lambda: not list_executing_keys(client))


def test_scheduler_can_be_given_by_file_or_configuration(cli, cluster, client):
    command = ["simulate", RING, "--messages", 1e5, "--format", "csv"]
    expected = cli(*command).stdout

    def is_run_on_cluster(*options):
        before = count_batches(cluster)
        assert cli(*command, *options).stdout == expected
        return count_batches(cluster) > before

    assert is_run_on_cluster("--scheduler-file", cluster.scheduler_file)
    assert is_run_on_cluster("--scheduler", cluster.scheduler_file)
    with dask.config.set(dask.config.collect_env({"DASK_SCHEDULER_ADDRESS": cluster.address})):
        assert is_run_on_cluster()
        assert not is_run_on_cluster("--workers", 1)


def test_plan_assigns_the_first_round_without_running_it(cli, cluster, client):
    before = count_batches(cluster)
    plan = json.loads(cli(*MANY_TASKS, "--scheduler", cluster.address, "--plan").stdout)
    assert count_batches(cluster) == before
    planned = []
    study = netstrata.load("sndlib/polska", load=0.7)
    netstrata.estimate(study, max_work=6e7, progress=lambda *report: planned.append(report[2]))
    workers = pd.DataFrame(plan["workers"])
    assert set(workers["name"]) == {"first", "second"}
    assert workers["message_hops"].sum() == pytest.approx(planned[0], abs=2)
    assert plan["predicted_seconds"] == workers["seconds"].max() > 0


def test_incompatible_workers_are_rejected_at_the_start_and_excluded_later(
    cli, cluster, client, caplog
):
    incompatible = []

    def start_incompatible_workers(*_):
        if not incompatible:
            incompatible.append(cluster.start_worker("bare", "--preload", NO_NETSTRATA))
            incompatible.append(cluster.start_worker("old", "--preload", OLD_NUMBA))
            cluster.wait_for_workers("first", "second", "bare", "old")

    try:
        assert_same_result(
            run_solver("estimate", client=client, progress=start_incompatible_workers),
            run_locally("estimate"),
        )
        assert not count_batches(cluster, "old")
        rejected = cli("estimate", RING, "--scheduler", cluster.address)
    finally:
        for process in incompatible:
            process.kill()
    assert rejected.exit_code == 2
    for text in (caplog.text, rejected.stderr):
        bare = next(line for line in text.splitlines() if "'bare'" in line)
        old = next(line for line in text.splitlines() if "'old'" in line)
        assert "install netstrata" in bare
        assert "Numba 0.59.0" in old
        assert "pip install numba==" in old


def test_workers_and_client_are_mutually_exclusive(client):
    with pytest.raises(netstrata.InputError, match="not both"):
        netstrata.estimate(netstrata.load(RING), client=client, workers=2)


def test_empty_cluster_lost_worker_and_lost_scheduler_are_reported(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("netstrata.execution.cluster.connection.CONNECT_TIMEOUT", 1)
    monkeypatch.setattr("netstrata.execution.cluster.worker_registry.WORKER_WAIT_TIMEOUT", 0)
    with LoopbackCluster(tmp_path) as cluster:
        empty = cli("estimate", RING, "--scheduler", cluster.address)
        assert (empty.exit_code, "no workers" in empty.stderr) == (2, True)

        worker = cluster.connect_client().start_worker("only")
        cluster.wait_for_workers("only")
        runner = TaskRunner(cluster.client)
        with pytest.raises(netstrata.InputError, match="last worker has left"):
            run_solver(
                "estimate",
                client=cluster.client,
                progress=lambda _, done, __: done and worker.kill(),
            )
        cluster.scheduler.kill()
        cluster.scheduler.wait()
        with pytest.raises(netstrata.InputError, match="scheduler is lost"):
            runner.run_round([FunctionTask(int)])


def test_unreachable_scheduler_is_reported(cli, cluster, client, monkeypatch, tmp_path):
    monkeypatch.setattr("netstrata.execution.cluster.connection.CONNECT_TIMEOUT", 0.3)
    (tmp_path / "truncated.json").write_text('{"addr')
    with socket.socket() as reserved, socket.create_server(("127.0.0.1", 0)) as silent:
        reserved.bind(("127.0.0.1", 0))  # bound, but not listening
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        for option, value in [
            ("--scheduler", address),
            ("--scheduler", f"127.0.0.1:{silent.getsockname()[1]}"),
            ("--scheduler", cluster.get_worker_addresses()["first"]),
            ("--scheduler-file", tmp_path / "absent.json"),
            ("--scheduler-file", tmp_path / "truncated.json"),
        ]:
            process = cli("estimate", RING, option, value)
            assert (process.exit_code, str(value) in process.stderr) == (2, True)
