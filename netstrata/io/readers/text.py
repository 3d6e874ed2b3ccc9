"""Reading of input files, with a size limit and `InputError` for every failure."""

import codecs
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from netstrata.common.errors import InputError
from netstrata.io.limits import check_limit

UTF8 = "utf-8"
# With more candidates, the detection is often wrong on a short table.
_DETECTED_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def as_path(name: str | os.PathLike[str]) -> Path:
    """Convert `name` to a path, and expand a leading `~`."""
    # Unlike Path.expanduser, this accepts a name such as `~$links.xlsx`.
    return Path(os.path.expanduser(name))  # noqa: PTH111


def read_bytes(path: Path) -> bytes:
    """Read the non-empty file at `path`."""
    with _translate_errors(path):
        return _require_content(path.read_bytes(), path)


def decode_text(content: bytes, path: Path, encoding: str | None) -> tuple[str, str]:
    """Decode a non-empty file, without its byte order mark and with `\\n` as the line break.

    Args:
        content: The file's bytes.
        path: Its name in an error message.
        encoding: A codec name, or None to detect it.

    Returns:
        The text and its encoding.
    """
    encoding = encoding or _detect_encoding(content, path)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeError as error:
        raise InputError(f"{path}: not {encoding} text: {error}. Correct `encoding`.") from None
    return _require_content(text.removeprefix("\ufeff"), path), encoding


def is_utf8(content: bytes) -> bool:
    """Test whether `content` is UTF-8 text. ASCII in UTF-16 is valid UTF-8, but has null bytes."""
    if b"\0" in content[:4]:
        return False
    return content.isascii() or content.decode(errors="ignore").encode() == content


def _detect_encoding(content: bytes, path: Path) -> str:
    if is_utf8(content):
        return UTF8
    from charset_normalizer import from_bytes  # lazy, to keep start-up fast

    match = from_bytes(content, cp_isolation=_DETECTED_ENCODINGS).best()
    if match is None:
        raise InputError(
            f"{path}: the text is not UTF-8, UTF-16 or Windows-1252. Name its encoding, as in "
            '`encoding="cp1251"`, or save the file as UTF-8.'
        )
    return codecs.lookup(match.encoding).name


def _require_content[T: (str, bytes)](content: T, path: Path) -> T:
    if not content or content.isspace():
        raise InputError(f"{path}: the file is empty. Check that it was saved in full.")
    return content


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        check_limit(path.stat().st_size, "bytes", path)
        if not path.is_file():
            raise InputError(f"{path}: this is a directory, a pipe or a device. Give a file.")
        yield
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Check the file's name and permissions."
        ) from None
