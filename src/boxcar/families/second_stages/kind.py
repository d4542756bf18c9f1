"""What the kinds of second stage share.

Their graphs have a detector's interface, so every backend, precision and check serves them as it
is. A row of candidates is one answer, and its box is the place in the crop that it is about.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.second_stage import Decoding, Gives, Head
from boxcar.families.export import Export
from boxcar.families.family import Family, Recipe
from boxcar.families.second_stages.dictionaries import Dictionary
from boxcar.families.tail import Tail

# A box spans a few places, so that a character which moves by one still mostly agrees.
_BOX, _ALONG = np.array([0, 0, 8, 1], np.float32), np.array([1, 0, 1, 0], np.float32)


@dataclass(frozen=True)
class HeadSettings:
    """What one entry of a pipeline says about the output that it uses."""

    key: str
    task: str
    output: str | None = None
    labels: tuple[str, ...] | str | None = None
    multi_label: bool | None = None
    decoding: Decoding | None = None
    dictionary: Dictionary | None = None
    """A reader's characters, once they are read."""
    is_alone: bool = False
    """Whether the model is served by itself, and so has no entry."""


class Kind(Family):
    """One head of a second stage: an output, and how it becomes rows of candidates.

    There is a subclass for each task, and its `name` is the `task` of a pipeline's entry. An
    instance holds that entry's settings and the name of its output. `Heads` joins the instances
    of one model. To add a task, write a subclass and list it in `registry.py`.
    """

    gives: ClassVar[Gives] = "text"
    usual: ClassVar[Recipe]
    """The defaults for an entry that gives only a part of the recipe."""

    def __init__(self, export: Export, settings: HeadSettings, output: str) -> None:
        super().__init__(export)
        self.settings, self.output = settings, output

    @classmethod
    def outputs_in(cls, export: Export) -> list[str]:
        """The outputs that suit this kind: lists of numbers, or else single numbers."""
        floats = {k: v for k, v in export.outputs.items() if k not in export.integer_outputs}
        axes = {name: len(sides_of(values, export.batch)) for name, values in floats.items()}
        flat = [name for name in floats if axes[name] <= 1]
        return [name for name in flat if floats[name].ndim > 1] or flat

    def fits(self) -> bool:
        return self.output in self.outputs_in(self.export)

    @abstractmethod
    def classes(self) -> int: ...

    @abstractmethod
    def rows(self) -> int:
        """How many rows it gives at the usual size."""

    def names(self) -> tuple[str, ...] | None:
        """A name for each class, or None to find the names as for a detector."""
        return None

    def head(self, first_class: int) -> Head:
        return Head(first_class, self.classes(), self.own_columns())

    @property
    def trial(self) -> Array:
        return self.export.outputs[self.output]

    def first_in(self, outputs: Mapping[str, Array]) -> Array:
        """The first image's numbers as one list. The output may lack the batch's axis."""
        return np.asarray(outputs[self.output].reshape(self.export.batch, -1)[0])


def sides_of(values: Array, batch: int) -> list[int]:
    """The lengths of an output's axes, without the batch's and without those of 1."""
    sides = list(values.shape)
    if batch in sides:
        sides.remove(batch)
    return [side for side in sides if side > 1]


def are_probabilities(values: Array, axis: int = -1) -> bool:
    return bool((values >= 0).all() and np.allclose(values.sum(axis=axis), 1, atol=0.02))


def write_rows(tail: Tail, places: Value | None, scores: Value, class_ids: Value) -> Value:
    """Rows of candidates from three values of [B, K]. With no `places`, all are at 0."""
    g = tail.graph
    zeros = g.unsqueeze(g.op("Mul", g.to_float(class_ids), 0.0), 2)
    boxes = g.op("Add", zeros, _BOX)
    if places is not None:
        boxes = g.op("Add", boxes, g.op("Mul", g.unsqueeze(g.to_float(places), 2), _ALONG))
    return tail.joined(boxes, scores, class_ids)


def rows_of(places: Array | float, scores: Array, class_ids: Array | float) -> Array:
    """The numpy form of `write_rows`, for one crop."""
    boxes = _BOX + np.broadcast_to(places, scores.shape)[:, None] * _ALONG
    return np.column_stack([boxes, scores, np.broadcast_to(class_ids, scores.shape)])
