"""`simulate` with blocks, on threads and on a cluster."""

import asyncio
import json
import os
import re
import signal
from contextlib import contextmanager
from itertools import count
from unittest import mock

import pandas as pd
import pytest
from distributed import Client, LocalCluster

import netstrata
from netstrata.execution.checkpoints import serialize_value
from netstrata.execution.partitioned import actors, plan_selection
from netstrata.execution.simulation_tasks import ReplicationTask
from netstrata.fullnet.engine import EventEngine
from tests.clusters import wait_until
from tests.studies import QUEUES, build_link_chain, build_mesh, build_single_link

LOSSY = build_mesh("mixed", load=1.3, delay=0.05, **QUEUES["priority, places"])


def assert_same_result(result, expected):
    assert result.run.message_hops == expected.run.message_hops
    assert result.to_dict()["network"] == expected.to_dict()["network"]
    pd.testing.assert_frame_equal(result.classes, expected.classes, check_exact=True)
    pd.testing.assert_frame_equal(result.paths, expected.paths, check_exact=True)


def parse_rollback_count(result):
    return int(re.search(r"([\d,]+) rollback", result.assumptions[-1])[1].replace(",", ""))


@pytest.fixture(scope="module")
def unsplit():
    return netstrata.simulate(LOSSY, messages=5e4, seed=3)


@pytest.mark.parametrize(
    ("blocks", "sync"),
    [(2, "conservative"), (3, "conservative"), (2, "optimistic"), (9, "optimistic")],
)
def test_blocks_give_the_same_result_as_one_block(unsplit, blocks, sync):
    split = netstrata.simulate(LOSSY, messages=5e4, seed=3, blocks=blocks, sync=sync)
    assert_same_result(split, unsplit)
    assert unsplit.network.loss.value > 0.01
    assert f"Split into {blocks} blocks" in split.assumptions[-1]
    assert (parse_rollback_count(split) > 0) == (sync == "optimistic")


def test_rounds_and_checkpoints_are_shared_with_one_block(tmp_path):
    options = {"precision": 0.001, "max_work": 3e5, "checkpoint": tmp_path}
    split = netstrata.simulate(LOSSY, blocks=2, **options)
    assert_same_result(split, netstrata.simulate(LOSSY, precision=0.001, max_work=3e5))
    with mock.patch.object(ReplicationTask, "run", side_effect=AssertionError):
        assert_same_result(netstrata.simulate(LOSSY, **options), split)


def test_block_may_have_no_work():
    study = netstrata.load(build_single_link(500, size="imix"), delay="10 ms")
    assert_same_result(*(netstrata.simulate(study, messages=1000, blocks=n) for n in (2, 1)))


def test_long_optimistic_windows_keep_early_messages_out_of_the_calendar_queue():
    """There they would lengthen each bucket's list, and make the run quadratic."""
    receive = EventEngine.receive_messages
    pools = []

    def record_pool_size(engine, messages):
        receive(engine, messages)
        pools.append((len(messages), len(engine._state.pool)))

    with mock.patch.object(EventEngine, "receive_messages", record_pool_size):
        netstrata.simulate(build_mesh(), messages=3e6, blocks=2, sync="optimistic")
    received, pool = max(pools)
    assert pool < received / 2


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"messages": 1e4, "workers": 2}, "too short"),
        ({"max_work": 1e6, "workers": 2}, "replications in parallel"),
    ],
)
def test_auto_gives_its_reason_for_one_block(options, reason):
    note = netstrata.simulate(LOSSY, blocks="auto", **options).assumptions[-1]
    assert note.startswith("Ran as one block")
    assert reason in note


@mock.patch.object(plan_selection, "_MIN_RUN_SECONDS", 0)
def test_auto_splits_only_with_enough_lookahead():
    options = {"messages": 1e4, "blocks": "auto", "workers": 2}
    assert "no lookahead" in netstrata.simulate(build_mesh(), **options).assumptions[-1]
    chain = {"links": build_link_chain("ABCDEFGHIJKLMNOPQRSTUVWX", delay=50)}
    long_links = netstrata.load(chain, demands="uniform", load=0.5)
    assert "Split into 2 blocks" in netstrata.simulate(long_links, **options).assumptions[-1]


