"""Atomic replacement of output files."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from netstrata.common.errors import InputError


@contextmanager
def open_atomically(path: Path) -> Iterator[TextIO]:
    """Open a temporary file that replaces `path` atomically if the block raises no exception.

    A replaced file keeps its permissions, and a new file gets those of the umask. Until then the
    content is in a directory that only this user can read.

    Args:
        path: The output file. If it is a symbolic link, its target is replaced.

    Raises:
        InputError: `path` cannot be written. This is checked before the block runs, too.
    """
    target = path.resolve()
    try:
        with suppress(FileNotFoundError):
            target.stat()  # raises on a loop of symbolic links, which `exists` hides
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise InputError(
                f"Cannot write {path}: it is not a writable file. Choose another name."
            )
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".netstrata-") as directory:
            temporary_path = Path(directory) / target.name
            with temporary_path.open("w", encoding="utf-8", newline="") as file:
                yield file
            if target.exists():
                _copy_permissions(target, temporary_path)
            temporary_path.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode and the access control list, and the group and owner where permitted."""
    status = source.stat()
    if hasattr(os, "chown"):  # not on Windows
        with suppress(OSError):
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)
    if hasattr(os, "removexattr"):  # only on Linux
        with suppress(OSError):  # the list that was inherited from the directory, if any
            os.removexattr(destination, "system.posix_acl_access")
    with suppress(PermissionError):  # a file system without modes, such as FAT
        shutil.copystat(source, destination)
        os.utime(destination)  # `copystat` copied the old modification time too
        if destination.stat().st_gid != status.st_gid:
            # The members of a different group get no more access than all other users.
            excess_bits = stat.S_IRWXG & ~(status.st_mode << 3)
            destination.chmod(stat.S_IMODE(status.st_mode) & ~excess_bits)
