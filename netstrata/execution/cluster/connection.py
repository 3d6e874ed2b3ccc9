"""Resolving the scheduler's address, and connecting to it."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from netstrata.common.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

CONNECT_TIMEOUT = 5  # seconds to wait for a scheduler, or for its first worker


def read_scheduler_file(file: Path) -> str:
    """Return the address in `file`, written by `dask scheduler --scheduler-file`."""
    try:
        return str(json.loads(file.read_bytes())["address"])
    except OSError as error:
        cause = error.strerror
    except (ValueError, KeyError, TypeError):
        cause = "it contains no address"
    raise InputError(
        f"Cannot read the scheduler file {file}: {cause}. "
        "`dask scheduler --scheduler-file FILE` writes one, and removes it when it stops."
    )


def resolve_scheduler_address(scheduler: str) -> str:
    """Return `scheduler`, or the address in the scheduler file that it names with .json."""
    return read_scheduler_file(Path(scheduler)) if scheduler.endswith(".json") else scheduler


def connect_client(address: str) -> "Client":
    """Connect to the scheduler at `address`, with the TLS settings of Dask's configuration."""
    from distributed import Client

    try:
        asyncio.run(asyncio.wait_for(_verify_scheduler(address), CONNECT_TIMEOUT))
        return Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except Exception as error:  # another service at the address can cause any exception
        hint = (
            "Check that `dask scheduler` runs there, and that Dask's configuration gives "
            "distributed.comm.tls a ca-file, and a client.cert and client.key signed by it."
            if address.startswith("tls://")
            else "Check the address, such as tcp://127.0.0.1:8786, and that `dask scheduler` "
            "runs there. With TLS, the address starts with tls://."
        )
        raise InputError(f"Cannot reach a Dask scheduler at {address!r}. {hint}") from error


def disconnect_client(client: "Client") -> None:
    """Close `client`. A failure while it reconnects must not mask the original error."""
    with suppress(RuntimeError, TimeoutError):
        client.close()


async def _verify_scheduler(address: str) -> None:
    """Check the peer first: `Client` hangs on a port that is not Dask's, like the dashboard's."""
    from distributed import Security, rpc

    async with rpc(address, connection_args=Security().get_connection_args("client")) as peer:
        peer_type = (await peer.identity())["type"]
    if peer_type != "Scheduler":
        raise ValueError(f"{address} is a {peer_type}, not a Scheduler")
