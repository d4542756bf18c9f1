"""The user's cache, and sharing directories between processes."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from boxcar.core.local_paths import local_path

_MAX_UNUSED_SECONDS = 14 * 24 * 3600


def cache_directory(purpose: str) -> Path:
    return _make_folder(_cache_root() / purpose)


def cache_entry(purpose: str, key: str) -> Path:
    """The cache folder for `key`. If it is there already, the cache may be read-only.

    It also deletes other keys' folders that have long gone unused.
    """
    entry = _make_folder(_cache_root() / purpose / key[:16])
    with suppress(OSError):
        os.utime(entry)
    for other in set(entry.parent.iterdir()) - {entry}:
        with suppress(FileNotFoundError):  # another process has just deleted it
            if time.time() - other.stat().st_mtime > _MAX_UNUSED_SECONDS:
                shutil.rmtree(other, ignore_errors=True)
    return entry


@contextmanager
def locked(path: Path, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Locks a folder or a file against other boxcar processes, for the `with` block.

    Without `wait`, it raises `BlockingIOError` if another holds the lock. On NFS, the lock holds
    between machines for any file and for the cache's folders, but not for other folders.
    """
    kind = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    with ExitStack() as opened:
        for each in filter(None, (path, _lock_file_for(path))):
            try:  # NFS gives an exclusive lock only on a file that is open for writing
                descriptor = os.open(each, os.O_RDONLY if shared else os.O_RDWR)
            except OSError:  # it is a folder, or read-only
                descriptor = os.open(each, os.O_RDONLY)
            opened.callback(os.close, descriptor)
            fcntl.flock(descriptor, kind)
        yield


def _lock_file_for(folder: Path) -> Path | None:
    """The file that is locked along with one of the cache's folders.

    NFS shares a file's lock between machines, but not a folder's. Returns None for any other path,
    and where this user may not write to the cache.
    """
    with suppress(OSError, ValueError, RuntimeError):  # RuntimeError: the user has no home
        name = folder.absolute().relative_to(_cache_root())
        if folder.is_dir():
            file = cache_directory("locks") / hashlib.sha256(bytes(name)).hexdigest()[:16]
            os.close(os.open(file, os.O_RDWR | os.O_CREAT, 0o666))
            return file
    return None


def _cache_root() -> Path:
    if chosen := os.environ.get("BOXCAR_CACHE"):
        return local_path(chosen, "The cache").absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "boxcar"


def _make_folder(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        reason = f"{error.strerror}. Set BOXCAR_CACHE to a folder that this user can write to"
        raise OSError(error.errno, reason, str(folder)) from error
    return folder
