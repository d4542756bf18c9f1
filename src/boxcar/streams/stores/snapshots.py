"""The picture of each event. Past the quota, the oldest are deleted."""

from __future__ import annotations

import asyncio
import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from boxcar.core.arrays import Pixels
from boxcar.core.errors import FileError
from boxcar.core.files import write_atomically
from boxcar.streams.stores.store import Folder, Store, as_jpeg, on_disk
from boxcar.streams.tally import Tally
from boxcar.vision.bitmap import swap_red_and_blue

ROUTE = "/snapshots"
_OWN_NAME = re.compile(r"[0-9a-f]{12}-[0-9]{1,18}\.jpg")  # no other file is served or deleted
_QUALITY = 85


class Snapshots(Store):
    name = "snapshots"

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self._files: deque[tuple[str, int]] = deque()
        self._unwritten: dict[str, asyncio.Task[None]] = {}

    def add(self, event_id: str, draw: Callable[[], Pixels], tally: Tally) -> str | None:
        """Queues a picture, and returns its path on the gateway at once.

        No event waits for the disk.
        """
        name = f"{event_id}.jpg"
        if (task := self._queue(partial(self._write, name, draw), tally)) is None:
            return None
        self._unwritten[name] = task
        task.add_done_callback(lambda _: self._unwritten.pop(name))
        return f"{ROUTE}/{name}"

    async def read(self, name: str) -> bytes | None:
        if name in self._unwritten:
            await asyncio.shield(self._unwritten[name])
        if _OWN_NAME.fullmatch(name):
            with suppress(OSError):
                return await asyncio.to_thread((self.folder.path / name).read_bytes)
        return None

    def _write(self, name: str, draw: Callable[[], Pixels]) -> str:
        folder, jpeg = self.folder, as_jpeg(swap_red_and_blue(draw()), _QUALITY)
        size = on_disk(len(jpeg))
        if size > folder.quota:
            raise FileError("one picture is larger than --snapshots-quota")
        folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.used = self._measured() if self.used is None else self.used
        while self.used + size > folder.quota:
            (folder.path / self._files[0][0]).unlink(missing_ok=True)
            self.used -= self._files.popleft()[1]
        write_atomically(folder.path / name, jpeg, durable=False)
        self._files.append((name, size))
        self.used += size
        return "kept"

    def _measured(self) -> int:
        own = (path for path in self.folder.path.iterdir() if _OWN_NAME.fullmatch(path.name))
        found = sorted(((path.stat(), path.name) for path in own), key=lambda p: p[0].st_mtime_ns)
        self._files = deque((name, on_disk(status.st_size)) for status, name in found)
        return sum(size for _, size in self._files)
