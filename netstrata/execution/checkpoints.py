"""A content-addressed store of task results."""

import hashlib
import io
import os
import pickle
import tempfile
import zlib
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from netstrata.common.errors import InputError
from netstrata.execution.tasks import Task
from netstrata.execution.versions import get_versions

_NUMPY_CONSTRUCTORS = {"_frombuffer", "_reconstruct", "dtype", "ndarray", "scalar"}


def serialize_value(value: object) -> bytes:
    """Pickle and compress `value`. Histograms are sparse, and zlib's checksum detects damage."""
    return zlib.compress(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), 1)


def deserialize_value(serialized: bytes) -> Any:
    """Restore the value that `serialize_value` turned into `serialized`."""
    return pickle.loads(zlib.decompress(serialized))


def compute_content_keys(tasks: Iterable[Task[Any]]) -> list[str]:
    """Hash the class and the fields of each of `tasks`, with the package versions."""
    inputs = [(get_versions(), type(task), *task.field_values.values()) for task in tasks]
    distinct = {id(value): value for values in inputs for value in values}
    digests = {identity: _compute_digest(value) for identity, value in distinct.items()}
    return [
        hashlib.sha256(b"".join(digests[id(value)] for value in values)).hexdigest()
        for values in inputs
    ]


def _compute_digest(value: object) -> bytes:
    file = io.BytesIO()
    pickler = _ContentPickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # the memo would distinguish a shared object from two equal ones
    pickler.dump(value)
    return hashlib.sha256(file.getbuffer()).digest()


class _ContentPickler(pickle.Pickler):
    """Omits what differs between equal values: cached properties, strides and padding."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype.names:
                return list, ([(name, value[name]) for name in value.dtype.names],)
            content = value.tolist() if value.dtype.hasobject else value.tobytes()
            return list, ((value.dtype.str, value.shape, content),)
        if is_dataclass(value) and not isinstance(value, type):
            return type(value), tuple(getattr(value, field.name) for field in fields(value))
        return NotImplemented


class Checkpoint:
    """Serialized task results by content key, one file each in `directory`."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self._directory = Path(directory)
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._directory).close()
        except OSError as error:
            raise self._build_write_error(error) from None

    def read_entry(self, key: str) -> bytes | None:
        """Return the entry for `key`, or None if it is missing, corrupt or has another key."""
        try:
            stored_key, _, serialized = self._get_path(key).read_bytes().partition(b"\n")
            _RestrictedUnpickler(io.BytesIO(zlib.decompress(serialized))).load()
        except Exception:  # unpickling corrupt data can raise any exception
            return None
        return serialized if stored_key == key.encode() else None

    def __setitem__(self, key: str, serialized: bytes) -> None:
        try:
            self._get_path(key).write_bytes(key.encode() + b"\n" + serialized)
        except OSError as error:
            raise self._build_write_error(error) from None

    def _get_path(self, key: str) -> Path:
        return self._directory / f"{key}.task"

    def _build_write_error(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot write to the checkpoint directory {self._directory}: {error.strerror}. "
            "Set `checkpoint` to a writable directory."
        )


class _RestrictedUnpickler(pickle.Unpickler):
    """Constructs only arrays and netstrata's records, so that an entry cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy._core.") or module == "numpy":
            if name in _NUMPY_CONSTRUCTORS:
                return super().find_class(module, name)
        elif module.partition(".")[0] == "netstrata" and name.isidentifier():
            record_class = super().find_class(module, name)
            if is_dataclass(record_class) or hasattr(record_class, "_fields"):
                return record_class
        raise pickle.UnpicklingError(f"{module}.{name} is not allowed in a checkpoint entry")
