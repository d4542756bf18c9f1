"""Reading a run's inputs as items: one for each image, and one for each frame of a video."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxcar.batch.detect.record import Record
from boxcar.core.arrays import Pixels
from boxcar.core.detections import Detections
from boxcar.core.errors import BoxcarError, VideoError, needs_extra
from boxcar.core.geometry import Region, Resize
from boxcar.core.image_files import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from boxcar.vision.payload import is_image

if TYPE_CHECKING:
    from boxcar.batch.detect.camera import Camera
    from boxcar.vision.video.frame import Frame

_COPIES_IN_MEMORY = 3
_URL = re.compile(r"[a-z][a-z0-9]+://", re.IGNORECASE)


@dataclass(frozen=True)
class Item:
    """One image or frame on its way through a run. Each stage returns a fuller copy."""

    record: Record
    image: Any = None
    """A path, bytes or pixels. None for an item that only marks a video's end, or its failure."""
    stamp: str | None = None
    """The file's size and time, taken before it was read."""
    drawn: Pixels | None = None
    seconds: float | None = None
    size: tuple[int, int] | None = None
    """The size of a video's frame. `image` may have been shrunk from it."""
    whole: Frame | None = None
    """The frame at full size, kept only if it is to be drawn on, or cropped."""
    share: float = 0
    """How far through its video the frame is, from 0 to 1."""
    found: Detections | None = None
    """The detections of a frame that is still to be tracked. `drawn` is then the plain frame."""

    @property
    def held_bytes(self) -> int:
        """An estimate of the memory that a video's frame holds until its result is written."""
        if self.size is None:
            return 0
        if self.whole is None and isinstance(self.image, bytes):
            return _COPIES_IN_MEMORY * len(self.image)
        return _COPIES_IN_MEMORY * 3 * self.size[0] * self.size[1]


@dataclass(frozen=True)
class FrameSettings:
    """Which of a video's frames are read, and how they are prepared for the detector."""

    resize: Callable[[], Resize | None]
    """Gives the size that frames may be shrunk to, or None if they must stay whole."""
    region: Region
    tiled: bool
    kept_whole: bool
    camera: Camera | None = None
    stride: int = 1
    """Only frames whose number is a multiple of this are detected."""


def is_url(file: str) -> bool:
    return _URL.match(file) is not None


def is_video(file: str) -> bool:
    """Decides by the suffix or, if that is unknown, by whether FFmpeg can play the file."""
    suffix = Path(file).suffix.lower()
    return (
        is_url(file) or suffix in VIDEO_SUFFIXES or (suffix not in IMAGE_SUFFIXES and _plays(file))
    )


@lru_cache(maxsize=4096)
def _plays(file: str) -> bool:
    with suppress(OSError, ValueError, ModuleNotFoundError):
        if Path(file).is_file():  # reading from a pipe would consume its data
            with Path(file).open("rb") as content:
                if is_image(content.read(64)):
                    return False
            from boxcar.vision.video.reader import holds_video

            return holds_video(file)
    return False


def stamp_of(file: str, loaded: Mapping[str, bytes]) -> str | None:
    """A value that changes when the input does. None if the input is missing."""
    try:
        status = os.stat(file)  # noqa: PTH116
    except (OSError, ValueError):
        return hashlib.sha256(loaded[file]).hexdigest() if file in loaded else None
    return f"{status.st_size}:{status.st_mtime_ns}"


def items_of(
    files: Sequence[str],
    loaded: Mapping[str, bytes],
    frames_done: Mapping[str, Collection[int]],
    settings: FrameSettings,
) -> Iterator[Item]:
    """Yields each image and frame. A video ends with one more item, which holds any error."""
    for file in files:
        stamp = stamp_of(file, loaded)
        if not is_video(file):
            yield Item(Record(file), loaded.get(file, file), stamp)
            continue
        try:
            error = yield from _frames_of(file, stamp, frames_done.get(file, ()), settings)
        except VideoError as failure:
            error = f"The video cannot be read: {failure}."
        except BoxcarError as failure:
            error = str(failure)
        yield Item(Record(file, error=error), stamp=stamp)


def _frames_of(
    file: str, stamp: str | None, done: Collection[int], settings: FrameSettings
) -> Generator[Item, None, str | None]:
    """Yields a video's frames. Returns a message if some were lost."""
    with needs_extra("media"):
        from av.video.reformatter import VideoReformatter

        from boxcar.vision.video.reader import RecordedFrame, open_video
        from boxcar.vision.video.shrinking import shrink
    lost, count, reformatter = [], 0, VideoReformatter()
    with ExitStack() as stack:
        frames: Iterator[RecordedFrame]
        if settings.camera:
            frames = stack.enter_context(closing(settings.camera.frames()))
            share_before = settings.camera.share_before
        else:
            video = stack.enter_context(open_video(file))
            frames, share_before = video.recorded_frames(), video.share_before
        for number, time, frame in frames:
            count += 1
            if frame is None:
                lost.append(number)
            elif number % settings.stride == 0 and number not in done:
                image: Pixels | bytes
                if settings.tiled:
                    image = frame.pixels("rgb", reformatter)
                else:
                    image = shrink(frame, settings.resize(), reformatter, settings.region).payload()
                yield Item(
                    Record(file, number, time),
                    image,
                    stamp,
                    size=frame.size,
                    whole=frame if settings.kept_whole else None,
                    share=share_before(time),
                )
    if not lost:
        return None
    return f"The video is damaged: {len(lost)} of {count} frames lost, from frame {lost[0]}."
