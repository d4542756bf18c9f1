"""Reading and writing video, with PyAV."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from boxcar.core.arrays import Pixels
from boxcar.core.errors import RequestError
from boxcar.core.files import replacing

_CLOCK = Fraction(1, 90_000)
_USUAL_RATE = 25


class Frame(NamedTuple):
    number: int
    time: float
    decoded: av.VideoFrame


def upright_pixels(
    frame: av.VideoFrame, layout: str = "rgb24", reformatter: VideoReformatter | None = None
) -> Pixels:
    """Phones store video sideways, with a note of the turn. A kept `reformatter` saves set-up."""
    pixels = (reformatter or VideoReformatter()).reformat(frame, format=layout).to_ndarray()
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)), np.uint8)


def read_frames(file: str) -> Iterator[Frame]:
    number = -1
    try:
        # Absolute, so that a name with a colon is not taken for a protocol.
        with av.open(
            str(Path(file).absolute()), options={"protocol_whitelist": "file"}
        ) as container:
            if not container.streams.video:
                raise RequestError("The file has no video in it.")
            stream = container.streams.video[0]
            rate = float(stream.average_rate or _USUAL_RATE)
            start, packets = None, 0
            for packet in container.demux(stream):
                packets += packet.size > 0
                for frame in packet.decode():
                    assert isinstance(frame, av.VideoFrame)
                    number += 1
                    time = number / rate if frame.pts is None else frame.time
                    start = time if start is None else start
                    yield Frame(number, round(time - start, 6), frame)
            # Only MP4's index counts packets exactly.
            if number < 0 or ("mp4" in container.format.name and packets < stream.frames):
                raise RequestError(f"The video is truncated: it ends after {number + 1} frames.")
    except av.FFmpegError as error:
        where = f" after {number + 1} frames" if number >= 0 else ""
        raise RequestError(f"The video cannot be read{where}: {error.strerror}.") from error


class VideoWriter:
    """H.264 in MP4, which browsers play. The file appears only once it is whole."""

    def __init__(self, path: Path, width: int, height: int) -> None:
        self._stack = ExitStack()
        partial = self._stack.enter_context(replacing(path))
        self._container = self._stack.enter_context(av.open(str(partial), "w", "mp4"))
        stream = self._container.add_stream("libx264", _USUAL_RATE, {"preset": "veryfast"})
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height = width + width % 2, height + height % 2
        stream.pix_fmt = "yuv420p"
        stream.time_base = stream.codec_context.time_base = _CLOCK
        self._stream = stream
        self._last_tick = -1

    def add(self, pixels: Pixels, time: float) -> None:
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        frame.pts = self._last_tick = max(self._last_tick + 1, round(time / _CLOCK))
        frame.time_base = _CLOCK
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._stack.close()

    def abandon(self) -> None:
        self._stack.__exit__(InterruptedError, InterruptedError(), None)
