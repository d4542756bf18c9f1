"""The JPEG fast path: a walk over the header, then OpenCV at the smallest size that will do."""

import re
import struct
from typing import NamedTuple

import cv2
import numpy as np

from boxcar.core.arrays import Pixels
from boxcar.core.errors import ImageError

_END = b"\xff\xd9"
_RESTART_INTERVAL = b"\xff\xdd\0\4"
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BASELINE_FRAMES = (0xC0, 0xC1)
_DECODABLE_FRAMES = (*_BASELINE_FRAMES, 0xC2, 0xC9, 0xCA)  # progressive, and arithmetic coding
_SCAN, _EXIF = 0xDA, 0xE1
_MAX_SEGMENTS = 10_000
_MAX_SCANS = 500  # encoders write about ten; each costs a pass over the whole picture
_REDUCED = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
_TRUNCATED = "The JPEG is truncated: its data ends before the picture does. Send the whole file."
_DAMAGED = "The JPEG is damaged, and cannot be decoded. Send the original, or export it again."


class JpegHeader(NamedTuple):
    """What decoding needs from a JPEG's header. `scan_start` is the first scan's offset."""

    width: int
    height: int
    channels: int
    baseline: bool
    exif: bytes
    scan_start: int


def read_header(data: bytes) -> JpegHeader:
    """Reads only what decoding needs, so that broken metadata cannot fail a picture."""
    frame: tuple[int, int, int, bool] | None = None
    exif = b""
    at = 2
    for _ in range(_MAX_SEGMENTS):
        at = data.find(b"\xff", at)
        if at < 0 or at + 10 > len(data):
            raise ImageError("damaged", _DAMAGED if data.endswith(_END) else _TRUNCATED)
        marker, length = struct.unpack_from(">BH", data, at + 1)
        if marker in (0x00, 0x01, 0xFF) or 0xD0 <= marker <= 0xD8:
            at += 1  # padding, or a marker with no length
            continue
        if marker == _SCAN:
            if frame is None or 0 in frame[:3]:
                break
            return JpegHeader(*frame, exif, at)
        if marker in _FRAMES and frame is None:
            bits, height, width, channels = struct.unpack_from(">BHHB", data, at + 4)
            if bits != 8 or marker not in _DECODABLE_FRAMES:
                kind = f"{bits}-bit" if bits != 8 else "lossless or hierarchical"
                raise ImageError(
                    "unsupported", f"The JPEG is {kind}, which is not supported. Send a PNG."
                )
            frame = (width, height, channels, marker in _BASELINE_FRAMES)
        elif marker == _EXIF and not exif and data.startswith(b"Exif\0", at + 4):
            exif = data[at + 10 : at + 2 + length]
        at += 2 + length
    raise ImageError("damaged", _DAMAGED)


def decode_jpeg(data: bytes, header: JpegHeader, reduction: int) -> Pixels:
    """Decodes the stored pixels at 1/reduction of their size. Refuses a truncated picture."""
    end = len(data) - 2 if data.endswith(_END) else data.find(_END, header.scan_start)
    if not header.baseline:
        if end < 0:
            raise ImageError("damaged", _TRUNCATED)
        first_end = data.find(_END, header.scan_start)
        if data.count(b"\xff\xda", header.scan_start, first_end) > _MAX_SCANS:
            raise ImageError(
                "too_large", f"The JPEG has more than {_MAX_SCANS} scans. Export it again."
            )
    # A broken download may end in the zeros that its space was reserved with.
    pixels = _decode(data if end >= 0 else data.rstrip(b"\0") + _END, reduction)
    if pixels is None:
        raise ImageError("damaged", _DAMAGED if end >= 0 else _TRUNCATED)
    # libjpeg paints what it has no data for in flat grey, and only warns.
    if pixels[-1, -1].tolist() == _filler(header) and (
        end < 0 or _ran_out_of_data(data, header, reduction, pixels)
    ):
        raise ImageError("damaged", _TRUNCATED if _stops_at(data, header) >= end else _DAMAGED)
    return pixels


def _filler(header: JpegHeader) -> list[int]:
    return [65 if header.channels == 4 else 128] * 3


def _stops_at(data: bytes, header: JpegHeader) -> int:
    """Where a decoder stops reading. A baseline file's one scan ends at the first marker."""
    if header.baseline:
        expected = rb"\xd0-\xd7" if _RESTART_INTERVAL in data[: header.scan_start] else b""
        marker = re.compile(rb"\xff[^\0\xff%b]" % expected).search(data, header.scan_start + 2)
        if marker:
            return marker.start()
    return data.find(_END, header.scan_start)


def _ran_out_of_data(data: bytes, header: JpegHeader, reduction: int, pixels: Pixels) -> bool:
    """Whether grey rows are libjpeg's filler: they change if more bytes are added to the file."""
    restarts = b"".join(b"\x55" * 64 + bytes([0xFF, 0xD0 + number]) for number in range(8))
    extended = _decode(data[: _stops_at(data, header)] + restarts + _END, reduction)
    return extended is None or not np.array_equal(pixels, extended)


def _decode(data: bytes, reduction: int) -> Pixels | None:
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | _REDUCED[reduction]
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        return None
    return None if pixels is None else np.asarray(pixels, np.uint8)
