"""A layout's candidates in numpy. It mirrors `write`, which is verified against it."""

import math
from collections.abc import Mapping

import numpy as np

from boxcar.core.arrays import Array
from boxcar.families import rows
from boxcar.families.layouts.layout import Activation, Field, Grid, Layout


def table(outputs: Mapping[str, Array], field: Field, folded: int = 1) -> Array:
    """The first image's rows, with the field's columns."""
    levels = []
    for name in field.outputs:
        values = outputs[name].transpose(field.permutation())
        values = values[0] if "B" in field.axes else values
        columns = values.shape[-1] // folded if "C" in field.axes else 1
        levels.append(values.reshape(-1, columns)[:, field.start : field.stop])
    return np.concatenate(levels)


def decoded(layout: Layout, outputs: Mapping[str, Array], width: int, height: int) -> Array:
    def read(field: Field) -> Array:
        return table(outputs, field, layout.folded)

    scores = activated(read(layout.scores), layout.activation)
    if layout.objectness:
        scores = scores * activated(read(layout.objectness), layout.activation)
    first, stop = layout.class_columns()
    boxes = _boxes(layout, activated(read(layout.boxes), layout.box_activation), width, height)
    found = rows.best_class(boxes, scores[:, first:stop])
    found[:, 5] += first
    if layout.keypoints:
        found = np.hstack([found, _keypoints(layout, read(layout.keypoints), width, height)])
    real = np.ones(len(found), bool)
    if layout.class_ids:
        found[:, 5:6] = read(layout.class_ids)
        real &= ~(found[:, 4] <= 0)  # exports pad with 0 or -1
    if layout.image_index:
        real &= read(layout.image_index)[:, 0] == 0
    if layout.count:
        real &= np.arange(len(found)) < outputs[layout.count].flat[0]
    return found.compress(real, axis=0)


def activated(values: Array, activation: Activation) -> Array:
    if activation == "none":
        return values
    return rows.sigmoid(values) if activation == "sigmoid" else rows.softmax(values)


def grid_cells(grid: Grid, width: int, height: int) -> Array:
    """Each row's column, row, stride, and anchor's width and height."""
    levels = []
    for level, stride in enumerate(grid.strides):
        sides = (math.ceil(height / stride), math.ceil(width / stride))
        if grid.order == "by-anchor":
            anchor, y, x = np.indices((grid.per_cell, *sides)).reshape(3, -1)
        else:
            y, x, anchor = np.indices((*sides, grid.per_cell)).reshape(3, -1)
        anchors = np.array(grid.anchors or [(0, 0)] * (len(grid.strides) * grid.per_cell))
        sizes = anchors[level * grid.per_cell + anchor]
        levels.append(np.column_stack([x, y, np.full(len(x), stride), sizes]))
    return np.concatenate(levels)


def _boxes(layout: Layout, raw: Array, width: int, height: int) -> Array:
    if layout.grid:
        return _on_grid(layout, layout.grid, raw, width, height)
    if layout.box_format == "yxyx":
        raw = raw[:, [1, 0, 3, 2]]
    elif layout.box_format == "xywh":
        raw = np.hstack([raw[:, :2], raw[:, :2] + raw[:, 2:]])
    elif layout.box_format == "cxcywh":
        raw = rows.corners(raw)
    return rows.in_pixels(raw, width, height) if layout.units == "fractions" else raw


def _on_grid(layout: Layout, grid: Grid, raw: Array, width: int, height: int) -> Array:
    places, strides, anchors = np.hsplit(grid_cells(grid, width, height), [2, 3])
    if layout.box_format == "yolov5":
        centres = (raw[:, :2] * 2 - 0.5 + places) * strides
        return rows.corners(np.hstack([centres, (raw[:, 2:] * 2) ** 2 * anchors]))
    if layout.box_format == "yolox":
        return rows.corners(np.hstack([raw[:, :2] + places, np.exp(raw[:, 2:])]) * strides)
    if layout.box_format == "bins":
        shares = rows.softmax(raw.reshape(len(raw), 4, -1))
        raw = shares @ np.arange(shares.shape[-1])
    distances = raw * strides if layout.units == "strides" else raw
    centres = (places + grid.centre) * strides
    return np.hstack([centres - distances[:, :2], centres + distances[:, 2:]])


def _keypoints(layout: Layout, raw: Array, width: int, height: int) -> Array:
    flat = rows.keypoints(raw, layout.keypoint_values).copy()
    places = flat.reshape(len(flat), flat.shape[1] // 3, 3)[..., :2]
    if layout.grid:
        cells = grid_cells(layout.grid, width, height)[:, None]
        places *= cells[..., 2:3] if layout.units == "strides" else 1
        places += (cells[..., :2] + layout.grid.centre) * cells[..., 2:3]
    elif layout.units == "fractions":
        places *= (width, height)
    return flat
