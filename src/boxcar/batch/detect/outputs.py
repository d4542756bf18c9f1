"""Everything that a run writes, and the check that none of it is an input."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from boxcar.batch.detect.inputs import is_video
from boxcar.batch.detect.writers import OutputPaths
from boxcar.core.errors import UsageError, flag
from boxcar.core.files import is_stream
from boxcar.core.image_files import IMAGE_SUFFIXES, VIDEO_SUFFIXES

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")
_JOURNAL = ".boxcar-journal"


@dataclass(frozen=True)
class Outputs:
    """What a run writes. The fields are `boxcar detect`'s flags."""

    jsonl: Path | None = None
    csv: Path | None = None
    coco: Path | None = None
    metrics: Path | None = None
    output_dir: Path | None = None
    annotate: Path | None = None
    dataset: Path | None = None
    dataset_format: Literal["yolo", "coco"] | None = None
    crops: Path | None = None
    every: int | None = None
    """Only each nth frame of a video goes into the dataset and the crops. See also `stride`."""
    blur: str | None = None

    def __post_init__(self) -> None:
        if self.dataset_format and not self.dataset:
            raise UsageError("--dataset-format goes with --dataset DIR.")
        if self.blur is not None and not (self.blur.strip() and self.saves_pictures):
            raise UsageError(
                "--blur takes classes, and goes with --annotate, --dataset or --crops."
            )

    @property
    def saves_pictures(self) -> bool:
        return bool(self.annotate or self.dataset or self.crops)

    @property
    def stride(self) -> int:
        """The step between detected frames.

        With a dataset or crops it is 1. `every` then applies only to those, and the other outputs
        get every frame.
        """
        return 1 if self.dataset or self.crops else self.every or 1

    @property
    def picture_settings(self) -> dict[str, object]:
        """The given settings for frames and saved pictures, which a resumed run must repeat."""
        keys = ("dataset_format", "every", "blur")
        return {key: getattr(self, key) for key in keys if getattr(self, key)}

    @property
    def folders(self) -> list[Path]:
        return [
            folder
            for folder in (self.output_dir, self.annotate, self.dataset, self.crops)
            if folder
        ]

    @property
    def journal(self) -> Path | None:
        """The journal's path: beside the first result file, or in the first output folder."""
        for file in (self.jsonl, self.csv, self.coco):
            if file and not is_stream(file):
                return file.with_name(f".{file.name}{_JOURNAL}")
        return self.folders[0] / _JOURNAL if self.folders else None

    def annotated_path(self, file: str, paths: OutputPaths) -> Path:
        assert self.annotate is not None
        if is_video(file):
            return paths.under(self.annotate, file, ".mp4", keep=[".mp4"])
        return paths.under(self.annotate, file, ".jpg", keep=_KEPT_SUFFIXES)

    def prepare(self, files: Sequence[str], paths: OutputPaths, resume: bool) -> None:
        """Refuses to write over an input or another output, then makes the folders."""
        resumes = resume and self.journal is not None and self.journal.exists()
        for key, folder in {"dataset": self.dataset, "crops": self.crops}.items():
            # A folder must be empty: people correct labels by hand, and old pictures would mix in.
            if folder and not resumes and (folder.is_file() or any(folder.glob("[!.]*"))):
                raise UsageError(
                    f"{flag(key)} {folder} is not an empty folder. Name a new one, or add --resume "
                    "to continue the run that wrote it."
                )
        targets: dict[str, str] = {}
        named = {key: getattr(self, key) for key in ("jsonl", "csv", "coco", "metrics")}
        for key, path in named.items():
            if path is None:
                continue
            # In `--csv *.jpg`, the shell makes the first photo the output.
            if path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES or path.is_dir():
                raise UsageError(
                    f"{flag(key)} {path} names a picture or a folder. Name a new file."
                )
            if targets.setdefault(os.path.realpath(path), key) != key:
                raise UsageError(
                    f"{flag(key)} {path} is another output too. Name a different file."
                )
        inputs = {_identity(file) for file in files} - {None}
        written = [(key, path) for key, path in named.items() if path]
        for key, path in written:
            _refuse_input(key, path, inputs)
        for file in files:
            if self.annotate:
                _refuse_input("annotate", self.annotated_path(file, paths), inputs)
            if self.output_dir:
                _refuse_input("output_dir", paths.under(self.output_dir, file, ".json"), inputs)
        for folder in (*self.folders, *(path.parent for _, path in written)):
            folder.mkdir(parents=True, exist_ok=True)


def _identity(path: str | Path) -> tuple[int, int] | None:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _refuse_input(key: str, path: Path, inputs: set[tuple[int, int] | None]) -> None:
    if _identity(path) in inputs:
        raise UsageError(f"{flag(key)} would overwrite the input {path}. Write somewhere else.")
