"""The threads or workers available to blocks, and the process group on local threads."""

import timeit
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from netstrata.analysis.estimator.ingress_waits import TALLY_COLUMN_COUNT
from netstrata.analysis.queueing.reduced_load import solve_reduced_load_fixed_point
from netstrata.execution.executor import run_on_threads
from netstrata.execution.runner import TaskRunner
from netstrata.execution.tasks import Task
from netstrata.fullnet.calendar_queue import NETWORK_MESSAGE_DTYPE
from netstrata.fullnet.compiled_network import CompiledNetwork, compile_network
from netstrata.fullnet.decomposition.cost_model import Platform
from netstrata.fullnet.engine import EventEngine
from netstrata.fullnet.parallel.logical_process import LogicalProcess
from netstrata.network.routed_network import route_study
from netstrata.study_files import load

if TYPE_CHECKING:
    from distributed import Client

_THREAD_LATENCY = 150e-6  # seconds for Dask to dispatch one call per thread and collect the results
_BENCHMARK_HOPS = 1e6
_PING_BYTES = 1_000_000
_PING_COUNT = 5
# Workers are compared on one link, so that none has to hold the whole network.
_BENCHMARK_STUDY = {
    "links": [{"source": "A", "target": "B", "capacity": 1e9}],
    "demands": [{"source": "A", "target": "B", "rate": 7e8}],
}


class ThreadProcessGroup:
    """A `ProcessGroup` that runs `processes` on `thread_count` local threads."""

    def __init__(self, processes: list[LogicalProcess], thread_count: int) -> None:
        self._processes = processes
        self._thread_count = thread_count

    def __call__(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        blocks = list(arguments)
        calls = [partial(getattr(self._processes[i], method), *arguments[i]) for i in blocks]
        results: dict[int, Any] = {}
        run_on_threads(calls, self._thread_count, results.__setitem__)
        return {blocks[index]: result for index, result in results.items()}


def find_platform(runner: TaskRunner) -> Platform:
    """Describe the threads of `runner`. On a cluster, measure speeds, latency and bandwidth."""
    cluster = runner.cluster
    if cluster is None:
        names = [f"thread {index + 1}" for index in range(runner.thread_count)]
        return Platform(names, np.ones(runner.thread_count), _THREAD_LATENCY, 0.0)
    network, queue_model = solve_reduced_load_fixed_point(route_study(load(_BENCHMARK_STUDY)))
    compiled_network = compile_network(network, queue_model, resample_sizes=False)
    task = EngineBenchmarkTask(compiled_network, _BENCHMARK_HOPS / compiled_network.hop_rate)
    workers = [assignment.worker for assignment in cluster.assign_tasks([task])]
    addresses = [worker.address for worker in workers for _ in range(worker.thread_count)]
    speeds = cluster.throughput.estimate_speeds([task.task_type], addresses)[0]
    latency = _measure_round_trip(cluster.client, addresses, 0)
    transfer_time = max(_measure_round_trip(cluster.client, addresses, _PING_BYTES) - latency, 0)
    seconds_per_byte = transfer_time / (_PING_BYTES * len(workers))
    # A message is sent twice: from its block to the client, and on to the next block.
    seconds_per_message = 2 * NETWORK_MESSAGE_DTYPE.itemsize * seconds_per_byte
    return Platform(addresses, speeds / speeds.max(), latency, seconds_per_message)


@dataclass(frozen=True, eq=False)
class EngineBenchmarkTask(Task[EventEngine]):
    """Runs the event engine on `compiled_network` for `duration` seconds of model time."""

    task_type = "block"
    compiled_network: CompiledNetwork
    duration: float

    @property
    def cost(self) -> float:
        return self.duration * self.compiled_network.hop_rate

    def run(self) -> EventEngine:
        engine = EventEngine(self.compiled_network, 0, ())
        wait_sums = np.zeros((self.compiled_network.ingress_count, TALLY_COLUMN_COUNT))
        for _ in engine.run_until(self.duration, wait_sums):
            pass
        return engine

    def scale_duration(self, fraction: float) -> Self:
        return replace(self, duration=fraction * self.duration)


def _measure_round_trip(client: "Client", addresses: list[str], byte_count: int) -> float:
    """Return the median seconds to send `byte_count` bytes to all workers via the scheduler."""
    data = bytes(byte_count)
    ping = partial(client.run, len, data, workers=sorted(set(addresses)), on_error="ignore")
    return median(timeit.repeat(ping, number=1, repeat=_PING_COUNT))
