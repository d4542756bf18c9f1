"""Ultralytics YOLOv8, 11, 12 and 26 without NMS: [B, 4 + classes, anchors].

Boxes are in pixels, or in fractions where the export was made for quantising. Some exports have the
last two axes swapped.
"""

from collections.abc import Mapping
from functools import cached_property

from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families import rows
from boxcar.families.columns import point_columns
from boxcar.families.export import are_fractions, shape_text
from boxcar.families.family import OneOutputFamily
from boxcar.families.layouts.layout import Units
from boxcar.families.layouts.levels import decoded_units
from boxcar.families.tail import Tail


class UltralyticsRaw(OneOutputFamily):
    name = "ultralytics"
    nms = True

    def fits_shape(self, rows: int, columns: int) -> bool:
        return self.classes() > 0

    def evidence(self) -> list[str]:
        export, scores = self.export, self.class_scores(self.export.outputs)
        if not (self._units and are_fractions(scores)):
            return []
        if self._units == "fractions" and point_columns(scores, self._table(export.outputs)):
            return []  # they are keypoints, in fractions too
        # An oriented box's angle can pass for a score, but is joined on after boxes and scores.
        if export.joined_parts > 2 and export.metadata.get("task") != "detect":
            return []
        # With swapped axes, only its names or photos can tell it from a YOLOv5.
        names = export.literal("names")
        if self._is_swapped and not (isinstance(names, dict) and len(names) == self.classes()):
            return []
        strides = export.strides_for(len(scores))
        return [
            f"{self.output} is {shape_text(self.trial)}: 1 per cell at strides {strides}",
            f"each holds a box in {self._units}, then scores from 0 to 1",
        ]

    def classes(self) -> int:
        return int(self._table(self.export.outputs).shape[1]) - 4

    def write_tail(self, tail: Tail) -> Value:
        output, anchors = tail.outputs[self.output], len(self._table(self.export.outputs))
        best = tail.channels.best(output, 4, 4 + self.classes(), self._is_swapped)
        boxes = tail.channels.take(output, 0, 4, self._is_swapped)
        boxes = tail.in_pixels(boxes) if self._units == "fractions" else boxes
        return tail.best_anchors(boxes, *best, anchors)

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        boxes = rows.corners(self._table(outputs)[:, :4])
        boxes = rows.in_pixels(boxes, width, height) if self._units == "fractions" else boxes
        return rows.best_class(boxes, self.class_scores(outputs))

    def class_scores(self, outputs: Mapping[str, Array]) -> Array:
        return self._table(outputs)[:, 4:]

    def _table(self, outputs: Mapping[str, Array]) -> Array:
        """The first image's values, with a row for each anchor."""
        values: Array = outputs[self.output][0]
        return values if self._is_swapped else values.T

    @cached_property
    def _is_swapped(self) -> bool:
        first, second = map(self.export.strides_for, self.shape[1:])
        return bool(first and not second)

    @cached_property
    def _units(self) -> Units | None:
        table = self._table(self.export.outputs)
        strides = self.export.strides_for(len(table))
        return decoded_units(self.export, table, strides) if strides else None
