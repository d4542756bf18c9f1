"""Reading YOLO labels, which have a text file for each image and a line for each object.

A line is a class and then a box, an outline, or a box followed by keypoints. Trainers and video
tools may add a confidence, a track's id, or both.
"""

import logging
import math
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boxcar.build.annotations.dataset import Dataset, Sample, Truth, box_around
from boxcar.build.label_file import Names, read_label_file, read_structured
from boxcar.core.detections import SEEN
from boxcar.core.errors import FileError, quoted
from boxcar.core.image_files import find_images
from boxcar.core.text_file import read_text

log = logging.getLogger(__name__)

_NAME_FILES = (
    "classes.txt",
    "obj.names",
    "_darknet.labels",
    "data.yaml",
    "data.yml",
    "dataset.yaml",
)
_YAML = (".yaml", ".yml")
_SLACK = 0.05  # tools let a keypoint lie a little outside its box
_MIN_FRACTION, _MAX_FRACTION = -1, 2  # a shape may reach far past the picture's edge
_NEARLY_ALL = 0.9
_MAX_ENDING_ON_AN_EDGE = 5  # so many outlines may all end in 0 or 1 by chance


class _Line(NamedTuple):
    place: str
    text: str
    class_id: float
    numbers: list[float]

    def error(self, problem: str) -> FileError:
        return FileError(f"{self.place}: {problem}.")


def read_yolo(
    annotations: Path, images: Path, names_file: Path | None, fallback: Sequence[str]
) -> Dataset:
    """`annotations` is the folder of labels, or the dataset's YAML file."""
    folder = annotations if annotations.is_dir() else _labels_beside(images)
    above = (folder, *folder.absolute().parents[:2])
    candidates = [names_file, annotations, *(each / name for each in above for name in _NAME_FILES)]
    descriptions = [path for path in candidates if path and path.is_file()]
    if not descriptions:
        log.warning(
            "The labels come with no class names, so their ids are taken to be the model's."
        )
    names = read_label_file(descriptions[0]) if descriptions else dict(enumerate(fallback))

    lines = {
        file: list(_lines(folder / file.relative_to(images).with_suffix(".txt")))
        for file in find_images(images)
    }
    every_line = [line for each in lines.values() for line in each]
    if not every_line:
        raise FileError(
            f"{folder} has no labels for {images}. Each needs its image's name, with .txt."
        )
    config = next((path for path in descriptions if path.suffix.lower() in _YAML), None)
    keypoint_shape = _keypoint_shape(config, every_line)
    tracked = _end_in_track_ids(every_line)
    samples = [
        Sample(file, [_truth(line, names, keypoint_shape, tracked) for line in each])
        for file, each in lines.items()
    ]
    return Dataset(samples, list(names.values()), in_fractions=True)


def _labels_beside(images: Path) -> Path:
    """The folder of labels. By convention, the last `images` in the path becomes `labels`."""
    parts = list(images.absolute().parts)
    if "images" in parts:
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts) if Path(*parts).is_dir() else images


def _lines(path: Path) -> Iterator[_Line]:
    for number, line in enumerate(read_text(path).split("\n") if path.is_file() else (), 1):
        if text := line.partition("#")[0].replace("\u200b", "").strip():
            class_id, *numbers = _numbers(text) or [0]
            yield _Line(f"{path}, line {number}", text, class_id, numbers)


def _numbers(line: str) -> list[float]:
    # Where spaces or semicolons separate the numbers, a comma is a decimal point.
    spaced = len(line.split()) >= 5 and not re.search(r",\s", line)
    if spaced or ";" in line:
        words = re.split(r"[\s;]+", line.replace(",", "."))
    else:
        words = re.split(r"[\s,]+", line)
    try:
        return [float(word) for word in words if word]
    except ValueError:
        return []


