"""Text formatting for error messages and assumptions."""

import difflib
import unicodedata
from collections.abc import Iterable

TRUNCATED_FILE_HINT = "Correct the syntax, and check that the file is not truncated."

_MAX_QUOTE_LENGTH = 60
_MAX_LISTED_NAMES = 12


def normalize_name(value: object) -> str:
    """Convert `value` to text in Unicode form NFC, without surrounding whitespace."""
    return unicodedata.normalize("NFC", str(value)).strip()


def format_count(count: int, noun: str) -> str:
    """Format a `count` with its singular `noun`, as `1 link` or `1,200 links`."""
    return f"{count:,} {noun}" + "s" * (count != 1)


def quote_value(value: object) -> str:
    """Format a user's `value` for an error message: quoted if it is text, and truncated."""
    text = repr(str(value)) if isinstance(value, str) else str(value)
    return text if len(text) <= _MAX_QUOTE_LENGTH else text[: _MAX_QUOTE_LENGTH - 3] + "..."


def find_closest_match(word: object, candidates: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Find the candidate that is most similar to a word, ignoring case.

    Args:
        word: The unrecognized word.
        candidates: The valid words.
        cutoff: The minimum `difflib` similarity ratio of a match, in [0, 1]. Default: 0.6.
    """
    spellings = {name.casefold(): name for name in candidates}
    matches = difflib.get_close_matches(str(word).casefold(), spellings, n=1, cutoff=cutoff)
    return spellings[matches[0]] if matches else None


def suggest_alternative(word: object, candidates: Iterable[str]) -> str:
    """Suggest the closest of the `candidates` to `word`, or else list the first few."""
    names = list(candidates)
    if match := find_closest_match(word, names):
        return f"Did you mean {match!r}?"
    ellipsis = ", ..." * (len(names) > _MAX_LISTED_NAMES)
    return f"Use one of: {', '.join(names[:_MAX_LISTED_NAMES])}{ellipsis}."
