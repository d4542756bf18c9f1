"""The items of a run, and detecting in one of them."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2

from boxcar.apps.detect.record import Record
from boxcar.apps.detect.tiles import detect_tiled
from boxcar.client.sync import Client
from boxcar.core.arrays import Pixels
from boxcar.core.errors import BoxcarError, RequestError, UnavailableError, needs_extra
from boxcar.core.files import write_atomically
from boxcar.core.image_files import is_video
from boxcar.vision.bitmap import swap_red_and_blue
from boxcar.vision.images import as_payload, as_rgb


@dataclass(frozen=True)
class Item:
    record: Record
    image: Any = None
    """A path, bytes or pixels. None for an item that only marks a video's end, or its failure."""
    drawn: Pixels | None = None
    seconds: float | None = None


def items_of(
    files: Sequence[str], loaded: Mapping[str, bytes], frames_done: Mapping[str, Collection[int]]
) -> Iterator[Item]:
    for file in files:
        if not is_video(file):
            yield Item(Record(file), loaded.get(file, file))
            continue
        try:
            with needs_extra("media"):
                from boxcar.apps.video import read_frames, upright_pixels
            for frame in read_frames(file):
                if frame.number not in frames_done.get(file, ()):
                    yield Item(
                        Record(file, frame.number, frame.time), upright_pixels(frame.decoded)
                    )
        except BoxcarError as error:
            yield Item(Record(file, error=str(error)))
        else:
            yield Item(Record(file))


@dataclass(frozen=True)
class Detector:
    client: Client
    options: Mapping[str, Any]
    tile: int | None
    max_bytes: int

    def __call__(self, item: Item, draw: bool = False, save_to: Path | None = None) -> Item:
        """The item with its result. Only a server that is gone ends the run."""
        if item.image is None:
            return item
        try:
            image = item.image
            if isinstance(image, str):
                image = as_payload(image) if self.tile else self._small_enough(image)
            pixels = as_rgb(image) if self.tile else None
            started = time.perf_counter()
            if self.tile and pixels is not None:
                found = detect_tiled(self.client, image, pixels, self.tile, self.options)
            else:
                found = self.client.detect(image, **self.options)
            seconds = time.perf_counter() - started
            drawn = found.draw(image if pixels is None else pixels) if draw else None
        except UnavailableError:
            raise
        except BoxcarError as error:
            return Item(replace(item.record, error=str(error)))
        if drawn is not None and save_to:
            save_picture(drawn, save_to)
            drawn = None
        return Item(replace(item.record, **found.to_dict()), drawn=drawn, seconds=seconds)

    def _small_enough(self, file: str) -> bytes:
        """Refused here, a huge file costs neither memory nor an upload."""
        if Path(file).is_file() and (size := Path(file).stat().st_size) > 2 * self.max_bytes:
            raise RequestError(
                f"The file is too large: {size:,} bytes, and the limit is {self.max_bytes:,}."
            )
        return as_payload(file)


def save_picture(pixels: Pixels, path: Path) -> None:
    encoded = cv2.imencode(path.suffix, swap_red_and_blue(pixels))[1]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, encoded.tobytes(), durable=False)
