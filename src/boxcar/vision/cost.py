"""The one rule for how costly an image is to decode.

The ingress queues an image by its cost, and the first step decodes it by its cost. Both must act:
only the ingress can keep costly images from filling Triton, and only the step can keep one that
Triton has from blocking the others. Each reads the header for itself, as a bare Triton has no
ingress.
"""

from enum import Enum, auto
from typing import Literal

Encoding = Literal["jpeg", "raw", "other"]
"""A progressive JPEG counts as "other", because it is held whole however small it comes out."""

_MAX_SMALL_JPEG_BYTES = 2**19
_MAX_SMALL_OTHER_PIXELS = 1_000_000
_MAX_MEDIUM_PIXELS, _MAX_MEDIUM_BYTES = 2_200_000, 8 * 2**20
_MAX_LARGE_PIXELS, _MAX_LARGE_JPEG_PIXELS = 25_000_000, 65_000_000  # as phones take them


class Cost(Enum):
    """How long an image takes to decode on one core."""

    SMALL = auto()
    """Up to about 15 ms."""
    MEDIUM = auto()
    """Up to about 0.1 s."""
    LARGE = auto()
    """Up to about a second."""
    HUGE = auto()
    """Longer, and it may need more memory than there is."""


def cost_of(pixels: int, file_bytes: int, encoding: Encoding) -> Cost:
    """A JPEG takes about 12 ns a byte and 5 ns a pixel, raw pixels 2 ns, and others 16 ns."""
    if pixels > (_MAX_LARGE_JPEG_PIXELS if encoding == "jpeg" else _MAX_LARGE_PIXELS):
        return Cost.HUGE
    if pixels > _MAX_MEDIUM_PIXELS or file_bytes > _MAX_MEDIUM_BYTES:
        return Cost.LARGE
    if encoding == "jpeg" and file_bytes > _MAX_SMALL_JPEG_BYTES:
        return Cost.MEDIUM
    if encoding == "other" and pixels > _MAX_SMALL_OTHER_PIXELS:
        return Cost.MEDIUM
    return Cost.SMALL
