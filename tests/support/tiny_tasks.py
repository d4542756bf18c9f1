"""Tiny graphs with masks, keypoints and angles, as in `tiny_models`.

A mask is the square's own colour. A square's keypoints are its top left corner and its centre. A
rotated box is the square at half its height, turned by 30 degrees.
"""

import math

import numpy as np

from tests.support.scenes import EXPECTED, NAMES, assert_finds
from tests.support.tiny_graph import CELL, IMAGENET, SIDE, UNIT, TinyGraph

ANGLE = math.radians(30)


def _saved(m, path, task, form, boxes, scores, extras, metadata=None, **outputs):
    g = m.g
    if form == "raw":
        rows = g.concat(*map(m.turned, (boxes, scores, extras)), axis=1)
    else:
        rows = g.concat(boxes if task == "obb" else m.corners(boxes), *m.best(scores), extras)
    said = {"task": task, "imgsz": f"[{SIDE}, {SIDE}]", "names": str(dict(enumerate(NAMES)))}
    return m.save(
        path, None if metadata is False else said | (metadata or {}), output0=rows, **outputs
    )


def _cells(form, size=(SIDE, SIDE)):
    m = TinyGraph(batch="batch", size=size)
    return m, *m.cells((8, 16, 32) if form == "raw" else [CELL])


def _colour_logits(m, normal=UNIT):
    """[B, 3, H / 4, W / 4]: above 0 where one colour stands out."""
    mean, std = (np.float32(values) / 255 for values in normal)
    mix = np.float32(2 * np.eye(3) - 1)
    kernel = np.broadcast_to((mix * std)[..., None, None], (3, 3, 4, 4)) / 16
    excess = m.g.op("Conv", m.image, kernel.astype(np.float32), mix @ mean, strides=[4, 4])
    return m.g.op("Clip", m.g.op("Mul", m.g.op("Sub", excess, 0.1), 100.0), -1.0, 1.0)


def segment(path, form="raw", metadata=None, size=(SIDE, SIDE)):
    m, boxes, scores = _cells(form, size)
    weights = m.g.op("Pow", m.g.op("Div", scores, m.best(scores)[0]), 8.0)
    return _saved(
        m, path, "segment", form, boxes, scores, weights, metadata, output1=_colour_logits(m)
    )


def pose(path, form="raw", metadata=None, values=3):
    m, boxes, scores = _cells(form)
    g = m.g
    corner, centre = g.slice(m.corners(boxes), 0, 2), g.slice(boxes, 0, 2)
    sure = [m.filled(g.slice(boxes, 0, 1), 0.75)] if values == 3 else []
    metadata = metadata if metadata is False else {"kpt_shape": f"[2, {values}]"}
    points = g.concat(corner, *sure, centre, *sure)
    return _saved(m, path, "pose", form, boxes, scores, points, metadata)


def obb(path, form="raw", metadata=None):
    m, boxes, scores = _cells(form)
    flat = m.g.op("Mul", boxes, [1.0, 1.0, 1.0, 0.5])
    angles = m.filled(m.g.slice(boxes, 0, 1), ANGLE)
    return _saved(m, path, "obb", form, flat, scores, angles, metadata)


def rfdetr_segment(path):
    m = TinyGraph("input")
    g = m.g
    boxes, scores = m.cells([CELL], normal=IMAGENET)
    weights = g.op("Pow", g.op("Div", scores, m.best(scores)[0]), 8.0)
    masks = g.op("MatMul", weights, g.op("Reshape", _colour_logits(m, IMAGENET), [0, 3, -1]))
    masks = g.op("Reshape", masks, [0, 0, SIDE // 4, SIDE // 4])
    return m.save(path, dets=g.op("Div", boxes, float(SIDE)), labels=m.logits(scores), masks=masks)


def turned_corners(box):
    """Of the rotated box that `obb` finds for a square."""
    centre, side = np.add(box[:2], box[2:]) / 2, box[2] - box[0]
    along = np.array([math.cos(ANGLE), math.sin(ANGLE)]) * side / 2
    across = np.array([-math.sin(ANGLE), math.cos(ANGLE)]) * side / 4
    return np.array(
        [centre + a * along + b * across for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    )


def assert_finds_shapes(found, expected=EXPECTED, pixels=0.02, score=0.02):
    """Whatever the task, for squares that fill their cells."""
    boxes = [box for _, _, box in expected]
    if found.corners is not None:
        corners = np.array([turned_corners(box) for box in boxes])
        np.testing.assert_allclose(found.corners, corners, atol=pixels)
        hulls = np.hstack([corners.min(axis=1), corners.max(axis=1)]).clip(0, found.size * 2)
        expected = [(*row[:2], hull) for row, hull in zip(expected, hulls, strict=True)]
    assert_finds(found, expected, pixels, score)
    for index, (x1, y1, x2, y2) in enumerate(boxes):
        if found.masks is not None:
            mask = found.mask(index)
            assert mask.sum() == mask[y1:y2, x1:x2].sum() > 0.97 * (x2 - x1) * (y2 - y1)
        if found.keypoints is not None and found.keypoints.shape[1] == 2:
            points = [(x1, y1, 0.75), ((x1 + x2) / 2, (y1 + y2) / 2, 0.75)]
            np.testing.assert_allclose(found.keypoints[index], points, atol=pixels)
