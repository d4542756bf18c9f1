"""Choosing the few views of each tracked object that a pipeline's second stages look at.

A track holds the crops of its best views, and they are looked at when a value is wanted: once the
track is confirmed, at each of its events, and when its views stop getting better.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from boxcar.core.arrays import Array, Pixels
from boxcar.core.attributes import Attribute, joined_attributes
from boxcar.core.detections import Detections
from boxcar.core.second_stage import LOOK_AT_PARAMETER, GivenObject, SecondStage
from boxcar.streams.stages.stage import Occurrence, Scene
from boxcar.streams.stages.votes import Votes
from boxcar.vision.bitmap import encode_bmp
from boxcar.vision.crops import bounds_of, outlines_of

MAX_LOOKS = 5
_AT_A_TIME = 2  # the looks at one event, and so the views that a track holds
_MAX_UNASKED = 4  # looks for one frame that no event waits for
_MAX_HELD_BYTES = 64 * 2**20
_SETTLE_SECONDS = 1.0
_NEARLY, _CLEARLY = 0.8, 1.25  # as ratios of sizes or qualities
_CUT_OFF = 0.25  # the worth of a view that touches the picture's edge
_EDGE_PIXELS, _MEASURED_SIDE = 2, 160


class Look(NamedTuple):
    """One request: a crop of the whole frame, and the object in it."""

    track_id: int
    quality: float
    image: bytes
    parameters: dict[str, Any]


@dataclass
class _Watched:
    held: list[Look] = field(default_factory=list)
    """The best views that are not looked at yet, the best first."""
    votes: Votes = field(default_factory=Votes)
    looks: int = 0
    best_looked_at: float = 0
    size: float = 0
    """Its largest size so far."""
    grew_at: float = 0
    grew_to: float = 0

    def is_settled(self, seconds: float) -> bool:
        return seconds - self.grew_at > _SETTLE_SECONDS

    def worth_a_look(self) -> list[Look]:
        least = self.best_looked_at * _NEARLY
        return [view for view in self.held if view.quality >= least][: MAX_LOOKS - self.looks]


class Looks:
    def __init__(self) -> None:
        self.stages: Sequence[SecondStage] = ()
        self._watched: dict[int, _Watched] = {}

    def due(self, scene: Scene, frame: Callable[[], Pixels]) -> list[Look]:
        """Keeps the scene's good views, and returns the looks to make before it is published.

        `frame` gives the whole frame in BGR, and is called only for a view that may be good.
        """
        self._keep_views(scene, cache(frame))
        asked = {event["track_id"] for event in scene.events}
        confirmed = {track.id for track in scene.seen if track.is_confirmed}
        due, unasked = [], []
        for track_id, watched in self._watched.items():
            if track_id in asked:
                due += watched.worth_a_look()
            elif track_id in confirmed and not watched.looks:
                unasked += watched.held[:1]
            elif track_id in confirmed and watched.is_settled(scene.seconds):
                # The last look is kept for an event.
                unasked += watched.worth_a_look()[: max(0, MAX_LOOKS - 1 - watched.looks)]
        return due + unasked[:_MAX_UNASKED]

    def count(self, look: Look, answer: Detections) -> None:
        """Takes a look's answer. A look that gets none is due again."""
        if (watched := self._watched.get(look.track_id)) and len(answer):
            watched.held = [view for view in watched.held if view is not look]
            watched.looks += 1
            watched.best_looked_at = max(watched.best_looked_at, look.quality)
            watched.votes.add(answer, self.stages, look.quality)
            watched.held = watched.worth_a_look()

    def tell(self, scene: Scene) -> None:
        """Gives the scene's objects and events their tracks' values. Call it once for a scene."""
        scene.events = self.told(scene.events)
        by_key: dict[str, dict[int, Attribute]] = defaultdict(dict)
        for row, track_id in enumerate(scene.track_ids or ()):
            for key, value in self._winners(track_id).items():
                by_key[key][row] = value
        attributes = {key: _column(by_key[key], len(scene.found)) for key in sorted(by_key)}
        scene.found = replace(scene.found, attributes=attributes)
        for track in scene.lost:
            self._watched.pop(track.id, None)

    def told(self, events: list[Occurrence]) -> list[Occurrence]:
        return [event | self._attributes_of(event["track_id"]) for event in events]

    def end(self) -> None:
        self._watched = {}

    def _winners(self, track_id: int | None) -> dict[str, Attribute]:
        watched = self._watched.get(track_id or 0)
        return watched.votes.winners if watched else {}

    def _attributes_of(self, track_id: int) -> Occurrence:
        winners = sorted(self._winners(track_id).items())
        said = {key: value for key, each in winners if (value := each.to_dict(0))}
        return {"attributes": said} if said else {}

    def _keep_views(self, scene: Scene, frame: Callable[[], Pixels]) -> None:
        found, first = scene.found, [each for each in self.stages if each.parent is None]
        wanted = np.zeros(len(found), bool)
        for stage in first:
            wanted |= stage.wants(found.class_ids, found.boxes)
        rows = {
            track_id: row
            for row, track_id in reversed(list(enumerate(scene.track_ids or ())))
            if track_id and wanted[row] and scene.passes[row]
        }
        room = _MAX_HELD_BYTES - sum(len(v.image) for w in self._watched.values() for v in w.held)
        for track_id, row in rows.items():
            watched, size = self._watched.setdefault(track_id, _Watched()), _size_of(found, row)
            if size > _CLEARLY * watched.grew_to:
                watched.grew_at, watched.grew_to = scene.seconds, size
            watched.size = max(watched.size, size)
            is_done = watched.looks >= MAX_LOOKS or (
                watched.looks and watched.is_settled(scene.seconds)
            )
            if not is_done and size >= _NEARLY * watched.size and room > 0:
                view = _view(track_id, found[row], frame(), max(each.margin for each in first))
                best = sorted([*watched.held, view], key=lambda each: -each.quality)
                watched.held, room = best[:_AT_A_TIME], room - len(view.image)


