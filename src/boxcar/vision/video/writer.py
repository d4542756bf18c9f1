"""Writing a video."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av

from boxcar.core.arrays import Pixels
from boxcar.core.errors import VideoError
from boxcar.core.files import replacing

_CLOCK = Fraction(1, 90_000)
_NOMINAL_RATE = 25
# x264's lookahead holds some twenty frames in several forms, which is 0.6 GiB at 4K.
_LARGE_PIXELS, _LOW_MEMORY_OPTIONS = 2560 * 1440, {"tune": "zerolatency", "preset": "superfast"}


class VideoWriter:
    """H.264 in MP4, which browsers play. The file appears only once it is whole."""

    def __init__(self, path: Path, width: int, height: int) -> None:
        self._stack = ExitStack()
        partial = self._stack.enter_context(replacing(path))
        self._container = self._stack.enter_context(av.open(str(partial.absolute()), "w", "mp4"))
        options = _LOW_MEMORY_OPTIONS if width * height > _LARGE_PIXELS else {}
        options = {"preset": "veryfast", **options}
        stream = self._container.add_stream("libx264", _NOMINAL_RATE, options)
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.width, encoder.height = width + width % 2, height + height % 2
        encoder.pix_fmt = "yuv420p"
        stream.time_base = encoder.time_base = _CLOCK
        self._stream = stream
        self._last_tick = -1

    def add(self, pixels: Pixels, time: float) -> None:
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        frame.pts = self._last_tick = max(self._last_tick + 1, round(time / _CLOCK))
        frame.time_base = _CLOCK
        with self._abandoned_on_failure():
            self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        with self._abandoned_on_failure():
            self._container.mux(self._stream.encode(None))
            self._stack.close()

    def abandon(self) -> None:
        self._stack.__exit__(InterruptedError, InterruptedError(), None)

    @contextmanager
    def _abandoned_on_failure(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            self.abandon()
            raise VideoError(str(error.strerror)) from error
