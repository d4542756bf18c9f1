"""InsightFace's SCRFD: for each level a score, four distances, and perhaps landmarks."""

from collections.abc import Iterator
from dataclasses import replace

from boxcar.families.export import are_fractions
from boxcar.families.family import FACE_IOU, Open, Recipe
from boxcar.families.layouts.family import LaidOut
from boxcar.families.layouts.layout import Grid, Keypoints, Layout
from boxcar.families.layouts.levels import heads

_PER_CELL = {(8, 16, 32): 2, (8, 16, 32, 64, 128): 1}
_WIDTHS = ([1, 4], [1, 4, 10])


class Scrfd(LaidOut):
    name = "scrfd"
    confidence = 0.5

    def layouts(self) -> Iterator[Layout]:
        for strides, per_cell in _PER_CELL.items():
            for head in heads(self.export, per_cell):
                if head.strides == strides and [part.width for part in head.parts] in _WIDTHS:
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

    def usual_recipe(self) -> Recipe:
        centred = Recipe(mean=(127.5, 127.5, 127.5), std=(128, 128, 128))
        return replace(centred, resize="top-left", padding=0)

    def left_open(self) -> set[Open]:
        return {"size"}
