"""The videos that `--annotate` writes."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from boxcar.batch.detect.record import Record
from boxcar.core.arrays import Pixels
from boxcar.core.errors import VideoError

if TYPE_CHECKING:
    from boxcar.vision.video.writer import VideoWriter


class AnnotatedVideo:
    """Writes a run's drawn frames, one video after another. `finish` reports any failure."""

    def __init__(self, path_for: Callable[[str], Path]) -> None:
        self._path_for = path_for
        self._writer: VideoWriter | None = None
        self._error: VideoError | None = None

    def add(self, record: Record, drawn: Pixels) -> None:
        from boxcar.vision.video.writer import VideoWriter

        if self._error:
            return
        if self._writer is None:
            path = self._path_for(record.file)
            path.parent.mkdir(parents=True, exist_ok=True)
            self._writer = VideoWriter(path, drawn.shape[1], drawn.shape[0])
        try:
            self._writer.add(drawn, record.time or 0)
        except VideoError as error:
            self._writer, self._error = None, error

    def finish(self) -> str | None:
        """Ends the current video. Returns a message if it could not be written."""
        writer, error = self._writer, self._error
        self._writer = self._error = None
        try:
            if writer:
                writer.finish()
        except VideoError as failure:
            error = failure
        return f"The annotated video cannot be written: {error}." if error else None

    def abandon(self) -> None:
        if self._writer:
            self._writer.abandon()
