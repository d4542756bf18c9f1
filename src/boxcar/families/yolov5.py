"""YOLOv5 and YOLOv7 without NMS: [B, anchors, 5 + classes], with decoded boxes."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families import rows
from boxcar.families.columns import point_columns
from boxcar.families.export import are_fractions, shape_text
from boxcar.families.family import Family, OneOutputFamily
from boxcar.families.layouts.layout import Units
from boxcar.families.layouts.levels import decoded_units
from boxcar.families.tail import Tail
from boxcar.families.ultralytics_raw import UltralyticsRaw


class YoloV5(OneOutputFamily):
    name = "yolov5"
    nms = True

    def fits_shape(self, rows: int, columns: int) -> bool:
        return columns > 5

    def evidence(self) -> list[str]:
        if not (self.units and are_fractions(self.trial[..., 4:])):
            return []
        if self.export.operators & {"TopK", "NonMaxSuppression"}:
            return []
        if UltralyticsRaw(self.export).evidence():
            return []
        if self.units == "fractions" and point_columns(self.trial[0, :, 4:], self.trial[0]):
            return []  # they are keypoints, in fractions too
        per_cell, strides = next(self._grids())
        return [
            f"{self.output} is {shape_text(self.trial)}: {per_cell} per cell at strides {strides}",
            f"each row holds a box in {self.units}, objectness and class scores",
        ]

    @cached_property
    def units(self) -> Units | None:
        """The units of its boxes. None if they are not decoded, or its rows are no grid's."""
        for _, strides in self._grids():
            return decoded_units(self.export, self.trial[0], strides)
        return None

    def variants(self) -> list[Family]:
        """A YOLOv8 whose axes were swapped has the same shape, but no objectness."""
        return [UltralyticsRaw(self.export)] if self.export.strides_for(self.shape[1]) else []

    def classes(self) -> int:
        return self.shape[2] - 5

    def write_tail(self, tail: Tail) -> Value:
        g, channels = tail.graph, tail.channels
        class_scores, class_ids = channels.best(
            tail.outputs[self.output], 5, self.shape[2], channels_last=True
        )
        scores = g.op(
            "Reshape", channels.take(tail.outputs[self.output], 4, 5, channels_last=True), [0, -1]
        )
        if self._trains_class_scores():
            scores = g.op("Mul", scores, class_scores)
        return tail.best_anchors(self._boxes(tail), scores, class_ids, self.shape[1])

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        anchors = outputs[self.output][0]
        scores = anchors[:, 4:5] * (anchors[:, 5:] if self._trains_class_scores() else 1)
        return rows.best_class(rows.corners(self._decode_boxes(anchors, width, height)), scores)

    def class_scores(self, outputs: Mapping[str, Array]) -> Array:
        return outputs[self.output][0, :, 5:]

    def _trains_class_scores(self) -> bool:
        """Whether the class scores mean anything.

        With one class they are untrained, and stay near 1 in v5 and 0.5 in v7.
        """
        return self.classes() > 1

    def _grids(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        for per_cell in (3, 1):
            if strides := self.export.strides_for(self.shape[1] / per_cell):
                yield per_cell, strides

    def _boxes(self, tail: Tail) -> Value:
        boxes = tail.channels.take(tail.outputs[self.output], 0, 4, channels_last=True)
        return tail.in_pixels(boxes) if self.units == "fractions" else boxes

    def _decode_boxes(self, anchors: Array, width: int, height: int) -> Array:
        boxes = anchors[:, :4]
        return rows.in_pixels(boxes, width, height) if self.units == "fractions" else boxes
