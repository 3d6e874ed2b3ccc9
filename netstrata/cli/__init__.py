"""The command line. Slow imports are inside the commands, so that `--help` is fast."""

import os

import click

from netstrata.cli.commands import design, model, partition, solvers, study
from netstrata.cli.os_errors import OSErrorHandlingGroup


@click.group(
    cls=OSErrorHandlingGroup,
    commands=[
        *(solvers.estimate, solvers.simulate, solvers.validate, study.describe, study.convert),
        *(design.compare, design.sweep, design.headroom, design.failures, design.size),
        *(design.report, partition.partition, model.model),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="netstrata")
def main() -> None:
    """Delay and loss on every path of a packet network, with confidence intervals.

    NETWORK is a study file, a table of links (CSV, TSV, xlsx), an SNDlib, GraphML, GML, REPETITA
    or pyNTM file, or a TopoHub name such as sndlib/germany50.
    """
    # The matrices are small, and idle BLAS threads spin. Only `model` runs users' own code.
    if click.get_current_context().invoked_subcommand != "model":
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
