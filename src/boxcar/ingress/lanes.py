"""The lanes of a detector's queue. An image's cost decides which one it waits in."""

import binascii
import io
import re

import imagesize

from boxcar.ingress.checks import Bytes
from boxcar.vision.cost import Cost, cost_of

QUICK, LARGE, HUGE = range(3)
GRACE_SECONDS = (0, 60, 600)
"""For each lane, how much longer than an ordinary image one may take in Triton."""

_LANES = {Cost.SMALL: QUICK, Cost.MEDIUM: QUICK, Cost.LARGE: LARGE, Cost.HUGE: HUGE}
_HEAD_BYTES = 2**17
_BASE64 = re.compile(rb"(?:data:[^,]{0,200},)?(?=[\w+/\\-]{32})")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def lane_of(image: Bytes) -> int:
    """Picks the lane from the image's header. If that cannot be read, the image counts as large."""
    head = _head_of(image)
    width, height = _size_in(head)
    if width < 0:
        return LARGE
    is_jpeg = head.startswith(b"\xff\xd8")
    return _LANES[cost_of(abs(width * height), len(image), "jpeg" if is_jpeg else "other")]


def size_of(image: Bytes) -> tuple[int, int]:
    """The width and height in the image's header. They are not above 0 if it cannot be read."""
    return _size_in(_head_of(image))


def _head_of(image: Bytes) -> bytes:
    head = bytes(image[:_HEAD_BYTES])
    return _decoded(head[start.end() :]) if (start := _BASE64.match(head)) else head


def _size_in(head: bytes) -> tuple[int, int]:
    # The library would parse text as SVG. The first step refuses such a file at once.
    return (0, 0) if head.isascii() else imagesize.get(io.BytesIO(head), exif_rotation=False)


def _decoded(text: bytes) -> bytes:
    """Decodes the start of some base64, which may have JSON's escapes in it."""
    text = text.replace(b"\\n", b"").replace(b"\\r", b"").translate(_URL_SAFE, b"\\\r\n =")
    try:
        return binascii.a2b_base64(text[: len(text) // 4 * 4])
    except binascii.Error:
        return b""
