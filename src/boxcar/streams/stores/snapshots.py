"""The picture of each event. Past the quota, the oldest are deleted."""

from __future__ import annotations

import asyncio
import os
import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from boxcar.core.arrays import Pixels
from boxcar.core.errors import FileError
from boxcar.core.files import write_atomically
from boxcar.streams.event import Event
from boxcar.streams.stores.store import Folder, Store, as_jpeg, on_disk
from boxcar.streams.tally import Tally
from boxcar.vision.bitmap import swap_red_and_blue

ROUTE = "/snapshots"
_OWN_NAME = re.compile(r"[0-9a-f]{12}-[0-9]{1,18}\.jpg")  # no other file is served or deleted
_QUALITY = 85


class Snapshots(Store):
    """Keeps an annotated JPEG of each frame that has a zone's or a line's event."""

    name = "snapshots"

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self._files: deque[tuple[str, int]] = deque()
        """Each snapshot's name and size on disk, the oldest first."""

    def add(
        self, event: Event, draw: Callable[[], Pixels], tally: Tally
    ) -> asyncio.Task[None] | None:
        """Queues a frame's picture. Its events get their `snapshot` once that is written."""
        name, events = f"{event.id}.jpg", event.scene.events

        def write() -> str:
            self._write(name, draw)
            for each in events:
                each["snapshot"] = f"{ROUTE}/{name}"
            return "kept"

        for each in events:
            each["snapshot"] = None
        return self._enqueue(write, tally)

    def has(self, path: str) -> bool:
        """Whether the picture that an event names is still kept."""
        return os.path.exists(self.folder.path / path.rpartition("/")[2])  # noqa: PTH110

    async def read(self, name: str) -> bytes | None:
        if _OWN_NAME.fullmatch(name):
            with suppress(OSError):
                return await asyncio.to_thread((self.folder.path / name).read_bytes)
        return None

    def _write(self, name: str, draw: Callable[[], Pixels]) -> None:
        folder, jpeg = self.folder, as_jpeg(swap_red_and_blue(draw()), _QUALITY)
        size = on_disk(len(jpeg))
        if size > folder.quota:
            raise FileError("one picture is larger than --snapshots-quota")
        folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.used is None:
            self.used = self._scan_folder()
        while self.used + size > folder.quota:
            (folder.path / self._files[0][0]).unlink(missing_ok=True)
            self.used -= self._files.popleft()[1]
        write_atomically(folder.path / name, jpeg)
        self._files.append((name, size))
        self.used += size

    def _scan_folder(self) -> int:
        own = (path for path in self.folder.path.iterdir() if _OWN_NAME.fullmatch(path.name))
        found = sorted(((path.stat(), path.name) for path in own), key=lambda p: p[0].st_mtime_ns)
        self._files = deque((name, on_disk(status.st_size)) for status, name in found)
        return sum(size for _, size in self._files)
