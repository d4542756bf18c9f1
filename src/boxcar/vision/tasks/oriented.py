"""Rotated boxes. A row has the box as it is before it turns about its centre, and the angle."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from boxcar.core import rle
from boxcar.core.arrays import Array
from boxcar.core.candidates import Candidates
from boxcar.core.contract import BOX_COLUMNS, TensorSpec
from boxcar.core.detections import Detections
from boxcar.core.geometry import Box, Geometry
from boxcar.core.options import Options
from boxcar.vision.crops import corners_of
from boxcar.vision.nms import Aliases, Row
from boxcar.vision.tasks.boxes import Boxes, box_corners, scale_to
from boxcar.vision.tasks.task import Annotation, Colour

if TYPE_CHECKING:
    from PIL.Image import Image

_ANGLE = BOX_COLUMNS
_MAX_PAIRS = 100_000  # compared at once, which bounds the memory that a crowd takes
_AROUND = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2


class Oriented(Boxes):
    """The task whose objects have the four corners of a rotated box."""

    name = "oriented"
    metric = "rotated"
    csv_columns = tuple(f"corner{number}_{axis}" for number in range(1, 5) for axis in "xy")

    def extra_outputs(self, columns: int) -> tuple[TensorSpec, ...]:
        return (TensorSpec("corners", "FP32", (-1, 4, 2)),)

    def describes(self, detections: Detections) -> bool:
        return detections.corners is not None

    def suppress(self, rows: Sequence[Row], options: Options, aliases: Aliases) -> Sequence[Row]:
        """Runs NMS as these models are validated.

        That is by ProbIoU, and against every better box, even one that was itself suppressed.
        """
        if len(rows) < 2:
            return rows
        groups = np.array([0 if options.agnostic_nms else aliases.get(r[5], r[5]) for r in rows])
        gaussians, beaten = _gaussians(np.array(rows)), np.zeros(len(rows), bool)
        step = max(1, _MAX_PAIRS // len(rows))
        for start in range(0, len(rows), step):
            same_group = groups[start : start + step, None] == groups
            better, worse = np.nonzero(np.triu(same_group & ~beaten, start + 1))
            overlaps = _probabilistic_iou(gaussians[:, better + start], gaussians[:, worse])
            beaten[worse[overlaps > options.iou]] = True
        return [rows[index] for index in np.flatnonzero(~beaten)]

    def to_image(
        self, rows: Sequence[Row], geometry: Geometry, options: Options, candidates: Candidates
    ) -> tuple[Sequence[Row], dict[str, Array]]:
        rows, shapes = super().to_image(rows, geometry, options, candidates)
        corners = geometry.points_in_image(_corners(np.reshape(rows, (-1, _ANGLE + 1))))
        return rows, shapes | {"corners": corners.astype(np.float32)}

    def upright(self, candidates: Array) -> Array:
        corners = _corners(candidates)
        return np.hstack([corners.min(axis=1), corners.max(axis=1), candidates[:, 4:BOX_COLUMNS]])

    def likeness(self, rows: Array, others: Array, sources: tuple[Candidates, Candidates]) -> Array:
        pairs = zip(_corners(rows), _corners(others), strict=True)
        return np.array([_iou(first, second) for first, second in pairs])

    def draw(
        self, image: Image, detections: Detections, colours: Sequence[Colour], line_width: int
    ) -> None:
        from PIL.ImageDraw import Draw

        assert detections.corners is not None
        pen, corners = Draw(image), detections.corners * scale_to(image, detections)
        for points, colour in zip(corners[::-1], colours[::-1], strict=True):
            pen.line(points[[0, 1, 2, 3, 0, 1]].ravel().tolist(), colour, line_width, "curve")

    def moved(
        self, detections: Detections, left: int, top: int, size: tuple[int, int]
    ) -> Detections:
        assert detections.corners is not None
        corners = detections.corners + np.array([left, top], np.float32)
        return replace(super().moved(detections, left, top, size), corners=corners)

    def with_shape(self, detections: Detections, output: TensorSpec) -> Detections:
        if detections.corners is not None:
            return detections
        return replace(detections, corners=corners_of(detections.boxes))

    def areas(self, detections: Detections, rows: Array) -> Array:
        assert detections.corners is not None
        return np.array([cv2.contourArea(each) for each in detections.corners[rows]])

    def shared_areas(self, detections: Detections, row: int, others: Array) -> Array:
        assert detections.corners is not None
        shared = super().shared_areas(detections, row, others)
        for index in np.flatnonzero(shared):
            shared[index] = _shared_area(detections.corners[row], detections.corners[others[index]])
        return shared

    def csv_cells(self, found: Mapping[str, Any]) -> tuple[object, ...]:
        return tuple(value for corner in found["corners"] for value in corner)

    def yolo_numbers(self, detections: Detections, row: int) -> Sequence[float]:
        assert detections.corners is not None
        # Corners may lie outside the picture. Clipping them would turn the box.
        return list((detections.corners[row] / detections.size).flat)

    def is_annotated(self, truth: Annotation) -> bool:
        return "segmentation" in truth

    def coco_overlaps(self, found: Sequence[Annotation], truths: Sequence[Annotation]) -> Array:
        ours, theirs = ([_quadrilateral(each) for each in side] for side in (found, truths))
        crowds = [bool(truth["iscrowd"]) for truth in truths]
        return np.array(
            [[_iou(mine, *pair) for pair in zip(theirs, crowds, strict=True)] for mine in ours]
        )

    def _hull(self, row: Row) -> Box:
        x1, y1, x2, y2 = row[:4]
        cos, sin = abs(math.cos(row[_ANGLE])), abs(math.sin(row[_ANGLE]))
        across, down = (x2 - x1) * cos + (y2 - y1) * sin, (x2 - x1) * sin + (y2 - y1) * cos
        x, y = x1 + x2, y1 + y2
        return (x - across) / 2, (y - down) / 2, (x + across) / 2, (y + down) / 2


def _corners(rows: Array) -> Array:
    """Each box's corners in order around it, [N, 4, 2]."""
    centres, sizes = (rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2]
    x, y = np.moveaxis(sizes[:, None] * _AROUND, 2, 0)
    cos, sin = np.cos(rows[:, _ANGLE, None]), np.sin(rows[:, _ANGLE, None])
    return np.asarray(np.stack([x * cos - y * sin, x * sin + y * cos], axis=2) + centres[:, None])


