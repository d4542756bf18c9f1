"""The value of a tracked object's attribute, smoothed over the second stage's readings."""

from __future__ import annotations

import math
import re
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from boxcar.core.attributes import Attribute
from boxcar.core.second_stage import LABEL_SEPARATOR, SecondStage
from boxcar.steps.stage_values import unit_length

LARGER_VIEW_RATIO = 1.25
"""A view of an object counts as better than another if it is this many times as large."""
# For how many seconds readings must disagree with a value to replace it. Each is just under a whole
# number, so that readings which come once a second reach it.
_SECONDS_TO_REPLACE = 0.9
_SECONDS_IF_LESS_CLEAR = 2.9
_SECONDS_IF_FRAGMENT = 9.9
_SECONDS_IF_UNVERIFIED = 0.2
_MAX_UNVERIFIED_SECONDS = 1.9
_MAX_DISAGREEING, _MAX_VECTORS = 16, 3
_MIN_LEGIBLE_SCORE = 0.8  # under this, a reader is guessing
_SCORE_POWER = 4  # a reader is still 0.9 sure of a text with one wrong character
_NEARLY_AS_CLEAR, _MIN_SIMILARITY = 0.9, 0.5


class Reading(NamedTuple):
    """What a second stage gave for one object in one frame."""

    attribute: Attribute
    """The value and its score, as one row."""
    seconds: float
    size: float
    """The object's size in this view."""

    @property
    def text(self) -> str:
        return str(self.attribute.values[0])

    @property
    def score(self) -> float:
        return 0 if self.attribute.scores is None else float(self.attribute.scores[0])

    @property
    def clarity(self) -> float:
        """How much to trust this reading: a larger view and a higher score are better."""
        return self.size * self.score**_SCORE_POWER


def value_of(stage: SecondStage, first: Reading) -> Value:
    """Makes the kind of value that suits this stage, from its first reading."""
    if first.attribute.scores is None:
        return Vector(first, is_embedding=stage.task == "embed")
    return Text(first) if stage.task == "read" else Value(first)


def letters_of(text: str) -> str:
    """Returns a text without what readers often get wrong: case, spaces and punctuation.

    A number keeps its minus sign and its decimal mark.
    """
    return re.sub(r"(?!(?<=\d)[.,]\d|^-\d+[.,]?\d*$)[\W_]", "", text).casefold() or text


class Value:
    """A class, or a set of classes. It changes only once readings have disagreed for a while."""

    def __init__(self, first: Reading) -> None:
        self.current = first
        self._is_confirmed = False
        self._disagreeing: list[Reading] = []
        """The readings since the last one that agreed."""

    @property
    def identity(self) -> object:
        """The value in the form that is compared to decide whether it has changed."""
        return self._identity_of(self.current)

    @property
    def recheck_after(self) -> float:
        """The seconds after which to take another reading, sooner than usual. Infinite if none."""
        return 1 if len(self._disagreeing) == 1 else math.inf

    def add(self, reading: Reading) -> None:
        identity = self._identity_of(reading)
        if identity == self.identity:
            self.current, self._is_confirmed = self._better_of_equals(reading), True
            self._disagreeing = []
            return
        self._disagreeing = [*self._disagreeing, reading][-_MAX_DISAGREEING:]
        first = next(each for each in self._disagreeing if self._identity_of(each) == identity)
        if reading.seconds - first.seconds >= self._seconds_to_replace(reading):
            self.current, self._is_confirmed, self._disagreeing = reading, first is not reading, []

    def mark_unverified(self, seconds: float) -> None:
        """Called when the object is back in sight, as another object may have taken its track."""

    def _identity_of(self, reading: Reading) -> object:
        return frozenset(reading.text.split(LABEL_SEPARATOR))

    def _better_of_equals(self, reading: Reading) -> Reading:
        return reading

    def _seconds_to_replace(self, reading: Reading) -> float:
        """How long readings like this one must last to replace the value."""
        shows_more = reading.size >= LARGER_VIEW_RATIO * self.current.size and reading.text
        return 0 if shows_more and not self._is_confirmed else _SECONDS_TO_REPLACE


class Text(Value):
    """A text that is read from the object. A hidden or blurred view does not replace a clear one.

    When its object comes back into sight, the text is unverified. It is then replaced, unless a
    reading confirms it within two seconds.
    """

    _unverified_since: float | None = None

    @property
    def recheck_after(self) -> float:
        if self._unverified_since is None:
            return super().recheck_after
        return _SECONDS_IF_UNVERIFIED if len(self._disagreeing) == 1 else 1

    def add(self, reading: Reading) -> None:
        since = self._unverified_since
        is_legible = reading.score >= _MIN_LEGIBLE_SCORE
        if since is not None and reading.seconds - since >= _MAX_UNVERIFIED_SECONDS:
            self.current, self._is_confirmed = reading, False
        elif is_legible or (reading.text and self.current.score < _MIN_LEGIBLE_SCORE):
            super().add(reading)
        if self._identity_of(reading) == self.identity:
            self._unverified_since, self._disagreeing = None, []

    def mark_unverified(self, seconds: float) -> None:
        if self.current.text and self._unverified_since is None:
            self._unverified_since, self._disagreeing = seconds, []

    def _identity_of(self, reading: Reading) -> object:
        return letters_of(reading.text)

    def _better_of_equals(self, reading: Reading) -> Reading:
        return max(reading, self.current, key=lambda each: each.clarity)

    def _seconds_to_replace(self, reading: Reading) -> float:
        current = self.current
        new, old = letters_of(reading.text), letters_of(current.text)
        if self._unverified_since is not None and new not in old:
            return _SECONDS_IF_UNVERIFIED
        if new in old and len(new) < len(old) - 1:
            return _SECONDS_IF_FRAGMENT
        is_clearer = reading.clarity > current.clarity
        if is_clearer and (not self._is_confirmed or current.score < _MIN_LEGIBLE_SCORE):
            return 0
        if SequenceMatcher(None, new, old).ratio() < _MIN_SIMILARITY:  # it is another text
            return _SECONDS_TO_REPLACE
        is_nearer = reading.size >= LARGER_VIEW_RATIO * current.size
        if is_clearer and is_nearer:
            return 0
        if reading.clarity >= _NEARLY_AS_CLEAR * current.clarity:
            return _SECONDS_TO_REPLACE
        return _SECONDS_IF_LESS_CLEAR


class Vector(Value):
    """An embedding or a regression: the median of the last few readings. It reports no change."""

    def __init__(self, first: Reading, is_embedding: bool) -> None:
        super().__init__(first)
        self._recent, self._is_embedding = [first.attribute.values], is_embedding

    def add(self, reading: Reading) -> None:
        values = reading.attribute.values
        alike = [each for each in self._recent if each.shape == values.shape]
        self._recent = [*alike, values][-_MAX_VECTORS:]
        median = np.median(self._recent, axis=0)
        attribute = Attribute(unit_length(median) if self._is_embedding else median)
        self.current = reading._replace(attribute=attribute)
        # An embedding differs from view to view. A regression that jumps may have changed.
        jumps = not (self._is_embedding or np.allclose(values, median, rtol=0.1))
        self._disagreeing = [*self._disagreeing[-1:], reading] if jumps else []

    def _identity_of(self, reading: Reading) -> object:
        return None
