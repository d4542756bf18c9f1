"""The forms in which Python callers hold an image: a path, a file's bytes, an array or PIL's."""

import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from boxcar.core.arrays import Array, Pixels
from boxcar.core.errors import RequestError, needs_extra, quoted
from boxcar.core.manifest import Limits
from boxcar.vision.bitmap import encode_bmp, swap_red_and_blue

_MAX_UNCOMPRESSED = 40 * 2**20  # a 12-megapixel picture; well within the default limit
_LOCAL_LIMITS = Limits(max_image_bytes=2**31, max_pixels=2**30)


def as_payload(image: Any, channel_order: str = "rgb") -> bytes:
    """The bytes to send for an image. A file goes as it is, and pixels go without loss."""
    if (content := _file_content(image)) is not None:
        return content
    if isinstance(image, np.ndarray) and channel_order == "bgr":
        bgr = _three_channels(image)
    else:
        bgr = swap_red_and_blue(as_rgb(image, channel_order))
    if bgr.size <= _MAX_UNCOMPRESSED:
        return encode_bmp(bgr)
    return cv2.imencode(".png", bgr)[1].tobytes()


def as_rgb(image: Any, channel_order: str = "rgb") -> Pixels:
    """The upright picture, as the server would see it."""
    if channel_order not in ("rgb", "bgr"):
        raise RequestError(f"channel_order is 'rgb' or 'bgr', not {quoted(channel_order)}.")
    if isinstance(image, np.ndarray):
        pixels = _three_channels(image)
        return swap_red_and_blue(pixels) if channel_order == "bgr" else pixels
    content = _file_content(image)
    if content is None and not hasattr(image, "getexif"):
        raise RequestError(
            f"An image is a path, bytes, a numpy array or a PIL image, not {type(image).__name__}."
        )
    with needs_extra("media"):
        from boxcar.vision.decode import decode
        from boxcar.vision.other_formats import first_frame
    if content is not None:
        return decode(content, _LOCAL_LIMITS, stretch=True).pixels
    try:
        return first_frame(image).pixels
    except (OSError, ValueError) as error:
        raise RequestError(f"Pillow cannot load the image: {error}") from error


def _file_content(image: Any) -> bytes | None:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if not isinstance(image, str | os.PathLike):
        return None
    if str(image).startswith(("http://", "https://")):
        raise RequestError("boxcar does not fetch URLs. Download the image, and pass its bytes.")
    try:
        return Path(image).read_bytes()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise RequestError(f"Cannot read {quoted(str(image), 200)}: {reason}.") from error


def _three_channels(array: Array) -> Pixels:
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((1,), (3,), (4,)) or not pixels.size:
        raise RequestError(
            "An image array is uint8, of shape [height, width] or [height, width, 1, 3 or 4]; "
            f"this one is {array.dtype} {list(array.shape)}."
        )
    if pixels.shape[2] == 4:
        opacity = pixels[..., 3:] / np.float32(255)
        pixels = (pixels[..., :3] * opacity + 255 * (1 - opacity)).round().astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
