"""Selection of a reader by a source's type, suffix or content."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from netstrata.common.errors import InputError
from netstrata.common.text import quote_value
from netstrata.io.raw_study import RawDemands, RawStudy
from netstrata.io.readers import (
    fat_tree,
    gml,
    networkx_graph,
    pyntm,
    repetita,
    sndlib_native,
    sndlib_xml,
    study_file,
)
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.graphml import parse_graphml
from netstrata.io.readers.node_ids import resolve_node_ids
from netstrata.io.readers.tables import delimited
from netstrata.io.readers.tables.sources import build_link_study, read_table, read_workbook
from netstrata.io.readers.text import as_path, read_bytes
from netstrata.io.readers.topohub_networks import read_topohub_network
from netstrata.io.readers.xml_file import parse_xml

type Reader[T] = Callable[[Path, ReadContext], T]

_MAX_SIGNATURE_OFFSET = 10_000  # characters
_LEGACY_XML_DECLARATION = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["'](?!utf)""", re.IGNORECASE)


def read_network(
    source: object, nodes: object = None, context: ReadContext | None = None
) -> RawStudy:
    """Read a network in any supported format.

    Args:
        source: Any source that `netstrata.load` accepts.
        nodes: A node table, for a source that lists no nodes. Default: None.
        context: The reading options. Default: none.
    """
    context = context or ReadContext()
    raw_study = _read_source(source, context)
    if nodes is not None:
        if len(raw_study.nodes):
            raise InputError(
                f"{raw_study.nodes.origin} lists its own nodes, which `nodes` would override. "
                "Edit them there, or in the study file that `netstrata convert` makes of it."
            )
        raw_study = replace(raw_study, nodes=read_table(nodes, "nodes", "`nodes`", context))
    return resolve_node_ids(raw_study)


def read_demands(source: object, context: ReadContext) -> RawDemands:
    """Read demands from `source` (a path, a DataFrame or a list of records) under `context`."""
    if not isinstance(source, str | os.PathLike):
        return _read_demand_table(source, context)
    path = as_path(source)
    if not path.suffix:
        raise InputError(
            f"`demands` {quote_value(str(source))} is unknown. Give gravity, uniform, or a file."
        )
    if path.suffix.lower() not in _DEMAND_READERS:
        raise _make_suffix_error(path, _DEMAND_READERS)
    return _DEMAND_READERS[path.suffix.lower()](path, context)


def _read_source(source: object, context: ReadContext) -> RawStudy:
    if isinstance(source, Mapping):
        return _read_document(source, "study", context, Path())
    if isinstance(source, pd.DataFrame):
        return build_link_study(read_table(source, "links", "DataFrame", context))
    if not isinstance(source, str | os.PathLike):
        return networkx_graph.read_graph(source, context)
    path = as_path(source)
    # Unlike Path.is_file, this accepts a name that is too long for a file.
    if path.suffix or os.path.isfile(path):  # noqa: PTH113
        return _read_network_file(path, context)
    name = path.as_posix()
    if name.startswith(fat_tree.PREFIX):
        return fat_tree.generate_fat_tree(name)
    return read_topohub_network(name, context)


def _read_network_file(path: Path, context: ReadContext) -> RawStudy:
    suffix = path.suffix.lower()
    if suffix in _NETWORK_READERS:
        return _NETWORK_READERS[suffix](path, context)
    if suffix in _DEMAND_READERS:
        raise InputError(
            f"{path}: this file holds only demands. Give a network, and this file as `demands`."
        )
    start = read_bytes(path)[:_MAX_SIGNATURE_OFFSET].decode(errors="ignore")
    if not any(signature.search(start) for signature in _PARSERS_BY_SIGNATURE):
        raise _make_suffix_error(path, _NETWORK_READERS)
    return _read_text_network(path, context)


def _make_suffix_error(path: Path, suffixes: Iterable[str]) -> InputError:
    return InputError(f"{path}: unknown type of file. Give one of: {', '.join(suffixes)}.")


