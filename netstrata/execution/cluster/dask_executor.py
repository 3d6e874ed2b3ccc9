"""The executor that benchmarks a Dask cluster's workers and assigns tasks by throughput."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, zip_longest
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Client

from netstrata.common.errors import InputError
from netstrata.execution.checkpoints import deserialize_value
from netstrata.execution.cluster.benchmarking import BenchmarkConfig, build_benchmark_tasks
from netstrata.execution.cluster.dispatcher import Dispatcher, RemoteCall
from netstrata.execution.cluster.placement import TaskBatch, WorkerAssignment, assign_task_batches
from netstrata.execution.cluster.task_serializer import TaskSerializer
from netstrata.execution.cluster.throughput import ThroughputModel
from netstrata.execution.cluster.worker_registry import CHECKPOINT_HINT, Worker, WorkerRegistry
from netstrata.execution.cluster.worker_tasks import BatchResult, run_benchmark, run_task_batch
from netstrata.execution.executor import ResultCallback
from netstrata.execution.tasks import Task

MAX_BENCHMARK_COPIES = 32  # workers that receive a large field only for a benchmark
# Short, since every finished batch refines the throughput model.
_ROUND_BENCHMARK = BenchmarkConfig(seconds=0.1, max_age=5)
# The many runs of a design study share their timings.
_throughput_by_client: WeakKeyDictionary[Client, ThroughputModel] = WeakKeyDictionary()


class DaskExecutor:
    """Runs tasks on a Dask cluster, and tolerates workers that join, leave or die.

    Attributes:
        client: The caller's client, which is never closed here.
        throughput: Measured speed by task type and worker.
        cpu_seconds: CPU time used so far on the workers.
        predicted_seconds: Sum of the predicted makespans of the rounds so far.
    """

    def __init__(self, client: Client) -> None:
        if not isinstance(client, Client):
            raise InputError(f"`client` is {client!r}: give a dask.distributed.Client(address).")
        self.client = client
        self.throughput = _throughput_by_client.setdefault(client, ThroughputModel())
        self.cpu_seconds = self.predicted_seconds = 0.0
        self._serializer = TaskSerializer(client)
        with self._translate_connection_errors():
            self._registry = WorkerRegistry(client)

    def get_worker_addresses(self) -> list[str]:
        """Return the addresses of the compatible workers, waiting for one if there is none."""
        with self._translate_connection_errors():
            return [worker.address for worker in self._registry.list_workers()]

    def assign_tasks(
        self, tasks: Sequence[Task[Any]], config: BenchmarkConfig = _ROUND_BENCHMARK
    ) -> list[WorkerAssignment]:
        """Benchmark the workers as `config` says, and assign `tasks` without running them."""
        self._serializer.release_unused_fields(tasks)
        with self._open_dispatcher() as dispatcher:
            workers = self._registry.list_workers()
            # Cheap tasks first: the workers run those while a large field is being serialized.
            benchmarks = build_benchmark_tasks(sorted(tasks, key=attrgetter("cost")))
            for task_type, benchmark_tasks in benchmarks.items():
                if stale_workers := [
                    worker
                    for worker in workers
                    if self.throughput.get_timing_age(task_type, worker.address) >= config.max_age
                ]:
                    self._submit_benchmarks(dispatcher, benchmark_tasks, stale_workers, config)
            dispatcher.wait_for_results("Waiting for the workers to compile the kernels, once.")
            return assign_task_batches(tasks, self._registry.list_workers(), self.throughput)

    def run_tasks(self, tasks: Sequence[Task[Any]], on_result: ResultCallback) -> None:
        """Run `tasks`, and call `on_result` exactly once with the index and the result of each."""
        assignments = self.assign_tasks(tasks)
        self.predicted_seconds += max(assignment.seconds for assignment in assignments)

        def handle_result(batch: TaskBatch, reply: BatchResult) -> None:
            self.throughput.record_timing(batch.task_type, reply.address, batch.cost, reply.seconds)
            self.cpu_seconds += reply.cpu_seconds
            for index, serialized in zip(batch.task_indices, reply.results, strict=True):
                on_result(index, deserialize_value(serialized))

        # Round-robin over the workers, so that all start at once.
        batches = chain(*zip_longest(*(assignment.batches for assignment in assignments)))
        with self._open_dispatcher() as dispatcher:
            for batch in filter(None, batches):
                call = RemoteCall(
                    function=run_task_batch,
                    arguments=self._serializer.build_payload(tasks[i] for i in batch.task_indices),
                    key_prefix=batch.task_type,
                    preferred_worker=batch.address,
                    on_result=partial(handle_result, batch),
                    priority=batch.seconds,
                )
                dispatcher.submit_call(call)
            dispatcher.wait_for_results()

    def _submit_benchmarks(
        self,
        dispatcher: Dispatcher,
        tasks: list[Task[Any]],
        workers: list[Worker],
        config: BenchmarkConfig,
    ) -> None:
        """Benchmark all threads of each worker at once, since they share its machine."""
        task_type = tasks[0].task_type
        payload = self._serializer.build_payload(tasks)

        def record_timing(address: str, timing: tuple[float, float]) -> None:
            self.throughput.record_timing(task_type, address, *timing)

        for worker in workers[: MAX_BENCHMARK_COPIES if payload.shared_fields else None]:
            self.throughput.discard_timing(task_type, worker.address)
            for _ in range(worker.thread_count):
                call = RemoteCall(
                    function=run_benchmark,
                    arguments=(config.seconds, *payload),
                    key_prefix="benchmark",
                    preferred_worker=worker.address,
                    on_result=partial(record_timing, worker.address),
                    is_pinned=True,
                )
                dispatcher.submit_call(call)

    @contextmanager
    def _open_dispatcher(self) -> Iterator[Dispatcher]:
        with self._translate_connection_errors(), Dispatcher(self.client, self._registry) as opened:
            yield opened

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, OSError):
                raise
            raise InputError(
                "The connection to the scheduler is lost. Check that it is running, and run again. "
                + CHECKPOINT_HINT
            ) from error
