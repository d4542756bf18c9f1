"""The user's own photos, and their annotations, which a reading is checked on."""

from __future__ import annotations

import hashlib
import logging
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from boxcar.build.annotations.dataset import Dataset
from boxcar.build.annotations.files import read_annotations
from boxcar.build.settings import BuildSettings
from boxcar.core.arrays import Pixels
from boxcar.core.errors import FileError, RequestError, UsageError, about_setting
from boxcar.core.geometry import Resize
from boxcar.core.image_files import IMAGE_SUFFIXES, find_files
from boxcar.core.manifest import Limits
from boxcar.vision.decode import decode
from boxcar.vision.picture import Picture

log = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_PHOTOS, _MAX_ANNOTATED = 8, 200
_LARGE_ENOUGH = Resize("letterbox", 1333, 1333)
_IDS = tuple(map(str, range(10_000)))


@dataclass(frozen=True)
class Samples:
    """The few files of `--sample` that are used, and the dataset of `--annotations`."""

    files: tuple[Path, ...] = ()
    dataset: Dataset | None = None

    @classmethod
    @about_setting("sample")
    def of(cls, settings: BuildSettings) -> Samples:
        paths = [Path(path).expanduser() for path in settings.sample]
        listing = find_files(map(str, paths), suffixes=IMAGE_SUFFIXES)
        files = [Path(file) for file in listing.files]
        for missing in (file for file in files if not os.path.isfile(file)):  # noqa: PTH113
            raise UsageError(f"--sample {missing} is not there. Pass a photo, or a folder of them.")
        if settings.annotations is None:
            return cls(tuple(spread_over(files, _MAX_PHOTOS)))
        folder = paths[0] if len(paths) == 1 and paths[0].is_dir() else _common_folder(files)
        dataset = _annotated(Path(settings.annotations).expanduser(), folder, files)
        with_objects = [sample.path for sample in dataset.samples if sample.truths]
        return cls(tuple(spread_over(with_objects, _MAX_PHOTOS)), dataset)

    @cached_property
    @about_setting("sample")
    def photos(self) -> dict[Path, Pixels]:
        photos, errors = {}, []
        for file in self.files:
            try:
                photos[file] = picture_in(file, _LARGE_ENOUGH).pixels
            except FileError as error:
                errors.append(error)
        if errors and not photos:
            raise UsageError(str(errors[0]))
        for each in errors:
            log.warning("Leaving out a sample. %s", each)
        return photos

    def digest(self) -> str:
        annotated = [sample.path for sample in self.dataset.samples] if self.dataset else []
        hashed = hashlib.sha256(repr(self.dataset).encode())
        for file in (*self.files, *annotated):
            hashed.update(_content_of(file))
        return hashed.hexdigest()


def picture_in(file: Path, resize: Resize | None = None) -> Picture:
    try:
        return decode(_content_of(file), Limits(), resize, stretch=True)
    except RequestError as error:
        raise FileError(f"Cannot read {file}: {error}") from error


def _content_of(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(Limits.max_image_bytes + 1)
    except OSError as error:
        raise FileError(f"Cannot read {file}: {error.strerror}.") from error


@about_setting("annotations")
def _annotated(annotations: Path, folder: Path, files: list[Path]) -> Dataset:
    if not annotations.exists():
        raise UsageError(f"--annotations {annotations} is not there. Check the path.")
    dataset = read_annotations(annotations, folder, None, _IDS)
    wanted = {file.resolve() for file in files}
    samples = [sample for sample in dataset.samples if sample.path.resolve() in wanted]
    if not any(sample.truths for sample in samples):
        raise UsageError(
            f"{annotations} has no objects in the photos of --sample. Pass the folder that its "
            "file names start from."
        )
    return replace(dataset, samples=spread_over(samples, _MAX_ANNOTATED))


def _common_folder(files: list[Path]) -> Path:
    return Path(os.path.commonpath([file.absolute().parent for file in files]))


def spread_over(items: list[T], most: int) -> list[T]:
    """At most this many of the items, evenly spaced."""
    places = np.linspace(0, len(items), min(most, len(items)), endpoint=False)
    return [items[int(place)] for place in places]
