"""Which names a detector's classes get."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

from boxcar.build.coco import COCO_80, COCO_91
from boxcar.build.label_file import Names, names_from, read_label_file
from boxcar.core.errors import ModelError
from boxcar.families.family import Family

NO_SOURCE = "class ids"
_IDS_WHERE_UNCOUNTED = 1000


class Labels(NamedTuple):
    names: tuple[str, ...]
    source: str


def labels_for(family: Family, given: str | PathLike[str] | None) -> Labels:
    classes, export = family.classes(), family.export
    if given is not None:
        if str(given).lower() == "coco" and not Path(given).is_file():
            names, source = dict(enumerate(COCO_91 if classes == 91 else COCO_80)), "COCO"
        else:
            names, source = read_label_file(Path(given).expanduser()), str(given)
    elif stored := export.literal("names"):
        names, source = names_from(stored), "the model's metadata"
    elif export.config.get("id2label"):
        names, source = names_from(export.config), "config.json"
    else:
        return Labels(tuple(map(str, range(classes or _IDS_WHERE_UNCOUNTED))), NO_SOURCE)

    if classes is None and given is not None and (stored := export.literal("names")):
        classes = len(stored)
    return Labels(_one_a_class(names, source, classes, family.has_background_class), source)


def _one_a_class(names: Names, source: str, classes: int | None, spare: bool) -> tuple[str, ...]:
    span = max(names) + 1
    if min(names) == 1 and span - 1 == len(names) and classes in (len(names), None):
        raise ModelError(
            f"{source} numbers its classes from 1, but the model numbers them from 0. "
            "Renumber them, or list the names alone, in the model's order."
        )
    if classes is not None and span != classes and not (spare and span == classes - 1):
        has = f"{len(names)} names" if span == len(names) else f"ids up to {span - 1}"
        fix = "Pass --labels with one name for each class"
        if classes in (80, 91):
            fix += ", or --labels coco if it was trained on COCO"
        raise ModelError(f"it has {classes} classes but {source} has {has}. {fix}.")
    return tuple(names.get(class_id, str(class_id)) for class_id in range(classes or span))
