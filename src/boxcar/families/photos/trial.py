"""Trying a reading on photos.

High scores prove nothing, as pixels on the wrong scale give scores of 1 too. Only a right reading
finds the same objects again in a changed copy of the photo, which is mirrored, shrunk and moved.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from boxcar.core.agreement import overlaps
from boxcar.core.arrays import Array, Pixels
from boxcar.core.geometry import Padding
from boxcar.families.columns import are_scores, point_columns
from boxcar.families.family import Family
from boxcar.families.inputs import Inputs
from boxcar.families.photos.built_in import fitted
from boxcar.families.photos.margins import DECISIVE
from boxcar.families.photos.scatter import Spread, disagreements, typical
from boxcar.families.reading import Reading
from boxcar.graph.session import RunError, Session
from boxcar.vision.nms import suppress
from boxcar.vision.tasks.pose import Pose
from boxcar.vision.tasks.registry import TASKS

_SHRINK = 0.75  # so that a box which ignores the picture cannot match itself
_MIN_SCORE, _MIN_IOU, _MAX_ROWS = 0.25, 0.6, 300
_PRIOR_WEIGHT = 0.25  # added to the total weight, so that one weak box proves little
_SCORE_SLACK = 0.02  # quantised outputs pass 1 by a step


class Finding(NamedTuple):
    """What a set of photos shows about one reading."""

    consistency: float = 0
    """The share of confident boxes, weighted by score, that the changed photos have too."""
    fault: str | None = None
    """A proof that the reading is wrong, as a clause for a message."""
    finds_objects: bool = False


class PhotoResult(NamedTuple):
    """What one photo and its changed copy show about one reading."""

    fault: str | None = None
    weight: float = 0
    """The weight of the confident boxes in both pictures."""
    matched: float = 0
    """The part of that weight which is found in both."""
    is_confident: Array = np.empty(0, bool)
    """For each of the best rows, whether it is confident."""
    is_impossible: Array = np.empty(0, bool)
    """For each of the same rows, whether it cannot be a box."""


class PhotoTrial:
    """Runs a model on one set of photos, and measures readings of its outputs.

    `verdict_on` and `best_guess` ask it about many readings. It keeps each run's outputs, so only
    a reading that feeds the model differently costs further runs. It decides nothing itself.
    """

    def __init__(self, session: Session, inputs: Inputs, photos: Sequence[Pixels]) -> None:
        self._session, self._inputs = session, inputs
        self._photos = photos
        self._outputs: dict[object, Mapping[str, Array]] = {}

    def of(self, reading: Reading) -> Finding:
        # An output of ids holds whole numbers, whatever the model was fed.
        if fault := _fault_in_ids(_boxes(reading.family, reading.family.export.outputs)):
            return Finding(fault=fault)
        return combined(self.result_on(reading, index) for index in range(len(self._photos)))

    def scatter(self, reading: Reading) -> float | None:
        """How far the rows that see one object disagree on it. None if there is no object."""
        photos = range(len(self._photos))
        return typical([each for index in photos for each in self.spreads_in(reading, index)])

    def result_on(self, reading: Reading, index: int) -> PhotoResult:
        family, export = reading.family, reading.family.export
        try:
            runs = [self._run(reading, index, changed) for changed in (False, True)]
        except RunError:
            return PhotoResult()  # some graphs with NMS inside fail when they find nothing
        views = [_boxes(family, outputs) for outputs in runs]
        fault = _fault_in(np.concatenate(views)) or _fault_in_classes(family, runs[0], views[0])
        if fault:
            return PhotoResult(fault)
        best = [_best(rows) for rows in views]
        for rows in best:
            rows[:, 4] **= family.score_power
        first, second = (_distinct(rows[rows[:, 4] >= _MIN_SCORE]) for rows in best)
        moved = _matched(first, _changed_back(second, export.width, export.height))
        unmoved = _matched(first, second)  # a box that does not move ignores the picture
        rows = np.concatenate(best)
        return PhotoResult(
            weight=float((first[:, 4] ** 3).sum() + (second[:, 4] ** 3).sum()),
            matched=moved - unmoved,
            is_confident=rows[:, 4] >= _MIN_SCORE,
            is_impossible=_is_impossible(rows, export.width, export.height),
        )

    def spreads_in(self, reading: Reading, index: int) -> list[Spread]:
        family, export = reading.family, reading.family.export
        try:
            runs = [self._run(reading, index, changed) for changed in (False, True)]
        except RunError:
            return []
        first, second = (_outlines(family, outputs) for outputs in runs)
        return disagreements(first, _changed_back(second, export.width, export.height))

    def _run(self, reading: Reading, index: int, changed: bool) -> Mapping[str, Array]:
        """One photo's outputs. Readings that feed the graph alike share one run."""
        resize, recipe = replace(reading.resize, rectangular=False), reading.recipe
        key = (index, changed, resize.mode, resize.width, resize.height, resize.padding)
        fed = (*key, recipe.channel_order, recipe.mean, recipe.std)
        if fed not in self._outputs:
            pixels = fitted(self._photos[index], resize)
            feed = self._inputs.feed(
                _changed(pixels, resize.padding) if changed else pixels, recipe
            )
            self._outputs[fed] = self._session.run(feed, np.float32)
        return self._outputs[fed]


