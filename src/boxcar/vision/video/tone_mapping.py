"""HDR pixels as a player shows them on an ordinary screen. The curves are those of BT.2100."""

import cv2
import numpy as np

from boxcar.core.arrays import Array, ChannelOrder

PQ, HLG = 16, 18  # transfer characteristics, by their numbers in ITU-T H.273

_WHITE_NITS = 203  # the reference white of BT.2408
_KNEE = 0.75  # of white. Brighter light is squeezed into the rest of the range
_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def tone_mapped(pixels: Array, transfer: int, order: ChannelOrder) -> Array:
    light = cv2.LUT(pixels, _LIGHT[transfer])
    light = cv2.transform(light, _TO_BT709 if order == "rgb" else _TO_BT709[::-1, ::-1].copy())
    return cv2.convertScaleAbs(cv2.pow(light.clip(0, 1, out=light), 1 / 2.4), alpha=255)


def _pq_nits(signal: Array) -> Array:
    root = signal ** (32 / 2523)
    ratio = (root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)
    return np.asarray(10_000 * ratio ** (8192 / 1305))


def _hlg_nits(signal: Array) -> Array:
    """On a display of 1,000 nits."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.asarray(1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2)


def _within_range(nits: Array) -> Array:
    light = nits / _WHITE_NITS
    squeezed = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
    return np.where(light <= _KNEE, light, squeezed).astype(np.float32)


_LEVELS = np.linspace(0, 1, 256)
_LIGHT = {PQ: _within_range(_pq_nits(_LEVELS)), HLG: _within_range(_hlg_nits(_LEVELS))}
