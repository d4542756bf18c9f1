"""The user's cache, and sharing directories between processes."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boxcar.core.local_paths import local_path

_KEPT_UNUSED_SECONDS = 14 * 24 * 3600


def cache_directory(purpose: str) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "boxcar"
    directory = local_path(os.environ.get("BOXCAR_CACHE") or base, "The cache").absolute() / purpose
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def cache_entry(purpose: str, key: str) -> Path:
    """The cache folder for `key`.

    It also deletes other keys' folders that have long gone unused.
    """
    cache = cache_directory(purpose)
    entry = cache / key[:16]
    entry.mkdir(exist_ok=True)
    entry.touch()
    for other in cache.iterdir():
        if time.time() - other.stat().st_mtime > _KEPT_UNUSED_SECONDS:
            shutil.rmtree(other, ignore_errors=True)
    return entry


@contextmanager
def locked(directory: Path, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Locks a folder or a file against other boxcar processes, until the block or this process
    ends.

    Without `wait`, it raises `BlockingIOError` if another holds the lock.
    """
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
