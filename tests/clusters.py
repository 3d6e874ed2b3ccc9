"""Helpers for execution tests, including real Dask processes on loopback."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from distributed import Client

from netstrata.execution.cluster.connection import disconnect_client
from netstrata.execution.tasks import Task

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@dataclass(frozen=True)
class FunctionTask(Task):
    """A task that calls `function` with `arguments`."""

    task_type = "function"
    function: Callable
    arguments: tuple = ()
    cost: float = 1

    def run(self):
        return self.function(*self.arguments)


def wait_until(condition, timeout=120):
    """Poll `condition` for at most `timeout` seconds, and return its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition not met within {timeout} s"
        time.sleep(0.02)
    return value


def drop_cpu_seconds(document):
    del document["run"]["cpu_seconds"]
    return document


def interrupt_in_round(interrupted_round):
    """Return a progress callback that raises KeyboardInterrupt when that round starts."""

    def report_progress(round_number, done, planned):
        if round_number == interrupted_round:
            raise KeyboardInterrupt

    return report_progress


def list_executing_keys(client):
    keys_by_worker = client.run(lambda dask_worker: list(dask_worker.active_keys))
    return [key for keys in keys_by_worker.values() for key in keys]


class LoopbackCluster(AbstractContextManager):
    """A `dask scheduler` and further processes, each in an empty working directory."""

    def __init__(self, directory, *scheduler_options, env=None):
        self._directory = directory
        self._env = env or {}
        self._processes = []
        self.client = None
        self.scheduler_file = path = directory / "scheduler.json"
        options = ["--port", "0", "--scheduler-file", path, *LOOPBACK_OPTIONS, *scheduler_options]
        self.scheduler = self._start_python("-m", "dask", "scheduler", *options)
        wait_until(lambda: path.exists() and path.read_text().endswith("}"))
        self.address = json.loads(path.read_text())["address"]

    def connect_client(self):
        self.client = Client(self.address, timeout=5, set_as_default=False)
        return self

    def start_worker(self, name, *options):
        defaults = ["--nthreads", "1", "--no-nanny", "--local-directory", ".", *LOOPBACK_OPTIONS]
        command = ["dask", "worker", self.address, "--name", name]
        return self._start_python("-m", *command, *defaults, *options)

    def start_netstrata(self, *arguments):
        return self._start_python("-c", "from netstrata.cli import main; main()", *arguments)

    def get_worker_addresses(self):
        """Return the addresses by worker name."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return {worker["name"]: address for address, worker in workers.items()}

    def wait_for_workers(self, *names):
        wait_until(lambda: self.get_worker_addresses().keys() == set(names))

    def _start_python(self, *arguments):
        working_directory = self._directory / f"process-{len(self._processes)}"
        working_directory.mkdir()
        log_path = working_directory / "log"
        with log_path.open("w") as log:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=working_directory,
                env=os.environ | self._env,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        process.log_path = log_path
        self._processes.append(process)
        return process

    def __exit__(self, *_):
        if self.client:
            disconnect_client(self.client)
        for process in self._processes:
            process.kill()
            process.communicate()
