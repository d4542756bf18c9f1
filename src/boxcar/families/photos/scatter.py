"""How far the rows that see one object disagree on where it is.

A dense head finds an object from several cells, anchors and levels, and again in a changed photo.
Read rightly, they all give nearly one box and one set of points. Wrong anchors, units or origins
move each row in a different way, even when the boxes still look plausible.
"""

import numpy as np

from boxcar.core.agreement import overlaps
from boxcar.core.arrays import Array

_SAME_OBJECT = 0.3
_FLOOR = 0.001  # differences under this mean nothing


def disagreements(first: Array, second: Array) -> list[tuple[float, float]]:
    """For each object that both views have: its rows' spread as a share of its size, and a weight.

    The rows are in one frame, with the best of each view first.
    """
    found = []
    while len(first):
        leader = first[:1]
        own, other = (
            (overlaps(leader, rows)[0] > _SAME_OBJECT) & (rows[:, 5] == leader[0, 5])
            for rows in (first, second)
        )
        own[0] = True
        if other.any():
            rows = np.concatenate([first[own], second[other]])
            found.append((_spread(rows), float(min(leader[0, 4], second[other][0, 4]) ** 3)))
        first, second = first[~own], second[~other]
    return found


def typical(spreads: list[tuple[float, float]]) -> float | None:
    """The weighted geometric mean, in which one badly seen object counts for little."""
    if not spreads:
        return None
    values, weights = np.array(spreads).T
    return float(np.exp(np.average(np.log(values + _FLOOR), weights=weights)))


def _spread(rows: Array) -> float:
    """The mean distance of the rows' coordinates from their mean. The worse of boxes and points."""
    weights = rows[:, 4] ** 2
    size = np.sqrt(np.average((rows[:, 2:4] - rows[:, :2]).prod(axis=1), weights=weights))
    # A mirror swaps left and right points, so they are compared in the order of their places.
    points = np.hstack([np.sort(rows[:, axis::3], axis=1) for axis in (6, 7)])
    spreads = [
        np.average(abs(part - np.average(part, 0, weights)).mean(axis=1), weights=weights)
        for part in (rows[:, :4], points)
        if part.size
    ]
    return float(max(spreads) / size)
