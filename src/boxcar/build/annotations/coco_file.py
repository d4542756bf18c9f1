"""Reading COCO JSON."""

import json
import math
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import cv2
import numpy as np

from boxcar.build.annotations.dataset import Box, Dataset, Outline, Sample, Truth, box_around
from boxcar.core import rle
from boxcar.core.errors import FileError, quoted
from boxcar.core.text_file import clean_name, read_text

_SECTIONS = ("images", "annotations", "categories")


def read_coco(path: Path, images: Path) -> Dataset:
    try:
        stored = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise FileError(
            f"{path} is not valid JSON: {error.msg.lower()} at line {error.lineno}, column "
            f"{error.colno}. Correct it there, or export it again."
        ) from error
    if not (isinstance(stored, dict) and all(isinstance(stored.get(s), list) for s in _SECTIONS)):
        raise FileError(f"{path} is not a COCO dataset, which has lists of {', '.join(_SECTIONS)}.")

    names: dict[str, str] = {}
    samples: dict[str, Sample] = {}
    for section in ("categories", "images", "annotations"):
        for number, entry in enumerate(stored[section], 1):
            try:
                if section == "categories":
                    _add(names, entry, _text(entry["name"]))
                elif section == "images":
                    _add(samples, entry, _sample(entry, images))
                else:
                    _annotate(_referenced(samples, entry, "image_id"), entry, names)
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                fault = f"it has no {error}" if isinstance(error, KeyError) else error
                raise FileError(
                    f"{path}, entry {number} of {section}: {fault}. Correct it."
                ) from error
    return Dataset(list(samples.values()), list(names.values()))


def _sample(entry: dict[str, Any], images: Path) -> Sample:
    written = str(entry["file_name"])
    relative = PurePosixPath(written.strip().replace("\\", "/"))
    # Labelling tools write the folders of the machine that they ran on.
    tails = ["/".join(relative.parts[start:]).lstrip("/") for start in range(len(relative.parts))]
    spellings = (unicodedata.normalize(form, tail) for tail in tails for form in ("NFC", "NFD"))
    path = next(
        (images / name for name in spellings if (images / name).is_file()), images / relative
    )
    sides = [round(_number(entry.get(side) or 0, side)) for side in ("width", "height")]
    return Sample(path, size=(sides[0], sides[1]) if all(sides) else None)


def _annotate(sample: Sample, entry: dict[str, Any], names: dict[str, str]) -> None:
    truth = _truth(entry, names)
    # Label Studio writes an object's keypoints after its box, under a class of its own.
    if truth.keypoints and truth.name == "default":
        for index, other in enumerate(sample.truths):
            if other.keypoints is None and _contains(other.box, truth.box):
                sample.truths[index] = other._replace(keypoints=truth.keypoints)
                return
    sample.truths.append(truth)


def _contains(outer: Sequence[float], inner: Sequence[float]) -> bool:
    """Whether one COCO box contains another, allowing for rounding."""
    return all(
        -1 <= inner[axis] - outer[axis] <= outer[axis + 2] - inner[axis + 2] + 1 for axis in (0, 1)
    )


def _truth(entry: dict[str, Any], names: dict[str, str]) -> Truth:
    outline, keypoints = _outline(entry), _keypoints(entry)
    box = _box(entry["bbox"]) if entry.get("bbox") else _box_of_shape(outline, keypoints)
    crowd = _flag(entry.get("iscrowd"))
    attributes = entry.get("attributes")
    if isinstance(attributes, dict):  # from CVAT
        if isinstance(outline, dict):  # it calls every mask a crowd
            crowd = _flag(attributes.get("is_crowd"))
        if not outline and (degrees := _number(attributes.get("rotation") or 0, "rotation")):
            left, top, width, height = box
            rotated = ((left + width / 2, top + height / 2), (width, height), degrees)
            outline = [cv2.boxPoints(rotated).ravel().tolist()]
            box = box_around(outline[0])
    area = _number(entry.get("area") or 0, "area") or None
    return Truth(_referenced(names, entry, "category_id"), box, area, crowd, outline, keypoints)


def _box(stored: object) -> Box:
    if not isinstance(stored, list) or len(stored) != 4:
        raise ValueError(f"bbox is {quoted(stored)}, not [left, top, width, height]")
    left, top, width, height = (_number(value, "bbox") for value in stored)
    if width < 0 or height < 0:
        raise ValueError("bbox has a negative width or height")
    return left, top, width, height


def _box_of_shape(outline: Outline | None, keypoints: list[float] | None) -> Box:
    if isinstance(outline, dict):
        mask, left, top = rle.cropped(outline["counts"], outline["size"][0])
        return left, top, mask.shape[1], mask.shape[0]
    points = np.reshape(keypoints or [], (-1, 3))
    numbers = np.concatenate(outline) if outline else points[points[:, 2] > 0, :2].ravel()
    if not len(numbers):
        raise KeyError("bbox")
    return box_around(numbers.tolist())


def _flag(value: object) -> bool:
    text = str(value or 0).strip().lower()
    return text == "true" if text in ("true", "false") else _number(text, "iscrowd") != 0


def _outline(entry: dict[str, Any]) -> Outline | None:
    """An annotation's outline, or None if it is missing or malformed. Box AP needs none."""
    outline: Any = entry.get("segmentation")
    with suppress(TypeError, ValueError, IndexError, KeyError):
        if isinstance(outline, dict):
            (height, width), counts = map(int, outline["size"]), outline["counts"]
            if not isinstance(counts, str):
                counts = rle.encoded(np.cumsum(counts), (width, height)).decode()
            return {"size": [height, width], "counts": counts} if rle.area_of(counts) else None
        polygons = outline if isinstance(outline[0], list) else [outline]
        whole = [each for each in polygons if len(each) >= 6 and not len(each) % 2]
        return [[_number(value, "segmentation") for value in each] for each in whole] or None
    return None


def _keypoints(entry: dict[str, Any]) -> list[float] | None:
    with suppress(TypeError, ValueError):
        values = [_number(value, "keypoints") for value in entry.get("keypoints") or ()]
        return values if values and not len(values) % 3 else None
    return None


def _add(known: dict[str, Any], entry: dict[str, Any], value: object) -> None:
    if known.setdefault(_id(entry["id"]), value) is not value:
        raise ValueError(f"the id {entry['id']} is used twice")


def _referenced(known: dict[str, Any], entry: dict[str, Any], key: str) -> Any:
    """What the id under `key` refers to."""
    if _id(entry[key]) not in known:
        raise ValueError(f"{key} {quoted(entry[key])} is not among the file's ids")
    return known[_id(entry[key])]


def _id(value: object) -> str:
    """An id as text, so that 7, 7.0 and "7" are equal."""
    return str(value).strip().removesuffix(".0")


def _text(value: object) -> str:
    if not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f"{quoted(value)} is not a name")
    return clean_name(str(value))


def _number(value: Any, key: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{key} holds {quoted(value)}, which is not a number")
    return number
