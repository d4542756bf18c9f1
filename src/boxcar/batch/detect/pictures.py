"""The pictures that a run saves for a dataset or as crops, and blurring objects in them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from boxcar.batch.detect.names import FileNames
from boxcar.batch.detect.outputs import Outputs
from boxcar.batch.detect.record import Record
from boxcar.client.description import Description
from boxcar.core.arrays import Pixels
from boxcar.core.class_names import named_after
from boxcar.core.detections import Detections, roots_of
from boxcar.core.errors import RequestError, UsageError, quoted
from boxcar.core.files import write_atomically
from boxcar.core.options import Options, class_ids_of
from boxcar.vision import jpeg
from boxcar.vision.bitmap import swap_red_and_blue
from boxcar.vision.blur import blurred, cropped
from boxcar.vision.exif import orientation_of

if TYPE_CHECKING:
    from boxcar.batch.detect.dataset import Dataset


class Pictures:
    """Carries out `--blur`, `--dataset` and `--crops`. The run's threads share one."""

    def __init__(
        self,
        outputs: Outputs,
        files: Sequence[str],
        labels: Sequence[str],
        description: Description,
        options: Options,
    ) -> None:
        """`labels` are those of every class that the run can find."""
        if not labels and (outputs.blur or outputs.dataset):
            raise UsageError(
                "--blur and --dataset need class names, and your own model lists none."
            )
        if outputs.dataset:
            description.require_objects("--dataset", "--crops sorts images into folders by label.")
        self._outputs, self._names = outputs, FileNames(files, labels)
        self._hidden = []
        if outputs.blur:
            self._hidden = _classes_to_hide(outputs.blur, labels, description, options)
        self.dataset: Dataset | None = None
        if outputs.dataset:
            from boxcar.batch.detect.dataset import Dataset

            self.dataset = Dataset(
                outputs.dataset, outputs.dataset_format or "yolo", labels, self._hidden
            )

    def saves(self, record: Record) -> bool:
        """Whether this image or frame goes into the dataset or the crops."""
        every = self._outputs.every or 1
        return bool(self.dataset or self._outputs.crops) and (record.frame or 0) % every == 0

    def hide(self, pixels: Pixels, found: Detections) -> tuple[Pixels, Detections]:
        """Returns the picture with `--blur`'s classes blurred, and the objects still visible."""
        hidden = np.isin(found.labels, self._hidden)
        shown = found[~(hidden | hidden[roots_of(found)])]
        return (blurred(pixels, found.boxes[hidden]) if hidden.any() else pixels), shown

    def save(
        self, record: Record, pixels: Pixels, found: Detections, file: bytes | None
    ) -> str | None:
        """Saves the picture to the dataset and the crops, and returns its path in the dataset.

        `file` is the input's content, if the pixels are unchanged.
        """
        name = self._names.of_picture(record)
        for number, (label, box) in enumerate(zip(found.labels, found.boxes, strict=True)):
            if self._outputs.crops and (crop := cropped(pixels, box)).size:
                folder = self._outputs.crops / self._names.of_label(label)
                save_picture(crop, folder / f"{name}-{number}.jpg")
        if self.dataset is None:
            return None
        content = file if file and _is_upright_jpeg(file) else _encoded(pixels, ".jpg")
        return self.dataset.add(f"{name}.jpg", content, found)

    def discard(self, record: Record) -> None:
        if self.dataset:
            self.dataset.discard(record)
        if crops := self._outputs.crops:
            name = self._names.of_picture(record)
            for label in {found["label"] for found in record.detections}:
                folder = crops / self._names.of_label(label)
                for number in range(len(record.detections)):
                    (folder / f"{name}-{number}.jpg").unlink(missing_ok=True)


def save_picture(pixels: Pixels, path: Path) -> None:
    content = _encoded(pixels, path.suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content, durable=False)


def _encoded(pixels: Pixels, suffix: str) -> bytes:
    try:
        written, encoded = cv2.imencode(suffix, swap_red_and_blue(pixels))
    except cv2.error:
        written = False
    if not written:
        raise RequestError(f"The picture is too wide or too tall for {suffix}.")
    return encoded.tobytes()


def _is_upright_jpeg(file: bytes) -> bool:
    """Whether it is a JPEG with no EXIF rotation. Tools differ in whether they heed one."""
    return file.startswith(b"\xff\xd8\xff") and orientation_of(jpeg.read_header(file).exif) == 1


def _classes_to_hide(
    typed: str, labels: Sequence[str], description: Description, options: Options
) -> list[str]:
    """The labels that `--blur` names. Raises wherever an object might be left visible."""
    _refuse_ambiguous_ids(typed, description)
    try:
        ids = class_ids_of(typed, labels)
    except RequestError as error:
        raise UsageError(str(error).replace("classes", "--blur", 1)) from None
    if not ids:
        raise UsageError("--blur takes the names of classes, such as person,car.")
    for each in ids:
        if options.classes and each < len(description.labels) and each not in options.classes:
            raise UsageError(
                f"--classes leaves out {quoted(labels[each])}, so it could not be found "
                "and blurred. Add it there."
            )
    return [labels[each] for each in ids]


def _refuse_ambiguous_ids(typed: str, description: Description) -> None:
    """Raises for an id that may mean a class of a later detector whose model has no names."""
    words = {word.strip() for word in typed.split(",")}
    for stage in description.then:
        ids = [str(number) for number in range(len(stage.labels))]
        if tuple(stage.labels) != named_after(stage.key, ids):
            continue
        for class_id, label in zip(ids, stage.labels, strict=True):
            if class_id in words:
                raise UsageError(
                    f"--blur {class_id} may mean {label}, or a class of the first model. Name it."
                )
