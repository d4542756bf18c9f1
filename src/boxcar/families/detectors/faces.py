"""Face detectors with separate outputs for each level's scores, boxes and landmarks."""

from collections.abc import Iterator
from dataclasses import replace

from boxcar.families.export import are_fractions
from boxcar.families.family import FACE_IOU, RAW, Recipe
from boxcar.families.layouts.axes import heads
from boxcar.families.layouts.family import InferredFamily
from boxcar.families.layouts.layout import Grid, Keypoints, Layout

_SCRFD_ROWS_PER_CELL = {(8, 16, 32): 2, (8, 16, 32, 64, 128): 1}
_SCRFD_WIDTHS = ([1, 4], [1, 4, 10])


class Scrfd(InferredFamily):
    """InsightFace's SCRFD: a score, four distances, and perhaps landmarks."""

    name = "scrfd"
    confidence = 0.5
    usual_recipe = Recipe("top-left", mean=(127.5, 127.5, 127.5), std=(128, 128, 128), padding=0)
    has_firm_recipe = True

    def layouts(self) -> Iterator[Layout]:
        for strides, per_cell in _SCRFD_ROWS_PER_CELL.items():
            for head in heads(self.export, per_cell):
                if head.strides == strides and [part.width for part in head.parts] in _SCRFD_WIDTHS:
                    grid = Grid.regular(strides, per_cell, order=head.order or "by-cell", centre=0)
                    scores, boxes, *rest = head.parts
                    points = Keypoints(rest[0], units="strides") if rest else None
                    yield Layout(boxes, scores, "distances", "strides", keypoints=points, grid=grid)

    def evidence(self) -> list[str]:
        grid = self.layout.grid
        assert grid is not None
        if not are_fractions(self.trial(self.layout.scores)):
            return []
        return [
            f"its outputs have {grid.per_cell[0]} rows for each cell at strides {grid.strides}",
            "a row holds a score, four distances and perhaps five landmarks",
        ]

    def iou(self) -> float:
        return FACE_IOU


class YuNet(InferredFamily):
    """YuNet from 2023 on: a class score, an objectness, a box as YOLOX's, and landmarks."""

    name = "yunet"
    confidence = 0.3
    usual_recipe = replace(RAW, resize="top-left", padding=0, channel_order="bgr")
    has_firm_recipe = True

    def layouts(self) -> Iterator[Layout]:
        for head in heads(self.export):
            match head.parts:
                # Of two outputs with one column, the lower comes first, and is the objectness.
                case [objectness, scores, boxes, *rest] if len(rest) <= 1:
                    widths = (objectness.width, scores.width, boxes.width)
                    if widths == (1, 1, 4) and not any(each.width % 2 for each in rest):
                        yield Layout(
                            boxes,
                            scores,
                            "yolox",
                            "strides",
                            objectness=objectness,
                            keypoints=Keypoints(rest[0], units="strides") if rest else None,
                            grid=Grid.regular(head.strides),
                        )

    def evidence(self) -> list[str]:
        layout = self.layout
        assert layout.grid is not None and layout.objectness is not None
        if not all(are_fractions(self.trial(each)) for each in (layout.scores, layout.objectness)):
            return []
        return [
            f"its outputs have a row for each cell at strides {layout.grid.strides}",
            "a row holds a score, an objectness, grid offsets, log sizes and perhaps landmarks",
        ]

    def iou(self) -> float:
        return FACE_IOU