def _gaussians(rows: Array) -> Array:
    """[6, N]: each box's mean, its covariance's three values, and the root of their determinant."""
    long, wide = ((rows[:, 2:4] - rows[:, :2]) ** 2 / 12).T
    cos, sin = np.cos(rows[:, _ANGLE]), np.sin(rows[:, _ANGLE])
    xx, yy = long * cos**2 + wide * sin**2, long * sin**2 + wide * cos**2
    centres = (rows[:, :2] + rows[:, 2:4]).T / 2
    return np.array([*centres, xx, yy, (long - wide) * cos * sin, np.sqrt(long * wide)])


def _probabilistic_iou(first: Array, second: Array) -> Array:
    """One less the Hellinger distance (Murrugarra-Llerena et al., arXiv:2106.06072)."""
    (dx, dy), (xx, yy, xy) = first[:2] - second[:2], (first[2:5] + second[2:5]) / 2
    determinant = np.maximum(xx * yy - xy**2, 1e-12)
    mahalanobis = (yy * dx**2 + xx * dy**2 - 2 * xy * dx * dy) / determinant
    bhattacharyya = np.exp(-mahalanobis / 8) * (first[5] * second[5] / determinant) ** 0.5
    return np.asarray(1 - np.sqrt((1 - bhattacharyya).clip(0)))


def _shared_area(first: Array, second: Array) -> float:
    origin = first[0]  # OpenCV works in float32, which loses small boxes far from 0
    mine, theirs = ((each - origin).astype(np.float32) for each in (first, second))
    return float(cv2.intersectConvexConvex(mine, theirs)[0])


def _iou(first: Array, second: Array, second_is_crowd: bool = False) -> float:
    own, other = (cv2.contourArea((each - first[0]).astype(np.float32)) for each in (first, second))
    shared = min(_shared_area(first, second), own, other)
    return shared / (own if second_is_crowd else own + other - shared) if shared > 0 else 0.0


def _quadrilateral(annotation: Annotation) -> Array:
    """An annotation's four corners, or else the smallest rotated box around its shape."""
    match annotation.get("segmentation"):
        case {"counts": counts, "size": [height, _]}:
            mask, left, top = rle.cropped(counts, height)
            pixels = np.argwhere(mask)[:, None, ::-1] + (left, top)
            points = (pixels + _AROUND + 0.5).astype(np.float32).reshape(-1, 2)
        case [*outlines]:
            points = np.concatenate(outlines).astype(np.float32).reshape(-1, 2)
        case _:
            return box_corners(annotation)
    return (
        cv2.convexHull(points)[:, 0] if len(points) == 4 else cv2.boxPoints(cv2.minAreaRect(points))
    )
