"""A run's pictures and detections as a dataset that training and labelling tools open."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from boxcar.batch.detect.record import Record
from boxcar.batch.detect.writers import write_coco
from boxcar.core.detections import Detections
from boxcar.core.files import write_atomically
from boxcar.vision.yolo_dataset import (
    DESCRIPTION_FILE,
    IMAGES,
    LABELS,
    description_of,
    labels_of,
)

DatasetFormat = Literal["yolo", "coco"]


@dataclass(frozen=True)
class Dataset:
    """Writes the folder of `--dataset`."""

    folder: Path
    format: DatasetFormat
    labels: Sequence[str]
    hidden: Sequence[str]
    """Classes that are blurred, and so left unlabelled."""

    def add(self, name: str, picture: bytes, found: Detections) -> str:
        """Writes a picture and its labels. Returns the picture's path within the dataset."""
        (self.folder / IMAGES).mkdir(parents=True, exist_ok=True)
        if self.format == "yolo":  # the label first, as a picture without one counts as empty
            (self.folder / LABELS).mkdir(parents=True, exist_ok=True)
            label = self.folder / LABELS / f"{Path(name).stem}.txt"
            write_atomically(label, labels_of(found), durable=False)
            if not (self.folder / DESCRIPTION_FILE).exists():
                write_atomically(self.folder / DESCRIPTION_FILE, description_of(self.labels, found))
        write_atomically(self.folder / IMAGES / name, picture, durable=False)
        return (IMAGES / name).as_posix()

    def discard(self, record: Record) -> None:
        if record.picture:
            picture = self.folder / IMAGES / Path(record.picture).name
            picture.unlink(missing_ok=True)
            (self.folder / LABELS / f"{picture.stem}.txt").unlink(missing_ok=True)

    def finish(self, records: Callable[[], Iterable[Record]]) -> None:
        """Writes COCO's one annotation file. YOLO's labels are written with each picture."""

        def without_hidden() -> Iterator[Record]:
            for record in records():
                shown = [found for found in record.detections if found["label"] not in self.hidden]
                yield replace(record, detections=shown)

        if self.format == "coco":
            has_keypoints = any(
                "keypoints" in found for each in records() for found in each.detections
            )
            kind = "person_keypoints" if has_keypoints else "instances"
            (self.folder / "annotations").mkdir(exist_ok=True)
            path = self.folder / "annotations" / f"{kind}_{IMAGES.name}.json"
            write_coco(path, without_hidden, self.labels, as_dataset=True)
