"""YOLOv5 and v7 without their decoding: offsets in a cell, and sizes relative to anchors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from boxcar.families.family import Open
from boxcar.families.layouts.decode import grid_cells, table
from boxcar.families.layouts.family import LaidOut, needed_activation
from boxcar.families.layouts.layout import Anchors, Grid, Layout
from boxcar.families.layouts.levels import heads

_PER_CELL = 3
# YOLOv5's own, by strides: those of its P5 models, and of its P6 models.
_USUAL_SIZES = {
    (8, 16, 32): "10 13 16 30 33 23 30 61 62 45 59 119 116 90 156 198 373 326",
    (8, 16, 32, 64): "19 27 44 40 38 94 96 68 86 152 180 137 140 301 303 264 238 542 "
    "436 615 739 380 925 792",
}


class YoloV5Undecoded(LaidOut):
    name = "yolov5-undecoded"

    def layouts(self) -> Iterator[Layout]:
        given = self.export.overrides.anchors
        others = [count for count in range(1, len(given)) if count != _PER_CELL]
        for per_cell in (_PER_CELL, *others):
            for head in heads(self.export, per_cell):
                row = head.parts[0]
                anchors = given or _usual_anchors(head.strides)
                suits = per_cell == _PER_CELL or len(given) == per_cell * len(head.strides)
                if len(head.parts) > 1 or row.width < 6 or not suits:
                    continue
                grid = Grid(head.strides, per_cell, head.order or "by-anchor", anchors=anchors)
                activation = needed_activation(table(self.export.outputs, row, grid.folded))
                layout = Layout(
                    row.at(0, 4), row.at(4), "yolov5", "strides", activation, activation, grid=grid
                )
                if row.width > 6:  # with one class, its score is left untrained
                    layout = replace(layout, scores=row.at(5, row.stop), objectness=row.at(4))
                yield layout
                if head.order is None:
                    yield replace(layout, grid=replace(grid, order="by-cell"))

    def evidence(self) -> list[str]:
        layout = self.layout
        assert layout.grid is not None
        offsets = self.trial(layout.boxes, layout.box_activation)[:, :2]
        objectness = self.trial(layout.objectness or layout.scores, layout.activation)
        # Decoded centres follow the grid, whether they are pixels or fractions.
        blank = replace(layout.grid, anchors=())
        cells = grid_cells(blank, self.export.width, self.export.height)
        lower = cells[:, 1] * cells[:, 2] >= self.export.height / 2
        follows_grid = offsets[lower, 1].mean() - offsets[~lower, 1].mean() > 0.3
        in_cells = np.mean((offsets > 0.05) & (offsets < 0.95)) > 0.8
        if follows_grid or not in_cells or np.median(objectness) > 0.25:
            return []
        return [
            f"its outputs have {blank.per_cell} rows for each cell at strides {blank.strides}",
            "a row holds offsets within its cell, sizes, objectness and class scores",
        ]

    def lacks(self) -> str | None:
        grid = self.layout.grid
        assert grid is not None
        if len(grid.anchors) == (needed := grid.per_cell * len(grid.strides)):
            return None
        return (
            f"its head needs {needed} anchors, {grid.per_cell} for each of the strides "
            f"{grid.strides}. Pass their widths and heights as --anchors, the smallest first."
        )

    def left_open(self) -> set[Open]:
        return {"size"} if self.export.overrides.anchors else {"size", "anchors"}


def _usual_anchors(strides: tuple[int, ...]) -> Anchors:
    sizes = [float(size) for size in _USUAL_SIZES.get(strides, "").split()]
    return tuple(zip(sizes[::2], sizes[1::2], strict=True))
