"""YOLOv5, v6, v7 and v8 with landmarks, decoded: each row has a box, scores and points."""

from collections.abc import Iterator
from dataclasses import replace

from boxcar.families.export import are_fractions
from boxcar.families.family import Open, Recipe
from boxcar.families.layouts.decode import table
from boxcar.families.layouts.family import LaidOut
from boxcar.families.layouts.landmarks import decoded_rows
from boxcar.families.layouts.layout import Field, Layout
from boxcar.families.layouts.levels import decoded_units, heads


class YoloLandmarks(LaidOut):
    name = "yolo-landmarks"

    def layouts(self) -> Iterator[Layout]:
        export = self.export
        if only := export.only_output(3):  # YOLOv5 and v7 may add their raw levels
            export = replace(export, outputs=dict([only]))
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

    def usual_recipe(self) -> Recipe:
        # libfacedetection's exports declare open sides but hold one grid, and it pads them so.
        holds_one_grid = self.export.declared_rows == len(self.trial(self.layout.boxes))
        if holds_one_grid and not self.export.fixed_size:
            return Recipe("top-left", padding=0)
        return Recipe()

    def left_open(self) -> set[Open]:
        return {"size"}
