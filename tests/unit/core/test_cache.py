"""The cache on the volumes that containers get: read-only, on NFS, and for users without a home."""

import errno
import fcntl
import os
import stat
from pathlib import Path

import pytest

from boxcar.core.cache import cache_directory, cache_entry, locked


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BOXCAR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def nfs(monkeypatch):
    """`flock` as Linux's NFS client has it, with each caller on a machine of its own."""
    local_flock = fcntl.flock

    def flock(descriptor, kind):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            return  # no other machine learns of it
        mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        if mode == (os.O_RDONLY if kind & fcntl.LOCK_EX else os.O_WRONLY):
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        local_flock(descriptor, kind)

    monkeypatch.setattr(fcntl, "flock", flock)


def is_free(path, shared=False):
    try:
        with locked(path, shared, wait=False):
            return True
    except BlockingIOError:
        return False


def test_a_file_on_nfs_can_be_locked(nfs, tmp_path):
    (file := tmp_path / "events.lock").touch()
    with locked(file):
        assert not is_free(file, shared=True)
    assert is_free(file)


def test_machines_that_share_a_cache_on_nfs_take_turns(nfs, cache, tmp_path, monkeypatch):
    entry = cache_entry("engines", "a")
    (elsewhere := tmp_path / "mounted-elsewhere").symlink_to(cache)
    with locked(entry):
        monkeypatch.setenv("BOXCAR_CACHE", str(elsewhere))
        assert not is_free(cache_entry("engines", "a"))
        assert is_free(cache_entry("engines", "b"))
    assert is_free(cache_entry("engines", "a"))
    assert not list(entry.iterdir())


def test_readers_on_nfs_share_a_folder_and_keep_a_writer_out(nfs):
    with locked(entry := cache_entry("repositories", "a"), shared=True):
        assert is_free(entry, shared=True) and not is_free(entry)


def test_a_folder_outside_the_cache_is_locked_without_a_file(cache, tmp_path):
    with locked(tmp_path):
        assert not is_free(tmp_path)
    assert not list(tmp_path.iterdir())


def refuse(*_, **__):
    raise OSError(errno.EROFS, os.strerror(errno.EROFS))


def test_an_old_entry_that_cannot_be_marked_as_used_is_still_given(monkeypatch):
    os.utime(entry := cache_entry("repositories", "a"), (0, 0))
    monkeypatch.setattr(os, "utime", refuse)
    assert cache_entry("repositories", "a") == entry and entry.is_dir()


def test_a_cache_that_cannot_be_written_names_the_fix(monkeypatch):
    monkeypatch.setattr(Path, "mkdir", refuse)
    with pytest.raises(OSError, match=r"Read-only file system\. Set BOXCAR_CACHE"):
        cache_entry("repositories", "a")


def test_a_user_without_a_home_can_name_a_cache_and_lock(cache, tmp_path, monkeypatch):
    def no_home():
        raise RuntimeError("Could not determine home directory.")

    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(Path, "home", no_home)
    assert cache_directory("models") == cache / "models"
    monkeypatch.delenv("BOXCAR_CACHE")
    with locked(tmp_path):
        assert not is_free(tmp_path)
