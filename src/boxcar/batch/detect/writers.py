"""The files that results are written to."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

from boxcar.batch.detect.names import FileNames, file_name_of
from boxcar.batch.detect.record import Record
from boxcar.core.detections import coco_area, coco_row
from boxcar.core.files import replacing, write_atomically
from boxcar.core.skeletons import skeleton_of

_MAX_NAME_BYTES = 200
_COCO_FORMAT_VERSION = 2  # in format 1, a frame's `file_name` was its video's
_COCO_DATASET_FORMAT_VERSION = 1


class JsonLines:
    """Writes one line of JSON for each record."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def __call__(self, record: Record) -> None:
        self._file.write(json.dumps(record.to_dict()) + "\n")
        self._file.flush()


class OutputPaths:
    """Where each input's own outputs go: its path below the folder that all inputs share."""

    def __init__(self, files: Sequence[str]) -> None:
        folders = {str(Path(os.path.normpath(Path(file).absolute())).parent) for file in files}
        self.root = os.path.commonpath(folders)

    def under(self, folder: Path, file: str, suffix: str, keep: Iterable[str] = ()) -> Path:
        """The path of an input's output in `folder`.

        `suffix` is added, unless the name ends in one of `keep`.
        """
        relative = Path(os.path.normpath(Path(file).absolute())).relative_to(self.root)
        relative = relative.with_name(file_name_of(file))
        name = relative.name
        # `a.gif` becomes `a.gif.jpg`, which an input of that very name must not also become.
        clashes = "." in relative.stem and Path(file).with_suffix("").is_file()
        if relative.suffix.lower() not in keep or clashes:
            name += suffix
        if len(os.fsencode(name)) > _MAX_NAME_BYTES:
            name = f"{name[:40]}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}{suffix}"
        return folder / relative.with_name(name)


class ResultFolder:
    """Writes one JSON file for each image or frame, for `--output-dir`."""

    def __init__(self, folder: Path, paths: OutputPaths) -> None:
        self._folder = folder
        self._paths = paths

    def __call__(self, record: Record) -> None:
        path = self._path_of(record)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(record.to_dict()) + "\n", durable=False)

    def discard(self, record: Record) -> None:
        self._path_of(record).unlink(missing_ok=True)

    def _path_of(self, record: Record) -> Path:
        path = self._paths.under(self._folder, record.file, ".json")
        if record.frame is None:
            return path
        return path.with_suffix(".frames") / f"{record.frame:06d}.json"


def write_coco(
    path: Path,
    records: Callable[[], Iterable[Record]],
    labels: Sequence[str],
    as_dataset: bool = False,
) -> None:
    """A COCO file whose annotations are the detections, with their scores.

    With `as_dataset`, it has the pictures that were saved, and numbers classes from 1: many tools
    take 0 for no class.
    """

    def numbered() -> Iterable[tuple[int, Record]]:
        kept = (each for each in records() if (each.picture if as_dataset else not each.error))
        return enumerate(kept, 1)

    files = {record.file for record in records()}
    file_names = FileNames(files)

    def name_of(record: Record) -> str:
        """An image's own path, or the name that its picture has, or would have, in a dataset."""
        if record.frame is None and not as_dataset:
            return record.file
        name = Path(record.picture or f"{file_names.of_picture(record)}.jpg").name
        is_taken = name in files and not as_dataset
        return f"{record.file}_{record.frame:06d}.jpg" if is_taken else name

    first_id = 1 if as_dataset else 0
    images = (
        {"id": number, "file_name": name_of(record), "width": record.width, "height": record.height}
        | _frame_fields(record, as_dataset)
        for number, record in numbered()
    )
    rows = (
        coco_row(found, number, (record.width or 0, record.height or 0))
        for number, record in numbered()
        for found in record.detections
    )
    annotations = (
        {"id": number, **row, "area": coco_area(row), "iscrowd": 0}
        | (_as_annotated(row) if as_dataset else {})
        | {"category_id": row["category_id"] + first_id}
        for number, row in enumerate(rows, 1)
    )
    any_found = next((found for _, record in numbered() for found in record.detections), {})
    points = len(any_found.get("keypoints", ()))
    own = _keypoint_fields(points, labels) if as_dataset and points else {}
    seen = (found for _, record in numbered() for found in record.detections)
    # A user's own model lists no classes.
    names = dict(enumerate(labels)) or {found["class_id"]: found["label"] for found in seen}
    categories = ({"id": id + first_id, "name": names[id]} | own for id in sorted(names))
    lists: dict[str, Iterable[dict[str, Any]]] = {
        "categories": categories,
        "images": images,
        "annotations": annotations,
    }
    version = _COCO_DATASET_FORMAT_VERSION if as_dataset else _COCO_FORMAT_VERSION
    info = {"description": "Model-labelled by boxcar", "format_version": version}
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write(f'{{"info": {json.dumps(info)}')
        for name, entries in lists.items():
            file.write(f',\n"{name}": [')
            for index, entry in enumerate(entries):
                file.write(("," if index else "") + "\n" + json.dumps(entry))
            file.write("]")
        file.write("}\n")


def _frame_fields(record: Record, as_dataset: bool) -> dict[str, Any]:
    """Where a frame comes from. A dataset can move, so it holds no path to the video."""
    if record.frame is None:
        return {}
    fields = {"frame": record.frame, "time": record.time}
    return fields if as_dataset else fields | {"video": record.file}


def _as_annotated(row: dict[str, Any]) -> dict[str, Any]:
    """The row as datasets have it: with a `segmentation`, and with unlabelled points at 0."""
    fields = {"segmentation": row.get("segmentation", [])}
    if "keypoints" in row:
        points = zip(*[iter(row["keypoints"])] * 3, strict=True)
        fields["keypoints"] = [value if point[2] else 0 for point in points for value in point]
    return fields


def _keypoint_fields(count: int, labels: Sequence[str]) -> dict[str, Any]:
    """A COCO category's fields for keypoints. Its skeleton counts points from 1."""
    if skeleton := skeleton_of(count, labels):
        joints = [[a + 1, b + 1] for limb in skeleton.limbs for a, b in pairwise(limb)]
        return {"keypoints": skeleton.names, "skeleton": joints}
    return {"keypoints": [str(number) for number in range(count)], "skeleton": []}
