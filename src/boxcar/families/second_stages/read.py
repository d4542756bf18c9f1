"""A text reader: scores for each character, at steps along a line or in a fixed row of slots.

An output's shape does not say how it is decoded. `Reader.forms` lists the ways that it could be,
and `reader_trial.py` chooses among them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.errors import ModelError, about_setting
from boxcar.core.second_stage import Decoding, Head
from boxcar.families import rows
from boxcar.families.export import Export, are_fractions
from boxcar.families.second_stages.dictionaries import Dictionary
from boxcar.families.second_stages.kind import (
    Kind,
    are_probabilities,
    rows_of,
    sides_of,
    write_rows,
)
from boxcar.families.tail import MAX_CANDIDATES, Tail
from boxcar.families.usual_recipes import PADDLE_OCR

Axes = Literal["BTC", "BCT", "TBC", "BT"]
"""The order of the batch, the steps and the classes. With no C, the graph has picked the class."""

_DECODINGS = {
    "ctc": "it is decoded as CTC",
    "slots": "each step is a slot for one character",
    "attention": "each step is one character, up to an end mark",
}


class Form(NamedTuple):
    """One way to decode a reader's output."""

    axes: Axes
    names: tuple[str, ...]
    blank: int | None
    """The class that is no character: CTC's blank, a slot's padding or the end mark."""
    decoding: Decoding


