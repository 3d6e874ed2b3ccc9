"""Tracking of a cluster's workers, and of their compatibility with this process."""

import logging
import time
from collections.abc import Callable, Sized
from typing import TYPE_CHECKING, NamedTuple

import dask
from dask.utils import parse_timedelta

from netstrata.common.errors import InputError
from netstrata.execution.cluster import connection
from netstrata.execution.cluster.client_calls import submit_by_name
from netstrata.execution.versions import get_versions

if TYPE_CHECKING:
    from distributed import Client

POLL_INTERVAL = 0.5  # seconds between queries of the worker list
WORKER_WAIT_TIMEOUT = 30  # seconds to wait for a new worker when the last one has left
PROVISIONING_TIMEOUT = 3600  # seconds to wait for a cluster manager to start a worker
CHECKPOINT_HINT = "With `checkpoint`, finished tasks are not run again."
_log = logging.getLogger(__name__)
_MAX_LISTED_WORKERS = 8  # in one error message
_INSTALL_HINT = "install netstrata there from the same source as here"


class Worker(NamedTuple):
    """A Dask worker's address, name and thread count."""

    address: str
    name: str
    thread_count: int


class WorkerRegistry:
    """Checks the package versions of each worker of `client` once.

    An incompatible worker is an error at construction. One that joins later is only excluded, so
    that finished work is not lost.
    """

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._compatible: dict[str, Worker] = {}
        self._incompatible: set[str] = set()
        # An adaptive cluster starts a worker only for a pending task, and does not retire the last
        # worker while it stores a result. Dask reruns this task if that worker dies.
        self._keepalive = submit_by_name(client, "keepalive", bytes, 1)
        self._wait_for_worker(
            client.nthreads,
            connection.CONNECT_TIMEOUT,
            "The scheduler has no workers",
            f"Start one: dask worker {client.scheduler.address}",
        )
        if errors := self._update_workers():
            if (omitted_count := len(errors) - _MAX_LISTED_WORKERS) > 0:
                errors[_MAX_LISTED_WORKERS:] = [f"{omitted_count} more workers are incompatible."]
            raise InputError("\n".join(errors))

    def list_workers(self) -> list[Worker]:
        """Return the current compatible workers, waiting for one if there is none."""

        def refresh_workers() -> dict[str, Worker]:
            for error in self._update_workers():
                _log.warning("%s This run continues without it.", error)
            return self._compatible

        self._wait_for_worker(
            refresh_workers,
            WORKER_WAIT_TIMEOUT,
            "The last worker has left",
            f"Start one and run again. {CHECKPOINT_HINT}",
        )
        return list(self._compatible.values())

    def clear_compatible_workers(self) -> None:
        """Make the next `list_workers` check the compatible workers again."""
        self._compatible = {}

    def _wait_for_worker(
        self, get_workers: Callable[[], Sized], default_timeout: float, cause: str, remedy: str
    ) -> None:
        """Poll until `get_workers()` is non-empty, or raise `InputError` with `cause` and `remedy`.

        `default_timeout` is in seconds, and applies unless `_get_timeout` overrides it.
        """
        start_time = time.monotonic()
        is_logged = False
        while not get_workers():
            elapsed = time.monotonic() - start_time
            timeout = self._get_timeout(default_timeout)
            if elapsed > timeout:
                raise InputError(f"{cause}, and none joined within {timeout:g} seconds. {remedy}")
            if elapsed > connection.CONNECT_TIMEOUT and not is_logged:
                _log.warning("%s. Waiting up to %g seconds for one to join.", cause, timeout)
                is_logged = True
            time.sleep(POLL_INTERVAL)

    def _get_timeout(self, default_timeout: float) -> float:
        """Return the seconds to wait for a worker."""
        configured = dask.config.get("netstrata.worker-timeout", None)
        if configured is not None:
            try:
                return float(parse_timedelta(configured))
            except (ValueError, KeyError, TypeError, IndexError):
                raise InputError(
                    f"netstrata.worker-timeout in Dask's configuration is {configured!r}, "
                    "but must be a duration such as 90s or 2h."
                ) from None
        # An incompatible worker satisfies the cluster manager, which then starts no other.
        if not self._incompatible and _can_provision_workers(self._client):
            return PROVISIONING_TIMEOUT
        return default_timeout

    def _update_workers(self) -> list[str]:
        """Drop the workers that have left, and return an error for each incompatible new one."""
        thread_counts = self._client.nthreads()
        for address in self._compatible.keys() - thread_counts.keys():
            _log.info("Worker %r has left.", self._compatible.pop(address).name)
        self._incompatible &= thread_counts.keys()
        new_addresses = sorted(thread_counts.keys() - self._compatible.keys() - self._incompatible)
        if not new_addresses:
            return []
        worker_info = self._client.scheduler_info(n_workers=-1)["workers"]
        versions = self._client.run(get_versions, workers=new_addresses, on_error="return")
        errors = []
        for address in new_addresses:
            if address not in worker_info or isinstance(versions[address], OSError):
                continue  # the worker is shutting down
            name = str(worker_info[address]["name"])
            if reason := _describe_incompatibility(versions[address]):
                label = address if name == address else f"{name!r} at {address}"
                errors.append(f"Worker {label} {reason}, and restart it.")
                self._incompatible.add(address)
            else:
                self._compatible[address] = Worker(address, name, thread_counts[address])
        return errors


def _can_provision_workers(client: "Client") -> bool:
    """Return whether a cluster manager, such as a job queue's, may still start a worker."""
    from distributed import SpecCluster  # distributed is slow to import

    if isinstance(client.cluster, SpecCluster):
        return bool(client.cluster.plan or client.cluster._adaptive)
    # A manager in another process publishes this key, but not whether it is adaptive.
    return bool(client.cluster or client.get_metadata("cluster-manager-info", None))


def _describe_incompatibility(versions: dict[str, str] | Exception) -> str:
    """Return the cause and the remedy, or "" if a worker's `versions` equal this process's."""
    if isinstance(versions, Exception):
        return f"cannot load netstrata ({versions}): {_INSTALL_HINT}"
    expected = {name: own for name, own in get_versions().items() if versions.get(name) != own}
    if not expected:
        return ""
    mismatches = [f"{name} {versions.get(name)}, not {expected[name]}" for name in expected]
    hints = [_INSTALL_HINT] if "netstrata" in expected else []
    if pins := [f"{name.lower()}=={expected[name]}" for name in expected if name != "netstrata"]:
        hints.append(f"run `pip install {' '.join(pins)}` there")
    return f"has {'; '.join(mismatches)}: {', '.join(hints)}"
