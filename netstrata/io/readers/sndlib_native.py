"""The reader of SNDlib's native format: sections in parentheses, with one record per line."""

import re

from netstrata.common.errors import InputError
from netstrata.common.text import TRUNCATED_FILE_HINT, quote_value
from netstrata.io.raw_study import RawStudy, RawTable
from netstrata.io.readers.context import ReadContext
from netstrata.io.readers.sndlib import build_sndlib_study

SIGNATURE = re.compile(r"^\?SNDlib|^NODES *\( *$", re.MULTILINE)

type Lines = dict[int, str]

_SECTION_START = re.compile(r"([A-Z_]+) \((?: \))?")
_ENDPOINTS = r"\S+ \( (?P<source>\S+) (?P<target>\S+) \)"
# By section: the pattern of a record, and an example of one.
_RECORDS = {
    "NODES": (r"(?P<name>\S+)(?: \( (?:(?P<lon>\S+) (?P<lat>\S+) )?\))?", "A ( 8.5 47.4 )"),
    "LINKS": (
        _ENDPOINTS + r" (?P<capacity>\S+) \S+ \S+ \S+(?: \(.*\))?",
        "L1 ( A B ) 155 0 0 0 ( )",
    ),
    "DEMANDS": (_ENDPOINTS + r" \S+ (?P<rate>\S+)(?: \S+)?", "D1 ( A B ) 1 20.5 UNLIMITED"),
}


def parse_network(text: str, origin: str, context: ReadContext) -> RawStudy:
    """Parse the `text` of the SNDlib file named `origin`."""
    sections = _split_sections(text, origin)
    nodes, links, demands = (
        _parse_table(sections.get(name, {}), name, origin) for name in _RECORDS
    )
    meta = (line.partition("=") for line in sections.get("META", {}).values())
    unit = next((value.strip() for key, _, value in meta if key.strip() == "unit"), None)
    return build_sndlib_study(nodes, links, demands, unit, context)


def _split_sections(text: str, origin: str) -> dict[str, Lines]:
    """Split the text into each section's lines by number, with one space between tokens."""
    sections: dict[str, Lines] = {}
    name = ""
    depth = 0
    for number, raw_line in enumerate(text.split("\n"), 1):
        content = raw_line.partition(" #")[0]
        line = " ".join(content.replace("(", " ( ").replace(")", " ) ").split())
        if not line or line[0] in "#?":
            continue
        if not depth:
            if not (start := _SECTION_START.fullmatch(line)) or start[1] in sections:
                raise InputError(
                    f"{origin}: line {number}: {quote_value(line)} does not open a new section, "
                    f"as 'LINKS (' does. {TRUNCATED_FILE_HINT}"
                )
            name = start[1]
            depth = int(not line.endswith(")"))
            sections[name] = {}
        elif name == "ADMISSIBLE_PATHS":  # the only section whose records span lines
            depth += line.count("(") - line.count(")")
        elif line == ")":
            depth = 0
        else:
            sections[name][number] = line
    if depth:
        raise InputError(
            f"{origin}: the section {name} has no closing parenthesis. {TRUNCATED_FILE_HINT}"
        )
    return sections


def _parse_table(lines: Lines, section: str, origin: str) -> RawTable:
    pattern, example = _RECORDS[section]
    records = []
    for number, line in lines.items():
        if not (record := re.fullmatch(pattern, line)):
            raise InputError(
                f"{origin}: line {number}: {quote_value(line)} is not a record of {section}. "
                f"Write it like {example!r}."
            )
        records.append(record.groupdict())
    return RawTable.from_records(records, origin, "line", list(lines))
