"""File systems that differ from a local Linux disk, played by patched system calls."""

import errno
import fcntl
import os
import stat
import sys

import pytest

from streamcm import StoreError, disk
from streamcm.store.backend import Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(str(tmp_path / "store"))


def create(folder, data=b"ours"):
    folder.create("counts/a", lambda file: file.write(data))


def failing(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_folder_that_cannot_be_synced_is_no_error_but_a_file_is(folder, monkeypatch):
    refuse = failing(errno.EINVAL)
    monkeypatch.setattr(os, "fsync", lambda fd: stat.S_ISDIR(os.fstat(fd).st_mode) and refuse())
    create(folder)
    assert folder.list("counts") == ["counts/a"]
    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(OSError, match="Invalid argument"):
        folder.create("counts/b", lambda file: file.write(b"b"))


def test_a_file_that_another_host_deleted_is_missing(folder, monkeypatch):
    create(folder, bytes(disk.SMALL + 1))
    blob = folder.open("counts/a")
    for call in ("pread", "preadv", "fstat", "unlink"):
        monkeypatch.setattr(os, call, failing(errno.ESTALE))
    with pytest.raises(FileNotFoundError, match="counts/a"):
        blob.gather([0], [4])
    with pytest.raises(FileNotFoundError, match="counts/a"):
        folder.open("counts/a")
    folder.delete("counts/a")
    monkeypatch.undo()


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOTSUP, errno.ENOSYS])
def test_no_hard_links_is_said_with_the_way_out(folder, monkeypatch, code):
    monkeypatch.setattr(os, "link", failing(code))
    with pytest.raises(StoreError, match=r"no hard links.*s3://"):
        create(folder)
    assert os.listdir(folder.root / "counts") == []


def test_a_link_that_nfs_repeated_is_not_a_taken_name(folder, monkeypatch):
    link = os.link
    monkeypatch.setattr(os, "link", lambda *paths: link(*paths) or link(*paths))
    create(folder)
    with pytest.raises(FileExistsError):
        create(folder)


def test_macos_is_asked_to_empty_the_drives_cache(folder, monkeypatch):
    synced = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda fd, call: synced.append((os.fstat(fd).st_ino, call)))
    create(folder)
    names = folder.root / "counts/a", folder.root / "counts"
    assert synced[-2:] == [(name.stat().st_ino, 51) for name in names]
