"""The titles under which columns and graph attributes give each field."""

import re
import unicodedata
from functools import lru_cache
from itertools import product
from typing import Literal, NamedTuple

from netstrata.common import units
from netstrata.io import schema

type TableType = Literal["links", "nodes", "demands"]

SCHEMAS: dict[TableType, schema.RecordSchema] = {
    "links": schema.LINK,
    "nodes": schema.NODE,
    "demands": schema.DEMAND,
}
FIELDS: dict[TableType, tuple[str, ...]] = {
    "links": (*schema.LINK.known_keys, "member_capacity", "round_trip_delay", "time", "unit"),
    "nodes": (*schema.NODE.known_keys, "id"),
    "demands": (*schema.DEMAND.known_keys, "direction", "time", "unit"),
}
EDGE_LABEL = "edge label"  # the attribute for the text that a diagram shows on an edge
# Of several columns for one field, that of the lowest rank gives it.
CANONICAL_RANK, SYNONYM_RANK, WEAK_RANK, WEAKEST_RANK = range(4)


def _combine_parts(prefixes: str, suffixes: str) -> str:
    return " ".join(map("".join, product(prefixes.split(), suffixes.split())))


def _combine_words(sides: str) -> str:
    nouns = "node router site device host hostname pop city name id end switch location endpoint"
    return f"{_combine_parts(sides, nouns)} {_combine_parts(nouns, sides)}"


# By field: the titles of each rank, from CANONICAL_RANK on. A field's own name is canonical.
_SYNONYMS = {
    "source": (
        "",
        "from src origin ingress node1 nodea sitea aend sourcenode fromnode srcnode",
        "headend aside " + _combine_words("source src from origin ingress local a aend aside 1"),
        "device router node hostname host local u start",
    ),
    "target": (
        "",
        "to dst dest destination egress node2 nodeb nodez siteb sitez bend zend targetnode tonode "
        "dstnode destinationnode",
        "tailend bside zside "
        + _combine_words("target dst dest destination to egress remote neighbor peer")
        + " "
        + _combine_words("b bend bside z zend zside 2"),
        "neighbor neighbour peer remote sink v end",
    ),
    "capacity": (
        "",
        "bandwidth bw speed linkspeed linkcapacity",
        "rate datarate bitrate linerate cap maxbandwidth maximumbandwidth maxbw ifspeed "
        "interfacespeed interfacebandwidth portspeed bundlecapacity lagcapacity",
    ),
    "member_capacity": ("memberspeed memberbandwidth memberbw memberrate speedpermember",),
    "members": (
        "",
        "membercount lagmembers bundlemembers memberlinks numberofmembers nummembers lagsize "
        "bundlesize",
    ),
    "delay": ("", "latency propagation propagationdelay", "propdelay owd"),
    "round_trip_delay": ("", "rtt roundtrip roundtriptime roundtriplatency rttlatency"),
    "length": ("", "distance dist", "len"),
    "weight": (
        _combine_parts("igp isis ospf routing", "metric cost weight"),
        "metric widemetric l2metric level2metric isismetricl2 isismetriclevel2 "
        + _combine_parts(
            "isisl2 isislevel2 isiswide igplink ospflink ospfinterface", "metric cost"
        ),
        "cost routingcost adminweight igp isis ospf",
    ),
    "loss": (
        "",
        "packetloss lossrate lossratio lossprobability packetlossrate packetlossratio pktloss plr",
    ),
    "overhead": ("", "framing framingoverhead frameoverhead packetoverhead l2overhead"),
    "srlg": ("", "srlgs srlgid srlgids sharedrisk sharedriskgroup sharedrisklinkgroup riskgroup"),
    "direction": (
        "",
        "directed isdirected oneway unidirectional bidirectional bidir twoway undirected bothways "
        "directionality",
        "dir duplex fullduplex",
    ),
    "buffer": ("", "buffersize queuesize", "queuelimit queuelength queuedepth maxqueuesize"),
    "discipline": ("", "scheduler scheduling"),
    "rate": (
        "",
        "demand volume bandwidth bw throughput bitrate load value",
        "datarate trafficrate trafficvolume trafficdemand demandvalue",
    ),
    "traffic": (
        "",
        "class trafficclass classofservice cos serviceclass qos qosclass forwardingclass classname",
        "dscp phb tos traffictype",
    ),
    "path": ("", "route", "explicitpath"),
    "time": (
        "",
        "timestamp datetime timestep step timeslot slot hour interval period epoch snapshot ts "
        "timeofday",
    ),
    "unit": ("", "units uom unitofmeasure"),
    "id": ("", "nodeid"),
    "lon": ("", "longitude long lng"),
    "lat": ("", "latitude"),
    "mass": ("", "population"),
}
_NAME_SYNONYMS = {
    "nodes": (
        "",
        "node nodename label site router",
        "hostname device pop sitename routername devicename popname",
        "city location",
    ),
    "demands": (
        "",
        "demandname customer customername",
        "client tenant servicename flowname lspname tunnelname label",
        "demandid flowid",
    ),
}
# Words that do not change which field a title names.
_QUALIFIERS = re.compile(
    "^(?:link|edge|circuit|total|aggregate|oneway|avg|average|mean|fiber|fibre|route|nominal"
    "|installed|configured|offered)+"
)
_CURRENCY = re.compile(r"[$€£¥]|\b[km]?(?:usd|eur|gbp|chf)\b|month|year", re.IGNORECASE)
_ROUND_TRIP = re.compile("rtt|round", re.IGNORECASE)
_BRACKETED = re.compile(r"([^(\[]*)[(\[](?:in )?(.*)[)\]]")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_SEPARATORS = " _-/.,:"
_MAX_TITLE_LENGTH = 80