def _keypoint_shape(config: Path | None, lines: Sequence[_Line]) -> tuple[int, int]:
    """How many keypoints follow each box, and how many numbers each has."""
    if config and (declared := _declared_keypoint_shape(config)):
        return declared
    counts = {len(line.numbers) - 4 for line in lines}
    if len(counts) > 1 or (count := counts.pop()) < 2:
        return 0, 0
    visibilities = {value for line in lines for value in line.numbers[6::3]}
    if count % 3 == 0 and visibilities <= {0, 1, 2} and (2 in visibilities or count % 2):
        return count // 3, 3
    shapes = [(count, 2), (count, 3)] if count % 2 == 0 else []
    # A trainer's prediction has a confidence for each point, and may have more at its end.
    shapes += [(values, 3) for values in range(max(6, count - 2), count + 1)]
    like_pose = any(_nearly_all(_fits(line, *shape) for line in lines) for shape in shapes)
    if like_pose and config is None and not _nearly_all(map(_is_rotated_box, lines)):
        raise lines[0].error(
            "this could be a box with keypoints, or an outline. Pass the dataset's YAML as "
            "--labels; for keypoints, it must have kpt_shape"
        )
    return 0, 0


def _declared_keypoint_shape(config: Path) -> tuple[int, int] | None:
    stored = read_structured(config)
    shape = stored.get("kpt_shape") if isinstance(stored, dict) else None
    if not shape:
        return None
    try:
        keypoints, values = map(int, shape)
        if values not in (2, 3):
            raise ValueError(values)
    except (TypeError, ValueError):
        raise FileError(f"{config}: kpt_shape is two numbers, like [17, 3].") from None
    return keypoints, values


def _end_in_track_ids(lines: Sequence[_Line]) -> bool:
    """Whether the lines end in track ids.

    An outline's last number is seldom whole in every line.
    """
    if not all(len(line.numbers) > 4 and line.numbers[-1].is_integer() for line in lines):
        return False
    return len(lines) > _MAX_ENDING_ON_AN_EDGE or any(line.numbers[-1] > 1 for line in lines)


def _nearly_all(checks: Iterable[bool]) -> bool:
    return statistics.fmean(checks) >= _NEARLY_ALL


def _is_rotated_box(line: _Line) -> bool:
    """Whether the line's four points form a parallelogram."""
    if not 8 <= len(line.numbers) <= 10:
        return False
    corners = np.reshape(line.numbers[:8], (4, 2))
    return np.allclose(corners[0] + corners[2], corners[1] + corners[3], atol=0.005)


def _fits(line: _Line, values: int, per_point: int) -> bool:
    """Whether the numbers after its box, read as keypoints, lie in that box."""
    if values % per_point:
        return False
    centre, size = np.reshape(line.numbers[:4], (2, 2))
    points = np.reshape(_keypoints(line.numbers[4 : 4 + values], per_point), (-1, 3))
    return bool((abs(points[points[:, 2] > 0, :2] - centre) <= size / 2 + _SLACK).all())


def _truth(line: _Line, names: Names, keypoint_shape: tuple[int, int], tracked: bool) -> Truth:
    keypoint_values, per_point = math.prod(keypoint_shape), keypoint_shape[1]
    numbers, keypoints = line.numbers, None
    if keypoint_values and len(numbers) > 5:
        if len(numbers) - keypoint_values not in (4, 5, 6):
            raise line.error(
                f"it has {len(numbers) - 4} numbers after its box, but kpt_shape asks for "
                f"{keypoint_values}"
            )
        numbers, keypoints = numbers[:4], _keypoints(numbers[4 : 4 + keypoint_values], per_point)
    else:
        count = len(numbers) - 1 if tracked else len(numbers)
        numbers = numbers[: count - count % 2]  # an odd one at the end is a confidence
    if len(numbers) < 4:
        raise line.error(f"{quoted(line.text)} is not 'class x y width height'")
    if not all(_MIN_FRACTION <= value <= _MAX_FRACTION for value in numbers):
        raise line.error("its numbers must be fractions of the image, from 0 to 1, not pixels")
    if line.class_id not in names:
        raise line.error(f"class {line.class_id:g} has no name. Pass the names as --labels FILE")
    name = names[int(line.class_id)]
    if len(numbers) > 4:
        return Truth(name, box_around(numbers), outline=[numbers])
    x, y, width, height = numbers
    if width < 0 or height < 0:
        raise line.error("its width or height is negative")
    return Truth(name, (x - width / 2, y - height / 2, width, height), keypoints=keypoints)


def _keypoints(numbers: list[float], per_point: int) -> list[float]:
    """The keypoints as COCO has them. With two values for each, a missing point is at 0."""
    points = np.reshape(numbers, (-1, per_point))
    labelled = points[:, 2] >= SEEN if per_point == 3 else points.max(axis=1) > 0
    return list(np.column_stack([points[:, :2], np.where(labelled, 2, 0)]).ravel().tolist())
