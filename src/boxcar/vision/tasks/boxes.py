"""Upright boxes, and nothing more."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.contract import BOXES_TASK
from boxcar.core.detections import Detections
from boxcar.core.geometry import Geometry
from boxcar.core.options import Options
from boxcar.vision.nms import Aliases, Row, suppress
from boxcar.vision.tasks.task import Colour, Task

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw


class Boxes(Task):
    name = BOXES_TASK
    columns = 6
    coco_iou_type = "bbox"

    def describes(self, detections: Detections) -> bool:
        return True  # every result has boxes

    def suppress(self, rows: Sequence[Row], options: Options, aliases: Aliases) -> Sequence[Row]:
        return suppress(rows, options.iou, options.agnostic_nms, aliases)

    def to_image(
        self, rows: Sequence[Row], geometry: Geometry, limit: int
    ) -> tuple[Sequence[Row], dict[str, Array]]:
        kept: list[Row] = []
        sides: list[float] = []
        for row in rows:
            x1, y1, x2, y2 = geometry.to_image(*row[:4])
            if x1 < x2 and y1 < y2:  # a box in the padding has nothing left once clipped
                sides += (x1, y1, x2, y2)
                kept.append(row)
                if len(kept) == limit:
                    break
        return kept, {"boxes": np.array(sides, np.float32).reshape(-1, 4)}

    def draw(
        self,
        pen: ImageDraw,
        detections: Detections,
        scale: tuple[float, float],
        colours: Sequence[Colour],
        line_width: int,
    ) -> None:
        boxes = (detections.boxes * np.tile(scale, 2)).tolist()
        for box, colour in zip(boxes[::-1], colours[::-1], strict=True):  # the best ends on top
            pen.rectangle(box, outline=colour, width=line_width)
