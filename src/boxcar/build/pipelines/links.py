"""Checking each entry of a pipeline against the detector whose objects it looks at."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from boxcar.build.pipelines.file import Entry
from boxcar.core.contract import BOX_COLUMNS
from boxcar.core.errors import RequestError
from boxcar.core.manifest import Manifest
from boxcar.core.options import class_ids_of
from boxcar.core.second_stage import SecondStage
from boxcar.families.second_stages.registry import KINDS

_FOUR_KEYPOINTS = BOX_COLUMNS + 4 * 3


class Finder(NamedTuple):
    """One of a pipeline's detectors."""

    labels: tuple[str, ...]
    task: str
    columns: int
    first_class: int = 0

    @classmethod
    def of(cls, model: Manifest) -> Finder:
        return cls(model.labels, model.task, model.columns)

    @property
    def has_corners(self) -> bool:
        return self.task == "oriented" or (self.task, self.columns) == ("pose", _FOUR_KEYPOINTS)


Finders = dict[str | None, Finder]
"""The detectors so far, by the keys of their stages. The first one's key is None."""


def stage_of(entry: Entry, finders: Finders) -> SecondStage:
    parent, keys = finders[entry.parent], entry.keys
    try:
        own_ids = class_ids_of(keys.classes, parent.labels)
    except RequestError as error:
        raise entry.place.error("for", str(error).replace("classes", "`for`", 1)) from None
    if keys.crop == "corners" and not parent.has_corners:
        whose = entry.parent or "the first model"
        raise entry.place.error(
            "crop", f"{whose} gives neither rotated boxes nor four keypoints. Leave out `crop`."
        )
    return SecondStage(
        entry.key,
        entry.task,
        KINDS[entry.task].gives if entry.task in KINDS else "objects",
        entry.parent,
        tuple(parent.first_class + each for each in own_ids),
        **keys.model_dump(exclude={"classes", "output"}),
    )


def with_objects(stage: SecondStage, entry: Entry, model: Finder, finders: Finders) -> SecondStage:
    """If the stage is a detector, numbers its classes after the others', and adds it to them."""
    if stage.gives != "objects":
        return stage
    if model.task == "segment" and stage.crop == "corners":
        raise entry.place.error("crop", "masks need upright crops. Leave out `crop`.")
    first_class = sum(len(each.labels) for each in finders.values())
    finders[stage.key] = model._replace(first_class=first_class)
    return replace(stage, first_class=first_class, labels=model.labels)
