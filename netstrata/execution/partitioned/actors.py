"""Logical processes as Dask actors. An actor's state is lost with its worker."""

import asyncio
import concurrent.futures
import pickle
import time
from collections.abc import Coroutine
from typing import Any, Self

from distributed import Actor, Client, Future, KilledWorker
from distributed.client import ClosedClientError

from netstrata.common.errors import InputError
from netstrata.execution.checkpoints import deserialize_value, serialize_value
from netstrata.execution.cluster.client_calls import run_on_client_loop, submit_by_name
from netstrata.execution.cluster.worker_registry import POLL_INTERVAL
from netstrata.execution.cluster.worker_tasks import reserve_worker
from netstrata.fullnet.parallel.logical_process import LogicalProcess

HEARTBEAT_TIMEOUT = 30  # seconds after which a silent worker or scheduler counts as lost
_PEER_LOST_ERRORS = (OSError, ClosedClientError, KilledWorker, concurrent.futures.CancelledError)
_COMPRESSED_METHOD = "finish_replication"  # only its statistics are large enough to compress


class ProcessActor:
    """Hosts a logical process. It exchanges only bytes, so the scheduler needs no netstrata."""

    def __init__(self, serialized_process: bytes) -> None:
        self._process = deserialize_value(serialized_process)
        self._call_count = 0

    async def call_method(
        self, sequence_number: int, method: str, arguments: bytes
    ) -> tuple[bytes, float]:
        """Call a method of the process, and return its serialized result and its CPU seconds.

        Args:
            sequence_number: Number of earlier calls. A mismatch reveals a recreated actor.
            method: The method's name.
            arguments: Its pickled positional arguments.
        """
        if sequence_number != self._call_count:
            raise ConnectionError(
                f"Expected call {self._call_count}, got {sequence_number}: "
                "Dask has recreated this actor on a restarted worker."
            )
        self._call_count += 1
        # A worker has only one thread for all of its actors.
        return await asyncio.to_thread(self._run_method, method, arguments)

    def _run_method(self, method: str, arguments: bytes) -> tuple[bytes, float]:
        start_cpu_time = time.thread_time()
        result = getattr(self._process, method)(*pickle.loads(arguments))
        serialize = serialize_value if method == _COMPRESSED_METHOD else pickle.dumps
        return serialize(result), time.thread_time() - start_cpu_time


class ActorProcessGroup:
    """A `ProcessGroup` of actors, which exist within the `with` block.

    Args:
        client: The Dask client.
        processes: The logical process of each block.
        addresses: The worker of each block.
    """

    def __init__(
        self, client: Client, processes: list[LogicalProcess], addresses: list[str]
    ) -> None:
        self._client = client
        self._processes = processes
        self._addresses = addresses
        self._actors: list[Future] = []
        self._reservations: list[Future] = []
        self._call_counts = [0] * len(processes)
        # By address: the last heartbeat on the scheduler's clock, and when it was seen on ours.
        self._heartbeats: dict[str, tuple[float, float]] = {}
        self.cpu_seconds = 0.0

    def __enter__(self) -> Self:
        try:
            self._reservations = [
                submit_by_name(self._client, "reservation", reserve_worker, workers=[address])
                for address in set(self._addresses)
            ]
            self._actors = list(map(self._submit_actor, self._processes, self._addresses))
            self._wait_for_result(self._client.gather(self._actors, asynchronous=True))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # Actors hold their futures, so releasing has no effect. No wait: the scheduler may be lost.
        if self._client.status == "running":
            futures = [*self._actors, *self._reservations]
            run_on_client_loop(self._client, self._client.cancel(futures, asynchronous=True))

    def __call__(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        async def call_actors() -> list[tuple[bytes, float]]:
            calls = (self._call_actor(block, method, arguments[block]) for block in arguments)
            return await asyncio.gather(*calls)

        replies = dict(zip(arguments, self._wait_for_result(call_actors()), strict=True))
        self.cpu_seconds += sum(cpu_seconds for _, cpu_seconds in replies.values())
        deserialize = deserialize_value if method == _COMPRESSED_METHOD else pickle.loads
        return {block: deserialize(result) for block, (result, _) in replies.items()}

    def _submit_actor(self, process: LogicalProcess, address: str) -> Future:
        serialized = serialize_value(process)
        return submit_by_name(
            self._client, "block", ProcessActor, serialized, workers=[address], actor=True
        )

    async def _call_actor(self, block: int, method: str, arguments: tuple[Any, ...]) -> Any:
        sequence_number = self._call_counts[block]
        self._call_counts[block] += 1
        future = self._actors[block]
        with self._client.as_current():  # otherwise Actor looks up the default client
            actor = Actor(ProcessActor, self._addresses[block], future.key)
        if future.status != "finished":
            raise ConnectionError(f"The actor of block {block} has status {future.status!r}.")
        return await actor.call_method(sequence_number, method, pickle.dumps(arguments))

    def _wait_for_result[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Poll the workers meanwhile, since a call to a lost actor never returns."""
        future = run_on_client_loop(self._client, coroutine)
        try:
            while not concurrent.futures.wait([future], POLL_INTERVAL).done:
                if lost_workers := self._find_lost_workers():
                    raise ConnectionError(f"Lost the workers at {lost_workers}.")
            return future.result()
        except _PEER_LOST_ERRORS as error:
            raise InputError(
                f"{self._describe_lost_peer()} was lost, so the partitioned run cannot continue. "
                "Run again: the same seed gives the same result on any workers."
            ) from error
        finally:
            future.cancel()

    def _find_lost_workers(self) -> list[str]:
        """Return the blocks' workers that have left or exceeded `HEARTBEAT_TIMEOUT`."""
        scheduler = self._client.scheduler
        now = time.monotonic()
        if scheduler is None or self._client.status != "running":
            raise ConnectionError("The client has lost its scheduler.")
        workers = self._client.sync(
            scheduler.identity, n_workers=-1, callback_timeout=HEARTBEAT_TIMEOUT
        )["workers"]
        for address, worker in workers.items():
            if self._heartbeats.get(address, (None,))[0] != worker["last_seen"]:
                self._heartbeats[address] = worker["last_seen"], now
        return [
            address
            for address in dict.fromkeys(self._addresses)
            if address not in workers or now - self._heartbeats[address][1] > HEARTBEAT_TIMEOUT
        ]

    def _describe_lost_peer(self) -> str:
        time.sleep(POLL_INTERVAL)  # until the client and the scheduler have detected the loss too
        try:
            lost_workers = self._find_lost_workers()
        except _PEER_LOST_ERRORS:
            return "The connection to the scheduler"
        return f"The worker at {lost_workers[0]}" if lost_workers else "A worker"
