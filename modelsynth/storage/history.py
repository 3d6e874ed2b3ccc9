"""Queries of the steps in a model database."""

import functools
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from modelsynth.errors import ModelError, suggest_name
from modelsynth.storage.database import Database, decode_value
from modelsynth.values import Value

_MAX_FRAME_CELLS = 100_000_000


class History:
    """The steps that a database held when this object was created.

    Attributes:
        steps: Number of steps, without the initial values.
        time: Time at the end of the last step, in model time units.
    """

    steps: int
    time: float

    def __init__(self, database: Database, final_values: list[Value] | None = None) -> None:
        self._database = database
        self._final_values = final_values
        with database.open_transaction() as connection:
            cursor = connection.execute("SELECT id, time FROM steps ORDER BY id DESC LIMIT 1")
            self.steps, self.time = cursor.fetchone()
            cursor = connection.execute("SELECT name FROM characteristics ORDER BY id")
            self._names: list[str] = [name for (name,) in cursor]

    def __repr__(self) -> str:
        return f"<History: {len(self._names)} characteristics, {self.steps} steps to {self.time:g}>"

    @functools.cached_property
    def characteristics(self) -> dict[str, Value]:
        """The final values, by full name."""
        if self._final_values is not None:
            return dict(zip(self._names, self._final_values, strict=True))
        query = "characteristic, value FROM changes WHERE step <= ? ORDER BY step"
        cells = dict(self._select_rows(query))
        return {name: decode_value(cells[slot]) for slot, name in enumerate(self._names)}

    def to_dict(self) -> dict[str, Any]:
        """Return `time` and `characteristics` for JSON, with None for non-finite numbers."""
        values = {name: _replace_non_finite(value) for name, value in self.characteristics.items()}
        return {"time": self.time, "characteristics": values}

    def frame(self, *names: str) -> pd.DataFrame:
        """Return a row per step, with `time` and a column per characteristic.

        Args:
            *names: Full names, in which `*` is a wildcard, as in `links[*].up`. Default: all.

        Raises:
            ModelError: If a name matches nothing, or the result exceeds 100 million cells.
        """
        slots = self._match_slots(names) if names else list(range(len(self._names)))
        if len(slots) * (self.steps + 1) > _MAX_FRAME_CELLS:
            raise ModelError(
                f"{len(slots):,} characteristics at {self.steps:,} steps exceed the limit of "
                f"{_MAX_FRAME_CELLS:,} cells. Pass fewer names to History.frame."
            )
        changes: dict[int, dict[int, Value]] = {slot: {} for slot in slots}
        for slot, step, cell in self._select_rows(
            "characteristic, step, value FROM changes WHERE step <= ?"
            " AND characteristic IN (SELECT value FROM json_each(?)) ORDER BY step",
            json.dumps(slots),
        ):
            changes[slot][step] = decode_value(cell)
        times = [time for (time,) in self._select_rows("time FROM steps WHERE id <= ? ORDER BY id")]
        columns = {self._names[slot]: _fill_forward(changes[slot], len(times)) for slot in slots}
        return pd.DataFrame({"time": times} | columns).rename_axis("step")

    def switches(self) -> pd.DataFrame:
        """Return a row per entry into an element: `step`, `time`, `process` and `element`."""
        rows = self._select_rows(
            "step, time, name, element FROM switches JOIN steps ON steps.id = step"
            " JOIN processes ON processes.id = process WHERE step <= ? ORDER BY step, process"
        )
        return pd.DataFrame(rows, columns=["step", "time", "process", "element"])

    def _select_rows(self, query: str, *parameters: object) -> Iterator[Any]:
        """Run a SELECT whose first placeholder is the last step."""
        with self._database.open_transaction() as connection:
            yield from connection.execute(f"SELECT {query}", (self.steps, *parameters))

    def _match_slots(self, patterns: tuple[str, ...]) -> list[int]:
        slots: dict[int, None] = {}
        for pattern in patterns:
            regex = re.compile(".*".join(map(re.escape, pattern.split("*"))))
            matches = [slot for slot, name in enumerate(self._names) if regex.fullmatch(name)]
            if not matches:
                hint = suggest_name(
                    pattern, self._names, "Give a full name, or use the wildcard *."
                )
                raise ModelError(f"The model has no characteristic {pattern!r}. {hint}")
            slots |= dict.fromkeys(matches)
        return list(slots)


def read(database: str | os.PathLike[str]) -> History:
    """Open a stored run, which may be finished, killed or in progress.

    Args:
        database: Path of the database. Neither the model file nor the methods are needed.
    """
    return History(Database(Path(database).expanduser(), create=False))


def _fill_forward(values_by_step: dict[int, Value], row_count: int) -> np.ndarray:
    run_lengths = np.diff([*values_by_step, row_count])
    return pd.Series(list(values_by_step.values())).to_numpy().repeat(run_lengths)


def _replace_non_finite(value: Value) -> Any:
    if isinstance(value, tuple):
        return list(map(_replace_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
