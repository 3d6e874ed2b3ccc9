"""The options of a run, and the resources that they name."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netstrata.common.errors import InputError

# Seconds. A longer budget is as good as unlimited, and overflows when converted to message-hops.
_MAX_TIME_BUDGET = 1e18


@dataclass(frozen=True)
class RunSettings:
    """The `keywords` given for a solver, and the cluster that `scheduler` or its file names."""

    keywords: dict[str, Any]
    scheduler: str | None = None
    scheduler_file: Path | None = None

    @contextmanager
    def open_resources(self, *, has_progress: bool = True) -> Iterator[dict[str, Any]]:
        """Yield the solver's keywords, with a client and, if `has_progress`, a progress bar."""
        from netstrata.cli.output import show_progress_bar
        from netstrata.common import units
        from netstrata.execution.cluster.connection import connect_client, disconnect_client
        from netstrata.io.schema import NumericField

        keywords = dict(self.keywords)
        if "max_time" in keywords:
            field = NumericField(units.TIME, strict=True)
            seconds = field.parse_value(keywords["max_time"], "--max-time")
            keywords["max_time"] = min(seconds, _MAX_TIME_BUDGET)
        with ExitStack() as stack:
            if (address := self._resolve_scheduler_address()) is not None:
                keywords["client"] = connect_client(address)
                stack.callback(disconnect_client, keywords["client"])
            if has_progress:
                update_bar = stack.enter_context(show_progress_bar())
                # The margin keeps the clock running between rounds.
                keywords["progress"] = lambda number, done, planned: update_bar(
                    f"Round {number}", done, planned * 1.001
                )
            yield keywords

    def _resolve_scheduler_address(self) -> str | None:
        """An option that says where to run takes precedence over Dask's configuration."""
        import dask.config

        from netstrata.cli.output import print_notice
        from netstrata.execution.cluster import connection

        values = {
            "--workers": self.keywords.get("workers"),
            "--scheduler": self.scheduler,
            "--scheduler-file": self.scheduler_file,
        }
        flags = [flag for flag, value in values.items() if value is not None]
        if len(flags) > 1:
            raise InputError(f"Give {flags[0]} or {flags[1]}, not both.")
        if self.scheduler_file is not None:
            return connection.read_scheduler_file(self.scheduler_file)
        if self.scheduler is not None:
            return connection.resolve_scheduler_address(self.scheduler)
        address = dask.config.get("scheduler-address", None)
        if flags or not address:
            return None
        print_notice(
            f"Using the cluster at {address}, from DASK_SCHEDULER_ADDRESS or Dask's configuration."
        )
        return str(address)