@pytest.mark.parametrize(
    ("study", "options", "reason"),
    [
        (build_mesh(), {"blocks": 2, "sync": "conservative"}, "no lookahead"),
        (build_mesh(delay=1e-9), {"blocks": 2, "sync": "conservative"}, "almost no work"),
        (build_mesh(buffer=50, overflow="retry"), {"blocks": 2}, "retry"),
        (LOSSY, {"blocks": 10}, "only 9 nodes"),
        (LOSSY, {"blocks": 0}, "whole number"),
        (LOSSY, {"blocks": "many"}, "whole number"),
        (LOSSY, {"sync": "hopeful"}, "conservative or optimistic"),
    ],
)
def test_infeasible_block_options_are_rejected(study, options, reason):
    with pytest.raises(netstrata.InputError, match=reason):
        netstrata.simulate(study, messages=1e4, **options)


@pytest.mark.parametrize("sync", ["conservative", "optimistic"])
def test_deadlock_in_a_block_is_reported(sync):
    links = build_link_chain("ABCD", delay=0.01)
    links[2] |= {"buffer": "500 B", "overflow": "retry"}
    demands = [{"source": "A", "target": "D", "rate": 1e5}]
    study = netstrata.load({"links": links, "demands": demands})
    with pytest.raises(netstrata.InputError, match="deadlocks: link B -> C"):
        netstrata.simulate(study, messages=1000, blocks=2, sync=sync)


def test_cli_runs_blocks_and_reports_their_errors(cli):
    command = ["simulate", "sndlib/polska", "--load", 0.7, "--messages", 1e4, "--format", "json"]
    unsplit, split = (json.loads(cli(*command, "--blocks", n).stdout) for n in (1, 3))
    assert split["classes"] == unsplit["classes"]
    assert "Split into 3 blocks" in split["assumptions"][-1]
    rejected = cli(*command, "--delay", 0, "--blocks", 2, "--sync", "conservative")
    assert rejected.exit_code == 2
    assert "no lookahead" in rejected.stderr


def test_recreated_actor_rejects_calls():
    with pytest.raises(ConnectionError, match="restarted"):
        asyncio.run(actors.ProcessActor(serialize_value(None)).call_method(7, "advance", b""))


@contextmanager
def signal_worker_in_run(client, signal_number):
    """Send the signal to the first block's worker, at the 11th call of its process group."""
    call_group = actors.ActorProcessGroup.__call__
    pids = client.run(os.getpid)
    call_counter = count()
    signaled_pids = []

    def signal_and_call(group, method, arguments):
        if next(call_counter) == 10:
            signaled_pids.append(pids[group._addresses[0]])
            os.kill(signaled_pids[0], signal_number)
        return call_group(group, method, arguments)

    try:
        with mock.patch.object(actors.ActorProcessGroup, "__call__", signal_and_call):
            yield
    finally:
        if signaled_pids and signal_number == signal.SIGSTOP:
            os.kill(signaled_pids[0], signal.SIGCONT)


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs POSIX signals")
def test_cluster_gives_the_same_result_or_names_its_lost_worker(unsplit):
    options = {"messages": 5e4, "seed": 3}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=50,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for blocks, sync in ((2, "conservative"), (3, "optimistic")):
            split = netstrata.simulate(LOSSY, blocks=blocks, sync=sync, client=client, **options)
            assert_same_result(split, unsplit)
        addresses = netstrata.partition(LOSSY, blocks=2, client=client).cuts[-1].blocks["worker"]
        assert set(addresses) <= set(client.nthreads())

        for signal_number in (signal.SIGSTOP, signal.SIGKILL):
            with (
                mock.patch.object(actors, "HEARTBEAT_TIMEOUT", 2),
                signal_worker_in_run(client, signal_number),
                pytest.raises(netstrata.InputError, match=r"worker.* was lost"),
            ):
                netstrata.simulate(LOSSY, blocks=2, client=client, **options)
        assert_same_result(netstrata.simulate(LOSSY, blocks=2, client=client, **options), unsplit)

        def count_actors(dask_worker):
            return len(dask_worker.state.actors)

        wait_until(lambda: not any(client.run(count_actors).values()), timeout=5)
