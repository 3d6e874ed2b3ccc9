"""`describe` and `convert`."""

from pathlib import Path

import click

import netstrata
from netstrata.cli.base_command import BaseCommand
from netstrata.cli.options import FORMAT, SOURCE
from netstrata.cli.study_source import StudySource


@click.command(cls=BaseCommand)
@SOURCE
@FORMAT
def describe(source: StudySource, output_format: str) -> None:
    """Show what was read and assumed, and the utilizations."""
    from netstrata.cli.output import print_result

    description = netstrata.describe(source.load_study())
    print_result(
        output_format, description.build_view, description.to_dict, lambda: description.links
    )


@click.command(cls=BaseCommand)
@SOURCE
@click.argument("output", type=Path)
def convert(source: StudySource, output: Path) -> None:
    """Write NETWORK as a study file, OUTPUT.json or OUTPUT.toml."""
    from netstrata.cli.output import print_notice
    from netstrata.study_files import convert_source

    source.require_distinct_output(output)
    for assumption in convert_source(source.network, output, **source.keywords):
        print_notice(assumption)
