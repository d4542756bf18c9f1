"""From a crop to a reader's inputs, and from its candidates to a text.

A crop is always read whole. If it may hold several rows, or a vertical line, it is also read that
way, and the attempt that reads the most characters with confidence wins. A line that is too long
for the input is read in windows that overlap.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from boxcar.core.arrays import Array, Pixels
from boxcar.core.geometry import Resize
from boxcar.core.second_stage import Head
from boxcar.vision.text_rows import rows_of_text, side_by_side

_MAX_SQUEEZE = 1.3
_OVERLAP = 0.35  # of a window
_MAX_WINDOWS = 32
_MIN_VERTICAL_ASPECT = 1.5  # PaddleOCR turns a crop that is this many times as high as it is wide
_MIN_SURE_SCORE = 0.5  # a character that scores less counts against its attempt
_MIN_LEAD = 1.05  # by which another attempt must beat the whole crop
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
# Numbers and Latin words keep their order within such a text.
_RUN = re.compile(r"[a-zA-Z\d](?:[a-zA-Z\d :*./%+-]*[a-zA-Z\d])?|.", re.DOTALL)


class Place(NamedTuple):
    """What part of a crop one input shows."""

    attempt: int = 0
    line: int = 0
    left: float = 0
    """With `right`, its ends along the line, in the input's pixels."""
    right: float = 0


def inputs_of(crop: Pixels, resize: Resize, head: Head) -> list[tuple[Pixels, Place]]:
    """The parts of a crop that the reader is given. The first is the crop, or its start."""
    attempts = [[crop]]
    if head.ctc_steps and (rows := rows_of_text(crop)):
        attempts.append(rows if resize.mode == "line" else [side_by_side(rows)])
    if (
        head.ctc_steps
        and resize.mode == "line"
        and len(crop) >= _MIN_VERTICAL_ASPECT * crop.shape[1]
    ):
        attempts += [[np.ascontiguousarray(np.rot90(crop, turns))] for turns in (1, -1)]
    return [
        (pixels, Place(attempt, line, left, right))
        for attempt, lines in enumerate(attempts)
        for line, whole in enumerate(lines)
        for pixels, left, right in _windows_of(whole, resize, head)
    ]


def text_of(
    answers: Sequence[tuple[Array, Place]], resize: Resize, head: Head, labels: Sequence[str]
) -> tuple[str, float]:
    """A crop's text and the mean score of its characters, from the candidates of its inputs."""
    attempts = []
    for _, own in groupby(answers, lambda answer: answer[1].attempt):
        lines = [list(line) for _, line in groupby(own, lambda answer: answer[1].line)]
        attempts.append([_characters_in(line, resize, head) for line in lines])
    totals = [
        sum(float((line[:, 4] - _MIN_SURE_SCORE).sum()) for line in each) for each in attempts
    ]
    totals[0] = max(0, totals[0]) * _MIN_LEAD
    best = attempts[int(np.argmax(totals))]
    texts = (in_reading_order("".join(labels[int(n)] for n in line[:, 5])) for line in best)
    text = " ".join(filter(None, map(str.strip, texts)))
    return text, float(np.vstack(best)[:, 4].mean()) if text else 0


def _windows_of(line: Pixels, resize: Resize, head: Head) -> list[tuple[Pixels, float, float]]:
    scale = resize.height / len(line)
    length, widest = line.shape[1] * scale, resize.longest if resize.rectangular else resize.width
    if not head.ctc_steps or resize.mode != "line" or length <= _MAX_SQUEEZE * widest:
        return [(line, 0, length)]
    count = math.ceil((length - widest) / (widest * (1 - _OVERLAP))) + 1
    if count > _MAX_WINDOWS:  # no text is so long
        return [(line, 0, length)]
    span = max(1, int(widest / scale))
    starts = np.linspace(0, line.shape[1] - span, count).round().astype(int)
    return [(line[:, x : x + span], x * scale, (x + span) * scale) for x in starts]


def _characters_in(windows: Sequence[tuple[Array, Place]], resize: Resize, head: Head) -> Array:
    """One line's rows of candidates, from the left. Their first column is the place on the line."""
    line, end = np.zeros((0, 6)), 0.0
    for candidates, place in windows:
        rows = head.rows_in(candidates)[:, :6]
        rows = rows[np.argsort(rows[:, 0])]
        rows[:, 0] = place.left + (rows[:, 0] + 0.5) * resize.width / max(1, head.ctc_steps)
        seam = _seam(np.append(line[:, 0], rows[:, 0]), place.left, end) if end else 0
        line, end = np.vstack([line[line[:, 0] < seam], rows[rows[:, 0] >= seam]]), place.right
    return line


def _seam(places: Array, start: float, end: float) -> float:
    """Where to pass from one window to the next: the widest gap in the middle of their overlap."""
    low, high = start + (end - start) / 4, end - (end - start) / 4
    edges = np.sort([low, high, *places[(places > low) & (places < high)]])
    widest = int(np.diff(edges).argmax())
    return float(edges[widest : widest + 2].mean())


def in_reading_order(text: str) -> str:
    """A reader goes from the left, so a text in Arabic or Hebrew comes out backwards."""
    return "".join(_RUN.findall(text)[::-1]) if _RIGHT_TO_LEFT.search(text) else text