def combined(results: Iterable[PhotoResult]) -> Finding:
    """Adds up the photos' results. It takes no more of them once the sum is decisive."""
    matched, weight = 0.0, _PRIOR_WEIGHT
    taken = [PhotoResult()]
    for result in results:
        if result.fault:
            return Finding(fault=result.fault)
        taken.append(result)
        matched += result.matched
        weight += result.weight
        if matched / weight >= DECISIVE:
            break
    is_confident = np.concatenate([result.is_confident for result in taken])
    is_impossible = np.concatenate([result.is_impossible for result in taken])
    # Low-scoring rows may hold anything, so they count only if nearly all are impossible.
    if _share(is_impossible[is_confident]) > 0.5 or _share(is_impossible) > 0.95:
        return Finding(fault="most of its boxes are empty, inside out or outside the picture")
    return Finding(max(matched, 0) / weight, finds_objects=weight > 2 * _PRIOR_WEIGHT)


def _share(flags: Array) -> float:
    return np.count_nonzero(flags) / max(len(flags), 1)


def _boxes(family: Family, outputs: Mapping[str, Array]) -> Array:
    with np.errstate(all="ignore"):
        candidates = family.decode(outputs, family.export.width, family.export.height)
        return TASKS[family.task].upright(candidates)


def _outlines(family: Family, outputs: Mapping[str, Array]) -> Array:
    """The confident rows, best first: the box, the score, the class id, and any keypoints."""
    with np.errstate(all="ignore"):
        rows = family.decode(outputs, family.export.width, family.export.height)
    rows = _best(rows if family.task == Pose.name else TASKS[family.task].upright(rows))
    return rows.compress((rows[:, 4] >= _MIN_SCORE) & (abs(rows) < 1e5).all(axis=1), axis=0)


def _changed(pixels: Pixels, padding: Padding) -> Pixels:
    """The photo mirrored, and shrunk into the bottom left corner."""
    height, width = pixels.shape[:2]
    size = (round(width * _SHRINK), round(height * _SHRINK))
    changed = np.full_like(pixels, padding)
    changed[-size[1] :, : size[0]] = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)[:, ::-1]
    return changed


def _changed_back(rows: Array, width: int, height: int) -> Array:
    back = rows.copy()
    back[:, [2, 0]] = width - rows[:, [0, 2]] / _SHRINK
    back[:, 6::3] = width - rows[:, 6::3] / _SHRINK
    for y in (np.s_[:, [1, 3]], np.s_[:, 7::3]):
        back[y] = height - (height - rows[y]) / _SHRINK
    return back


def _fault_in(rows: Array) -> str | None:
    scores = rows[:, 4]
    if np.isnan(scores).any():
        return "its scores are not numbers"
    if (abs(scores - 0.5) > 0.5 + _SCORE_SLACK).any():
        return f"its scores run from {scores.min():.3g} to {scores.max():.3g}, not from 0 to 1"
    return _fault_in_ids(rows)


def _fault_in_classes(family: Family, outputs: Mapping[str, Array], rows: Array) -> str | None:
    """Finds columns that are read as class scores, but hold a keypoint.

    If the point is decoded, its columns move with the box. If it is not, they all stay near a
    half, both on objects and off them.
    """
    scores = family.class_scores(outputs)
    if scores is None or len(scores) != len(rows):
        return None
    with np.errstate(invalid="ignore"):  # a misread box may be infinite
        middles = rows[:, :2] + rows[:, 2:4]
    if point_columns(scores, middles):
        return "two of its classes move with the box, so those columns are no scores"
    if are_scores(scores) or are_scores(scores[np.argsort(-rows[:, 4])[:_MAX_ROWS]]):
        return None
    return "several of its classes score about a half in most rows, so those columns are no scores"


def _fault_in_ids(rows: Array) -> str | None:
    class_ids = rows[rows[:, 4] > 0, 5]
    if len(odd := class_ids[class_ids != class_ids.round()]):
        return f"its class ids, such as {odd[0]:.4g}, are not whole numbers"
    if (class_ids < 0).any():
        return "its class ids are negative"
    return None


def _best(rows: Array) -> Array:
    rows = rows[rows[:, 4] > 0]
    return np.asarray(rows[np.argsort(-rows[:, 4], kind="stable")[:_MAX_ROWS]], np.float64)


def _is_impossible(rows: Array, width: int, height: int) -> Array:
    """For each row, whether its box is empty, misses the picture or is many times its size."""
    size = np.array([width, height])
    with np.errstate(invalid="ignore"):
        inside = rows[:, 2:4].clip(0, size) - rows[:, :2].clip(0, size)
        is_possible = (inside >= 1) & (rows[:, 2:4] - rows[:, :2] < 8 * size)
    return np.asarray(~is_possible.all(axis=1))


def _distinct(rows: Array) -> Array:
    finite = rows[(abs(rows) < 1e5).all(axis=1)]
    return np.reshape(suppress(finite.tolist(), 0.5, across_classes=False), (-1, 6))


def _matched(first: Array, second: Array) -> float:
    """The weight of the boxes that match.

    A box weighs its score cubed, so that stray ones matter little. A match counts by the lower of
    its two scores.
    """
    same = (overlaps(first, second) > _MIN_IOU) & (first[:, 5:] == second[:, 5])
    lower = np.minimum(first[:, 4:5], second[:, 4]) * same
    return float(
        lower.max(axis=1, initial=0) @ first[:, 4] ** 2
        + lower.max(axis=0, initial=0) @ second[:, 4] ** 2
    )
