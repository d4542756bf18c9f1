"""Reading YOLO labels: a text file an image, a line a box."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from boxcar.apps.evaluate.dataset import Dataset, Sample, Truth
from boxcar.core.errors import FileError, quoted
from boxcar.core.image_files import IMAGE_SUFFIXES, find_files
from boxcar.core.text_file import read_text
from boxcar.repository.label_file import Names, read_label_file

log = logging.getLogger(__name__)

_NAME_FILES = ("classes.txt", "obj.names", "data.yaml", "data.yml", "dataset.yaml")
_SLACK = 0.05  # tools let a box overhang a little


def read_yolo(
    annotations: Path, images: Path, names_file: Path | None, fallback: Sequence[str]
) -> Dataset:
    """`annotations` is the folder of labels, or the dataset's YAML file."""
    if annotations.is_dir():
        folder = annotations
        nearby = (
            above / name
            for above in (folder, *folder.absolute().parents[:2])
            for name in _NAME_FILES
        )
        names_file = names_file or next(filter(Path.is_file, nearby), None)
    else:
        folder, names_file = _labels_beside(images), names_file or annotations
    if names_file is None:
        log.warning(
            "The labels come with no class names, so their ids are taken to be the model's."
        )
    names = read_label_file(names_file) if names_file else dict(enumerate(fallback))

    samples = []
    for file in map(Path, find_files([str(images)], suffixes=IMAGE_SUFFIXES)):
        labels = folder / file.relative_to(images).with_suffix(".txt")
        samples.append(Sample(file, _truths(labels, names) if labels.is_file() else []))
    if not any(sample.truths for sample in samples):
        raise FileError(
            f"{folder} has no labels for {images}. Each needs its image's name, with .txt."
        )
    return Dataset(samples, list(names.values()), in_fractions=True)


def _labels_beside(images: Path) -> Path:
    """By convention, the last `images` in the path becomes `labels`."""
    parts = list(images.absolute().parts)
    if "images" in parts:
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts) if Path(*parts).is_dir() else images


def _truths(path: Path, names: Names) -> list[Truth]:
    truths = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if text := line.partition("#")[0].replace("\u200b", "").strip():
            try:
                truths.append(_truth(text, names))
            except ValueError as error:
                raise FileError(f"{path}, line {number}: {error}.") from error
    return truths


def _truth(line: str, names: Names) -> Truth:
    # Between spaces, a comma inside a number is a decimal one.
    spaced = len(line.split()) >= 5 and not re.search(r",\s", line)
    words = (
        re.split(r"[\s;]+", line.replace(",", "."))
        if spaced or ";" in line
        else re.split(r"[\s,]+", line)
    )
    try:
        class_id, *numbers = map(float, filter(None, words))
    except ValueError:
        numbers = []
    is_outline = len(numbers) >= 6 and len(numbers) % 2 == 0
    if len(numbers) not in (4, 5) and not is_outline:  # a fifth is a confidence
        raise ValueError(f"{quoted(line)} is not 'class x y width height'")
    if not all(-_SLACK <= value <= 1 + _SLACK for value in numbers):
        raise ValueError("its numbers must be fractions of the image, from 0 to 1, not pixels")
    if class_id not in names:
        raise ValueError(f"class {class_id:g} has no name. Pass the names as --labels FILE")
    if is_outline:
        left, top = min(numbers[::2]), min(numbers[1::2])
        return Truth(
            names[int(class_id)], (left, top, max(numbers[::2]) - left, max(numbers[1::2]) - top)
        )
    x, y, width, height = numbers[:4]
    return Truth(names[int(class_id)], (x - width / 2, y - height / 2, width, height))
