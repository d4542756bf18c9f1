"""Whether a file ends before the length that its own container declares.

Decoders cannot distinguish this from damage or from an encoding that they lack, and FFmpeg plays
most videos that are cut short without an error.
"""

import io
import struct
from collections.abc import Callable
from typing import IO

Read = Callable[[int, int], bytes]
"""Gives up to a number of bytes from an offset."""

_MAX_CHUNKS = 1_000_000
# Phones and dashcams append data of their own, which must not be read as a box.
_MEDIA_BOXES = (b"ftyp", b"meta", b"moov", b"moof", b"mdat")
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_TS_SYNC = b"\x47"


def is_cut_short(file: IO[bytes]) -> bool:
    """Whether the file ends too early. It is False for a format that declares no length."""
    size = file.seek(0, io.SEEK_END)

    def read(offset: int, count: int) -> bytes:
        file.seek(offset)
        return file.read(count)

    check = _check_for(read(0, 16))
    try:
        return check(read, size)
    except (struct.error, IndexError):  # it ends inside a header
        return True


def _check_for(head: bytes) -> Callable[[Read, int], bool]:
    if head[4:8] in (*_MEDIA_BOXES, b"wide", b"free"):
        return _iso_media
    by_signature = {
        b"RIFF": _riff,
        b"\x1a\x45\xdf\xa3": _matroska,
        _ASF_HEADER: _asf,
        b"FLV": _flv,
        b"\x89PNG": _png,
        b"GIF8": _gif,
        b"BM": _bmp,
        b"II*\0": _tiff,
        b"MM\0*": _tiff,
    }
    matches = (check for signature, check in by_signature.items() if head.startswith(signature))
    return next(matches, _transport_stream)


def _iso_media(read: Read, size: int) -> bool:
    """MP4, MOV, 3GP, HEIC and AVIF."""
    at, has_media = 0, False
    for _ in range(_MAX_CHUNKS):
        if at + 8 > size:
            return not has_media
        length, kind = struct.unpack(">I4s", read(at, 8))
        if length == 1:
            (length,) = struct.unpack(">Q", read(at + 8, 8))
        if length < 8:  # 0 means that it runs to the end of the file
            break
        at += length
        has_media |= kind == b"mdat"
        if at > size:
            return kind in _MEDIA_BOXES
    return False


def _riff(read: Read, size: int) -> bool:
    """AVI and WebP. An AVI of more than a gigabyte is several RIFF chunks in a row."""
    at = 0
    while read(at, 4) == b"RIFF":
        (length,) = struct.unpack("<I", read(at + 4, 4))
        if length == 0xFFFFFFFF:  # written to a pipe
            return False
        if at + 8 + length > size:
            return True
        at += 8 + length + length % 2
    return False


def _matroska(read: Read, size: int) -> bool:
    head = read(0, 1024)
    segment = head.find(_MATROSKA_SEGMENT)
    if segment < 0:
        return False
    start = segment + len(_MATROSKA_SEGMENT)
    width = 9 - head[start].bit_length()
    unknown = 2 ** (7 * width) - 1  # as live recorders write it
    length = int.from_bytes(head[start : start + width], "big") & unknown
    return bool(length != unknown and start + width + length > size)


def _asf(read: Read, size: int) -> bool:
    head = read(0, 65536)
    properties = head.find(_ASF_FILE_PROPERTIES)
    return properties >= 0 and bool(struct.unpack_from("<Q", head, properties + 40)[0] > size)


def _flv(read: Read, size: int) -> bool:
    """FLV. Each tag is followed by its length, so a whole file ends with its last tag's."""
    (length,) = struct.unpack(">I", read(max(0, size - 4), 4))
    if length + 4 > size:
        return True
    return bool(length and int.from_bytes(read(size - 3 - length, 3), "big") + 11 != length)


def _transport_stream(read: Read, size: int) -> bool:
    """Checks MPEG-TS, which declares no length but comes in packets of one size."""
    for packet, sync in ((188, 0), (192, 4)):
        if all(read(sync + number * packet, 1) == _TS_SYNC for number in range(5)):
            return size % packet != 0
    return False


def _png(read: Read, size: int) -> bool:
    return b"IEND" not in read(0, size)


def _gif(read: Read, size: int) -> bool:
    return read(size - 2, 2) != b"\0;"


def _bmp(read: Read, size: int) -> bool:
    return bool(struct.unpack("<I", read(2, 4))[0] > size)


def _tiff(read: Read, size: int) -> bool:
    """TIFF. It reads where the first picture's last strip or tile ends."""
    order = "<" if read(0, 2) == b"II" else ">"
    (directory,) = struct.unpack(f"{order}I", read(4, 4))
    (entries,) = struct.unpack(f"{order}H", read(directory, 2))
    last_values = {}
    for at in range(directory + 2, directory + 2 + 12 * entries, 12):
        tag, kind, count, offset = struct.unpack(f"{order}HHII", read(at, 12))
        if tag in (273, 279, 324, 325) and kind in (3, 4) and count:
            item = struct.Struct(order + ("H" if kind == 3 else "I"))
            start = at + 8 if count * item.size <= 4 else offset
            (last_values[tag],) = item.unpack(read(start + (count - 1) * item.size, item.size))
    return bool(sum(last_values.values()) > size)  # an offset and a length
