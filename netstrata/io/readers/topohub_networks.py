"""The reader of the networks in the topohub package."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import topohub

from netstrata.common.errors import InputError
from netstrata.common.text import find_closest_match
from netstrata.io.raw_study import RawStudy
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.node_link import convert_graph
from netstrata.network.geography import is_geographic


def list_network_names() -> list[str]:
    """List the name of every topohub network."""
    root = Path(topohub.__file__).parent / "data"
    paths = root.rglob("*.json")
    return sorted(path.relative_to(root).with_suffix("").as_posix() for path in paths)


def read_topohub_network(name: str, context: ReadContext) -> RawStudy:
    """Read the topohub network `name`, such as `sndlib/germany50`."""
    _require_known_name(name)
    topology = topohub.get(name)
    nodes = {node["id"]: node for node in topology["nodes"]}
    edges = [(link["source"], link["target"], link) for link in topology["links"]]

    positions = np.array([node["pos"] for node in nodes.values()])
    notes = []
    if is_geographic(positions) and not name.startswith("gabriel/"):  # those are planar, in km
        for node in nodes.values():
            node["lon"], node["lat"] = node["pos"]
    elif name.startswith("sndlib/"):
        # topohub treated these coordinates as degrees, so its lengths are invalid.
        edges = [(source, target, {}) for source, target, _ in edges]
        notes.append("Link lengths are ignored: the coordinates are pixels, not degrees.")

    raw_study = convert_graph(
        name, nodes, edges, topology["graph"], context, directed=topology["directed"]
    )
    return replace(raw_study, notes=(*raw_study.notes, *notes))


def _require_known_name(name: str) -> None:
    names = list_network_names()
    if name in names:
        return
    spellings = {full: full for full in names} | {full.partition("/")[2]: full for full in names}
    match = find_closest_match(name, spellings)
    hint = "Give a study file, or a name such as sndlib/germany50 or topozoo/Geant2012."
    if match:
        hint = f"Did you mean {spellings[match]!r}?"
    raise InputError(f"{name}: no such file or topohub network. {hint}")
