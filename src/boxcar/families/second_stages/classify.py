"""A classifier: one score for each class, as logits or as probabilities."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.errors import ModelError, about_setting
from boxcar.core.second_stage import Head
from boxcar.families import rows
from boxcar.families.export import are_fractions, shape_text
from boxcar.families.family import Recipe
from boxcar.families.second_stages.kind import Kind, are_probabilities, rows_of, write_rows
from boxcar.families.tail import MAX_CANDIDATES, Tail

_TOP_CLASSES = 5  # more than the one that is served, so that a near tie does not fail a check
_LAYERS = ("Gemm", "MatMul", "Conv", "Relu")
_SQUASHING = ("Sigmoid", "HardSigmoid", "Softmax")
_MAX_LONE_LOGIT = 12  # no classifier is this sure of every test photo
_REGRESS = "If it measures something, such as an age, give it the task regress."


class Classifier(Kind):
    """A head that scores classes. Call `infer_activation` before any other method."""

    name = "classify"
    usual = Recipe("stretch", (224, 224))
    _is_multi_label: bool
    _activation: Literal["Softmax", "Sigmoid"] | None

    def infer_activation(self, runs: Iterable[Mapping[str, Array]]) -> None:
        """Works out from a few photos' outputs whether it gives logits, and is multi-label."""
        values = np.array([self.first_in(each) for each in (self.export.outputs, *runs)])
        last, multi_label = self.export.last_operators[self.output], self.settings.multi_label
        # A layer's bias is an Add, and so is a mean of probabilities.
        from_a_layer = last in _LAYERS or (last == "Add" and self._size == 1)
        are_logits = from_a_layer or not are_fractions(values)
        sum_to_one = (
            not (are_logits or last == "Sigmoid") and self._size > 1 and are_probabilities(values)
        )
        if multi_label and sum_to_one:
            with about_setting("multi_label"):
                raise ModelError(
                    "its scores sum to 1, so only one class can hold. Leave out --multi-label."
                )
        if multi_label is None and isinstance(self.settings.labels, tuple) and self._size == 1:
            multi_label = len(self.settings.labels) == 1
        if multi_label is None and are_logits:
            multi_label = "multi_label" in str(self.export.config.get("problem_type"))
        if multi_label is None:
            multi_label = self._size > 1 and not sum_to_one
        self._is_multi_label = multi_label
        self._activation = None
        if are_logits:
            self._activation = "Sigmoid" if self._size == 1 or self._is_multi_label else "Softmax"
        self._refuse_a_regression(values, is_squashed=last in _SQUASHING)

    def evidence(self) -> list[str]:
        said = {
            None: "they are probabilities",
            "Softmax": "they are logits, which get a softmax",
            "Sigmoid": "they are logits, which each get a sigmoid",
        }
        lines = [f"it gives {self.output} {shape_text(self.trial)}", said[self._activation]]
        if self._is_multi_label:
            lines.append("its classes can hold together")
        return lines

    def classes(self) -> int:
        return self._size if self._is_multi_label else max(2, self._size)

    def rows(self) -> int:
        return min(MAX_CANDIDATES if self._is_multi_label else _TOP_CLASSES, self.classes())

    def head(self, first_class: int) -> Head:
        return replace(super().head(first_class), multi_label=self._is_multi_label)

    def write_tail(self, tail: Tail) -> Value:
        g = tail.graph
        scores = g.op("Reshape", tail.output(self.output), [-1, self._size])
        scores = g.op(self._activation, scores) if self._activation else scores
        if self._size < self.classes():  # the score of the second of two classes
            scores = g.concat(g.op("Sub", 1.0, scores), scores)
        tail.candidates = self.rows()
        return write_rows(tail, None, *g.top_k(scores, tail.candidates))

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        scores = self.first_in(outputs)
        if self._activation:
            scores = rows.softmax(scores) if self._activation == "Softmax" else rows.sigmoid(scores)
        scores = np.append(1 - scores, scores) if self._size < self.classes() else scores
        return rows_of(0, scores, np.arange(len(scores)))

    @property
    def _size(self) -> int:
        return len(self.first_in(self.export.outputs))

    def _refuse_a_regression(self, values: Array, is_squashed: bool) -> None:
        config = self.export.config
        if config.get("problem_type") == "regression":
            raise ModelError(
                "its config.json says that it is a regression. Give it the task regress."
            )
        if self._size > 1 or is_squashed:
            return
        if values.min() > _MAX_LONE_LOGIT and self.export.overrides.verify:
            raise ModelError(
                f"it gives one number, which is {values.min():.0f} or more for every test photo, "
                f"so it is no class's score. {_REGRESS}"
            )
        is_named = self.settings.labels is not None or len(config.get("id2label", ())) == 2
        if not (is_named or self._is_multi_label):
            raise ModelError(
                f"it gives one number, and nothing says that it is a class's score. {_REGRESS} "
                "If it is a score, name both classes as --labels."
            )
