"""YOLOv5 and v7 without their decoding: offsets in a cell, and sizes relative to anchors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from boxcar.families.columns import are_quiet, are_scores
from boxcar.families.family import Open
from boxcar.families.layouts.decode import activated, table
from boxcar.families.layouts.family import Anchored, needed_activation
from boxcar.families.layouts.landmarks import (
    YOLOV5_FACE,
    YOLOV7_POSE,
    measured,
    splits,
    with_objectness,
)
from boxcar.families.layouts.layout import Anchors, Field, Grid, Layout
from boxcar.families.layouts.levels import decoded_units, heads

_PER_CELL = 3
# Published anchors, for three levels and for four: YOLOv5's first, and then YOLOv7's.
_FOR_OBJECTS = (
    "10 13 16 30 33 23 30 61 62 45 59 119 116 90 156 198 373 326",
    "19 27 44 40 38 94 96 68 86 152 180 137 140 301 303 264 238 542 436 615 739 380 925 792",
    "12 16 19 36 40 28 36 75 76 55 72 146 142 110 192 243 459 401",
)
_FOR_FACES = (
    "4 5 8 10 13 16 23 29 43 55 73 105 146 217 231 300 335 433",
    "6 7 9 11 13 16 18 23 26 33 37 47 54 67 77 104 112 154 174 238 258 355 445 568",
    "4 5 6 8 10 12 15 19 23 30 39 52 72 97 123 164 209 297",
)


class YoloV5Undecoded(Anchored):
    name = "yolov5-undecoded"

    def layouts(self) -> Iterator[Layout]:
        given = self.export.overrides.anchors
        others = [count for count in range(1, len(given)) if count != _PER_CELL]
        for per_cell in (_PER_CELL, *others):
            for head in heads(self.export, per_cell):
                row = head.parts[0]
                suits = per_cell == _PER_CELL or len(given) == per_cell * len(head.strides)
                if len(head.parts) > 1 or row.width < 6 or not suits:
                    continue
                for order in [head.order] if head.order else ["by-anchor", "by-cell"]:
                    grid = Grid.regular(head.strides, per_cell, order=order)
                    for layout in self._of_columns(row, grid):
                        usual = _usual_anchors(sum(grid.per_cell), bool(layout.keypoints))
                        for anchors in [given] if given else usual or [()]:
                            yield replace(layout, grid=replace(grid, anchors=anchors))

    def _of_columns(self, row: Field, grid: Grid) -> Iterator[Layout]:
        """Yields what the columns after the objectness may be: classes, or landmarks too."""
        export, objectness, rest = self.export, row.at(4), row.at(5, row.stop)
        activation = needed_activation(table(export.outputs, row.at(0, 5), grid.folded))
        bare = Layout(
            row.at(0, 4), objectness, "yolov5", "strides", activation, activation, grid=grid
        )
        if not are_scores(activated(table(export.outputs, rest, grid.folded), activation)):
            for classes, points in splits(export, rest, grid.folded):
                layout = with_objectness(export, bare, objectness, classes)
                measures = (YOLOV5_FACE, YOLOV7_POSE)[:: 1 if points.values == 2 else -1]
                yield from (replace(layout, keypoints=measured(points, m)) for m in measures)
        # With one class, its score is left untrained.
        yield replace(bare, scores=rest, objectness=objectness) if rest.width > 1 else bare

    def evidence(self) -> list[str]:
        layout = self.layout
        assert layout.grid is not None
        boxes = self.trial(layout.boxes, layout.box_activation)
        in_cells = np.mean((boxes[:, :2] > 0.05) & (boxes[:, :2] < 0.95)) > 0.8
        if decoded_units(self.export, boxes, layout.grid.strides) or not in_cells:
            return []
        if not are_quiet(self.trial(layout.objectness or layout.scores, layout.activation)):
            return []
        grid, points = layout.grid, " and landmarks" if layout.keypoints else ""
        return [
            f"its outputs have {grid.per_cell[0]} rows for each cell at strides {grid.strides}",
            f"a row holds offsets within its cell, sizes, objectness, class scores{points}",
        ]

    def unproven(self) -> str | None:
        # Without landmarks, YOLOv5's own anchors are a convention.
        return super().unproven() if self.layout.keypoints else None

    def left_open(self) -> set[Open]:
        is_settled = self.export.overrides.anchors or self.layout.keypoints
        return {"size"} if is_settled else {"size", "anchors"}


def _usual_anchors(count: int, has_landmarks: bool) -> list[Anchors]:
    texts = (*_FOR_FACES, *_FOR_OBJECTS) if has_landmarks else (*_FOR_OBJECTS, *_FOR_FACES)
    sets = ([float(size) for size in text.split()] for text in texts)
    return [
        tuple(zip(each[::2], each[1::2], strict=True)) for each in sets if len(each) == 2 * count
    ]
