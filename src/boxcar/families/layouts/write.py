"""A layout's tail. Boxes are decoded after the best rows are picked, and so only for those."""

from collections.abc import Mapping

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families.layouts.layout import Activation, Anchors, Field, Grid, Keypoints, Layout
from boxcar.families.tail import MAX_CANDIDATES, Tail


class LayoutWriter:
    def __init__(self, layout: Layout, tail: Tail, trial: Mapping[str, Array]) -> None:
        """`trial` holds the outputs of one run, for their numbers of columns."""
        self._layout, self._tail, self._trial = layout, tail, trial
        self._g = tail.graph

    def candidates(self, trial_rows: int) -> Value:
        layout, tail, g = self._layout, self._tail, self._g
        scores, class_ids = self._finished_scores() if layout.class_ids else self._dense_scores()
        # A graph that picks classes has often run NMS too, and then its rows are not counted ahead.
        count = MAX_CANDIDATES if layout.class_ids else min(trial_rows, MAX_CANDIDATES)
        best, rows = tail.best(scores, count, tail.rectangular or bool(layout.class_ids))
        raw = tail.rows_at(self._table(layout.boxes), rows, layout.boxes.width)
        raw = self._activated(raw, layout.box_activation)
        boxes = self._on_grid(layout.grid, raw, rows) if layout.grid else self._plain(raw)
        found = tail.joined(boxes, best, g.op("GatherElements", class_ids, rows, axis=1))
        return (
            g.concat(found, self._keypoints(layout.keypoints, rows)) if layout.keypoints else found
        )

    def _keypoints(self, form: Keypoints, rows: Value) -> Value:
        grid, tail, g = self._layout.grid, self._tail, self._g
        raw = tail.rows_at(self._table(form.field), rows, form.field.width)
        points = g.op("Reshape", tail.keypoints(raw, form.values), [0, 0, -1, 3])
        places = g.op("Mul", g.slice(points, 0, 2), float(form.scale))
        if grid:
            cells, strides, anchors = (g.unsqueeze(each, 2) for each in self._cells_at(grid, rows))
            unit = {"strides": strides, "anchors": anchors}.get(form.units)
            origins = g.op("Mul", g.op("Add", cells, float(form.centre)), strides)
            places = g.op("Add", places if unit is None else g.op("Mul", places, unit), origins)
        elif form.units == "fractions":
            places = g.op("Mul", places, g.to_float(tail.size))
        confidences = self._activated(g.slice(points, 2), form.activation)
        return g.op("Reshape", g.concat(places, confidences), [0, 0, -1])

    def _dense_scores(self) -> tuple[Value, Value]:
        layout, g = self._layout, self._g
        first, stop = layout.class_columns()
        best, ids = [], []
        for level in self._levels(layout.scores):
            shares = self._activated(level, "softmax") if layout.activation == "softmax" else level
            of_classes = shares if layout.background == "none" else g.slice(shares, first, stop)
            best.append(g.reduce_max(of_classes, 2))
            ids.append(g.op("ArgMax", of_classes, axis=2, keepdims=0))
        scores = g.concat(*best)
        if layout.activation == "sigmoid":
            scores = g.op("Sigmoid", scores)
        return self._kept(scores), g.op("Add", g.concat(*ids), first)

    def _finished_scores(self) -> tuple[Value, Value]:
        layout, g = self._layout, self._g
        assert layout.class_ids is not None
        scores = self._kept(self._activated(self._column(layout.scores), layout.activation))
        # The last row is filler, and an activation must not give it a real score.
        last = g.to_float(g.op("Sub", g.sides(scores, 1), 1))
        real = g.op("And", g.op("Greater", scores, 0.0), g.op("Less", self._numbers(scores), last))
        return g.op("Where", real, scores, -1.0), self._column(layout.class_ids)

    def _kept(self, scores: Value) -> Value:
        """The scores times the objectness, with -1 for the rows that are not this image's."""
        layout, g = self._layout, self._g
        if layout.objectness:
            column = self._column(layout.objectness)
            objectness = self._activated(column, layout.objectness_activation)
            if layout.combination == "geometric-mean":
                scores = g.op("Sqrt", g.op("Mul", scores, g.op("Clip", objectness, 0.0, 1.0)))
            else:
                scores = g.op("Mul", scores, objectness)
        if layout.image_index:
            images = g.unsqueeze(g.count_to(self._tail.batch), 1)
            own = g.op("Equal", self._column(layout.image_index), images)
            scores = g.op("Where", own, scores, -1.0)
        if layout.count:
            counts = g.op("Reshape", self._tail.output(layout.count), [-1, 1])
            scores = g.op("Where", g.op("Less", self._numbers(scores), counts), scores, -1.0)
        return scores

    def _numbers(self, scores: Value) -> Value:
        return self._g.count_to(self._g.sides(scores, 1))

    def _column(self, field: Field) -> Value:
        return self._g.op("Gather", self._table(field), 0, axis=2)

    def _table(self, field: Field) -> Value:
        """A field's values as [B, rows, columns]."""
        g = self._g
        table = g.concat(*self._levels(field), axis=1)
        if self._layout.class_ids:  # a filler, because there may be no row at all
            table = g.op("Pad", table, [0, 0, 0, 0, 1, 0], -1.0)
        if self._layout.image_index:
            table = g.op("Expand", table, g.concat(self._tail.batch, [1, 1]))
        return table

    def _levels(self, field: Field) -> list[Value]:
        g, levels, order = self._g, [], field.permutation()
        for name in field.outputs:
            values = self._tail.output(name)
            if order != sorted(order):
                values = g.op("Transpose", values, perm=order)
            if "B" not in field.axes:
                values = g.unsqueeze(values, 0)
            if "C" not in field.axes:
                values = g.unsqueeze(values, -1)
            columns = self._trial[name].shape[field.axes.index("C")] if "C" in field.axes else 1
            columns //= self._layout.folded
            if len(field.axes.strip("B").replace("C", "")) != 1 or self._layout.folded > 1:
                values = g.op("Reshape", values, [0, -1, columns])
            whole = field.width == columns
            levels.append(values if whole else g.slice(values, field.start, field.stop))
        return levels

    def _activated(self, values: Value, activation: Activation) -> Value:
        if activation == "softmax":
            return self._g.op("Softmax", values, axis=-1)
        return self._g.op("Sigmoid", values) if activation == "sigmoid" else values

    def _plain(self, raw: Value) -> Value:
        layout, g = self._layout, self._g
        if layout.box_format == "yxyx":
            raw = g.op("Gather", raw, [1, 0, 3, 2], axis=2)
        elif layout.box_format == "xywh":
            raw = g.concat(g.slice(raw, 0, 2), g.op("Add", g.slice(raw, 0, 2), g.slice(raw, 2, 4)))
        elif layout.box_format == "cxcywh":
            raw = self._tail.corners(raw)
        return self._tail.in_pixels(raw) if layout.units == "fractions" else raw

    def _on_grid(self, grid: Grid, raw: Value, rows: Value) -> Value:
        layout, g = self._layout, self._g
        places, strides, anchors = self._cells_at(grid, rows)
        if layout.box_format == "yolov5":
            doubled = g.op("Mul", raw, 2.0)
            centres = g.op("Add", g.op("Sub", g.slice(doubled, 0, 2), 0.5), places)
            sizes = g.op("Mul", g.op("Pow", g.slice(doubled, 2, 4), 2.0), anchors)
            return self._tail.corners(g.concat(g.op("Mul", centres, strides), sizes))
        both_strides = g.concat(strides, strides)
        if layout.box_format == "yolox":
            centres, sizes = g.op("Add", g.slice(raw, 0, 2), places), g.op("Exp", g.slice(raw, 2))
            return self._tail.corners(g.op("Mul", g.concat(centres, sizes), both_strides))
        centres = g.op("Mul", g.op("Add", places, float(grid.centre)), strides)
        if layout.box_format == "priors":
            scaled = g.op("Mul", raw, [float(each) for each in layout.variances])
            centres = g.op("Add", centres, g.op("Mul", g.slice(scaled, 0, 2), anchors))
            sizes = g.op("Mul", g.op("Exp", g.slice(scaled, 2)), anchors)
            return self._tail.corners(g.concat(centres, sizes))
        if layout.box_format == "bins":
            bins = layout.boxes.width // 4
            shares = self._activated(g.op("Reshape", raw, [0, 0, 4, bins]), "softmax")
            raw = g.reduce_sum(g.op("Mul", shares, np.arange(bins, dtype=np.float32)), 3)
        distances = g.op("Mul", raw, both_strides) if layout.units == "strides" else raw
        outwards = g.op("Mul", distances, [-1.0, -1.0, 1.0, 1.0])
        return g.op("Add", g.concat(centres, centres), outwards)

    def _cells_at(self, grid: Grid, rows: Value) -> list[Value]:
        """What `grid_cells` gives, for these rows."""
        g = self._g
        levels = [self._level_of(grid, stride, anchors) for stride, anchors in grid.levels()]
        cells = g.op("Gather", g.concat(*levels, axis=0), rows)
        return [g.slice(cells, start, start + 2) for start in (0, 2, 4)]

    def _level_of(self, grid: Grid, stride: int, anchors: Anchors) -> Value:
        g, unit = self._g, np.eye(6, dtype=np.float32)
        sides = g.op("Div", g.op("Add", self._tail.size, grid.rounding(stride)), stride)
        x = g.op("Mul", g.unsqueeze(g.count_to(g.slice(sides, 0, 1)), 0, 2), unit[0])
        y = g.op("Mul", g.unsqueeze(g.count_to(g.slice(sides, 1, 2)), 1, 2), unit[1])
        cell = g.constant([float(stride)] * 2)
        if grid.spacing == "even":
            cell = g.op("Div", g.to_float(self._tail.size), g.to_float(sides))
        places = g.op("Add", g.op("Add", x, y), g.concat([0.0, 0.0], cell, [0.0, 0.0]))
        sizes = np.pad(np.array(anchors, np.float32), ((0, 0), (4, 0)))
        if grid.order == "by-anchor":
            level = g.op("Add", places, sizes[:, None, None])
        else:
            level = g.op("Add", g.unsqueeze(places, 2), sizes)
        return g.op("Reshape", level, [-1, 6])
