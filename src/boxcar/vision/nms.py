"""Greedy non-maximum suppression, in OpenCV's C++."""

from collections.abc import Mapping, Sequence

import cv2

Row = Sequence[float]
"""x1, y1, x2, y2, score, class id."""

Aliases = Mapping[float, int]
"""For each class id that shares its name with another, the first id of that name."""

_NO_ALIASES: Aliases = {}
_CLASS_STRIP = 2.0**20  # far wider than any input, and leaves doubles their precision


def suppress(
    rows: Sequence[Row], iou: float, across_classes: bool, aliases: Aliases = _NO_ALIASES
) -> Sequence[Row]:
    """Returns the rows that NMS keeps. They must come best first."""
    if len(rows) < 2:
        return rows
    # Each class is moved to a strip of its own, so that one pass serves them all.
    strip = 0 if across_classes else _CLASS_STRIP
    rects = [
        (x1 + aliases.get(class_id, class_id) * strip, y1, x2 - x1, y2 - y1)
        for x1, y1, x2, y2, _, class_id, *_ in rows
    ]
    # Ranks stand in for scores, which OpenCV would drop at exactly 0.
    kept = cv2.dnn.NMSBoxes(rects, list(range(len(rows), 0, -1)), 0, iou)
    return [rows[index] for index in kept]


def aliases_in(labels: Sequence[str]) -> Aliases:
    ids: dict[str, list[int]] = {}
    for class_id, label in enumerate(labels):
        ids.setdefault(label, []).append(class_id)
    return {class_id: same[0] for same in ids.values() if len(same) > 1 for class_id in same}


def suppress_aliases(rows: Sequence[Row], iou: float, aliases: Aliases) -> Sequence[Row]:
    """Runs NMS only among classes that share a name, for a detector that needs no other NMS."""
    kept: list[Row] = []
    kept_by_name: dict[int, list[Row]] = {}
    for row in rows:
        if row[5] in aliases:
            rivals = kept_by_name.setdefault(aliases[row[5]], [])
            if any(rival[5] != row[5] and _iou(rival, row) > iou for rival in rivals):
                continue
            rivals.append(row)
        kept.append(row)
    return kept


def _iou(first: Row, second: Row) -> float:
    rects = [(x1, y1, x2 - x1, y2 - y1) for x1, y1, x2, y2, *_ in (first, second)]
    shared = cv2.rectangleIntersectionArea(*rects)
    if not shared:
        return 0
    return shared / (sum(width * height for *_, width, height in rects) - shared)
