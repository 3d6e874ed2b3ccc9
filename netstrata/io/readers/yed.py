"""What a yEd diagram shows and its attributes omit: arrowheads and labels."""

import re
from typing import Any

from netstrata.io.readers.tables.titles import EDGE_LABEL, is_unit, parse_title
from netstrata.io.schema import ONE_WAY, TWO_WAY

_QUANTITY = re.compile(r"(?<![\w./-])(?:\d+\s*[xX*\xd7]\s*)?\d+(?:\.\d+)?\s*([^\W\d][\w/]*)")


def orient_edge(
    source: str, target: str, attributes: dict[str, Any], arrowheads: tuple[bool, bool]
) -> tuple[str, str, dict[str, Any]]:
    """Return the edge with its direction: one way if only one end has an arrowhead.

    Args:
        source: The source's id.
        target: The target's id.
        attributes: The edge's attributes, which take precedence.
        arrowheads: Whether the source, and whether the target, has an arrowhead.
    """
    if arrowheads == (True, False):
        source, target = target, source
    direction = TWO_WAY if arrowheads[0] == arrowheads[1] else ONE_WAY
    return source, target, {"direction": direction} | attributes


def add_label_attributes(attributes: dict[str, Any], label: str) -> dict[str, Any]:
    """Add to an edge's `attributes` what they lack and its `label`, as `10 Gb/s, 2 ms`, gives."""
    fields = {parse_title(title, "links").field for title in attributes}
    added = {EDGE_LABEL: label}
    for match in _QUANTITY.finditer(label):
        for key in ("length", "delay", "capacity"):
            if is_unit(match[1], key) and (key, match[1]) != ("length", "M"):
                added |= {} if key in fields else {key: match[0]}
                break
    return added | attributes
