"""`partition`."""

from contextlib import nullcontext
from pathlib import Path

import click

import netstrata
from netstrata.cli import options
from netstrata.cli.base_command import BaseCommand
from netstrata.cli.run_settings import RunSettings
from netstrata.cli.study_source import StudySource
from netstrata.common.errors import InputError

_IMAGE_SUFFIXES = (".png", ".svg", ".pdf")


@click.command(cls=BaseCommand)
@options.SOURCE
@options.FORMAT
@click.option("--plot", type=Path, metavar="FILE.png|svg|pdf", help="Draw the dendrogram and map.")
@options.group_run_options(
    options.build_block_options("The blocks of the balanced cut. [default: auto]"), options.WORKERS
)
def partition(source: StudySource, output_format: str, plot: Path | None, run: RunSettings) -> None:
    """Propose blocks for simulate --blocks, with their speed-ups on the given workers."""
    from netstrata.cli.output import print_omitted_notes, print_result
    from netstrata.common.atomic_files import open_atomically

    if plot and plot.suffix.lower() not in _IMAGE_SUFFIXES:
        raise InputError(f"--plot {plot}: end the name with {' or '.join(_IMAGE_SUFFIXES)}.")
    source.require_distinct_output(plot)
    with open_atomically(plot) if plot else nullcontext() as file:
        study = source.load_study()
        with run.open_resources(has_progress=False) as keywords:
            result = netstrata.partition(study, **keywords)
        if file and plot:
            from matplotlib.figure import Figure

            figure = Figure((14, 6), layout="constrained")
            result.plot_dendrogram(ax=figure.add_subplot(1, 2, 1))
            result.plot_map(ax=figure.add_subplot(1, 2, 2))
            figure.savefig(file.buffer, format=plot.suffix.lower()[1:], dpi=130)
    print_result(output_format, result.build_view, result.to_dict, lambda: result.table)
    print_omitted_notes(output_format, [*result.assumptions, result.verdict])
