"""Making sure that no process or temporary file outlives boxcar."""

from __future__ import annotations

import glob
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from boxcar.core.cache import locked
from boxcar.processes import cleanup
from boxcar.processes.child import Child
from boxcar.processes.process import Process

log = logging.getLogger(__name__)

_IN_USE = ".in-use"  # a file in each folder, which is locked while its boxcar lives


class Reaper:
    """The list of process groups and files to clean up, and a small process with a copy of it.

    boxcar cleans up by itself while it lives, and the process does if boxcar is killed. So either
    one may die. The process is the parent of nothing, and a new one gets the list again.
    """

    def __init__(self) -> None:
        self._groups: dict[int, float] = {}
        self._patterns: list[str] = []
        self._lock = threading.RLock()
        self.child = Child("the reaper", self._launch, min_uptime=1)

    def __enter__(self) -> Reaper:
        self.child.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()

    def adopt(self, process: Process, orphan_seconds: float = 0) -> None:
        """Registers a process group, to be killed this many seconds after boxcar dies."""
        with self._updating():
            self._groups[process.pid] = orphan_seconds

        @process.resources.callback
        def forget() -> None:
            with self._updating():
                del self._groups[process.pid]

    @contextmanager
    def deleting(self, pattern: str) -> Iterator[None]:
        """Deletes what matches a glob pattern when the block ends, or boxcar does."""
        with self._updating():
            self._patterns.append(pattern)
        try:
            yield
        finally:
            cleanup.delete(pattern)
            with self._updating():
                self._patterns.remove(pattern)

    @contextmanager
    def folder(self, prefix: str, parent: str | None = None) -> Iterator[Path]:
        """A temporary folder that only this user can open. Its lock keeps systemd's cleaner out.

        Files beside it whose names start with its own are deleted with it.
        """
        _delete_abandoned(Path(parent or tempfile.gettempdir()), prefix)
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
        with self.deleting(_pattern_for(folder)), locked(folder, shared=True):
            (unnamed := folder / "new").touch()
            with locked(unnamed, shared=True):
                unnamed.rename(folder / _IN_USE)
                yield folder

    def _launch(self) -> Process:
        command = [sys.executable, "-I", "-S", cleanup.__file__]
        with self._updating():
            self._process = Process(command, partial(log.warning, "The reaper: %s"))
        self._process.is_up = True
        return self._process

    @contextmanager
    def _updating(self) -> Iterator[None]:
        """Locks the lists for a change, and then sends them to the process."""
        with self._lock:
            yield
            self._process.send((self._groups, self._patterns))


def _pattern_for(folder: Path) -> str:
    return f"{glob.escape(str(folder))}*"


def _delete_abandoned(parent: Path, prefix: str) -> None:
    """Deletes what was left when boxcar and its reaper died together, as in a killed container."""
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.geteuid():
                with locked(folder / _IN_USE, wait=False):
                    cleanup.delete(_pattern_for(folder))
