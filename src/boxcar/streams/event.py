"""What was found in a frame."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any, NamedTuple

from boxcar.streams.stages.stage import Scene
from boxcar.streams.stream import Stream

SCHEMA_VERSION = 1


class Event(NamedTuple):
    id: str
    stream: Stream
    frame: int
    captured_at: float
    position: float | None
    scene: Scene
    model: str
    version: int
    still: bool
    """Whether the objects are an earlier frame's, as nothing has moved since."""

    def to_dict(self) -> dict[str, Any]:
        captured_at = datetime.fromtimestamp(self.captured_at, timezone.utc)
        events = [{"id": f"{self.id}-{n}", **each} for n, each in enumerate(self.scene.events, 1)]
        return {
            "schema_version": SCHEMA_VERSION,
            "id": self.id,
            "stream": self.stream.id,
            "frame": self.frame,
            "captured_at": captured_at.isoformat(timespec="milliseconds"),
            "position": self.position,
            "model": self.model,
            "model_version": self.version,
            **self.scene.to_dict(),
            **({"events": events} if self.stream.counts_objects else {}),
            **({"still": self.still} if self.stream.motion else {}),
            "metadata": self.stream.metadata,
        }
