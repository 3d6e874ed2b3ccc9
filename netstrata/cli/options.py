"""The options that several commands share. An omitted one takes the Python function's default."""

import functools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click import option

from netstrata.cli.run_settings import RunSettings
from netstrata.cli.study_source import StudySource

type Callback = Callable[..., Any]
type Decorator = Callable[[Callback], Callback]


def combine_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that applies the option `decorators` in their order in the help."""
    return lambda callback: functools.reduce(lambda f, add: add(f), decorators[::-1], callback)


def group_options(name: str, build_argument: Callback, *decorators: Decorator) -> Decorator:
    """Pass several options to a command as one argument.

    Args:
        name: The command's parameter.
        build_argument: Builds its value from the options that were given, as keywords.
        *decorators: The options.
    """
    add_options = combine_options(*decorators)
    keys = [parameter.name for parameter in click.command()(add_options(lambda: None)).params]

    def wrap_callback(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def call_callback(**arguments: Any) -> Any:
            given = {
                key: value for key in keys if key and (value := arguments.pop(key)) is not None
            }
            return callback(**arguments, **{name: build_argument(**given)})

        return add_options(call_callback)

    return wrap_callback


def group_run_options(*decorators: Decorator) -> Decorator:
    """Pass the option `decorators` to a command as `run`, a `RunSettings`."""

    def build_settings(
        scheduler: str | None = None, scheduler_file: Path | None = None, **keywords: Any
    ) -> RunSettings:
        return RunSettings(keywords, scheduler, scheduler_file)

    return group_options("run", build_settings, *decorators)


def build_choice_option(flag: str, choices: str, text: str) -> Decorator:
    """Return the option `flag` with the help `text`. The first of `choices` is the default."""
    words = choices.split()
    return option(flag, type=click.Choice(words), help=f"{text} [default: {words[0]}]")


def _parse_block_count(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    """Other text than an integer is left for the Python function to validate."""
    with suppress(ValueError):  # more digits than `int` converts
        if text and text.isdecimal():
            return int(text)
    return text


def build_block_options(text: str) -> Decorator:
    """Return `--blocks` with the help `text`, and `--sync`."""
    return combine_options(
        option("--blocks", metavar="N|auto", callback=_parse_block_count, help=text),
        build_choice_option("--sync", "auto conservative optimistic", "How blocks synchronize."),
    )


SOURCE = group_options(
    "source",
    lambda network, **keywords: StudySource(network, keywords),
    click.argument("network"),
    option("--nodes", metavar="FILE", help="A table of nodes, for a table of links."),
    option("--demands", metavar="FILE|gravity|uniform", help="The traffic matrix."),
    option("--capacity", metavar="RATE", help='For links that have none, such as "10 Gb/s".'),
    option("--delay", metavar="TIME", help="For links that have none. [default: 5 us/km]"),
    option("--load", metavar="FRACTION", help="Scale the demands to this peak utilization."),
    option(
        "--buffer", metavar="SIZE", help='For links that have none: packets, "512 kB" or "10 ms".'
    ),
    build_choice_option("--routing", "shortest ecmp", "One shortest path, or an even split."),
    option("--both-ways", is_flag=True, help="Add each demand's reverse."),
    option(
        "--size", metavar="SIZES", help="imix, exponential:BYTES or fixed:BYTES. [default: imix]"
    ),
    option(
        "--column",
        metavar="FIELD=TITLE",
        multiple=True,
        callback=lambda _, __, entries: entries or None,
        help="The column or attribute that gives a field; FIELD= for none. Repeatable.",
    ),
    option("--rate-unit", metavar="UNIT", help="Of capacities and rates that name none."),
    option("--delay-unit", metavar="UNIT", help="Of delays that name none."),
    option("--length-unit", metavar="UNIT", help="Of lengths that name none."),
    option(
        "--direction",
        type=click.Choice(["one-way", "two-way"]),
        help="Of links that have none. [default: from the file]",
    ),
    option("--encoding", metavar="NAME", help="Of text files, such as cp1250. [default: detected]"),
)
FORMAT = option(
    "--format",
    "output_format",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    show_default=True,
    help="The output format.",
)
WORKERS = combine_options(
    option("--workers", type=int, help="Threads on this machine. [default: all cores]"),
    option(
        "--scheduler",
        metavar="ADDRESS",
        help="Use this Dask cluster. [default: DASK_SCHEDULER_ADDRESS, if set]",
    ),
    option("--scheduler-file", type=Path, metavar="FILE", help="Use the cluster named in it."),
)
RUN = combine_options(
    option(
        "--precision",
        type=float,
        help="Of the mean net of propagation; 3 times this for a path class. [default: 0.01]",
    ),
    option("--confidence", type=float, help="The level of the intervals. [default: 0.95]"),
    option("--max-work", type=float, help="The budget in packet-hops. [default: 2e9]"),
    option("--max-time", metavar="TIME", help="The budget in seconds."),
    build_choice_option("--weight", "messages paths", "What counts equally in an average."),
    option("--theta", type=float, help="The relative width of a rank. [default: 0.05]"),
    option("--epsilon", type=float, help="The relative width of a path class. [default: 0.1]"),
    option("--max-classes", type=int, help="The maximum number of path classes. [default: 40]"),
    option("--resample-sizes", is_flag=True, help="Redraw sizes at each link, as Kleinrock does."),
    option("--seed", type=int, help="The numbers depend on it alone. [default: 0]"),
    WORKERS,
    option("--checkpoint", type=Path, metavar="DIR", help="Keep finished tasks here, to resume."),
)
METHOD = combine_options(
    build_choice_option("--background", "feeders poisson", "A channel's cross-traffic model."),
    option(
        "--pilot/--no-pilot",
        default=None,
        help="Correct the channels by a short whole-network run. [default: on]",
    ),
)
DEADLINE = option("--deadline", metavar="TIME", help='Report the fraction in time, as for "5 ms".')
PERCENTILE = option(
    "--percentile",
    "percentiles",
    type=float,
    multiple=True,
    metavar="P",
    help="Add this percentile of delay, from 0.1 to 99.99999. Repeatable.",
)
