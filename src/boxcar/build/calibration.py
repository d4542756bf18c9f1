"""The images of `--calibration`, on which a reduced precision is fitted and checked."""

from __future__ import annotations

import hashlib
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from boxcar.core.arrays import Array
from boxcar.core.errors import RequestError, UsageError, about_setting
from boxcar.core.geometry import Resize
from boxcar.core.image_files import find_images
from boxcar.core.manifest import Limits
from boxcar.vision.decode import decode
from boxcar.vision.picture import Picture
from boxcar.vision.resize import fit

log = logging.getLogger(__name__)

MIN_IMAGES, MAX_IMAGES = 16, 128


@dataclass(frozen=True)
class Calibration:
    """A sample of the images in a folder."""

    files: dict[str, Path]
    """The files, by a hash of their content, so that no copy is both fitted on and held out."""

    @classmethod
    @about_setting("calibration")
    def found_in(cls, folder: str | PathLike[str]) -> Calibration:
        path = Path(folder).expanduser()
        if not path.is_dir():
            raise UsageError(f"--calibration {folder} is not a folder. Pass one of typical images.")
        files = find_images(path)
        sample = filter(Path.is_file, files[:: math.ceil(len(files) / MAX_IMAGES)])
        by_content = {hashlib.sha256(file.read_bytes()).hexdigest(): file for file in sample}
        _require_enough(len(by_content))
        return cls(dict(sorted(by_content.items())))

    def pictures(self, resize: Resize | None = None) -> Iterator[Picture]:
        for file in self.files.values():
            try:
                yield decode(file.read_bytes(), Limits(), resize, stretch=True)
            except RequestError as error:
                log.warning("Leaving out %s: %s", file, error)

    @about_setting("calibration")
    def inputs(self, resize: Resize) -> list[Array]:
        images = [fit(picture, resize)[0][None] for picture in self.pictures(resize)]
        _require_enough(len(images))
        return images


def _require_enough(count: int) -> None:
    if count < MIN_IMAGES:
        raise UsageError(
            f"--calibration needs at least {MIN_IMAGES} different images, and has {count}. "
            "Add more that are like the ones it will be sent."
        )
