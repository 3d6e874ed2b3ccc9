"""CPU time of this process and of its child processes."""

import os
import platform
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

EXECUTABLE = Path(sysconfig.get_path("scripts")) / "netstrata"
MACHINE = f"Python {sys.version.split()[0]} on {platform.machine()}, {os.cpu_count()} cores"


class CommandRun(NamedTuple):
    """The resource usage and standard output of one command."""

    cpu_seconds: float
    wall_seconds: float
    peak_gigabytes: float
    stdout: str


def get_cpu_seconds():
    """Return the CPU seconds of this process and its terminated children."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def time_call(function):
    """Call `function`, and return its result and its CPU seconds."""
    start = get_cpu_seconds()
    return function(), get_cpu_seconds() - start


def measure_throughput(function, repeats):
    """Return the median rate, over `repeats` calls, of the message-hops that `function` returns."""
    return median(hops / seconds for hops, seconds in map(time_call, [function] * repeats))


def run_command(*arguments, executable=EXECUTABLE, **options):
    """Run the command line, and return its `CommandRun`.

    Args:
        *arguments: The subcommand and its arguments.
        executable: The `netstrata` script. Default: that of this installation.
        **options: Passed as flags, with `-` for `_`.
    """
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = [str(executable), *map(str, arguments), *flags]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Exit code {os.waitstatus_to_exitcode(status)} from {command}")
    wall_seconds = time.perf_counter() - start
    gigabytes = usage.ru_maxrss * 1024 / 1e9
    return CommandRun(usage.ru_utime + usage.ru_stime, wall_seconds, gigabytes, stdout)


def print_row(*cells):
    """Print `cells` as a row of a Markdown table."""
    print("|", *(f"{cell} |" for cell in cells), flush=True)


def print_header(*titles):
    """Start a Markdown table with these column `titles`."""
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")
