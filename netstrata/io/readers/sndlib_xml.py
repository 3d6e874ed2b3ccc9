"""The reader of SNDlib's XML format, for networks and traffic matrix snapshots."""

from xml.etree.ElementTree import Element

from netstrata.io.raw_study import RawStudy, RawTable
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.sndlib import build_sndlib_study

_COORDINATES = {"lon": "coordinates/x", "lat": "coordinates/y"}
_ENDPOINTS = {"source": "source", "target": "target"}


def parse_network(root: Element, origin: str, context: ReadContext) -> RawStudy:
    """Parse the `root` element of the SNDlib file named `origin`."""
    nodes = [
        {"name": node.get("id")} | _get_fields(node, _COORDINATES)
        for node in root.iterfind("networkStructure/nodes/node")
    ]
    links = [
        _get_fields(link, _ENDPOINTS | {"capacity": "preInstalledModule/capacity"})
        for link in root.iterfind("networkStructure/links/link")
    ]
    demands = [
        _get_fields(demand, _ENDPOINTS | {"rate": "demandValue"})
        for demand in root.iterfind("demands/demand")
    ]
    return build_sndlib_study(
        RawTable.from_records(nodes, origin, "node"),
        RawTable.from_records(links, origin, "link"),
        RawTable.from_records(demands, origin, "demand"),
        root.findtext("meta/unit", "").strip(),
        context,
        is_pixels=root.find("networkStructure/nodes[@coordinatesType='pixel']") is not None,
    )


def _get_fields(element: Element, xpaths: dict[str, str]) -> dict[str, str | None]:
    return {key: element.findtext(xpath, "").strip() or None for key, xpath in xpaths.items()}
