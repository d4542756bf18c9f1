"""From a video's planes to colours, and from HDR to an ordinary screen by BT.2100's curves.

For three planes of one size, OpenCV converts faster than FFmpeg.
"""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from boxcar.core.arrays import Array, ChannelOrder

PQ, HLG = 16, 18  # transfer characteristics, by their numbers in ITU-T H.273

_WHITE_NITS = 203  # the reference white of BT.2408
_KNEE = 0.75  # of white. Brighter light is squeezed into the rest of the range
_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
# Colour matrices, by their numbers in ITU-T H.273: red's and blue's shares of the brightness.
YCGCO = 8
_BT601 = (0.299, 0.114)
_SHARES = {1: (0.2126, 0.0722), 4: (0.3, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}


def tone_mapped(pixels: Array, transfer: int, order: ChannelOrder) -> Array:
    light = cv2.LUT(pixels, _LIGHT[transfer])
    light = cv2.transform(light, _TO_BT709 if order == "rgb" else _TO_BT709[::-1, ::-1].copy())
    return cv2.convertScaleAbs(cv2.pow(light.clip(0, 1, out=light), 1 / 2.4), alpha=255)


def _pq_nits(signal: Array) -> Array:
    root = signal ** (32 / 2523)
    ratio = (root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)
    return np.asarray(10_000 * ratio ** (8192 / 1305))


def _hlg_nits(signal: Array) -> Array:
    """The light that an HLG signal gives on a display of 1,000 nits."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.asarray(1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2)


def _within_range(nits: Array) -> Array:
    light = nits / _WHITE_NITS
    squeezed = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
    return np.where(light <= _KNEE, light, squeezed).astype(np.float32)


_LEVELS = np.linspace(0, 1, 256)
_LIGHT = {PQ: _within_range(_pq_nits(_LEVELS)), HLG: _within_range(_hlg_nits(_LEVELS))}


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
