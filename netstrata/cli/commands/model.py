"""`model check`, `run`, `publish` and `catalogue`."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click import option

from netstrata.cli.base_command import BaseCommand
from netstrata.cli.options import FORMAT, combine_options, group_options
from netstrata.common.errors import InputError
from netstrata.common.text import format_count

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

    from modelsynth import History, Model, Value


@dataclass(frozen=True)
class _ModelSource:
    file: Path
    methods: Sequence[str] = ()
    scheduler: str | None = None
    assignments: Sequence[str] = ()
    step: float | None = None
    tolerance: float | None = None

    def compile_model(self, peers: "Client | None") -> "Model":
        from modelsynth import compile_model
        from netstrata.cli.model_loading import build_method_registry, parse_assignments

        registry = build_method_registry(self.methods, peers)
        initial = parse_assignments(self.assignments, registry)
        return compile_model(self.file, registry, initial, self.step, self.tolerance)


_METHODS = combine_options(
    option(
        "--methods",
        multiple=True,
        metavar="MODULE|FILE.py",
        help="Use the functions that it marks with @modelsynth.method. Repeatable.",
    ),
    option("--scheduler", metavar="ADDRESS", help="Use the methods that peers publish through it."),
)
_MODEL = group_options(
    "source",
    _ModelSource,
    click.argument("file", type=Path),
    _METHODS,
    option(
        "--set",
        "assignments",
        multiple=True,
        metavar="NAME=VALUE",
        help="The initial value of a characteristic. Repeatable.",
    ),
    option("--step", type=float, help="The standard time step. [default: the file's]"),
    option(
        "--tolerance",
        type=float,
        help="An event within this time is due. [default: the file's, else relative to the time]",
    ),
)


@click.group()
def model() -> None:
    """Run models of networks, or of other systems, that change over time.

    FILE is a model in the .lccd language.
    """


@model.command(cls=BaseCommand)
@_MODEL
def check(source: _ModelSource) -> None:
    """Read and check a model, without running it."""
    from netstrata.cli.model_loading import open_model_context
    from netstrata.cli.output import print_result
    from netstrata.formatting.tables import escape_text

    with open_model_context(source.scheduler) as peers:
        compiled = source.compile_model(peers)
    summary = (
        f"{compiled.name} has no errors. Characteristics: {len(compiled.initial):,}. "
        f"Processes: {len(compiled.processes):,}. "
        f"Methods: {', '.join(compiled.method_names) or 'none'}."
    )
    print_result("table", lambda: escape_text(summary), dict, list)


@model.command(cls=BaseCommand)
@_MODEL
@FORMAT
@option("--until", type=float, required=True, help="The model time at which to stop.")
@option(
    "--database",
    type=Path,
    metavar="FILE",
    help="Save every step there. A saved run of the same model is resumed.",
)
def run(source: _ModelSource, output_format: str, until: float, database: Path | None) -> None:
    """Run a model, and show its last values. As CSV, show every step."""
    from netstrata.cli.model_loading import open_model_context
    from netstrata.cli.output import print_result, show_progress_bar
    from netstrata.formatting.tables import build_table

    with open_model_context(source.scheduler) as peers:
        compiled = source.compile_model(peers)
        with show_progress_bar() as update_bar:
            history = compiled.run(
                until,
                database=database,
                progress=lambda time: update_bar(f"Time {time:.6g}", time, until),
            )
        steps = format_count(history.steps, "step")
        title = f"{compiled.name} at time {history.time:.9g}, after {steps}"
        rows = ((name, _format_value(value)) for name, value in history.characteristics.items())
        print_result(
            output_format,
            lambda: build_table(title, ["<characteristic", "<value"], rows),
            history.to_dict,
            lambda: _build_step_table(history),
        )


@model.command(cls=BaseCommand)
@click.argument("methods", nargs=-1, metavar="[MODULE|FILE.py]...")
@option("--scheduler", metavar="ADDRESS", required=True, help="The peers' Dask scheduler.")
@option("--name", help="This peer's name in the catalogue. [default: the host name]")
@option("--threads", type=click.IntRange(1), help="Concurrent calls. [default: all cores]")
def publish(methods: Sequence[str], scheduler: str, name: str | None, threads: int | None) -> None:
    """Serve methods to peers, until Ctrl-C. With no module, serve the estimator.

    This process joins the scheduler as a Dask worker, so whoever can reach the scheduler can run
    any code here.
    """
    import modelsynth
    from netstrata.cli.model_loading import import_module, open_model_context
    from netstrata.cli.output import print_notice

    modules = list(map(import_module, methods or ["netstrata.methods"]))
    with open_model_context(scheduler) as peers, suppress(KeyboardInterrupt):
        assert peers
        with modelsynth.publish(peers, modules, name=name, threads=threads) as wait_for_close:
            names = ", ".join(module.__name__ for module in modules)
            print_notice(f"Publishing the methods of {names}. Ctrl-C ends it.")
            wait_for_close()
        raise InputError("The scheduler is lost. Start it, and publish again.")


@model.command(cls=BaseCommand)
@_METHODS
@FORMAT
def catalogue(methods: Sequence[str], scheduler: str | None, output_format: str) -> None:
    """List what peers publish, or with no --scheduler the methods on this machine."""
    import modelsynth
    from netstrata.cli.model_loading import build_method_registry, open_model_context
    from netstrata.cli.output import print_result
    from netstrata.formatting.tables import build_table

    if methods and scheduler is not None:
        raise InputError("Give --methods or --scheduler: the catalogue is of one or the other.")
    with open_model_context(scheduler) as peers:
        if peers:
            table = modelsynth.catalogue(peers)
        else:
            table = build_method_registry(methods, None).build_catalogue()
    rows = [
        (f"{row.name}({row.parameters})", row.description, row.home) for row in table.itertuples()
    ]
    headers = ["<method", "<description", "<home"]
    print_result(
        output_format,
        lambda: build_table(format_count(len(table), "method"), headers, rows),
        lambda: {"methods": table.to_dict("records")},
        lambda: table,
    )


def _format_value(value: "Value") -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    return f"{value:.9g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def _build_step_table(history: "History") -> "pd.DataFrame":
    from netstrata.formatting.tables import escape_text

    def format_cell(value: "Value") -> "Value":
        if isinstance(value, tuple):
            return json.dumps(value)
        return escape_text(value).plain if isinstance(value, str) else value

    table = history.frame()
    for name in table.select_dtypes(object):
        table[name] = list(map(format_cell, table[name]))
    return table.reset_index()
