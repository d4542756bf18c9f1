"""A decoded image, and turning it upright."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from boxcar.core.arrays import Pixels

# EXIF orientation: whether to swap the axes, then whether to mirror x and y.
_TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_FLIP_CODES = {(True, True): -1, (True, False): 1, (False, True): 0}  # OpenCV's


class Picture(NamedTuple):
    """A decoded image. Its pixels may be fewer than the `width` and `height` of the original."""

    pixels: Pixels
    width: int
    height: int
    reduction: int = 1
    left: int = 0
    """With `top`, where the pixels start in the image. A reduced picture is rounded up to whole
    pixels, so it overhangs the right and bottom edges, or the others once mirrored."""
    top: int = 0

    @classmethod
    def of(cls, pixels: Pixels) -> Picture:
        return cls(pixels, pixels.shape[1], pixels.shape[0])

    @property
    def is_shrunk(self) -> bool:
        return self.pixels.shape[1::-1] != (self.width, self.height)

    def whole_pixels(self) -> Pixels:
        """The pixels at the image's own size. It enlarges a frame that its sender had shrunk."""
        if not self.is_shrunk:
            return self.pixels
        return np.asarray(cv2.resize(self.pixels, (self.width, self.height)), np.uint8)

    @property
    def extent(self) -> tuple[int, int]:
        """The width and height that the pixels span, in the image's own."""
        if self.reduction == 1:  # whole, though its sender may have shrunk it
            return self.width, self.height
        return self.pixels.shape[1] * self.reduction, self.pixels.shape[0] * self.reduction

    def upright(self, orientation: int) -> Picture:
        if orientation not in _TURNS:
            return self
        swap, mirror_x, mirror_y = _TURNS[orientation]
        pixels = cv2.transpose(self.pixels) if swap else self.pixels
        if mirror_x or mirror_y:
            pixels = cv2.flip(pixels, _FLIP_CODES[mirror_x, mirror_y])
        width, height = upright_size(self.width, self.height, orientation)
        left = width - pixels.shape[1] * self.reduction if mirror_x else 0
        top = height - pixels.shape[0] * self.reduction if mirror_y else 0
        return Picture(np.asarray(pixels, np.uint8), width, height, self.reduction, left, top)


def upright_size(width: int, height: int, orientation: int) -> tuple[int, int]:
    return (height, width) if 5 <= orientation <= 8 else (width, height)
