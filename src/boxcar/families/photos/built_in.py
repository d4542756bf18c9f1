"""The photos that every check has, whatever the user brings."""

from functools import cache
from importlib.resources import files

import cv2
import numpy as np

from boxcar.core.arrays import Pixels
from boxcar.core.geometry import Resize
from boxcar.core.manifest import Limits
from boxcar.vision.decode import decode
from boxcar.vision.picture import Picture
from boxcar.vision.resize import fit

# A person, a cat and a cup, from scikit-image. All are in the public domain or under CC0.
_NAMES = ("astronaut.png", "chelsea.png", "coffee.png")
_LINES = ("KA 4729 RT", "8513 WXE", "BH 60 DNP")


def photo_files() -> list[bytes]:
    return [files("skimage").joinpath("data").joinpath(name).read_bytes() for name in _NAMES]


@cache
def built_in_photos() -> tuple[Pixels, ...]:
    return tuple(decode(file, Limits()).pixels for file in photo_files())


def pictures_for(resize: Resize) -> tuple[Pixels, ...]:
    """The photos, or lines of text for a model that reads those."""
    return tuple(map(_written, _LINES)) if resize.mode == "line" else built_in_photos()


def _written(text: str) -> Pixels:
    paper = np.full((48, 28 * len(text), 3), 235, np.uint8)
    cv2.putText(paper, text, (8, 37), cv2.FONT_HERSHEY_DUPLEX, 1.2, (20, 20, 20), 2, cv2.LINE_AA)
    return paper


def fitted(photo: Pixels, resize: Resize) -> Pixels:
    return fit(Picture.of(photo), resize)[0]


def stretched(photo: Pixels, width: int, height: int) -> Pixels:
    return fitted(photo, Resize("stretch", width, height))
