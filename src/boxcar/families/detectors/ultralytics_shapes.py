"""Ultralytics' segment, pose and OBB exports, which add columns after a detector's.

They are raw, [B, 4 + classes + extras, cells], or end-to-end, [B, 300, 6 + extras].
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.contract import BOX_COLUMNS
from boxcar.families.columns import follows
from boxcar.families.detectors.ultralytics import (
    dense_units,
    finished_rows,
    has_scores_and_ids,
    may_have_objectness,
)
from boxcar.families.export import are_fractions, are_ids
from boxcar.families.layouts.axes import dense_table, grid_of, tables, whole_table
from boxcar.families.layouts.decode import table
from boxcar.families.layouts.family import LayoutFamily
from boxcar.families.layouts.layout import Field, Keypoints, Layout, PlainFormat
from boxcar.vision.tasks.oriented import Oriented
from boxcar.vision.tasks.segment import Segment

_MAX_USUAL_SCORE = 0.1


class _WithShapes(LayoutFamily):
    """What the three share. Each says how many extra columns it has, and how they behave."""

    extras_hold: ClassVar[str]
    """What the extra columns are, for the evidence."""
    finished_format: ClassVar[PlainFormat] = "xyxy"

    @abstractmethod
    def count_extras(self, row: Field, is_raw: bool) -> int:
        """How many columns follow a detector's. It is 0 if the export cannot have any."""

    @abstractmethod
    def suits_task(self, extras: Array) -> bool:
        """Whether the extra columns behave as this task's. Metadata overrules it."""

    def rows_output(self) -> str | None:
        return self.export.only_output(3)

    def layouts(self) -> Iterator[Layout]:
        export = self.export
        if not (name := self.rows_output()):
            return
        row = dense_table(export, name, usual="BCN")
        has_ids = row.axes == "BNC" and are_ids(table(export.outputs, row.at(5)))
        is_raw = grid_of(export, row, 1) is not None and not has_ids
        if not is_raw:
            row = tables(export, name)[0]
        extras = row.at(row.stop - self.count_extras(row, is_raw), row.stop)
        if extras.width and is_raw and extras.start > 4:
            layout = Layout(row.at(0, 4), row.at(4, extras.start), "cxcywh", extras=extras)
            if not may_have_objectness(export, layout):
                yield layout
        elif extras.width and not is_raw and extras.start == BOX_COLUMNS:
            yield replace(
                finished_rows(export, row), box_format=self.finished_format, extras=extras
            )

    def evidence(self) -> list[str]:
        export, layout = self.export, self.layout
        if self.nms:
            is_in_pixels = dense_units(export, layout.boxes) == "pixels"
            is_sound = is_in_pixels and are_fractions(self.trial(layout.scores))
        else:
            is_sound = has_scores_and_ids(self) and not grid_of(export, layout.boxes, 1, 3)
        extras = self.whole_rows()[:, (layout.class_ids or layout.scores).stop :]
        if not (is_sound and (export.task or self.suits_task(extras))):
            return []
        form = "a column for each cell" if self.nms else "finished detections"
        return [f"{self.shape_of(layout.boxes)}: {form}", f"each ends in {self.extras_hold}"]


class UltralyticsSegment(_WithShapes):
    """Mask weights after each row, and prototypes as a second output."""

    name = "ultralytics-segment"
    task = Segment.name
    extras_hold = "a weight for each prototype of the second output"

    def rows_output(self) -> str | None:
        ranks = sorted(values.ndim for values in self.export.outputs.values())
        return self._output_of_rank(3) if ranks == [3, 4] else None

    def prototypes_output(self) -> str:
        return self._output_of_rank(4)

    def count_extras(self, row: Field, is_raw: bool) -> int:
        return int(self.export.outputs[self.prototypes_output()].shape[1])

    def suits_task(self, extras: Array) -> bool:
        height, width = self.export.outputs[self.prototypes_output()].shape[2:]
        return bool(height * self.export.width == width * self.export.height)

    def _output_of_rank(self, rank: int) -> str:
        return next(name for name, values in self.export.outputs.items() if values.ndim == rank)


class UltralyticsObb(_WithShapes):
    """An angle in radians after each row."""

    name = "ultralytics-obb"
    task = Oriented.name
    extras_hold = "an angle"
    finished_format = "cxcywh"

    def count_extras(self, row: Field, is_raw: bool) -> int:
        return 1

    def suits_task(self, extras: Array) -> bool:
        """An angle is joined on apart from the scores, and is seldom near 0."""
        is_unlike_scores = extras.min() < 0 or np.median(extras) > _MAX_USUAL_SCORE
        is_apart = self.export.joined_parts > 2 or not self.nms
        return bool(is_apart and is_unlike_scores and abs(extras).max() <= np.pi)


class UltralyticsPose(_WithShapes):
    """x, y and perhaps a confidence for each keypoint, after each row."""

    name = "ultralytics-pose"
    extras_hold = "its keypoints"

    def layouts(self) -> Iterator[Layout]:
        for layout in super().layouts():
            assert layout.extras is not None
            row = whole_table(self.export, layout.boxes.outputs[0], layout.boxes.axes)
            _, values = self._keypoint_shape(row, is_raw=layout.nms)
            yield replace(layout, extras=None, keypoints=Keypoints(layout.extras, values))

    def count_extras(self, row: Field, is_raw: bool) -> int:
        points, values = self._keypoint_shape(row, is_raw)
        return points * values

    def suits_task(self, extras: Array) -> bool:
        if not self.nms:
            return bool(extras[:, 0].max() > 1)
        assert self.layout.keypoints is not None
        across = extras[:, :: self.layout.keypoints.values]
        return bool(follows(across, self.trial(self.layout.boxes)[:, 0]).all())

    def _keypoint_shape(self, row: Field, is_raw: bool) -> tuple[int, int]:
        """The number of keypoints, and of values for each."""
        match self.export.literal("kpt_shape"):
            case [int(points), (2 | 3) as values]:
                return points, values
        rows, start = table(self.export.outputs, row), BOX_COLUMNS
        if is_raw:  # the first column after the scores that is no score is the first x
            no_scores = (i for i in range(5, row.stop) if not are_fractions(rows[:, i]))
            start = next(no_scores, row.stop)
        extras = rows[:, start:]
        count = extras.shape[1]
        if count % 3 == 0 and are_fractions(extras[:, 2::3]):
            return count // 3, 3
        return (0 if count % 2 else count // 2), 2
