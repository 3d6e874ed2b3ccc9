"""TaskRunner on local threads."""

import subprocess
import sys
import threading
from functools import cache

import pandas as pd
import pytest

import netstrata
from netstrata.execution.runner import TaskRunner
from netstrata.solvers.interruption import Interrupted
from tests.clusters import FunctionTask, drop_cpu_seconds, interrupt_in_round, wait_until
from tests.studies import RING, build_mesh

COMMANDS = ["estimate", "simulate"]


def run_solver(command, **options):
    study = build_mesh("mixed", load=0.6, delay=1e-3, node_queues=True)
    return getattr(netstrata, command)(study, precision=0.004, max_work=2e7, **options)


@cache
def run_on_one_thread(command):
    """Return the result and its round count."""
    rounds = set()
    return run_solver(command, workers=1, progress=lambda n, *_: rounds.add(n)), len(rounds)


@pytest.mark.parametrize("command", COMMANDS)
def test_results_depend_only_on_the_seed(command):
    first, round_count = run_on_one_thread(command)
    assert round_count > 1  # so that the allocation of later rounds is compared too
    second = run_solver(command, workers=2)
    assert drop_cpu_seconds(second.to_dict()) == drop_cpu_seconds(first.to_dict())
    pd.testing.assert_frame_equal(second.paths, first.paths, check_exact=True)
    assert (run_solver(command, seed=1).paths["mean"] != first.paths["mean"]).mean() > 0.9


@pytest.mark.parametrize("command", COMMANDS)
def test_interrupt_returns_the_result_of_the_finished_rounds(command):
    complete, _ = run_on_one_thread(command)
    with pytest.raises(Interrupted) as caught:
        run_solver(command, progress=interrupt_in_round(2))
    partial_result = caught.value.partial
    assert (partial_result.run.partial, partial_result.run.precision_met, complete.run.partial) == (
        True,
        False,
        False,
    )
    assert "partial" in repr(partial_result)
    assert 0 < partial_result.run.message_hops < complete.run.message_hops
    assert partial_result.network.mean.value == pytest.approx(complete.network.mean.value, rel=0.03)


def test_interrupt_in_the_first_round_has_no_partial_result():
    with pytest.raises(KeyboardInterrupt) as caught:
        run_solver("estimate", progress=interrupt_in_round(1))
    assert not isinstance(caught.value, Interrupted)


def test_running_task_is_cancelled_when_its_round_fails():
    started = threading.Event()
    cancelled = threading.Event()

    def run_forever():
        try:
            started.set()
            wait_until(lambda: False)
        except AssertionError:
            pass  # timed out without being cancelled
        except BaseException:
            cancelled.set()
            raise

    def interrupt_after_task(round_number, done, planned):
        if done:
            raise KeyboardInterrupt

    runner = TaskRunner(workers=2, progress=interrupt_after_task)
    with pytest.raises(KeyboardInterrupt):
        runner.run_round([FunctionTask(run_forever), FunctionTask(started.wait)])
    assert cancelled.wait(30)


def test_round_uses_the_given_executor_once_and_counts_its_cpu_time():
    class ReversingExecutor:
        cpu_seconds = 0.0

        def run_tasks(self, tasks, on_result):
            for index in reversed(range(len(tasks))):
                self.cpu_seconds += 1000
                on_result(index, tasks[index].run())

    runner = TaskRunner(workers=1)
    executor = ReversingExecutor()
    tasks = [FunctionTask(abs, (-number,)) for number in range(3)]
    assert runner.run_round(tasks, executor) == runner.run_round(tasks) == [0, 1, 2]
    assert executor.cpu_seconds == 3000 <= runner.cpu_seconds < 4000


@pytest.mark.parametrize("workers", [0, 1.5, 4097])
def test_worker_count_out_of_range_is_rejected(workers):
    with pytest.raises(netstrata.InputError, match=f"workers.* is {workers}"):
        TaskRunner(workers=workers)


def test_validation_that_compares_nothing_is_an_error(cli):
    process = cli("validate", RING, "--max-work", 1000, "--format", "json")
    assert (process.exit_code, process.stdout) == (2, "")
    assert "nothing could be compared" in process.stderr


SCRIPT = """
import sys

def reject_sockets(event, arguments):
    if event in ("socket.bind", "socket.connect"):
        raise SystemExit(event)

sys.addaudithook(reject_sockets)
print("started")

import netstrata

study = netstrata.load(sys.argv[1])
for run in (netstrata.estimate, netstrata.simulate):
    print(run(study, workers=2).run.precision_met)
assert "distributed" not in sys.modules
"""


def run_script(path, source, *arguments):
    path.write_text(source)
    command = [sys.executable, path, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_script_needs_no_main_guard_and_opens_no_port(tmp_path):
    process = run_script(tmp_path / "script.py", SCRIPT, RING)
    assert (process.stdout.split(), process.stderr) == (["started", "True", "True"], "")


def test_scripts_named_like_source_directories_do_not_shadow_netstrata(tmp_path):
    for name in ("background", "stratify", "vchannel"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(__name__)")
    source = "import netstrata\nprint(netstrata.estimate.__name__)"
    process = run_script(tmp_path / "analysis.py", source)
    assert (process.stdout, process.stderr) == ("estimate\n", "")
