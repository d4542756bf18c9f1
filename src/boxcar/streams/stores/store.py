"""The base class of the picture stores."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import cv2

from boxcar.core.arrays import Pixels
from boxcar.core.errors import BoxcarError, VideoError
from boxcar.streams.tally import Tally

log = logging.getLogger(__name__)

_MAX_WAITING = 16  # each holds a decoded frame
_CLOSE_SECONDS = 2
_BLOCK = 4096


@dataclass(frozen=True)
class Folder:
    """Where a store writes, and how much it may write there."""

    path: Path
    quota: int
    """The most bytes that its files may take."""


class Store:
    """Writes pictures to a folder in one thread, behind a short queue.

    When the queue is full, a picture is skipped, so a slow disk never delays a camera. The outcome
    of each picture is counted in its stream's tally.
    """

    name: ClassVar[str]
    """Its name in its flags and its metrics."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.used: int | None = None
        """The bytes that its files take. None until the first write has measured the folder."""
        self._thread = ThreadPoolExecutor(1, self.name)
        self._waiting: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        if self._waiting:
            await asyncio.wait(self._waiting, timeout=_CLOSE_SECONDS)

    def _enqueue(self, write: Callable[[], str], tally: Tally) -> asyncio.Task[None] | None:
        """Queues `write`, which returns an outcome such as `kept`. None if the queue is full."""
        if len(self._waiting) >= _MAX_WAITING:
            tally.stored[self.name]["busy"] += 1
            return None
        task = asyncio.create_task(self._write_and_count(write, tally))
        self._waiting.add(task)
        task.add_done_callback(self._waiting.discard)
        return task

    async def _write_and_count(self, write: Callable[[], str], tally: Tally) -> None:
        try:
            outcome = await asyncio.get_running_loop().run_in_executor(self._thread, write)
        except (OSError, BoxcarError) as error:
            outcome, reason = "failed", getattr(error, "strerror", None) or error
            message = f"Nothing is written to {self.folder.path}: {reason}."
            if tally.output_errors.get(self.name) != message:
                log.warning("%s", message)
            tally.output_errors[self.name] = message
        else:
            tally.output_errors.pop(self.name, None)
        tally.stored[self.name][outcome] += 1


def on_disk(size: int) -> int:
    """The bytes that a file takes in whole blocks, so that a quota also bounds the file count."""
    return max(1, -(-size // _BLOCK)) * _BLOCK


def as_jpeg(bgr: Pixels, quality: int) -> bytes:
    written, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    if not written:
        raise VideoError("the picture is too large for a JPEG")
    return encoded.tobytes()
