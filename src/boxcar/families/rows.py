"""Decoding in numpy, to verify a rewritten graph against. Each function mirrors one in `tail`."""

import numpy as np

from boxcar.core.arrays import Array


def corners(centres_and_sizes: Array) -> Array:
    centres, half_sizes = centres_and_sizes[:, :2], centres_and_sizes[:, 2:] / 2
    return np.hstack([centres - half_sizes, centres + half_sizes])


def in_pixels(fractions: Array, width: int, height: int) -> Array:
    return np.asarray(fractions * (width, height, width, height))


def sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def best_class(boxes: Array, class_scores: Array) -> Array:
    return np.column_stack([boxes, class_scores.max(axis=1), class_scores.argmax(axis=1)])


def every_class(boxes: Array, class_scores: Array) -> Array:
    queries, class_ids = np.indices(class_scores.shape).reshape(2, -1)
    return np.column_stack([boxes[queries], class_scores.ravel(), class_ids])


def keypoints(points: Array, values: int) -> Array:
    if values == 3:
        return points
    return np.insert(points, np.arange(2, points.shape[1] + 1, 2), 1, axis=1)
