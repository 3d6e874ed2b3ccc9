"""The GraphML reader, with yEd's extensions."""

from typing import Any
from xml.etree.ElementTree import Element

from netstrata.common.errors import InputError
from netstrata.io.raw_study import RawStudy
from netstrata.io.readers import yed
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.graph_attributes import convert_graph_file
from netstrata.io.schema import ONE_WAY, TWO_WAY


def parse_graphml(root: Element, origin: str, context: ReadContext) -> RawStudy:
    """Parse a GraphML file. A group that no edge touches is replaced by the nodes in it.

    Args:
        root: The root element.
        origin: The input's name.
        context: The reading options.
    """
    graphs = root.findall("graph")
    if len(graphs) != 1 or root.find(".//hyperedge") is not None:
        raise InputError(
            f"{origin}: the file must hold one graph, with no hyperedges. Export it as one graph."
        )
    [graph] = graphs
    keys = root.findall("key")
    names = {key.get("id", ""): key.get("attr.name", "") or key.get("id", "") for key in keys}
    defaults = {
        tag: {
            names[key.get("id", "")]: text
            for key in keys
            if key.get("for", "all") in (tag, "all") and (text := _get_text(key.find("default")))
        }
        for tag in ("graph", "node", "edge")
    }

    def get_attributes(element: Element) -> dict[str, Any]:
        explicit = {
            names.get(data.get("key", "")) or data.attrib.get("key", ""): text
            for data in element.iterfind("data")
            if (text := _get_text(data))
        }
        return defaults[element.tag] | explicit

    is_directed = graph.get("edgedefault") == "directed"
    edges = [_parse_edge(edge, get_attributes(edge)) for edge in graph.iter("edge")]
    endpoints = {node for edge in edges for node in edge[:2]}
    nodes = []
    for node in graph.iter("node"):
        if node.find("graph") is None:
            label = _find_label(node, "NodeLabel")
            nodes.append(
                (node.get("id", ""), ({"label": label} if label else {}) | get_attributes(node))
            )
        elif node.get("id") in endpoints:
            raise InputError(
                f"{origin}: an edge ends at the group {node.get('id')!r}. Attach it to a node."
            )
    units = {key: text for key, text in get_attributes(graph).items() if "unit" in key.lower()}
    return convert_graph_file(origin, nodes, edges, units, context, directed=is_directed)


def _parse_edge(edge: Element, attributes: dict[str, Any]) -> tuple[str, str, dict[str, Any]]:
    source = edge.get("source", "")
    target = edge.get("target", "")
    if label := _find_label(edge, "EdgeLabel"):
        attributes = yed.add_label_attributes(attributes, label)
    if (arrows := next(edge.iter("Arrows"), None)) is not None:
        at_source, at_target = (arrows.get(end, "none") != "none" for end in ("source", "target"))
        return yed.orient_edge(source, target, attributes, (at_source, at_target))
    if directed := edge.get("directed"):
        attributes = {"direction": ONE_WAY if directed in ("true", "1") else TWO_WAY} | attributes
    return source, target, attributes


def _get_text(element: Element | None) -> str:
    return "" if element is None else (element.text or "").strip()


def _find_label(element: Element, tag: str) -> str:
    """Find the labels that yEd shows on `element`: all of an edge's, and a node's first."""
    texts = [" ".join(_get_text(each).split()) for each in element.iter(tag)]
    texts = [text for text in texts if text]
    return ", ".join(texts if element.tag == "edge" else texts[:1])
