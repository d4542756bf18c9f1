"""What Ultralytics' segment, pose and OBB exports share: further columns after a detector's.

They are raw, [B, 4 + classes + more, anchors], or end-to-end, [B, 300, 6 + more].
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.contract import BOX_COLUMNS
from boxcar.families import rows
from boxcar.families.export import are_fractions, are_ids, shape_text
from boxcar.families.family import OneOutputFamily
from boxcar.families.tail import Tail


class UltralyticsWithShapes(OneOutputFamily):
    holds: ClassVar[str]
    """What the further columns are, for the evidence."""
    finished_as_centres: ClassVar[bool] = False

    @abstractmethod
    def further(self) -> int:
        """How many columns follow a detector's. 0 where the export cannot have any."""

    @abstractmethod
    def further_look_right(self, values: Array) -> bool:
        """Whether `values`, the further columns of the trial run, fit this task.

        It is asked only for a file with no metadata.
        """

    @cached_property
    def nms(self) -> bool:  # type: ignore[override]
        return self.export.strides_for(self.shape[2]) is not None

    def fits_shape(self, rows: int, columns: int) -> bool:
        if not self.nms:
            return self.further() == columns - BOX_COLUMNS > 0
        return 0 < self.further() < rows - 4

    def evidence(self) -> list[str]:
        table, further = self.table, self.further()
        if self.nms:
            sound = self.export.spans_input(table[:, 0]) and are_fractions(table[:, 4:-further])
        else:
            is_dense = any(self.export.strides_for(len(table) / count) for count in (1, 3))
            sound = are_fractions(table[:, 4]) and are_ids(table[:, 5]) and not is_dense
        if not (sound and (self.export.task or self.further_look_right(table[:, -further:]))):
            return []
        form = "a column for each cell" if self.nms else "finished detections"
        return [f"{self.output} is {shape_text(self.trial)}: {form}", f"each ends in {self.holds}"]

    def classes(self) -> int | None:
        return self.shape[1] - 4 - self.further() if self.nms else None

    def own_columns(self) -> int:
        return self.further()

    @property
    def table(self) -> Array:
        """The trial's first image, with a row for each candidate."""
        return np.asarray(self.trial[0].T if self.nms else self.trial[0])

    def write_tail(self, tail: Tail) -> Value:
        g, stop = tail.graph, self.table.shape[1]
        start = stop - self.further()
        if self.nms:
            output, channels = tail.outputs[self.output], tail.channels
            best = channels.best(output, 4, start)
            found = tail.best_anchors(channels.take(output, 0, 4), *best, self.shape[2])
            further = channels.take(output, start, stop)
        else:
            output = tail.output(self.output)
            boxes = tail.corners(output) if self.finished_as_centres else g.slice(output, 0, 4)
            found = tail.finished_rows(boxes, output, self.shape[1])
            further = g.slice(output, start)
        return self.with_shapes(tail, found, tail.rows_at(further, tail.picked, self.further()))

    def with_shapes(self, tail: Tail, found: Value, further: Value) -> Value:
        return tail.graph.concat(found, further)

    def class_scores(self, outputs: Mapping[str, Array]) -> Array | None:
        return outputs[self.output][0, 4 : -self.further()].T if self.nms else None

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        table, further = outputs[self.output][0], self.further()
        if self.nms:
            table = table.T
            found = rows.best_class(rows.corners(table[:, :4]), table[:, 4:-further])
        else:
            table = table[table[:, 4] > 0]
            boxes = rows.corners(table[:, :4]) if self.finished_as_centres else table[:, :4]
            found = np.hstack([boxes, table[:, 4:BOX_COLUMNS]])
        return np.hstack([found, table[:, -further:]])
