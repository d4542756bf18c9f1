"""Upright boxes, and nothing more."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.candidates import Candidates
from boxcar.core.contract import BOX_COLUMNS, BOXES_TASK, TensorSpec
from boxcar.core.detections import Detections
from boxcar.core.geometry import Box, Geometry
from boxcar.core.options import Options
from boxcar.vision.nms import Aliases, Row, suppress
from boxcar.vision.tasks.task import Annotation, Colour, Task

if TYPE_CHECKING:
    from PIL.Image import Image


class Boxes(Task):
    """The task of a plain detector. The other tasks extend it."""

    name = BOXES_TASK
    metric = "box"
    coco_iou_type = "bbox"

    def extra_outputs(self, columns: int) -> tuple[TensorSpec, ...]:
        return ()

    def describes(self, detections: Detections) -> bool:
        return True  # every result has boxes

    def suppress(self, rows: Sequence[Row], options: Options, aliases: Aliases) -> Sequence[Row]:
        return suppress(rows, options.iou, options.agnostic_nms, aliases)

    def to_image(
        self, rows: Sequence[Row], geometry: Geometry, options: Options, candidates: Candidates
    ) -> tuple[Sequence[Row], dict[str, Array]]:
        kept: list[Row] = []
        sides: list[float] = []
        for row in rows:
            x1, y1, x2, y2 = geometry.to_image(*self._hull(row))
            side = min(x2 - x1, y2 - y1)  # a box in the padding has nothing left once clipped
            if side > 0 and side >= options.min_size:
                sides += (x1, y1, x2, y2)
                kept.append(row)
                if len(kept) == options.max_detections:
                    break
        return kept, {"boxes": np.array(sides, np.float32).reshape(-1, 4)}

    def upright(self, candidates: Array) -> Array:
        return candidates[:, :BOX_COLUMNS]

    def likeness(self, rows: Array, others: Array, sources: tuple[Candidates, Candidates]) -> Array:
        return np.ones(len(rows))

    def draw(
        self, image: Image, detections: Detections, colours: Sequence[Colour], line_width: int
    ) -> None:
        from PIL.ImageDraw import Draw

        pen, boxes = Draw(image), (detections.boxes * np.tile(scale_to(image, detections), 2))
        for box, colour in zip(boxes[::-1].tolist(), colours[::-1], strict=True):  # the best on top
            pen.rectangle(box, outline=colour, width=line_width)

    def moved(
        self, detections: Detections, left: int, top: int, size: tuple[int, int]
    ) -> Detections:
        shift = np.array([left, top, left, top], np.float32)
        return replace(detections, boxes=detections.boxes + shift, size=size)

    def areas(self, detections: Detections, rows: Array) -> Array:
        boxes = detections.boxes[rows]
        return np.asarray((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))

    def shared_areas(self, detections: Detections, row: int, others: Array) -> Array:
        return shared_areas(detections.boxes[row], detections.boxes[others])

    def csv_cells(self, found: Mapping[str, Any]) -> tuple[object, ...]:
        return ()

    def yolo_numbers(self, detections: Detections, row: int) -> Sequence[float]:
        low, high = detections.boxes[row].reshape(2, 2) / detections.size
        return [*(low + high) / 2, *high - low]

    def is_annotated(self, truth: Annotation) -> bool:
        return True

    def _hull(self, row: Row) -> Box:
        return row[0], row[1], row[2], row[3]


def scale_to(image: Image, detections: Detections) -> Array:
    """The picture's size over that of the image which the detections are from."""
    return np.divide(image.size, detections.size)


def box_corners(annotation: Annotation) -> Array:
    """An annotation's upright box as four corners in order, [4, 2]."""
    left, top, width, height = annotation["bbox"]
    return np.asarray(np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (width, height) + (left, top))


def shared_areas(box: Array, boxes: Array) -> Array:
    """The area that a box has in common with each of the others."""
    sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    return np.asarray(sides.clip(0).prod(axis=1))
