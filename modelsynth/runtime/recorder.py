"""Buffered recording of steps in the model database."""

import sqlite3
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

from modelsynth.runtime.processes import Element
from modelsynth.storage.database import Database, encode_value
from modelsynth.values import Value

# Seconds of work that a killed run can lose. A commit per step would wait for the disk each time.
_FLUSH_INTERVAL = 0.25
_ROWS_PER_INSERT = 300


class Recorder:
    """Commits complete steps in order, so that the database always holds a prefix of the run."""

    def __init__(
        self, database: Database, last_step: int, progress: Callable[[float], None] | None
    ) -> None:
        self._database = database
        self.last_step = last_step
        self._progress = progress
        self._reset_buffers()

    def record_step(
        self,
        time: float,
        phase: str,
        changes: dict[int, Value],
        entered_elements: Iterable[Element] = (),
    ) -> None:
        """Buffer one step, and flush if the flush interval has elapsed.

        Args:
            time: Simulation time at the end of the step.
            phase: "start", "slow", "fast" or "switch".
            changes: New values by slot.
            entered_elements: The targets of the step's switches. Default: none.
        """
        step = self.last_step = self.last_step + 1
        for slot in changes:
            self._changes += step, slot, encode_value(changes[slot])
        for element in entered_elements:
            self._switches += step, element.process.index, element.program.name
        self._steps += step, time, phase
        if monotonic() > self._next_flush_time:
            self.flush_steps()

    def flush_steps(self) -> None:
        """Commit the buffered steps, and call the progress callback."""
        tables = {"steps": self._steps, "changes": self._changes, "switches": self._switches}
        self._reset_buffers()
        if not tables["steps"]:
            return
        last_step, time, _ = tables["steps"][-3:]
        with self._database.open_transaction() as connection:
            for table, cells in tables.items():
                while cells and cells[-3] > last_step:  # rows of a step that Ctrl-C interrupted
                    del cells[-3:]
                _insert_rows(connection, table, cells)
        self._next_flush_time = monotonic() + _FLUSH_INTERVAL
        if self._progress:
            self._progress(time)

    def _reset_buffers(self) -> None:
        # Each buffer is a flat list of three-column rows. `_steps` is reset first, so that an
        # interrupt here cannot leave steps without their changes.
        self._steps: list[Any] = []
        self._changes: list[Any] = []
        self._switches: list[Any] = []
        self._next_flush_time = monotonic() + _FLUSH_INTERVAL


def _insert_rows(connection: sqlite3.Connection, table: str, cells: list[object]) -> None:
    """Insert three-column rows in batches: a statement per row would dominate the run time."""
    for start in range(0, len(cells), 3 * _ROWS_PER_INSERT):
        batch = cells[start : start + 3 * _ROWS_PER_INSERT]
        placeholders = ",".join(["(?,?,?)"] * (len(batch) // 3))
        connection.execute(f"INSERT INTO {table} VALUES {placeholders}", batch)
