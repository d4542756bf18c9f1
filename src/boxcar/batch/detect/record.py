"""The result for one image or video frame."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Record:
    """One entry of a run's output. The fields are the keys of its JSON."""

    file: str
    frame: int | None = None
    time: float | None = None
    """Seconds into the video."""
    width: int | None = None
    height: int | None = None
    detections: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None
    events: list[dict[str, Any]] | None = None
    """The frame's zone and line events. None if the run has no zones or lines."""
    picture: str | None = None
    """Its path within the run's dataset, if it is in one."""

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Record:
        return cls(**{key: value for key, value in stored.items() if key in cls.__annotations__})

    def to_dict(self) -> dict[str, Any]:
        stored = {key: value for key, value in vars(self).items() if value is not None}
        if self.error is not None:
            del stored["detections"]
        return {"format_version": FORMAT_VERSION, **stored}
