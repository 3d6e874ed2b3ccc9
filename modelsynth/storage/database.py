"""The schema of the model database, and its connection. docs/models.md describes the tables.

Every later version must read format 1, so a change that its readers cannot read needs a new number.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from modelsynth.errors import ModelError
from modelsynth.values import Value, convert_to_value

_FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"LCCD")
_LOCK_TIMEOUT = 60  # seconds
_TABLE_SCHEMAS = (
    "settings (name TEXT PRIMARY KEY, value NOT NULL)",
    "components (name TEXT PRIMARY KEY, definition TEXT NOT NULL)",
    "methods (name TEXT PRIMARY KEY, fingerprint TEXT NOT NULL)",
    "instances (name TEXT PRIMARY KEY, component TEXT NOT NULL)",
    "characteristics (id INTEGER PRIMARY KEY, name TEXT NOT NULL)",
    "processes (id INTEGER PRIMARY KEY, name TEXT NOT NULL)",
    "lists (id INTEGER PRIMARY KEY, members TEXT NOT NULL)",
    "wires (input TEXT PRIMARY KEY, source INTEGER NOT NULL)",
    "steps (id INTEGER PRIMARY KEY, time REAL NOT NULL, phase TEXT NOT NULL)",
    # `value` has no type, so that SQLite distinguishes 1 from 1.0.
    "changes (step INTEGER, characteristic INTEGER, value NOT NULL,"
    " PRIMARY KEY (step, characteristic))",
    "switches (step INTEGER, process INTEGER, element TEXT NOT NULL, PRIMARY KEY (step, process))",
)


class Database:
    """A connection to a model database. A file of another kind is rejected before any write.

    Args:
        path: The file, or None for a temporary database.
        create: Whether a missing or empty file is accepted as a new database.
    """

    def __init__(self, path: Path | None, *, create: bool) -> None:
        self.name = str(path or "the temporary database")
        if path and (path.exists() or not create) and not path.is_file():
            raise ModelError(f"{path}: no such file, or it is a directory. Check the path.")
        # A reader needs write access too, to roll back the transaction of a killed run.
        uri = f"{path.resolve().as_uri()}?mode={'rwc' if create else 'rw'}" if path else ""
        with self._translate_errors():
            self._connection = sqlite3.connect(
                uri, timeout=_LOCK_TIMEOUT, uri=True, isolation_level=None, check_same_thread=False
            )
        with self.open_transaction() as connection:
            (application_id,) = connection.execute("PRAGMA application_id").fetchone()
            (version,) = connection.execute("PRAGMA user_version").fetchone()
        self.is_new = create and (not path or path.stat().st_size == 0)
        if not self.is_new and (application_id != _APPLICATION_ID or version < 1):
            raise self._make_file_type_error()
        if version > _FORMAT_VERSION:
            raise ModelError(
                f"{path} has format {version}, but this version reads up to {_FORMAT_VERSION}. "
                "Upgrade netstrata to open it."
            )

    def __del__(self) -> None:
        if hasattr(self, "_connection"):
            self._connection.close()

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection. Commit at the end of the block, or roll back on an exception."""
        with self._translate_errors(), self._connection as connection:
            connection.execute("BEGIN")
            yield connection

    def _make_file_type_error(self) -> ModelError:
        return ModelError(f"{self.name} is not a model database. Give another path.")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.IntegrityError:
            raise ModelError(f"Another run is writing to {self.name}. Wait for it.") from None
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                raise self._make_file_type_error() from None
            raise ModelError(
                f"Cannot use {self.name}: {error}. Check the file, its directory and the disk."
            ) from None


def create_schema(connection: sqlite3.Connection) -> None:
    """Create the header fields and the empty tables in the open transaction of `connection`."""
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")
    for schema in _TABLE_SCHEMAS:
        connection.execute(f"CREATE TABLE {schema} WITHOUT ROWID")


def encode_value(value: Value) -> int | float | str:
    """Return `value` itself if it is a number that SQLite stores exactly, and otherwise JSON."""
    if (type(value) is float and value == value) or (type(value) is int and abs(value) < 2**63):
        return value
    return json.dumps(value, separators=(",", ":"))


def decode_value(cell: int | float | str) -> Value:
    """Return the value that `encode_value` stored as `cell`."""
    return convert_to_value(json.loads(cell)) if isinstance(cell, str) else cell