class Reader(Kind):
    """A head that reads text. Each character becomes one row, whose box is its place in the line.

    A new instance has no `form`, and can only list its `forms()`. `reader_trial.py` tries a copy
    in each of them, made by `in_form`, and keeps the copy that reads best.
    """

    name = "read"
    usual = PADDLE_OCR
    form: Form
    is_tested = False
    """Whether it has read drawn texts in this form."""

    @classmethod
    def outputs_in(cls, export: Export) -> list[str]:
        """Its tables, or else its lists of class ids, or else what may be a flattened table."""
        axes = {name: len(sides_of(each, export.batch)) for name, each in export.outputs.items()}
        vectors, tables = ([name for name in axes if axes[name] == count] for count in (1, 2))
        return tables or [name for name in vectors if name in export.integer_outputs] or vectors

    @property
    def dictionary(self) -> Dictionary:
        assert self.settings.dictionary is not None
        return self.settings.dictionary

    def forms(self) -> list[Form]:
        """The ways to decode it that its characters fit, the most usual first."""
        decodings = [self.settings.decoding] if self.settings.decoding else get_args(Decoding)
        forms = [
            Form(axes, names, blank, decoding)
            for decoding in decodings
            for listed in _versions_of(self.dictionary.characters)
            for axes, classes in self._tables(len(listed))
            for names, blank in _with_blank(listed, classes, self._most_common(axes, classes))
            if blank is not None or decoding == "slots"
        ]
        if not forms:
            with about_setting("labels"):
                raise ModelError(self._count_error())
        return list(dict.fromkeys(forms))

    def in_form(self, form: Form) -> Reader:
        reader = copy(self)
        reader.form = form
        return reader

    def evidence(self) -> list[str]:
        kind = "probabilities" if self._has_probabilities() else "logits"
        gives = "ids" if self.form.axes == "BT" else kind
        decoding = _DECODINGS[self.form.decoding]
        if self.form.blank is not None:
            decoding += f", and class {self.form.blank} is blank"
        return [f"it gives {gives} for {self.classes()} classes at {self.rows()} steps", decoding]

    def classes(self) -> int:
        return len(self.form.names)

    def rows(self) -> int:
        return len(self._table_of(self.trial, self.form.axes, self.classes()))

    def names(self) -> tuple[str, ...]:
        return self.form.names

    def head(self, first_class: int) -> Head:
        steps = self.rows() if self.form.decoding == "ctc" else 0
        return replace(super().head(first_class), ctc_steps=steps)

    def write_tail(self, tail: Tail) -> Value:
        g, (_, _, blank, decoding) = tail.graph, self.form
        ids, scores = self._write_best(tail)

        def unless_equal(other: Value | float) -> Value:
            """0 at the steps whose id equals this, and 1 at the others."""
            return g.op("Min", g.op("Abs", g.op("Sub", ids, other)), 1.0)

        if blank is not None:
            scores = g.op("Mul", scores, unless_equal(float(blank)))
            if decoding == "ctc":  # a character counts once for each run of steps
                before = g.op("Pad", g.slice(ids, 0, -1), [0, 1, 0, 0], float(blank))
                scores = g.op("Mul", scores, unless_equal(before))
            elif decoding == "attention":
                ends = g.op("CumSum", g.op("Sub", 1.0, unless_equal(float(blank))), 1)
                scores = g.op("Mul", scores, g.op("Sub", 1.0, g.op("Min", ends, 1.0)))
        count = self.rows()
        if tail.rectangular:
            count = min(
                MAX_CANDIDATES, math.ceil((count + 2) * PADDLE_OCR.longest / self.export.width)
            )
        best, places = tail.best(scores, count, may_be_fewer=tail.rectangular)
        tail.best_scores = None
        return write_rows(tail, places, best, g.op("GatherElements", ids, places, axis=1))

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        ids, scores = self.best_at_each_step(outputs)
        return rows_of(np.arange(len(ids)), scores * self.characters_among(ids), ids)

    def best_at_each_step(self, outputs: Mapping[str, Array]) -> tuple[Array, Array]:
        """The first image's class ids and their scores."""
        table = self._table_of(outputs[self.output], self.form.axes, self.classes())
        if self.form.axes == "BT":
            ids, own = table.astype(int).clip(0, self.classes() - 1), self._scores_output
            return ids, outputs[own][0].ravel() if own else np.ones(len(ids))
        table = table if self._has_probabilities() else rows.softmax(table)
        return table.argmax(axis=1), table.max(axis=1)

    def characters_among(self, ids: Array) -> Array:
        """Which steps add a character to the text."""
        counts = ids != self.form.blank
        if self.form.decoding == "ctc":
            return np.asarray(counts & (ids != np.append(-1, ids[:-1])))
        return np.asarray(counts.cumprod() > 0 if self.form.decoding == "attention" else counts)

    def _write_best(self, tail: Tail) -> tuple[Value, Value]:
        """Writes `best_at_each_step` as operators, for a batch."""
        g, axes, last = tail.graph, self.form.axes, float(self.classes() - 1)
        lengths = {"B": tail.batch, "T": g.constant([-1]), "C": g.constant([self.classes()])}
        shape = g.concat(*(lengths[axis] for axis in axes))
        table = tail.output(self.output)
        if self.trial.ndim != len(axes):
            table = g.op("Reshape", table, shape)
        if axes == "BT":
            ids, own = g.op("Min", g.op("Max", table, 0.0), last), self._scores_output
            ones = g.op("Add", g.op("Mul", ids, 0.0), 1.0)
            return ids, g.op("Reshape", tail.output(own), shape) if own else ones
        table = g.op("Transpose", table, perm=[axes.index(axis) for axis in "BTC"])
        table = table if self._has_probabilities() else g.op("Softmax", table, axis=2)
        scores = g.reduce("Max", table, 2)
        # This is ArgMax, which in OpenVINO would take a tenth of the whole reader's time.
        is_best = g.to_float(g.op("Equal", table, g.unsqueeze(scores, 2)))
        from_the_end = g.op("Mul", is_best, np.arange(last, -1, -1, np.float32))
        return g.op("Sub", last, g.reduce("Max", from_the_end, 2)), scores

    def _tables(self, listed: int) -> list[tuple[Axes, int]]:
        """Each order of axes that the output may have, with its number of classes."""
        shape, batch = self.trial.shape, self.export.batch
        sides, counts = sides_of(self.trial, batch), (listed + 2, listed + 1, listed)
        if len(sides) == 2:
            steps_first = len(shape) == 3 and shape[1] == batch != shape[0]
            return [("TBC", sides[1])] if steps_first else [("BTC", sides[1]), ("BCT", sides[0])]
        if self.output in self.export.integer_outputs:
            return [("BT", count) for count in counts[1:] if self.trial.max() < count]
        return [("BTC", n) for n in counts if n > 1 and sides[0] > n and sides[0] % n == 0]

    def _table_of(self, values: Array, axes: Axes, classes: int) -> Array:
        """The first image's [steps, classes], or its ids."""
        lengths = {"B": self.export.batch, "T": -1, "C": classes}
        table = values.reshape([lengths[axis] for axis in axes])
        return np.asarray(table.transpose([axes.index(a) for a in "BTC" if a in axes])[0])

    def _most_common(self, axes: Axes, classes: int) -> int:
        """The class of most steps in the trial picture, which holds no text."""
        table = self._table_of(self.trial, axes, classes)
        ids = table.astype(int).clip(0) if axes == "BT" else table.argmax(axis=1)
        return int(np.bincount(ids).argmax())

    def _has_probabilities(self) -> bool:
        return are_probabilities(self._table_of(self.trial, self.form.axes, self.classes()))

    @cached_property
    def _scores_output(self) -> str | None:
        """The name of the output that holds the scores of a list of class ids, if any does."""
        others = self.export.outputs.keys() - self.export.integer_outputs
        alike = (n for n in sorted(others) if self.export.outputs[n].shape == self.trial.shape)
        return next((name for name in alike if are_fractions(self.export.outputs[name])), None)

    def _count_error(self) -> str:
        sides, dictionary = sides_of(self.trial, self.export.batch), self.dictionary
        has = f"it has {max(sides)} classes, with its blank"
        if len(sides) == 1:
            has = f"its output of {sides[0]} values is no table of its characters"
        elif are_probabilities(self.trial):
            has = f"it has {sides[1]} classes, with its blank"
        return (
            f"{has}, but {len(dictionary.characters)} are listed in {dictionary.source}. "
            "Give as --labels the characters that it was trained with."
        )


def _versions_of(listed: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The list with and without its empty lines, which may be classes or only left over."""
    end = max((index + 1 for index, each in enumerate(listed) if each), default=0)
    versions = [listed[:end], listed, tuple(filter(None, listed))]
    if set(listed[1::2]) in ({","}, {" "}):  # one string, with a separator
        versions.insert(0, listed[::2])
    return list(dict.fromkeys(versions))


def _with_blank(
    listed: tuple[str, ...], classes: int, most_common: int
) -> Iterator[tuple[tuple[str, ...], int | None]]:
    """The names of all the classes, and which is blank, for each way that this list may fit."""
    if len(listed) in (classes - 2, classes - 1):
        spaced = (*listed, " ")[: classes - 1]  # PaddleOCR adds a space that is not listed
        yield ("", *spaced), 0
        yield (*spaced, ""), classes - 1
    if len(listed) == classes - 1:  # the list has a mark for the blank, and lacks the space
        yield ("", *listed[1:], " "), 0
    if len(listed) == classes:
        yield listed, None
        for blank in dict.fromkeys([0, classes - 1, most_common]):
            yield (*listed[:blank], "", *listed[blank + 1 :]), blank
