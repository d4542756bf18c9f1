"""YuNet: for each level a class score, an objectness, a box as YOLOX's, and landmarks in cells."""

from collections.abc import Iterator
from dataclasses import replace

from boxcar.families.export import are_fractions
from boxcar.families.family import FACE_IOU, RAW, Open, Recipe
from boxcar.families.layouts.family import LaidOut
from boxcar.families.layouts.layout import Grid, Keypoints, Layout
from boxcar.families.layouts.levels import heads


class YuNet(LaidOut):
    name = "yunet"
    confidence = 0.3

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

    def usual_recipe(self) -> Recipe:
        return replace(RAW, resize="top-left", padding=0, channel_order="bgr")

    def left_open(self) -> set[Open]:
        return {"size"}
