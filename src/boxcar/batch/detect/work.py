"""Detecting in one item of a run."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from boxcar.batch.detect.inputs import Item
from boxcar.batch.detect.pictures import Pictures, save_picture
from boxcar.client.sync import Client
from boxcar.client.tiles import Tiler
from boxcar.core.errors import BoxcarError, RequestError, UnavailableError
from boxcar.vision.images import as_payload, as_rgb


@dataclass(frozen=True)
class ItemDetector:
    """Sends one item to the server, and saves or draws its picture. Worker threads call it."""

    client: Client
    options: Mapping[str, Any]
    tiler: Tiler | None
    max_bytes: int
    pictures: Pictures
    is_tracked: bool = False
    """Whether the frames are tracked afterwards. The tracker then draws them."""

    def __call__(self, item: Item, draw: bool = False, save_to: Path | None = None) -> Item:
        """Returns the item with its result or its error.

        It raises only if the server is gone or the disk is full.
        """
        if item.image is None:
            return item
        try:
            image = item.image
            if isinstance(image, str):
                image = as_payload(image) if self.tiler else self._read_unless_huge(image)
            pixels = as_rgb(image) if self.tiler else None
            started = time.perf_counter()
            if self.tiler and pixels is not None:
                found = self.tiler.detect(image, pixels)
            else:
                found = self.client.detect(image, **self.options)
            seconds = time.perf_counter() - started
            saves, record, shown = self.pictures.saves(item.record), item.record, found
            if draw or saves:
                if pixels is None:
                    pixels = item.whole.pixels() if item.whole else as_rgb(image)
                pixels, shown = self.pictures.hide(pixels, found)
                if saves:
                    is_unchanged = record.frame is None and len(shown) == len(found)
                    saved = self.pictures.save(
                        record, pixels, shown, image if is_unchanged else None
                    )
                    record = replace(record, picture=saved)
            if self.is_tracked:
                plain = pixels if draw else None
                return replace(
                    item, record=record, image=None, drawn=plain, seconds=seconds, found=found
                )
            drawn = shown.draw(pixels) if draw else None
            if drawn is not None and save_to:
                save_picture(drawn, save_to)
                drawn = None
        except UnavailableError:
            raise
        except BoxcarError as error:
            return Item(replace(item.record, error=str(error)), stamp=item.stamp, share=item.share)
        record = replace(record, **found.to_dict())
        return Item(record, None, item.stamp, drawn, seconds, share=item.share)

    def _read_unless_huge(self, file: str) -> bytes:
        """Reads the file, unless it is far past the server's limit."""
        try:
            size = Path(file).stat().st_size
        except (OSError, ValueError):
            size = 0  # reading it will raise a clearer error
        if size > 2 * self.max_bytes:
            raise RequestError(
                f"The file is too large: {size:,} bytes, and the limit is {self.max_bytes:,}."
            )
        return as_payload(file)
