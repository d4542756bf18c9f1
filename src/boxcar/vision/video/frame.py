"""A decoded frame, and its pixels as a player would show them."""

from __future__ import annotations

import math
import re
from functools import cached_property, partial

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from boxcar.core.arrays import Array, ChannelOrder, Pixels
from boxcar.core.errors import VideoError
from boxcar.core.rle import Size
from boxcar.vision.picture import Picture, upright_size
from boxcar.vision.video.colour import HLG, PQ, YCGCO, from_yuv, tone_mapped

# Colour matrices, by their numbers in ITU-T H.273.
_UNSPECIFIED, _BT2020 = 2, 9
_KNOWN_TO_SWSCALE = (0, 1, 2, 4, 5, 6, 7, 9)
_NEAREST_TO_BT2020 = range(10, 16)
_FULL_RANGE = 2

# The EXIF orientation for each number of quarter turns clockwise, plain and after a mirroring.
_ORIENTATIONS, _MIRRORED_ORIENTATIONS = (1, 6, 3, 8), (4, 5, 2, 7)

# Three planes, of one sample type. Cameras and phones write little else.
_PLANAR = re.compile(r"yuvj?4(?:20|22|44)p(?:(1[02])le)?")


class Frame:
    """A video's frame in its stored format. It is converted only when `pixels` is called."""

    def __init__(self, decoded: av.VideoFrame, pixel_aspect: float) -> None:
        """`pixel_aspect` is a stored pixel's width over its height."""
        self.decoded = decoded
        self._square_size = max(1, round(decoded.width * pixel_aspect)), decoded.height
        self._matrix, self._transfer = decoded.colorspace, decoded.color_trc
        # FFmpeg's converter refuses a colour description that it does not know. Players show it.
        decoded.color_trc = decoded.color_primaries = _UNSPECIFIED
        if self._matrix not in _KNOWN_TO_SWSCALE:
            decoded.colorspace = _BT2020 if self._matrix in _NEAREST_TO_BT2020 else _UNSPECIFIED

    @cached_property
    def size(self) -> Size:
        """The frame's size once it is upright and has square pixels."""
        return upright_size(*self._square_size, self._orientation)

    def pixels(
        self,
        order: ChannelOrder = "rgb",
        reformatter: VideoReformatter | None = None,
        size: Size | None = None,
        antialias: bool = True,
    ) -> Pixels:
        """The upright pixels, at `size` or else at the frame's own.

        A `reformatter` that is kept saves its set-up. Without `antialias`, the frame is sampled as
        OpenCV's bilinear resize samples.
        """
        stored = upright_size(*(size or self.size), self._orientation)
        reformatter = reformatter or VideoReformatter()
        try:
            if antialias or size is None:
                pixels = self._converted(self.decoded, stored, order, reformatter)
            elif planar := _PLANAR.fullmatch(self.decoded.format.name):
                pixels = self._sampled(stored, order, int(planar[1] or 8))
            else:
                whole = self._converted(self.decoded, self._square_size, order, reformatter)
                pixels = cv2.resize(whole, stored)
        except (av.FFmpegError, OSError, ValueError) as error:
            name = self.decoded.format.name
            raise VideoError(f"its {name} pixels cannot be converted") from error
        if self._transfer in (PQ, HLG):
            pixels = tone_mapped(pixels, self._transfer, order)
        picture = Picture(np.ascontiguousarray(pixels, np.uint8), *stored)
        return picture.upright(self._orientation).pixels

    def _sampled(self, size: Size, order: ChannelOrder, bits: int) -> Array:
        """Each plane is resized before it is converted, which reads only the samples that count."""
        planes = []
        for plane in self.decoded.planes:
            samples: Array = np.frombuffer(memoryview(plane), np.uint16 if bits > 8 else np.uint8)
            rows = samples.reshape(plane.height, -1)
            small = cv2.resize(rows[:, : plane.width], size)
            planes.append(cv2.convertScaleAbs(small, alpha=2 ** (8 - bits)) if bits > 8 else small)
        matrix = YCGCO if self._matrix == YCGCO else self.decoded.colorspace
        return from_yuv(planes, matrix, self._is_full_range, order)

    @property
    def _is_full_range(self) -> bool:
        frame = self.decoded
        return frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")

    def _converted(
        self, frame: av.VideoFrame, size: Size, order: ChannelOrder, reformatter: VideoReformatter
    ) -> Array:
        # Frames are converted side by side, so threads within one would only add to the count.
        reformat = partial(reformatter.reformat, frame, *size, threads=1)
        if self._matrix == YCGCO:
            planes = reformat(format="yuv444p").to_ndarray()
            return from_yuv(list(planes), YCGCO, self._is_full_range, order)
        return reformat(format=f"{order}24").to_ndarray()

    @cached_property
    def _orientation(self) -> int:
        """The EXIF orientation for the display matrix, as phones store video sideways."""
        # `side_data` would tie the frame into a cycle, which holds its pixels until a collection.
        stored = SideDataContainer(self.decoded).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        if stored is None:
            return 1
        a, b, _, c, d = np.frombuffer(bytes(stored), np.int32)[:5].tolist()
        quarter_turns = round(math.atan2(b, a) / (math.pi / 2)) % 4
        is_mirrored = a * d < b * c
        return (_MIRRORED_ORIENTATIONS if is_mirrored else _ORIENTATIONS)[quarter_turns]
