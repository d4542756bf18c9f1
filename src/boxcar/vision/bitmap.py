"""Uncompressed 24-bit BMP, which is how arrays and video frames travel: no loss, and no codec."""

import struct
from typing import NamedTuple

import cv2
import numpy as np

from boxcar.core.arrays import Array, Pixels

# Signature, file size, a field left to applications, data offset; then header size, width, height,
# planes, bits, compression, and the two resolutions.
_HEADER = struct.Struct("<2sI4sIIiiHHI4xII8x")
_INFO_SIZE = 40
_SHRUNK = b"bxcr"  # says that the resolutions hold the size of the image that it was shrunk from


class Bitmap(NamedTuple):
    """A BMP's pixels, and the size of the image that its sender shrank it from, if it did."""

    bgr: Array
    shrunk_from: tuple[int, int] | None


def encode_bmp(bgr: Array, shrunk_from: tuple[int, int] | None = None) -> bytes:
    """Encodes a BMP. With a `shrunk_from` size, the server answers in that size's pixels."""
    height, width = bgr.shape[:2]
    rows = np.ascontiguousarray(bgr).reshape(height, -1)
    if padding := -rows.shape[1] % 4:
        rows = np.pad(rows, ((0, 0), (0, padding)))
    file = (b"BM", _HEADER.size + rows.size, _SHRUNK if shrunk_from else b"", _HEADER.size)
    # A negative height says that the top row comes first.
    info = (_INFO_SIZE, width, -height, 1, 24, 0, *(shrunk_from or (0, 0)))
    return b"".join((_HEADER.pack(*file, *info), rows.data))


def plain_bmp(data: bytes) -> Bitmap | None:
    """A view of a whole, top-down, 24-bit file's pixels. None for any other BMP."""
    if len(data) < _HEADER.size:
        return None
    _, _, mark, offset, info_size, width, height, *layout, across, down = _HEADER.unpack_from(data)
    row_bytes = (width * 3 + 3) // 4 * 4
    if info_size != _INFO_SIZE or layout != [1, 24, 0] or width <= 0 or height >= 0:
        return None
    if offset + row_bytes * -height > len(data):
        return None
    bgr: Array = np.ndarray((-height, width, 3), np.uint8, data, offset, (row_bytes, 3, 1))
    return Bitmap(bgr, (across, down) if mark == _SHRUNK and across and down else None)


def swap_red_and_blue(pixels: Array) -> Pixels:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), np.uint8)
