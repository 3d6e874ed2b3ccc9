"""`estimate`, `simulate` and `validate`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

import netstrata
from netstrata.cli import options
from netstrata.cli.base_command import BaseCommand
from netstrata.cli.run_settings import RunSettings
from netstrata.cli.study_source import StudySource
from netstrata.common.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from netstrata.results.result import Result

_EXIT_DISAGREEMENT = 1


@dataclass(frozen=True)
class _OutputSettings:
    output_format: str
    paths_file: Path | None = None
    explain: Sequence[int] = ()
    plan: bool = False


_OUTPUT = options.group_options(
    "output",
    _OutputSettings,
    options.FORMAT,
    option("--paths", "paths_file", type=Path, metavar="FILE.csv", help="Write a row per demand."),
    option(
        "--explain",
        type=int,
        multiple=True,
        metavar="CLASS",
        help="Break this path class's delay down by element. Repeatable.",
    ),
    option("--plan", is_flag=True, help="Show the placement and the predicted time; do not run."),
)
_PATH_DETAIL = options.combine_options(
    options.PERCENTILE,
    options.DEADLINE,
    option("--deadline-share", type=float, help="List demands with less in time. [default: 0.99]"),
    option(
        "--path",
        "paths",
        nargs=2,
        multiple=True,
        metavar="A B",
        help="Estimate this demand to full precision, and break its delay down. Repeatable.",
    ),
)


@click.command(cls=BaseCommand)
@options.SOURCE
@_OUTPUT
@options.group_run_options(_PATH_DETAIL, options.RUN, options.METHOD)
def estimate(source: StudySource, output: _OutputSettings, run: RunSettings) -> None:
    """Estimate delay and loss for every path and path class."""
    if output.plan:
        from netstrata.solvers.planning import plan_estimate

        _print_plan(plan_estimate, source, output, run)
    else:
        _run_solver(netstrata.estimate, source, output, run)


@click.command(cls=BaseCommand)
@options.SOURCE
@_OUTPUT
@options.group_run_options(
    _PATH_DETAIL,
    options.RUN,
    option("--messages", type=float, help="Make one run that sends about this many packets."),
    options.build_block_options("Split each run over this many workers. [default: 1]"),
)
def simulate(source: StudySource, output: _OutputSettings, run: RunSettings) -> None:
    """Simulate the whole network, packet by packet."""
    if output.plan:
        from netstrata.solvers.planning import plan_simulation

        _print_plan(plan_simulation, source, output, run)
    else:
        _run_solver(netstrata.simulate, source, output, run)


@click.command(cls=BaseCommand)
@options.SOURCE
@options.FORMAT
@options.group_run_options(options.PERCENTILE, options.RUN, options.METHOD)
def validate(source: StudySource, output_format: str, run: RunSettings) -> None:
    """Compare estimate, simulate and Kleinrock's formula.

    Exits with 1 if a difference is significant.
    """
    from netstrata.cli.output import print_result

    study = source.load_study()
    with _print_partial_result(output_format), run.open_resources() as keywords:
        validation = netstrata.validate(study, **keywords)
    print_result(
        output_format, validation.build_view, validation.to_dict, lambda: validation.classes
    )
    if not validation.agrees:
        raise SystemExit(_EXIT_DISAGREEMENT)


def _print_plan(
    build_plan: Callable[..., Any], source: StudySource, output: _OutputSettings, run: RunSettings
) -> None:
    from netstrata.cli.output import print_result

    study = source.load_study()
    with run.open_resources(has_progress=False) as keywords:
        plan = build_plan(study, **keywords | {"checkpoint": None})
    print_result(output.output_format, plan.build_view, plan.to_dict, lambda: plan.workers)


def _run_solver(
    solve: Callable[..., "Result"], source: StudySource, output: _OutputSettings, run: RunSettings
) -> None:
    from netstrata.common.atomic_files import open_atomically
    from netstrata.formatting.csv_writer import write_csv

    if output.explain and output.output_format == "csv":
        raise InputError("--explain has no CSV form. Use --format table or json.")
    if output.paths_file and output.paths_file.suffix.lower() != ".csv":
        raise InputError(f"--paths {output.paths_file}: it writes CSV, so end the name with .csv.")
    source.require_distinct_output(output.paths_file)
    # Opened first, so that an unwritable file costs no run.
    with open_atomically(output.paths_file) if output.paths_file else nullcontext() as file:
        study = source.load_study()
        with _print_partial_result(output.output_format), run.open_resources() as keywords:
            result = solve(study, **keywords)
        class_count = len(result.classes)
        for class_id in output.explain:
            if not 1 <= class_id <= class_count:
                raise InputError(
                    f"--explain {class_id}: give a path class from 1 to {class_count}."
                )
        if file:
            write_csv(result.paths, file)
    _print_solver_result(output.output_format, result, output.explain)


@contextmanager
def _print_partial_result(output_format: str) -> Iterator[None]:
    from netstrata.solvers.interruption import Interrupted

    try:
        yield
    except Interrupted as interruption:
        _print_solver_result(output_format, interruption.partial, ())
        raise


def _print_solver_result(output_format: str, result: "Result", class_ids: Sequence[int]) -> None:
    from netstrata.cli.output import print_omitted_notes, print_result
    from netstrata.results.metrics import replace_nan_with_none
    from netstrata.results.rendering import render_result

    def build_document() -> dict[str, Any]:
        document = result.to_dict()
        for class_id in class_ids:
            elements = result.breakdown(class_id=class_id).to_dict("records")
            document["classes"][class_id - 1]["elements"] = replace_nan_with_none(elements)
        return document

    def build_rows() -> "pd.DataFrame":
        return result.with_network().assign(example=lambda rows: rows["example"].map(" > ".join))

    print_result(
        output_format, lambda: render_result(result, class_ids), build_document, build_rows
    )
    print_omitted_notes(output_format, result.assumptions, result.run.note)
