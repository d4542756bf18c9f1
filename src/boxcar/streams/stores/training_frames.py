"""Frames to train on, as YOLO datasets. Past the quota, no more are kept and none is deleted."""

from __future__ import annotations

import glob
import hashlib
import json
from collections import deque
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from boxcar.client.description import Description
from boxcar.core.arrays import Array
from boxcar.core.errors import FileError
from boxcar.core.files import write_atomically
from boxcar.streams.event import Event
from boxcar.streams.stores.store import Folder, Store, as_jpeg, on_disk
from boxcar.streams.stream import MAX_STREAMS
from boxcar.streams.tally import Tally
from boxcar.vision.video.frame import Frame
from boxcar.vision.yolo_dataset import DESCRIPTION_FILE, IMAGES, LABELS, description_of, labels_of

_QUALITY = 95
_MAX_RECENT, _THUMBNAIL_SIZE = 32, (64, 36)
# Two frames differ if this many of their thumbnails' pixels differ by this many grey levels.
_MIN_CHANGED_PIXELS, _MIN_CHANGE = 4, 16


class _Origin(NamedTuple):
    """The dataset and the stream within which frames are compared for duplicates."""

    dataset: Path
    stream: str


class TrainingFrames(Store):
    """Keeps the frames that a `Collector` chose, with their labels, and skips near duplicates."""

    name = "collect"

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self._recent: dict[_Origin, deque[Array]] = {}

    def add(self, event: Event, frame: Frame, description: Description, tally: Tally) -> None:
        self._enqueue(partial(self._write, event, frame, description), tally)

    def _write(self, event: Event, frame: Frame, description: Description) -> str:
        # Class ids must mean the same throughout a dataset, so new class names start a new one.
        kind = json.dumps([description.task, description.every_label]).encode()
        dataset = self.folder.path / f"{event.model}-{hashlib.sha256(kind).hexdigest()[:8]}"
        recent = self._recent_thumbnails(_Origin(dataset, event.stream.id))
        bgr = frame.pixels("bgr")
        thumbnail = _thumbnail(bgr)
        if any(_are_alike(thumbnail, other) for other in recent):
            return "duplicate"

        found, time = event.scene.published, datetime.fromtimestamp(event.captured_at, timezone.utc)
        stem = f"{event.stream.id}@{time:%Y%m%dT%H%M%SZ}-{event.id}-{event.scene.keep}"
        # The image comes last, as one with no label file would count as showing nothing.
        files = {
            dataset / LABELS / f"{stem}.txt": labels_of(found).encode(),
            dataset / IMAGES / f"{stem}.jpg": as_jpeg(bgr, _QUALITY),
        }
        if not (dataset / DESCRIPTION_FILE).exists():
            described = description_of(description.every_label, found).encode()
            files = {dataset / DESCRIPTION_FILE: described} | files
        self._reserve(sum(on_disk(len(content)) for content in files.values()))
        self.folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content, durable=False)
        recent.append(thumbnail)
        return "kept"

    def _reserve(self, size: int) -> None:
        if self.used is None or self.used + size > self.folder.quota:  # files may have been moved
            files = (path for path in self.folder.path.rglob("*") if path.is_file())
            self.used = sum(on_disk(path.stat().st_size) for path in files)
        if self.used + size > self.folder.quota:
            raise FileError("it is full. Move its frames away, or raise --collect-quota")
        self.used += size

    def _recent_thumbnails(self, origin: _Origin) -> deque[Array]:
        """Returns thumbnails of the frames that a stream kept last.

        They are read from disk at first, so that a restart adds no duplicate.
        """
        if origin not in self._recent:
            if len(self._recent) >= MAX_STREAMS:
                del self._recent[next(iter(self._recent))]
            kept = sorted((origin.dataset / IMAGES).glob(f"{glob.escape(origin.stream)}@*.jpg"))
            read = (cv2.imdecode(np.fromfile(path, np.uint8), 1) for path in kept[-_MAX_RECENT:])
            thumbnails = (_thumbnail(bgr) for bgr in read if bgr is not None)
            self._recent[origin] = deque(thumbnails, _MAX_RECENT)
        return self._recent[origin]


def _thumbnail(bgr: Array) -> Array:
    return cv2.resize(bgr, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)


def _are_alike(thumbnail: Array, other: Array) -> bool:
    changed = cv2.absdiff(thumbnail, other).max(axis=2) > _MIN_CHANGE
    return int(np.count_nonzero(changed)) < _MIN_CHANGED_PIXELS
