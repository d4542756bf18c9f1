"""Uncompressed 24-bit BMP, which is how arrays and video frames travel: no loss, and no codec."""

import struct

import cv2
import numpy as np

from boxcar.core.arrays import Array, Pixels

# Signature, file size, data offset; then header size, width, height, planes, bits, compression.
_HEADER = struct.Struct("<2sI4xIIiiHHI20x")
_INFO_SIZE = 40


def encode_bmp(bgr: Array) -> bytes:
    height, width = bgr.shape[:2]
    rows = np.ascontiguousarray(bgr).reshape(height, -1)
    if padding := -rows.shape[1] % 4:
        rows = np.pad(rows, ((0, 0), (0, padding)))
    # A negative height says that the top row comes first.
    fields = (b"BM", _HEADER.size + rows.size, _HEADER.size, _INFO_SIZE, width, -height, 1, 24, 0)
    return b"".join((_HEADER.pack(*fields), rows.data))


def plain_bmp(data: bytes) -> Array | None:
    """A view of a whole, top-down, 24-bit file's BGR pixels. None for any other BMP."""
    if len(data) < _HEADER.size:
        return None
    _, _, offset, info_size, width, height, *layout = _HEADER.unpack_from(data)
    row_bytes = (width * 3 + 3) // 4 * 4
    if info_size != _INFO_SIZE or layout != [1, 24, 0] or width <= 0 or height >= 0:
        return None
    if offset + row_bytes * -height > len(data):
        return None
    return np.ndarray((-height, width, 3), np.uint8, data, offset, (row_bytes, 3, 1))


def swap_red_and_blue(pixels: Array) -> Pixels:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), np.uint8)
