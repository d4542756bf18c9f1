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
_FRAME_NUMBER = re.compile(r"_\d{6,}$")


class FileNames:
    """Gives pictures and classes safe file names. Those that would clash get a hash."""

    def __init__(self, files: Iterable[str], labels: Iterable[str] = ()) -> None:
        self._stems = Counter(_safe(Path(file_name_of(file)).stem).casefold() for file in files)
        self._labels = Counter(_safe(label).casefold() for label in set(labels))

    def of_picture(self, record: Record) -> str:
        """A unique name for the picture, without a suffix. It is the input's, if that is free."""
        stem = _safe(Path(file_name_of(record.file)).stem)
        video = _FRAME_NUMBER.sub("", stem).casefold()
        is_named_like_a_frame = video != stem.casefold() and video in self._stems
        if self._stems[stem.casefold()] > 1 or is_named_like_a_frame:
            stem += _hash_suffix(os.path.abspath(record.file))  # noqa: PTH100
        return stem if record.frame is None else f"{stem}_{record.frame:06d}"

    def of_label(self, label: str) -> str:
        name = _safe(label)
        return name + _hash_suffix(label) if self._labels[name.casefold()] > 1 else name


def file_name_of(source: str) -> str:
    """The name for an input's own files. A camera's is fixed, because its URL may be a secret."""
    return "camera" if "://" in source else Path(os.path.normpath(source)).name


def _safe(text: str) -> str:
    return re.sub(r"[^\w .-]+", "_", text)[:_MAX_LENGTH].strip(" .") or "_"


def _hash_suffix(text: str) -> str:
    return "-" + hashlib.sha256(os.fsencode(text)).hexdigest()[:8]
