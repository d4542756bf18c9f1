"""Reading COCO JSON."""

import json
import math
import unicodedata
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from boxcar.build.annotations.dataset import Dataset, Sample, Truth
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
                    _named(samples, entry, "image_id").truths.append(_truth(entry, names))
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


def _truth(entry: dict[str, Any], names: dict[str, str]) -> Truth:
    if not isinstance(entry["bbox"], list) or len(entry["bbox"]) != 4:
        raise ValueError(f"bbox is {quoted(entry['bbox'])}, not [left, top, width, height]")
    left, top, width, height = (_number(value, "bbox") for value in entry["bbox"])
    if width < 0 or height < 0:
        raise ValueError("bbox has a negative width or height")
    crowd = str(entry.get("iscrowd") or 0).strip().lower()
    crowd_flag = crowd == "true" if crowd in ("true", "false") else _number(crowd, "iscrowd") != 0
    area = _number(entry.get("area") or 0, "area") or None
    name, box = _named(names, entry, "category_id"), (left, top, width, height)
    return Truth(name, box, area, crowd_flag, _outline(entry), _keypoints(entry))


def _outline(entry: dict[str, Any]) -> list[list[float]] | dict[str, Any] | None:
    """None for what is no outline. Box AP needs none, and so must not fail on a poor one."""
    outline: Any = entry.get("segmentation")
    if isinstance(outline, dict):
        return outline if {"size", "counts"} <= outline.keys() else None
    with suppress(TypeError, ValueError, IndexError):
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


def _named(known: dict[str, Any], entry: dict[str, Any], key: str) -> Any:
    if _id(entry[key]) not in known:
        raise ValueError(f"{key} {quoted(entry[key])} is not among the file's ids")
    return known[_id(entry[key])]


def _id(value: object) -> str:
    """The same for 7, 7.0 and "7"."""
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
