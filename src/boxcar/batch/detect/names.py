"""Names for files that all go into one folder, from inputs and labels of any spelling."""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from boxcar.batch.detect.record import Record

_MAX_LENGTH = 60  # characters, of up to four bytes each
_AS_A_FRAME = re.compile(r"_\d{6,}$")


class Names:
    def __init__(self, files: Iterable[str], labels: Iterable[str] = ()) -> None:
        self._stems = Counter(_plain(Path(file_name_of(file)).stem).casefold() for file in files)
        self._labels = Counter(_plain(label).casefold() for label in set(labels))

    def of_picture(self, record: Record) -> str:
        """A unique name for the picture, without a suffix. It is the input's, if that is free."""
        stem = _plain(Path(file_name_of(record.file)).stem)
        video = _AS_A_FRAME.sub("", stem).casefold()
        if self._stems[stem.casefold()] > 1 or (video != stem.casefold() and video in self._stems):
            stem += _mark(os.path.abspath(record.file))  # noqa: PTH100
        return stem if record.frame is None else f"{stem}_{record.frame:06d}"

    def of_label(self, label: str) -> str:
        name = _plain(label)
        return name + _mark(label) if self._labels[name.casefold()] > 1 else name


def file_name_of(source: str) -> str:
    """The name for an input's own files. A camera's is fixed, because its URL may be a secret."""
    return "camera" if "://" in source else Path(os.path.normpath(source)).name


def _plain(text: str) -> str:
    return re.sub(r"[^\w .-]+", "_", text)[:_MAX_LENGTH].strip(" .") or "_"


def _mark(text: str) -> str:
    return "-" + hashlib.sha256(os.fsencode(text)).hexdigest()[:8]
