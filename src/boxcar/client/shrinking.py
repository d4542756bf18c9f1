"""Resizing a large array as the server would, so that far fewer bytes are sent."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from boxcar.client.description import Description
from boxcar.core.errors import UsageError
from boxcar.vision.bitmap import encode_bmp, swap_red_and_blue
from boxcar.vision.images import as_rgb
from boxcar.vision.resize import resized


def shrunk_payload(
    image: Any, channel_order: str, description: Description, parameters: dict[str, str]
) -> bytes | None:
    """A payload that gives the same answer as the whole image. None if there is no smaller one."""
    resize = description.resize
    # Second stages crop the whole image, and OWLv2 pads it before it resizes it.
    if resize is None or description.then or resize.mode == "pad-first":
        return None
    try:
        if description.options_for(parameters).region:
            return None
    except UsageError:  # the server says why
        return None
    if resize.antialias and not find_spec("PIL"):
        return None
    is_bgr = isinstance(image, np.ndarray) and channel_order == "bgr"
    if isinstance(image, np.ndarray) and image.shape[2:] == (3,) and image.strides[2] < 0:
        image, is_bgr = image[..., ::-1], not is_bgr  # a reversed view is slow to copy
    pixels = as_rgb(image)
    size = pixels.shape[1], pixels.shape[0]
    placed = resize.place(*size)
    if placed.width * placed.height >= size[0] * size[1]:
        return None
    small = resized(pixels, placed, resize)
    return encode_bmp(small if is_bgr else swap_red_and_blue(small), size)
