"""From three planes of one size to colours. For that case, OpenCV is faster than FFmpeg."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from boxcar.core.arrays import Array, ChannelOrder

# Colour matrices, by their numbers in ITU-T H.273: red's and blue's shares of the brightness.
YCGCO = 8
_BT601 = (0.299, 0.114)
_SHARES = {1: (0.2126, 0.0722), 4: (0.3, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}


def from_yuv(planes: Sequence[Array], matrix: int, full_range: bool, order: ChannelOrder) -> Array:
    return cv2.transform(cv2.merge(planes), _transform(matrix, full_range, order))


@cache
def _transform(matrix: int, full_range: bool, order: ChannelOrder) -> Array:
    if matrix == YCGCO:
        to_rgb, chroma_levels = np.array([[1.0, -1, 1], [1, 1, 0], [1, -1, -1]]), 219
    else:
        red, blue = _SHARES.get(matrix, _BT601)
        luma = np.array([red, 1 - red - blue, blue])
        from_rgb = [luma, ((0, 0, 1) - luma) / (2 - 2 * blue), ((1, 0, 0) - luma) / (2 - 2 * red)]
        to_rgb, chroma_levels = np.linalg.inv(from_rgb), 224
    if not full_range:
        to_rgb *= np.divide(255, [219, chroma_levels, chroma_levels])
    offsets = -to_rgb @ np.array([0 if full_range else 16, 128, 128])
    return np.column_stack([to_rgb, offsets])[:: 1 if order == "rgb" else -1].copy()
