"""What every command shares: notices on stderr, and exit codes for errors."""

import atexit
import gc
from typing import Any

import click

from netstrata.cli.flags import convert_keywords_to_flags
from netstrata.common.errors import InputError

_EXIT_INVALID_INPUT = 2
_EXIT_INTERRUPTED = 130


class BaseCommand(click.Command):
    """A command that reports invalid input in one message, and Ctrl-C without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        # Searching the libraries' long-lived objects for garbage would take a sixth of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        from netstrata.cli.output import forward_log_records, print_notice
        from netstrata.common.jit import notify_on_compile

        compile_notice = "Compiling. This happens on the first run only."
        try:
            with forward_log_records(), notify_on_compile(lambda: print_notice(compile_notice)):
                return super().invoke(ctx)
        except InputError as error:
            print_notice(f"Error: {convert_keywords_to_flags(str(error))}")
            ctx.exit(_EXIT_INVALID_INPUT)
        except KeyboardInterrupt:
            print_notice("Interrupted.")
            ctx.exit(_EXIT_INTERRUPTED)
