"""A decoded frame, and its pixels as a player would show them."""

from __future__ import annotations

import math
import re
from functools import cached_property, partial
from typing import Any

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.plane import VideoPlane
from av.video.reformatter import VideoReformatter

from boxcar.core.arrays import Array, ChannelOrder, Pixels
from boxcar.core.errors import VideoError
from boxcar.core.rle import Size
from boxcar.vision.picture import Picture, upright_size

# Colour matrices, by their numbers in ITU-T H.273.
_UNSPECIFIED, _YCGCO, _BT2020 = 2, 8, 9
_KNOWN_TO_SWSCALE = (0, 1, 2, 4, 5, 6, 7, 9)
_NEAREST_TO_BT2020 = range(10, 16)
_FULL_RANGE = 2
_YCGCO_TO_RGB = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]], np.float32)

# The EXIF orientation for each number of quarter turns clockwise, plain and after a mirroring.
_ORIENTATIONS = {False: (1, 6, 3, 8), True: (4, 5, 2, 7)}

# Three planes, of one sample type. Cameras and phones write little else.
_PLANAR = re.compile(r"(yuvj?)4(?:20|22|44)p(1[02]le)?")


class Frame:
    def __init__(self, decoded: av.VideoFrame, pixel_aspect: float) -> None:
        """`pixel_aspect` is a stored pixel's width over its height."""
        self.decoded = decoded
        self._square_size = max(1, round(decoded.width * pixel_aspect)), decoded.height
        self._matrix = decoded.colorspace
        # FFmpeg's converter refuses a colour description that it does not know. Players show it.
        decoded.color_trc = decoded.color_primaries = _UNSPECIFIED
        if self._matrix not in _KNOWN_TO_SWSCALE:
            decoded.colorspace = _BT2020 if self._matrix in _NEAREST_TO_BT2020 else _UNSPECIFIED

    @cached_property
    def size(self) -> Size:
        """Upright, with square pixels."""
        return upright_size(*self._square_size, self._orientation)

    def pixels(
        self,
        order: ChannelOrder = "rgb",
        reformatter: VideoReformatter | None = None,
        size: Size | None = None,
        antialias: bool = True,
    ) -> Pixels:
        """Upright, and at `size` or else its own. A `reformatter` that is kept saves its set-up.

        Without `antialias` it is sampled as OpenCV's bilinear resize samples.
        """
        stored = upright_size(*(size or self.size), self._orientation)
        reformatter = reformatter or VideoReformatter()
        try:
            if antialias or size is None:
                pixels = self._converted(self.decoded, stored, order, reformatter)
            elif (small := _sampled(self.decoded, stored)) is not None:
                pixels = self._converted(small, stored, order, reformatter)
            else:
                whole = self._converted(self.decoded, self._square_size, order, reformatter)
                pixels = cv2.resize(whole, stored)
        except (av.FFmpegError, OSError, ValueError) as error:
            name = self.decoded.format.name
            raise VideoError(f"its {name} pixels cannot be converted") from error
        picture = Picture(np.ascontiguousarray(pixels, np.uint8), *stored)
        return picture.upright(self._orientation).pixels

    def _converted(
        self, frame: av.VideoFrame, size: Size, order: ChannelOrder, reformatter: VideoReformatter
    ) -> Array:
        # Frames are converted side by side, so threads within one would only add to the count.
        reformat = partial(reformatter.reformat, frame, *size, threads=1)
        if self._matrix == _YCGCO:
            planes = reformat(format="yuv444p").to_ndarray()
            rgb = _from_ycgco(planes, frame.color_range == _FULL_RANGE)
            return rgb if order == "rgb" else rgb[..., ::-1]
        return reformat(format=f"{order}24").to_ndarray()

    @cached_property
    def _orientation(self) -> int:
        """Phones store video sideways or mirrored, with a matrix that says how to show it."""
        # `side_data` would tie the frame into a cycle, which holds its pixels until a collection.
        stored = SideDataContainer(self.decoded).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        if stored is None:
            return 1
        a, b, _, c, d = np.frombuffer(bytes(stored), np.int32)[:5].tolist()
        quarter_turns = round(math.atan2(b, a) / (math.pi / 2)) % 4
        return _ORIENTATIONS[a * d < b * c][quarter_turns]


def _sampled(frame: av.VideoFrame, size: Size) -> av.VideoFrame | None:
    """Each plane resized before any is converted, which reads only the samples that count."""
    planar = _PLANAR.fullmatch(frame.format.name)
    if planar is None:
        return None
    small = av.VideoFrame(*size, f"{planar[1]}444p{planar[2] or ''}")
    small.colorspace, small.color_range = frame.colorspace, frame.color_range
    sample = np.dtype(np.uint16 if planar[2] else np.uint8)
    for source, target in zip(frame.planes, small.planes, strict=True):
        cv2.resize(_samples(source, sample), size, _samples(target, sample))
    return small


def _samples(plane: VideoPlane, sample: np.dtype[Any]) -> Array:
    rows = np.frombuffer(plane, sample).reshape(plane.height, -1)
    return rows[:, : plane.width]


def _from_ycgco(planes: Array, full_range: bool) -> Array:
    black, gain = (0, 1) if full_range else (16, 255 / 219)
    matrix = _YCGCO_TO_RGB * gain
    offset = -matrix @ np.array([black, 128, 128])
    return cv2.transform(cv2.merge(list(planes)), np.column_stack([matrix, offset]))
