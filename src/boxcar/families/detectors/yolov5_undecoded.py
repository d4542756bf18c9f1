"""YOLOv5 and v7 without their decoding: offsets in a cell, and sizes relative to anchors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from boxcar.families.columns import are_quiet, are_scores
from boxcar.families.family import Open
from boxcar.families.layouts.axes import heads
from boxcar.families.layouts.conventions import (
    FACE_ANCHORS,
    OBJECT_ANCHORS,
    YOLOV5_FACE_POINTS,
    YOLOV7_POINTS,
)
from boxcar.families.layouts.decode import activated, table
from boxcar.families.layouts.family import Anchored
from boxcar.families.layouts.landmarks import splits, with_objectness
from boxcar.families.layouts.layout import Anchors, Field, Grid, Layout
from boxcar.families.layouts.units import decoded_units, needed_activation

_PER_CELL = 3


class YoloV5Undecoded(Anchored):
    """Its levels may be joined or apart, and may hold logits or their sigmoids."""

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
                        usual = _published_anchors(sum(grid.per_cell), bool(layout.keypoints))
                        for anchors in [given] if given else usual:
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
                codings = [YOLOV5_FACE_POINTS, YOLOV7_POINTS]
                if points.values == 3:  # of the two, only YOLOv7's points have a confidence
                    codings.reverse()
                yield from (replace(layout, keypoints=each.applied_to(points)) for each in codings)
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


def _published_anchors(count: int, has_landmarks: bool) -> list[Anchors]:
    """The published sets of this many anchors, the likeliest first. If none, one empty set."""
    sets = FACE_ANCHORS + OBJECT_ANCHORS if has_landmarks else OBJECT_ANCHORS + FACE_ANCHORS
    return [each.anchors for each in sets if len(each.anchors) == count] or [()]
