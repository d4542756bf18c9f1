"""One attribute of a tracked object, as its readings come in."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from boxcar.core.attributes import Attribute
from boxcar.core.second_stage import LABEL_SEPARATOR, SecondStage
from boxcar.steps.stage_values import unit_length

LARGER = 1.25
"""From this ratio of sizes on, a view shows more than another."""
_LASTING_SECONDS, _LASTING_IF_POORER = 0.9, 2.9  # just under one reading a second, and three
_REMEMBERED, _VECTORS = 6, 3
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
    """A text without what readers waver over: case, spaces and signs. A decimal point stays."""
    return re.sub(r"(?!(?<=\d)[.,]\d)[\W_]", "", text).casefold() or text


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
    def wants_second_reading(self) -> bool:
        return len(self._dissent) == 1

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

    def doubt(self) -> None:
        """Call when the object was out of sight, as another may have taken its place."""

    def _identity_of(self, reading: Reading) -> object:
        return frozenset(reading.text.split(LABEL_SEPARATOR))

    def _better_of_equals(self, reading: Reading) -> Reading:
        return reading

    def _seconds_to_win(self, reading: Reading) -> float:
        """How long readings like this one must last to replace the value."""
        shows_more = reading.size >= LARGER * self.current.size and reading.text
        return 0 if shows_more and not self._is_confirmed else _LASTING_SECONDS


class Text(Value):
    """A text. A blurred or partly hidden view does not replace a clear one."""

    _was_away = False

    def add(self, reading: Reading) -> None:
        own, current = letters_of(reading.text), letters_of(self.current.text)
        is_fragment = own in current and len(own) < len(current) - 1
        is_guess = reading.score < _LEGIBLE and self.current.score >= _LEGIBLE
        if not (is_fragment or is_guess):
            super().add(reading)
            self._was_away = False

    def doubt(self) -> None:
        self._was_away = True

    def _identity_of(self, reading: Reading) -> object:
        return letters_of(reading.text)

    def _better_of_equals(self, reading: Reading) -> Reading:
        return max(reading, self.current, key=lambda each: each.clarity)

    def _seconds_to_win(self, reading: Reading) -> float:
        current = self.current
        gain = reading.clarity / max(current.clarity, 1e-9)
        is_weak = not self._is_confirmed or current.score < _LEGIBLE <= reading.score
        texts = letters_of(reading.text), letters_of(current.text)
        if SequenceMatcher(None, *texts).ratio() < _SIMILAR:  # it is another text
            wins = (is_weak and gain > 1) or (self._was_away and reading.score >= _LEGIBLE)
            return 0 if wins else _LASTING_SECONDS
        if gain > (1 if is_weak else LARGER):  # it corrects the text
            return 0
        return _LASTING_SECONDS if gain >= _NEARLY else _LASTING_IF_POORER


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

    def _identity_of(self, reading: Reading) -> object:
        return None
