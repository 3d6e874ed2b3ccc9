"""Submitting functions to a Dask client, and running coroutines on its event loop."""

import asyncio
import concurrent.futures
import operator
import pkgutil
import uuid
import warnings
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from dask import task_spec

if TYPE_CHECKING:
    from distributed import Client, Future


def submit_by_name(
    client: "Client", key_prefix: str, function: Callable[..., Any], *arguments: Any, **options: Any
) -> "Future":
    """Submit a call that imports `function` on the worker, so the scheduler needs no netstrata.

    Args:
        client: The Dask client.
        key_prefix: Start of the task's unique key. Dask groups task durations by it.
        function: A module-level function or class.
        *arguments: Its arguments, which must unpickle without netstrata.
        **options: Keyword arguments of `Client.submit`.
    """
    name = f"{function.__module__}:{function.__name__}"
    resolver = task_spec.Task(None, pkgutil.resolve_name, name)
    key = f"{key_prefix}-{uuid.uuid4().hex}"
    with warnings.catch_warnings():
        # The warning advises scattering, but scattered data is lost with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(operator.call, resolver, *arguments, key=key, **options)


def run_on_client_loop[T](
    client: "Client", coroutine: Coroutine[Any, Any, T]
) -> concurrent.futures.Future[T]:
    """Schedule `coroutine` on the event loop of `client`, without blocking this thread."""
    loop: Any = client.loop
    return asyncio.run_coroutine_threadsafe(coroutine, loop.asyncio_loop)
