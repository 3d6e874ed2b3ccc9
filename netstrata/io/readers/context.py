"""The options of `load` that say how to read files, and a record of their use."""

from collections.abc import Mapping
from pathlib import Path

from netstrata.common.errors import InputError
from netstrata.common.text import normalize_name, quote_value, suggest_alternative
from netstrata.io.readers.tables.titles import FIELDS, TableType
from netstrata.io.readers.text import UTF8, decode_text, is_utf8, read_bytes
from netstrata.io.schema import NUMERIC_FIELDS

# The option that gives the unit of each field's unitless numbers.
UNIT_OPTIONS = {
    "capacity": "rate_unit",
    "member_capacity": "rate_unit",
    "rate": "rate_unit",
    "delay": "delay_unit",
    "round_trip_delay": "delay_unit",
    "length": "length_unit",
}
READ_KEYWORDS = ("column", "rate_unit", "delay_unit", "length_unit", "encoding")


class ReadContext:
    """The validated reading options of one call of `netstrata.load`, which documents them.

    Attributes:
        column_titles: By field, the titles that `column` gives it. "" means that it has no column.
        encoding: The `encoding` option, or None.
        notes: The assumptions about encodings.
    """

    def __init__(self, column: object = None, encoding: object = None, **units: object) -> None:
        self.column_titles = _parse_column_option(column)
        self.encoding = None if encoding is None else _check_encoding(encoding)
        self.notes: list[str] = []
        self._units = {
            option: _check_unit(units[option], key)
            for key, option in UNIT_OPTIONS.items()
            if units.get(option) is not None
        }
        self._unused_units = dict(self._units)
        self._read_titles: dict[TableType, list[str]] = {}
        self._matched_titles: set[tuple[str, str]] = set()

    def read_text(self, path: Path, *, prefers_utf8: bool = False) -> str:
        """Read the text file at `path`. With `prefers_utf8`, valid UTF-8 overrides `encoding`."""
        content = read_bytes(path)
        encoding = None if prefers_utf8 and is_utf8(content) else self.encoding
        text, encoding = decode_text(content, path, encoding)
        if encoding != UTF8:
            hint = "" if self.encoding else "; the encoding option sets another"
            self.notes.append(f"The encoding of {path} is {encoding}{hint}.")
        return text

    def get_unit(self, key: str, default: str = "") -> str:
        """Return the unit that an option gives to the field `key`, or else `default`."""
        option = UNIT_OPTIONS.get(key, "")
        self._unused_units.pop(option, None)
        return self._units.get(option, default)

    def record_titles(
        self, table_type: TableType, titles: list[str], matches: set[tuple[str, str]]
    ) -> None:
        """Record a table's `titles`, and the (field, title) `matches` of the `column` option."""
        self._read_titles.setdefault(table_type, []).extend(filter(None, titles))
        self._matched_titles |= matches

    def check_column_option(self) -> None:
        """Raise `InputError` if `column` names a title that no table with its field has."""
        for key, titles in self.column_titles.items():
            read = self._read_titles
            available = [title for each in read if key in FIELDS[each] for title in read[each]]
            for title in titles:
                if title and available and (key, title) not in self._matched_titles:
                    raise InputError(
                        f"{format_column_option(key, title)} names no column of the input. "
                        + suggest_alternative(title, available)
                    )

    def describe_unused_options(self) -> list[str]:
        """Return an assumption for each option that had no effect."""
        notes = [
            f"The {option.replace('_', '-')} option is not used: it applies to unitless numbers "
            "outside study files."
            for option in self._unused_units
        ]
        return notes + [
            f"The column option for {key} is not used: no table or graph has that field."
            for key in self.column_titles
            if not any(key in FIELDS[table_type] for table_type in self._read_titles)
        ]


def format_column_option(key: str, title: str = "") -> str:
    """Format, for an error message, the option that assigns `title` to the field `key`."""
    return f'`column="{key}={title}"`'


def _parse_column_option(value: object) -> dict[str, list[str]]:
    if isinstance(value, Mapping):
        value = [f"{key}={'' if title is None else title}" for key, title in value.items()]
    entries = value if isinstance(value, list | tuple) else [] if value is None else [value]
    known_fields = dict.fromkeys(key for keys in FIELDS.values() for key in keys)
    titles: dict[str, list[str]] = {}
    for entry in entries:
        key, equals, title = str(entry).partition("=")
        if not (equals and isinstance(entry, str)):
            raise InputError(
                f"`column` {quote_value(entry)} is not FIELD=TITLE. Write it as in "
                f"{format_column_option('weight', 'Cost')}, or with no title for no column."
            )
        key = key.strip().lower().replace("-", "_")
        if key not in known_fields:
            hint = suggest_alternative(key, known_fields)
            raise InputError(f"`column` has the unknown field {quote_value(key)}. {hint}")
        titles.setdefault(key, []).append(normalize_name(title))
    return titles


def _check_encoding(encoding: object) -> str:
    try:
        "".encode(str(encoding))
    except (LookupError, ValueError):
        raise InputError(
            f"`encoding` {quote_value(encoding)} is unknown. Give one such as utf-8 or cp1252."
        ) from None
    return str(encoding)


def _check_unit(unit: object, key: str) -> str:
    if not (isinstance(unit, str) and unit and NUMERIC_FIELDS[key].quantity.has_unit(unit)):
        examples = {"rate_unit": "b/s, Mb/s or MB/s", "delay_unit": "s, ms or us"}
        raise InputError(
            f"`{UNIT_OPTIONS[key]}` {quote_value(unit)} is unknown. "
            f"Give a unit such as {examples.get(UNIT_OPTIONS[key], 'km, m or mi')}."
        )
    return unit
