"""YOLOv5, its relatives and YOLOX: one table, in which a row has a box, objectness and scores."""

from collections.abc import Iterator
from dataclasses import replace

from boxcar.families.columns import point_columns
from boxcar.families.detectors.ultralytics import UltralyticsRaw, dense_units
from boxcar.families.export import are_fractions
from boxcar.families.family import IMAGENET, Family, Recipe
from boxcar.families.layouts.axes import dense_table, grid_of, heads, whole_table
from boxcar.families.layouts.conventions import LIBFACEDETECTION_YOLOV5
from boxcar.families.layouts.decode import table
from boxcar.families.layouts.family import InferredFamily, LayoutFamily
from boxcar.families.layouts.landmarks import decoded_rows
from boxcar.families.layouts.layout import Field, Layout
from boxcar.families.layouts.units import decoded_units


class YoloV5(LayoutFamily):
    """YOLOv5 and YOLOv7 without NMS: [B, anchors, 5 + classes], with decoded boxes."""

    name = "yolov5"

    def layouts(self) -> Iterator[Layout]:
        if not (name := self.export.only_output(3)):
            return
        row = whole_table(self.export, name, "BNC")
        if not grid_of(self.export, row, 1):
            # With its columns first and one row for a cell, it would be Ultralytics' format.
            row = dense_table(self.export, name, usual="BNC", per_cell=3)
        if row.width > 5:
            layout = replace(_with_objectness(row), units=dense_units(self.export, row) or "pixels")
            # The score of a lone class is not trained, and is left out as in `YOLOV7_CLASS`.
            yield layout if row.width > 6 else replace(layout, scores=row.at(4), objectness=None)

    def evidence(self) -> list[str]:
        export, boxes, rows = self.export, self.layout.boxes, self.whole_rows()
        grid, units = grid_of(export, boxes, 3, 1), dense_units(export, boxes)
        if not (grid and units and are_fractions(rows[:, 4:])):
            return []
        if export.operators & {"TopK", "NonMaxSuppression"} or UltralyticsRaw(export).evidence():
            return []
        if units == "fractions" and point_columns(rows[:, 4:], rows):
            return []  # they are keypoints, in fractions too
        return [
            f"{self.shape_of(boxes)}: {grid.per_cell[0]} per cell at strides {grid.strides}",
            f"each row holds a box in {units}, objectness and class scores",
        ]

    def variants(self) -> list[Family]:
        """A YOLOv8 with its columns last has the same shape, but no objectness."""
        return [UltralyticsRaw(self.export)] if grid_of(self.export, self.layout.boxes, 1) else []

    def unproven(self) -> str | None:
        if self.layout.boxes.axes == "BNC":
            return None
        return "its columns come before its rows, so they may have no objectness"


class Yolox(YoloV5):
    """Rows as in YOLOv5, one for each cell. Boxes are grid offsets, unless decoded."""

    name = "yolox"

    def layouts(self) -> Iterator[Layout]:
        if not (name := self.export.only_output(3)):
            return
        row = dense_table(self.export, name, usual="BNC")
        if row.width <= 5 or not (grid := grid_of(self.export, row, 1)):
            return
        if not (units := dense_units(self.export, row)):
            yield replace(_with_objectness(row), box_format="yolox", units="strides", grid=grid)
        elif row.axes == "BNC":  # decoded and with its columns first, it is Ultralytics' format
            yield replace(_with_objectness(row), units=units)

    def evidence(self) -> list[str]:
        layout = self.layout
        if not are_fractions(self.whole_rows()[:, 4:]) or "TopK" in self.export.operators:
            return []
        if not (layout.grid or super().evidence()):
            return []
        box = "grid offsets and log sizes" if layout.grid else f"a box in {layout.units}"
        return [
            f"{self.shape_of(layout.boxes)}: 1 per cell at strides {self._strides()}",
            f"each row holds {box}, objectness and class scores",
        ]

    @property
    def usual_recipe(self) -> Recipe:
        return Recipe("top-left", stride=max(self._strides()), channel_order="bgr", std=(1, 1, 1))

    def other_recipes(self) -> list[Recipe]:
        """The recipe of YOLOX's first weights, from before its release 0.1.1."""
        return [self.recipe().in_order("rgb").normalised_as(IMAGENET)]

    def _strides(self) -> tuple[int, ...]:
        grid = grid_of(self.export, self.layout.boxes, 1)
        assert grid is not None
        return grid.strides


class YoloLandmarks(InferredFamily):
    """YOLOv5 to v8 with landmarks, decoded: each row has a box, scores and points."""

    name = "yolo-landmarks"
    has_firm_recipe = True

    def layouts(self) -> Iterator[Layout]:
        export = self.export
        if name := export.only_output(3):  # YOLOv5 and v7 may add their raw levels
            export = replace(export, outputs={name: export.outputs[name]})
        for per_cell in (3, 1):
            for head in heads(export, per_cell):
                match head.parts:
                    case [Field() as row] if head.order != "in-columns" and row.width > 4:
                        units = decoded_units(export, table(export.outputs, row), head.strides)
                        if units and (layout := decoded_rows(export, row, units)):
                            yield layout

    def evidence(self) -> list[str]:
        layout = self.layout
        assert layout.keypoints is not None
        if not are_fractions(self.trial(layout.scores)):
            return []
        return [
            f"its rows are a grid's cells, each with a box in {layout.units} and scores",
            f"{layout.keypoints.count} pairs of columns move with the box, so they are keypoints",
        ]

    @property
    def usual_recipe(self) -> Recipe:
        holds_one_grid = len(self.trial(self.layout.boxes)) in self.export.declared_lengths
        if holds_one_grid and not self.export.fixed_size:
            return LIBFACEDETECTION_YOLOV5.recipe
        return Recipe()


def _with_objectness(row: Field) -> Layout:
    return Layout(row.at(0, 4), row.at(5, row.stop), "cxcywh", objectness=row.at(4))
