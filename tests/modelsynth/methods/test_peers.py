"""Methods published by real processes, through a scheduler on loopback."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import modelsynth
from tests.modelsynth import helpers
from tests.modelsynth.helpers import (
    JUMP_PROCESS_MODEL,
    REPOSITORY_ROOT,
    count_saved_steps,
    load_text,
    wait_until,
    write_file,
)


@contextmanager
def start_scheduler():
    with (
        LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def start_peers(client, *names):
    command = [sys.executable, "-c", "from netstrata.cli import main; main()", "model", "publish"]
    command += [
        "tests.modelsynth.helpers",
        "--scheduler",
        client.scheduler.address,
        "--threads",
        "1",
    ]
    with ExitStack() as stack:
        processes = []
        for name in names:
            processes.append(subprocess.Popen([*command, "--name", name], cwd=REPOSITORY_ROOT))
            stack.enter_context(processes[-1])
            stack.callback(processes[-1].kill)
        wait_until(lambda: ", ".join(names) in set(modelsynth.catalogue(client)["home"]))
        yield processes


@pytest.fixture(scope="module")
def two_peers():
    with start_scheduler() as client, start_peers(client, "east", "west") as processes:
        yield client, processes


def test_catalogue_lists_only_published_methods(two_peers, cli):
    result = cli(
        "model", "catalogue", "--scheduler", two_peers[0].scheduler.address, "--format=json"
    )
    drift_row, barrier_row = json.loads(result.stdout)["methods"]
    assert barrier_row["name"] == "wait_at_barrier"
    assert drift_row == {
        "name": "apply_drift",
        "parameters": "x, forcing, dt",
        "description": "Advance x by a sine of the forcing.",
        "home": "east, west",
    }


def test_peer_of_loopback_scheduler_binds_to_loopback(two_peers):
    sockets = psutil.Process(two_peers[1][0].pid).net_connections()
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


def test_remote_trajectory_matches_local(two_peers, tmp_path):
    text = JUMP_PROCESS_MODEL.replace(
        "after wait", "after apply_drift(0, jumps, wait)"
    )  # in events, too
    remote = load_text(tmp_path, text, peers=two_peers[0]).run(2).frame()
    local = load_text(tmp_path, text, methods=helpers).run(2).frame()
    pd.testing.assert_frame_equal(remote, local, check_exact=True)


def test_calls_of_one_step_run_concurrently(two_peers, tmp_path):
    client, processes = two_peers
    text = """component Caller {
            state directory = "", number = 0, pid = 0
            process p { slow on { pid = wait_at_barrier(directory, number) } }
        }
        complex M { state directory = "" part c: Caller[2](directory = directory, number = index) }
        model M step 1"""
    last = load_text(tmp_path, text, peers=client, initial={"directory": str(tmp_path)}).run(1)
    assert set(last.frame("*.pid").iloc[-1, 1:]) == {process.pid for process in processes}


def test_remote_exception_reports_call_location(two_peers, tmp_path):
    with pytest.raises(modelsynth.Fault, match=r"lccd:1:25: 'apply_drift' raised TypeError"):
        helpers.load_component(tmp_path, 'state x = apply_drift("a", 1, 1)', peers=two_peers[0])


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGSTOP"])
def test_lost_peer_is_reported_and_steps_are_preserved(tmp_path, monkeypatch, signal_name):
    database = tmp_path / "run.db"
    with (
        start_scheduler() as client,
        start_peers(client, "east") as (process,),
        ThreadPoolExecutor() as pool,
    ):
        future = pool.submit(
            load_text(tmp_path, JUMP_PROCESS_MODEL, peers=client).run, 100, database=database
        )
        wait_until(lambda: count_saved_steps(database) > 5)
        saved = modelsynth.read(database).frame()
        os.kill(process.pid, getattr(signal, signal_name))
        if signal_name == "SIGSTOP":  # Like a powered-off host, it closes no connection.
            monkeypatch.setattr("modelsynth.methods.peers._HEARTBEAT_TIMEOUT", 1)
        with pytest.raises(
            modelsynth.PeerLost, match="peer east, which serves apply_drift, is lost"
        ):
            future.result(timeout=60)
    assert count_saved_steps(database) >= len(saved) - 1
    local = load_text(tmp_path, JUMP_PROCESS_MODEL, methods=helpers)
    resumed = local.run(100, database=database).frame()
    pd.testing.assert_frame_equal(resumed, local.run(100).frame(), check_exact=True)


def test_publish_is_scoped_to_block_and_requires_docstrings(tmp_path, cli):
    with start_scheduler() as client:
        with modelsynth.publish(client, [helpers.apply_drift], name="here"):
            model = load_text(tmp_path, JUMP_PROCESS_MODEL, peers=client)
            file = write_file(tmp_path, JUMP_PROCESS_MODEL)
            result = cli(
                "model", "run", file, "--until=0.1", "--scheduler", client.scheduler.address
            )
            assert (
                result.stdout
                == cli(
                    "model", "run", file, "--until=0.1", "--methods=tests.modelsynth.helpers"
                ).stdout
            )
        wait_until(lambda: modelsynth.catalogue(client).empty)
        with (
            pytest.raises(modelsynth.ModelError, match="no description"),
            modelsynth.publish(client, [wait_until]),
        ):
            pass
    with pytest.raises(modelsynth.PeerLost, match="scheduler is lost"):
        model.run(1)
