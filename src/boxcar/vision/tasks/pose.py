"""Keypoints for each box: a body's joints, or a face's landmarks."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.candidates import Candidates
from boxcar.core.contract import BOX_COLUMNS, TensorSpec
from boxcar.core.detections import SEEN, Detections, is_visible
from boxcar.core.errors import FileError
from boxcar.core.geometry import Geometry
from boxcar.core.options import Options
from boxcar.core.skeletons import BODY
from boxcar.vision.nms import Row
from boxcar.vision.tasks.boxes import Boxes, scale_to
from boxcar.vision.tasks.task import Annotation, Colour

if TYPE_CHECKING:
    from PIL.Image import Image

_COCO_POINTS = len(BODY.names)
_SPREAD = 0.14  # of a box's side: twice the mean of COCO's sigmas


class Pose(Boxes):
    """The task whose objects have keypoints, each with x, y and a confidence."""

    name = "pose"
    metric = "keypoint"
    coco_iou_type = "keypoints"
    coco_max_detections = 20
    csv_columns = ("keypoints",)

    def extra_outputs(self, columns: int) -> tuple[TensorSpec, ...]:
        return (TensorSpec("keypoints", "FP32", (-1, (columns - BOX_COLUMNS) // 3, 3)),)

    def describes(self, detections: Detections) -> bool:
        return detections.keypoints is not None

    def to_image(
        self, rows: Sequence[Row], geometry: Geometry, options: Options, candidates: Candidates
    ) -> tuple[Sequence[Row], dict[str, Array]]:
        rows, shapes = super().to_image(rows, geometry, options, candidates)
        points = _points(np.reshape(rows, (len(rows), candidates.rows.shape[1])))
        points[..., :2] = geometry.points_in_image(points[..., :2])
        limits = (geometry.width, geometry.height, 1)
        return rows, shapes | {"keypoints": points.clip(0, limits).astype(np.float32)}

    def likeness(self, rows: Array, others: Array, sources: tuple[Candidates, Candidates]) -> Array:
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
            for limb in BODY.limbs if len(points) == _COCO_POINTS else ():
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

    def with_shape(self, detections: Detections, output: TensorSpec) -> Detections:
        """Pads the keypoints with zeros to the output's number."""
        points = np.zeros((len(detections), *output.dims[1:]), np.float32)
        if detections.keypoints is not None:
            points[:, : detections.keypoints.shape[1]] = detections.keypoints
        return replace(detections, keypoints=points)

    def csv_cells(self, found: Mapping[str, Any]) -> tuple[object, ...]:
        return (json.dumps(found["keypoints"]),)

    def yolo_numbers(self, detections: Detections, row: int) -> Sequence[float]:
        assert detections.keypoints is not None
        numbers, (width, height) = list(super().yolo_numbers(detections, row)), detections.size
        for point in detections.keypoints[row].tolist():
            visible = is_visible(point, detections.size)
            numbers += (point[0] / width, point[1] / height, 2) if visible else (0, 0, 0)
        return numbers

    def is_annotated(self, truth: Annotation) -> bool:
        return bool(truth.get("num_keypoints"))

    def coco_truths(self, truths: Sequence[Annotation], found: Detections) -> list[Annotation]:
        """Points that an object lacks count as not labelled. With none, COCO ignores the object."""
        assert found.keypoints is not None
        values, longest = 3 * found.keypoints.shape[1], max(map(len, map(_labelled, truths)))
        if longest != values:
            raise FileError(
                f"The model gives {values // 3} keypoints, and the annotations have "
                f"{longest // 3}. Use the dataset that it was trained for."
            )
        return [
            {"num_keypoints": 0, **truth, "keypoints": [*_labelled(truth), *[0] * values][:values]}
            for truth in truths
        ]

    def coco_settings(self, found: Detections) -> dict[str, Any]:
        assert found.keypoints is not None
        count = found.keypoints.shape[1]
        # COCO's sigmas are for its own points. For others, these are Ultralytics' choice.
        return {} if count == _COCO_POINTS else {"kpt_oks_sigmas": [1 / count] * count}


def _labelled(truth: Annotation) -> list[float]:
    return list(truth.get("keypoints", ()))


def _points(rows: Array) -> Array:
    return rows[:, BOX_COLUMNS:].reshape(len(rows), (rows.shape[1] - BOX_COLUMNS) // 3, 3)
