"""Writing study files, from a study or from any source that `load` reads."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

from netstrata.common.atomic_files import open_atomically
from netstrata.common.errors import InputError
from netstrata.io.assembly import columns
from netstrata.io.assembly.study import LoadOptions, assemble_study
from netstrata.io.readers.context import READ_KEYWORDS, ReadContext
from netstrata.io.readers.dispatch import read_network
from netstrata.io.readers.text import as_path
from netstrata.io.serialization import SERIALIZERS, Record, build_study_document
from netstrata.network.study import Study


def save(study: Study, path: str | PathLike[str]) -> None:
    """Write `study` to `path` (.json or .toml) as a file that loads back to the same study."""
    serialize = _get_serializer(as_path(path))
    with open_atomically(as_path(path)) as file:
        file.write(serialize(build_study_document(study)))


def convert_source(
    source: object, path: Path, nodes: object = None, **options: Any
) -> tuple[str, ...]:
    """Write a source as a study file, and return the assumptions.

    Unlike a study, the file may lack demands and capacities, and it keeps the nodes' masses.

    Args:
        source: As in `load`.
        path: The output file, ending in .json or .toml.
        nodes: As in `load`.
        **options: The other keywords of `load`.
    """
    serialize = _get_serializer(path)
    context = ReadContext(**{key: options.pop(key, None) for key in READ_KEYWORDS})
    with open_atomically(path) as file:
        raw_study = read_network(source, nodes, context)
        study = assemble_study(raw_study, LoadOptions(**options), context, allow_missing=True)
        mass = columns.parse_numbers(raw_study.nodes, "mass") if len(raw_study.nodes) else None
        file.write(serialize(build_study_document(study, mass)))
    return study.assumptions


def _get_serializer(path: Path) -> Callable[[Record], str]:
    if path.suffix.lower() not in SERIALIZERS:
        raise InputError(f"Cannot write {path}: end a study file's name with .json or .toml.")
    return SERIALIZERS[path.suffix.lower()]
