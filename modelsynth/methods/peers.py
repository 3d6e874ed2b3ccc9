"""Remote procedure calls to methods that peers publish through a Dask scheduler.

A peer is a Dask worker that registers its methods in its startup information. So the catalogue
lists only connected peers, and a call transfers only a method name and values.
"""

import asyncio
import functools
import json
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from modelsynth.errors import ModelError, PeerLost
from modelsynth.methods.definition import Method, MethodSource, collect_local_methods

if TYPE_CHECKING:
    from distributed import Client

_EXTENSION_KEY = "modelsynth"
_PUBLISHED_FIELD_COUNT = Method._fields.index("provider")
_POLL_INTERVAL = 0.5  # seconds between liveness checks during a call
_SCHEDULER_TIMEOUT = 10  # seconds
_HEARTBEAT_TIMEOUT = 60  # seconds
_SCHEDULER_LOST_MESSAGE = "the peers' scheduler is lost. Restart it and the peers, and run again."


@contextmanager
def publish(
    client: "Client",
    methods: MethodSource | Iterable[MethodSource],
    *,
    name: str | None = None,
    threads: int | None = None,
) -> Iterator[Callable[[], None]]:
    """Serve methods from this process, as a Dask worker, for the duration of a `with` block.

    Args:
        client: A Dask client of the scheduler to join.
        methods: Functions, and modules with functions marked `@method`. Each needs a docstring.
        name: Name of this peer in the catalogue. Default: the host name.
        threads: Maximum number of concurrent calls. Default: the number of cores.

    Yields:
        A function that blocks until the connection to the scheduler is lost.
    """
    from distributed import Worker
    from distributed.comm import get_local_address_for, parse_address

    published_methods = _collect_publishable_methods(methods)
    manifest = {
        "peer": name or socket.gethostname(),
        "methods": [
            method._replace(fixed_fingerprint=method.compute_fingerprint())[:_PUBLISHED_FIELD_COUNT]
            for method in published_methods.values()
        ],
    }

    async def start_worker() -> Worker:
        worker = Worker(
            client.scheduler.address,
            # Dask's default is every interface. This is the one that routes to the scheduler.
            host=parse_address(get_local_address_for(client.scheduler.address))[1],
            nthreads=threads,
            security=client.security,
            dashboard_address="127.0.0.1:0",
            death_timeout=_SCHEDULER_TIMEOUT,
            memory_limit=0,  # The process is the user's, so its memory use is not the worker's.
            startup_information={_EXTENSION_KEY: lambda _: json.dumps(manifest)},
        )
        worker.extensions[_EXTENSION_KEY] = published_methods
        return await worker

    worker = client.sync(start_worker)
    try:
        yield lambda: client.sync(worker.finished)
    finally:
        client.sync(worker.close, executor_wait=False)


def _collect_publishable_methods(
    sources: MethodSource | Iterable[MethodSource],
) -> dict[str, Method]:
    methods: dict[str, Method] = {}
    for method in collect_local_methods(sources):
        if not method.description:
            raise ModelError(f"{method.name} has no description. Add a docstring to publish it.")
        if methods.setdefault(method.name, method).function is not method.function:
            raise ModelError(f"two methods are named {method.name!r}. Rename one.")
    return methods


def fetch_remote_methods(client: "Client") -> list[Method]:
    """Return the methods published through `client`. Peers with identical ones share the calls."""
    if not hasattr(client, "submit"):
        raise ModelError(f"peers is {client!r}, but must be a dask.distributed.Client.")
    peers_by_method: dict[tuple[Any, ...], dict[str, str]] = {}
    for address, worker in _fetch_workers(client).items():
        if _EXTENSION_KEY in worker:
            manifest = json.loads(worker[_EXTENSION_KEY])
            for fields in manifest["methods"]:
                peers_by_method.setdefault(tuple(fields), {})[address] = manifest["peer"]
    methods = []
    for fields, peers in sorted(peers_by_method.items(), key=lambda item: item[0][0]):
        provider = ", ".join(sorted(set(peers.values())))
        function = functools.partial(_call_remote_method, client, fields[0], list(peers), provider)
        methods.append(Method._make([*fields, provider, function, True]))
    return methods


def _fetch_workers(client: "Client") -> dict[str, dict[str, Any]]:
    try:
        # Unlike `scheduler_info`, this request is not cached and has a timeout.
        request = client.scheduler.identity
        return client.sync(request, n_workers=-1, callback_timeout=_SCHEDULER_TIMEOUT)["workers"]
    except (OSError, AttributeError, RuntimeError, CancelledError):  # the last three if closed
        raise PeerLost(_SCHEDULER_LOST_MESSAGE) from None


def _call_remote_method(
    client: "Client", name: str, addresses: list[str], provider: str, *arguments: Any
) -> Any:
    from distributed import KilledWorker

    peer_lost = PeerLost(f"the peer {provider}, which serves {name}, is lost. Publish it again.")
    if client.status != "running":
        raise PeerLost(_SCHEDULER_LOST_MESSAGE)
    # Inside a partial, Dask cannot mistake an argument for a key or a task.
    task = functools.partial(_serve_call, name, arguments)
    future = client.submit(task, workers=addresses, pure=False)
    # Dask waits indefinitely for a disconnected worker, so poll the peers' heartbeats.
    loop: Any = client.loop
    coroutine = client.gather(future, asynchronous=True)
    response = asyncio.run_coroutine_threadsafe(coroutine, loop.asyncio_loop)
    previous_heartbeats = None
    deadline = 0.0
    try:
        while not wait([response], _POLL_INTERVAL).done:
            workers = _fetch_workers(client)
            heartbeats = [workers[key]["last_seen"] for key in addresses if key in workers]
            if heartbeats != previous_heartbeats:
                previous_heartbeats = heartbeats
                deadline = time.monotonic() + _HEARTBEAT_TIMEOUT
            if not heartbeats or time.monotonic() > deadline:
                raise peer_lost
        return response.result()
    except KilledWorker:
        raise peer_lost from None
    except CancelledError:
        raise PeerLost(_SCHEDULER_LOST_MESSAGE) from None
    finally:
        future.release()


def _serve_call(name: str, arguments: tuple[Any, ...]) -> Any:
    from distributed import get_worker

    return get_worker().extensions[_EXTENSION_KEY][name].function(*arguments)
