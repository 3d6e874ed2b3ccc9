"""Fault-tolerant remote calls: submission, retries, and exactly-once delivery of results."""

import concurrent.futures
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from queue import Empty, SimpleQueue
from typing import Any, Self

from distributed import Client, Future, KilledWorker

from netstrata.common.errors import InputError
from netstrata.execution.cluster.client_calls import run_on_client_loop, submit_by_name
from netstrata.execution.cluster.worker_registry import POLL_INTERVAL, WorkerRegistry

# The pending download of a call's result.
type _Fetch = concurrent.futures.Future[Any]

_log = logging.getLogger(__name__)
_SLOW_WAIT_SECONDS = 8
_MAX_ATTEMPTS = 3  # within each, Dask itself tolerates three worker deaths


@dataclass(eq=False)
class RemoteCall:
    """A function call to run on a worker.

    Attributes:
        function: A module-level function.
        arguments: Its positional arguments.
        key_prefix: Start of the Dask key.
        preferred_worker: A worker's address, or None to let Dask choose.
        on_result: Receives the return value.
        priority: Dask's priority; the highest runs first.
        is_pinned: Whether only `preferred_worker` may run it. It is dropped if that worker leaves.
        allowed_workers: If not empty, the only addresses that may run it.
        failure_count: Failed attempts so far.
    """

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    key_prefix: str
    preferred_worker: str | None
    on_result: Callable[[Any], None]
    priority: float = 0
    is_pinned: bool = False
    allowed_workers: set[str] = field(default_factory=set)
    failure_count: int = 0


class Dispatcher:
    """Tracks pending remote calls. Leaving the `with` block cancels them."""

    def __init__(self, client: Client, registry: WorkerRegistry) -> None:
        self._client = client
        self._registry = registry
        self._pending: dict[_Fetch, tuple[RemoteCall, Future]] = {}
        self._completed: SimpleQueue[_Fetch] = SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for fetch in list(self._pending):
            self._release_call(fetch)

    def submit_call(self, call: RemoteCall) -> None:
        """Submit `call` without waiting for it."""
        preferred = [call.preferred_worker] if call.preferred_worker else []
        if call.is_pinned:
            call.allowed_workers = set(preferred)
        future = submit_by_name(
            self._client,
            call.key_prefix,
            call.function,
            *call.arguments,
            workers=sorted(call.allowed_workers) or preferred or None,
            allow_other_workers=bool(preferred) and not call.allowed_workers,
            priority=call.priority,
        )
        # Not on this thread: fetching a result whose worker has died blocks until it is recomputed.
        fetch = run_on_client_loop(self._client, self._client.gather(future, asynchronous=True))
        self._pending[fetch] = call, future
        fetch.add_done_callback(self._completed.put)

    def wait_for_results(self, slow_wait_message: str = "") -> None:
        """Block until all calls finish, and invoke each `on_result` once.

        `slow_wait_message` is logged after 8 seconds.
        """
        start_time = poll_time = time.monotonic()
        while self._pending:
            with suppress(Empty):
                self._handle_completion(self._completed.get(timeout=POLL_INTERVAL))
            if self._pending and time.monotonic() - poll_time >= POLL_INTERVAL:
                self._resubmit_unrunnable_calls()
                poll_time = time.monotonic()
            if slow_wait_message and poll_time - start_time > _SLOW_WAIT_SECONDS:
                _log.info(slow_wait_message)
                slow_wait_message = ""

    def _handle_completion(self, fetch: _Fetch) -> None:
        if fetch not in self._pending:
            return
        call = self._release_call(fetch)
        error = fetch.exception()
        if error is None:
            call.on_result(fetch.result())
            return
        call.failure_count += 1
        if isinstance(error, KilledWorker) and call.failure_count == _MAX_ATTEMPTS:
            raise InputError(
                f"Task {error.task} killed its workers in {_MAX_ATTEMPTS} attempts; last worker: "
                f"{error.last_worker.address}. Check that worker's log. If it ran out of memory, "
                "lower `dask worker --nthreads`."
            )
        if isinstance(error, InputError) or call.failure_count == _MAX_ATTEMPTS:
            raise error
        # An incompatible worker can steal a call before the registry has checked it.
        self._registry.clear_compatible_workers()
        addresses = self._get_compatible_addresses()
        # Resubmitting a restricted task resets Dask's count of the workers that it has killed.
        call.allowed_workers = set() if isinstance(error, KilledWorker) else addresses
        if not call.is_pinned:
            self.submit_call(call)

    def _resubmit_unrunnable_calls(self) -> None:
        """Resubmit the calls whose allowed or preferred workers have all left.

        Dask assigns an unrunnable task only to a new worker that its restrictions name, even with
        `allow_other_workers`.
        """
        addresses = self._get_compatible_addresses()
        orphaned = {
            fetch
            for fetch, (call, _) in self._pending.items()
            if call.preferred_worker
            and call.preferred_worker not in addresses
            and not call.allowed_workers
        }
        processing = set(chain(*self._client.processing().values())) if orphaned else set()
        for fetch, (call, future) in list(self._pending.items()):
            if fetch in orphaned and future.key not in processing and not future.done():
                self._release_call(fetch)
                call.preferred_worker = None
                self.submit_call(call)
            elif call.allowed_workers and not call.allowed_workers & addresses:
                self._release_call(fetch)
                if not call.is_pinned:
                    call.allowed_workers = addresses
                    self.submit_call(call)

    def _get_compatible_addresses(self) -> set[str]:
        return {worker.address for worker in self._registry.list_workers()}

    def _release_call(self, fetch: _Fetch) -> RemoteCall:
        call, future = self._pending.pop(fetch)
        future.release()  # Dask then cancels the task, which also ends the fetch
        return call
