"""Models that give numbers for each crop: a regression's own, or an embedding of length 1."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families.export import Export, shape_text
from boxcar.families.family import IMAGENET, Recipe
from boxcar.families.second_stages.kind import Kind, rows_of, write_rows
from boxcar.families.tail import Tail

_MIN_LENGTH = 1e-12


class Regression(Kind):
    """A head whose numbers are passed on unchanged, as the extra columns of one row."""

    name = "regress"
    gives = "vector"
    usual = Recipe("stretch", (224, 224))

    @classmethod
    def outputs_in(cls, export: Export) -> list[str]:
        """A table, such as one of landmarks, is given as one list."""
        return super().outputs_in(export) or list(export.outputs)

    def evidence(self) -> list[str]:
        return [f"it gives {self.output} {shape_text(self.trial)}"]

    def classes(self) -> int:
        return 1

    def rows(self) -> int:
        return 1

    def names(self) -> tuple[str, ...]:
        return ("",)

    def own_columns(self) -> int:
        return len(self.first_in(self.export.outputs))

    def write_tail(self, tail: Tail) -> Value:
        g, tail.candidates = tail.graph, 1
        vector = g.op("Reshape", tail.output(self.output), [-1, 1, self.own_columns()])
        zeros = g.op("Mul", g.reduce("Max", vector, 2), 0.0)
        row = write_rows(tail, None, g.op("Add", zeros, 1.0), zeros)
        return g.concat(row, self._write_scaled(tail, vector))

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        vector = self._scaled(self.first_in(outputs)[None])
        return np.hstack([rows_of(0, np.ones(1), 0), vector])

    def _write_scaled(self, tail: Tail, vector: Value) -> Value:
        return vector

    def _scaled(self, vector: Array) -> Array:
        return vector


class Embedding(Regression):
    """A head that gives a feature vector.

    The graph scales its values to about 1 each, which suits the tolerances of the build's checks.
    The last step then scales the vector to a length of 1.
    """

    name = "embed"
    usual = Regression.usual.normalised_as(IMAGENET)

    @classmethod
    def outputs_in(cls, export: Export) -> list[str]:
        return [
            name for name in Kind.outputs_in(export) if export.outputs[name].size > export.batch
        ]

    def _write_scaled(self, tail: Tail, vector: Value) -> Value:
        g = tail.graph
        length = g.op("Sqrt", g.reduce("Sum", g.op("Mul", vector, vector), 2))
        scale = g.op("Div", math.sqrt(self.own_columns()), g.op("Max", length, _MIN_LENGTH))
        return g.op("Mul", vector, g.unsqueeze(scale, 2))

    def _scaled(self, vector: Array) -> Array:
        return vector * (math.sqrt(vector.size) / max(float(np.linalg.norm(vector)), _MIN_LENGTH))
