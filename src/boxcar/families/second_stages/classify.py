"""A classifier: one score for each class, as logits or as probabilities."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Literal

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families import rows
from boxcar.families.export import shape_text
from boxcar.families.family import Recipe
from boxcar.families.second_stages.kind import Kind, are_probabilities, rows_of, write_rows
from boxcar.families.tail import Tail

_BEST = 5  # more than the one that is served, so that a near tie does not fail a check


class Classifier(Kind):
    name = "classify"
    usual = Recipe("stretch", (224, 224))

    def fits(self) -> bool:
        return self.export.only_vector() is not None

    def evidence(self) -> list[str]:
        said = {
            None: "they are probabilities",
            "Softmax": "they are logits, which get a softmax",
            "Sigmoid": "they are logits, which each get a sigmoid",
        }
        return [f"it gives {shape_text(self._trial)}", said[self._activation]]

    def classes(self) -> int:
        return max(2, self._trial[0].size)

    def write_tail(self, tail: Tail) -> Value:
        g = tail.graph
        scores = g.op("Reshape", tail.output(self._output), [0, -1])
        scores = g.op(self._activation, scores) if self._activation else scores
        if self._trial[0].size == 1:  # the score of the second of two classes
            scores = g.concat(g.op("Sub", 1.0, scores), scores)
        tail.candidates = min(_BEST, self.classes())
        return write_rows(tail, None, *g.top_k(scores, tail.candidates))

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        scores = outputs[self._output][0].ravel()
        if self._activation:
            scores = rows.softmax(scores) if self._activation == "Softmax" else rows.sigmoid(scores)
        scores = np.append(1 - scores, scores) if len(scores) == 1 else scores
        return rows_of(0, scores, np.arange(len(scores)))

    @property
    def _output(self) -> str:
        return str(self.export.only_vector())

    @property
    def _trial(self) -> Array:
        return self.export.outputs[self._output]

    @cached_property
    def _activation(self) -> Literal["Softmax", "Sigmoid"] | None:
        values = self._trial[0].ravel()
        if self.export.last_operators[self._output] in ("Softmax", "Sigmoid"):
            return None
        if len(values) == 1 or "multi_label" in str(self.export.config.get("problem_type")):
            return "Sigmoid"
        # Two logits can sum to 1 by chance, but then a layer made them.
        from_a_layer = self.export.last_operators[self._output] in ("Gemm", "MatMul", "Add", "Conv")
        return None if are_probabilities(values) and not from_a_layer else "Softmax"
