"""Which names a detector's classes get."""

import re
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from boxcar.build.coco import COCO_80, COCO_91
from boxcar.build.label_file import Names, names_from, read_label_file
from boxcar.core.errors import ModelError, about_setting
from boxcar.families.family import Family
from boxcar.families.second_stages.heads import Heads
from boxcar.families.second_stages.kind import Kind

NO_SOURCE = "class ids"
_BACKGROUND = "N/A"
_NO_OBJECT = re.compile(r"[\W_]*(background|bg|n/a|none|unlabell?ed)?[\W_]*", re.IGNORECASE)
_DEFAULT_CLASS_COUNT = 1000


class Labels(NamedTuple):
    """A detector's class names by id, and where they came from, in words for a message."""

    names: tuple[str, ...]
    source: str


@about_setting("labels")
def labels_for(family: Family, given: str | PathLike[str] | tuple[str, ...] | None) -> Labels:
    """The names that the user gave, or else those in the model or its files, or else the ids."""
    classes, export = family.classes(), family.export
    if phrases := export.overrides.phrases:
        return Labels(phrases.labels, "text prompts")
    if isinstance(family, Heads):
        each = [labels_for(kind, kind.settings.labels) for kind in family.kinds]
        sources = dict.fromkeys(labels.source for labels in each)
        return Labels(sum((labels.names for labels in each), ()), " and ".join(sources))
    if isinstance(family, Kind) and (own := family.names()):
        dictionary = family.settings.dictionary
        return Labels(own, dictionary.source if dictionary else "the model")
    if isinstance(given, tuple):
        names, source = names_from(list(given)), "the list of labels"
    elif given is not None:
        if str(given).lower() == "coco" and not Path(given).is_file():
            sparse = classes == 91 or (classes is None and family.first_class)
            names, source = dict(enumerate(COCO_91 if sparse else COCO_80)), "COCO"
        else:
            names, source = read_label_file(Path(given).expanduser()), str(given)
    elif stored := export.literal("names"):
        names, source = names_from(stored), "the model's metadata"
    elif listed := export.metadata.get("character", "").strip():  # as Paddle's tools write it
        names, source = dict(enumerate(map(str.strip, listed.splitlines()))), "the model's metadata"
    elif export.config.get("id2label"):
        names, source = names_from(export.config), "config.json"
    elif export.config.get("label_names"):  # as timm writes them
        names, source = names_from(export.config["label_names"]), "config.json"
    else:
        return Labels(ids_as_names(classes), NO_SOURCE)

    if classes is None and given is not None and (stored := export.literal("names")):
        classes = len(stored)
    if family.first_class:
        names = _with_background(names, source, classes)
    return Labels(_one_name_per_class(names, source, family, classes), source)


def ids_as_names(classes: int | None) -> tuple[str, ...]:
    return tuple(map(str, range(classes or _DEFAULT_CLASS_COUNT)))


def _with_background(names: Names, source: str, classes: int | None) -> Names:
    """Adds the background as id 0, if the list of names leaves it out."""
    if 0 not in names:
        return {0: _BACKGROUND} | names
    if len(names) == classes or (classes is None and _NO_OBJECT.fullmatch(names[0])):
        return names
    if classes is None and len(names) == len(COCO_80) and names[0] == COCO_80[0]:
        raise ModelError(
            f"{source} has COCO's 80 names, but such models mostly use its 91 ids. If this one "
            "does, pass --labels coco. If not, put a line `background` first."
        )
    return {0: _BACKGROUND} | {class_id + 1: name for class_id, name in names.items()}


def _one_name_per_class(
    names: Names, source: str, family: Family, classes: int | None
) -> tuple[str, ...]:
    """The names in the order of their ids. Raises if they do not fit the model's classes."""
    span = max(names) + 1
    if min(names) == 1 and span - 1 == len(names) and classes in (len(names), None):
        raise ModelError(
            f"{source} numbers its classes from 1, but the model numbers them from 0. "
            "Renumber them, or list the names alone, in the model's order."
        )
    lacks_only_background = family.has_background_class and span + 1 == classes
    if classes is not None and span != classes and not lacks_only_background:
        has = f"{len(names)} names" if span == len(names) else f"ids up to {span - 1}"
        if names.get(0) == _BACKGROUND:
            has += ", counting the background"
        fix = "Pass --labels with one name for each class"
        if classes in (80, 91):
            fix += ", or --labels coco if it was trained on COCO"
        if family.export.overrides.contract:
            fix += ", or correct the columns of the contract's scores"
        raise ModelError(f"it has {classes} classes but {source} has {has}. {fix}.")
    return tuple(names.get(class_id, str(class_id)) for class_id in range(classes or span))
