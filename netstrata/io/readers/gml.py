"""The GML reader. That of networkx rejects most of the Topology Zoo, and reorders the edges."""

import html
import re
from typing import Any

from netstrata.common.errors import InputError
from netstrata.common.text import TRUNCATED_FILE_HINT, quote_value
from netstrata.io.raw_study import RawStudy
from netstrata.io.readers import yed
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.graph_attributes import convert_graph_file

# A key may repeat within a block, so each has a list of values: text, or further blocks.
type Block = dict[str, list[Any]]

SIGNATURE = re.compile(r"^[ \t]*graph\s*\[", re.MULTILINE)
_LIST_MARKER = "_networkx_list_start"  # precedes the item of a list that has only one
_TOKEN = re.compile(r'"[^"]*"|#.*|[\[\]"]|[^\s\[\]"]+')
_ENTITY = re.compile(r"&#?\w+;")


def parse_gml(text: str, origin: str, context: ReadContext) -> RawStudy:
    """Parse the `text` of the GML file named `origin`, with the options in `context`."""
    document = _parse_blocks(text, origin)
    graphs = _get_blocks(document, "graph")
    if len(graphs) != 1:
        raise InputError(f"{origin}: the file has {len(graphs)} 'graph [...]' blocks. Give it one.")
    [graph] = graphs
    is_diagram = "yfiles" in _pop_text(document, "Creator").lower()
    nodes = [
        (_pop_text(node, "id"), _get_attributes(node))
        for node in _get_blocks(graph, "node")
        if _pop_text(node, "isGroup") != "1"
    ]
    edges = [_parse_edge(edge, is_diagram=is_diagram) for edge in _get_blocks(graph, "edge")]
    directed = _pop_text(graph, "directed").lower() in ("1", "true")
    units = {key: value for key, value in _get_attributes(graph).items() if "unit" in key.lower()}
    return convert_graph_file(origin, nodes, edges, units, context, directed=directed)


def _parse_edge(edge: Block, *, is_diagram: bool) -> tuple[str, str, dict[str, Any]]:
    source = _pop_text(edge, "source")
    target = _pop_text(edge, "target")
    if not is_diagram:
        return source, target, _get_attributes(edge)
    label = _pop_text(edge, "label")
    attributes = _get_attributes(edge)
    if label:
        attributes = yed.add_label_attributes(attributes, label)
    graphics = next(iter(_get_blocks(edge, "graphics")), {})
    arrow = _pop_text(graphics, "arrow")
    at_source, at_target = (
        arrow in (position, "both") or _pop_text(graphics, key) not in ("", "none")
        for position, key in (("first", "sourceArrow"), ("last", "targetArrow"))
    )
    return yed.orient_edge(source, target, attributes, (at_source, at_target))


def _get_blocks(block: Block, key: str) -> list[Block]:
    return [value for value in block.get(key, []) if isinstance(value, dict)]


def _pop_text(block: Block, key: str) -> str:
    return " ".join(value for value in block.pop(key, []) if isinstance(value, str))


def _get_attributes(block: Block) -> dict[str, Any]:
    """Omit nested blocks, which hold graphics attributes."""
    scalars = {key: values for key, values in block.items() if dict not in map(type, values)}
    return {key: values if len(values) > 1 else values[0] for key, values in scalars.items()}


def _parse_blocks(text: str, origin: str) -> Block:
    stack: list[Block] = [{}]
    key = None
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token[0] == "#":
            continue
        if key is None and token == "]" and len(stack) > 1:
            stack.pop()
        elif key is None and (token[0].isalpha() or token[0] == "_"):
            key = token
        elif token.strip('"') == _LIST_MARKER:
            key = None
        elif key is not None and token not in ("]", '"'):
            values = stack[-1].setdefault(key, [])
            key = None
            if token == "[":
                stack.append({})
                values.append(stack[-1])
            else:
                values.append(_ENTITY.sub(lambda name: html.unescape(name[0]), token.strip('"')))
        else:
            line = text.count("\n", 0, match.start()) + 1
            raise InputError(
                f"{origin}: line {line}: {quote_value(token)} is not valid GML. "
                + TRUNCATED_FILE_HINT
            )
    if key or len(stack) > 1:
        raise InputError(
            f"{origin}: not valid GML: it ends in the middle of a block. {TRUNCATED_FILE_HINT}"
        )
    return stack[0]
