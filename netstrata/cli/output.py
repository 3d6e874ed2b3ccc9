"""Results on stdout; notices and progress on stderr."""

import io
import json
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd
from rich import progress
from rich.console import Console, RenderableType

from netstrata.common.errors import InputError
from netstrata.formatting import tables
from netstrata.formatting.csv_writer import write_csv


def print_notice(text: str) -> None:
    """Print `text` on stderr."""
    Console(stderr=True, soft_wrap=True).print(tables.escape_text(text))


def print_omitted_notes(output_format: str, assumptions: Sequence[str], note: str = "") -> None:
    """Print on stderr what `output_format` hides: `assumptions` for CSV, `note` for JSON too."""
    if output_format != "table":
        for notice in filter(None, [*(assumptions if output_format == "csv" else ()), note]):
            print_notice(notice)


def print_result(
    output_format: str,
    build_view: Callable[[], RenderableType],
    build_document: Callable[[], dict[str, Any]],
    build_rows: Callable[[], pd.DataFrame],
) -> None:
    """Print one form of a result on stdout. The others are not built, as they can be slow.

    Args:
        output_format: "table", "json" or "csv".
        build_view: Gives the table form.
        build_document: Gives the JSON form.
        build_rows: Gives the CSV form.
    """
    if sys.stdout is None:
        raise InputError("Cannot write the result: stdout is closed.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be outside its encoding
    if output_format == "json":
        print(json.dumps(build_document(), indent=2, allow_nan=False))
    elif output_format == "csv":
        write_csv(build_rows(), sys.stdout)
    elif sys.stdout.isatty():
        Console().print(build_view())
    else:
        text = tables.render_text(build_view())
        print(text if Console().encoding.startswith("utf") else text.replace("─", "-"))
    sys.stdout.flush()


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_notice(record.getMessage())


@contextmanager
def forward_log_records() -> Iterator[None]:
    """Print the package's log records within the block, such as changes of a cluster's workers."""
    logger = logging.getLogger("netstrata")
    handler = _NoticeHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def show_progress_bar() -> Iterator[Callable[[str, float, float], None]]:
    """Yield a function of (description, completed, total) that draws a bar on a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda *_: None  # even a disabled bar prints an empty line
        return
    columns = (progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn())
    with progress.Progress("{task.description}", *columns, console=console, transient=True) as bar:
        task = bar.add_task("Preparing", total=None)
        yield lambda text, done, total: bar.update(
            task, description=text, completed=done, total=total
        )
