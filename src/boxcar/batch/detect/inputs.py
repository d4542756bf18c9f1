"""What an input is, and reading it into the items of a run."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from boxcar.batch.detect.record import Record
from boxcar.core.arrays import Pixels
from boxcar.core.errors import BoxcarError, VideoError, needs_extra
from boxcar.core.image_files import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from boxcar.vision.payload import is_image


@dataclass(frozen=True)
class Item:
    record: Record
    image: Any = None
    """A path, bytes or pixels. None for an item that only marks a video's end, or its failure."""
    stamp: str | None = None
    """Of its file, from before that was read."""
    drawn: Pixels | None = None
    seconds: float | None = None


def is_video(file: str) -> bool:
    """By its suffix or, where that says nothing, by whether FFmpeg plays it."""
    suffix = Path(file).suffix.lower()
    return suffix in VIDEO_SUFFIXES or (suffix not in IMAGE_SUFFIXES and _plays(file))


@lru_cache(maxsize=4096)
def _plays(file: str) -> bool:
    with suppress(OSError, ValueError, ModuleNotFoundError):
        if Path(file).is_file():  # looking into a pipe would use it up
            with Path(file).open("rb") as content:
                if is_image(content.read(64)):
                    return False
            from boxcar.vision.video.reader import holds_video

            return holds_video(file)
    return False


def stamp_of(file: str, loaded: Mapping[str, bytes]) -> str | None:
    """Changes when the input does. None for one that is not there."""
    try:
        status = os.stat(file)  # noqa: PTH116
    except (OSError, ValueError):
        return hashlib.sha256(loaded[file]).hexdigest() if file in loaded else None
    return f"{status.st_size}:{status.st_mtime_ns}"


def items_of(
    files: Sequence[str], loaded: Mapping[str, bytes], frames_done: Mapping[str, Collection[int]]
) -> Iterator[Item]:
    for file in files:
        stamp = stamp_of(file, loaded)
        if not is_video(file):
            yield Item(Record(file), loaded.get(file, file), stamp)
            continue
        try:
            error = yield from _frames_of(file, stamp, frames_done.get(file, ()))
        except VideoError as failure:
            error = f"The video cannot be read: {failure}."
        except BoxcarError as failure:
            error = str(failure)
        yield Item(Record(file, error=error), stamp=stamp)


def _frames_of(
    file: str, stamp: str | None, done: Collection[int]
) -> Generator[Item, None, str | None]:
    """Returns a message if some frames were lost."""
    with needs_extra("media"):
        from boxcar.vision.video.reader import open_video
    lost, count = [], 0
    with open_video(file) as video:
        for number, time, frame in video.recorded_frames():
            count += 1
            if frame is None:
                lost.append(number)
            elif number not in done:
                yield Item(Record(file, number, time), frame.pixels(), stamp)
    if not lost:
        return None
    return f"The video is damaged: {len(lost)} of {count} frames lost, from frame {lost[0]}."
