"""The reader of study files: JSON, TOML, or a dict of the same shape."""

import json
import tomllib
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from netstrata.common.errors import InputError
from netstrata.common.text import TRUNCATED_FILE_HINT, normalize_name, quote_value
from netstrata.io import schema
from netstrata.io.raw_study import RawDemands, RawStudy, RawValue
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.tables.sources import read_table
from netstrata.io.readers.text import as_path

type Document = Mapping[str, Any]


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the key {key!r} appears twice in {quote_value(record)}. Keep one.")
    return record


_PARSERS: dict[str, Callable[[str], object]] = {
    ".json": json.JSONDecoder(object_pairs_hook=_reject_duplicate_keys).decode,
    ".toml": tomllib.loads,
}
SUFFIXES = tuple(_PARSERS)


def read_demands(path: Path, context: ReadContext) -> RawDemands:
    """Read the demands and traffic classes at `path`, which may be a complete study file."""
    document = parse_document(path, context)
    schema.DEMAND_FILE.check_keys(document, str(path))
    return extract_demands(document, str(path), context, path.parent)


def list_referenced_tables(path: Path, encoding: str | None = None) -> list[Path]:
    """List the table files that the study file at `path`, in `encoding` if given, references."""
    context = ReadContext(encoding=encoding)
    document = parse_document(path, context) if path.suffix.lower() in SUFFIXES else {}
    names = (document.get(key) for key in ("nodes", "links", "demands"))
    return [path.parent / as_path(name) for name in names if isinstance(name, str)]


def extract_study(
    document: Document, origin: str, context: ReadContext, directory: Path = Path()
) -> RawStudy:
    """Extract the study from a document, and read the tables that it references.

    Args:
        document: The parsed study file.
        origin: The input's name.
        context: The reading options.
        directory: The base of the tables' relative paths. Default: the working directory.
    """
    schema.STUDY.check_keys(document, origin)
    name = document.get("name", origin)
    directed = document.get("directed", False)
    if not isinstance(name, str):
        raise InputError(f"{origin}: name {quote_value(name)} is not text. Put it in quotes.")
    if not isinstance(directed, bool):
        raise InputError(
            f"{origin}: directed is {quote_value(directed)}. Write true or false, unquoted."
        )
    nodes = read_table(document.get("nodes", []), "nodes", origin, context, directory)
    links = read_table(document["links"], "links", origin, context, directory)
    demands = extract_demands(document, origin, context, directory)
    return RawStudy(
        name,
        nodes,
        links,
        demands,
        directed=None if links.titles and "directed" not in document else directed,
        routing=document.get("routing"),
        link_defaults=RawValue(document.get("link_defaults", {}), f"{origin}: link_defaults"),
    )


def extract_demands(
    document: Document, origin: str, context: ReadContext, directory: Path = Path()
) -> RawDemands:
    """Extract the demands and traffic classes from a document.

    Args:
        document: The parsed study file.
        origin: The input's name.
        context: The reading options.
        directory: The base of the tables' relative paths. Default: the working directory.
    """
    traffic = document.get("traffic", {})
    if not isinstance(traffic, Mapping):
        raise InputError(
            f"{origin}: traffic must map names to records, not be {quote_value(traffic)}."
        )
    traffic_classes = {
        normalize_name(name): RawValue(record, f"{origin}: traffic.{name}")
        for name, record in traffic.items()
    }
    table = read_table(document.get("demands", []), "demands", origin, context, directory)
    return RawDemands(table, traffic_classes)


def parse_document(path: Path, context: ReadContext | None = None) -> Document:
    """Parse the file at `path`, whose suffix is one of `SUFFIXES`, under `context` if given."""
    text = (context or ReadContext()).read_text(path, prefers_utf8=True)
    try:
        document = _PARSERS[path.suffix.lower()](text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: not valid {path.suffix[1:].upper()}: {error}. {TRUNCATED_FILE_HINT}"
        ) from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: the file must hold one record with keys, such as 'demands'.")
    return document
