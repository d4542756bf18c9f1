"""Recognising what the columns of a table hold, by how they behave."""

import numpy as np

from boxcar.core.arrays import Array

_MAX_LOW_SCORE, _MIN_HIGH_SCORE = 0.25, 0.9
_MAX_TOTAL = 1.5  # two classes that tie make 1, and two points about 2
_MIN_CORRELATION, _MIN_ROWS = 0.8, 16
_MAX_USUAL_OFFSET, _MIN_OFFSET_SPREAD = 3.5, 0.01


def are_scores(scores: Array) -> bool:
    """Whether columns of values from 0 to 1 behave as the scores of classes.

    A row is sure of its class, or of several, or divides a score of 1 among a few. Other values,
    such as a landmark's offsets after a sigmoid, are all about a half at once.
    """
    return favour_one_class(scores * (scores < _MIN_HIGH_SCORE))


def favour_one_class(scores: Array) -> bool:
    """Whether the scores of most rows add up to about 1 at most. Low ones are not counted."""
    totals = (scores * (scores > _MAX_LOW_SCORE)).sum(axis=1)
    return not len(scores) or bool(np.median(totals) <= _MAX_TOTAL)


def are_quiet(scores: Array) -> bool:
    """Whether each column is low in most rows, as a score is where there is no object."""
    return bool((np.median(scores, axis=0) <= _MAX_LOW_SCORE).all())


def are_corners(boxes: Array) -> bool:
    """Whether nearly every box has its second pair of values beyond its first."""
    return bool(np.mean(boxes[:, 2:] >= boxes[:, :2]) > 0.95)


def follows(columns: Array, coordinate: Array) -> Array:
    """Whether a column, or each of several, moves with a coordinate from row to row."""
    with np.errstate(all="ignore"):
        own, other = columns - columns.mean(axis=0), coordinate - coordinate.mean()
        correlations = other @ own / (np.linalg.norm(other) * np.linalg.norm(own, axis=0))
        return np.asarray(correlations > _MIN_CORRELATION)


def point_columns(values: Array, boxes: Array) -> list[int]:
    """The columns that hold a decoded point's x, and have its y next to them."""
    if len(values) < _MIN_ROWS:
        return []
    pairs = follows(values[:, :-1], boxes[:, 0]) & follows(values[:, 1:], boxes[:, 1])
    return list(map(int, np.flatnonzero(pairs)))


def offset_columns(values: Array) -> Array:
    """Which columns vary around 0, as the offset of a point from its cell does."""
    is_near = abs(np.median(values, axis=0)) < _MAX_USUAL_OFFSET
    return np.asarray(is_near & (values.std(axis=0) > _MIN_OFFSET_SPREAD))


def are_offsets(values: Array) -> bool:
    return bool(offset_columns(values).all())


def coordinates_of(points: Array, values: int) -> Array:
    """The columns of x and y, of a table with this many values for each point."""
    return points[:, np.arange(points.shape[1]) % values < 2]
