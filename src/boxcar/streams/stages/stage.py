"""The interface of a stage, and the `Scene` that it works on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxcar.core.detections import Detections
from boxcar.streams.stages.track import Track

Occurrence = dict[str, Any]
"""One entry of a frame's `events`, such as `entered` or `crossed`."""


@dataclass
class Scene:
    """One frame on its way through the stages."""

    seconds: float
    """The frame's time. It stands still while the stream is paused."""
    found: Detections
    passes: NDArray[np.bool_]
    """Which of `found` meet the stream's thresholds. The rest are never published."""
    track_ids: list[int | None] | None = None
    """The track of each row of `found`. None if the stream does not track."""
    seen: list[Track] = field(default_factory=list)
    """The tracks that this frame shows."""
    lost: list[Track] = field(default_factory=list)
    """The tracks that end with this frame."""
    events: list[Occurrence] = field(default_factory=list)
    ignored: list[Detections] = field(default_factory=list)
    """The objects that ignored zones took out of `found`."""
    keep: str | None = None
    """The name of the `collect` rule that this frame meets, if it is to be kept for training."""

    @property
    def fractions(self) -> NDArray[np.float32]:
        """The boxes in fractions of the picture, which stay valid if the picture's size changes."""
        return self.found.boxes / np.array(2 * self.found.size, np.float32)

    @property
    def published(self) -> Detections:
        return self.found if self.passes.all() else self.found[self.passes]

    @property
    def published_track_ids(self) -> list[int | None] | None:
        if self.track_ids is None:
            return None
        return [each for each, passes in zip(self.track_ids, self.passes, strict=True) if passes]

    def to_dict(self) -> dict[str, Any]:
        """Like `Detections.to_dict`, with each detection's `track_id`."""
        content = self.published.to_dict()
        for entry, track_id in zip(
            content["detections"], self.published_track_ids or (), strict=False
        ):
            entry["track_id"] = track_id
        return content


class Stage(ABC):
    """One step of a `Pipeline`. It reads and adds to each frame's `Scene`, and does no I/O."""

    def use_labels(self, labels: Sequence[str]) -> None:  # noqa: B027
        """Takes the detector's class names, before the first scene and when they change."""

    @abstractmethod
    def __call__(self, scene: Scene) -> None:
        """Adds to the scene. Scenes come in the order of their frames."""

    def pause(self) -> None:  # noqa: B027
        """Called when the stream is paused. Objects may move unseen before the next scene."""

    def end(self) -> list[Occurrence]:
        """Called when the frames stop. Returns the events that close what is still open."""
        return []
