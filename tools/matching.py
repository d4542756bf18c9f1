"""How far two sets of detections agree."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from boxcar import Detections
from boxcar.core.agreement import overlaps

Row = Sequence[Any]
"""Label, score, x1, y1, x2, y2."""


def rows_of(detections: Detections) -> list[Row]:
    parts = (detections.labels, detections.scores.tolist(), detections.boxes.tolist())
    return [[label, score, *box] for label, score, box in zip(*parts, strict=True)]


def agreement(
    ours: Mapping[str, Sequence[Row]],
    theirs: Mapping[str, Sequence[Row]],
    score: float,
    pixels: float,
) -> tuple[int, int]:
    """Of the boxes that score 0.3 or more on either side: how many the other has, and how many."""

    def same(a: Row, b: Row) -> bool:
        close = all(abs(x - y) <= pixels for x, y in zip(a[2:], b[2:], strict=True))
        return bool(a[0] == b[0] and abs(a[1] - b[1]) <= score and close)

    matches = [
        any(same(row, other) for other in second[image])
        for first, second in ((ours, theirs), (theirs, ours))
        for image in ours
        for row in first[image]
        if row[1] >= 0.3
    ]
    return sum(matches), len(matches)


def overlap_agreement(
    ours: Mapping[str, Sequence[Row]], theirs: Mapping[str, Sequence[Row]]
) -> tuple[int, int]:
    """Looser: of the boxes that score 0.35, those with one of their class at an IoU of 0.8."""
    matches = [
        any(row[0] == other[0] and _iou(row, other) >= 0.8 for other in second[image])
        for first, second in ((ours, theirs), (theirs, ours))
        for image in ours
        for row in first[image]
        if row[1] >= 0.35
    ]
    return sum(matches), len(matches)


def _iou(first: Row, second: Row) -> float:
    return float(overlaps(np.array([first[2:]]), np.array([second[2:]]))[0, 0])


def shapes_agreement(
    ours: Mapping[str, Detections],
    theirs: Mapping[str, Sequence[Row]],
    score: float = 0.01,
    pixels: float = 1,
) -> tuple[int, int]:
    """As `agreement`, for rows that end in a mask's counts, keypoints or corners."""
    matches = []
    for image, found in ours.items():
        shapes = next(v for v in (found.masks, found.keypoints, found.corners) if v is not None)
        own = [[*row, shape] for row, shape in zip(rows_of(found), shapes, strict=True)]
        for first, second in ((own, theirs[image]), (theirs[image], own)):
            matches += [
                any(
                    agreement({"": [row[:6]]}, {"": [other[:6]]}, score, pixels)[0]
                    and _same_shape(row[6], other[6], found.size, pixels)
                    for other in second
                )
                for row in first
                if row[1] >= 0.3
            ]
    return sum(matches), len(matches)


def _same_shape(first: Any, second: Any, size: tuple[int, int], pixels: float) -> bool:
    if isinstance(first, str):
        from faster_coco_eval.core import mask

        ours, theirs = ([{"size": [*size[::-1]], "counts": each}] for each in (first, second))
        return bool(first == second or mask.iou(ours, theirs, [0])[0][0] >= 0.85)
    first, second = np.array(first), np.array(second)
    if first.shape[1] == 3:
        return bool((abs(first - second)[first[:, 2] >= 0.5, :2] <= pixels).all())
    return bool((abs(first[:, None] - second) <= pixels).all(axis=2).any(axis=1).all())
