"""Exit codes for errors of the operating system, such as a full disk or a closed pipe on stdout."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

_OS_ERROR = 2
_BROKEN_PIPE = 141


class OSErrorHandlingGroup(click.Group):
    """Covers every command, and `--help` and `--version`, which print while they are parsed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _exit_on_os_error():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _exit_on_os_error():
            return super().invoke(ctx)


@contextmanager
def _exit_on_os_error() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # as after `| head`
        _discard_unwritable_output()
        raise SystemExit(_BROKEN_PIPE) from None
    except OSError as error:
        with suppress(OSError):  # stderr may be on the same full disk
            click.echo(f"Error: Input or output failed: {error}", err=True)
        _discard_unwritable_output()
        raise SystemExit(_OS_ERROR) from None


def _discard_unwritable_output() -> None:
    """Otherwise the flush at exit fails too, prints an error and changes the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