def _read_document(
    document: study_file.Document, origin: str, context: ReadContext, directory: Path
) -> RawStudy:
    if networkx_graph.is_node_link_document(document):
        return networkx_graph.read_node_link_document(document, origin, context)
    return study_file.extract_study(document, origin, context, directory)


def _read_document_file(path: Path, context: ReadContext) -> RawStudy:
    return _read_document(study_file.parse_document(path, context), str(path), context, path.parent)


def _parse_by_signature(text: str, path: Path, context: ReadContext) -> RawStudy | None:
    for signature, parse_network in _PARSERS_BY_SIGNATURE.items():
        if signature.search(text, endpos=_MAX_SIGNATURE_OFFSET):
            return parse_network(text, str(path), context)
    return None


def _read_text_network(path: Path, context: ReadContext) -> RawStudy:
    text = context.read_text(path)
    if raw_study := _parse_by_signature(text, path, context):
        return raw_study
    if path.suffix.lower() in _PARSERS_BY_SUFFIX:
        return _PARSERS_BY_SUFFIX[path.suffix.lower()](text, str(path), context)
    return build_link_study(delimited.parse_table(text, "links", str(path), context))


def _read_text_demands(path: Path, context: ReadContext) -> RawDemands:
    text = context.read_text(path)
    if raw_study := _parse_by_signature(text, path, context):
        return raw_study.demands
    return RawDemands(delimited.parse_table(text, "demands", str(path), context))


def _read_demand_table(source: object, context: ReadContext) -> RawDemands:
    return RawDemands(read_table(source, "demands", "`demands`", context))


def _read_xml_network(path: Path, context: ReadContext) -> RawStudy:
    content = read_bytes(path)
    # An editor that saves a file as UTF-16 or Windows-1252 leaves its declaration unchanged.
    if context.encoding or not _LEGACY_XML_DECLARATION.match(content):
        return _parse_xml_network(context.read_text(path), str(path), context)
    return _parse_xml_network(content, str(path), context)


def _parse_xml_network(content: bytes | str, origin: str, context: ReadContext) -> RawStudy:
    root = parse_xml(content, origin)
    parsers = {"graphml": parse_graphml, "network": sndlib_xml.parse_network}
    if root.tag not in parsers:
        raise InputError(
            f"{origin}: the root element is {quote_value(root.tag)}. Give GraphML or SNDlib XML."
        )
    return parsers[root.tag](root, origin, context)


type _Parser = Callable[[str, str, ReadContext], RawStudy]

# These formats often have the suffix of another, so a file signature identifies them.
_PARSERS_BY_SIGNATURE: dict[re.Pattern[str], _Parser] = {
    sndlib_native.SIGNATURE: sndlib_native.parse_network,
    pyntm.SIGNATURE: pyntm.parse_network,
    re.compile(r"\A\s*<(?:\?xml|graphml)"): _parse_xml_network,
    gml.SIGNATURE: gml.parse_gml,
}
_PARSERS_BY_SUFFIX: dict[str, _Parser] = {".gml": gml.parse_gml, ".graph": repetita.parse_network}
_NETWORK_READERS: dict[str, Reader[RawStudy]] = {
    **dict.fromkeys(study_file.SUFFIXES, _read_document_file),
    **dict.fromkeys((*delimited.SUFFIXES, *_PARSERS_BY_SUFFIX), _read_text_network),
    ".xlsx": read_workbook,
    ".xml": _read_xml_network,
    ".graphml": _read_xml_network,
}
_DEMAND_READERS: dict[str, Reader[RawDemands]] = {
    **dict.fromkeys(study_file.SUFFIXES, study_file.read_demands),
    **dict.fromkeys(delimited.SUFFIXES, _read_text_demands),
    ".xlsx": _read_demand_table,
    ".xml": lambda path, context: _read_xml_network(path, context).demands,
    ".demands": repetita.read_demands,
}
