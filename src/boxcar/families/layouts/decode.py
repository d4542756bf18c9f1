"""A layout's candidates in numpy.

This is the independent check of `write`, so the two must share no arithmetic. Every build runs
the untouched export, decodes its outputs here, and refuses a rewritten graph that differs. It
also lets photos compare many layouts on one run of the export, with no graph built for any.
"""

from collections.abc import Mapping

import numpy as np

from boxcar.core.arrays import Array
from boxcar.families import rows
from boxcar.families.layouts.layout import Activation, Field, Grid, Keypoints, Layout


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
    """The first image's candidates, in the order of its rows."""

    def read(field: Field) -> Array:
        return table(outputs, field, layout.folded)

    scores = class_scores(layout, outputs)
    if layout.objectness:
        objectness = activated(read(layout.objectness), layout.objectness_activation)
        is_mean = layout.combination == "geometric-mean"
        scores = np.sqrt(scores * objectness.clip(0, 1)) if is_mean else scores * objectness
    boxes = _boxes(layout, activated(read(layout.boxes), layout.box_activation), width, height)
    if layout.keeps_every_class:
        picked, class_ids = np.indices(scores.shape).reshape(2, -1)
        return np.column_stack([boxes[picked], scores.ravel(), class_ids])
    found = np.column_stack([boxes, scores.max(axis=1), scores.argmax(axis=1)])
    found[:, 5] += layout.class_columns()[0]
    if points := layout.keypoints:
        raw = read(points.field)
        found = np.hstack([found, _keypoints(points, layout.grid, raw, width, height)])
    if layout.extras:
        found = np.hstack([found, read(layout.extras)])
    real = np.ones(len(found), bool)
    if layout.class_ids:
        found[:, 5:6] = read(layout.class_ids)
        real &= ~(found[:, 4] <= 0)  # exports pad with 0 or -1
    if layout.image_index:
        real &= read(layout.image_index)[:, 0] == 0
    if layout.count:
        real &= np.arange(len(found)) < outputs[layout.count].flat[0]
    return found.compress(real, axis=0)


def class_scores(layout: Layout, outputs: Mapping[str, Array]) -> Array:
    """Each row's score for each class, without the background or the objectness."""
    first, stop = layout.class_columns()
    return activated(table(outputs, layout.scores, layout.folded), layout.activation)[:, first:stop]


def activated(values: Array, activation: Activation) -> Array:
    if activation == "none":
        return values
    return rows.sigmoid(values) if activation == "sigmoid" else rows.softmax(values)


def grid_cells(grid: Grid, width: int, height: int) -> list[Array]:
    """Three tables with a pair for each row: its cell's place, cell's size and anchor's size."""
    levels = []
    for stride, anchors in grid.levels():
        columns, lines = grid.sides(stride, width, height)
        if grid.order == "by-anchor":
            anchor, y, x = np.indices((len(anchors), lines, columns)).reshape(3, -1)
        else:
            y, x, anchor = np.indices((lines, columns, len(anchors))).reshape(3, -1)
        cell = (width / columns, height / lines) if grid.spacing == "even" else (stride, stride)
        levels.append(
            np.column_stack([x, y, np.tile(cell, (len(x), 1)), np.array(anchors)[anchor]])
        )
    return np.hsplit(np.concatenate(levels), 3)


def _boxes(layout: Layout, raw: Array, width: int, height: int) -> Array:
    if layout.grid:
        return _on_grid(layout, layout.grid, raw, width, height)
    if layout.box_format == "yxyx":
        raw = raw[:, [1, 0, 3, 2]]
    elif layout.box_format == "xywh":
        raw = np.hstack([raw[:, :2], raw[:, :2] + raw[:, 2:]])
    elif layout.box_format == "cxcywh":
        raw = _corners(raw)
    return raw * (width, height, width, height) if layout.units == "fractions" else raw


def _corners(centres_and_sizes: Array) -> Array:
    centres, half_sizes = centres_and_sizes[:, :2], centres_and_sizes[:, 2:] / 2
    return np.hstack([centres - half_sizes, centres + half_sizes])


def _on_grid(layout: Layout, grid: Grid, raw: Array, width: int, height: int) -> Array:
    places, strides, anchors = grid_cells(grid, width, height)
    if layout.box_format == "yolov5":
        centres = (raw[:, :2] * 2 - 0.5 + places) * strides
        return _corners(np.hstack([centres, (raw[:, 2:] * 2) ** 2 * anchors]))
    if layout.box_format == "yolox":
        centres = (raw[:, :2] + places) * strides
        return _corners(np.hstack([centres, np.exp(raw[:, 2:]) * strides]))
    centres = (places + grid.centre) * strides
    if layout.box_format == "priors":
        offsets, sizes = np.hsplit(raw * layout.variances, 2)
        return _corners(np.hstack([centres + offsets * anchors, np.exp(sizes) * anchors]))
    if layout.box_format == "bins":
        shares = rows.softmax(raw.reshape(len(raw), 4, -1))
        raw = shares @ np.arange(shares.shape[-1])
    distances = raw * np.tile(strides, 2) if layout.units == "strides" else raw
    return np.hstack([centres - distances[:, :2], centres + distances[:, 2:]])


def _keypoints(form: Keypoints, grid: Grid | None, raw: Array, width: int, height: int) -> Array:
    points = raw.reshape(len(raw), form.count, form.values)
    places = points[..., :2] * form.scale
    if grid:
        cells, strides, anchors = (each[:, None] for each in grid_cells(grid, width, height))
        unit = {"strides": strides, "anchors": anchors}.get(form.units, 1)
        places = places * unit + (cells + form.centre) * strides
    elif form.units == "fractions":
        places = places * (width, height)
    confidences = np.ones_like(points[..., :1])
    if form.values == 3:
        confidences = activated(points[..., 2:], form.activation)
    return np.reshape(np.concatenate([places, confidences], axis=2), (len(raw), 3 * form.count))
