"""`compare`, `sweep`, `headroom`, `failures`, `size` and `report`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

import netstrata
from netstrata.cli.base_command import BaseCommand
from netstrata.cli.edit_options import EDITS, StudyEdits
from netstrata.cli.options import (
    DEADLINE,
    FORMAT,
    METHOD,
    PERCENTILE,
    RUN,
    SOURCE,
    build_choice_option,
    combine_options,
    group_run_options,
)
from netstrata.cli.run_settings import RunSettings
from netstrata.cli.study_source import StudySource
from netstrata.common.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from netstrata.network.study import Study

_TARGET = combine_options(
    option("--mean", metavar="TIME", help='Target: the maximum mean delay, such as "2 ms".'),
    option("--p99", metavar="TIME", help="Target: the maximum 99th percentile."),
    option("--loss", metavar="FRACTION", help="Target: the maximum loss, such as 0.1%."),
    option("--every-path", is_flag=True, help="Apply the target to each demand."),
    option("--traffic", metavar="NAME", help="Apply the target to this traffic class only."),
    option(
        "--max-load",
        metavar="FRACTION",
        help="The highest utilization to try. [default: 0.99, or 2 at a finite buffer]",
    ),
)


@click.command(cls=BaseCommand)
@SOURCE
@click.argument("other", required=False)
@FORMAT
@EDITS
@group_run_options(PERCENTILE, DEADLINE, RUN, METHOD)
def compare(
    source: StudySource, other: str | None, output_format: str, edits: StudyEdits, run: RunSettings
) -> None:
    """Show what changes from NETWORK to OTHER, or to NETWORK with some edits.

    --load scales both by the factor that brings NETWORK to that peak utilization.
    """
    if not other and edits.is_empty:
        raise InputError("Give a second network, or an edit such as --set-capacity A B x1.1.")
    before = source.load_study()
    after = edits.apply_to(source.load_counterpart(other, before) if other else before)
    with run.open_resources() as keywords:
        result = netstrata.compare(before, after, **keywords)
    _print_design_result(output_format, result, result.with_network)


@click.command(cls=BaseCommand)
@SOURCE
@click.argument("setting")
@click.argument("values", nargs=-1, required=True)
@FORMAT
@group_run_options(PERCENTILE, DEADLINE, RUN, METHOD)
def sweep(
    source: StudySource, setting: str, values: Sequence[str], output_format: str, run: RunSettings
) -> None:
    """Estimate at each of the VALUES of a SETTING.

    SETTING is load, growth, capacity, delay, buffer, discipline, routing, size or burst. A value
    such as 0.5:0.9:0.1 is a range: start, stop and step.
    """
    expanded_values = [value for text in values for value in _expand_range(text)]
    study = source.load_study()
    with run.open_resources() as keywords:
        result = netstrata.sweep(study, setting, expanded_values, **keywords)
    _print_design_result(output_format, result, lambda: result.points)


@click.command(cls=BaseCommand)
@SOURCE
@FORMAT
@group_run_options(_TARGET, RUN, METHOD)
def headroom(source: StudySource, output_format: str, run: RunSettings) -> None:
    """Find the largest growth that still meets a target."""
    study = source.load_study()
    with run.open_resources() as keywords:
        result = netstrata.headroom(study, **keywords)
    _print_design_result(output_format, result, lambda: result.trials)


@click.command(cls=BaseCommand)
@SOURCE
@FORMAT
@option("--groups", type=Path, metavar="FILE", help="Fail these named groups: a JSON or TOML file.")
@group_run_options(
    build_choice_option("--of", "links nodes", "What fails, one at a time."),
    option("--detail", type=int, help="Estimate this many of the worst in full. [default: 3]"),
    RUN,
    METHOD,
)
def failures(
    source: StudySource, output_format: str, groups: Path | None, run: RunSettings
) -> None:
    """Fail each link, node or group, reroute, and rank the failures."""
    from netstrata.io.readers import study_file

    study = source.load_study()
    if groups and groups.suffix.lower() not in study_file.SUFFIXES:
        raise InputError(f"--groups {groups}: give a .json or .toml file.")
    members: Any = study_file.parse_document(groups) if groups else None
    with run.open_resources() as keywords:
        result = netstrata.failures(study, groups=members, **keywords)
    _print_design_result(output_format, result, lambda: result.scenarios)


@click.command(cls=BaseCommand)
@SOURCE
@FORMAT
@option("-o", "--output", type=Path, metavar="FILE", help="Save the design as a study file.")
@group_run_options(
    option(
        "--module",
        "modules",
        nargs=2,
        multiple=True,
        required=True,
        metavar="RATE PRICE",
        help='An available capacity, and its price: 4, or "4 + 0.01/km". Repeatable.',
    ),
    option("--per-link", type=int, help="The maximum modules on one link. [default: 1]"),
    option("--keep", is_flag=True, help="A link may keep its capacity, at no cost."),
    _TARGET,
    RUN,
    METHOD,
)
def size(source: StudySource, output_format: str, output: Path | None, run: RunSettings) -> None:
    """Choose the cheapest capacities that meet a target."""
    from netstrata.common.atomic_files import open_atomically
    from netstrata.io.serialization import SERIALIZERS, build_study_document

    if output and output.suffix.lower() not in SERIALIZERS:
        raise InputError(f"Cannot write {output}: end a study file's name with .json or .toml.")
    source.require_distinct_output(output)
    with open_atomically(output) if output else nullcontext() as file:
        study = _load_unsized_study(source, run)
        with run.open_resources() as keywords:
            result = netstrata.size(study, **keywords)
        if file and output:
            file.write(SERIALIZERS[output.suffix.lower()](build_study_document(result.study)))
    _print_design_result(output_format, result, lambda: result.links)


@click.command(cls=BaseCommand)
@SOURCE
@FORMAT
@option("-o", "--output", type=Path, required=True, metavar="FILE.html", help="The page to write.")
@group_run_options(
    option("--failures", type=int, help="Fail this many of the busiest links. [default: 100]"),
    option("--validate", is_flag=True, help="Check the estimate against the whole network."),
    _TARGET,
    DEADLINE,
    RUN,
    METHOD,
)
def report(source: StudySource, output_format: str, output: Path, run: RunSettings) -> None:
    """Write one self-contained page of findings and plots."""
    from netstrata.cli.output import print_notice

    source.require_distinct_output(output)
    study = source.load_study()
    with run.open_resources() as keywords:
        result = netstrata.report(study, output, **keywords)
    _print_design_result(output_format, result, lambda: result.findings)
    print_notice(f"Wrote {output}.")


def _print_design_result(
    output_format: str, result: Any, build_rows: Callable[[], "pd.DataFrame"]
) -> None:
    from netstrata.cli.output import print_omitted_notes, print_result

    print_result(output_format, result.build_view, result.to_dict, build_rows)
    print_omitted_notes(output_format, result.assumptions, result.run.note)


def _load_unsized_study(source: StudySource, run: RunSettings) -> "Study":
    """The source needs no capacities, unless they are kept or set the scale of the demands."""
    is_scaled = source.keywords.keys() & {"load", "capacity"} or source.has_generated_demands
    if run.keywords["keep"] or is_scaled:
        return source.load_study()
    placeholder, _ = run.keywords["modules"][-1]
    study = netstrata.load(source.network, capacity=placeholder, **source.keywords)
    notes = [
        note for note in study.assumptions if not note.startswith(("Capacity", "The capacity"))
    ]
    return replace(study, assumptions=tuple(notes))


def _expand_range(text: str) -> list[str]:
    """Return the values of a range `start:stop:step`, or else `text` itself."""
    import numpy as np

    from netstrata.common import units
    from netstrata.design.parameter_sweep import MAX_SWEEP_VALUES
    from netstrata.io.schema import NumericField

    if text.count(":") != 2:
        return [text]
    field = NumericField(units.DIMENSIONLESS)
    start, stop, step = (
        field.parse_value(part, f"In the range {text},") for part in text.split(":")
    )
    if not (step and 0 <= (stop - start) / step < MAX_SWEEP_VALUES):
        raise InputError(
            f"The range {text} must rise from its start to its stop in under "
            f"{MAX_SWEEP_VALUES:,} steps, as 0.5:0.9:0.1 does."
        )
    return [f"{value:.12g}" for value in np.arange(start, stop + step * 1e-6, step)]
