"""A text reader that was trained with CTC: scores for each character, at steps along the line."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.errors import ModelError
from boxcar.families import rows
from boxcar.families.family import Open, Recipe
from boxcar.families.second_stages.kind import Kind, Listed, are_probabilities, rows_of, write_rows
from boxcar.families.tail import Tail

_PADDLE_CHARACTERS = "character"


class _Layout(NamedTuple):
    order: tuple[int, int, int]
    """The output's axes of the batch, the steps and the classes."""
    blank: int


class Reader(Kind):
    name = "read"
    usual = Recipe(
        "line", (320, 48), channel_order="bgr", mean=(127.5,) * 3, std=(127.5,) * 3, padding=128
    )  # PaddleOCR's
    other_sizes = ((320, 32), (320, 64))

    def fits(self) -> bool:
        only = self.export.only_output(3)
        return only is not None and sorted(only[1].shape)[1] > 1

    def evidence(self) -> list[str]:
        steps, classes = self._trial.shape[1:]
        kind = "probabilities" if are_probabilities(self._trial) else "logits"
        place = "last" if self._layout.blank else "first"
        return [f"it gives {kind} for {classes} classes at {steps} steps", f"the {place} is blank"]

    def left_open(self) -> set[Open]:
        return set() if _PADDLE_CHARACTERS in self.export.metadata else super().left_open()

    def classes(self) -> int:
        return int(self._trial.shape[2])

    def names(self, listed: Listed) -> tuple[str, ...]:
        lines, stored = listed(), self.export.metadata.get(_PADDLE_CHARACTERS)
        if lines is None and not stored:
            raise ModelError(
                "it does not list its characters. Give them as --labels: a list, or a file with "
                "one on each line."
            )
        names = list(lines or str(stored).removesuffix("\n").split("\n"))
        if len(names) == self.classes():  # the list holds something in the blank's place
            del names[self._layout.blank]
        names += [" "] * (len(names) == self.classes() - 2)  # as PaddleOCR adds one
        if len(names) != self.classes() - 1:
            raise ModelError(
                f"it has {self.classes() - 1} characters and a blank, but {len(names)} are listed. "
                "Give as --labels the list that it was trained with."
            )
        names.insert(self._layout.blank, "")
        return tuple(names)

    def write_tail(self, tail: Tail) -> Value:
        g, (order, blank), steps = tail.graph, self._layout, self._trial.shape[1]
        table = g.op("Transpose", tail.output(self._output), perm=list(order))
        table = table if are_probabilities(self._trial) else g.op("Softmax", table, axis=2)
        scores, last = g.reduce_max(table, 2), float(self.classes() - 1)
        # This is ArgMax, which in OpenVINO would take a tenth of the whole reader's time.
        is_best = g.to_float(g.op("Equal", table, g.unsqueeze(scores, 2)))
        from_the_end = g.op("Mul", is_best, np.arange(last, -1, -1, np.float32))
        ids = g.op("Sub", last, g.reduce_max(from_the_end, 2))
        before = g.op("Pad", g.slice(ids, 0, -1), [0, 1, 0, 0], float(blank))
        # A character counts once for each run of steps, and a blank not at all.
        for other in (before, float(blank)):
            scores = g.op("Mul", scores, g.op("Min", g.op("Abs", g.op("Sub", ids, other)), 1.0))
        best, places = g.top_k(scores, steps)
        tail.candidates = steps
        return write_rows(tail, places, best, g.op("GatherElements", ids, places, axis=1))

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        order, blank = self._layout
        table = outputs[self._output].transpose(order)[0]
        table = table if are_probabilities(self._trial) else rows.softmax(table)
        ids = table.argmax(axis=1)
        counts = (ids != blank) & (ids != np.append(blank, ids[:-1]))
        return rows_of(np.arange(len(ids)), table.max(axis=1) * counts, ids)

    @property
    def _output(self) -> str:
        return next(name for name, values in self.export.outputs.items() if values.ndim == 3)

    @cached_property
    def _trial(self) -> Array:
        return self.export.outputs[self._output].transpose(self._layout.order)

    @cached_property
    def _layout(self) -> _Layout:
        """The layout in which most steps are blank, as the trial picture holds no text."""
        values = self.export.outputs[self._output]
        steps_first = values.shape[0] > 1 and values.shape[1] == 1
        orders = [(1, 0, 2)] if steps_first else [(0, 1, 2), (0, 2, 1)]
        orders = [each for each in orders if are_probabilities(values, each[2])] or orders
        layouts = (
            _Layout(o, last * (values.shape[o[2]] - 1)) for o, last in product(orders, (0, 1))
        )
        return max(layouts, key=lambda each: (values.argmax(each.order[2]) == each.blank).mean())
