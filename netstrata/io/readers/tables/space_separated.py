"""Conversion of space-separated text, aligned or not, to tab-separated text."""

import re

from netstrata.common.errors import InputError
from netstrata.io.readers.tables.titles import is_unit

_TOKEN = re.compile(r'"[^"]*"|\([^()]*\)|\S+')
_WIDE_GAP = re.compile(r"\s{2,}|\t")
_COMMENT_OR_RULE = re.compile(r"\s*(?:#.*|[-=+\s]*)")


def split_header(line: str, *, is_aligned: bool) -> list[str]:
    """Split the header `line`, at gaps of several spaces if `is_aligned`, or else at any space."""
    line = line.strip().removeprefix("#").strip()
    return _WIDE_GAP.split(line) if is_aligned else _split_tokens(line)


def convert_to_tabs(text: str, titles: list[str], header_row: int, origin: str) -> str:
    """Return the table with tabs as separators, and with each line at its original number.

    Args:
        text: The file's content.
        titles: The result of `split_header`.
        header_row: The header's line index.
        origin: The input's name.
    """
    lines = [""] * header_row + ["\t".join(titles)]
    for number, line in enumerate(text.split("\n")[header_row + 1 :], header_row + 2):
        cells = line.split()
        if _COMMENT_OR_RULE.fullmatch(line):
            cells = []
        elif len(cells) != len(titles) or '"' in line or _has_separate_unit(cells):
            cells = _WIDE_GAP.split(line.strip())
            cells = cells if len(cells) == len(titles) else _split_tokens(line)
            if len(cells) != len(titles):
                raise InputError(
                    f"{origin}: row {number} has {len(cells)} cells, and the header {len(titles)}. "
                    "Write - for a missing value, and put a name that has a space in quotes."
                )
        lines.append("\t".join(cells))
    return "\n".join(lines)


def _has_separate_unit(tokens: list[str]) -> bool:
    return any(map(_is_unit_of, tokens[1:], tokens))


def _is_unit_of(token: str, previous: str) -> bool:
    """Test whether `token` is the unit of a preceding number. A single letter can be a name."""
    if token.startswith("(") or token == "%":
        return True
    is_candidate = previous[-1].isdigit() and token[0].isalpha() and (token[1:] or token in "sm")
    return bool(is_candidate) and any(is_unit(token, key) for key in ("rate", "buffer", "length"))


def _split_tokens(line: str) -> list[str]:
    cells: list[str] = []
    for token in _TOKEN.findall(line):
        if cells and _is_unit_of(token, cells[-1]):
            cells[-1] += f" {token}"
        else:
            cells.append(token)
    return cells
