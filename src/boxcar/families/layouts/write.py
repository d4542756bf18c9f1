"""Writing a layout as the operators that end the served graph.

`decode` does the same in numpy, on purpose apart from this: a build checks the graph against it.
"""

from collections.abc import Mapping

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families.layouts.decode import table
from boxcar.families.layouts.layout import Activation, Anchors, Field, Grid, Keypoints, Layout
from boxcar.families.tail import MAX_CANDIDATES, Tail


class LayoutWriter:
    """Appends the operators that turn an export's outputs into candidates, [B, K, columns].

    It computes every row's score, picks the best K rows, and then decodes boxes and keypoints for
    those alone. `LayoutFamily.write_tail` makes one for each graph. It records on the `Tail` what
    the compiler's passes need to find.
    """

    def __init__(self, layout: Layout, tail: Tail, trial: Mapping[str, Array]) -> None:
        """`trial` holds the outputs of one run, for their shapes."""
        self._layout, self._tail, self._trial = layout, tail, trial
        self._g = tail.graph
        # A graph that picks classes has often run NMS too, and may then give any number of rows.
        self._may_have_no_rows = bool(layout.class_ids) and not layout.has_fixed_rows
        self._count = MAX_CANDIDATES
        if not self._may_have_no_rows:
            self._count = min(len(table(trial, layout.boxes, layout.folded)), MAX_CANDIDATES)

    def candidates(self) -> Value:
        layout, g = self._layout, self._g
        scores, class_ids = self._best_pairs() if layout.keeps_every_class else self._best_rows()
        raw = self._activated(self._picked(layout.boxes), layout.box_activation)
        boxes = self._on_grid(layout.grid, raw) if layout.grid else self._plain(raw)
        found = self._tail.joined(boxes, scores, class_ids)
        if layout.keypoints:
            return g.concat(found, self._keypoints(layout.keypoints))
        return g.concat(found, self._picked(layout.extras)) if layout.extras else found

    def _best_rows(self) -> tuple[Value, Value]:
        """Picks the best rows. Returns their scores and class ids."""
        layout, tail = self._layout, self._tail
        if layout.class_ids:
            scores, class_ids = self._finished_scores(), self._column(layout.class_ids)
        else:
            scores, class_ids = self._best_classes()
        if self._is_traceable(layout.scores):
            tail.anchor_scores = scores
        follows_input = tail.rectangular and not layout.has_fixed_rows
        best, rows = tail.best(scores, self._count, follows_input or bool(layout.class_ids))
        return best, self._g.op("GatherElements", class_ids, rows, axis=1)

    def _best_pairs(self) -> tuple[Value, Value]:
        """Picks the best pairs of row and class. Returns their scores and class ids."""
        layout, tail, g = self._layout, self._tail, self._g
        scores = self._activated(self._table(layout.scores), layout.activation)
        best, pairs = tail.best(g.op("Reshape", scores, [0, -1]), self._count, may_be_fewer=False)
        tail.picked = g.op("Div", pairs, layout.scores.width)
        tail.best_scores = None  # the families' own code keeps this many pairs, and no more
        return best, g.op("Mod", pairs, layout.scores.width)

    def _best_classes(self) -> tuple[Value, Value]:
        """Each row's best score and its class id."""
        layout, g, field = self._layout, self._g, self._layout.scores
        first, stop = layout.class_columns()
        if self._is_traceable(field) and layout.activation != "softmax":
            classes = field.at(field.start + first, field.start + stop)
            scores, class_ids = self._tail.channels.best(*self._channels(classes))
        else:
            best, ids = [], []
            for level in self._levels(field):
                shares = level
                if layout.activation == "softmax":
                    shares = self._activated(level, "softmax")
                if layout.background != "none":
                    shares = g.slice(shares, first, stop)
                best.append(g.reduce("Max", shares, 2))
                ids.append(g.op("ArgMax", shares, axis=2, keepdims=0))
            scores, class_ids = self._joined_levels(best), self._joined_levels(ids)
        if layout.activation == "sigmoid":  # it keeps the order, so it can follow the maximum
            scores = g.op("Sigmoid", scores)
        return self._final_scores(scores), g.op("Add", class_ids, first) if first else class_ids

    def _finished_scores(self) -> Value:
        """The scores of a graph that picks classes, with -1 for its padding."""
        layout, g = self._layout, self._g
        scores = self._final_scores(self._activated(self._column(layout.scores), layout.activation))
        is_real = g.op("Greater", scores, 0.0)
        if self._may_have_no_rows:
            # The last row is filler, and an activation must not give it a real score.
            last = g.to_float(g.op("Sub", g.sides(scores, 1), 1))
            is_real = g.op("And", is_real, g.op("Less", self._row_numbers(scores), last))
        return g.op("Where", is_real, scores, -1.0)

    def _keypoints(self, form: Keypoints) -> Value:
        grid, g = self._layout.grid, self._g
        raw = self._picked(form.field)
        if not grid and form == Keypoints(form.field, values=3):
            return raw  # they are in pixels already, with their confidences
        points = g.op("Reshape", raw, [0, 0, -1, form.values])
        places = g.slice(points, 0, 2)
        if form.scale != 1:
            places = g.op("Mul", places, float(form.scale))
        if grid:
            cells, strides, anchors = (g.unsqueeze(each, 2) for each in self._picked_cells(grid))
            unit = {"strides": strides, "anchors": anchors}.get(form.units)
            origins = g.op("Mul", g.op("Add", cells, float(form.centre)), strides)
            places = g.op("Add", places if unit is None else g.op("Mul", places, unit), origins)
        elif form.units == "fractions":
            places = g.op("Mul", places, g.to_float(self._tail.size))
        if form.values == 3:
            points = g.concat(places, self._activated(g.slice(points, 2), form.activation))
        else:
            points = g.op("Pad", places, [0] * 7 + [1], 1.0)  # a confidence of 1
        return g.op("Reshape", points, [0, 0, -1])

    def _final_scores(self, scores: Value) -> Value:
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
            scores = g.op("Where", g.op("Less", self._row_numbers(scores), counts), scores, -1.0)
        return scores

    def _row_numbers(self, scores: Value) -> Value:
        return self._g.count_to(self._g.sides(scores, 1))

    def _picked(self, field: Field) -> Value:
        """A field's values in the picked rows, as [B, K, columns]."""
        return self._tail.rows_at(self._table(field), self._tail.picked, field.width)

    def _column(self, field: Field) -> Value:
        """A field of one column, as [B, rows]."""
        return self._g.op("Reshape", self._table(field), [0, -1])

    def _table(self, field: Field) -> Value:
        """A field's values as [B, rows, columns]."""
        g = self._g
        if self._is_traceable(field):
            return self._tail.channels.take(*self._channels(field))
        values = self._joined_levels(self._levels(field))
        if self._may_have_no_rows:
            values = g.op("Pad", values, [0, 0, 0, 0, 1, 0], -1.0)  # one row of filler
        if self._layout.image_index:
            values = g.op("Expand", values, g.concat(self._tail.batch, [1, 1]))
        return values

    def _is_traceable(self, field: Field) -> bool:
        """Whether the field is part of a dense head that is joined into one output.

        `Channels` can often read such a field from the nodes before the join, which is faster.
        """
        layout = self._layout
        is_dense = layout.nms and not (layout.class_ids or layout.image_index)
        is_joined = len({*layout.boxes.outputs, *layout.scores.outputs, *field.outputs}) == 1
        return is_dense and is_joined and field.axes in ("BNC", "BCN") and layout.folded == 1

    def _channels(self, field: Field) -> tuple[Value, int, int, bool]:
        """The arguments with which `Channels` reads a field."""
        return self._tail.outputs[field.outputs[0]], field.start, field.stop, field.axes == "BNC"

    def _joined_levels(self, levels: list[Value]) -> Value:
        return levels[0] if len(levels) == 1 else self._g.concat(*levels, axis=1)

    def _levels(self, field: Field) -> list[Value]:
        """The field's values in each of its outputs, as [B, rows, columns]."""
        g, levels, order = self._g, [], field.permutation()
        row_axes = field.axes.replace("B", "").replace("C", "")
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
            if len(row_axes) != 1 or self._layout.folded > 1:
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
            raw = self._corners(raw)
        return self._in_pixels(raw) if layout.units == "fractions" else raw

    def _corners(self, centres_and_sizes: Value) -> Value:
        g = self._g
        centres = g.slice(centres_and_sizes, 0, 2)
        half_sizes = g.op("Mul", g.slice(centres_and_sizes, 2, 4), 0.5)
        return g.concat(g.op("Sub", centres, half_sizes), g.op("Add", centres, half_sizes))

    def _in_pixels(self, fractions: Value) -> Value:
        g, size = self._g, self._tail.size
        return g.op("Mul", fractions, g.to_float(g.concat(size, size)))

    def _on_grid(self, grid: Grid, raw: Value) -> Value:
        layout, g = self._layout, self._g
        places, strides, anchors = self._picked_cells(grid)
        if layout.box_format == "yolov5":
            doubled = g.op("Mul", raw, 2.0)
            centres = g.op("Add", g.op("Sub", g.slice(doubled, 0, 2), 0.5), places)
            sizes = g.op("Mul", g.op("Pow", g.slice(doubled, 2, 4), 2.0), anchors)
            return self._corners(g.concat(g.op("Mul", centres, strides), sizes))
        both_strides = g.concat(strides, strides)
        if layout.box_format == "yolox":
            centres, sizes = g.op("Add", g.slice(raw, 0, 2), places), g.op("Exp", g.slice(raw, 2))
            return self._corners(g.op("Mul", g.concat(centres, sizes), both_strides))
        centres = g.op("Mul", g.op("Add", places, float(grid.centre)), strides)
        if layout.box_format == "priors":
            scaled = g.op("Mul", raw, [float(each) for each in layout.variances])
            centres = g.op("Add", centres, g.op("Mul", g.slice(scaled, 0, 2), anchors))
            sizes = g.op("Mul", g.op("Exp", g.slice(scaled, 2)), anchors)
            return self._corners(g.concat(centres, sizes))
        if layout.box_format == "bins":
            bins = layout.boxes.width // 4
            shares = self._activated(g.op("Reshape", raw, [0, 0, 4, bins]), "softmax")
            raw = g.reduce("Sum", g.op("Mul", shares, np.arange(bins, dtype=np.float32)), 3)
        distances = g.op("Mul", raw, both_strides) if layout.units == "strides" else raw
        outwards = g.op("Mul", distances, [-1.0, -1.0, 1.0, 1.0])
        return g.op("Add", g.concat(centres, centres), outwards)

    def _picked_cells(self, grid: Grid) -> list[Value]:
        """Three pairs for each picked row: its cell's place, cell's size and anchor's size."""
        g = self._g
        levels = [self._level_of(grid, stride, anchors) for stride, anchors in grid.levels()]
        cells = g.op("Gather", g.concat(*levels, axis=0), self._tail.picked)
        return [g.slice(cells, start, start + 2) for start in (0, 2, 4)]

    def _level_of(self, grid: Grid, stride: int, anchors: Anchors) -> Value:
        """Those three pairs for all rows of one level, as [rows, 6]."""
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
