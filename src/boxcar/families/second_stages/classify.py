"""A classifier: one score for each class, as logits or as probabilities."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.errors import ModelError
from boxcar.core.second_stage import Head
from boxcar.families import rows
from boxcar.families.export import are_fractions, shape_text
from boxcar.families.family import Recipe
from boxcar.families.second_stages.kind import Kind, are_probabilities, rows_of, write_rows
from boxcar.families.tail import MAX_CANDIDATES, Tail

_BEST = 5  # more than the one that is served, so that a near tie does not fail a check
_LAYERS = ("Gemm", "MatMul", "Add", "Conv")
_MAX_LONE_LOGIT = 12  # a logit past this on every picture would be sure of all of them
_REGRESS = "If it measures something, such as an age, give it the task regress."


class Classifier(Kind):
    name = "classify"
    usual = Recipe("stretch", (224, 224))

    def evidence(self) -> list[str]:
        said = {
            None: "they are probabilities",
            "Softmax": "they are logits, which get a softmax",
            "Sigmoid": "they are logits, which each get a sigmoid",
        }
        together = ["its classes can hold together"] * self._is_multi_label
        return [
            f"it gives {self.output} {shape_text(self.trial)}",
            said[self._activation],
            *together,
        ]

    def classes(self) -> int:
        return self._size if self._is_multi_label else max(2, self._size)

    def rows(self) -> int:
        return min(MAX_CANDIDATES if self._is_multi_label else _BEST, self.classes())

    def head(self, first_class: int) -> Head:
        return replace(super().head(first_class), multi_label=self._is_multi_label)

    def check(self, runs: Iterable[Mapping[str, Array]]) -> None:
        """Refuses an output that is no class, by its config or by its values for a few photos."""
        config, settings = self.export.config, self.settings
        if config.get("problem_type") == "regression":
            raise ModelError(
                "its config.json says that it is a regression. Give it the task regress."
            )
        if settings.multi_label and self._size > 1 and self._is_a_distribution:
            raise ModelError(
                "its scores sum to 1, so only one class can hold. Leave out `multi_label`."
            )
        if self._size > 1 or self._activation is None:
            return
        least = min(float(each[self.output].min()) for each in runs)
        if least > _MAX_LONE_LOGIT and self.export.overrides.verify:
            raise ModelError(
                f"it gives one number, which is {least:.0f} or more for every test photo, so it is "
                f"no class's score. {_REGRESS}"
            )
        if settings.labels is None and not (
            self._is_multi_label or len(config.get("id2label", ())) == 2
        ):
            raise ModelError(
                f"it gives one number, and nothing says that it is a class's score. {_REGRESS} "
                "If it is a logit, name both classes as --labels."
            )

    def write_tail(self, tail: Tail) -> Value:
        g = tail.graph
        scores = g.op("Reshape", tail.output(self.output), [-1, self._size])
        scores = g.op(self._activation, scores) if self._activation else scores
        if self._size < self.classes():  # the score of the second of two classes
            scores = g.concat(g.op("Sub", 1.0, scores), scores)
        tail.candidates = self.rows()
        return write_rows(tail, None, *g.top_k(scores, tail.candidates))

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        scores = outputs[self.output][0].ravel()
        if self._activation:
            scores = rows.softmax(scores) if self._activation == "Softmax" else rows.sigmoid(scores)
        scores = np.append(1 - scores, scores) if self._size < self.classes() else scores
        return rows_of(0, scores, np.arange(len(scores)))

    @property
    def _size(self) -> int:
        return int(self.trial[0].size)

    @cached_property
    def _is_a_distribution(self) -> bool:
        last = self.export.last_operators[self.output]
        # Two logits or two sigmoids can sum to 1 by chance.
        by_chance = last in (*_LAYERS, "Sigmoid", "Concat")
        return last == "Softmax" or (are_probabilities(self.trial[0].ravel()) and not by_chance)

    @cached_property
    def _are_logits(self) -> bool:
        last = self.export.last_operators[self.output]
        if self._size == 1:  # a ReLU may hold a measure at 0
            return last not in ("Sigmoid", "HardSigmoid")
        return last in (*_LAYERS, "Relu") or not are_fractions(self.trial)

    @cached_property
    def _is_multi_label(self) -> bool:
        if self.settings.multi_label is not None:
            return self.settings.multi_label
        if self._are_logits:
            return "multi_label" in str(self.export.config.get("problem_type"))
        return self._size > 1 and not self._is_a_distribution

    @property
    def _activation(self) -> Literal["Softmax", "Sigmoid"] | None:
        if not self._are_logits:
            return None
        return "Sigmoid" if self._size == 1 or self._is_multi_label else "Softmax"
