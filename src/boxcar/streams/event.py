"""The event that a stream publishes for a frame."""

from __future__ import annotations

from typing import Any, NamedTuple

from boxcar.streams.event_store.times import iso_time
from boxcar.streams.stages.stage import Occurrence, Scene
from boxcar.streams.stream import Stream

SCHEMA_VERSION = 1


class Event(NamedTuple):
    """One frame's objects and events. `to_dict` gives the JSON that the sinks send."""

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
        return {
            "schema_version": SCHEMA_VERSION,
            "id": self.id,
            "stream": self.stream.id,
            "frame": self.frame,
            "captured_at": iso_time(self.captured_at),
            "position": self.position,
            "model": self.model,
            "model_version": self.version,
            **self.scene.to_dict(),
            **({"events": self.scene.events} if self.stream.counts_objects else {}),
            **({"still": self.still} if self.stream.motion else {}),
            "metadata": self.stream.metadata,
        }


def with_id(event: dict[str, Any], id: str) -> dict[str, Any]:
    """Returns a frame's event with this id, and with its `events` numbered."""
    return event | {"id": id, "events": numbered(event["events"], id)}


def numbered(events: list[Occurrence], frame_id: str) -> list[Occurrence]:
    """Returns a frame's `events` with the ids FRAME_ID-1, FRAME_ID-2 and so on."""
    return [{"id": f"{frame_id}-{n}", **each} for n, each in enumerate(events, 1)]
