"""Keypoints for each box: a body's joints, or a face's landmarks."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.contract import BOX_COLUMNS, TensorSpec
from boxcar.core.detections import SEEN, Detections
from boxcar.core.errors import FileError
from boxcar.core.geometry import Geometry
from boxcar.core.options import Options
from boxcar.vision.nms import Row
from boxcar.vision.tasks.boxes import Boxes, scale_to
from boxcar.vision.tasks.task import Annotation, Colour

if TYPE_CHECKING:
    from PIL.Image import Image

_COCO_POINTS = 17
# The face, the trunk, the arms and the legs of COCO's points. The gateway's page has them too.
_LIMBS = ((3, 1, 0, 2, 4), (5, 6, 12, 11, 5), (9, 7, 5), (10, 8, 6), (15, 13, 11), (16, 14, 12))
_SPREAD = 0.14  # of a box's side: twice the mean of COCO's sigmas


class Pose(Boxes):
    name = "pose"
    metric = "keypoint"
    coco_iou_type = "keypoints"
    csv_columns = ("keypoints",)

    def extra_outputs(self, columns: int) -> tuple[TensorSpec, ...]:
        return (TensorSpec("keypoints", "FP32", (-1, (columns - BOX_COLUMNS) // 3, 3)),)

    def describes(self, detections: Detections) -> bool:
        return detections.keypoints is not None

    def to_image(
        self, rows: Sequence[Row], geometry: Geometry, options: Options, candidates: Array
    ) -> tuple[Sequence[Row], dict[str, Array]]:
        rows, shapes = super().to_image(rows, geometry, options, candidates)
        points = _points(np.reshape(rows, (len(rows), candidates.shape[1])))
        points[..., :2] = geometry.points_in_image(points[..., :2])
        limits = (geometry.width, geometry.height, 1)
        return rows, shapes | {"keypoints": points.clip(0, limits).astype(np.float32)}

    def likeness(self, rows: Array, others: Array, sources: tuple[Array, Array]) -> Array:
        """COCO's keypoint similarity, with the surer points counting more."""
        first, second = _points(rows), _points(others)
        areas = abs((rows[:, 2:4] - rows[:, :2]).prod(axis=1, keepdims=True)) + 1
        distances = ((first - second)[..., :2] ** 2).sum(axis=2) / (2 * _SPREAD**2 * areas)
        alike = np.exp(-distances) * (1 - abs(first - second)[..., 2])
        weights = np.maximum(first, second)[..., 2] + 1e-6
        return np.asarray((alike * weights).sum(axis=1) / weights.sum(axis=1))

    def draw(
        self, image: Image, detections: Detections, colours: Sequence[Colour], line_width: int
    ) -> None:
        from PIL.ImageDraw import Draw

        assert detections.keypoints is not None
        super().draw(image, detections, colours, line_width)
        pen, radius = Draw(image), line_width + 1
        for points, colour in zip(detections.keypoints[::-1], colours[::-1], strict=True):
            places = (points[:, :2] * scale_to(image, detections)).tolist()
            seen = points[:, 2] >= SEEN
            for limb in _LIMBS if len(points) == _COCO_POINTS else ():
                for start, end in pairwise(limb):
                    if seen[start] and seen[end]:
                        pen.line([*places[start], *places[end]], colour, line_width)
            for x, y in (places[index] for index in np.flatnonzero(seen)):
                pen.ellipse((x - radius, y - radius, x + radius, y + radius), "white", colour)

    def moved(
        self, detections: Detections, left: int, top: int, size: tuple[int, int]
    ) -> Detections:
        assert detections.keypoints is not None
        points = detections.keypoints + np.array([left, top, 0], np.float32)
        return replace(super().moved(detections, left, top, size), keypoints=points)

    def csv_cells(self, found: Mapping[str, Any]) -> tuple[object, ...]:
        return (json.dumps(found["keypoints"]),)

    def yolo_numbers(self, detections: Detections, row: int) -> Sequence[float]:
        assert detections.keypoints is not None
        numbers, (width, height) = list(super().yolo_numbers(detections, row)), detections.size
        for x, y, confidence in detections.keypoints[row].tolist():
            numbers += (x / width, y / height, 2) if confidence >= SEEN else (0, 0, 0)
        return numbers

    def is_annotated(self, truths: Sequence[Annotation]) -> bool:
        return all("keypoints" in truth for truth in truths) and any(
            truth["num_keypoints"] for truth in truths
        )

    def coco_settings(self, truths: Sequence[Annotation], found: Detections) -> dict[str, Any]:
        assert found.keypoints is not None
        count = found.keypoints.shape[1]
        if others := {len(truth["keypoints"]) // 3 for truth in truths} - {count}:
            raise FileError(
                f"The model gives {count} keypoints, and the annotations have {others.pop()}. "
                "Use the dataset that it was trained for."
            )
        # COCO's sigmas are for its own points. For others, these are Ultralytics' choice.
        return {} if count == _COCO_POINTS else {"kpt_oks_sigmas": [1 / count] * count}


def _points(rows: Array) -> Array:
    return rows[:, BOX_COLUMNS:].reshape(len(rows), (rows.shape[1] - BOX_COLUMNS) // 3, 3)
