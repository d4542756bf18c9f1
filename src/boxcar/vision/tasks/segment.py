"""A mask for each box."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from boxcar.core import rle
from boxcar.core.arrays import Array
from boxcar.core.candidates import Candidates, Prototypes
from boxcar.core.contract import BOX_COLUMNS, TensorSpec
from boxcar.core.detections import Detections
from boxcar.core.geometry import Geometry
from boxcar.core.options import Options
from boxcar.vision.crops import bounds_of
from boxcar.vision.masks import mask_edges, outline_of, weighted
from boxcar.vision.nms import Row
from boxcar.vision.tasks.boxes import Boxes, box_corners, scale_to
from boxcar.vision.tasks.task import Annotation, Colour

if TYPE_CHECKING:
    from PIL.Image import Image

_OPACITY = 115


class Segment(Boxes):
    """The task whose objects have masks. A row holds the weights of the mask's prototypes."""

    name = "segment"
    metric = "mask"
    coco_iou_type = "segm"
    csv_columns = ("width", "height", "mask")

    def extra_outputs(self, columns: int) -> tuple[TensorSpec, ...]:
        return (TensorSpec("masks", "STRING", (-1,)),)

    def describes(self, detections: Detections) -> bool:
        return detections.masks is not None

    def to_image(
        self, rows: Sequence[Row], geometry: Geometry, options: Options, candidates: Candidates
    ) -> tuple[Sequence[Row], dict[str, Array]]:
        rows, shapes = super().to_image(rows, geometry, options, candidates)
        masks = [b""] * len(rows)
        if options.masks and rows:
            prototypes, size = candidates.prototypes, (geometry.width, geometry.height)
            assert prototypes is not None
            weights = np.array(rows, np.float32)[:, BOX_COLUMNS:]
            masks = [
                rle.encoded(mask_edges(prototypes, each, box, geometry), size)
                for each, box in zip(weights, shapes["boxes"].tolist(), strict=True)
            ]
        return rows, shapes | {"masks": np.array(masks, object)}

    def likeness(self, rows: Array, others: Array, sources: tuple[Candidates, Candidates]) -> Array:
        """The masks' IoU within the first's box, at the prototypes' own size."""
        first, second = (each.prototypes for each in sources)
        if first is None or second is None or first.planes.shape != second.planes.shape:
            return np.zeros(len(rows))
        ious = []
        for row, other in zip(rows, others, strict=True):
            down, across = _cells_under(row, first)
            mine, theirs = (
                weighted(prototypes.planes[:, down, across], each[BOX_COLUMNS:]) > 0
                for prototypes, each in ((first, row), (second, other))
            )
            ious.append(((mine & theirs).sum() + 1) / ((mine | theirs).sum() + 1))
        return np.array(ious)

    def draw(
        self, image: Image, detections: Detections, colours: Sequence[Colour], line_width: int
    ) -> None:
        from PIL.Image import fromarray

        assert detections.masks is not None
        scale = np.tile(scale_to(image, detections), 2)
        for counts, colour in zip(detections.masks[::-1], colours[::-1], strict=True):
            mask, left, top = rle.cropped(counts, detections.size[1])
            bounds = scale * (left, top, left + mask.shape[1], top + mask.shape[0])
            x1, y1, x2, y2 = map(round, bounds.tolist())
            if x1 < x2 and y1 < y2:
                stencil = fromarray(mask.view(np.uint8) * _OPACITY).resize((x2 - x1, y2 - y1))
                image.paste(colour, (x1, y1, x2, y2), stencil)
        super().draw(image, detections, colours, line_width)

    def moved(
        self, detections: Detections, left: int, top: int, size: tuple[int, int]
    ) -> Detections:
        assert detections.masks is not None
        masks = [rle.moved(each, detections.size[1], left, top, size) for each in detections.masks]
        return replace(super().moved(detections, left, top, size), masks=np.array(masks, object))

    def with_shape(self, detections: Detections, output: TensorSpec) -> Detections:
        """An object with no mask gets one that fills its box."""
        if detections.masks is not None:
            return detections
        size, masks = detections.size, []
        for left, top, right, bottom in (bounds_of(box, size) for box in detections.boxes):
            edges = np.arange(left, right)[:, None] * size[1] + (top, bottom)
            masks.append(rle.encoded(edges.ravel(), size).decode())
        return replace(detections, masks=np.array(masks, object))

    def csv_cells(self, found: Mapping[str, Any]) -> tuple[object, ...]:
        mask = found.get("mask")
        return (*mask["size"][::-1], mask["counts"]) if mask else ("", "", "")

    def yolo_numbers(self, detections: Detections, row: int) -> Sequence[float]:
        assert detections.masks is not None
        mask, left, top = rle.cropped(detections.masks[row], detections.size[1])
        return list(((outline_of(mask) + np.array([left, top])) / detections.size).flat)

    def is_annotated(self, truth: Annotation) -> bool:
        return "segmentation" in truth

    def coco_truths(self, truths: Sequence[Annotation], found: Detections) -> list[Annotation]:
        """An object without a mask counts as a crowd, so what is found in its box is ignored."""
        return [
            truth
            if self.is_annotated(truth)
            else {**truth, "segmentation": [box_corners(truth).ravel().tolist()], "iscrowd": 1}
            for truth in truths
        ]


def _cells_under(row: Array, prototypes: Prototypes) -> tuple[slice, slice]:
    strides = (prototypes.stride_x, prototypes.stride_y) * 2
    x1, y1, x2, y2 = np.nan_to_num(row[:4] / strides).clip(0, 2**20).tolist()
    return slice(int(y1), math.ceil(y2)), slice(int(x1), math.ceil(x2))
