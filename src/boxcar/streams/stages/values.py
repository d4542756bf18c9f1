"""One attribute of a tracked object, as its readings come in."""

from __future__ import annotations

import math
import re
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from boxcar.core.attributes import Attribute
from boxcar.core.second_stage import LABEL_SEPARATOR, SecondStage
from boxcar.steps.stage_values import unit_length

LARGER = 1.25
"""From this ratio of sizes on, a view shows more than another."""
# How long other readings must last to replace a value: just under a whole number of seconds.
_LASTING, _LASTING_IF_POORER, _LASTING_IF_FRAGMENT, _LASTING_DOUBT = 0.9, 2.9, 9.9, 1.9
_SOON = 0.2  # seconds, after the object was out of sight
_REMEMBERED, _VECTORS = 16, 3
_LEGIBLE = 0.8  # the score under which a reader is guessing
_SCORE_POWER = 4  # a reader is still 0.9 sure of a text with one wrong character
_NEARLY, _SIMILAR = 0.9, 0.5


class Reading(NamedTuple):
    said: Attribute
    """One row."""
    seconds: float
    size: float
    """The object's size in this view."""

    @property
    def text(self) -> str:
        return str(self.said.values[0])

    @property
    def score(self) -> float:
        return 0 if self.said.scores is None else float(self.said.scores[0])

    @property
    def clarity(self) -> float:
        return self.size * self.score**_SCORE_POWER


def value_of(stage: SecondStage, first: Reading) -> Value:
    if first.said.scores is None:
        return Vector(first, is_embedding=stage.task == "embed")
    return Text(first) if stage.task == "read" else Value(first)


def letters_of(text: str) -> str:
    """A text without what readers waver over: case, spaces and signs. A number's own signs stay."""
    return re.sub(r"(?!(?<=\d)[.,]\d|^-\d+[.,]?\d*$)[\W_]", "", text).casefold() or text


class Value:
    """A class, or a set of them. It changes once readings have said something else for a while."""

    def __init__(self, first: Reading) -> None:
        self.current = first
        self._is_confirmed = False
        self._dissent: list[Reading] = []
        """The readings since the last one that agreed."""

    @property
    def identity(self) -> object:
        """What differs when the value has changed."""
        return self._identity_of(self.current)

    @property
    def recheck_after(self) -> float:
        """The seconds after which another reading is wanted, whatever the usual rate."""
        return 1 if len(self._dissent) == 1 else math.inf

    def add(self, reading: Reading) -> None:
        identity = self._identity_of(reading)
        if identity == self.identity:
            self.current, self._is_confirmed = self._better_of_equals(reading), True
            self._dissent = []
            return
        self._dissent = [*self._dissent, reading][-_REMEMBERED:]
        first = next(each for each in self._dissent if self._identity_of(each) == identity)
        if reading.seconds - first.seconds >= self._seconds_to_win(reading):
            self.current, self._is_confirmed, self._dissent = reading, first is not reading, []

    def doubt(self, seconds: float) -> None:
        """Call when the object was out of sight, as another may have taken its place."""

    def _identity_of(self, reading: Reading) -> object:
        return frozenset(reading.text.split(LABEL_SEPARATOR))

    def _better_of_equals(self, reading: Reading) -> Reading:
        return reading

    def _seconds_to_win(self, reading: Reading) -> float:
        """How long readings like this one must last to replace the value."""
        shows_more = reading.size >= LARGER * self.current.size and reading.text
        return 0 if shows_more and not self._is_confirmed else _LASTING


class Text(Value):
    """A text. A view that is hidden or blurred does not replace a clear one.

    After its object was out of sight the text is in doubt, and goes unless a reading confirms it.
    """

    _doubted_since: float | None = None

    @property
    def recheck_after(self) -> float:
        if self._doubted_since is None:
            return super().recheck_after
        return _SOON if len(self._dissent) == 1 else 1

    def add(self, reading: Reading) -> None:
        if (
            self._doubted_since is not None
            and reading.seconds - self._doubted_since >= _LASTING_DOUBT
        ):
            self.current, self._is_confirmed = reading, False
        elif reading.score >= _LEGIBLE or (reading.text and self.current.score < _LEGIBLE):
            super().add(reading)
        if self._identity_of(reading) == self.identity:
            self._doubted_since, self._dissent = None, []

    def doubt(self, seconds: float) -> None:
        if self.current.text and self._doubted_since is None:
            self._doubted_since, self._dissent = seconds, []

    def _identity_of(self, reading: Reading) -> object:
        return letters_of(reading.text)

    def _better_of_equals(self, reading: Reading) -> Reading:
        return max(reading, self.current, key=lambda each: each.clarity)

    def _seconds_to_win(self, reading: Reading) -> float:
        current = self.current
        new, old = letters_of(reading.text), letters_of(current.text)
        if self._doubted_since is not None and new not in old:
            return _SOON
        if new in old and len(new) < len(old) - 1:
            return _LASTING_IF_FRAGMENT
        is_clearer = reading.clarity > current.clarity
        if is_clearer and (not self._is_confirmed or current.score < _LEGIBLE):
            return 0
        if SequenceMatcher(None, new, old).ratio() < _SIMILAR:  # it is another text
            return _LASTING
        if is_clearer and reading.size >= LARGER * current.size:  # a nearer view corrects it
            return 0
        return _LASTING if reading.clarity >= _NEARLY * current.clarity else _LASTING_IF_POORER


class Vector(Value):
    """An embedding or a regression: the median of the last few readings. It reports no change."""

    def __init__(self, first: Reading, is_embedding: bool) -> None:
        super().__init__(first)
        self._recent, self._is_embedding = [first.said.values], is_embedding

    def add(self, reading: Reading) -> None:
        values = reading.said.values
        alike = [each for each in self._recent if each.shape == values.shape]
        self._recent = [*alike, values][-_VECTORS:]
        median = np.median(self._recent, axis=0)
        said = Attribute(unit_length(median) if self._is_embedding else median)
        self.current = reading._replace(said=said)
        # An embedding differs from view to view. A measure that jumps may have changed.
        jumps = not (self._is_embedding or np.allclose(values, median, rtol=0.1))
        self._dissent = [*self._dissent[-1:], reading] if jumps else []

    def _identity_of(self, reading: Reading) -> object:
        return None
