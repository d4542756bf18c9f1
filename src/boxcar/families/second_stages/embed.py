"""An embedding: one vector for each crop, as models for re-identification give."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families.export import shape_text
from boxcar.families.family import IMAGENET, Recipe
from boxcar.families.second_stages.kind import Kind, Listed, rows_of, write_rows
from boxcar.families.tail import Tail

_LEAST_LENGTH = 1e-12


class Embedding(Kind):
    name = "embed"
    task = "vector"
    gives = "vector"
    usual = Recipe("stretch", (224, 224)).normalised_as(IMAGENET)

    def fits(self) -> bool:
        return self.export.only_vector() is not None and self.own_columns() > 1

    def evidence(self) -> list[str]:
        return [f"it gives {self._output} {shape_text(self.export.outputs[self._output])}"]

    def classes(self) -> int:
        return 1

    def names(self, listed: Listed) -> tuple[str, ...]:
        return ("",)

    def own_columns(self) -> int:
        return int(self.export.outputs[self._output][0].size)

    def write_tail(self, tail: Tail) -> Value:
        """The values are scaled to about 1 each, which suits the checks. The step scales again."""
        g, tail.candidates = tail.graph, 1
        vector = g.op("Reshape", tail.output(self._output), [0, 1, -1])
        length = g.op("Sqrt", g.reduce_sum(g.op("Mul", vector, vector), 2))
        scale = g.op("Div", math.sqrt(self.own_columns()), g.op("Max", length, _LEAST_LENGTH))
        zeros = g.op("Mul", length, 0.0)
        row = write_rows(tail, None, g.op("Add", zeros, 1.0), zeros)
        return g.concat(row, g.op("Mul", vector, g.unsqueeze(scale, 2)))

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        vector = outputs[self._output][0].reshape(1, -1)
        scale = math.sqrt(vector.size) / max(float(np.linalg.norm(vector)), _LEAST_LENGTH)
        return np.hstack([rows_of(0, np.ones(1), 0), vector * scale])

    @property
    def _output(self) -> str:
        return str(self.export.only_vector())