def _column(by_row: dict[int, Attribute], count: int) -> Attribute:
    # After a new version, older tracks may hold embeddings of another length.
    shape = by_row[max(by_row)].values.shape
    rows = [row for row, each in by_row.items() if each.values.shape == shape]
    return joined_attributes([by_row[row] for row in rows]).spread(np.array(rows), count)


def _size_of(found: Detections, row: int) -> float:
    box = found.boxes[row]
    is_cut = min(*box[:2], *(found.size - box[2:])) < _EDGE_PIXELS
    return math.sqrt((box[2:] - box[:2]).prod()) * (_CUT_OFF if is_cut else 1)


def _view(track_id: int, one: Detections, frame: Pixels, margin: float) -> Look:
    box, corners = one.boxes[0], outlines_of(one)[0]
    points = np.vstack([box.reshape(2, 2), corners])
    # Twice the margin, as that of a turned object reaches further.
    around = bounds_of(
        np.append(points.min(axis=0), points.max(axis=0)), one.size, 2 * margin + 0.02
    )
    given = GivenObject(int(one.class_ids[0]), box - around[:2] * 2, corners - around[:2])
    quality = _size_of(one, 0) * _sharpness(bounds_of(box, one.size).cut(frame))
    parameters = {LOOK_AT_PARAMETER: str(given), "confidence": "1", "masks": "false"}
    return Look(track_id, quality, encode_bmp(around.cut(frame)), parameters)


def _sharpness(bgr: Array) -> float:
    """How much fine detail a crop has, at a size that is the same for all."""
    scale = _MEASURED_SIDE / max(bgr.shape)
    size = [max(1, round(side * scale)) for side in bgr.shape[1::-1]]
    how = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    grey = cv2.cvtColor(cv2.resize(bgr, size, interpolation=how), cv2.COLOR_BGR2GRAY)
    return float(np.std(cv2.Laplacian(grey, cv2.CV_32F))) + 1e-3
