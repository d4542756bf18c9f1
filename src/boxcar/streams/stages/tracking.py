"""Follows objects from frame to frame, with a variant of ByteTrack."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from boxcar.core.agreement import overlaps
from boxcar.core.arrays import Array
from boxcar.streams.stages.settings import Tracking
from boxcar.streams.stages.stage import Occurrence, Scene, Stage
from boxcar.streams.stages.track import Track

_SURE_IOU, _UNSURE_IOU, _WIDENED_IOU = 0.3, 0.4, 0.3
_DUPLICATE_IOU = 0.7
# A match's score is multiplied by these if its class differs, or if its track was missed.
_OTHER_CLASS_WEIGHT, _MISSED_WEIGHT = 0.7, 0.9
_WIDENING, _MAX_WIDENING = 2.0, 1.0
_MIN_MISSES = 3
_MAX_GAP = 30.0  # seconds with no frame, after which what stands in a place is another object
_MAX_TRACKS = 1000


class Tracker(Stage):
    """The stage that matches each frame's detections to tracks, and starts and ends tracks.

    It sets a scene's `track_ids`, `seen` and `lost`, which the zones and lines then read.
    Detections are matched to the tracks' predicted boxes, in four rounds:

    1. The sure detections, which meet the stream's thresholds, by IoU.
    2. The unsure ones, by a stricter IoU.
    3. The remaining sure ones, with boxes that are widened by each track's uncertainty.
    4. After a pause, by distance.

    Unlike ByteTrack, it goes by timestamps and not by frame numbers, so it bears dropped frames and
    low rates. A detection of another class can match too, at a lower weight.
    """

    def __init__(self, settings: Tracking, next_id: int = 1) -> None:
        self.settings, self.next_id = settings, next_id
        self._tracks: list[Track] = []
        self._seconds = 0.0

    def __call__(self, scene: Scene) -> None:
        if abs(scene.seconds - self._seconds) > _MAX_GAP:
            scene.lost, self._tracks, self._seconds = self._tracks, [], scene.seconds
        self._seconds = now = max(self._seconds, scene.seconds)
        found, fractions, sure = scene.found, scene.fractions, scene.passes.tolist()
        boxes, labels, scores = fractions.tolist(), found.labels.tolist(), found.scores.tolist()
        duplicates = _duplicates(scene)
        usable = (scene.passes | (found.scores >= self.settings.confidence)).tolist()
        rows = [row for row in range(len(found)) if usable[row] and row not in duplicates]
        matched = self._match(scene, fractions, rows)
        seen = set(matched.values())
        for track in self._tracks:
            if track not in seen:
                track.misses += 1
            track.unsure_frames += 1  # `update` resets this for a sure detection
        for row in rows:
            if row in matched:
                matched[row].update(boxes[row], labels[row], scores[row], sure[row], now)
            elif sure[row]:
                matched[row] = Track(self.next_id, boxes[row], labels[row], scores[row], now)
                self.next_id += 1
                self._tracks.append(matched[row])
        owners = (matched.get(duplicates.get(row, row)) for row in range(len(found)))
        scene.track_ids = [owner.id if owner else None for owner in owners]
        lost = self._remove_lost()
        scene.seen = [track for track in matched.values() if track not in lost]
        for track in scene.seen:
            if not track.is_confirmed:
                track.confirm(self._tracks)
        scene.lost += lost

    def pause(self) -> None:
        for track in self._tracks:
            track.is_unseen_since_pause = track.is_confirmed

    def end(self) -> list[Occurrence]:
        self._tracks, self._seconds = [], 0.0
        return []

    def _remove_lost(self) -> list[Track]:
        kept: list[Track] = []
        lost: list[Track] = []
        for track in sorted(self._tracks, key=attrgetter("misses")):
            too_many = track.misses > 0 and len(kept) >= _MAX_TRACKS
            if too_many or self._is_lost(track):
                lost.append(track)
            else:
                kept.append(track)
        self._tracks = kept
        return lost

    def _is_lost(self, track: Track) -> bool:
        # The wait is counted in frames too, because an object is not missed while no frame comes.
        if track.unsure_frames < _MIN_MISSES:
            return False
        # A low score may come from the background, so it does not extend the wait.
        if self._seconds - track.sure_at > self.settings.patience:
            return True
        is_missed = track.misses >= _MIN_MISSES
        return is_missed and (not track.is_confirmed or track.has_left_picture(self._seconds))

    def _match(self, scene: Scene, fractions: Array, rows: list[int]) -> dict[int, Track]:
        """Returns the track of each of these rows that matches one."""
        tracks, found, now = self._tracks, scene.found, self._seconds
        if not (tracks and rows):
            return {}
        predicted = np.array([track.predicted_box(now) for track in tracks], np.float32)
        boxes, sure = fractions[rows], scene.passes[rows]
        same = np.array([track.label for track in tracks], object)[:, None] == found.labels[rows]
        affinity = np.where(same, 1, _OTHER_CLASS_WEIGHT)
        affinity *= np.array([[_MISSED_WEIGHT if track.misses else 1] for track in tracks])
        # Similar heights are preferred, as two objects that pass each other differ in distance.
        heights = boxes[:, 3] - boxes[:, 1], predicted[:, 3:] - predicted[:, 1:2]
        affinity *= np.minimum(*heights) / np.maximum(*heights).clip(1e-6)
        pairs: dict[int, int] = {}
        ious = overlaps(predicted, boxes)
        pairs.update(_greedy_pairs(ious * affinity, (ious > _SURE_IOU) & sure, pairs))
        if len(pairs) < min(len(tracks), len(rows)):
            pairs.update(_greedy_pairs(ious * affinity, (ious > _UNSURE_IOU) & ~sure, pairs))
            if any(each and row not in pairs for row, each in enumerate(sure)):
                spread = np.array([track.uncertainty(now) for track in tracks])
                wide = _widened_overlaps(
                    predicted, boxes, (_WIDENING * spread).clip(0, _MAX_WIDENING)
                )
                pairs.update(_greedy_pairs(wide * affinity, (wide > _WIDENED_IOU) & sure, pairs))
            # After a pause, a track takes the nearest detection of its class.
            if any(track.is_unseen_since_pause for track in tracks):
                unseen = np.array([[track.is_unseen_since_pause] for track in tracks])
                distances = abs(predicted[:, None] - boxes).sum(axis=2)
                pairs.update(_greedy_pairs(-distances, same & sure & unseen, pairs))
        return {rows[column]: tracks[index] for column, index in pairs.items()}


def _greedy_pairs(
    affinity: Array, allowed: Array, taken: dict[int, int]
) -> Iterator[tuple[int, int]]:
    """Yields pairs of a detection's column and a track's row, the best first.

    Each is used only once, and not at all if it is in `taken`.
    """
    used_columns, used_rows = set(taken), set(taken.values())
    rows, columns = allowed.nonzero()
    order = np.argsort(-affinity[rows, columns], kind="stable")
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in used_rows and column not in used_columns:
            used_rows.add(row)
            used_columns.add(column)
            yield column, row


def _widened_overlaps(predicted: Array, boxes: Array, widenings: Array) -> Array:
    """IoU with both boxes grown on every side by that track's share of their own size."""
    grown = []
    for each in (predicted[:, None], boxes[None]):
        margin = (each[..., 2:] - each[..., :2]).clip(0) * widenings[:, None, None]
        grown.append((each[..., :2] - margin, each[..., 2:] + margin))
    (low, high), (other_low, other_high) = grown
    shared = (np.minimum(high, other_high) - np.maximum(low, other_low)).clip(0).prod(2)
    areas = (high - low).clip(0).prod(2) + (other_high - other_low).prod(2)
    return np.asarray(shared / (areas - shared + 1e-9))


def _duplicates(scene: Scene) -> dict[int, int]:
    """Finds the rows that repeat an object under another class. Maps each to the better row."""
    found = scene.found
    other_class = found.class_ids[:, None] != found.class_ids
    if not other_class.any():
        return {}
    alike = (overlaps(found.boxes, found.boxes) > _DUPLICATE_IOU) & other_class
    # Rows come best first, and one that is published goes before any that is not.
    rank = np.arange(len(found)) + np.where(scene.passes, 0, len(found))
    better_rows, worse_rows = (alike & (rank[:, None] < rank)).nonzero()
    pairs = zip(better_rows.tolist(), worse_rows.tolist(), strict=True)
    duplicates: dict[int, int] = {}
    for better, row in sorted(pairs, key=lambda pair: rank[pair[0]]):
        if better not in duplicates:
            duplicates.setdefault(row, better)
    return duplicates
