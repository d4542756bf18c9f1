"""Trying a reading on photos.

High scores prove nothing: pixels on the wrong scale give scores of 1 on garbage. What only a right
reading does is to find the same objects again when the photo is mirrored, shrunk and moved.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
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
from boxcar.families.photos.scatter import disagreements, typical
from boxcar.families.reading import Reading
from boxcar.graph.session import RunError, Session
from boxcar.vision.nms import suppress
from boxcar.vision.tasks.pose import Pose
from boxcar.vision.tasks.registry import TASKS

# docs/performance.md has the measurements behind these.
CONFIRMED = 0.4
SURE = 0.65
"""A consistency so high that no other reading can clearly beat it."""

_SHRINK = 0.75  # so that a box which ignores the picture cannot match itself
_CONFIDENT, _SAME_BOX, _MAX_ROWS = 0.25, 0.6, 300
_DOUBT = 0.25  # added to the total weight, so that one weak box proves little
_SCORE_SLACK = 0.02  # quantised outputs pass 1 by a step


class Finding(NamedTuple):
    consistency: float = 0
    """The share of confident boxes, weighted by score, that are found again in the changed photos.
    """
    fault: str | None = None
    """What shows that the reading is wrong, as a clause."""
    finds_objects: bool = False


class PhotoTrial:
    def __init__(self, session: Session, inputs: Inputs, photos: Sequence[Pixels]) -> None:
        self._session, self._inputs = session, inputs
        self._photos = photos
        self._outputs: dict[object, Mapping[str, Array]] = {}

    def of(self, reading: Reading) -> Finding:
        earned, possible, seen = 0.0, _DOUBT, [np.empty((0, 6))]
        export = reading.family.export
        # An output of ids holds whole numbers, whatever the trial run was fed.
        if fault := _fault_in_ids(_boxes(reading.family, export.outputs)):
            return Finding(fault=fault)
        for index in range(len(self._photos)):
            try:
                runs = [self._run(reading, index, changed) for changed in (False, True)]
            except RunError:
                continue  # some graphs with NMS inside fail when they find nothing
            views = [_boxes(reading.family, outputs) for outputs in runs]
            fault = _fault_in(np.concatenate(views))
            if fault := fault or _fault_in_classes(reading.family, runs[0], views[0]):
                return Finding(fault=fault)
            first, second = (_best(rows) for rows in views)
            seen += [first, second]
            first, second = (_distinct(rows[rows[:, 4] >= _CONFIDENT]) for rows in (first, second))
            earned += _matched(first, _changed_back(second, export.width, export.height))
            earned -= _matched(first, second)  # a box that does not move ignores the picture
            possible += (first[:, 4] ** 3).sum() + (second[:, 4] ** 3).sum()
            if earned / possible >= SURE:
                break
        if _are_not_boxes(np.concatenate(seen), export.width, export.height):
            return Finding(fault="most of its boxes are empty, inside out or outside the picture")
        return Finding(max(earned, 0) / possible, finds_objects=possible > 2 * _DOUBT)

    def scatter(self, reading: Reading) -> float | None:
        """How far the rows that see one object disagree on it. None if there is no object."""
        export, spreads = reading.family.export, []
        for index in range(len(self._photos)):
            with contextlib.suppress(RunError):
                first, second = (
                    _outlines(reading.family, self._run(reading, index, changed))
                    for changed in (False, True)
                )
                back = _changed_back(second, export.width, export.height)
                spreads += disagreements(first, back)
        return typical(spreads)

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


def _boxes(family: Family, outputs: Mapping[str, Array]) -> Array:
    with np.errstate(all="ignore"):
        candidates = family.decode(outputs, family.export.width, family.export.height)
        return TASKS[family.task].upright(candidates)


def _outlines(family: Family, outputs: Mapping[str, Array]) -> Array:
    """The confident rows, best first: the box, the score, the class id, and any keypoints."""
    with np.errstate(all="ignore"):
        rows = family.decode(outputs, family.export.width, family.export.height)
    rows = _best(rows if family.task == Pose.name else TASKS[family.task].upright(rows))
    return rows.compress((rows[:, 4] >= _CONFIDENT) & (abs(rows) < 1e5).all(axis=1), axis=0)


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
    """Finds a point's columns among the classes.

    Decoded, they move with the box. Otherwise they are middling together, on objects and off them.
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


def _are_not_boxes(rows: Array, width: int, height: int) -> bool:
    """Whether the rows cannot be boxes, as they miss the picture or are many times its size."""
    size = np.array([width, height])
    with np.errstate(invalid="ignore"):
        inside = rows[:, 2:4].clip(0, size) - rows[:, :2].clip(0, size)
        odd = ~((inside >= 1) & (rows[:, 2:4] - rows[:, :2] < 8 * size)).all(axis=1)
    confident = rows[:, 4] >= _CONFIDENT
    # Low-scoring rows may hold anything, so they count only if nearly all are odd.
    return bool(odd[confident].sum() > confident.sum() / 2 or odd.sum() > 0.95 * len(odd))


def _distinct(rows: Array) -> Array:
    finite = rows[(abs(rows) < 1e5).all(axis=1)]
    return np.reshape(suppress(finite.tolist(), 0.5, across_classes=False), (-1, 6))


def _matched(first: Array, second: Array) -> float:
    """The weight of the boxes that match.

    A box weighs its score cubed, so that stray ones matter little. A match counts by the lower of
    its two scores.
    """
    same = (overlaps(first, second) > _SAME_BOX) & (first[:, 5:] == second[:, 5])
    lower = np.minimum(first[:, 4:5], second[:, 4]) * same
    return float(
        lower.max(axis=1, initial=0) @ first[:, 4] ** 2
        + lower.max(axis=0, initial=0) @ second[:, 4] ** 2
    )
