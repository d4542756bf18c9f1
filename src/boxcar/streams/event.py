"""What was found in a frame."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any, NamedTuple

from boxcar.core.detections import Detections
from boxcar.streams.stream import Stream

SCHEMA_VERSION = 1


class Event(NamedTuple):
    stream: Stream
    frame: int
    captured_at: float
    position: float | None
    found: Detections
    model: str
    version: int
    still: bool = False
    """Whether the objects are an earlier frame's, as nothing has moved since."""

    def to_dict(self) -> dict[str, Any]:
        captured_at = datetime.fromtimestamp(self.captured_at, timezone.utc)
        return {
            "schema_version": SCHEMA_VERSION,
            "stream": self.stream.id,
            "frame": self.frame,
            "captured_at": captured_at.isoformat(timespec="milliseconds"),
            "position": self.position,
            "model": self.model,
            "model_version": self.version,
            **self.found.to_dict(),
            **({"still": self.still} if self.stream.motion else {}),
            "metadata": self.stream.metadata,
        }
