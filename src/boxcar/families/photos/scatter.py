"""How far the rows that see one object disagree on where it is.

A dense head finds an object from several cells, anchors and levels, and again in a changed photo.
If it is read correctly, they all give nearly one box and one set of points. Wrong anchors, units
or origins move each row in a different way, even when the boxes still look plausible.
"""

from typing import NamedTuple

import numpy as np

from boxcar.core.agreement import overlaps
from boxcar.core.arrays import Array

_MIN_IOU = 0.3  # of rows that see the same object
_FLOOR = 0.001  # differences under this mean nothing


class Spread(NamedTuple):
    """The disagreement among one object's rows."""

    share: float
    """As a share of the object's size."""
    weight: float


def disagreements(first: Array, second: Array) -> list[Spread]:
    """The spread of each object that both a photo and its changed copy have.

    Both sets of rows are in the photo's coordinates, with the best row first.
    """
    found = []
    while len(first):
        best = first[:1]
        in_first, in_second = (_is_same_object(best, rows) for rows in (first, second))
        in_first[0] = True
        if in_second.any():
            rows = np.concatenate([first[in_first], second[in_second]])
            lower_score = min(best[0, 4], second[in_second][0, 4])
            found.append(Spread(_spread(rows), float(lower_score**3)))
        first, second = first[~in_first], second[~in_second]
    return found


def typical(spreads: list[Spread]) -> float | None:
    """The weighted geometric mean, in which one badly seen object counts for little."""
    if not spreads:
        return None
    shares, weights = np.array(spreads).T
    return float(np.exp(np.average(np.log(shares + _FLOOR), weights=weights)))


def _is_same_object(best: Array, rows: Array) -> Array:
    return np.asarray((overlaps(best, rows)[0] > _MIN_IOU) & (rows[:, 5] == best[0, 5]))


def _spread(rows: Array) -> float:
    """The coordinates' mean distance from their mean, for the boxes or the points if larger."""
    weights = rows[:, 4] ** 2
    size = np.sqrt(np.average((rows[:, 2:4] - rows[:, :2]).prod(axis=1), weights=weights))
    # A mirror swaps left and right points, so the points are compared in sorted order.
    points = np.hstack([np.sort(rows[:, axis::3], axis=1) for axis in (6, 7)])
    spreads = [
        np.average(abs(part - np.average(part, 0, weights)).mean(axis=1), weights=weights)
        for part in (rows[:, :4], points)
        if part.size
    ]
    return float(max(spreads) / size)
