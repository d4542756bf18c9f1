"""Ultralytics' detectors: YOLOv8, 11, 12 and 26, and its RT-DETR."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from boxcar.families.columns import point_columns
from boxcar.families.export import SELECTING_OPERATORS, Export, are_fractions, are_ids
from boxcar.families.family import Recipe
from boxcar.families.layouts.axes import dense_table, grid_of, list_table, tables
from boxcar.families.layouts.decode import table
from boxcar.families.layouts.family import LayoutFamily
from boxcar.families.layouts.layout import Field, Layout, Units
from boxcar.families.layouts.units import decoded_units

# An empty cell's best score is under 0.0001 in a trained YOLOv8 or YOLO11. Behind an objectness,
# class scores are not trained to be low there, and it is about 0.1 or more.
_MAX_EMPTY_CELL_SCORE = 0.03


class UltralyticsRaw(LayoutFamily):
    """Without NMS: [B, 4 + classes, cells]. An export for quantising has its boxes in fractions."""

    name = "ultralytics"

    def layouts(self) -> Iterator[Layout]:
        if name := self.export.only_output(3):
            row = dense_table(self.export, name, usual="BCN")
            if row.width > 4:
                units = dense_units(self.export, row) or "pixels"
                yield Layout(row.at(0, 4), row.at(4, row.stop), "cxcywh", units)

    def evidence(self) -> list[str]:
        export, layout = self.export, self.layout
        grid, scores = grid_of(export, layout.boxes, 1), self.trial(layout.scores)
        if not (grid and dense_units(export, layout.boxes) and are_fractions(scores)):
            return []
        if layout.units == "fractions" and point_columns(scores, self.trial(layout.boxes)):
            return []  # they are keypoints, in fractions too
        # An oriented box's angle can pass for a score, but is joined on after boxes and scores.
        if export.joined_parts > 2 and export.metadata.get("task") != "detect":
            return []
        if may_have_objectness(export, layout):
            return []
        return [
            f"{self.shape_of(layout.boxes)}: 1 per cell at strides {grid.strides}",
            f"each holds a box in {layout.units}, then scores from 0 to 1",
        ]


class UltralyticsEndToEnd(LayoutFamily):
    """End-to-end heads and `nms=True` exports: [B, 300, 6] finished detections."""

    name = "ultralytics-end2end"

    def layouts(self) -> Iterator[Layout]:
        export, name = self.export, self.export.only_output(3)
        if name and (row := list_table(export, name, 6)):
            yield finished_rows(export, row)

    def evidence(self) -> list[str]:
        export, boxes = self.export, self.trial(self.layout.boxes)
        if not has_scores_and_ids(self):
            return []
        if boxes.any() and are_fractions(boxes):
            return []  # RT-DETR's are fractions of the input
        if grid_of(export, self.layout.boxes, 3) and "TopK" not in export.operators:
            return []  # a one-class YOLOv5 whose class score has settled at 1
        return [
            self.shape_of(self.layout.boxes),
            "each row holds a box in pixels, a score and a whole class id",
        ]


class UltralyticsRtDetr(LayoutFamily):
    """[B, 300, 6], or [B, 300, 4 + classes] from older versions. Boxes are in fractions."""

    name = "ultralytics-rtdetr"
    usual_recipe = Recipe("stretch")

    def layouts(self) -> Iterator[Layout]:
        export = self.export
        if not (name := export.only_output(3)):
            return
        row = list_table(export, name, 6) or tables(export, name)[0]
        layout = replace(finished_rows(export, row), box_format="cxcywh", units="fractions")
        if row.width == 6 and are_ids(table(export.outputs, row.at(5))):
            yield layout
        elif row.width > 4:
            yield replace(layout, scores=row.at(4, row.stop), class_ids=None)

    def evidence(self) -> list[str]:
        export, layout = self.export, self.layout
        values = self.trial(layout.boxes.at(0, layout.scores.stop))
        is_dense = any(grid_of(export, row, 1, 3) for row in tables(export, *layout.boxes.outputs))
        if is_dense or not (values.any() and are_fractions(values)):
            return []
        scores = "a score and a class id" if layout.class_ids else "a score for each class"
        return [
            f"{self.shape_of(layout.boxes)}: rows are queries, not grid cells",
            f"each row holds a box in fractions of the input, then {scores}",
        ]


def finished_rows(export: Export, row: Field) -> Layout:
    """The layout of rows that start with corners, a score and a class id."""
    # Ultralytics pads what NMS leaves to a fixed number of rows. Other exporters may not.
    is_padded = bool((table(export.outputs, row.at(4)) <= 0).any())
    is_fixed = is_padded or not export.operators & SELECTING_OPERATORS
    return Layout(row.at(0, 4), row.at(4), class_ids=row.at(5), nms=False, has_fixed_rows=is_fixed)


def has_scores_and_ids(family: LayoutFamily) -> bool:
    scores, class_ids = family.layout.scores, family.layout.class_ids
    assert class_ids is not None
    return are_fractions(family.trial(scores)) and are_ids(family.trial(class_ids))


def dense_units(export: Export, row: Field) -> Units | None:
    """The units of the boxes that start these rows. None unless they are a decoded dense head's."""
    if grid := grid_of(export, row, 3, 1):
        return decoded_units(export, table(export.outputs, row.at(0, 4)), grid.strides)
    return None


def may_have_objectness(export: Export, layout: Layout) -> bool:
    """Whether a dense head could as well be a YOLOv5's, whose first score is an objectness.

    It could if it has its columns last, or if its empty cells have scores. It cannot if its
    metadata has a name for every score, or says `task: detect` and the scores come before the
    anchors, as in Ultralytics' exports.
    """
    names = export.literal("names")
    if isinstance(names, dict) and len(names) == layout.scores.width:
        return False
    if export.metadata.get("task") == "detect" and layout.scores.axes == "BCN":
        return False
    best_scores = table(export.outputs, layout.scores).max(axis=1)
    in_empty_cells = np.percentile(best_scores, 25)
    return layout.scores.axes == "BNC" or bool(in_empty_cells > _MAX_EMPTY_CELL_SCORE)
