"""Texts from a reader's own alphabet, drawn as on signs and plates."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boxcar.core.arrays import Pixels

# A is a letter, 1 a digit, and = the character before it again. Slots and CTC differ on those.
_PATTERNS = ("AA1=1AA", "A=111=A", "AA11=A", "A1=1AA=", "AA=11=1", "1=1AAA")
# The ink and the paper. A nearly right pixel scale fails on the faint pair.
_COLOURS = (
    ((20, 20, 20), (235, 235, 235)),
    ((240, 240, 240), (20, 60, 170)),
    ((25, 20, 15), (235, 190, 30)),
    ((75, 75, 75), (140, 140, 140)),
)
_COUNT, _SIZE = 16, 44


class Drawn(NamedTuple):
    """A text and its picture."""

    text: str
    pixels: Pixels


def drawn_texts(characters: Sequence[str], longest: int) -> list[Drawn]:
    """Test texts, always the same for an alphabet. Empty without Latin letters and digits."""
    known = set(characters)
    digits, capitals, small = (
        [each for each in group if each in known and each not in "OIol"]
        for group in (string.digits, string.ascii_uppercase, string.ascii_lowercase)
    )
    pools = {"A": capitals or small or digits, "1": digits or capitals or small}
    if len(pools["A"]) < 2 or len(pools["1"]) < 2:
        return []
    random, drawn = np.random.default_rng(0), []
    cycles = {mark: iter(np.tile(random.permutation(pool), 100)) for mark, pool in pools.items()}
    for number in range(_COUNT):
        text = ""
        for mark in _PATTERNS[number % len(_PATTERNS)][:longest]:
            text += text[-1] if mark == "=" else next(cycles[mark])
        drawn.append(Drawn(text, written(text, *_COLOURS[number % len(_COLOURS)])))
    return drawn


def written(
    text: str, ink: tuple[int, ...] = _COLOURS[0][0], paper: tuple[int, ...] = _COLOURS[0][1]
) -> Pixels:
    font, spacing, margin = ImageFont.load_default(_SIZE), 4, 8
    places = np.cumsum([margin, *(font.getlength(each) + spacing for each in text)])
    picture = Image.new("RGB", (round(places[-1]) + margin, _SIZE + 4), paper)
    for character, left in zip(text, places, strict=False):
        ImageDraw.Draw(picture).text((left, _SIZE - 4), character, ink, font, "ls", stroke_width=1)
    return np.asarray(cv2.GaussianBlur(np.asarray(picture), (0, 0), 0.8), np.uint8)
