"""NanoDet, PicoDet, and YOLOv8 without its decoding: each side is a distribution over bins."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from boxcar.families.export import are_fractions
from boxcar.families.family import IMAGENET, Open, Recipe
from boxcar.families.layouts.decode import table
from boxcar.families.layouts.family import LaidOut, needed_activation
from boxcar.families.layouts.layout import Field, Grid, Layout
from boxcar.families.layouts.levels import Head, heads

_NANODET, _YOLOV8, _GFL = 4 * 8, 4 * 16, 4 * 17
_MAX_USUAL_SCORE = 0.25


class DistanceBins(LaidOut):
    name = "distance-bins"

    def layouts(self) -> Iterator[Layout]:
        for head in heads(self.export):
            for boxes, scores in self._splits(head):
                # Of these, only NanoDet-Plus measures from a cell's corner.
                plus = len(head.parts) == 1 and boxes.width == _NANODET and len(head.strides) > 3
                yield Layout(
                    boxes,
                    scores,
                    "bins",
                    "strides",
                    activation=needed_activation(table(self.export.outputs, scores)),
                    grid=Grid(head.strides, centre=0 if plus else 0.5),
                )

    def evidence(self) -> list[str]:
        layout = self.layout
        assert layout.grid is not None
        bins, scores = self.trial(layout.boxes), self.trial(layout.scores, layout.activation)
        # A column that is high in most cells is no class, and one of scores is no bin.
        like_scores = np.mean([are_fractions(column) for column in bins.T]) > 0.5
        if np.median(scores, axis=0).max() > _MAX_USUAL_SCORE or like_scores:
            return []
        return [
            f"its outputs have a row for each cell at strides {layout.grid.strides}",
            f"a row holds {layout.scores.width} scores, and 4 sides of {bins.shape[1] // 4} bins",
        ]

    def usual_recipe(self) -> Recipe:
        layout = self.layout
        assert layout.grid is not None
        if layout.boxes.width == _YOLOV8:
            return Recipe()
        if layout.boxes.width == _GFL:
            return replace(IMAGENET, resize="top-left")
        stretched = replace(IMAGENET, resize="stretch", size=(416, 416))
        if layout.grid.centre == 0:
            return stretched.in_order("bgr")
        if "paddle" in self.export.producer.lower() or len(layout.grid.strides) > 3:
            return stretched
        return replace(stretched, resize="letterbox", padding=0).in_order("bgr")

    def left_open(self) -> set[Open]:
        if self.export.metadata.get("author") == "Ultralytics":
            return {"size"}
        return super().left_open()

    def _splits(self, head: Head) -> Iterator[tuple[Field, Field]]:
        """Yields each way to divide a head's columns into the bins and the scores."""
        parts = head.parts
        if len(parts) == 1:
            both, outputs = parts[0], self.export.outputs
            for bins in (_NANODET, _GFL):
                scores = both.at(0, both.stop - bins)
                if scores.width > 0 and are_fractions(table(outputs, scores)):
                    yield both.at(scores.stop, both.stop), scores
            if both.width > _YOLOV8:
                yield both.at(0, _YOLOV8), both.at(_YOLOV8, both.stop)
            if both.width > _NANODET:
                yield both.at(both.stop - _NANODET, both.stop), both.at(0, both.stop - _NANODET)
        if len(parts) == 3 and any(self._is_sum(parts[0], other) for other in parts[1:]):
            parts = parts[1:]
        if len(parts) == 2:
            pairs = [(parts[1], parts[0]), (parts[0], parts[1])]
            for boxes, scores in sorted(pairs, key=lambda pair: self._are_fractions(pair[0])):
                if boxes.width in (_NANODET, _YOLOV8, _GFL):
                    yield boxes, scores

    def _are_fractions(self, field: Field) -> bool:
        return are_fractions(table(self.export.outputs, field))

    def _is_sum(self, total: Field, scores: Field) -> bool:
        """Whether an output is each cell's sum of scores, which Rockchip's exports add."""
        summed = table(self.export.outputs, scores).sum(axis=1, keepdims=True)
        given = table(self.export.outputs, total)
        return self._are_fractions(scores) and np.allclose(given, summed.clip(0, 1), atol=0.05)