def normalize_title(title: str) -> str:
    """Remove case, spaces and punctuation from `title`."""
    return re.sub(r"[\W_]", "", title.casefold())


class Column(NamedTuple):
    """A parsed column title.

    Attributes:
        field: A member of `FIELDS`, or None if the title names none.
        unit: The unit in the title, or "".
        rank: From CANONICAL_RANK to WEAKEST_RANK.
    """

    field: str | None
    unit: str = ""
    rank: int = CANONICAL_RANK


def _index_titles(table_type: TableType) -> dict[str, Column]:
    synonyms = _SYNONYMS | {"name": _NAME_SYNONYMS.get(table_type, ())}
    columns = {normalize_title(key): Column(key) for key in FIELDS[table_type]}
    for key in FIELDS[table_type]:
        for rank, titles in enumerate(synonyms.get(key, ())):
            columns |= {title: Column(key, "", rank) for title in titles.split()}
    if table_type == "links":
        columns["ifhighspeed"] = Column("capacity", "Mb/s", WEAK_RANK)  # by SNMP's definition
    return columns


COLUMNS_BY_TITLE = {table_type: _index_titles(table_type) for table_type in FIELDS}
# The fields that a title of only a unit, such as `Mbps`, can name.
_FIELDS_BY_UNIT = {"links": ("capacity", "delay", "length"), "nodes": (), "demands": ("rate",)}


def split_title(title: str) -> tuple[str, str]:
    """Split `title` into its name and its bracketed suffix."""
    title = " ".join(unicodedata.normalize("NFKC", title[:_MAX_TITLE_LENGTH]).split())
    bracketed = _BRACKETED.fullmatch(title)
    return (bracketed[1].strip(), bracketed[2].strip()) if bracketed else (title, "")


def list_words(title: str) -> list[str]:
    """Split `title` into lowercase words, at punctuation and at changes of case."""
    return [word.casefold() for word in _WORD.findall(title)]


def is_unit(text: str, key: str) -> bool:
    """Test whether `text` is a unit of the field `key`, even one that can mean bits or bytes."""
    numeric = schema.NUMERIC_FIELDS.get("rate" if key == "traffic" else key)
    return bool(text and numeric and any(map(numeric.quantity.has_unit, (text, text.lower()))))


def find_unit(title: str, key: str) -> str:
    """Find a unit of the field `key` in the brackets or the last words of `title`, or return ""."""
    name, bracketed = split_title(title)
    for text in (bracketed, name):
        starts = [match.start() for match in re.finditer(r"(?<![^ _,;-])\S|(?<=[a-z])[A-Z]", text)]
        for part in (*(text[start:] for start in starts), *re.split("[ _,;]", text)):
            # A single letter is a unit only in brackets, or as a lowercase suffix.
            is_suffix = part.islower() and text.endswith(part) and text != part
            if is_unit(part, key) and (len(part) > 1 or part in (bracketed, "%") or is_suffix):
                return part
    return ""


@lru_cache(maxsize=1024)
def parse_title(title: str, table_type: TableType) -> Column:
    """Parse a `title` such as `From`, `Capacity (Gb/s)`, `delay_ms` or `Mbps` for `table_type`."""
    if title[:1].isdigit():
        return Column(None)
    name, bracketed = split_title(title)
    column = _look_up_name(name, table_type) or _split_unit_suffix(name, table_type)
    if column is None:
        for key in _FIELDS_BY_UNIT[table_type]:
            if len(unit := name or bracketed) > 1 and unit.lower() != "min" and is_unit(unit, key):
                return Column(key, unit, WEAK_RANK)
        return Column(None)
    if "%" in name and is_unit("%", column.field or ""):
        return column._replace(unit="%")
    if column.unit or not bracketed or _QUALIFIERS.fullmatch(normalize_title(bracketed)):
        return column
    if (column.field, bracketed.lower()) == ("loss", "db") or _CURRENCY.search(bracketed):
        return Column(None)  # an optical attenuation, or a price
    if column.field == "delay" and _ROUND_TRIP.search(bracketed):
        return Column("round_trip_delay", find_unit(title, "delay"), column.rank)
    key = column.field or ""
    numeric = schema.NUMERIC_FIELDS.get(key)
    is_qualifier = numeric is None or numeric.quantity is units.DIMENSIONLESS
    if is_qualifier and key != "traffic":
        return column
    return column._replace(unit=find_unit(f"({bracketed})", key) or bracketed)


def _look_up_name(name: str, table_type: TableType) -> Column | None:
    columns = COLUMNS_BY_TITLE[table_type]
    name = normalize_title(name)
    if name in columns:
        return columns[name]
    column = columns.get(_QUALIFIERS.sub("", name))
    if column is None or column.field not in (*schema.NUMERIC_FIELDS, "traffic", "direction"):
        return None
    return column._replace(rank=min(column.rank + 1, WEAKEST_RANK))


def _split_unit_suffix(name: str, table_type: TableType) -> Column | None:
    """Parse a field's name that is followed by a unit, with or without a separator."""
    for index in range(2, len(name) - 1):
        if column := _look_up_name(name[:index], table_type):
            unit = re.sub("(?i)^in[ _]", "", name[index:].lstrip(_SEPARATORS))
            if is_unit(unit, column.field or ""):
                return column._replace(unit=unit)
    return None
