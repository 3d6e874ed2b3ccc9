"""The metadata that every writer preserves when it replaces a file."""

import os
import stat

import pytest

from netstrata.common.atomic_files import open_atomically
from netstrata.common.errors import InputError
from netstrata.execution.checkpoints import Checkpoint
from tests.studies import RING

LOW_PRECISION = ("--precision", 0.3)
WRITERS = {
    "paths.csv": ("estimate", RING, *LOW_PRECISION, "--paths"),
    "study.json": ("convert", RING),
    "sized.toml": ("size", RING, *LOW_PRECISION, "--module", "1 Gb/s", 1, "--mean", "1 s", "-o"),
    "report.html": ("report", RING, *LOW_PRECISION, "--failures", 0, "-o"),
    "blocks.svg": ("partition", RING, "--plot"),
}


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def write_file(path):
    with open_atomically(path) as file:
        file.write("new")


@pytest.fixture
def target(tmp_path):
    path = tmp_path / "target"
    path.write_text("old")
    path.chmod(0o600)
    return path


@pytest.mark.parametrize("name", WRITERS)
def test_a_command_writes_through_a_symlink_and_keeps_the_mode(cli, target, name):
    link = target.with_name(name)
    link.symlink_to(target)
    assert cli(*WRITERS[name], link).exit_code == 0
    assert link.is_symlink()
    assert target.read_text() != "old"
    assert get_mode(target) == 0o600


def test_a_checkpoint_keeps_the_mode(target):
    path = target.rename(target.with_name("key.task"))
    Checkpoint(path.parent)["key"] = b"new"
    assert path.read_bytes().endswith(b"new")
    assert get_mode(path) == 0o600


def test_a_new_file_has_the_mode_of_the_umask(tmp_path):
    previous_umask = os.umask(0o027)
    try:
        write_file(tmp_path / "new")
    finally:
        os.umask(previous_umask)
    assert get_mode(tmp_path / "new") == 0o640


def test_the_temporary_file_is_private_and_the_modification_time_is_new(target):
    os.utime(target, (0, 0))
    with open_atomically(target):
        assert [get_mode(path) & 0o077 for path in target.parent.iterdir()] == [0, 0]
    assert target.stat().st_mtime > 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change the owner")
@pytest.mark.parametrize("is_permitted", [True, False])
def test_the_group_keeps_its_access_and_no_other_gains_it(target, monkeypatch, is_permitted):
    def deny_chown(*_):
        raise PermissionError

    os.chown(target, 1234, 5678)
    target.chmod(0o664)
    if not is_permitted:
        monkeypatch.setattr(os, "chown", deny_chown)
    write_file(target)
    expected = (1234, 5678, 0o664) if is_permitted else (0, os.getegid(), 0o644)
    assert (target.stat().st_uid, target.stat().st_gid, get_mode(target)) == expected


def test_a_symlink_loop_is_refused(tmp_path):
    link = tmp_path / "loop"
    link.symlink_to(link)
    with pytest.raises(InputError, match="symbolic links"):
        write_file(link)
