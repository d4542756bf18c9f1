"""A decoded frame, and its pixels as a player would show them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from boxcar.core.arrays import Array, ChannelOrder, Pixels
from boxcar.core.errors import VideoError
from boxcar.vision.picture import Picture

# Colour matrices, by their numbers in ITU-T H.273.
_UNSPECIFIED, _YCGCO, _BT2020 = 2, 8, 9
_KNOWN_TO_SWSCALE = (0, 1, 2, 4, 5, 6, 7, 9)
_NEAREST_TO_BT2020 = range(10, 16)
_FULL_RANGE = 2
_YCGCO_TO_RGB = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]], np.float32)

# The EXIF orientation for each number of quarter turns clockwise, plain and after a mirroring.
_ORIENTATIONS = {False: (1, 6, 3, 8), True: (4, 5, 2, 7)}


@dataclass(frozen=True)
class Frame:
    decoded: av.VideoFrame
    pixel_aspect: float
    """A stored pixel's width over its height."""

    def pixels(
        self, order: ChannelOrder = "rgb", reformatter: VideoReformatter | None = None
    ) -> Pixels:
        """Upright, with square pixels. A `reformatter` that is kept saves its set-up."""
        frame = self.decoded
        width = max(1, round(frame.width * self.pixel_aspect))
        try:
            pixels = _converted(frame, width, order, reformatter or VideoReformatter())
        except (av.FFmpegError, OSError, ValueError) as error:
            raise VideoError(f"its {frame.format.name} pixels cannot be converted") from error
        picture = Picture(np.ascontiguousarray(pixels, np.uint8), width, frame.height)
        return picture.upright(_orientation(frame)).pixels


def _converted(
    frame: av.VideoFrame, width: int, order: ChannelOrder, reformatter: VideoReformatter
) -> Array:
    # FFmpeg's converter refuses a colour description that it does not know. Players show it anyway.
    frame.color_trc = frame.color_primaries = _UNSPECIFIED
    matrix = frame.colorspace
    if matrix not in _KNOWN_TO_SWSCALE:
        frame.colorspace = _BT2020 if matrix in _NEAREST_TO_BT2020 else _UNSPECIFIED
    if matrix == _YCGCO:
        planes = reformatter.reformat(frame, width, format="yuv444p").to_ndarray()
        rgb = _from_ycgco(planes, frame.color_range == _FULL_RANGE)
        return rgb if order == "rgb" else rgb[..., ::-1]
    return reformatter.reformat(frame, width, format=f"{order}24").to_ndarray()


def _from_ycgco(planes: Array, full_range: bool) -> Array:
    black, gain = (0, 1) if full_range else (16, 255 / 219)
    matrix = _YCGCO_TO_RGB * gain
    offset = -matrix @ np.array([black, 128, 128])
    return cv2.transform(cv2.merge(list(planes)), np.column_stack([matrix, offset]))


def _orientation(frame: av.VideoFrame) -> int:
    """Phones store video sideways or mirrored, with a matrix that says how to show it."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    if stored is None:
        return 1
    a, b, _, c, d = np.frombuffer(bytes(stored), np.int32)[:5].tolist()
    quarter_turns = round(math.atan2(b, a) / (math.pi / 2)) % 4
    return _ORIENTATIONS[a * d < b * c][quarter_turns]
